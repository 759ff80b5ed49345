"""What `run` and `plan` open with: what was understood of the images, and what lies ahead."""

import os
import shutil
from pathlib import Path

from rich.filesize import decimal

from sweeps.errors import SweepError
from sweeps.planning.state import SweepState

SECONDS_TO_START, SECONDS_A_STAGE = 15, 0.3
OLD_CORE = 4  # times as slow as the recent one by which stages guess their seconds


def understood(state: SweepState) -> list[str]:
    return [*state.data.describe(), state.judging.describe()]


def ahead(state: SweepState) -> list[str]:
    if not (stages := list(filter(state.todo, state.stages))):
        return []
    lines = [f"Round {n}. {text}" for n, text in enumerate(state.plan.rounds, 1)]
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    seconds = sum(stage.seconds + SECONDS_A_STAGE for stage in stages) + state.plan.unplanned
    minutes = max((SECONDS_TO_START + seconds / cores) / 60, 1)
    unit, least = ("hours", minutes / 60) if minutes > 90 else ("min", minutes)
    time = f"{least:.0f} to {OLD_CORE * least:.0f} {unit}"
    return [
        *lines,
        f"Time: {time} on {cores} CPU core{'s' * (cores > 1)}, from recent to old. "
        f"Disk space: about {decimal(disk_bytes(state))} more.",
    ]


def busy_timings(state: SweepState) -> list[str]:
    timed = [row.time for row in state.plan.rows if state.store.find(row.time)]
    if not (busy := sum(stage.result(state.store).busy for stage in timed)):
        return []
    return [
        f"{busy} of {len(timed)} latencies were taken on a busy machine, and may be too high. "
        "The next run takes them again."
    ]


def shortfalls(state: SweepState) -> list[str]:
    """One for each model, since its ratios and repeats meet the same obstacles."""
    cut = (row for row in state.plan.rows if row.run.ratio and not row.run.int8)
    made = {row.run.model: row.evaluate.model for row in cut}
    found = {name: s.result(state.store) for name, s in made.items() if state.store.find(s)}
    return [f"{name}: {facts.shortfall}" for name, facts in found.items() if facts.shortfall]


def disk_bytes(state: SweepState) -> int:
    return (
        sum(stage.disk for stage in state.stages if state.todo(stage)) + state.plan.unplanned_disk
    )


def require_room(state: SweepState) -> None:
    if state.store.local:
        root = Path(state.store.root)
        free = shutil.disk_usage(next(p for p in (root, *root.parents) if p.exists())).free
        if (needed := disk_bytes(state)) > free:
            raise SweepError(
                f"the sweep needs about {decimal(needed)} of disk space, and {root} has "
                f"{decimal(free)} free. Free some, as `ace-ray store --drop` may, or choose "
                "another --home or --store."
            )
