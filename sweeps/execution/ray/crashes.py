"""Telling work that crashes from work whose node was taken away."""

import ray

RETRIES = 3
CRASHED = f"its process died {RETRIES + 1} times; it crashes, or runs out of memory"


class Crashes:
    """Ray may learn only later that a worker died with its node, as on a reclaimed spot instance.

    So each loss of a node wipes the count, and only work that dies again and again on a steady
    cluster is given up.
    """

    def __init__(self) -> None:
        self._counts: dict[str, tuple[int, set[str]]] = {}  # with the nodes lost by then

    def forgive(self, key: str) -> bool:
        """Counts one more, and says whether the work is to be tried again."""
        lost = {node["NodeID"] for node in ray.nodes() if not node["Alive"]}
        count, lost_before = self._counts.get(key, (0, lost))
        count = 1 if lost - lost_before else count + 1
        self._counts[key] = count, lost
        return count <= RETRIES
