"""The only code that talks to MLflow."""

import os

# MLflow reads some of these as it is imported, so they come first.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ["MLFLOW_ENABLE_ASYNC_LOGGING"] = "false"  # healing relies on the order of writes
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
# MLflow's own retries wait minutes for a dead server, and can create a run twice.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "8")

from analysis.errors import TrackingError
from analysis.tracking.tracker import Tracker

__all__ = ["Tracker", "TrackingError"]
