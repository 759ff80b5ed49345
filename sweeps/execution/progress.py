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

from sweeps.execution.forecast import Forecast

SHOWN = 6
LINE_SECONDS = 20  # between lines, where the output is no terminal


class _Terminal(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # a sweep outlives whoever was reading


class Progress:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._began = self._last_line = time.monotonic()
        self._step = "Reading the images"
        self._counts: dict[str, tuple[int, int]] = {}
        self._running: dict[str, str] = {}
        self.forecast = Forecast()
        self._deadline: float | None = None

    def say(self, text: str, style: str = "") -> None:
        self.console.print(Text(text, style), soft_wrap=True)

    def step(self, text: str) -> None:
        if text != self._step:
            self._step = text
            self._line(now=True)

    def count(self, counts: dict[str, tuple[int, int]]) -> None:
        """Stages done and in all, by kind."""
        self._counts = counts
        self._line()

    def advance(self, key: str, text: str | None, share: float) -> None:
        """`text` describes a running stage, and is None once it has ended."""
        # A new dict, since the display reads it from another thread.
        self._running = {k: v for k, v in (self._running | {key: text or ""}).items() if v}
        now = time.monotonic()
        self.forecast.advance(key, share, now, len(self._running))
        if share and (left := self.forecast.seconds_left()) is not None:
            self._deadline = now + left
        self._line()

    def __rich__(self) -> Group:
        bars = Table.grid(padding=(0, 2))
        for kind, (done, total) in self._counts.items():
            bars.add_row(f"  {kind}", ProgressBar(total, done, width=30), f"{done}/{total}")
        lines = (Text(f"  {s}", "dim", no_wrap=True, overflow="ellipsis") for s in self._shown())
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
        self.say("\n  ".join([f"{self._step}: {state}{self._clock()}", *self._shown()]))

    def _shown(self) -> list[str]:
        running = list(self._running.values())
        more = [f"and {len(running) - SHOWN} more"] if running[SHOWN:] else []
        return running[:SHOWN] + more


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def displayed(log: Path) -> Iterator[Progress]:
    """Ray writes from C++ too, so the descriptors themselves are pointed at the log."""
    streams = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.flush()
    kept = [os.dup(1), os.dup(2)]
    terminal = os.fdopen(kept[0], "w", errors="replace")
    with log.open("ab") as sink:
        os.dup2(sink.fileno(), 1)
        os.dup2(sink.fileno(), 2)
        progress = Progress(_Terminal(file=terminal))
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
            with suppress(BrokenPipeError):
                terminal.close()
