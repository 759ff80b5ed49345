"""Where starting weights come from.

An origin names weights that cannot change: hf:OWNER/REPO@COMMIT, or a publisher's URL.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from models import names

# What `pretrained: true` means; for any other of torchvision's models, its first published weights.
# Neither source stands in for the other, so the network's state never changes a result.
PRETRAINED_REPOS = {
    "densenet121": "timm/densenet121.tv_in1k",
    "efficientnet_b0": "timm/efficientnet_b0.ra_in1k",
    "mobilenet_v2": "timm/mobilenetv2_100.ra_in1k",
    "mobilenet_v3_large": "timm/mobilenetv3_large_100.ra_in1k",
    "mobilenet_v3_small": "timm/mobilenetv3_small_100.lamb_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "vgg16": "timm/vgg16.tv_in1k",
}
PUBLISHED = "pretrained"  # whatever the model's library publishes for it


def requested(name: str, options: Mapping[str, Any]) -> str | Path | None:
    """What the options ask for, as far as is known without torch: hf:REPO, PUBLISHED or a path."""
    options = names.with_defaults(name, options)
    if options["pretrained"]:
        return f"hf:{PRETRAINED_REPOS[name]}" if name in PRETRAINED_REPOS else PUBLISHED
    if not (weights := options["weights"]):
        return None
    repo = names.hub_repo(weights)
    return f"hf:{repo}" if repo else Path(weights).expanduser()


def published(name: str) -> str:
    """hf:REPO or a URL."""
    if names.is_timm(name):
        from models import timm_zoo

        return timm_zoo.source(name)
    from models import zoo

    return zoo.first_weights(name).url


def pinned(source: str) -> str:
    """The origin of hf:REPO or of a URL, by the cache if that has it."""
    from models import hub  # its library takes a while to import

    return f"hf:{hub.pinned(source[3:])}" if source.startswith("hf:") else source


def is_superseded(source: str, origin: str) -> bool:
    """Whether the cache now has other weights for `source` than those it was pinned to."""
    from models import hub

    commit = hub.cached_commit(source[3:]) if source.startswith("hf:") else None
    return commit is not None and not origin.endswith(f"@{commit}")


def is_cached(origin: str) -> bool:
    if origin.startswith("hf:"):
        from models import hub

        return hub.cached_commit(origin[3:]) is not None
    import torch

    return Path(torch.hub.get_dir(), "checkpoints", Path(origin).name).is_file()
