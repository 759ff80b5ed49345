"""The models of a sweep, each with a name of its own and the stages that prepare it.

Their keys follow from the results of those stages, so they are drawn again as these come in.
"""

import hashlib
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from analysis.records import Scalar
from models import names, origins, user_code
from sweeps.errors import SweepError
from sweeps.spec.models import ModelSettings
from sweeps.spec.schema import Spec
from sweeps.spec.training import TrainSettings
from sweeps.stages.inspect import InspectStage, Layers
from sweeps.stages.locate import LocateStage
from sweeps.stages.nets import Code, Net
from sweeps.stages.probe import ProbeStage
from sweeps.stages.weights import WeightsStage, own_card, weights_files
from sweeps.store.keys import digest
from sweeps.store.store import Store


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One entry of `models`, with one value of each of its options."""

    label: str
    model: ModelSettings
    train: TrainSettings  # the sweep's, with the model's own laid over them
    axes: dict[str, Scalar]
    location: LocateStage | None
    probes: tuple[ProbeStage, ...]  # of the user's own model and criteria
    weights: WeightsStage | None
    inspections: dict[int, InspectStage]  # by image size
    criteria: dict[str, Code]  # by their names in the spec


def code_of(name: str) -> Code:
    if not user_code.is_reference(name):
        return Code(name=name, sources={})
    path = Path(name)
    return Code(name=path.name, sources=user_code.source_files(name), folder=str(path.parent))


def layers_of(spec: Spec) -> Layers | None:
    layers = spec.prune.layers if spec.prune else None
    return tuple(layers) if isinstance(layers, list) else layers


def variants(
    spec: Spec, classes: Sequence[str], store: Store, models: Sequence[ModelSettings] | None = None
) -> list[Variant]:
    """Of `models`, or else of the spec's own."""
    entries = spec.models if models is None else models
    points = [(model, options) for model in entries for options in model.points()]
    namesakes = Counter(model.label or code_of(model.name).name for model, _ in points)
    found: dict[str, Variant] = {}
    for model, given in points:
        label = model.label or code_of(model.name).name
        if namesakes[label] > 1 and given:
            label += f"({', '.join(f'{key}={_short(value)}' for key, value in given.items())})"
        if label in found:
            raise SweepError(f"models: two are called {label}. Give one of them a label.")
        found[label] = _variant(label, model, given, spec, classes, store)
    _refuse_twins(found)
    return list(found.values())


def _variant(
    label: str,
    model: ModelSettings,
    given: dict[str, Scalar],
    spec: Spec,
    classes: Sequence[str],
    store: Store,
) -> Variant:
    code, train = code_of(model.name), model.training(spec.train)
    options = names.with_defaults(model.name, given)
    location, weights = _weights(code, options, classes, store)
    if weights and not location:
        options = options | {"weights": weights.source}

    probes, inspections = [], {}
    for size in model.size or spec.data.sizes:
        net = Net(code=code, options=options, classes=len(classes), size=size)
        if code.sources:
            probes.append(probe := _probe(code, label, len(classes), size))
            drops_softmax = probe.facts(store).ends_in_softmax
            net = replace(net, code=probe.keyed_code(store), drops_softmax=drops_softmax)
        inspections[size] = InspectStage(
            net=net,
            weights=weights if weights and store.find(weights) else None,
            layers=layers_of(spec),
            freeze=True in [*train.freeze, *(spec.prune.finetune.freeze if spec.prune else [])],
            title=label,
        )

    criteria = {name: code_of(name) for name in (spec.prune.criteria if spec.prune else [])}
    for name, criterion in criteria.items():
        if criterion.sources:
            probes.append(probe := _probe(criterion, criterion.name))
            criteria[name] = probe.keyed_code(store)
    return Variant(
        label=label,
        model=model,
        train=train,
        axes={axis: given[axis] for axis in model.axes()},
        location=location,
        probes=tuple(probes),
        weights=weights,
        inspections=inspections,
        criteria=criteria,
    )


def _probe(code: Code, title: str, classes: int = 0, size: int = 0) -> ProbeStage:
    search_path = (code.folder, *sys.path)
    return ProbeStage(code=code, classes=classes, size=size, search_path=search_path, title=title)


def _weights(
    code: Code, options: dict[str, Scalar], classes: Sequence[str], store: Store
) -> tuple[LocateStage | None, WeightsStage | None]:
    source = origins.requested(code.name, options)
    if source is None:
        return None, None
    location, is_own, title = None, False, f"weights of {code.name}"
    if isinstance(source, Path):
        is_own = own_card(source, classes) is not None
        source = digest([sha256(file) for file in weights_files(source)])
    else:
        published = source == origins.PUBLISHED
        location = LocateStage(source=code.name if published else source, title=title)
        source = location.result(store).origin if store.find(location) else "not located yet"
    return location, WeightsStage(
        name=code.name,
        source=source,
        classes=tuple(classes) if is_own else (),
        origin=source if location else None,
        options={"name": code.reference, **options},
        title=title,
    )


def _refuse_twins(found: dict[str, Variant]) -> None:
    """Two names for one training would share its runs."""
    labels: dict[str, str] = {}
    for label, variant in found.items():
        nets = [digest(stage.net) for stage in variant.inspections.values()]
        for net, point in product(nets, variant.train.points()):
            if labels.setdefault(key := digest([net, point]), label) != label:
                raise SweepError(f"models: {labels[key]} and {label} are the same model")


def _short(value: Scalar) -> str:
    return Path(value).name if isinstance(value, str) else str(value).lower()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
