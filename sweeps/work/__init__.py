"""The bodies of the stages. They run in other processes, so that the driver needs no torch."""

import gc
from collections.abc import Callable
from importlib import import_module
from typing import Any

import psutil

from sweeps.store.keys import Stage
from sweeps.work.context import Context

LARGE_BYTES = 3 << 29
_BODIES = {
    "inspect": "preparing",
    "weights": "preparing",
    "features": "features",
    "train": "training",
    "score": "pruning",
    "prune": "pruning",
    "evaluate": "measuring",
    "time": "measuring",
}


def perform(stage: Stage, context: Context) -> None:
    """Runs the stage and commits it, unless it is in the store already."""
    if context.store.find(stage):
        return
    module = import_module(f"{__name__}.{_BODIES[stage.kind]}")
    body: Callable[..., dict[str, Any]] = getattr(module, stage.kind)
    attempt = context.store.attempt(stage)
    context.prepare_torch()
    # Traced models sit in reference cycles, and Python collects by count, not by size.
    if psutil.Process().memory_info().rss > LARGE_BYTES:
        gc.collect()
    attempt.commit(body(stage, context, attempt), context.hardware)


def explain(error: BaseException) -> str:
    """A failure in one line, with the setting to change where there is one."""
    error = getattr(error, "cause", None) or error  # Ray wraps what a task raised
    kind, text = type(error).__name__, " ".join(str(error).split())[:500]
    if kind == "OutOfMemoryError" and type(error).__module__.startswith("torch"):
        return f"out of GPU memory: lower batch_size, or raise resources.gpus. {text}"
    if kind in ("OutOfMemoryError", "MemoryError") or "can't allocate memory" in text:
        return (
            f"out of memory: lower batch_size, or raise resources.cpus to run fewer trials. {text}"
        )
    ours = type(error).__module__.startswith(("ace_ray", "models", "sweeps"))
    return text if ours else f"{kind}: {text}"
