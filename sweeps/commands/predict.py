"""`ace-ray predict`."""

import csv
import io
import sys
from pathlib import Path
from typing import Annotated

import typer


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="From ace-ray export.")],
    images: Annotated[list[str], typer.Argument(metavar="IMAGE...", help="Files, or folders.")],
) -> None:
    """Classify images with an exported model. Prints a line each: path, class, probability."""
    from ace_ray import shipping

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # a file name need not be UTF-8
    lines = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    failed = False
    for result in shipping.predict(model, images):
        if isinstance(result, shipping.Unreadable):
            typer.echo(f"cannot read {result.path}: {result.reason}", err=True)
            failed = True
        else:
            lines.writerow([result.path, result.label, f"{result.probability:.4f}"])
    if failed:
        raise typer.Exit(1)
