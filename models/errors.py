"""This package's one exception for a fault in what the user gave it."""


class ModelError(ValueError):
    """The message names the cause, and is shown without a traceback."""
