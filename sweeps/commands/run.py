from typing import Annotated

import typer

from sweeps import DEFAULT_HOME
from sweeps.commands.options import HomeFolder, Overrides, StoreUri, SweepFile

INTERRUPTED = 130


def run(
    sweep: SweepFile,
    overrides: Overrides = None,
    home: HomeFolder = DEFAULT_HOME,
    store: StoreUri = None,
    address: Annotated[str | None, typer.Option(help="Join this Ray cluster.")] = None,
    retime: Annotated[bool, typer.Option("--retime", help="Time the models afresh.")] = False,
) -> None:
    """Run a sweep, or what is left of it, and write its report."""
    from sweeps.spec.loading import load

    spec = load(sweep, overrides or [])

    from rich.console import Console

    from sweeps.execution import runner
    from sweeps.home import Home

    place = Home.at(home, store)
    try:
        finished = runner.run(spec, place, address, retime)
    except KeyboardInterrupt:
        typer.echo("Stopped. Finished work is kept: run the same command to go on.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    if not finished.performed and not finished.failures:
        typer.echo("Everything was in the store already.")
    Console().print(finished.summary)
    if finished.failures:
        log = place.log(spec.name)
        typer.echo(f"{len(finished.failures)} of the runs failed; details are in {log}", err=True)
        raise typer.Exit(1)
