"""A cut model's latency as a share of the whole model's, for budgets of latency."""

import hashlib
from collections.abc import Callable, Mapping, MutableMapping
from functools import cached_property, partial
from numbers import Real
from statistics import median
from time import process_time, thread_time
from timeit import repeat
from typing import Any

from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.measuring.clocks import Patience
from ace_ray.measuring.speed import measure_latency
from ace_ray.shipping.conversion import convert
from ace_ray.shipping.programs import random_images
from ace_ray.shipping.sessions import Session
from ace_ray.unwrapping import plain
from ace_ray.wording import suggestion

DEFAULTS = {"runtime": "onnxruntime", "device": "cpu", "threads": 1}
FEWEST_TURNS, SECONDS, CALLS = 5, 0.4, 3

Clock = Callable[[], float]
"""Times one model once more."""


class RelativeTimer:
    """Times the two in turns, so that a change in the machine's load falls on both.

    What it measures goes into `known`, and what is there is not measured again.
    """

    def __init__(
        self,
        whole: nn.Module,
        example: Tensor,
        settings: Mapping[str, Any],
        known: MutableMapping[str, float] | None = None,
    ) -> None:
        if not isinstance(settings, Mapping):
            raise InputError(f"timing must be a dict like {DEFAULTS}, not {settings!r}.")
        for name in settings.keys() - DEFAULTS.keys():
            raise InputError(f"timing has no setting {name!r}. {suggestion(str(name), DEFAULTS)}")
        self._known = {} if known is None else known
        if not isinstance(self._known, MutableMapping) or not all(
            isinstance(share, Real) and share > 0 for share in self._known.values()
        ):
            raise InputError("timings must be an empty dict, or one that an earlier call filled.")
        self._whole, self._settings = plain(whole), DEFAULTS | dict(settings)
        self._shape: Any = tuple(example.shape[1:])

    def __call__(self, model: nn.Module) -> float:
        shapes = [[tuple(p.shape) for p in each.parameters()] for each in (self._whole, model)]
        described = [type(self._whole).__name__, shapes, self._shape, self._settings]
        key = hashlib.sha256(repr(described).encode()).hexdigest()[:16]
        if key not in self._known:
            self._known[key] = self._measure(self._clock(model))
        return self._known[key]

    def _measure(self, clock: Clock) -> float:
        reference, start = self._reference, process_time()
        ratios: list[float] = []
        while len(ratios) < FEWEST_TURNS or process_time() - start < SECONDS:
            ratios.append(clock() / reference())
        return median(ratios)

    @cached_property
    def _reference(self) -> Clock:
        return self._clock(self._whole)

    def _clock(self, model: nn.Module) -> Clock:
        timed = convert(model, self._shape) if self._settings["runtime"] == "onnxruntime" else model
        if self._settings != DEFAULTS or not isinstance(timed, bytes):
            settings = self._settings | {"patience": Patience(0)}
            return partial(measure_latency, timed, self._shape, **settings)
        # One thread's own clock allows turns of a few calls, shorter than a neighbour's bursts.
        call = partial(Session(timed, threads=1).logits, random_images(1, self._shape).numpy())
        return lambda: (
            min(repeat(call, timer=thread_time, repeat=CALLS, number=1))
            or min(repeat(call, repeat=CALLS, number=1))  # some systems count that time in ticks
        )
