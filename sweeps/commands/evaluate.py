"""`ace-ray evaluate`."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ace_ray.wording import count, some
from sweeps import DEFAULT_HOME
from sweeps.commands.options import HomeFolder

if TYPE_CHECKING:
    from ace_ray.shipping.scoring import Proportion, Scorecard

_LAYOUT = "What each level of folders means, such as split/any/class, or the label file to read."


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="From ace-ray export.")],
    source: Annotated[str, typer.Argument(help="Labelled images, as for ace-ray data.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    label: Annotated[
        str | None, typer.Option(help="The column of a table that holds the labels.")
    ] = None,
    layout: Annotated[str | None, typer.Option(help=_LAYOUT)] = None,
    home: HomeFolder = DEFAULT_HOME,
) -> None:
    """Score an exported model on labelled images. Those that it trained on are left out."""
    from ace_ray import shipping
    from sweeps.home import Home

    with TemporaryDirectory() as folder:  # scoring a file is no reason to start a home
        cache = Home.at(home).cache if home.is_dir() else Path(folder, "cache")
        card = shipping.evaluate(model, source, cache, label=label, layout=layout)
    print(json.dumps(_fields(card), indent=2) if as_json else "\n".join(_lines(card)))
    for note in _notes(card):
        typer.echo(note, err=as_json)


def _fields(card: Scorecard) -> dict[str, Any]:
    def figure(name: str, share: Proportion) -> dict[str, Any]:
        return {name: share.value, f"{name}_interval": [share.low, share.high]}

    return {
        "images": card.images,
        **figure("top1", card.top1),
        **figure("balanced_accuracy", card.balanced_accuracy),
        "classes": {
            name: {"images": card.counts[name], **figure("recall", share)}
            for name, share in card.recall.items()
        },
        "absent_classes": card.absent,
        "seen_images": card.seen,
        "unknown_classes": card.unknown,
        "unreadable": card.unreadable,
    }


def _lines(card: Scorecard) -> Iterator[str]:
    def figure(share: Proportion) -> str:
        return f"{share.value:6.1%}  ({share.low:6.1%} to {share.high:6.1%})"

    yield f"{count(card.images, 'image')} scored. Intervals are 95%, over images."
    yield f"Top-1              {figure(card.top1)}"
    yield f"Balanced accuracy  {figure(card.balanced_accuracy)}"
    yield f"\n{'Recall':>6}{'Images':>30}  Class"
    for name, share in card.recall.items():
        yield f"{figure(share)}{card.counts[name]:10,}  {name}"


def _notes(card: Scorecard) -> Iterator[str]:
    if card.seen is None:
        yield (
            "This file has no record of its training images, so it cannot be known whether any of "
            "these were among them. If so, the scores are too high."
        )
    elif card.seen:
        yield f"Left out {count(card.seen, 'image')} that trained or chose the model, or copies."
    if card.unknown:
        number = count(sum(card.unknown.values()), "image")
        yield f"Left out {number} whose class the model does not know: {some(card.unknown, 20)}."
    if card.unreadable:
        reasons = some(f"{name} ({why})" for name, why in card.unreadable.items())
        yield f"Left out {count(len(card.unreadable), 'unreadable image')}: {reasons}."
    if card.absent:
        yield f"No image was scored in {some(card.absent)}; balanced accuracy is over the rest."
    yield from card.notes
