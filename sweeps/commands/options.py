"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SweepFile = Annotated[
    str, Argument(help="Your images, a YAML file, or a name from `ace-ray sweeps`.")
]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=5.")
]
SweepName = Annotated[str, Argument(help="The name of a sweep that has run.")]
HomeFolder = Annotated[Path, Option(help="Holds the store, MLflow's database and the reports.")]
StoreUri = Annotated[str | None, Option(help="Keep the store here, such as s3://bucket/store.")]
