import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from sweeps import DEFAULT_HOME, environment
from sweeps.commands.options import HomeFolder
from sweeps.commands.submit import head_of
from sweeps.errors import SweepError


def ui(
    home: HomeFolder = DEFAULT_HOME,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    cluster: Annotated[Path | None, typer.Option(help="Show this cluster's instead.")] = None,
) -> None:
    """Serve MLflow's UI for this home, or for a cluster, on loopback."""
    if cluster:
        return _forward(cluster, port)

    from sweeps.home import Home

    place = Home.at(home)
    if place.tracking_uri.startswith(("http:", "https:")):
        return _announce("MLflow is at", place.tracking_uri, place.tracking_uri)
    place.require_records()
    _announce(
        "MLflow is starting (Ctrl-C stops it) at", f"http://127.0.0.1:{port}", place.tracking_uri
    )
    # MLflow imports from the working directory, and makes folders in it.
    place.cache.mkdir(parents=True, exist_ok=True)
    os.chdir(place.cache)
    server = ["-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    server += ["--workers", "1", "--backend-store-uri", place.tracking_uri]
    server += ["--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, *server], os.environ | environment.MLFLOW_SERVER)


def _announce(words: str, url: str, tracking_uri: str) -> None:
    """With links to the sweeps' runs: MLflow's front page opens on traces, and a sweep has none."""
    from analysis.tracking import TrackingError, run_pages

    try:
        links = {name: url.rstrip("/") + page for name, page in run_pages(tracking_uri).items()}
    except TrackingError as error:
        links = {}
        print(f"Cannot list the sweeps. {error}", file=sys.stderr)
    lines = [f"{words} {next(iter(links.values()), url)}"]
    lines += [f"  {name}: {link}" for name, link in links.items() if len(links) > 1]
    print(*lines, sep="\n", flush=True)


def _forward(cluster: Path, port: int) -> None:
    head = head_of(cluster)
    with suppress(KeyboardInterrupt), head.tunnel(head.file.settings.mlflow_port, port) as tunnel:
        _announce("The cluster's MLflow is (until Ctrl-C) at", tunnel.url, tunnel.url)
        tunnel.process.wait()
        raise SweepError(f"lost the connection to {head.target}: run this command again")
