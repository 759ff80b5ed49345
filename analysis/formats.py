"""Numbers as a reader wants them."""

import math
from collections.abc import Iterable

UNKNOWN = "\N{EN DASH}"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # what a spreadsheet would run
TIMES = "\N{MULTIPLICATION SIGN}"


def percent(share: float) -> str:
    return f"{share * 100:.1f}"


def points(difference: float) -> str:
    text = f"{difference * 100:+.1f}"
    return "0.0" if float(text) == 0 else text


def span(low: float, high: float) -> str:
    return f"{percent(low)}\N{EN DASH}{percent(high)}"


def signed_span(low: float, high: float) -> str:
    return f"{points(max(low, -1))} to {points(min(high, 1))}"


def digits(value: float) -> str:
    """Three significant digits, without an exponent."""
    if math.isnan(value):
        return UNKNOWN
    decimals = 2 - math.floor(math.log10(float(f"{value:.3g}"))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}"


def quantity(value: float, unit: str = "") -> str:
    """Such as "11.7 M" or "46.8 MB"."""
    for prefix, scale in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= scale * 0.9995:
            return f"{digits(value / scale)} {prefix}{unit}"
    return f"{value:.0f} {unit}".strip()


def cost(kind: str, value: float) -> str:
    if not math.isfinite(value):
        return UNKNOWN
    if kind == "latency":
        return f"{digits(value)} ms"
    return quantity(value, "B" if kind == "bytes" else "")


def factor(value: float) -> str:
    return f"{value:.{2 if value < 1.1 else 1 if value < 10 else 0}f}{TIMES}"


def p_value(p: float) -> str:
    return f"{p:.3f}" if p >= 0.001 else f"{p:.0e}" if p > 1e-50 else "<1e-50"


def listed(items: Iterable[object], most: int = 30) -> str:
    """Such as "a, b and 3 more", each item once."""
    words = [*dict.fromkeys(map(str, items))]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def plural(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"
