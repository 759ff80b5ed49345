"""What each ranked candidate costs. Latencies are compared only within one kind of hardware."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from analysis.decision.candidates import Candidate
from analysis.records import Goal
from analysis.stats.groups import Floats


@dataclass(frozen=True, kw_only=True)
class Costs:
    goal: Goal  # the one asked for, unless its cost was not measured
    of: dict[str, Floats]  # latency, throughput, bytes, macs, params: (candidates,), NaN if unknown
    timings: dict[str, Floats]  # latency and throughput, if complete: (repeats, candidates)
    hardware: str  # where the latencies are from
    from_user: bool
    notices: list[str]

    @property
    def chosen(self) -> Floats:
        """One whose timing failed counts as the dearest; one that the user left out, as NaN."""
        cost = self.of[self.goal.cost]
        return cost if self.from_user else np.where(np.isnan(cost), np.inf, cost)

    @property
    def runtime(self) -> str:
        """Such as "ONNX Runtime, 1 thread": the description of the hardware, less the processor."""
        found = re.search(r", (\d+ threads?), (.+)$", self.hardware)
        where = f"{found[2]}, {found[1]}" if found else self.hardware
        return re.sub(r"\bonnx(runtime)?\b", "ONNX Runtime", where)


def price(ranked: list[Candidate], goal: Goal, device: dict[str, float] | None) -> Costs:
    """`device` has the user's own latencies, by run key; they replace the measured ones."""
    of = {k: np.array([c.mean[k] for c in ranked]) for k in ("bytes", "macs", "params")}
    places = Counter(r.timing.hardware for c in ranked for r in c.results if r.timing)
    hardware = places.most_common(1)[0][0] if places else ""
    timings, notices = {}, []
    for name, field in (("latency", "latency_ms"), ("throughput", "throughput")):
        rows = [
            [
                getattr(r.timing, field) if r.timing and r.timing.hardware == hardware else np.nan
                for r in candidate.results
            ]
            for candidate in ranked
        ]
        of[name] = np.array([_median(row) for row in rows])
        if device is None and np.isfinite(rows).all():
            timings[name] = np.transpose(rows)

    if device is not None:
        hardware = "your device"
        of["latency"] = np.array(
            [_median([device.get(r.run.key, np.nan) for r in c.results]) for c in ranked]
        )
        of["throughput"] = np.full(len(ranked), np.nan)
    elif len(places) > 1:
        others = "; ".join(place for place in places if place != hardware)
        notices.append(f"Latencies are from {hardware}. Those from {others} are left out.")

    untimed = int(np.isnan(of["latency"]).sum())
    if untimed and goal.cost == "latency":
        share = f"{untimed} of {len(ranked)} candidates"
        if device is not None and untimed < len(ranked):
            notices.append(f"Your file has no latency for {share}, so they cannot be recommended.")
        elif len(places) == 1:
            notices.append(f"Timing did not finish for {share}, so they have no latency.")
        else:
            unchecked = "" if goal.budget is None else " The latency budget is not checked."
            notices.append(
                f"There is no comparable latency for {share}, so multiply-adds decide.{unchecked}"
            )
            goal = replace(goal, cost="macs", budget=None)
    return Costs(
        goal=goal,
        of=of,
        timings=timings,
        hardware=hardware,
        from_user=device is not None,
        notices=notices,
    )


def _median(values: list[float]) -> float:
    known = [value for value in values if np.isfinite(value)]
    return float(np.median(known)) if known else np.nan
