"""The `data` section: which images, at what size, in which splits."""

from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

from ace_ray.image_settings import Copies, Fit, SplitBy
from sweeps.spec.fields import Many, Section, Share, Word, anchored

BUILT_IN_SIZES = {"digits": 32, "cifar10": 32, "imagenet50": 224}
USUAL_SIZE = 64
ASK = "???"
Side = Annotated[int, Field(ge=4, le=8192)]


def resolve_source(typed: str) -> str:
    kind, colon, path = typed.partition(":")
    if kind.lower() == "imagenet50" and colon:
        return f"imagenet50:{path if '://' in path else anchored(path, typed)}"
    if typed.lower() in BUILT_IN_SIZES:
        return typed.lower()
    return str(typed) if "://" in typed else anchored(typed, typed)


class SplitShares(Section):
    """Shares of the pooled images. Without a calibration share, training images calibrate."""

    train: Annotated[Share, Field(gt=0)]
    val: Annotated[Share, Field(gt=0)]
    test: Annotated[Share, Field(gt=0)]
    calibration: Share = 0.0

    @model_validator(mode="after")
    def _whole(self) -> Self:
        total = self.train + self.val + self.test + self.calibration
        if abs(total - 1) > 1e-6:
            raise ValueError(f"the shares add up to {total:g}, not 1")
        return self


class DataSettings(Section):
    source: str = Field(description="Folder, archive, Parquet, CSV, URI, or a built-in name.")
    size: Many[Side] | None = Field(default=None, description="The side of the network's input.")
    resize: Side | None = Field(
        default=None, description="The side stored, from which `size` is cropped."
    )
    fit: Word[Fit] | None = Field(
        default=None, description="Stretch the whole image, the default, or crop its centre."
    )
    bits: Annotated[int, Field(ge=8, le=16)] | None = Field(
        default=None, description="The depth of the values in 16-bit files. Found if not given."
    )
    label: str | None = Field(
        default=None, description="The column of a table that holds the labels."
    )
    layout: str | None = Field(
        default=None,
        description="What each level of folders means, such as split/any/class, or the label "
        "file to read.",
    )
    split: SplitShares | None = None
    split_by: Word[SplitBy] = Field(
        default="content", description="What draws test: each picture, or the files' order."
    )
    copies: Word[Copies] = Field(
        default="similar", description="Which images count as one picture, and stay together."
    )
    resplit: bool = Field(default=False, description="Redraw the test images in each repeat.")
    group: str | None = Field(
        default=None, description="A column, or a regular expression on the path."
    )
    per_class: PositiveInt | None = Field(
        default=None, description="Use at most this many of a class."
    )
    skip_broken: bool = False

    @field_validator("source", mode="before")
    @classmethod
    def _resolved(cls, typed: Any) -> Any:
        if isinstance(typed, str) and typed.endswith(ASK):
            prefix = typed.removesuffix(ASK)
            raise ValueError(f"this sweep needs your images: add data.source={prefix}PATH")
        if typed == "":
            raise ValueError("it is empty")
        return resolve_source(typed) if isinstance(typed, str) else typed

    @model_validator(mode="after")
    def _croppable(self) -> Self:
        if self.resize and self.resize < max(self.sizes):
            raise ValueError(f"resize ({self.resize}) must be at least size ({max(self.sizes)})")
        if self.fit == "whole" and self._has_margin:
            raise ValueError(f"resize ({self.resize}) asks for a crop, but fit is whole: drop one")
        return self

    @property
    def fitting(self) -> Fit:
        return self.fit or ("crop" if self._has_margin else "whole")

    @property
    def _has_margin(self) -> bool:
        return (self.resize or 0) > min(self.sizes)

    def side(self, size: int) -> int:
        """What is stored for an input of `size`. A model's own size gets a margin in proportion."""
        if not self.resize:
            return size
        return self.resize if size in self.sizes else round(size * self.resize / max(self.sizes))

    @property
    def sizes(self) -> list[int]:
        return self.size or [BUILT_IN_SIZES.get(self.source.partition(":")[0], USUAL_SIZE)]
