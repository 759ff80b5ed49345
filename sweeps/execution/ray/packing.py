"""How much of a card a trial takes, where the sweep does not say: as much as its memory needs."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import ray

from sweeps import machine
from sweeps.execution.ray.resources import Request
from sweeps.planning.state import Job
from sweeps.stages.base import Stage

BASE_BYTES = 5 << 29  # besides the model: CUDA itself, two windows of images, a batch to evaluate
ASSUMED_CARD_BYTES = 15 << 30  # where none is up to be asked: a T4, the smallest that clouds rent
ASKING_SECONDS = 30


@dataclass
class Packer:
    """Shares are halves, quarters and eighths, so that they add up and workers can be reused."""

    card_bytes: int
    _too_small: dict[tuple[str, str], float] = field(default_factory=dict)

    def sized(self, least: Request, job: Job) -> Request:
        guess = max(map(_memory, job))
        needed = (BASE_BYTES + guess) / self.card_bytes if guess else 1
        too_small = max(self._too_small.get(_alike(stage), 0) for stage in job)
        share = least.gpus
        while share < 1 and (share < needed or share <= too_small):
            share *= 2
        return replace(least, gpus=share)

    def ran_out(self, stage: Stage, share: float) -> bool:
        """Whether it can have more. Stages like it, such as its other repeats, then do too."""
        self._too_small[_alike(stage)] = max(share, self._too_small.get(_alike(stage), 0))
        return share < 1


def smallest_card() -> int:
    """The free bytes on a card of each node that is up. Asking takes none of them."""
    ask = ray.remote(num_cpus=0, num_gpus=0.001)(machine.free_card_bytes)
    asking = [
        ask.options(label_selector={"ray.io/node-id": node["NodeID"]}, max_retries=0).remote()
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("GPU")
    ]
    sizes = []
    answered, late = ray.wait(asking, num_returns=len(asking), timeout=ASKING_SECONDS)
    for task in late:
        ray.cancel(task)
    for task in answered:
        with suppress(ray.exceptions.RayError):
            sizes.append(ray.get(task))
    return min(filter(None, sizes), default=ASSUMED_CARD_BYTES)


def _memory(stage: Stage) -> int:
    return stage.memory or max(map(_memory, stage.needs), default=0)


def _alike(stage: Stage) -> tuple[str, str]:
    return stage.KIND, f"{stage.subject} {_memory(stage)}"
