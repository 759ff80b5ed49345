"""Confusion matrices."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from analysis.report.figures import style

MAX_ANNOTATED, MAX_NAMED = 12, 30  # classes


def confusion(
    matrices: Mapping[str, NDArray[np.int64]], classes: Sequence[str], *, numbered: bool
) -> Figure:
    """One or two matrices of counts side by side, each row as a share of its true class."""
    count, names = len(classes), [style.short(name, 18) for name in classes]
    if numbered:
        names = [str(number) for number in range(count)]
    named = count <= MAX_NAMED
    margin = (max(map(style.width, names)) if named else 3) * style.CHARACTER * 0.9 + 0.45
    side = min(style.WIDTH / 2 - margin - 0.15, 1.2 + 0.3 * count)
    height = side + margin * 0.75 + 0.55
    figure = Figure(figsize=(style.WIDTH, height))
    for column, (name, counts) in enumerate(matrices.items()):
        left = column / 2 + margin / style.WIDTH
        axes = figure.add_axes((left, 1 - (side + 0.4) / height, side / style.WIDTH, side / height))
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1) * 100
        # The square root lets small confusions show beside the diagonal.
        axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=10, interpolation="none")
        axes.grid(visible=False)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0, labelsize=8, labelcolor=style.INK)
        axes.set(xlabel="Predicted class", ylabel="True class", title=style.short(name))
        if named:
            axes.set_xticks(range(count), names)
            if max(map(style.width, names)) * style.CHARACTER > side / count:
                for text in axes.get_xticklabels():
                    text.set(rotation=45, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(count), names)
        if count <= MAX_ANNOTATED:
            for true, predicted in np.argwhere(shares >= 0.5).tolist():
                share = shares[true, predicted]
                colour = "white" if share > 40 else style.INK
                axes.text(
                    predicted, true, f"{share:.0f}", ha="center", va="center", size=8, color=colour
                )
    return figure
