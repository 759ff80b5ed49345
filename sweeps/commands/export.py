"""`ace-ray export`."""

from pathlib import Path
from typing import Annotated

import typer

from ace_ray.wording import count
from sweeps import DEFAULT_HOME
from sweeps.commands.options import HomeFolder, SweepName

_FORMATS = "FILE.onnx, FILE.pt2 for a torch program, or FILE.safetensors for the weights."


def export(
    name: SweepName,
    out: Annotated[Path, typer.Option(help=_FORMATS)],
    run: Annotated[str | None, typer.Option(help="A run_id from results.csv.")] = None,
    home: HomeFolder = DEFAULT_HOME,
    store: Annotated[str | None, typer.Option(help="Where the store is, if it has moved.")] = None,
) -> None:
    """Write the recommended model, or a chosen one, with its class names and preprocessing."""
    from analysis.publish import choose_run
    from sweeps.home import Home

    place = Home.at(home, store)
    place.require_records()
    chosen, outcome, sweep = choose_run(place.tracker(name), run)

    from ace_ray import shipping
    from sweeps.stages.specimens import specimens_for
    from sweeps.stages.stored import StoreAddress, StoredModel, has
    from sweeps.store.store import Store

    # The home may have moved with its store. If the model is not in that, the sweep had another.
    address, found_in = StoreAddress.of(outcome.model_uri), place.store()
    if not store and not has(found_in, address.folder):
        found_in = Store(address.store)
    model = StoredModel(address, chosen.key, found_in)
    card = model.card(sweep.data.classes)
    assert isinstance(card.resize, int)
    specimens = specimens_for(model, outcome.test, sweep.data.uri, found_in, card.resize)
    if model.int8:
        shipping.export_int8(model.file(), card, out, specimens)
        checks = ["It is the file that was scored and timed."]
    else:
        difference = shipping.export(model.module(), card, out, specimens)
        checks = [f"Its logits are within {difference:.1e} of torch's."]
    if specimens:
        images = count(len(specimens.pixels), "stored test image")
        checks.append(f"On {images} it gives the predictions that were measured.")
    else:
        checks.append("No images were kept to prove it on: check it with ace-ray evaluate.")
    amount = chosen.budget or (f"{chosen.ratio * 100:g}%" if chosen.ratio else "")
    what = " ".join(filter(None, [chosen.model, chosen.criterion, amount, "int8" * model.int8]))
    print(f"Wrote {out}: {what}, repeat {chosen.repeat}, {outcome.params:,} parameters.", *checks)
