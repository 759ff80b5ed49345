"""Errors that are shown as a message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class SweepError(ValueError):
    """Something that the user can put right. The message names the cause."""


class BrokenModel(Exception):
    """It fails one model's runs, where a fault in the spec refuses the whole sweep."""


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(choices)}."
