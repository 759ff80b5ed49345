"""The benchmark's measurements as Markdown."""

from statistics import mean
from typing import Any

ACCURACY = ("Case", "Unpruned", "ace-do", "Peer", "Loss, ace-do", "Loss, peer", "Share")
COST = ("Case", "Fine-tuned, ace-do", "Fine-tuned, peer", "Seconds, ace-do", "Seconds, peer")
SPEED = ("Case", "Multiply-adds kept", "Speed-up at batch 64")


def tables(results: dict[str, list[dict[str, Any]]]) -> str:
    """`results` has, for each case, each seed's rows by amount."""
    accuracy, cost, speed = [], [], []
    for case, seeds in results.items():
        for label, first in seeds[0].items():
            name = f"{case}, {label}"
            values = {key: [seed[label].get(key) for seed in seeds] for key in first}
            unpruned = mean(values["unpruned"])
            ours, theirs = (unpruned - mean(values[side]) for side in ("ours", "peer"))
            scores = _spread(values["ours"]), f"{_spread(values['peer'])}, {first['criterion']}"
            losses = f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"
            accuracy.append((name, f"{unpruned:.1f}", *scores, *losses))
            tuned = (f"{first[key]:.1f}" for key in ("ours_tuned", "peer_tuned"))
            ranking, removing, peer = (
                mean(values[f"{k}_seconds"]) for k in ("rank", "remove", "peer")
            )
            cost.append((name, *tuned, f"{ranking:.0f} + {removing:.0f}", f"{peer:.0f}"))
            if "speed_up" in first:
                speed.append((name, f"{mean(values['macs']):.3f}", _spread(values["speed_up"], 2)))
    return "\n\n".join(map(markdown, (ACCURACY, COST, SPEED), (accuracy, cost, speed), strict=True))


def _spread(values: list[Any], digits: int = 1) -> str:
    return f"{mean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def markdown(header: tuple[str, ...], rows: list[Any]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
