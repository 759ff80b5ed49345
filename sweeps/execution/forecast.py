"""How long a sweep still needs. Stages guess their own seconds, and the clock corrects them.

A guess errs alike for all stages of one kind and model, so each such family is corrected by its
own pace. Only time inside a stage counts, since the start of Ray and of a worker will not recur.
What takes as long on any machine, such as a timing, is left out of the pace.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sweeps.stages.base import Place, Stage

STAGE_SECONDS = 0.25  # that any stage takes
SURE_SECONDS = 1.0  # of guessed work, at which a family's pace counts as much as the overall one


@dataclass
class _Family:
    left: float = 0  # guessed
    done: float = 0  # guessed
    took: float = 0  # by the clock


class Forecast:
    def __init__(self) -> None:
        self._families: dict[tuple[str, str], _Family] = defaultdict(_Family)
        self._guesses: dict[str, tuple[_Family, float]] = {}
        self._reached: dict[str, tuple[float, float]] = {}  # a stage's share, and when
        self._fixed: dict[str, float] = {}  # seconds, of the stages that remain
        self._unplanned = 0.0
        self._at_once = 1

    def expect(self, stages: Iterable[Stage], unplanned: float = 0) -> None:
        """The stages that remain, and the guessed seconds of those that cannot be named yet."""
        self._unplanned, self._fixed = unplanned, {}
        for family in self._families.values():
            family.left = 0
        for stage in stages:
            family, alone = self._families[stage.KIND, stage.subject], stage.PLACE is Place.ALONE
            guess = 0 if alone else stage.seconds
            self._fixed[stage.key] = stage.seconds if alone else STAGE_SECONDS
            self._guesses[stage.key] = family, guess
            family.left += guess * (1 - self._reached.get(stage.key, (0, 0))[0])

    def advance(self, key: str, share: float, now: float, running: int) -> None:
        self._at_once = max(self._at_once, running)
        family, guess = self._guesses.get(key, (_Family(), 0))
        before, since = self._reached.get(key, (0, now))
        self._reached[key] = share, now
        family.left -= guess * (share - before)
        fixed = self._fixed.pop(key, 0) if share == 1 else 0
        # A stage's first report of many includes its set-up, or all that a checkpoint had.
        if guess and share > before and since < now and (before or share == 1):
            family.done += guess * (share - before)
            family.took += max(now - since - fixed, 0)

    def seconds_left(self) -> float | None:
        families = self._families.values()
        if (done := sum(family.done for family in families)) < SURE_SECONDS:
            return None
        pace = sum(family.took for family in families) / done
        left = sum(
            f.left * (f.took + pace * SURE_SECONDS) / (f.done + SURE_SECONDS) for f in families
        )
        return (left + pace * self._unplanned + sum(self._fixed.values())) / self._at_once
