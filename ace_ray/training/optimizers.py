"""Torch's fused Adam and SGD, with the loss scaling that float16 needs.

The classes of `torch.optim` import the compiler, which costs each new worker a second. Their SGD
also leaves its momentum unset when the first step overflows. The functions under them do neither.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from ace_ray.recipe import Recipe

FIRST_SCALE = 2.0**16
STEPS_TO_GROW = 2000


class FusedOptimizer:
    """Nothing in a step waits for the device, so that a CUDA graph can record it."""

    def __init__(
        self, model: nn.Module, recipe: Recipe, device: torch.device, scaled: bool = False
    ) -> None:
        self.recipe = recipe
        learning: list[Tensor] = [param for param in model.parameters() if param.requires_grad]
        self.moments = {param: self._at_rest(param) for param in learning}
        # A replayed step reads its rate from the card.
        self.rate = torch.tensor(recipe.lr, device=device) if device.type == "cuda" else recipe.lr
        start = {"scale": FIRST_SCALE, "good_steps": 0.0} if scaled else {}
        self.scaling = {name: torch.tensor(value, device=device) for name, value in start.items()}

    def _at_rest(self, param: Tensor) -> dict[str, Tensor]:
        if self.recipe.optimizer == "sgd":
            return {"momentum_buffer": torch.zeros_like(param)} if self.recipe.momentum else {}
        moments = {name: torch.zeros_like(param) for name in ("exp_avg", "exp_avg_sq")}
        return moments | {"step": torch.zeros((), device=param.device)}

    def state(self) -> dict[str, dict[str, Tensor]]:
        """The tensors themselves, so that copying into them resumes."""
        numbered = {str(n): moments for n, moments in enumerate(self.moments.values())}
        return numbered | {"scaling": self.scaling}

    def set_rate(self, rate: float) -> None:
        self.rate = self.rate.fill_(rate) if isinstance(self.rate, Tensor) else rate

    def backward(self, loss: Tensor) -> None:
        (loss * self.scaling["scale"] if self.scaling else loss).backward()

    @torch.no_grad()
    def step(self) -> None:
        """Use up the gradients. Scaled ones that overflowed change nothing but the scale."""
        found = {param: param.grad for param in self.moments if param.grad is not None}
        params, grads = list(found), list(found.values())
        if self.scaling:
            overflowed = ~nn.utils.get_total_norm(grads).isfinite()
            self._descend(params, grads, self.scaling["scale"], overflowed.float())
            self._rescale(overflowed)
        else:
            self._descend(params, grads, None, None)
        for param in params:
            param.grad = None

    def _descend(
        self, params: list[Tensor], grads: list[Tensor], scale: Tensor | None, skip: Tensor | None
    ) -> None:
        def each(name: str) -> list[Any]:
            return [self.moments[param].get(name) for param in params]

        recipe = self.recipe
        common: dict[str, Any] = {"lr": self.rate, "weight_decay": recipe.weight_decay}
        common |= {"grad_scale": scale, "found_inf": skip, "fused": True, "maximize": False}
        if recipe.optimizer == "sgd":
            plain: dict[str, Any] = {"dampening": 0.0, "nesterov": False}
            sgd(params, grads, each("momentum_buffer"), momentum=recipe.momentum, **plain, **common)
        else:
            adam(
                *(params, grads, each("exp_avg"), each("exp_avg_sq"), [], each("step")),
                decoupled_weight_decay=recipe.optimizer == "adamw",
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                **common,
            )

    def _rescale(self, overflowed: Tensor) -> None:
        """As `torch.amp.GradScaler` does, which works with those classes alone."""
        scale, good_steps = self.scaling["scale"], self.scaling["good_steps"]
        grown = good_steps.add_(1).mul_(~overflowed) >= STEPS_TO_GROW
        scale.mul_((1 + grown.float()) / (1 + overflowed.float())).clamp_(max=FIRST_SCALE**2)
        good_steps.mul_(~grown)
