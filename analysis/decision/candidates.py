"""Group a study's runs into candidates, and decide which of them can be compared."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean

from analysis.decision import names
from analysis.records import UNPRUNED, Predictions, Run
from analysis.study import Result, Study, label


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """One way to make a model, and its repeats."""

    label: str  # in plain words
    code: str  # for CSV files
    run: Run  # any of its runs, for what they have in common
    results: list[Result]  # by repeat; those of a ranked candidate are all finished
    unranked: str = ""  # why it takes no part in the tests or the recommendation

    @property
    def pruned(self) -> bool:
        return self.run.criterion != UNPRUNED

    @property
    def held_out(self) -> Predictions | None:
        folded = (result.outcome.held_out for result in self.results if result.outcome)
        return next(filter(None, folded), None)

    @cached_property
    def mean(self) -> dict[str, float]:
        """Each measure over the finished repeats; empty if there is none."""
        finished = [result.measures for result in self.results if result.status == "finished"]
        return {name: fmean(m[name] for m in finished) for name in (finished or [{}])[0]}

    @property
    def typical(self) -> Result:
        """The repeat with the median validation score; the lower one of two."""
        ordered = sorted(self.results, key=lambda result: result.measures["val_top1"])
        return ordered[(len(ordered) - 1) // 2]


@dataclass(frozen=True, kw_only=True)
class Problem:
    candidate: str
    repeat: int
    status: str
    cause: str


@dataclass(frozen=True, kw_only=True)
class Field:
    ranked: list[Candidate]  # each has every one of `repeats`, scored on the same images
    unranked: list[Candidate]
    repeats: list[int]
    problems: list[Problem]


def gather(study: Study) -> Field:
    groups: dict[tuple, list[Result]] = defaultdict(list)
    for result in sorted(study.results, key=lambda result: result.run.repeat):
        run = result.run
        groups[label(run), repr(sorted(names.traits(run).items())), run.ranked].append(result)
    members = list(groups.values())
    firsts = [results[0].run for results in members]
    labels, codes = names.plain_names(firsts, sized=bool(study.sweep.search)), names.codes(firsts)
    strays = _strays(study.results)
    statuses = [
        {r.run.repeat: "mismatched" if r.run.key in strays else r.status for r in results}
        for results in members
    ]
    entered = [i for i, results in enumerate(members) if results[0].run.ranked]
    # Ranking a candidate on the repeats that it survived would flatter it.
    sound = [i for i in entered if {*statuses[i].values()} <= {"finished", "missing"}]
    done = {i: frozenset(r for r, s in statuses[i].items() if s == "finished") for i in entered}
    contenders = sound if any(done[i] for i in sound) else entered
    repeats = _common_repeats([done[i] for i in contenders])

    field = Field(ranked=[], unranked=[], repeats=sorted(repeats), problems=[])
    for i, (name, results) in enumerate(zip(labels, members, strict=True)):
        run = results[0].run
        candidate = partial(Candidate, label=name, code=codes[i], run=run)
        if i in contenders and repeats and repeats <= done[i]:
            kept = [result for result in results if result.run.repeat in repeats]
            field.ranked.append(candidate(results=kept))
        else:
            faults = Counter(status for status in statuses[i].values() if status != "finished")
            why = ", ".join(f"{n} of {len(results)} {status}" for status, n in faults.items())
            why = why or ("lacks a repeat" if run.ranked else "lost on validation")
            field.unranked.append(candidate(results=results, unranked=why))
        field.problems.extend(
            Problem(candidate=name, repeat=r.run.repeat, status=status, cause=_cause(r, status))
            for r in results
            if (status := statuses[i][r.run.repeat]) != "finished"
        )
    return field


def _strays(results: list[Result]) -> set[str]:
    """The keys of runs that were scored on other images than most runs of their repeat."""
    splits: dict[int, dict[str, int]] = defaultdict(dict)
    for result in results:
        if outcome := result.outcome:
            arrays = (outcome.val.rows, outcome.val.labels, outcome.test.rows, outcome.test.labels)
            splits[result.run.repeat][result.run.key] = hash(tuple(a.tobytes() for a in arrays))
    strays: set[str] = set()
    for by_key in splits.values():
        [(usual, _)] = Counter(by_key.values()).most_common(1)
        strays.update(key for key, split in by_key.items() if split != usual)
    return strays


def _common_repeats(finished: list[frozenset[int]]) -> frozenset[int]:
    """The repeats that let the most runs be compared: all of them, unless the sweep was cut off."""
    counts = Counter(finished)
    options = [*counts, frozenset.intersection(*counts)] if counts else [frozenset()]

    def runs_and_candidates(repeats: frozenset[int]) -> tuple[int, int]:
        candidates = sum(n for done, n in counts.items() if repeats <= done)
        return candidates * len(repeats), candidates

    return max(options, key=runs_and_candidates)


def _cause(result: Result, status: str) -> str:
    return {
        "failed": result.failure or "no cause was recorded",
        "diverged": "the loss of its last epoch is not finite",
        "missing": "it did not finish" if result.run_id else "it did not start",
        "mismatched": "it was scored on other images than the rest of its repeat",
    }[status]
