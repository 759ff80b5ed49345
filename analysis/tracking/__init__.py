"""The only code that talks to MLflow."""

import os

# MLflow reads some of these as it is imported, so they come first.
os.environ.update(
    {
        name: os.environ.get(name, default)
        for name, default in {
            "MLFLOW_LOGGING_LEVEL": "ERROR",
            "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
            "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
            # MLflow's own retries wait minutes for a dead server, and can create a run twice.
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
            "MLFLOW_HTTP_REQUEST_TIMEOUT": "8",
        }.items()
    },
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_ENABLE_ASYNC_LOGGING="false",  # healing relies on the order of writes
)

from analysis.errors import TrackingError
from analysis.tracking.experiment import run_pages
from analysis.tracking.tracker import Tracker

__all__ = ["Tracker", "TrackingError", "run_pages"]
