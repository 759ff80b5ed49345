"""What this machine has, found without torch or Ray."""

import os
import shutil
import subprocess

from ace_ray.hardware import processor
from sweeps.errors import SweepError
from sweeps.spec.timing import TimingSettings


def graphics_card() -> str | None:
    """The name of the card that CUDA takes first in this process."""
    return _ask_card("name")


def free_card_bytes() -> int | None:
    mebibytes = _ask_card("memory.free") or ""
    return int(mebibytes) << 20 if mebibytes.isdigit() else None


def _ask_card(fact: str) -> str | None:
    # nvidia-smi itself pays no heed to the variable.
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if not shutil.which("nvidia-smi") or not (card.isdigit() or card.startswith(("GPU-", "MIG-"))):
        return None
    chosen = [] if card.startswith("MIG-") else [f"--id={card}"]  # it cannot select a slice
    query = ["nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader,nounits", *chosen]
    answer = subprocess.run(query, capture_output=True, text=True)
    return answer.stdout.partition("\n")[0].strip() if answer.returncode == 0 else None


def timing_hardware(timing: TimingSettings) -> str:
    name = processor() if timing.device == "cpu" else graphics_card()
    if not name:
        raise SweepError("timing.device is cuda, but this machine has no GPU: use cpu")
    threads = f"{timing.threads} thread{'s' * (timing.threads > 1)}"
    return f"{name}, {threads}, {timing.runtime}"
