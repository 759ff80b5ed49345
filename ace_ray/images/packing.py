"""A catalogue as Parquet in a place that a cluster can reach.

The parts are ordinary Parquet in Hugging Face's layout. They are written without compression, so
each image lies whole at some offset. An index of those offsets, written last, lets a survey skip
the images, and lets a worker fetch just the ones it needs.
"""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ace_ray.errors import InputError
from ace_ray.images.catalogue import (
    Catalogue,
    Reading,
    Sample,
    files_of,
    grouped_by_path,
    read_surveyed,
)
from ace_ray.images.io.files import File, connect, locate, look_up, read

INDEX = "_index.parquet"  # Other Parquet readers pass over a name that starts so.
PART_BYTES = 32 << 20


def pack(catalogue: Catalogue, destination: str) -> None:
    """Copies the images under a path or URI, whose survey then gives the same catalogue."""
    uri, root = locate(destination)
    filesystem = connect(uri)[0]
    entries = catalogue.entries
    index = entries[["name", "split", "group", "file_digest", "length"]].assign(
        label=[catalogue.classes[label] for label in entries["label"]]
    )
    if (earlier := look_up(uri, f"{root}/{INDEX}", INDEX)) and _holds(
        earlier, index.to_dict("list")
    ):
        return
    filesystem.create_dir(root)
    filesystem.open_output_stream(f"{root}/{INDEX}").close()  # Empty while parts are missing.
    files = files_of(entries)
    parts, offsets = [""] * len(files), [0] * len(files)
    for number, images in enumerate(_in_parts(files)):
        name = f"part-{number:05}.parquet"
        table = pa.Table.from_pandas(
            index.iloc[list(images)][["label", "split", "group"]], preserve_index=False
        ).add_column(0, "image", [[{"bytes": b, "path": files[r].path} for r, b in images.items()]])
        sink = pa.BufferOutputStream()
        pq.write_table(
            table, sink, compression="none", use_dictionary=False, write_statistics=False
        )
        written, end = sink.getvalue().to_pybytes(), 0
        for row, data in images.items():
            offsets[row] = written.index(data, end)
            parts[row], end = name if files[row].holder else "", offsets[row] + len(data)
        with filesystem.open_output_stream(f"{root}/{name}") as stream:
            stream.write(written)
    table = pa.Table.from_pandas(index.assign(part=parts, offset=offsets), preserve_index=False)
    table = table.replace_schema_metadata({"notes": json.dumps(catalogue.notes)})
    pq.write_table(table, f"{root}/{INDEX}", filesystem=filesystem)


def read_pack(index: File, reading: Reading) -> list[Sample]:
    table = _load(index)
    reading.notes.extend(json.loads(table.schema.metadata[b"notes"]))
    root = index.holder.removesuffix(INDEX)
    samples = [
        Sample(
            File(
                path=row["name"],
                uri=index.uri,
                holder=row["part"] and root + row["part"],
                offset=row["offset"],
                length=row["length"],
                digest=row["file_digest"],
            ),
            row["label"],
            row["split"],
            row["group"],
        )
        for row in table.to_pylist()
    ]
    has_groups = any(sample.group for sample in samples)
    return samples if has_groups else grouped_by_path(samples, reading.group)


def _load(index: File) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(read(index))).read()
    except pa.ArrowInvalid as error:
        raise InputError(f"The upload to {index.holder} did not finish. Repeat it.") from error


def _holds(index: File, columns: dict[str, list[object]]) -> bool:
    """Whether an earlier pack finished, with these very entries."""
    try:
        return _load(index).select(list(columns)).to_pydict() == columns
    except InputError:
        return False


def _in_parts(files: list[File]) -> Iterator[dict[int, bytes]]:
    part: dict[int, bytes] = {}
    size = 0
    for row, data in read_surveyed(files):
        part[row] = data
        size += len(data)
        if size >= PART_BYTES:
            yield part
            part, size = {}, 0
    if part:
        yield part
