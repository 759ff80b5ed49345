"""Starting Ray so that it listens on loopback, calls nobody and leaves nothing behind."""

import gc
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import ray

from sweeps import environment
from sweeps.errors import SweepError
from sweeps.execution.ray import cleanup

# Where a user's credentials, packages and downloads live; workers still need them.
KEPT_FROM_HOME = (".aws", ".azure", ".cache", ".config", ".local")
LONGEST_TEMP = 20  # Ray's sockets lie deep in its folder, and their paths may have 107 bytes


@contextmanager
def session(address: str | None) -> Iterator[Path]:
    """Yields a scratch folder that lasts as long as the connection."""
    temp = None if len(tempfile.gettempdir()) <= LONGEST_TEMP else "/tmp"
    scratch = Path(tempfile.mkdtemp(prefix="ace-", dir=temp)).resolve()
    clearing = [sys.executable, "-P", cleanup.__file__, str(scratch)]
    with subprocess.Popen(clearing, stdin=subprocess.PIPE, start_new_session=True):
        (empty := scratch / "empty").mkdir()
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            # Workers put the driver's folder first on sys.path, where a user's models.py would
            # shadow our package.
            with chdir(empty):
                if address:
                    _join(address)
                else:
                    _start(scratch)
            # Ray's own handler aborts a driver that takes over three seconds to stop.
            signal.signal(signal.SIGTERM, on_sigterm)
            yield scratch
        finally:
            _shut_down()


def _shut_down() -> None:
    """Ray ends the process, without a word, if another thread collects a reference meanwhile."""
    gc.disable()
    try:
        ray.shutdown()
    finally:
        gc.enable()


def _join(address: str) -> None:
    try:
        ray.init(address, runtime_env={"env_vars": environment.WORKERS})
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise SweepError(f"cannot join a Ray cluster at {address}: {error}") from error


def _start(scratch: Path) -> None:
    # A head asks the cloud metadata addresses where it runs, unless its home has this file.
    (home := scratch / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for name in KEPT_FROM_HOME:
        if (Path.home() / name).exists():
            (home / name).symlink_to(Path.home() / name)
    options: dict[str, Any] = {"include_dashboard": False, "_temp_dir": str(scratch)}
    if size := os.environ.get("ACE_RAY_OBJECT_STORE_MB"):
        options["object_store_memory"] = int(size) << 20
    with environment.private_head(home):
        ray.init("local", **options)
