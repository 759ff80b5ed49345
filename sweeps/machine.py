"""What this machine has, found without torch or Ray."""

import os
import shutil
import subprocess
from pathlib import Path

from ace_ray.hardware import processor
from sweeps.errors import SweepError
from sweeps.spec.schema import Timing

# By default each large tensor goes back to the kernel, and its pages fault in again at the next
# step. Processes that we start keep blocks of up to 32 MB, and take larger ones in huge pages.
ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
}
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    ALLOCATOR["THP_MEM_ALLOC_ENABLE"] = "1"


def graphics_card() -> str | None:
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return answer.stdout.partition("\n")[0].strip() if answer.returncode == 0 else None


def timing_hardware(timing: Timing) -> str:
    name = processor() if timing.device == "cpu" else graphics_card()
    if not name:
        raise SweepError("timing.device is cuda, but this machine has no GPU: use cpu")
    threads = f"{timing.threads} thread{'s' * (timing.threads > 1)}"
    return f"{name}, {threads}, {timing.runtime}"
