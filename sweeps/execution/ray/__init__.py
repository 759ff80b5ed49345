"""Hands stages to Ray: decoding to Ray Data, trials to Tune, scoring to tasks and an actor."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sweeps.execution.ray.cluster import Cluster
    from sweeps.ledger import Ledger


@contextmanager
def connect(
    address: str | None, ledger: "Ledger", say: Callable[[str], None]
) -> Iterator["Cluster"]:
    """A cluster at `address`, or one of our own on this machine."""
    # Ray reads these as it is imported.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        # Despite its name, on any system this keeps Ray on loopback.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from sweeps.execution.ray.cluster import Cluster
    from sweeps.execution.ray.session import session

    with session(address) as scratch:
        yield Cluster(ledger, scratch, say)
