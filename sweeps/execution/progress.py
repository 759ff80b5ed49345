"""One calm display of a run. All else that is printed meanwhile goes to the log."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

SHOWN = 6
LINE_SECONDS = 30  # between lines, where the output is no terminal


class Progress:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._began = self._last_line = time.monotonic()
        self._step = "Reading the images"
        self._counts: dict[str, tuple[int, int]] = {}
        self._running: dict[str, str] = {}
        self._work: dict[str, float] = {}  # of each stage that remained at the last plan
        self._share: dict[str, float] = {}
        self._work_done = self._work_left = 0.0
        self._working_since = 0.0
        self._deadline: float | None = None

    def say(self, text: str, style: str = "") -> None:
        self.console.print(Text(text, style), soft_wrap=True)

    def step(self, text: str) -> None:
        self._step = text
        self._line(now=True)

    def count(self, counts: dict[str, tuple[int, int]]) -> None:
        """Stages done and in all, by kind."""
        self._counts = counts
        self._line()

    def expect(self, work: dict[str, float]) -> None:
        """The work that remains, by key."""
        self._work, self._share, self._work_left = work, {}, sum(work.values())

    def advance(self, key: str, text: str | None, share: float) -> None:
        """`text` describes a running stage, and is None once it has ended."""
        # A new dict, since the display reads it from another thread.
        self._running = {k: v for k, v in (self._running | {key: text or ""}).items() if v}
        gained = self._work.get(key, 0) * (share - self._share.get(key, 0))
        self._share[key] = share
        self._work_done += gained
        self._work_left -= gained
        now = time.monotonic()
        self._working_since = self._working_since or now
        if gained and self._work_done > 0:
            self._deadline = now + (now - self._working_since) / self._work_done * self._work_left
        self._line()

    def __rich__(self) -> Group:
        bars = Table.grid(padding=(0, 2))
        for kind, (done, total) in self._counts.items():
            bars.add_row(f"  {kind}", ProgressBar(total, done, width=30), f"{done}/{total}")
        running = list(self._running.values())
        if running[SHOWN:]:
            running[SHOWN:] = [f"and {len(running) - SHOWN} more"]
        lines = (Text(f"  {text}", "dim", no_wrap=True, overflow="ellipsis") for text in running)
        return Group(Text.assemble((self._step, "bold"), "  ", self._clock()), bars, *lines)

    def _clock(self) -> str:
        now = time.monotonic()
        left = (self._deadline or now) - now
        estimate = f", about {_duration(left)} left" if left >= 1 else ""
        return f"{_duration(now - self._began)} so far{estimate}"

    def _line(self, now: bool = False) -> None:
        if self.console.is_terminal or not (
            now or time.monotonic() > self._last_line + LINE_SECONDS
        ):
            return
        self._last_line = time.monotonic()
        done, total = (sum(count[n] for count in self._counts.values()) for n in (0, 1))
        state = f"{done}/{total} stages done, {len(self._running)} running, " if total else ""
        self.say(f"{self._step}: {state}{self._clock()}")


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def displayed(log: Path) -> Iterator[Progress]:
    """Ray writes from C++ too, so the descriptors themselves are pointed at the log."""
    streams = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.flush()
    kept = [os.dup(1), os.dup(2)]
    with log.open("ab") as sink, os.fdopen(kept[0], "w", errors="replace") as terminal:
        os.dup2(sink.fileno(), 1)
        os.dup2(sink.fileno(), 2)
        progress = Progress(Console(file=terminal))
        quiet = {"redirect_stdout": False, "redirect_stderr": False, "transient": True}
        try:
            with Live(progress, console=progress.console, refresh_per_second=2, **quiet):  # type: ignore[arg-type]
                yield progress
        finally:
            for number, (stream, original) in enumerate(zip(streams, kept, strict=True), 1):
                with suppress(OSError):  # the log's disk may be full
                    stream.flush()
                os.dup2(original, number)
            os.close(kept[1])
