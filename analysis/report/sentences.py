"""The findings in words, the same in the terminal and in the report."""

import math

from analysis import formats
from analysis.decision.findings import ALPHA, Findings
from analysis.formats import p_value, percent, plural, points
from analysis.stats import Differences, RankTest
from analysis.stats.verdict import MAX_REPEATS

CHEAPEST = {"latency": "fastest", "bytes": "smallest", "macs": "cheapest"}
CHEAPER = {"latency": "faster", "bytes": "smaller", "macs": "cheaper", "params": "fewer"}
DEARER = {"latency": "slower", "bytes": "larger", "macs": "dearer", "params": "more"}
COST = {"latency": "latency", "bytes": "size on disk", "macs": "multiply-adds"}


def margin(findings: Findings) -> str:
    return plural(findings.goal.margin * 100, "point")


def headline(f: Findings) -> str:
    advice, kind, cost = f.recommendation, f.goal.cost, f.costs.chosen
    budget = "" if f.goal.budget is None else formats.cost(kind, f.goal.budget)
    if advice.choice is None:
        value, name = min((v, c.label) for v, c in zip(cost, f.candidates, strict=True) if v >= 0)
        return (
            f"No model fits the budget of {budget}: the {CHEAPEST[kind]}, {name}, "
            f"takes {formats.cost(kind, value)}."
        )
    name, best = f.candidates[advice.choice].label, f.candidates[advice.best].label
    if len(f.candidates) == 1:
        only = "that could be ranked" if f.field.problems else "to choose from"
        return f"Use {name}: it is the only model {only}."
    if not advice.non_inferior[advice.choice]:
        among = f"within the budget of {budget}" if budget else "with a known latency"
        return (
            f"Use {name}: it is the most accurate model {among}, "
            f"but is not shown to be within {margin(f)} of the best, {best}."
        )
    if advice.choice != advice.best:
        return (
            f"Use {name}: it is the {CHEAPEST[kind]} model shown to be within {margin(f)} "
            f"of the most accurate, {best}."
        )
    if not (cost < cost[advice.choice]).any():
        return f"Use {name}: it is both the most accurate model and the {CHEAPEST[kind]}."
    return (
        f"Use {name}{' for now' if advice.hopeful is not None else ''}: it is the most accurate, "
        f"and no {CHEAPER[kind]} model is shown to be within {margin(f)} of it."
    )


def outcome(f: Findings) -> list[str]:
    """What the choice scores on the test images, and what it saves and costs."""
    choice, other = f.recommendation.choice, f.reference
    if choice is None:
        return []
    top1 = f.over_images[1]
    sentences = [
        f"Chosen on validation, it scores {percent(f.test[choice])}% on test (95% interval over "
        f"images {formats.span(top1.low[choice], top1.high[choice])})."
    ]
    if other is not None:
        gap = f.everyone.differences.interval()
        ratios = [saving(f, kind, choice, other) for kind in ("latency", "bytes")]
        saves = " and ".join(filter(None, ratios))
        sentences.append(
            f"Against {f.candidates[other].label} it {f'is {saves}, and ' if saves else ''}differs "
            f"by {points(gap.value[choice, other])} points on test (95% interval "
            f"{formats.signed_span(gap.low[choice, other], gap.high[choice, other])})."
        )
    return sentences


def saving(f: Findings, kind: str, index: int, reference: int) -> str:
    ratio = f.costs.of[kind][reference] / f.costs.of[kind][index]
    if math.isnan(ratio) or abs(ratio - 1) < 0.005:
        return ""
    word = CHEAPER[kind] if ratio > 1 else DEARER[kind]
    return f"{formats.factor(max(ratio, 1 / ratio))} {word}"


def doubts(f: Findings) -> list[str]:
    """Where the evidence is thin, and what would mend it."""
    advice, sentences = f.recommendation, []
    if advice.hopeful is not None and advice.choice is not None:
        saves = saving(f, f.goal.cost, advice.hopeful, advice.choice)
        gap = f.val[advice.best] - f.val[advice.hopeful]
        behind = f"only {percent(gap)} points behind" if gap >= 0.0005 else "level with"
        remedy = (
            f"About {advice.repeats_needed} repeats would settle it, if that gap holds"
            if advice.repeats_needed
            else f"Even {MAX_REPEATS} repeats would not settle it: that takes more validation "
            "images or a wider margin"
        )
        sentences.append(
            f"The evidence is too thin for {f.candidates[advice.hopeful].label}, which is "
            f"{f'{saves} and ' if saves else ''}{behind} the best on validation: with "
            f"{plural(f.repeats, 'repeat')} it could be {percent(advice.margin_needed)} points "
            f"behind, more than the margin. {remedy}."
        )
    if advice.choice is not None and advice.choice != advice.best:
        gap = f.test[advice.best] - f.test[advice.choice]
        if advice.non_inferior[advice.choice] and gap > f.goal.margin:
            sentences.append(
                f"The test images do not bear the choice out: there it is {percent(gap)} points "
                f"behind, more than the margin of {margin(f)}."
            )
    if f.repeats == 1:
        sentences.append(
            "With one repeat, this describes the models as trained here. Another seed may give "
            "another answer; five or more repeats would measure that."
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
