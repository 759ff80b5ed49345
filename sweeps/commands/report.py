from pathlib import Path
from typing import Annotated

import typer

from sweeps import DEFAULT_HOME
from sweeps.commands.options import HomeFolder, SweepName


def report(
    name: SweepName,
    home: HomeFolder = DEFAULT_HOME,
    latencies: Annotated[
        Path | None, typer.Option(help="A CSV of latencies from your own device, to rank by.")
    ] = None,
) -> None:
    """Rebuild a sweep's report from MLflow."""
    from rich.console import Console

    from ace_ray import delimited
    from analysis.publish import write_report
    from sweeps.home import Home

    place = Home.at(home)
    place.require_records()
    cells = delimited.read(latencies) if latencies else None
    summary = write_report(
        place.tracker(name), place.folder(name), latencies=cells, export_hint=place.option
    )
    Console().print(summary)
