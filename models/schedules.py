"""FiberNet's geometry: how often Defiber runs before each of the six convolutions.

A schedule is valid for an image size if it leaves a 2x2 map. Every layer's output size is
monotone in its input size, so the sizes that one schedule serves form a range. Working back from
the 2x2 map gives all the ranges at once, and with them both the search and the nearest sizes.
"""

from functools import lru_cache

from models.errors import ModelError

KERNELS = (2, 3, 5, 5, 5, 7)
WIDTHS = (24, 30, 40, 40, 65, 85)
FINAL_SIDE = 2
MAX_REPEATS = 4

Schedule = tuple[int, ...]


def kept_indices(side: int, t: int, repeats: int) -> list[int]:
    """The rows that survive dropping every t-th one, from row 0, `repeats` times."""
    kept = list(range(side))
    for _ in range(repeats):
        del kept[::t]
    return kept


def multiply_adds(side: int, t: int, schedule: Schedule) -> int:
    """The cost of the six convolutions on one image."""
    total, channels = 0, 3
    for repeats, kernel, width in zip(schedule, KERNELS, WIDTHS, strict=True):
        side = len(kept_indices(side, t, repeats)) - kernel + 1
        total += (side * kernel) ** 2 * channels * width
        channels = width
    return total


def find_schedule(side: int, t: int, choice: str = "first") -> Schedule:
    """The lexicographically `first` valid schedule, as in the paper, or the `cheapest`."""
    served = _sizes_served(t)
    valid = sorted(schedule for schedule, sizes in served.items() if side in sizes)
    if not valid:
        below = max((s[-1] for s in served.values() if s[-1] < side), default=None)
        above = min((s[0] for s in served.values() if s[0] > side), default=None)
        nearest = " or ".join(str(size) for size in (below, above) if size is not None)
        raise ModelError(
            f"fibernet with t={t} has no schedule for {side} px images; "
            f"the nearest size that works is {nearest} px"
        )
    if choice == "cheapest":
        return min(valid, key=lambda schedule: multiply_adds(side, t, schedule))
    return valid[0]


@lru_cache(maxsize=2)
def _sizes_served(t: int) -> dict[Schedule, range]:
    served: dict[Schedule, range] = {(): range(FINAL_SIDE, FINAL_SIDE + 1)}
    for kernel in reversed(KERNELS):
        earlier = {}
        for schedule, sizes in served.items():
            start, stop = sizes.start + kernel - 1, sizes.stop + kernel - 1
            for repeats in range(MAX_REPEATS + 1):
                earlier[(repeats, *schedule)] = range(start, stop)
                start, stop = _smallest_input(start, t), _smallest_input(stop, t)
        served = earlier
    return served


def _smallest_input(output: int, t: int) -> int:
    """The smallest side that one Defiber pass reduces to `output`."""
    return -(-output * t // (t - 1))
