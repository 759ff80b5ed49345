"""Names for candidates: a plain one for people, and a code for tables that programs read."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from analysis.formats import plural
from analysis.records import UNPRUNED, Run, Scalar
from analysis.study import label

FAMILIES = (
    *("ConvNeXt", "DenseNet", "EfficientNet", "FiberNet", "GhostNet", "GoogLeNet", "LCNet"),
    *("MnasNet", "MobileNet", "RegNet", "ResNet", "ResNeXt", "ShuffleNet", "SqueezeNet", "VGG"),
)
ARCHITECTURE = re.compile(
    rf"(?:timm/)?({'|'.join(FAMILIES).lower()})_?(?:v(\d))?((?:\d|_|(?<=_)[a-z])\w*)?(?:\.\w+)?"
)


def model_name(model: str) -> str:
    """Such as "MobileNetV3-Large" for timm/mobilenetv3_large_100.ra_in1k. Users' labels stay."""
    if not (found := ARCHITECTURE.fullmatch(model)):
        return model
    family = next(name for name in FAMILIES if name.lower() == found[1])
    rest = re.sub(r"(?<=\d)_(?=\d$)", ".", found[3] or "").removesuffix("_100")
    words = [word.capitalize() for word in rest.split("_") if word]
    return "-".join([family + (f"V{found[2]}" if found[2] else ""), *words])


def traits(run: Run) -> dict[str, Scalar]:
    """What, beside its label, can tell one candidate from another."""
    return {
        **run.axes,
        "size": run.settings.get("size", run.axes.get("size")),
        "teacher": run.teacher,
    }


def codes(runs: list[Run]) -> list[str]:
    """Such as "vgg16 lr=0.01 ace 90% +5ep", with only the traits that tell it from namesakes."""
    telling = _telling(runs, label, traits)
    return [label(run, told) for run, told in zip(runs, telling, strict=True)]


def plain_names(runs: list[Run], *, sized: bool) -> list[str]:
    """Such as "MobileNetV3, 160 px, 40% pruned", with more only where two would be the same."""
    sized = sized or len({traits(run)["size"] for run in runs}) > 1

    def stem(run: Run) -> str:
        parts, size = [model_name(run.model)], traits(run)["size"]
        parts += [f"{size} px"] * bool(sized and size)
        parts += [f"{pruned_share(run)} pruned"] * (run.criterion != UNPRUNED)
        return ", ".join(parts + ["int8"] * run.int8)

    def details(run: Run) -> dict[str, Scalar]:
        kept: dict[str, Scalar] = {
            "criterion": run.criterion,
            "budget": run.budget,
            "epochs tuned": run.finetune_epochs,
        }
        return kept | {"refit": run.refit} | traits(run)

    names = []
    for run, told in zip(runs, _telling(runs, stem, details), strict=True):
        name = stem(run)
        if told.pop("criterion", None):
            name = name.replace("% pruned", f"% pruned by {run.criterion}")
        names.append(", ".join(filter(None, [name, *(_phrase(*item) for item in told.items())])))
    # ace-do refits unless told not to, which need not be said unless both are there.
    brief = [n.replace(", refitted", "") if "by ace-do" in n else n for n in names]
    names = brief if len(set(brief)) == len(set(names)) else names
    uses = Counter(names)
    return [
        name if uses[name] == 1 else name.replace(model_name(run.model), run.model, 1)
        for name, run in zip(names, runs, strict=True)
    ]


def pruned_share(run: Run) -> str:
    """Of the units, or of what a budget limits."""
    kept = re.search(r"=([\d.]+)", run.budget)
    share = 1 - float(kept[1]) if kept and float(kept[1]) <= 1 else run.ratio
    return f"{share * 100:.6g}%"


def _phrase(trait: str, value: Scalar) -> str:
    if trait == "epochs tuned":
        return f"fine-tuned {plural(int(value or 0), 'epoch')}" if value else ""
    if trait in ("refit", "teacher", "budget"):
        taught = f"taught by {model_name(str(value))}"
        return {"refit": "refitted", "teacher": taught, "budget": f"to {value}"}[trait] * bool(
            value
        )
    return "" if value is None else f"{trait.replace('finetune_', 'fine-tuning ')} {value}"


def _telling(
    runs: list[Run], stem: Callable[[Run], Hashable], of: Callable[[Run], dict[str, Scalar]]
) -> list[dict[str, Scalar]]:
    """For each run, the traits in which it differs from another with the same stem."""
    namesakes = defaultdict(list)
    for run in runs:
        namesakes[stem(run)].append((run, of(run)))

    def told(run: Run) -> dict[str, Scalar]:
        rivals = [
            theirs for other, theirs in namesakes[stem(run)] if other.ranked or not run.ranked
        ]
        return {k: v for k, v in of(run).items() if any(r.get(k, ...) != v for r in rivals)}

    return [told(run) for run in runs]
