"""What this machine has, found without torch or Ray."""

import os
import shutil
import subprocess

from ace_ray.hardware import processor
from sweeps.errors import SweepError
from sweeps.spec.timing import TimingSettings


def graphics_card() -> str | None:
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return answer.stdout.partition("\n")[0].strip() if answer.returncode == 0 else None


def timing_hardware(timing: TimingSettings) -> str:
    name = processor() if timing.device == "cpu" else graphics_card()
    if not name:
        raise SweepError("timing.device is cuda, but this machine has no GPU: use cpu")
    threads = f"{timing.threads} thread{'s' * (timing.threads > 1)}"
    return f"{name}, {threads}, {timing.runtime}"
