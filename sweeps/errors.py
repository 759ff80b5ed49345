"""Errors that are shown as a message, with no traceback."""


class SweepError(ValueError):
    """Something that the user can put right. The message names the cause."""


class BrokenModel(Exception):
    """It fails one model's runs, where a fault in the spec refuses the whole sweep."""


def is_ours(error: BaseException) -> bool:
    """Whether its message was written for the user."""
    return type(error).__module__.partition(".")[0] in ("ace_ray", "analysis", "models", "sweeps")


def explain(error: BaseException) -> str:
    """A failure in one line, with the setting to change where there is one."""
    kind, text = type(error).__name__, " ".join(str(error).split())[:500]
    if kind == "OutOfMemoryError" and type(error).__module__.startswith("torch"):
        return f"out of GPU memory: lower batch_size, or raise resources.gpus. {text}"
    if kind in ("OutOfMemoryError", "MemoryError") or "can't allocate memory" in text:
        advice = "lower batch_size, or raise resources.cpus to run fewer trials"
        return f"out of memory: {advice}. {text}"
    return text if is_ours(error) else f"{kind}: {text}"
