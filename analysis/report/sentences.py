"""The findings in words, the same in the terminal and in the report."""

import math

import numpy as np

from analysis import formats
from analysis.decision.findings import ALPHA, Findings
from analysis.formats import listed, p_value, percent, plural, points
from analysis.resolution import LEAST_MARGIN
from analysis.stats import Differences, RankTest

CHEAPEST = {"latency": "fastest", "bytes": "smallest", "macs": "cheapest"}
CHEAPER = {"latency": "faster", "bytes": "smaller", "macs": "cheaper", "params": "fewer"}
DEARER = {"latency": "slower", "bytes": "larger", "macs": "dearer", "params": "more"}
COST = {"latency": "latency", "bytes": "size on disk", "macs": "multiply-adds"}


def margin(findings: Findings) -> str:
    return plural(round(findings.margin * 100, 6), "point")


def measure(f: Findings) -> str:
    return "balanced accuracy" if f.evidence.balanced else "top-1"


def judged(f: Findings) -> str:
    kind = "held-out" if f.evidence.folded else "validation"
    return plural(len(f.evidence.images.rows), f"{kind} image")


def headline(f: Findings) -> str:
    advice, kind, cost = f.recommendation, f.goal.cost, f.costs.chosen
    budget = "" if f.goal.budget is None else formats.cost(kind, f.goal.budget)
    if advice.at_chance.all():
        return (
            f"There is nothing to recommend: on {judged(f)}, no model is shown to be better than "
            "chance. Train for longer, start from pretrained weights, or check the labels."
        )
    if advice.choice is None:
        priced = [i for i in f.order if np.isfinite(cost[i]) and not advice.at_chance[i]]
        if not priced:
            return "There is nothing to recommend: no model that beats chance has a latency."
        least = min(priced, key=lambda i: cost[i])
        which = " that beats chance" if (cost < cost[least]).any() else ""
        return (
            f"No model{which} fits the budget of {budget}: the {CHEAPEST[kind]}, "
            f"{f.candidates[least].label}, takes {formats.cost(kind, cost[least])}."
        )
    name = f.candidates[advice.choice].label
    if len(f.candidates) == 1:
        only = "that could be ranked" if f.field.problems else "to choose from"
        return f"Use {name}: it is the only model {only}."
    if advice.choice == advice.best:
        if not (cost < cost[advice.choice]).any():
            return f"Use {name}: it is both the most accurate model and the {CHEAPEST[kind]}."
        return (
            f"Use {name}: it is the most accurate, and no {CHEAPER[kind]} model is shown to be "
            f"as good, within {margin(f)}."
        )
    if advice.as_good[advice.choice]:
        return (
            f"Use {name}: it is the {CHEAPEST[kind]} model shown to be within {margin(f)} "
            "of the best."
        )
    among = f"within the budget of {budget}" if budget else "with a known latency"
    return (
        f"Use {name}: it is the most accurate model {among}, "
        f"but is not shown to be within {margin(f)} of the best."
    )


def behind(f: Findings, index: int) -> str:
    """The gap as seen, and the most that it may be."""
    advice = f.recommendation
    if len(f.candidates) == 1:
        return ""
    gap, bound = f.held[advice.best] - f.held[index], percent(advice.behind[index])
    if index != advice.best:
        seen = f"{percent(gap)} points behind" if gap >= 0.0005 else "Level with"
        return f"{seen} the most accurate, and at worst {bound} points behind."
    if advice.behind[index] < 0.0005:
        return "No other model is ahead of it."
    return f"Another may truly be ahead, by at most {bound} points."


def missed_classes(f: Findings, index: int) -> str:
    """The classes of which it finds under half as much as of the others, or as the best does."""
    recall, names = f.evidence.recall(index), f.sweep.data.classes
    weak = (recall < np.nanmean(recall) / 2) | f.recommendation.lost[index]
    worst = sorted(np.flatnonzero(weak), key=lambda c: recall[c])
    found = listed((f"{names[c]} (finds {recall[c]:.0%})" for c in worst), most=3)
    return f"It misses most of {'a class' if len(worst) == 1 else 'some classes'}: {found}." * bool(
        worst
    )


def outcome(f: Findings) -> list[str]:
    """What the choice saves, and what that costs on the test images."""
    choice, other = f.recommendation.choice, f.reference
    if choice is None or other is None:
        return []
    gap, run = f.differences.interval(), f.candidates[choice].run
    saves = " and ".join(filter(None, (saving(f, k, choice, other) for k in ("latency", "bytes"))))
    sentences = [
        f"Against {f.candidates[other].label}, it {f'is {saves}, and ' if saves else ''}differs "
        f"by {points(gap.value[choice, other])} points of top-1 on test (95% interval "
        f"{formats.signed_span(gap.low[choice, other], gap.high[choice, other])})."
    ]
    root, control = f.root(choice), f.control(choice)
    ahead = f.test[choice] > f.test[root] or f.held[choice] > f.held[root]
    if run.finetune_epochs and ahead:
        sentences.append(
            f"It trained for {plural(run.finetune_epochs, 'more epoch')} than "
            f"{f.candidates[root].label}, so its lead over that model is no gain from pruning"
            + (
                "."
                if control is None
                else f": the epochs alone give {points(f.test[control] - f.test[root])} on test."
            )
        )
    return sentences


def saving(f: Findings, kind: str, index: int, reference: int) -> str:
    return times(kind, f.costs.of[kind][reference] / f.costs.of[kind][index])


def times(kind: str, ratio: float) -> str:
    """Such as "2.0x faster", for a cost that is `ratio` times less."""
    if math.isnan(ratio) or abs(ratio - 1) < 0.005:
        return ""
    word = CHEAPER[kind] if ratio > 1 else DEARER[kind]
    return f"{formats.factor(max(ratio, 1 / ratio))} {word}"


def doubts(f: Findings) -> list[str]:
    """Where the evidence is thin, and what would mend it."""
    advice, cost = f.recommendation, f.costs.chosen
    sentences: list[str] = []
    if advice.choice is None or len(f.candidates) == 1:
        return sentences
    cheapest = advice.choice if advice.cheapest is None else advice.cheapest
    if f.goal.margin is None and f.margin > LEAST_MARGIN:
        sentences.append(f"The margin is {margin(f)}, the least that {judged(f)} can resolve.")
    elif f.margin < f.evidence.default_margin and not advice.as_good[cheapest]:
        sentences.append(
            f"{judged(f)} resolve about {percent(f.evidence.default_margin)} points, so within "
            f"{margin(f)} few models can be shown to be as good. Add images, or widen "
            "recommend.margin."
        )
    close = (f.held > f.held[advice.best] - f.margin) & (cost < cost[advice.choice])
    for index in [i for i in f.order if close[i] and advice.lost[i].any()][:2]:
        lost = listed((f.sweep.data.classes[c] for c in np.flatnonzero(advice.lost[index])), most=3)
        sentences.append(f"{f.candidates[index].label} is passed over: it loses most of {lost}.")
    score = "balanced_accuracy" if f.evidence.balanced else "top1"
    gap = f.candidates[advice.best].mean[score] - f.candidates[advice.choice].mean[score]
    if advice.as_good[advice.choice] and gap > f.margin:
        sentences.append(
            f"The test images do not bear the choice out: there it is {percent(gap)} points "
            f"behind, more than the margin of {margin(f)}."
        )
    if f.evidence.trainings == 1:
        sentences.append(
            "With one repeat, this describes the models as trained here. Another seed may give "
            "another answer; more repeats would measure that."
        )
    return sentences


def rank_test(ranking: RankTest, block: str = "repeat", *, brief: bool = False) -> str:
    if ranking.friedman and ranking.iman_davenport:
        text = f"Friedman χ² {ranking.friedman.statistic:.2f}, p {p_value(ranking.friedman.p)}"
        if not brief:
            text += (
                f"; Iman-Davenport p {p_value(ranking.iman_davenport.p)}; "
                f"Nemenyi critical difference {ranking.critical_difference:.2f} ranks"
            )
    elif ranking.wilcoxon:
        name = "Wilcoxon" if brief else "Wilcoxon signed-rank test, as there are two methods,"
        text = f"{name} p {p_value(ranking.wilcoxon.p)}"
    else:
        text = f"One {block} allows no rank test"
    if ranking.blocks < ranking.blocks_needed and not brief:
        text += f". No pair can differ in rank with fewer than {ranking.blocks_needed} {block}s"
    return text + "."


def power(differences: Differences) -> str:
    """How many pairs differ, and what the test could have found."""
    methods, repeats = len(differences.mean), differences.repeats
    found, gap = (differences.holm_p < ALPHA).sum() // 2, differences.detectable(repeats)
    needs = f"a gap of about {percent(gap)} points" if gap < 1 else "a gap of over 100 points"
    text = (
        f"Pairs that differ: {found:,} of {methods * (methods - 1) // 2:,}. "
        f"With {plural(repeats, 'repeat')}, a typical pair needs {needs}"
    )
    if 1 < repeats < 10:
        text += f"; with 10 it would need {percent(differences.detectable(10))}"
    return text + "."


def cautions(f: Findings) -> list[str]:
    """What was left out of the comparison, or is not alike in it."""
    sentences = list(f.costs.notices)
    planned = len({run.repeat for run in f.sweep.runs})
    if f.repeats < planned:
        sentences.append(f"The comparison uses the {f.repeats} of {planned} repeats that finished.")
    if lost := sum(candidate.run.ranked for candidate in f.field.unranked):
        sentences.append(
            f"Left out for runs that did not finish well: {plural(lost, 'candidate')}. "
            "The answer may change with them."
        )
    trainers = {r.evaluated.hardware for c in f.candidates for r in c.results}
    if len(trainers) > 1:
        sentences.append(
            f"The runs were trained on different hardware ({'; '.join(sorted(trainers))}), which "
            "may add to the differences in accuracy."
        )
    return sentences
