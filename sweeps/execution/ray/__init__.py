"""Hands stages to Ray: decoding to Ray Data, and trials to Tune."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sweeps import environment

if TYPE_CHECKING:
    from sweeps.execution.ray.cluster import Cluster
    from sweeps.planning.state import SweepState


@contextmanager
def connect(
    address: str | None, state: SweepState, say: Callable[[str], None]
) -> Iterator[Cluster]:
    """A cluster at `address`, or one of our own on this machine."""
    environment.for_ray(local=address is None)
    from sweeps.execution.ray.cluster import Cluster
    from sweeps.execution.ray.session import session

    with session(address) as scratch:
        yield Cluster(state, scratch, say)
