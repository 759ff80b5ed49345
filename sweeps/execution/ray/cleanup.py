"""Clears up after a local Ray, even if its driver was killed.

Most of Ray ends with the driver, but its agents stay, trying to reach the rest. This script waits
until the driver's end of its input closes, then ends them and removes the scratch folder.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def clear_up(scratch: Path) -> None:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            # Ray was started from inside the folder, and its processes stay there.
            if Path(process.cwd()).is_relative_to(scratch) and "ray" in " ".join(process.cmdline()):
                process.kill()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    clear_up(Path(sys.argv[1]))
