"""One step of the optimiser: the loss, its gradients and the update."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from ace_ray.recipe import Recipe
from ace_ray.training.evaluating import laid_out
from ace_ray.training.fast.cuda_graphs import Replayer
from ace_ray.training.fast.products import quick_products
from ace_ray.training.fast.speedups import Fast
from ace_ray.training.fast.wide_layers import stepped_directly
from ace_ray.training.state import State

TEMPERATURE = 4.0
TEACHER_SHARE = 0.9


def optimizer_for(model: nn.Module, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    params = [param for param in model.parameters() if param.requires_grad]
    on_gpu, decay = device.type == "cuda", recipe.weight_decay
    # A replayed step reads its rate from the card.
    lr = torch.tensor(recipe.lr, device=device) if on_gpu else recipe.lr
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(params, lr, recipe.momentum, weight_decay=decay, fused=True)
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return kind(params, lr, weight_decay=decay, fused=True, capturable=on_gpu)


@contextmanager
def stepper(
    state: State, recipe: Recipe, fast: Fast, teacher: nn.Module | None, sparse: bool
) -> Iterator[Callable[[Tensor, Tensor, float, Hashable], Tensor]]:
    """Yields a function from a batch, a rate and the model's changing settings to the loss."""
    model, optimizer, scaler = state.model, state.optimizer, state.scaler
    # In the weights' own type: multiplying by booleans is three times slower.
    masks = {w: (w != 0).to(w.dtype) for w in model.parameters() if sparse and w.ndim > 1}
    products = nullcontext if recipe.precision == "float32" else quick_products

    def loss_on(inputs: Tensor, labels: Tensor) -> Tensor:
        with fast.autocast():
            logits = model(laid_out(inputs, fast.layout)).float()
        loss = functional.cross_entropy(logits, labels, label_smoothing=recipe.label_smoothing)
        if teacher is None:
            return loss
        with torch.no_grad(), fast.autocast():
            taught = teacher.eval()(inputs.contiguous()).float()
        ours, theirs = ((each / TEMPERATURE).log_softmax(1) for each in (logits, taught))
        gap = functional.kl_div(ours, theirs, log_target=True, reduction="batchmean")
        return (1 - TEACHER_SHARE) * loss + TEACHER_SHARE * TEMPERATURE**2 * gap

    def learn(inputs: Tensor, labels: Tensor) -> Tensor:
        with products():
            loss = loss_on(inputs, labels)
            scaler.scale(loss).backward()
            step_wide_layers()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        for weight, mask in masks.items():
            weight.detach().mul_(mask)
        return loss.detach()

    on_gpu = fast.device.type == "cuda"
    replay = Replayer(learn, [model] if teacher is None else [model, teacher]) if on_gpu else None

    def step(inputs: Tensor, labels: Tensor, rate: float, settings: Hashable) -> Tensor:
        (group,) = optimizer.param_groups
        if replay:
            group["lr"].fill_(rate)
            return replay(inputs, labels, settings)
        group["lr"] = rate
        return learn(inputs, labels)

    with stepped_directly(model, optimizer) as step_wide_layers:
        yield step
