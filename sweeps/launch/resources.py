"""What each trial asks for, and whether the cluster can ever give it."""

from dataclasses import dataclass

import ray

from sweeps.errors import SweepError
from sweeps.spec import Resources

MOST_THREADS = 8  # beyond which a small network trains no faster


@dataclass(frozen=True, kw_only=True)
class Request:
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)


def request(asked: Resources, trials: int) -> Request:
    """By default one GPU, and a node's CPUs spread over the trials that the spec has in all.

    It never depends on how many trials remain, since threads change a result's last digits.
    """
    nodes = _nodes()
    gpus = asked.gpus if asked.gpus is not None else min(max(node.gpus for node in nodes), 1)
    cpus = asked.cpus
    if cpus is None:
        node = min(
            (node for node in nodes if node.gpus >= gpus and node.cpus >= 1),
            key=lambda node: node.cpus,
            default=Request(cpus=1, gpus=gpus),
        )
        at_once = min(trials, node.gpus / gpus) if gpus else trials
        cpus = min(max(node.cpus // at_once, 1), MOST_THREADS)
    if not any(node.cpus >= cpus and node.gpus >= gpus for node in nodes):
        offers = sorted({f"{node.cpus:g} CPUs with {node.gpus:g} GPUs" for node in nodes})
        raise SweepError(
            f"resources: a trial asks for {cpus:g} CPUs and {gpus:g} GPUs, which no node can give. "
            f"The nodes have {'; '.join(offers)}."
        )
    return Request(cpus=cpus, gpus=gpus)


def _nodes() -> list[Request]:
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Request(cpus=offer.get("CPU", 0), gpus=offer.get("GPU", 0)) for offer in offers]
