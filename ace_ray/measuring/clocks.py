"""Times a call, and notices when the machine was too busy for the figure to be trusted."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from time import perf_counter, process_time, sleep, thread_time

import numpy as np
import psutil
from numpy.lib.stride_tricks import sliding_window_view

_WARM_UP_SECONDS = 0.01
_TIMED_SECONDS = 0.06
_PLENTY = 50, 0.03  # calls and seconds after which a quick model's median has settled
_LONG_CALL_SECONDS = 0.25  # the one-off costs of a first call are lost in it
_PAUSE_SECONDS = 0.2
_ROUNDING = np.array([0.02, 0.01])  # seconds of `_load`, which the system counts in ticks

# A machine is busy when any of these is passed.
_OFF_CORE = 0.15  # the share of the time that the timed thread was kept waiting
_CROWDING = 0.25  # how many more cores were wanted than there are
_STOLEN = 0.1  # the share of the cores' time that the host gave to other virtual machines
_SPREAD = 1.3  # the median call over the quickest tenth


@dataclass
class Patience:
    """The seconds left for timing again. Models that share one wait that long in all."""

    seconds: float = 3.0


@dataclass(frozen=True, kw_only=True)
class Durations:
    wall: np.ndarray  # seconds, for each call
    cpu: np.ndarray  # of those, what the calling thread spent on a core
    busy: bool


@dataclass(frozen=True, kw_only=True)
class Stopwatch:
    threads: int
    on_this_thread: bool  # whether the calling thread does all the work, and never sleeps
    patience: Patience

    def time(self, call: Callable[[], object], *, at_least: int, span: float = 0) -> Durations:
        """Warms up, and keeps the quickest attempt of `span` seconds, or of more if all are busy.

        A virtual machine's neighbours can slow one of its cores for seconds, and leave no sign. So
        the span tries each core in turn, and looks for a lull of `at_least` calls.
        """
        end = perf_counter() + span
        first = self._attempt(call, at_least=1, seconds=0)
        if at_least == 1 and first.wall[0] > _LONG_CALL_SECONDS:
            best = first
        else:
            self._attempt(call, at_least=0, seconds=_WARM_UP_SECONDS - first.wall[0])
            best = self._attempt(call, at_least=at_least, seconds=_TIMED_SECONDS)
        with _roaming(self.on_this_thread) as move_on:
            while perf_counter() < end:
                move_on()
                best = self._better(best, call, at_least, lull=True)
        pause = 0.0
        while best.busy and self.patience.seconds > pause + best.wall.sum():
            start = perf_counter()
            sleep(pause)
            best = self._better(best, call, at_least)
            self.patience.seconds -= perf_counter() - start
            pause = _PAUSE_SECONDS
        return best

    def _better(
        self, best: Durations, call: Callable[[], object], at_least: int, lull: bool = False
    ) -> Durations:
        again = self._attempt(call, at_least=at_least, seconds=_TIMED_SECONDS, lull=lull)
        return min(best, again, key=lambda each: (each.busy, np.median(each.wall)))

    def _attempt(
        self, call: Callable[[], object], *, at_least: int, seconds: float, lull: bool = False
    ) -> Durations:
        wall: list[float] = []
        cpu: list[float] = []
        before, start = _load(), perf_counter()
        while len(wall) < at_least or _wants_more(len(wall), perf_counter() - start, seconds):
            on_core, begin = thread_time(), perf_counter()
            call()
            wall.append(perf_counter() - begin)
            cpu.append(thread_time() - on_core)
        elapsed, (others, stolen) = perf_counter() - start, _load() - before - _ROUNDING
        if lull:
            first = np.median(sliding_window_view(wall, at_least), axis=1).argmin()
            wall, cpu = wall[first : first + at_least], cpu[first : first + at_least]
        logical = psutil.cpu_count() or 1
        free = max((psutil.cpu_count(logical=False) or logical) - self.threads, 0)
        busy = bool(wall) and (
            (self.on_this_thread and sum(cpu) < (1 - _OFF_CORE) * sum(wall))
            or others > (free + _CROWDING) * elapsed
            or stolen > _STOLEN * logical * elapsed
            or np.median(wall) > _SPREAD * np.percentile(wall, 10)
        )
        return Durations(wall=np.array(wall), cpu=np.array(cpu), busy=bool(busy))


@contextmanager
def _roaming(wanted: bool) -> Iterator[Callable[[], None]]:
    """Yields a function that moves this thread to its next core, where the system allows that."""
    if not (wanted and hasattr(os, "sched_setaffinity")):
        yield lambda: None
        return
    turns = cycle(allowed := os.sched_getaffinity(0))
    try:
        yield lambda: os.sched_setaffinity(0, [next(turns)])
    finally:
        os.sched_setaffinity(0, allowed)


def _wants_more(calls: int, elapsed: float, seconds: float) -> bool:
    return elapsed < seconds and (calls < _PLENTY[0] or elapsed < _PLENTY[1])


def _load() -> np.ndarray:
    """Seconds so far, over all cores: those of other processes, and those that were stolen."""
    spent = psutil.cpu_times()._asdict()
    working = sum(spent.get(kind, 0) for kind in ("user", "nice", "system", "irq", "softirq"))
    return np.array([working - process_time(), spent.get("steal", 0)])
