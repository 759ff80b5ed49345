"""Training steps as CUDA graphs.

A small network's step is hundreds of kernels that each take longer to launch than to run. A graph
launches them all at once, but it replays kernels and not Python. So the first steps of each kind
run as usual, watched, and a model whose Python decides anything is never recorded.
"""

import random
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

WATCHED_STEPS = 2  # they also make what a first step makes, such as cuDNN's plans
OWN_DICE = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)

Step = Callable[..., Tensor]  # from the tensors of a batch to the loss


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    batch: Sequence[Tensor]
    loss: Tensor


class Replayer:
    def __init__(self, step: Step, models: Sequence[nn.Module]) -> None:
        """`step` must leave no gradient behind, since all recordings share their memory."""
        self._step = step
        self._modules = [module for model in models for module in model.modules()]
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._watched: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}
        self._replayable = not any(isinstance(each, OWN_DICE) for each in self._attributes())

    def __call__(self, batch: Sequence[Tensor], settings: Hashable) -> Tensor:
        """The step's loss. `settings` are the Python values that differ from step to step."""
        kind = (batch[0].shape, settings)
        if not self._replayable:
            return self._step(*batch)
        if self._watched[kind] < WATCHED_STEPS:
            self._watched[kind] += 1
            return self._watch(batch)
        if kind not in self._recordings:
            self._recordings[kind] = self._record([each.clone() for each in batch])
        recording = self._recordings[kind]
        for recorded, given in zip(recording.batch, batch, strict=True):
            recorded.copy_(given)
        recording.graph.replay()
        return recording.loss.clone()

    def _watch(self, batch: Sequence[Tensor]) -> Tensor:
        before = self._host_state()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), _noting_waits() as waited:
            loss = self._step(*batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        self._replayable = not waited() and self._host_state() == before
        return loss

    def _record(self, batch: Sequence[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        # Another thread may be fetching the next window of images.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            return _Recording(graph, batch, self._step(*batch))

    def _attributes(self) -> list[object]:
        return [value for module in self._modules for value in vars(module).values()]

    def _host_state(self) -> object:
        """What a forward pass could change outside the GPU: shared dice, and counters."""
        numpy_dice = [np.asarray(part).tolist() for part in np.random.get_state()]
        dice = random.getstate(), numpy_dice, torch.get_rng_state().tolist()
        counters = [
            value.tolist() if isinstance(value, Tensor) else value
            for value in self._attributes()
            if type(value) in (int, float) or (isinstance(value, Tensor) and value.is_cpu)
        ]
        return dice, counters


@contextmanager
def _noting_waits() -> Iterator[Callable[[], bool]]:
    """Yields a function that says whether Python waited for the GPU, as it does to read a value."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lambda: any(
                "called a synchronizing" in str(each.message) for each in caught or []
            )
        finally:
            torch.cuda.set_sync_debug_mode(mode)
