"""Images in Parquet, as Hugging Face exports them: a struct of bytes and path, and a label."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample
from ace_ray.images.io.cache import Spool, spooled
from ace_ray.images.io.files import File, open_holder, read
from ace_ray.images.readers.columns import IMAGE_COLUMNS, first_named
from ace_ray.images.readers.neighbours import Neighbours, normal
from ace_ray.images.readers.tables import ImageTable, read_tables

_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_BATCH_ROWS = 16
_BUFFER_BYTES = 1 << 20  # Without a buffer, Arrow loads a whole row group at a time.


def is_parquet(file: File) -> bool:
    return file.suffix in ("parquet", "pq")


def read_parquet(files: Sequence[File], neighbours: Neighbours, reading: Reading) -> list[Sample]:
    tables = [_table(file, neighbours, reading.cache) for file in sorted(files)]
    return list(map(_named_as_in_folders, read_tables(tables, reading)))


def _table(table: File, neighbours: Neighbours, cache: Path) -> ImageTable:
    try:
        with (
            pa.BufferReader(read(table)) if neighbours.in_archive else open_holder(table) as stream
        ):
            parquet = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            schema = parquet.schema_arrow
            image, declared = _image_column(table, schema), _declared_classes(schema)
            others = [f.name for f in schema if f.name != image and _holds_cells(f.type)]
            files = spooled(table, cache, lambda spool: _copy(parquet, image, spool))
            values = parquet.read(others).to_pydict()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{table.name} cannot be read as Parquet: {error}") from error

    for row, file in enumerate(files):
        if not file.path:
            files[row] = file._replace(path=f"{table.path.rpartition('.')[0]} row {row:07}")
        elif not file.length:  # Exported without embedding the images.
            files[row] = neighbours.find(table, file.path)._replace(path=normal(file.path))
    return ImageTable(
        file=table,
        images=files,
        columns={n: [_text(v, declared.get(n), table) for v in values[n]] for n in others},
        declared=[name for name in others if name in declared],
    )


def _holds_cells(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or kind in _BYTES)


def _image_column(table: File, schema: pa.Schema) -> str:
    def holds_bytes(kind: pa.DataType) -> bool:
        is_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        return is_struct or kind in _BYTES

    found = [field.name for field in schema if holds_bytes(field.type)]
    if column := found[0] if len(found) == 1 else first_named(found, IMAGE_COLUMNS):
        return column
    raise InputError(
        f"{table.name} needs a column named image that holds encoded images. "
        f"Its columns are: {', '.join(schema.names)}."
    )


def _declared_classes(schema: pa.Schema) -> dict[str, list[str]]:
    """The names behind the numbers of each of Hugging Face's ClassLabel columns."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features") or {}
    return {
        column: feature["names"]
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _copy(parquet: pq.ParquetFile, column: str, spool: Spool) -> Iterator[File]:
    metadata = parquet.metadata
    declared = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    spool.expect(declared, 0)
    for batch in parquet.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False):
        for cell in batch.column(0).to_pylist():
            image = cell if isinstance(cell, dict) else {"bytes": cell}
            data = image["bytes"] or b""
            spool.charge(len(data))  # Dictionary encoding hides repeats from the declared size.
            yield spool.add(image.get("path") or "", data)


def _text(value: object, names: list[str] | None, table: File) -> str:
    """A cell as text; "" for none, which a ClassLabel writes as -1."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():  # pandas' integers beside a gap.
        value = int(value)
    if names is None or not isinstance(value, int):
        return str(value).strip()
    if value >= len(names):
        raise InputError(f"{table.name} has the label {value}, but names {len(names)} classes.")
    return names[value] if value >= 0 else ""


def _named_as_in_folders(sample: Sample) -> Sample:
    """An export keeps only a file's last name, which many classes may share."""
    if "/" in sample.file.path:
        return sample
    path = posixpath.join(sample.split, sample.label, sample.file.path)
    return sample._replace(file=sample.file._replace(path=path))
