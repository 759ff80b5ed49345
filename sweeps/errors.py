"""Errors that are shown as a message, with no traceback."""


class SweepError(ValueError):
    """Something that the user can put right. The message names the cause."""


class BrokenModel(Exception):
    """It fails one model's runs, where a fault in the spec refuses the whole sweep."""
