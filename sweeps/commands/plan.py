from contextlib import closing
from typing import Annotated

import typer

from sweeps.commands.options import DEFAULT_HOME, HomeFolder, Overrides, StoreUri, SweepFile


def plan(
    sweep: SweepFile,
    overrides: Overrides = None,
    home: HomeFolder = DEFAULT_HOME,
    store: StoreUri = None,
    keys: Annotated[bool, typer.Option("--keys", help="List each stage with its key.")] = False,
) -> None:
    """Show what is cached and what would run. Starts no Ray."""
    from sweeps.spec.loading import load

    spec = load(sweep, overrides or [])

    from sweeps import machine
    from sweeps.home import Home
    from sweeps.ledger import Ledger

    ledger = Ledger(spec, Home.at(home, store), None)
    with closing(ledger.aside):
        ledger.inspect()
    elsewhere = spec.timing.device == "cuda" and not machine.graphics_card()
    ledger.replan("a cluster's GPU" if elsewhere else machine.timing_hardware(spec.timing))

    catalogue, cells = ledger.data.catalogue, ledger.plan.cells
    print(
        f"{spec.name}: {len(catalogue.entries):,} images in {len(catalogue.classes):,} classes, "
        f"{len(cells):,} runs\n\n{'stage':<10}{'cached':>8}{'to run':>8}"
    )
    for kind, (done, total) in ledger.counts().items():
        print(f"{kind:<10}{done:>8}{total - done:>8}")
    if keys:
        print()
        for stage in ledger.stages:
            state = "cached" if ledger.store.find(stage) else "to run"
            print(f"{stage.key}  {state}  {stage.kind} {stage.title}")
    broken = {f"{c.run.model} would fail: {cause}" for c in cells if (cause := ledger.cause(c))}
    notes = [*catalogue.notes, *ledger.plan.notes, *sorted(broken)]
    if not ledger.data.decoded:
        notes.append(
            "Splits are drawn after decoding, so the keys that follow from them may change."
        )
    print("".join(f"\n{note}" for note in notes))
    raise typer.Exit(bool(broken))
