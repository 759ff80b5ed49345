import json
from pathlib import Path
from typing import Annotated

import typer

from sweeps import ready
from sweeps.errors import SweepError


def sweeps(
    name: Annotated[str | None, typer.Argument(help="Print this one.")] = None,
    out: Annotated[Path | None, typer.Option(help="Copy it to this new file, to edit.")] = None,
) -> None:
    """List the ready-made sweeps, or print or copy one."""
    if name is None:
        import yaml

        if out:
            raise SweepError("name the sweep to copy, as in: ace-ray sweeps demo --out my.yaml")
        for each, path in ready.files().items():
            print(f"{each:<24}{yaml.safe_load(path.read_bytes())['description']}")
        return
    text = ready.find(name).read_text(encoding="utf-8")
    if out is None:
        print(text, end="")
        return
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
    print(f"Edit {out}, then: ace-ray run {out}")


def schema() -> None:
    """Print the JSON Schema of a sweep file, for editors."""
    from sweeps.spec.schema import Spec

    print(json.dumps(Spec.model_json_schema(), indent=1))
