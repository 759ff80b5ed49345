"""Labels a split that has no class folders from a list, as Tiny ImageNet and GTSRB need."""

from collections.abc import Sequence

from ace_ray.images.catalogue import Reading, Sample
from ace_ray.images.io.files import File
from ace_ray.images.readers.choices import ReadingChoice, Undecided, outcome
from ace_ray.images.readers.columns import (
    first_named,
    named_label,
    plain,
    possible_labels,
)
from ace_ray.images.readers.lists import paths_in
from ace_ray.images.readers.tables import ImageTable
from ace_ray.images.spelling import bare
from ace_ray.wording import some


def label_flat_splits(
    samples: list[Sample], tables: Sequence[ImageTable], reading: Reading
) -> tuple[list[Sample], list[File]]:
    """Labels the splits without class folders from lists. Also returns the lists that did so."""
    known = {sample.file.path: sample.label for sample in samples if sample.label}
    lacking = {sample.file.path for sample in samples if sample.split and not sample.label}
    classes = {_key(label): label for label in sorted(set(known.values()))}
    found: dict[str, str] = {}
    used = []
    for table in tables:
        if not lacking & paths_in([table]):
            continue
        columns = possible_labels(table.columns) | table.columns
        options = {}
        for name, cells in columns.items():
            meanings = _learned(name, tables, known) or classes
            values = {_key(cell) for cell in cells if cell}
            strange = values - meanings.keys()
            # One strange number means that the list counts otherwise than the folders do.
            fits = not any(map(str.isdecimal, strange)) and 2 * len(strange) < len(values)
            if fits and len(values) > 1:
                options[name] = [meanings.get(_key(cell), cell) for cell in cells]
        if labels := _chosen(options, table, reading):
            pairs = zip((image.path for image in table.images), labels, strict=True)
            found = {path: label for path, label in pairs if path in lacking} | found
            used.append(table.file)
    if used:
        names = some(file.path for file in used)
        reading.notes.append(f"Images outside the class folders were labelled from {names}.")
    return [s._replace(label=s.label or found.get(s.file.path, "")) for s in samples], used


def _chosen(options: dict[str, list[str]], table: ImageTable, reading: Reading) -> list[str] | None:
    if reading.label is not None:
        wanted = [plain(reading.label), f"column{plain(reading.label)}"]
        return options.get(first_named(options, wanted) or "")
    if name := named_label(options) or first_named(options, ["classid", "labelid"]):
        return options[name]
    possible = possible_labels(table.columns).keys() | (
        table.columns if len(table.columns) < 2 else {}
    )
    options = {name: labels for name, labels in options.items() if name in possible}
    if len({tuple(labels) for labels in options.values()}) > 1:
        raise Undecided(
            f"Several columns of {table.file.path} could hold the labels.",
            [
                ReadingChoice(label=name, outcome=outcome(labels))
                for name, labels in options.items()
            ],
        )
    return next(iter(options.values()), None)


def _learned(column: str, tables: Sequence[ImageTable], known: dict[str, str]) -> dict[str, str]:
    """The class behind each number, where a list of the images in class folders shows it."""
    pairs = {
        (_key(cell), known[image.path])
        for table in tables
        if column in table.columns and len(table.columns) < 4
        for image, cell in zip(table.images, table.columns[column], strict=True)
        if image.path in known
    }
    return dict(pairs) if len(pairs) == len(dict(pairs)) == len(set(known.values())) else {}


def _key(label: str) -> str:
    """The folder 00007 is the class 7."""
    key = bare(label)
    return (key.lstrip("0") or "0") if key.isdecimal() else key
