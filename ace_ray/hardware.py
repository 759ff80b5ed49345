"""Names the processor, so that latencies from different hardware are never compared."""

import platform
import subprocess
import sys
from functools import cache
from pathlib import Path


@cache
def processor() -> str:
    """For example "AMD EPYC (x86_64, family 26)" or "Apple M2 (arm64)"."""
    if sys.platform == "linux":
        return describe_cpuinfo(Path("/proc/cpuinfo").read_text(), platform.machine())
    if sys.platform == "darwin":
        query = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return f"{subprocess.check_output(query, text=True).strip()} ({platform.machine()})"
    return f"{platform.processor()} ({platform.machine()})"


def describe_cpuinfo(text: str, machine: str) -> str:
    """Virtual machines give many generations one model name, so the family or part is added."""
    fields: dict[str, str] = {}
    for line in text.splitlines():
        key, _, value = line.partition(":")
        fields.setdefault(key.strip(), " ".join(value.split()))
    details = [machine]
    for key in ("cpu family", "CPU implementer", "CPU part"):  # x86 has the first, Arm the others
        if key in fields:
            details.append(f"{key[4:]} {fields[key]}")
    return f"{fields.get('model name') or 'CPU'} ({', '.join(details)})"
