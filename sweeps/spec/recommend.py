"""The `recommend` section: what the choice of a model aims at."""

from typing import Literal

from pydantic import (
    Field,
    PositiveFloat,
)

from sweeps.spec.fields import Section, Share, Word


class RecommendSettings(Section):
    """The cheapest model within `margin` of the best."""

    cost: Word[Literal["latency", "bytes", "macs"]] = "latency"
    margin: Share = 0.01
    budget: PositiveFloat | None = Field(default=None, description="In ms, bytes or multiply-adds.")
