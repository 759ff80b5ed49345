"""Accuracy against cost, with the Pareto front."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from analysis.decision.findings import Findings
from analysis.decision.names import model_name
from analysis.decision.recommend import pareto_front
from analysis.report.figures import style
from analysis.report.figures.labels import name_points
from analysis.stats.groups import Floats

AXES = {
    "latency": ("Latency of one image (ms)", 1),
    "bytes": ("Size on disk (MB)", 1e6),
    "macs": ("Multiply-adds (millions)", 1e6),
}
DEPTH = 5  # points below the best at which the axis stops following pruned variants down
STAR: dict[str, Any] = {"marker": "*", "ls": "", "mfc": "#ffd23f", "mec": style.INK, "mew": 0.9}
FRONT: dict[str, Any] = {"color": style.MUTED, "lw": 1, "ls": (0, (4, 2))}
BELOW: dict[str, Any] = {"marker": 11, "color": style.MUTED, "ls": "", "ms": 5}


def tradeoff(f: Findings) -> Figure:
    timed = f.goal.cost != "macs" and np.isfinite(f.costs.of["latency"]).any()
    kinds = ["latency" if timed else "macs", "bytes"]
    if not timed and np.isfinite(f.costs.of["latency"]).any():
        kinds.append("latency")
    top1, groups = f.over_images[1], _groups(f)
    y, choice = f.test * 100, f.recommendation.choice
    singled_out = [index for _, index in f.choices]
    named = [i for i in f.featured if i in singled_out or i not in f.origins]
    visible = [*named, *np.flatnonzero(y >= y.max() - DEPTH)]
    low, high = min(y[visible].min(), top1.low[named].min() * 100), top1.high.max() * 100
    limits = (low - (high - low) * 0.12, high + (high - low) * 0.1)

    legend = [(Line2D([], [], **look), name) for name, look, _ in groups if name]
    if not all(name for name, _, _ in groups):
        legend.append(
            (
                Line2D([], [], marker="o", ls="", color=style.MUTED, mfc="none"),
                "hollow: pruned or int8",
            )
        )
    legend.append((Line2D([], [], **FRONT), "Pareto front"))
    if choice is not None:
        legend.append((Line2D([], [], ms=12, **STAR), "recommended"))
    if (y < limits[0]).any():
        legend.append((Line2D([], [], **BELOW), "below the axis"))
    figure, grid = style.panels(len(kinds), len(kinds), 3.0, legend)
    for axes, kind in zip(grid, kinds, strict=True):
        name, unit = AXES[kind]
        x = f.costs.of[kind] / unit
        _log_axis(axes, x)
        axes.set_ylim(limits)
        style.label_axes(axes, name, "Test top-1 (%)")
        front = pareto_front(y, x)
        axes.step(x[front], y[front], where="post", **FRONT)
        bars = (x[named], top1.low[named] * 100, top1.high[named] * 100)
        axes.vlines(*bars, color=style.MUTED, lw=0.7, alpha=0.55)
        for _, look, members in groups[::-1]:
            axes.plot(x[members], y[members], **look)
        below = x[y < limits[0]]
        axes.plot(below, np.full(len(below), limits[0] + (high - low) * 0.03), **BELOW)
        if choice is not None:
            axes.plot(x[choice], y[choice], ms=17, zorder=5, **STAR)
        names = {i: f.candidates[i].label for i in named[:16] if y[i] >= limits[0]}
        name_points(axes, np.column_stack([x, y]), names, front, choice)
    return figure


def _groups(f: Findings) -> list[tuple[str, dict[str, Any], list[int]]]:
    """Unpruned models are filled. Variants are hollow: by criterion if of one model, else by it."""
    models = list(dict.fromkeys(candidate.run.model for candidate in f.candidates))
    variants = [c for c in f.candidates if c.pruned or c.run.int8]
    several = len({c.run.model for c in variants}) > 1 or any(c.run.int8 for c in variants)
    members: dict[tuple[bool, str], list[int]] = {}
    for index, c in enumerate(f.candidates):
        name = c.run.criterion if c.pruned and not several else c.run.model
        members.setdefault((c in variants, name), []).append(index)
    groups = []
    for position, (pruned, name) in enumerate(sorted(members, key=lambda key: key[0])):
        look = style.series(models.index(name) if several else position) | {"ls": "", "ms": 7}
        look |= {"mfc": "none", "ms": 5, "mew": 0.9} if pruned else {"mec": "white", "mew": 0.5}
        text = model_name(name) if not pruned else "" if several else f"pruned by {name}"
        groups.append((text, look, members[pruned, name]))
    return groups


def _log_axis(axes: Axes, x: Floats) -> None:
    low, high = np.nanmin(x[x > 0], initial=np.inf), np.nanmax(x)
    if not high > 0:
        return
    pad = max((high / low) ** 0.09, 1.15)
    axes.set_xscale("log")
    axes.set_xlim(low / pad, high * pad)
    subs = (1,) if high / low > 1000 else (1, 3) if high / low > 100 else (1, 2, 5)
    wide = high / low > 5
    axes.xaxis.set_major_locator(LogLocator(subs=subs) if wide else MaxNLocator(5))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
