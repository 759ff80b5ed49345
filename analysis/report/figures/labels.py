"""Name points in a scatter plot without covering anything."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from analysis.report.figures import style
from analysis.stats.groups import Floats

# Offsets in points, nearest first; the far ones get a line to their point.
NEAR = [(6, 0), (4, 9), (4, -9)]
FAR = [(8, 19), (8, -19), (10, 31), (10, -31)]


def name_points(
    axes: Axes, points: Floats, names: Mapping[int, str], line: Sequence[int], star: int | None
) -> None:
    """points: (n, 2); `line` lists those that steps join. A name with no room is left out."""
    scale = 72 / axes.figure.dpi
    spots = axes.transData.transform(points) * scale
    frame = Bbox(axes.bbox.get_points() * scale).padded(4)
    drawn = np.isfinite(spots).all(axis=1)
    taken = [
        Bbox(np.array([spots[i], spots[i]])).padded(8 if i == star else 3)
        for i in np.flatnonzero(drawn)
    ]
    taken += [
        Bbox.from_extents(*spots[a], spots[b, 0], spots[a, 1] + 0.1)
        for a, b in itertools.pairwise(line)
    ]
    for index, full_name in names.items():
        if not drawn[index]:
            continue
        name, starred = style.short(full_name, 40), index == star
        width = len(name) * (4.7 if starred else 4.2)
        offsets = [
            (side * (dx + 4 * starred), dy + 4 * starred * np.sign(dy))
            for (dx, dy), side in itertools.product(NEAR + FAR, (1, -1))
        ]
        x, y = spots[index]
        boxes = [
            Bbox.from_bounds(x + dx - width * (dx < 0), y + dy - 4.5, width, 9)
            for dx, dy in offsets
        ]
        clashes = [
            box.count_overlaps(taken) + 100 * (2 - frame.count_contains(box.get_points()))
            for box in boxes
        ]
        place = int(np.argmin(clashes))
        if clashes[place] and not starred:
            continue
        taken.append(boxes[place])
        rightwards = offsets[place][0] > 0
        leader = {"arrowstyle": "-", "lw": 0.5, "color": style.MUTED, "shrinkA": 0, "shrinkB": 3}
        axes.annotate(
            name,
            tuple(points[index]),
            offsets[place],
            textcoords="offset points",
            ha="left" if rightwards else "right",
            va="center",
            size=8,
            weight="bold" if starred else "normal",
            bbox={"fc": "white", "ec": "none", "pad": 0.5, "alpha": 0.85},
            arrowprops={**leader, "relpos": (not rightwards, 0.5)}
            if place >= 2 * len(NEAR)
            else None,
            zorder=4,
        )
