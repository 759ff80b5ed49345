"""A sweep as it is read back from MLflow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from analysis.measures import measures
from analysis.records import UNPRUNED, Outcome, Run, Scalar, Sweep, Timing

Status = Literal["finished", "diverged", "failed", "missing"]
IDENTITY = ("model", "repeat", "criterion", "ratio", "budget", "refit", "finetune_epochs")


@dataclass(frozen=True, kw_only=True)
class Result:
    """What became of one run. Only a finished or a diverged one has an outcome."""

    run: Run
    run_id: str = ""  # MLflow's; empty if the run never started
    outcome: Outcome | None = None
    timing: Timing | None = None
    failure: str | None = None

    @property
    def status(self) -> Status:
        if self.outcome is None:
            return "missing" if self.failure is None else "failed"
        last = self.outcome.curve[-1:]
        sound = all(math.isfinite(epoch.train_loss + epoch.val_loss) for epoch in last)
        return "finished" if sound else "diverged"

    @property
    def evaluated(self) -> Outcome:
        """The outcome of a run that is known to have one."""
        assert self.outcome is not None
        return self.outcome

    @property
    def ratio(self) -> float:
        return self.outcome.removed if self.run.budget and self.outcome else self.run.ratio

    @cached_property
    def measures(self) -> dict[str, float]:
        return measures(self.evaluated)


@dataclass(frozen=True, kw_only=True)
class Study:
    sweep: Sweep
    results: list[Result]  # one for each of the sweep's runs, in its order


def identity(result: Result) -> dict[str, object]:
    """The columns of results.csv that say which run a row is."""
    run = result.run
    named = {name: getattr(run, name) for name in (*IDENTITY, "int8", "teacher")}
    return {"size": run.settings.get("size"), **run.axes, **named, "ratio": result.ratio}


def label(run: Run, axes: Mapping[str, Scalar] = {}) -> str:
    """A name such as "vgg16 lr=0.01 ace 90% +refit +5ep", with the chosen axes."""
    words = [run.model, *(f"{axis}={value}" for axis, value in axes.items() if value != "")]
    if run.criterion != UNPRUNED:
        words += [run.criterion, run.budget or f"{run.ratio * 100:.10g}%"]
    if run.refit:
        words.append("+refit")
    if run.finetune_epochs:
        words.append(f"+{run.finetune_epochs}ep")
    return " ".join(words + ["int8"] * run.int8)
