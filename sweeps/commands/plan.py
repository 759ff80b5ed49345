from contextlib import closing
from typing import Annotated

import typer

from sweeps import DEFAULT_HOME
from sweeps.commands.options import HomeFolder, Overrides, StoreUri, SweepFile


def plan(
    sweep: SweepFile,
    overrides: Overrides = None,
    home: HomeFolder = DEFAULT_HOME,
    store: StoreUri = None,
    keys: Annotated[bool, typer.Option("--keys", help="List each stage with its key.")] = False,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch every weight that the sweep may need.")
    ] = False,
) -> None:
    """Show what is cached and what would run. Starts no Ray."""
    from sweeps.spec.loading import load

    spec = load(sweep, overrides or [])

    from sweeps import machine
    from sweeps.execution.preparing import prepare
    from sweeps.execution.side_process import SideProcess
    from sweeps.home import Home
    from sweeps.planning import overview
    from sweeps.planning.state import SweepState

    place = Home.at(home, store)
    state = SweepState(spec, place.store(), place.cache)
    with closing(SideProcess(None)) as side:
        prepare(state, side, download)
    elsewhere = spec.timing.device == "cuda" and not machine.graphics_card()
    state.replan("a cluster's GPU" if elsewhere else machine.timing_hardware(spec.timing))

    rows = state.plan.rows
    first, *rest = overview.understood(state)
    print(f"{spec.name}: {first}", *rest, *overview.ahead(state), sep="\n")
    runs = f"{len(rows):,} runs" if rows else "The next round"
    print(f"\n{runs}\n{'stage':<10}{'cached':>8}{'to run':>8}")
    for kind, (done, total) in state.counts().items():
        print(f"{kind:<10}{done:>8}{total - done:>8}")
    if keys:
        print()
        for stage in state.stages:
            status = "cached" if state.store.find(stage) else "to run"
            print(f"{stage.key}  {status}  {stage.KIND} {stage.title}")
    broken = {
        f"{r.run.model} would fail: {why}" for r in rows if (why := state.failure(r.evaluate))
    }
    notes = [*state.plan.notes, *sorted(broken)]
    if not state.data.decoded:
        notes.append(
            "Splits are drawn after decoding, so the keys that follow from them may change."
        )
    print("".join(f"\n{note}" for note in notes))
    raise typer.Exit(bool(broken))
