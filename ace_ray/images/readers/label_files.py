"""A CSV or a text list of images and labels, as people, scripts and spreadsheets save it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ace_ray.delimited import Line, parse
from ace_ray.errors import InputError
from ace_ray.images.catalogue import Sample
from ace_ray.images.io.files import File, read
from ace_ray.images.io.formats import has_image_suffix, refuse_unreadable
from ace_ray.images.readers.columns import IMAGE_COLUMNS, first_named, named_label, plain
from ace_ray.images.readers.neighbours import Neighbours, normal
from ace_ray.images.readers.tables import ImageTable
from ace_ray.images.spelling import bare

SUFFIXES = ("csv", "tsv", "txt", "lst", "list")
_SAMPLE_ROWS = 100
_SUMS = ("total", "grand total", "sum", "count")
_GAP = re.compile(r"nan?|n/a|null|[-?]|#[\w/]+[!?]?", re.IGNORECASE)

Exists = Callable[[str], bool]


def is_label_file(file: File) -> bool:
    return file.suffix in SUFFIXES


def read_label_file(file: File, neighbours: Neighbours) -> ImageTable:
    def exists(cell: str) -> bool:
        is_path = cell.isprintable() and max(map(len, cell.encode().split(b"/"))) < 256
        return bool(cell and is_path and neighbours.matches(file, cell))

    header, lines = _header_and_body(file, _lines(file, exists), exists)
    rows = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {number} of {file.name} has more cells than the lines above it. An image "
                "takes one label. Put quotes around a path or label that contains the separator."
            )
        if cells != header:
            rows.append((cells + [""] * len(header))[: len(header)])
    columns = {
        name: _without_gaps([row[i] for row in rows]) for i, name in enumerate(header) if name
    }
    paths = columns.pop(_path_column(file, columns, exists))
    if paths and bare(paths[-1]).rstrip(":") in _SUMS and not exists(paths[-1]):
        paths[-1] = ""
    kept = [row for row, path in enumerate(paths) if path]
    images = [neighbours.find(file, paths[row]) for row in kept]
    refuse_unreadable(images)
    pathless = len(paths) - len(kept)
    return ImageTable(
        file=file,
        images=images,
        columns={name: [cells[row] for row in kept] for name, cells in columns.items()},
        written={image.path: normal(paths[row]) for image, row in zip(images, kept, strict=True)},
        notes=[f"Ignored the rows of {file.name} without a path: {pathless:,}."] * bool(pathless),
    )


def named_as_written(samples: list[Sample], tables: Sequence[ImageTable]) -> list[Sample]:
    written = {path: name for table in tables for path, name in table.written.items()}
    return [Sample(File(written[s.file.path], *s.file[1:]), *s[1:]) for s in samples]


def _without_gaps(cells: list[str]) -> list[str]:
    """Among numbers, NaN or #N/A is a gap. Among words, NA may be North America."""
    values = set(cells) - {""}
    gaps = set(filter(_GAP.fullmatch, values))
    if gaps and len(values - gaps) > 1 and all(bare(cell).isdecimal() for cell in values - gaps):
        return ["" if cell in gaps else cell for cell in cells]
    return cells


def _lines(file: File, exists: Exists) -> list[Line]:
    """The rows, cut at a CSV's separator, or else at spaces."""
    data = read(file)
    lines = [line for line in parse(data, file.name).lines if line[1][0][:2] != "# "]
    text = data.decode("utf-8-sig").splitlines()
    delimited = [cells for _, cells in lines[:_SAMPLE_ROWS] if len(cells) > 1]
    spaced = [words for words in map(str.split, text[:_SAMPLE_ROWS]) if len(words) > 1]
    with_paths = [sum(any(map(has_image_suffix, row)) for row in s) for s in (delimited, spaced)]
    if 2 * len(delimited) > len(lines[:_SAMPLE_ROWS]) and with_paths[0] >= with_paths[1]:
        return lines
    if with_paths[0] > with_paths[1]:  # Most rows lack a label, and its separator too.
        return lines
    cut = [(number, _words(line, exists)) for number, line in enumerate(text, 1) if line.strip()]
    return _rejoined([(n, cells) for n, cells in cut if cells[0][:1] != "#" or exists(cells[0])])


def _words(line: str, exists: Exists) -> list[str]:
    """Cuts at spaces, but for those in quotes or in the path of a file that exists."""
    found = list(re.finditer(r'"[^"]*"|\S+', line))
    words = [match[0].strip('"') for match in found]
    last = next((i for i, word in enumerate(words) if has_image_suffix(word)), len(words) - 1)
    if last and (has_image_suffix(words[last]) or not exists(words[0])):
        for first in range(last):
            if exists(path := line[found[first].start() : found[last].end()]):
                return [*words[:first], path, *words[last + 1 :]]
    return words


def _rejoined(lines: list[Line]) -> list[Line]:
    """Rows of uneven length that end in words have labels with spaces: a.jpg great dane."""
    rows = [cells for _, cells in lines if has_image_suffix(cells[0])]
    uneven = len({len(cells) for cells in rows if cells[1:]}) > 1
    uneven |= any(cell.endswith(",") for cells in rows for cell in cells[1:])
    if not uneven or all(cell.isdecimal() for cells in rows for cell in cells[2:]):
        return lines
    return [(n, [c[0], " ".join(c[1:])] if has_image_suffix(c[0]) else c) for n, c in lines]


def _header_and_body(file: File, lines: list[Line], exists: Exists) -> tuple[list[str], list[Line]]:
    """The header is the last full row above the first image, below any title."""
    start = [cells for _, cells in lines[:_SAMPLE_ROWS]]
    is_wide = 2 * sum(sum(map(bool, cells)) > 1 for cells in start) > len(start) or any(
        len(cells) > 1 and any(map(has_image_suffix, cells)) for cells in start
    )
    full = [row for row, cells in enumerate(start) if len(cells) > is_wide]
    first = next((row for row in full if any(map(has_image_suffix, start[row]))), None)
    if first is None:
        first = next((row for row in full if any(map(exists, start[row]))), None)
    above = [r for r in full if (first is None or r < first) and sum(map(bool, start[r])) > is_wide]
    known = [row for row in above if any(plain(cell) in IMAGE_COLUMNS for cell in start[row])]
    if known:
        return _checked(file, start[known[-1]]), lines[known[-1] + 1 :]
    if first is None:
        raise InputError(f"{file.name} needs a column of image paths and a column of labels.")
    body = [cells for _, cells in lines[first:]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    if first - 1 in full and not start[first - 1][0] and first - 1 not in above:
        above.append(first - 1)  # pandas leaves the heading of its index empty.
    while above and _is_data(start[above[-1]], body):  # Its image is missing.
        first = above.pop()
    header = start[above[-1]] if above else []
    if len(header) == width - 1 > 0:  # R writes no heading for the names of its rows.
        header = ["", *header]
    if header and len(header) >= len(body[0]):
        if not header[0] and exists(body[0][0]) and not any(map(has_image_suffix, body[0][1:])):
            header = ["path", *header[1:]]
        return _checked(file, header), lines[above[-1] + 1 :]
    used = [any(cells[i : i + 1] != [""] for cells in body) for i in range(width)]
    return [f"column {i}" * use for i, use in enumerate(used, start=1)], lines[first:]


def _is_data(cells: list[str], body: list[list[str]]) -> bool:
    """Whether a row's last cell comes again below it, as a label does and a heading does not."""
    if len(cells) != 2 or not cells[1] or named_label(cells):
        return False
    return any(row[1:] == cells[1:] and row != cells for row in body)


def _checked(file: File, header: list[str]) -> list[str]:
    uses = Counter(filter(None, map(plain, header)))
    if repeated := [name for name in uses if uses[name] > 1]:
        raise InputError(f"{file.name} has two columns named {repeated[0]}.")
    return header


def _path_column(file: File, columns: dict[str, list[str]], exists: Exists) -> str:
    samples = {name: set(cells[:_SAMPLE_ROWS]) for name, cells in columns.items()}
    found = [name for name, cells in samples.items() if any(map(has_image_suffix, cells))]
    if not found:  # Labels such as 0 and 1 may be the names of two images too, but of no more.
        hits = {name: sum(map(exists, cells)) for name, cells in samples.items()}
        found = [name for name in hits if hits[name] == max(hits.values())]
    if path := found[0] if len(found) == 1 else first_named(found, IMAGE_COLUMNS):
        return path
    raise InputError(f"{file.name} needs a column named path. It has: {', '.join(columns)}.")
