"""Which models and options exist, and every check that needs no torch."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from models.errors import ModelError, UnknownName
from models.schedules import find_schedule
from models.user_code import is_reference, source_files

TIMM = "timm/"
OWN = ("fibernet", "vgg_mini")
BASELINES = (
    "squeezenet1_0",
    "shufflenet_v2_x1_0",
    "mobilenet_v3_small",
    "mobilenet_v2",
    "efficientnet_b0",
    "googlenet",
    "densenet121",
    "resnet18",
    "efficientnet_v2_s",
    "vgg16",
)
# Listed here because asking torchvision takes seconds.
TORCHVISION = tuple(Path(__file__).with_name("torchvision.txt").read_text("utf-8").split())

# Each option with its default.
OPTIONS: Mapping[str, Any] = {"pretrained": False, "weights": None}
FIBERNET_OPTIONS: Mapping[str, Any] = {"t": 3, "schedule": "first", "reduce": "defiber"}
_CHOICES = {"schedule": ("first", "cheapest"), "reduce": ("defiber", "maxpool", "avgpool")}

# Below these sizes a pooling layer has nothing left to pool.
SMALLEST_SIZE = {
    "vgg_mini": 8,
    "googlenet": 15,
    "squeezenet1_0": 21,
    "densenet121": 29,
    "vgg16": 32,
}

WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")  # of a folder or a repo
_REPO = r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?"
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


def is_timm(name: str) -> bool:
    return name.startswith(TIMM) and not is_reference(name)


def with_defaults(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` with every option of the model filled in."""
    defaults = {**(FIBERNET_OPTIONS if name == "fibernet" else {}), **OPTIONS}
    if is_timm(name) and "." in name and options.get("weights") is None:
        defaults["pretrained"] = True  # its tag names weights
    return {**defaults, **options}


def check(name: str, image_size: int, options: Mapping[str, Any]) -> None:
    """Raises ModelError for a fault that shows without building the model."""
    check_options(name, options)
    smallest = SMALLEST_SIZE.get(name, 1)
    if image_size < smallest:
        raise ModelError(f"{name} needs images of at least {smallest} px, not {image_size}")
    if name == "fibernet":
        find_schedule(image_size, with_defaults(name, options)["t"])


def check_options(name: str, options: Mapping[str, Any]) -> None:
    """The part of `check` that holds at any image size."""
    _check_name(name)
    known = with_defaults(name, {})
    for option, value in options.items():
        if option not in known:
            raise ModelError(
                f"{name} has no option {option!r}. Its options are {', '.join(known)}."
            )
        if option in _CHOICES and value not in _CHOICES[option]:
            raise ModelError(
                f"{name}: {option} must be one of {', '.join(_CHOICES[option])}, not {value!r}"
            )
        if option == "t" and (not isinstance(value, int) or value < 2):
            raise ModelError(
                f"{name}: t must be a whole number of at least 2, not {value!r} "
                "(Defiber drops every t-th row, so t=1 would drop them all)"
            )
    _check_source_of_weights(name, with_defaults(name, options))


def hub_repo(weights: str | Path) -> str | None:
    """The Hugging Face repo that a `weights` option names, or None if it names a path."""
    if isinstance(weights, Path):
        return None
    if weights.startswith("hf:"):
        return weights.removeprefix("hf:")
    is_path = weights.lower().endswith(_FILE_SUFFIXES) or Path(weights).exists()
    return weights if not is_path and re.fullmatch(_REPO, weights) else None


def _check_name(name: str) -> None:
    """timm's names are checked when the model is built, since importing it takes seconds."""
    if is_reference(name):
        source_files(name)
    elif not is_timm(name) and name not in (known := (*OWN, *TORCHVISION)):
        raise UnknownName(
            f"there is no model named {name!r}. "
            "A model is fibernet, vgg_mini, a torchvision classifier, timm/NAME, or file.py:build.",
            name,
            known,
        )


def _check_source_of_weights(name: str, options: Mapping[str, Any]) -> None:
    pretrained, weights = options["pretrained"], options["weights"]
    if not isinstance(pretrained, bool):
        raise ModelError(f"{name}: pretrained must be true or false, not {pretrained!r}")
    if pretrained and weights is not None:
        raise ModelError(f"{name}: give either pretrained or weights, not both")
    if pretrained and (name in OWN or is_reference(name)):
        raise ModelError(f"{name} has no pretrained weights; give your own with weights: FILE")
    if weights is None:
        return
    if not isinstance(weights, str | Path) or not weights:
        raise ModelError(f"{name}: weights must be a path or hf:OWNER/REPO, not {weights!r}")
    if (repo := hub_repo(weights)) is not None and not re.fullmatch(_REPO, repo):
        raise ModelError(f"{name}: {weights!r} must be hf:OWNER/REPO or hf:OWNER/REPO@REVISION")
    if repo is None and not Path(weights).expanduser().exists():
        raise ModelError(f"{name}: the weights file {weights} does not exist")
