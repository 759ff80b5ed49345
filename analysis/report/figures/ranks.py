"""Critical-difference diagrams."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.report.figures import style
from analysis.stats import RankTest

MAX_CLASSIC = 16  # beyond this, the bars of Demšar's diagram cannot be told apart
ROW = 0.18


def critical_difference(names: Sequence[str], ranking: RankTest) -> Figure:
    """Demšar's diagram: a bar joins the methods that Nemenyi's test does not separate."""
    if len(names) > MAX_CLASSIC:
        return rank_rows(names, {"": ranking})
    order = np.argsort(ranking.mean_ranks, kind="stable")
    ranks, count, bars = ranking.mean_ranks[order], len(names), ranking.groups()
    labels = [f"{style.short(names[i], 40)} ({ranking.mean_ranks[i]:.2f})" for i in order]
    half, first = (count + 1) // 2, len(bars) * 0.5 + 1.2
    top, bottom = -3.4, first + half - 0.3
    figure = Figure(figsize=(style.WIDTH, (bottom - top) * ROW))
    side = max(max(map(len, labels)) * style.CHARACTER + 0.45, 2.2) / style.WIDTH
    axes = figure.add_axes((side, 0, 1 - 2 * side, 1), xlim=(1, count), ylim=(bottom, top))
    axes.set_axis_off()

    def line(x: Sequence[float], y: Sequence[float], width: float, colour: str) -> None:
        axes.plot(x, y, lw=width, color=colour, clip_on=False)

    line([1, count], [0, 0], 0.9, style.INK)
    axes.vlines(range(1, count + 1), -0.3, 0, lw=0.9, color=style.INK, clip_on=False)
    for tick in range(1, count + 1):
        axes.text(tick, -0.5, str(tick), ha="center", va="bottom", color=style.MUTED)
    reach = 1 + min(ranking.critical_difference, count - 1)
    line([1, 1, 1, reach, reach, reach], [-2.1, -1.7, -1.9, -1.9, -2.1, -1.7], 0.9, style.INK)
    beyond = ", longer than the scale" if ranking.critical_difference > count - 1 else ""
    axes.text(
        1, -2.3, f"Critical difference {ranking.critical_difference:.2f}{beyond}", va="bottom"
    )

    overhang = (count - 1) * 0.025
    for place, (rank, label) in enumerate(zip(ranks, labels, strict=True)):
        left = place < half
        y = first + (place if left else count - 1 - place)
        edge = 1 - overhang if left else count + overhang
        line([rank, rank, edge], [0, y, y], 0.7, style.MUTED)
        gap = overhang / 2 * (-1 if left else 1)
        axes.text(edge + gap, y, label, ha="right" if left else "left", va="center")
    for level, group in enumerate(bars):
        ends = ranking.mean_ranks[[group[0], group[-1]]] + (-overhang / 4, overhang / 4)
        line(list(ends), [0.6 + level * 0.5] * 2, 3, style.ACCENT)
    return figure


def rank_rows(
    names: Sequence[str], rankings: Mapping[str, RankTest], shown: Sequence[int] | None = None
) -> Figure:
    """For many methods: a row each, and a bar of one critical difference around its mean rank."""
    first = next(iter(rankings.values()))
    rows = sorted(shown or range(len(names)), key=lambda i: first.mean_ranks[i])
    labels = [style.short(names[i]) for i in rows]
    height = len(rows) * 0.16 + 0.85
    figure = Figure(figsize=(style.WIDTH, height))
    left = (max(map(len, labels)) * style.CHARACTER * 0.9 + 0.2) / style.WIDTH
    width, y = (1 - left) / len(rankings), np.arange(len(rows))
    for column, (measure, ranking) in enumerate(rankings.items()):
        axes = figure.add_axes(
            (left + column * width, 0.5 / height, width - 0.02, 1 - 0.85 / height)
        )
        axes.set(xlim=(0.5, len(names) + 0.5), ylim=(len(rows) - 0.3, -0.7), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.set_title(f"{measure.capitalize()} (CD {ranking.critical_difference:.1f})".strip())
        style.label_axes(axes, "Mean rank (1 is best)", "")
        x, half = ranking.mean_ranks[rows], ranking.critical_difference / 2
        axes.hlines(y, x - half, x + half, color=style.ACCENT, alpha=0.35, lw=3)
        axes.plot(x, y, "o", color=style.INK, ms=3.5)
        if column == 0:
            beside = axes.get_yaxis_transform()
            for row, label in enumerate(labels):
                axes.text(-0.02, row, label, transform=beside, ha="right", va="center", size=8)
    return figure
