"""One step of the optimiser: the loss, its gradients and the update."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from ace_ray.training.evaluating import laid_out
from ace_ray.training.fast.cuda_graphs import Replayer
from ace_ray.training.fast.products import quick_products
from ace_ray.training.fast.speedups import Fast, suits_quick_products
from ace_ray.training.fast.wide_layers import stepped_directly
from ace_ray.training.feeds import TrainingBatch
from ace_ray.training.state import State

TEACHER_SHARE = 0.9
LIVE_TEMPERATURE = 4.0  # for a teacher that runs beside its pupil
STORED_TEMPERATURE = 2.0  # for logits that come with the batch


@contextmanager
def stepper(
    state: State, fast: Fast, teacher: nn.Module | None, sparse: bool, shares: Tensor | None
) -> Iterator[Callable[[TrainingBatch, float, Hashable], Tensor]]:
    """Yields a function from a batch, a rate and the model's changing settings to the loss.

    With the `shares` of the classes, the loss is balanced.
    """
    model, optimizer, recipe = state.model, state.optimizer, state.optimizer.recipe
    # In the weights' own type: multiplying by booleans is three times slower.
    masks = {w: (w != 0).to(w.dtype) for w in model.parameters() if sparse and w.ndim > 1}
    quick = recipe.precision != "float32" and suits_quick_products()
    products = quick_products if quick else nullcontext

    def loss_on(inputs: Tensor, labels: Tensor, taught: Tensor | None = None) -> Tensor:
        temperature = STORED_TEMPERATURE
        with fast.computing():
            logits = model(laid_out(inputs, fast.layout)).float()
            if taught is None and teacher is not None:
                with torch.no_grad():
                    taught = teacher.eval()(inputs.contiguous()).float()
                temperature = LIVE_TEMPERATURE
        loss = _labelled(logits, labels, recipe.label_smoothing, shares)
        if taught is None:
            return loss
        lift = 0 if shares is None else shares.log()
        ours, theirs = (((each + lift) / temperature).log_softmax(1) for each in (logits, taught))
        gap = functional.kl_div(ours, theirs, log_target=True, reduction="batchmean")
        return (1 - TEACHER_SHARE) * loss + TEACHER_SHARE * temperature**2 * gap

    def learn(*batch: Tensor) -> Tensor:
        with products():
            loss = loss_on(*batch)
            optimizer.backward(loss)
            step_wide_layers()
        optimizer.step()
        for weight, mask in masks.items():
            weight.detach().mul_(mask)
        return loss.detach()

    on_gpu = fast.device.type == "cuda"
    replay = Replayer(learn, [model] if teacher is None else [model, teacher]) if on_gpu else None

    def step(batch: TrainingBatch, rate: float, settings: Hashable) -> Tensor:
        optimizer.set_rate(rate)
        return replay(batch, settings) if replay else learn(*batch)

    with stepped_directly(model, optimizer) as step_wide_layers:
        yield step


def _labelled(logits: Tensor, labels: Tensor, smoothing: float, shares: Tensor | None) -> Tensor:
    if shares is None:
        return functional.cross_entropy(logits, labels, label_smoothing=smoothing)
    # Smoothing towards even shares would have every image called rare.
    logs = (logits + shares.log()).log_softmax(1)
    smoothed = -(logs * shares).sum(1).mean()
    return (1 - smoothing) * functional.nll_loss(logs, labels) + smoothing * smoothed
