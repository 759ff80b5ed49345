"""Every environment variable that a command sets, and why. Most are read as a library loads."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# By default each large tensor goes back to the kernel, and its pages fault in again at the next
# step. Processes that we start keep blocks of up to 32 MB, and take larger ones in huge pages.
ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
}
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    ALLOCATOR["THP_MEM_ALLOC_ENABLE"] = "1"
CARD_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as nvidia-smi and Ray number them
OWN_CARDS = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}  # work that reserved none sees none
WORKERS = ALLOCATOR | CARD_ORDER | OWN_CARDS
USER_HOME = "ACE_RAY_USER_HOME"

RAY = OWN_CARDS | {
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",  # so Tune hands every lost trial back to us
    # With every CPU taken, Ray ends a stream's readers after an idle second, and they start slowly.
    "RAY_idle_worker_killing_time_threshold_ms": "60000",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the store, not Tune, knows what is done
    "TUNE_MAX_PENDING_TRIALS_PG": "200",  # a searcher's default of 1 would hide the demand
}
MLFLOW_SERVER = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}


def for_home(cache: Path) -> None:
    defaults = ALLOCATOR | CARD_ORDER | {"MPLCONFIGDIR": str(cache / "matplotlib")}
    os.environ.update({name: os.environ.get(name, value) for name, value in defaults.items()})


def for_ray(local: bool) -> None:
    # Despite its name, on any system the last keeps Ray on loopback.
    os.environ.update(RAY | ({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if local else {}))


@contextmanager
def private_head(home: Path) -> Iterator[None]:
    """For a Ray that starts within it: a token and a home of its own, and nobody to report to."""
    real_home, token = str(Path.home()), secrets.token_hex(32)
    nobody = "http://127.0.0.1:9/"
    os.environ.update(HOME=str(home), RAY_AUTH_TOKEN=token, RAY_USAGE_STATS_REPORT_URL=nobody)
    os.environ[USER_HOME] = real_home
    try:
        yield
    finally:
        os.environ["HOME"] = os.environ.pop(USER_HOME)


def for_users_code() -> None:
    """A worker of a private head goes back to the user's home, where their code may read."""
    if USER_HOME in os.environ:
        os.environ["HOME"] = os.environ[USER_HOME]


def for_jobs(url: str) -> None:
    os.environ["RAY_API_SERVER_ADDRESS"] = url  # or RAY_ADDRESS would overrule it


def bypass_proxy(host: str) -> None:
    os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy"), host]))
