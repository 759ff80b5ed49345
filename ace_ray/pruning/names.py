"""The words that a spec may use. Imports no torch, so that a wrong spec is refused at once."""

from collections.abc import Iterable
from difflib import get_close_matches

CRITERIA = (
    "ace",
    "ace-do",
    "magnitude",
    "magnitude-masked",
    "random",
    "group-magnitude",
    "taylor",
    "fpgm",
)
LAYER_KINDS = ("all", "dense", "conv")
BUDGETS = ("macs", "params")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of an error message about a `word` that is not among the `known`."""
    choices = list(known)
    if close := get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices[:12])}{', ...' if len(choices) > 12 else '.'}"
