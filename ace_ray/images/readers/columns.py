"""What the columns of a table mean: which holds the labels, and which the splits."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ace_ray.images.readers.choices import ReadingChoice, Undecided, outcome
from ace_ray.images.readers.names import UNLABELLED, are_batches, is_a, split_named
from ace_ray.wording import some

# In order of preference, as `plain` spells them.
IMAGE_COLUMNS = (
    *("image", "img", "path", "filepath", "imagepath", "filename", "file", "imagename"),
    *("imageid", "imgid", "id"),
)
LABEL_COLUMNS = ("label", "labels", "class", "classname", "finelabel", "target", "category", "y")
SPLIT_COLUMNS = ("split", "subset", "set", "partition")
_MEASURE = re.compile(r"(img|image)?(width|height)|(roi|b?box)?[xy](min|max|\d)?|k?fold")
_FLAGS = {
    **dict.fromkeys(["1", "1.0", "true", "yes"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", ""], False),
}

Columns = Mapping[str, Sequence[str]]


def plain(column: str) -> str:
    return re.sub(r"[\W_]", "", column.casefold())


def first_named(columns: Iterable[str], names: Iterable[str]) -> str | None:
    spelled = {plain(column): column for column in columns}
    return next((spelled[name] for name in names if name in spelled), None)


def named_label(columns: Iterable[str]) -> str | None:
    """The column whose heading says that it holds the labels. Beside x, y is a coordinate."""
    names = list(columns)
    return first_named(names, LABEL_COLUMNS[:-1] if first_named(names, ["x"]) else LABEL_COLUMNS)


def split_column(columns: Columns) -> tuple[str, Sequence[str]] | None:
    """The column that gives each row's split, by its heading or its cells, and those splits."""
    if name := first_named(columns, SPLIT_COLUMNS):
        return name, columns[name]
    for name, cells in columns.items():
        values = set(cells)
        flag = re.fullmatch(r"is(\w+?)(image|img)?", plain(name))
        if flag and (split := split_named(flag[1])) and _are_flags(values):
            other = "test" if split == "train" else "train"
            if len(columns) > 1:  # Alone, is_valid is what there is to learn.
                return name, [split if _FLAGS[cell.casefold()] else other for cell in cells]
        if all(map(split_named, values)) and len(set(map(split_named, values))) > 1:
            return name, cells
    return None


def possible_labels(columns: Columns) -> dict[str, Sequence[str]]:
    """Each column that could hold classes. One-hot columns count as one, named a,b,c."""
    found = {name: cells for name, cells in columns.items() if _is_categorical(name, cells)}
    flags = [name for name, cells in columns.items() if _are_flags(set(cells))]
    if len(flags) > 1:
        marks = Counter(map(len, _marked(columns, flags)))
        labels = _one_hot(columns, flags)
        if max(marks, default=0) == 1 and marks[1] >= 0.8 * marks.total():
            found = {name: cells for name, cells in found.items() if name not in flags}
        if 2 * marks[1] >= marks.total() and len(set(labels) - {""}) > 1:
            found = {",".join(flags): labels} | found
    return found


def choose_label(columns: Columns, source: str, wanted: str | None) -> tuple[str, Sequence[str]]:
    """The name and the cells of the label column: the `wanted` one, or the only one possible."""
    if wanted is not None:
        if name := first_named(columns, [plain(wanted), f"column{plain(wanted)}"]):
            return name, columns[name]
        flags = [first_named(columns, [plain(part)]) or "" for part in wanted.split(",")]
        if all(flag and _are_flags(set(columns[flag])) for flag in flags):
            return ",".join(flags), _one_hot(columns, flags)
    elif len(columns) == 1:
        return next(iter(columns.items()))
    possible = possible_labels(columns)
    distinct = _without_synonyms(possible)
    if wanted is None and len(distinct) == 1 and not are_batches(distinct):
        return next(iter(distinct.items()))
    if wanted is not None:
        problem = f"{source} has no column {wanted!r} for data.label."
    elif len(possible) > 1:
        problem = f"Several columns of {source} could hold the labels."
    else:
        problem = f"{source} needs a column named label."
    if not possible:
        problem += f" Its other columns are: {some(columns, 20) or 'none'}."
    choices = [
        ReadingChoice(label=name, outcome=outcome(cells)) for name, cells in possible.items()
    ]
    raise Undecided(problem, choices)


def are_synonyms(these: Sequence[str], those: Sequence[str]) -> bool:
    """Whether two columns sort the rows into the same classes, as a name and its number do."""
    return len(set(zip(these, those, strict=True))) == len(set(these)) == len(set(those))


def _without_synonyms(columns: Columns) -> Columns:
    kept: dict[str, Sequence[str]] = {}
    for name in sorted(columns, key=lambda name: max(columns[name]).isdecimal()):  # Words first.
        if len(kept) < 2 and not any(are_synonyms(columns[name], c) for c in kept.values()):
            kept[name] = columns[name]
    return kept


def _is_categorical(name: str, cells: Sequence[str]) -> bool:
    """Unlike a constant, a row's number or a measurement."""
    values = set(cells) - {""}
    fractional = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", value) for value in values)
    is_measure = _MEASURE.fullmatch(plain(name)) or (fractional and len(values) > 10)
    return 1 < len(values) <= 0.75 * sum(map(bool, cells)) and not is_measure


def _are_flags(values: Iterable[str]) -> bool:
    return all(value.casefold() in _FLAGS for value in values) and any(values)


def _marked(columns: Columns, flags: list[str]) -> list[list[str]]:
    rows = zip(*(columns[name] for name in flags), strict=True)
    return [
        [n for n, cell in zip(flags, row, strict=True) if _FLAGS[cell.casefold()]] for row in rows
    ]


def _one_hot(columns: Columns, flags: list[str]) -> list[str]:
    """Each row's one marked column; "" if it has none or several."""
    classes = {name for name in flags if not is_a(name, UNLABELLED)}
    return [m[0] if len(m) == 1 and m[0] in classes else "" for m in _marked(columns, flags)]
