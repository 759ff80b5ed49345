"""Phrases that notes and errors share."""

from collections.abc import Iterable
from difflib import get_close_matches


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` is likely a slip for, in any letter case."""
    names = {name.casefold(): name for name in known}
    return next((names[close] for close in get_close_matches(word.casefold(), names, n=1)), None)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of an error message about a `word` that is not among the `known`."""
    choices = list(known)
    if close := closest(word, choices):
        return f"Did you mean {close}?"
    return f"Choose from {', '.join(choices[:20])}{', ...' if choices[20:] else '.'}"
