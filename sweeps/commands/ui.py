import os
import sys
from typing import Annotated

import typer

from sweeps.commands.options import DEFAULT_HOME, HomeFolder

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}


def ui(
    home: HomeFolder = DEFAULT_HOME,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
) -> None:
    """Serve MLflow's UI for this home, on loopback."""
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
    os.execve(sys.executable, [sys.executable, *server], os.environ | QUIET)
