"""`ace-ray data`: what a source was understood to hold, before any training."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

if TYPE_CHECKING:
    import pandas as pd


def data(
    source: Annotated[
        str,
        typer.Argument(
            help="Folder, archive, Parquet, CSV, URI, digits, cifar10, imagenet50:PATH."
        ),
    ],
    group: Annotated[
        str | None,
        typer.Option(
            help="Images to keep together: a column, or a regular expression on the path."
        ),
    ] = None,
    label: Annotated[
        str | None, typer.Option(help="The column of a table that holds the labels.")
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(
            help="What each level of folders means, such as split/any/class, or the label file "
            "to read."
        ),
    ] = None,
    per_class: Annotated[
        int | None, typer.Option(min=1, help="Look at this many images of each class at most.")
    ] = None,
    skip_broken: Annotated[
        bool, typer.Option("--skip-broken", help="List broken images, but do not fail on them.")
    ] = False,
    home: Annotated[Path, typer.Option(help="Holds the cache and the contact sheet.")] = Path(
        "runs"
    ),
) -> None:
    """Show a source's classes, counts, sizes and problems, and draw a contact sheet."""
    from ace_ray import images

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    home = home.expanduser()
    catalogue = images.survey(
        source, home / "cache", group=group, per_class=per_class, label=label, layout=layout
    )
    entries, classes = catalogue.entries, catalogue.classes
    with Progress(transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Decoding", total=len(entries))
        facts = images.decode_entries(entries, [], advance=lambda: progress.advance(task)).facts
    index, bits = images.with_pictures(entries.join(facts)), images.bits_of(facts)
    sound = index[index["error"] == ""]

    console.print(f"{source}: {len(sound):,} images in {len(classes):,} classes")
    if len(sound):
        console.print(_counts(sound, classes))
        console.print(_sizes(sound))
        if groups := sound["group"][sound["group"] != ""].nunique():
            console.print(f"Groups: {groups:,}")
        sheet = home / f"contact-sheet-{re.sub(r'[^0-9A-Za-z]+', '-', Path(source).name)[:60]}.png"
        images.contact_sheet(sound, classes, bits).save(sheet)
        console.print(f"Contact sheet: {sheet}")
    findings = images.check(index, classes, skip_broken=True, bits=bits)
    for note in catalogue.notes + findings.notes:
        console.print(f"- {note}")
    if skip_broken:
        for name, why in findings.skipped.items():
            console.print(f"  {name}: {why}")
    else:
        images.check(index, classes, skip_broken=False)

    splits = images.make_splits(index, classes, shares=None, repeat=0, resplit=False, seed=0)
    console.print(f"Without data.split: {splits.describe()}")


def _counts(index: pd.DataFrame, classes: list[str]) -> Table:
    present = set(index["split"])
    splits = [name for name in ("train", "val", "test", "calibration") if name in present]
    numbers = (Column(name, justify="right") for name in (*splits, "images"))
    table = Table("label", Column("class", overflow="fold"), *numbers, box=None)
    counts = index.groupby(["label", "split"]).size().unstack(fill_value=0)
    for label, row in counts.reindex(range(len(classes)), fill_value=0).iterrows():
        table.add_row(str(label), classes[label], *(f"{n:,}" for n in (*row[splits], row.sum())))
    return table


def _sizes(index: pd.DataFrame) -> str:
    by_area = index.iloc[(index["width"] * index["height"]).argsort()]
    smallest, median, largest = (
        f"{image.width} x {image.height}"
        for image in by_area.iloc[[0, len(index) // 2, -1]].itertuples()
    )
    if len(index[["width", "height"]].drop_duplicates()) == 1:
        return f"Sizes: all {median} px"
    return f"Sizes: {smallest} to {largest} px, median {median}"
