"""What a search may try: networks, input sizes and recipes, and how much of each for an effort."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ace_ray import images
from sweeps.planning.data import SweepData
from sweeps.spec.models import ModelSettings
from sweeps.spec.schema import Spec


@dataclass(frozen=True, kw_only=True)
class Backbone:
    lr: float = 5e-4
    int8_gain: float = 1.0  # how much faster int8 is likely to make it; ReLU networks gain most
    prunes: bool = False  # whether pruning has been seen to repay its fine-tuning


BACKBONES = {
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": Backbone(int8_gain=2, prunes=True),
    "timm/mobilenetv3_small_100.lamb_in1k": Backbone(),
    "timm/mobilenetv3_large_100.ra_in1k": Backbone(int8_gain=1.3, prunes=True),
    "timm/efficientnet_b0.ra_in1k": Backbone(int8_gain=1.3),
    "timm/resnet18.a1_in1k": Backbone(lr=8e-4, int8_gain=3, prunes=True),
}
FURTHER_BACKBONES = {
    "timm/mobilenetv2_100.ra_in1k": Backbone(int8_gain=2, prunes=True),
    "timm/resnet50.a1_in1k": Backbone(int8_gain=3, prunes=True),
}
FIBERNET, FIBERNET_SIZE = "fibernet", 32  # from scratch, it wins only where few pixels will do
SIZES, FURTHER_SIZES = (32, 48, 64, 96, 128, 160, 224), (192, 288)
MOST_ENLARGED = 4  # pretrained networks gain from enlarging tiny images, up to about this factor
SAMPLED = 24  # images that tell the set's own size
PLENTY = 300  # images of a class, with which fine-tuning makes up for a smaller size
IMAGES_SEEN = 17_000  # by one fine-tuning, where the limits on its epochs allow
# With few photos, a network that normalises by their batches ends below its own frozen features.
GENTLE = {"frozen_share": 0.4, "frozen_norms": True, "label_smoothing": 0.1}


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """How many candidates go on to each round."""

    pass_seconds: float  # the dearest network to train, by its inspection's guess
    ceilings: int  # of the most accurate in screening, each another network
    leeway: float = 0  # given up for a smaller size: fine-tuning closes most of a screening's gap
    contenders: int  # along the front of accuracy against cost
    tie: float = 0.01  # a lead on one fold that is noise, and not worth a dearer teacher
    pupils: int
    pruned: int
    kept: tuple[float, ...]  # the shares of multiply-adds that pruning keeps
    finalists: int  # trainings, beside the most accurate

    def leeway_with(self, class_counts: np.ndarray) -> float:
        """With few images, fine-tuning adds little to what a screening found."""
        return self.leeway * min(float(np.mean(class_counts)) / PLENTY, 1)

    def tie_within(self, margin: float) -> float:
        """A user who gives up little accuracy does not want it given up in a tie either."""
        return min(self.tie, margin / 2)


ALLOWANCES = {
    "quick": Allowance(
        pass_seconds=3e-3,
        ceilings=1,
        leeway=0.07,
        contenders=2,
        pupils=0,
        pruned=0,
        kept=(),
        finalists=1,
    ),
    "standard": Allowance(
        pass_seconds=7e-3, ceilings=2, contenders=4, pupils=4, pruned=2, kept=(0.5,), finalists=4
    ),
    "thorough": Allowance(
        pass_seconds=1,
        ceilings=4,
        contenders=8,
        tie=0,
        pupils=8,
        pruned=5,
        kept=(0.6, 0.35),
        finalists=8,
    ),
}


@dataclass(frozen=True)
class Space:
    spec: Spec
    data: SweepData

    @property
    def allowance(self) -> Allowance:
        return ALLOWANCES[self.spec.effort]

    @property
    def backbones(self) -> dict[str, Backbone]:
        return BACKBONES | (FURTHER_BACKBONES if self.spec.effort == "thorough" else {})

    @property
    def int8(self) -> bool:
        return self.spec.times_int8 and True in (self.spec.quantize or [True])

    @cached_property
    def sizes(self) -> list[int]:
        if self.spec.data.size:
            return sorted(self.spec.data.size)
        entries = self.data.catalogue.entries
        facts = images.decode_entries(entries[:: max(len(entries) // SAMPLED, 1)], 1).facts
        sound = facts[facts["error"] == ""]
        native = np.sqrt(sound["width"] * sound["height"]).median() if len(sound) else SIZES[-1]
        most = min(max(MOST_ENLARGED * native, 64), self.spec.data.resize or np.inf)
        sizes = [size for size in SIZES if size <= most][-5:] or [int(most)]
        if self.spec.effort == "thorough":
            sizes += [size for size in FURTHER_SIZES if size <= min(native, most)]
        return sorted(sizes)

    @cached_property
    def models(self) -> list[ModelSettings]:
        entries = [ModelSettings(name=name, size=self.sizes) for name in self.backbones]
        data = self.spec.data
        offered = self.sizes if data.size or data.resize else [FIBERNET_SIZE]
        if size := min((size for size in offered if size >= 27), default=None):
            entries.append(ModelSettings(name=FIBERNET, size=[size], schedule=["cheapest"]))
        return entries

    def recipe(self, name: str, flips: bool, length: float = 1) -> dict[str, Any]:
        """`train` settings. Few images get more epochs, and smaller batches for enough steps."""
        count = self.data.class_counts("train").sum()
        epochs = np.clip(round(IMAGES_SEEN / count), 3, 20)
        chosen = {
            "epochs": round(epochs * length),
            "batch_size": 32 if count >= 400 else 16,  # 64 doubles the memory and gains nothing
            "optimizer": "adamw",
            "lr": 2e-3,
            "weight_decay": 0.01,
            "schedule": "one-cycle",
            "augment": "flip-zoom" if flips else "zoom",
        }
        if backbone := self.backbones.get(name):
            chosen |= {"lr": backbone.lr, **GENTLE}
        told = self.spec.train.model_dump(exclude_unset=True)
        return chosen | {setting: value for setting, (value,) in told.items()}
