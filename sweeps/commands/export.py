from pathlib import Path
from typing import Annotated

import typer

from sweeps import DEFAULT_HOME
from sweeps.commands.options import HomeFolder, SweepName


def export(
    name: SweepName,
    out: Annotated[Path, typer.Option(help="FILE.onnx, or FILE.pt2 for a torch program.")],
    run: Annotated[str | None, typer.Option(help="A run_id from results.csv.")] = None,
    home: HomeFolder = DEFAULT_HOME,
) -> None:
    """Write the recommended model, or a chosen one, with its class names and preprocessing."""
    from analysis.publish import choose_run
    from sweeps.home import Home

    place = Home.at(home)
    place.require_records()
    chosen, outcome, sweep = choose_run(place.tracker(name), run)

    from ace_ray import shipping
    from sweeps.stages.model import exported

    difference = shipping.export(*exported(outcome.model_uri, sweep.data.classes), out)
    amount = chosen.budget or (f"{chosen.ratio * 100:g}%" if chosen.parent else "")
    what = " ".join(filter(None, [chosen.model, chosen.criterion, amount]))
    print(
        f"Wrote {out}: {what}, repeat {chosen.repeat}, {outcome.params:,} parameters. "
        f"Its logits are within {difference:.1e} of torch's."
    )
