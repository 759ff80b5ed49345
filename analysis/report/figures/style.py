"""What all figures share. Layout is in inches and fixed: a layout engine would draw each twice."""

import logging
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 10.0
CHARACTER = 0.068  # inches that a character of a label takes, generously
INK, MUTED, FAINT, ACCENT = "#1b1f24", "#59636e", "#e4e7eb", "#0b5cad"
# Okabe and Ito's palette for colour-blind readers, without its yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^DP<X>hdp"
SETTINGS: dict[Any, Any] = {
    "font.family": ["sans-serif", "DejaVu Sans"],
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "text.parse_math": False,  # a name such as a_b$ is text
    "text.usetex": False,
    "text.color": INK,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ace-ray",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}


@contextmanager
def house_style(names: Iterable[str] = ()) -> Iterator[None]:
    """Figures are both drawn and saved inside this. It adds the fonts that `names` need."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    settings: Any = SETTINGS | {"font.family": SETTINGS["font.family"] + _fonts(names)[0]}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser finds its own font
        yield


def legible(names: Iterable[str]) -> bool:
    """Whether this machine's fonts have every character."""
    return not _fonts(names)[1]


def _fonts(names: Iterable[str]) -> tuple[list[str], set[int]]:
    """The font families that these names need, and the characters that none has."""
    missing = {ord(c) for name in names for c in name if c.isprintable() and not c.isascii()}
    upright = [e for e in font_manager.fontManager.ttflist if e.style == "normal"]
    families = []
    for entry in sorted(upright, key=lambda e: (e.name != "DejaVu Sans", e.name, e.fname)):
        # Last Resort has a placeholder for every character.
        if missing and "Last Resort" not in entry.name and Path(entry.fname).exists():
            font = font_manager.get_font(entry.fname)
            if found := {code for code in missing if font.get_char_index(code)}:
                families.append(entry.name)
                missing -= found
    return families, missing


def width(name: str) -> int:
    """Its width in Latin characters: a Chinese one takes two."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in name)


def save(figure: Figure, path: Path) -> None:
    """Without a date, so that the same records give the same bytes."""
    metadata = {
        ".svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
        ".pdf": {"CreationDate": None},
    }
    figure.savefig(path, dpi=200, metadata=metadata.get(path.suffix))


def series(index: int, **changes: Any) -> dict[str, Any]:
    colour, marker = COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]
    return {"color": colour, "marker": marker, **changes}


def short(name: str, length: int = 48) -> str:
    """Cut from the middle: variants differ at the end."""
    name = "".join(character if character.isprintable() else " " for character in name)
    if len(name) <= length:
        return name
    return f"{name[: length // 3]}\N{HORIZONTAL ELLIPSIS}{name[length // 3 + 1 - length :]}"


def title(axes: Axes, name: str, detail: str, columns: int) -> None:
    """On two lines if one does not fit a panel of this many columns."""
    characters = int((WIDTH / columns - 0.75) / CHARACTER)
    joint = ", " if len(name) + len(detail) + 2 <= characters else "\n"
    axes.set_title(short(name, characters) + joint + detail)


def panels(
    count: int, columns: int, height: float, legend: Sequence[tuple[Artist, str]] = ()
) -> tuple[Figure, list[Axes]]:
    """A grid of `count` panels, each `height` inches high, above a legend."""
    names = [short(name) for _, name in legend]
    across = max(1, int((WIDTH - 0.5) / (max(map(len, names), default=0) * CHARACTER + 0.55)))
    below = -(-len(names) // across) * 0.2 + 0.1 if names else 0
    rows, cell = -(-count // columns), (WIDTH / columns, height + 0.85)
    total = rows * cell[1] + below
    figure = Figure(figsize=(WIDTH, total))
    grid = []
    for index in range(count):
        row, column = divmod(index, columns)
        left, bottom = column * cell[0] + 0.6, total - (row + 1) * cell[1] + 0.48
        box = (left / WIDTH, bottom / total, (cell[0] - 0.75) / WIDTH, height / total)
        grid.append(figure.add_axes(box))
        grid[-1].locator_params(nbins=6, steps=[1, 2, 5, 10])
    if names:
        handles = [handle for handle, _ in legend]
        key = figure.legend(
            handles, ["."] * len(names), loc="lower center", ncols=across, columnspacing=1.4
        )
        for text, name in zip(key.get_texts(), names, strict=True):
            text.set_text(name)  # set late, since a legend hides names that start with _
    return figure, grid


def label_axes(axes: Axes, x: str, y: str) -> None:
    """At fixed places, which spares measuring every tick label."""
    width, height = axes.bbox.width / axes.figure.dpi, axes.bbox.height / axes.figure.dpi
    axes.set_xlabel(x)
    axes.set_ylabel(y)
    axes.xaxis.set_label_coords(0.5, -0.26 / height)
    axes.yaxis.set_label_coords(-0.42 / width, 0.5)
