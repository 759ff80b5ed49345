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
        print(f"MLflow is at {place.tracking_uri}")
        return
    place.require_records()
    print(f"MLflow is starting at http://127.0.0.1:{port} (Ctrl-C stops it)", flush=True)
    # MLflow imports from the working directory, and makes folders in it.
    place.cache.mkdir(parents=True, exist_ok=True)
    os.chdir(place.cache)
    server = [
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    server += ["--backend-store-uri", place.tracking_uri, "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, *server], os.environ | environment.MLFLOW_SERVER)


def _forward(cluster: Path, port: int) -> None:
    head = head_of(cluster)
    with suppress(KeyboardInterrupt), head.tunnel(head.file.settings.mlflow_port, port) as tunnel:
        print(f"The cluster's MLflow is at {tunnel.url} (Ctrl-C closes the tunnel)", flush=True)
        tunnel.process.wait()
        raise SweepError(f"lost the connection to {head.target}: run this command again")
