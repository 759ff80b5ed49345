"""Accuracy against the pruning ratio, and learning curves."""

from collections import defaultdict
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from analysis.decision.candidates import Candidate
from analysis.decision.findings import Findings
from analysis.formats import plural
from analysis.records import Epoch
from analysis.report.figures import style
from analysis.stats import Interval

REFIT = " +refit"
DASHED = {"ls": "--", "mfc": "white"}


def pruning(f: Findings, bands: Interval) -> Figure:
    """A panel for each model and length of fine-tuning; a line for each criterion."""
    lines: dict[tuple[int, int], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    names = _line_names(f)
    for index, parent in f.parents.items():
        lines[parent, f.candidates[index].run.finetune_epochs][names[index]].append(index)
    # A criterion keeps its look with and without a refit, and after the models' own looks.
    bare = list(dict.fromkeys(name.replace(REFIT, "") for name in names.values()))
    models = len({candidate.run.model for candidate in f.candidates})
    looks = {
        name: style.series(
            models + bare.index(name.replace(REFIT, "")), **(DASHED if REFIT in name else {})
        )
        for name in names.values()
    }
    legend = [(Line2D([], [], **look), name) for name, look in looks.items()]
    stages = len({epochs for _, epochs in lines})
    columns = len(lines) if len(lines) <= 3 else 4 if stages in (2, 4) and len(lines) > 4 else 3
    columns = 2 if len(lines) == 4 else columns
    figure, grid = style.panels(len(lines), columns, 2.6 if len(lines) <= 3 else 1.8, legend)
    for axes, (parent, epochs) in zip(grid, sorted(lines), strict=True):
        stage = f"fine-tuned {plural(epochs, 'epoch')}" if epochs else "not fine-tuned"
        style.title(axes, f.candidates[parent].label, stage, columns)
        style.label_axes(axes, "Units removed (%)", "Test top-1 (%)")
        for name, members in lines[parent, epochs].items():
            points = [parent, *sorted(members, key=lambda i: _removed(f.candidates[i]))]
            x = [_removed(f.candidates[i]) * 100 for i in points]
            low, high = bands.low[points] * 100, bands.high[points] * 100
            axes.fill_between(x, low, high, color=looks[name]["color"], alpha=0.14, lw=0)
            axes.plot(x, f.test[points] * 100, markevery=slice(1, None), **looks[name])
        axes.set_xlim(0, 100)
    return figure


def _removed(candidate: Candidate) -> float:
    return fmean(result.ratio for result in candidate.results)


def _line_names(f: Findings) -> dict[int, str]:
    """What sets a variant apart, other than its parent, its ratio and its fine-tuning."""
    values = defaultdict(set)
    for index, parent in f.parents.items():
        run = f.candidates[index].run
        for axis, value in run.axes.items():
            values[parent, run.criterion, axis].add(value)
    names = {}
    for index, parent in f.parents.items():
        run = f.candidates[index].run
        words = [run.criterion + REFIT * run.refit]
        words += [
            f"{k}={v}" for k, v in run.axes.items() if len(values[parent, run.criterion, k]) > 1
        ]
        words += [f"({run.budget.partition('=')[0]} budget)"] * bool(run.budget)
        names[index] = " ".join(words)
    return names


def learning(curves: dict[str, list[Epoch]]) -> Figure:
    looks = {name: style.series(position, ms=4) for position, name in enumerate(curves)}
    legend = [(Line2D([], [], **look), name) for name, look in looks.items()]
    figure, grid = style.panels(3, 3, 2.3, legend)
    measures = {
        "train_loss": "Training loss",
        "val_loss": "Validation loss",
        "val_top1": "Validation top-1 (%)",
    }
    for axes, (measure, heading) in zip(grid, measures.items(), strict=True):
        axes.set_title(heading)
        style.label_axes(axes, "Epoch", "")
        axes.xaxis.set_major_locator(
            MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
        drawn: list[float] = []
        for position, (name, curve) in enumerate(curves.items()):
            y = np.array([getattr(epoch, measure) for epoch in curve], dtype=float)
            y *= 100 if measure == "val_top1" else 1
            every = max(1, len(curve) // 5)
            epochs = [epoch.epoch for epoch in curve]
            axes.plot(epochs, y, markevery=(position % every, every), **looks[name])
            drawn.extend(y[np.isfinite(y)])
        # One spike in a loss would flatten every curve.
        ceiling = max(20 * np.median(drawn or [0]), 5)
        if measure != "val_top1" and max(drawn, default=0) > ceiling:
            axes.set_ylim(0, ceiling)
    return figure
