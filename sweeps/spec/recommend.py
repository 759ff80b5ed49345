"""The `recommend` section: what the choice of a model aims at."""

from typing import Literal

from pydantic import Field, PositiveFloat

from sweeps.spec.fields import Section, Share, Word


class RecommendSettings(Section):
    """The cheapest model within `margin` of the best."""

    cost: Word[Literal["latency", "bytes", "macs"]] = "latency"
    margin: Share | None = Field(
        default=None, description="By default 1 point, or the least that the images resolve."
    )
    measure: Word[Literal["auto", "top1", "balanced"]] = Field(
        default="auto", description="auto is balanced accuracy where a class is rare."
    )
    budget: PositiveFloat | None = Field(default=None, description="In ms, bytes or multiply-adds.")
