"""Errors that are shown as a message, with no traceback."""

import re

# CUDA and its libraries say it in many ways. A card in exclusive mode has room for one process.
CARD_IS_FULL = re.compile(r"CUDA (error: )?out of memory|_STATUS_ALLOC_FAILED|busy or unavailable")
CUDA_ERROR = re.compile(r"CUDA (driver )?error|CU(BLAS|DNN|SOLVER|SPARSE)_STATUS|cuDNN error")


class SweepError(ValueError):
    """Something that the user can put right. The message names the cause."""


class BrokenModel(Exception):
    """It fails one model's runs, where a fault in the spec refuses the whole sweep."""


class UnusableCard(SweepError):
    """It ends the sweep, since every trial that is given the card would fail."""


def is_ours(error: BaseException) -> bool:
    """Whether its message was written for the user."""
    return type(error).__module__.partition(".")[0] in ("ace_ray", "analysis", "models", "sweeps")


def fills_card(error: BaseException) -> bool:
    return any(
        _is_from_torch(each, "OutOfMemoryError") or CARD_IS_FULL.search(str(each))
        for each in _chain(error)
    )


def spoils_process(error: BaseException) -> bool:
    """After an error on the device, such as a failed assert, every later CUDA call fails too."""
    return fills_card(error) or any(
        _is_from_torch(each, "AcceleratorError") or CUDA_ERROR.search(str(each))
        for each in _chain(error)
    )


def explain(error: BaseException) -> str:
    """A failure in one line, with the setting to change where there is one."""
    kind, text = type(error).__name__, " ".join(str(error).split())[:500]
    if fills_card(error):
        return f"out of GPU memory: lower batch_size, or raise resources.gpus. {text}"
    if kind in ("OutOfMemoryError", "MemoryError") or "can't allocate memory" in text:
        advice = "lower batch_size, or raise resources.cpus to run fewer trials"
        return f"out of memory: {advice}. {text}"
    return text if is_ours(error) else f"{kind}: {text}"


def _is_from_torch(error: BaseException, kind: str) -> bool:
    return type(error).__name__ == kind and type(error).__module__.startswith("torch")


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
