"""The models of a sweep, each with a name of its own and the stages that prepare it."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from analysis.records import Scalar
from models import names, user_code
from sweeps.errors import SweepError
from sweeps.spec.schema import Spec
from sweeps.stages.inspect import InspectStage, Layers
from sweeps.stages.nets import Code, Net
from sweeps.stages.weights import WeightsStage
from sweeps.store.keys import digest


@dataclass(frozen=True, kw_only=True)
class Variant:
    label: str
    axes: dict[str, Scalar]
    weights: WeightsStage | None
    inspections: dict[int, InspectStage]  # by image size


def code_of(name: str) -> Code:
    if not user_code.is_reference(name):
        return Code(name=name, sources={})
    path = Path(name)
    return Code(name=path.name, sources=user_code.source_files(name), folder=str(path.parent))


def layers_of(spec: Spec) -> Layers | None:
    layers = spec.prune.layers if spec.prune else None
    return tuple(layers) if isinstance(layers, list) else layers


def variants(spec: Spec, classes: int) -> list[Variant]:
    points = [(model, options) for model in spec.models for options in model.points()]
    namesakes = Counter(model.label or Path(model.name).name for model, _ in points)
    criteria = [code_of(name) for name in (spec.prune.criteria if spec.prune else [])]
    freeze = True in [*spec.train.freeze, *(spec.prune.finetune.freeze if spec.prune else [])]
    found: dict[str, Variant] = {}
    for model, given in points:
        code = code_of(model.name)
        label = model.label or code.name
        if namesakes[label] > 1 and given:
            label += f"({', '.join(f'{key}={_short(value)}' for key, value in given.items())})"
        if label in found:
            raise SweepError(f"models: two are called {label}. Give one of them a label.")
        options = names.with_defaults(model.name, given)
        weights = _weights(code, options)
        if weights and options["weights"]:
            options = options | {"weights": weights.source}
        inspections = {
            size: InspectStage(
                net=Net(code=code, options=options, classes=classes, size=size),
                layers=layers_of(spec),
                criteria=tuple(each for each in criteria if each.sources),
                freeze=freeze,
                title=label,
            )
            for size in spec.data.sizes
        }
        axes = {axis: given[axis] for axis in model.axes()}
        found[label] = Variant(label=label, axes=axes, weights=weights, inspections=inspections)
    _refuse_twins(found)
    return list(found.values())


def _refuse_twins(found: dict[str, Variant]) -> None:
    """Two names for one model would share their runs."""
    labels: dict[str, str] = {}
    for label, variant in found.items():
        key = next(iter(variant.inspections.values())).key
        if labels.setdefault(key, label) != label:
            raise SweepError(f"models: {labels[key]} and {label} are the same model")


def _short(value: Scalar) -> str:
    return Path(value).name if isinstance(value, str) else str(value).lower()


def _weights(code: Code, options: dict[str, Scalar]) -> WeightsStage | None:
    source = options["weights"] or (options["pretrained"] and "pretrained")
    if not isinstance(source, str):
        return None
    if (path := Path(source)).is_absolute():
        source = digest([sha256(file) for file in weights_files(path)])
    return WeightsStage(
        name=code.name,
        source=source,
        options={"name": code.reference, **options},
        title=f"weights of {code.name}",
    )


def weights_files(path: Path) -> list[Path]:
    files = sorted(path.iterdir()) if path.is_dir() else [path, path.with_name("config.json")]
    return [file for file in files if file.is_file()]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
