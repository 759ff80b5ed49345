"""What each trial asks for, and whether the cluster can ever give it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml

from sweeps.errors import SweepError
from sweeps.spec.schema import Resources

MOST_THREADS = 8  # beyond which a small network trains no faster
MOST_ON_A_CARD = 8
JOIN_MINUTES = 15  # for a lab's machines to install the project after `ray up`
LOOPBACK = ("127.0.0.1", "::1")
LAUNCHER_FILE = "ray_bootstrap_config.yaml"  # `ray up` leaves it in the head's home


@dataclass(frozen=True, kw_only=True)
class Request:
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)


def request(asked: Resources, trials: int) -> Request:
    """From the nodes that are up and those that the autoscaler can start."""
    alive, launcher = _alive(), _launcher()
    kinds = _worker_kinds(launcher)
    cards = max(sum(node.gpus for node in alive), sum(kind.gpus * most for kind, most in kinds))
    return fit(asked, trials, [*alive, *startable(launcher)], cards)


def fit(asked: Resources, trials: int, nodes: Sequence[Request], cards: float = 1) -> Request:
    """By default a node's CPUs and `cards` GPUs in all, spread over the trials that the spec has.

    It never depends on how many trials remain, or on their memory, since threads change a result's
    last digits. The default share of a card is the least that a trial gets: see `Packer`.
    """
    gpus = asked.gpus
    if gpus is None:
        gpus = _least_share(asked.cpus or 1, math.ceil(trials / max(cards, 1)), nodes)
    cpus = asked.cpus
    if cpus is None:
        node = min(
            (node for node in nodes if node.gpus >= gpus and node.cpus >= 1),
            key=lambda node: node.cpus,
            default=Request(cpus=1, gpus=gpus),
        )
        at_once = min(trials, _places(node.gpus, gpus)) if gpus else trials
        cpus = min(max(node.cpus // at_once, 1), MOST_THREADS)
    if not any(node.cpus >= cpus and node.gpus >= gpus for node in nodes):
        offers = sorted({f"{node.cpus:g} CPUs with {node.gpus:g} GPUs" for node in nodes})
        raise SweepError(
            f"resources: a trial asks for {cpus:g} CPUs and {gpus:g} GPUs, which no node can give. "
            f"The nodes have {'; '.join(offers)}."
        )
    return Request(cpus=cpus, gpus=gpus)


def startable(launcher: dict[str, Any]) -> list[Request]:
    """The kinds of worker that a cluster file lets the autoscaler start."""
    return [kind for kind, most in _worker_kinds(launcher) if most > 0]


def _worker_kinds(launcher: dict[str, Any]) -> list[tuple[Request, int]]:
    """Each with how many of it may be up."""
    most = launcher.get("max_workers", 0)
    return [
        (_offer(kind["resources"]), min(kind.get("max_workers", most), most))
        for kind in launcher.get("available_node_types", {}).values()
        if kind.get("resources")
    ]


def await_workers(asked: Resources, say: Callable[[str], None]) -> None:
    """What a lab's machine has is unknown until it joins, so none is judged before then."""
    kinds = _launcher().get("available_node_types", {}).values()
    expected = sum(kind.get("min_workers", 0) for kind in kinds if not kind.get("resources"))
    deadline, told = time.monotonic() + 60 * JOIN_MINUTES, False
    while (joined := len(_alive()) - 1) < expected and time.monotonic() < deadline:
        if joined and _can_meet(asked):
            return
        if not told:
            say(
                f"{joined} of {expected} workers have joined. Waiting up to {JOIN_MINUTES} minutes."
            )
            told = True
        time.sleep(2)


def _can_meet(asked: Resources) -> bool:
    """Without a word on GPUs, a machine that has one may be yet to come."""
    try:
        return request(asked, 1).gpus > 0 or asked.gpus is not None
    except SweepError:
        return False


def _least_share(cpus: float, trials_per_card: int, nodes: Sequence[Request]) -> float:
    """A card is halved while trials wait for one, and there are CPUs for more of them."""
    fed = [node.cpus / node.gpus / cpus for node in nodes if node.gpus >= 1]
    places = 1
    while places < trials_per_card and 2 * places <= min(max(fed, default=0), MOST_ON_A_CARD):
        places *= 2
    return 1 / places if fed else 0


def _places(cards: float, share: float) -> float:
    """How many trials a node's cards hold. Ray never splits a share over two cards."""
    return max(cards * math.floor(1 / share) if share < 1 else cards // share, 1)


def _alive() -> list[Request]:
    return [_offer(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def _offer(resources: dict[str, float]) -> Request:
    return Request(cpus=resources.get("CPU", 0), gpus=resources.get("GPU", 0))


def _launcher() -> dict[str, Any]:
    """Empty for a Ray on loopback, which no node can join, whatever else this machine heads."""
    file = Path.home() / LAUNCHER_FILE
    if ray.util.get_node_ip_address() in LOOPBACK or not file.is_file():
        return {}
    return yaml.safe_load(file.read_bytes()) or {}
