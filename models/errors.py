"""Faults in what the user gave this package."""

from collections.abc import Sequence


class ModelError(ValueError):
    """The message names the cause, and is shown without a traceback."""


class UnknownName(ModelError):
    """It carries the `known` names, so that a caller can suggest the one nearest to `typed`."""

    def __init__(self, message: str, typed: str = "", known: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.typed, self.known = typed, known


class OutOfReach(ModelError):
    """Weights that no cache here holds, and that cannot be downloaded now."""
