"""What a search tells its user: the rounds to come, and what each step bought."""

from statistics import median

from analysis.decision.names import plain_names
from analysis.records import SearchStep
from analysis.resolution import FOLDS
from sweeps.planning.rows import Plan
from sweeps.planning.search.designs import PUPIL_LENGTH, TUNING_LENGTH, Design
from sweeps.planning.search.heats import FINALS, INT8, PRUNE, ROUNDS, SCREEN, TEACH, TUNE, Heats


def steps(heats: Heats, finalists: list[Design]) -> list[SearchStep]:
    designs = list(dict.fromkeys([*heats.screened, *heats.entered]))
    runs = [heats.row(design).run for design in designs]
    titles = dict(zip(designs, plain_names(runs, sized=True), strict=True))
    steps = [
        SearchStep(
            round=SCREEN,
            title=titles[design],
            accuracy=accuracy,
            images=heats.screens[design].result(heats.store).images,
            cost=cost,
            kept=design in heats.entered,
        )
        for design, (accuracy, cost) in heats.screened.items()
    ]
    went_on = {*finalists, *(design.origin for design in heats.entered)}
    for design, name in heats.entered.items():
        evaluate, standing = heats.row(design).evaluate, heats.tried.get(design)
        judges = evaluate.test if heats.judging.in_folds else evaluate.val
        step = SearchStep(
            round=name,
            title=titles[design],
            origin=titles[design.origin] if design.origin else "",
            accuracy=standing.accuracy if standing else None,
            images=heats.workshop.space.data.count(judges),
            cost=standing.cost if standing else None,
            kept=design in went_on,
        )
        steps.append(step)
    return steps


def look_ahead(heats: Heats, plan: Plan, now: str) -> None:
    """Says what each round holds, and guesses the seconds of those that are still to draw."""
    space, allowance = heats.workshop.space, heats.workshop.space.allowance
    seconds = sorted(heats.row(design).evaluate.model.seconds for design in heats.screens)
    small, large = seconds[len(seconds) // 3], seconds[-1]
    judged = FOLDS - 1 + 1.5 * space.spec.repeats if heats.judging.in_folds else 0
    taught = PUPIL_LENGTH if allowance.pupils else 1
    pruned = allowance.pruned * len(allowance.kept)
    rounds = {
        SCREEN: (f"{len(heats.screens)} pretrained networks and sizes, by frozen features", 0),
        TUNE: (
            f"up to {allowance.ceilings + allowance.contenders} of them, and FiberNet",
            allowance.ceilings * large + (allowance.contenders + 1) * small + judged * large,
        ),
        TEACH: (
            f"up to {allowance.pupils} cheaper ones learn from the most accurate",
            allowance.pupils and allowance.pupils * taught * small + (1 + judged) * large / 2,
        ),
        PRUNE: (f"{pruned} by ace-do, then fine-tuned", pruned * TUNING_LENGTH * small),
        INT8: ("each that is near the front", 30 * space.int8),
        FINALS: (
            f"up to {allowance.finalists + 1} trainings, judged as any sweep's candidates",
            judged * allowance.finalists * taught * small,
        ),
    }
    held = [
        (name, text) for name, (text, guess) in rounds.items() if guess or name in (SCREEN, FINALS)
    ]
    plan.rounds = [f"{name}: {text}" + " (next)" * (name == now) for name, text in held]
    plan.unplanned = sum(rounds[name][1] for name in ROUNDS[ROUNDS.index(now) + 1 :])
    trainings = allowance.contenders + allowance.pupils + pruned + judged * allowance.finalists
    sizes = [heats.row(design).evaluate.model.disk for design in heats.screens]
    plan.unplanned_disk = round(trainings * median(sizes)) * (now == SCREEN)


def passed_over(heats: Heats, leader: Design, chosen: Design) -> str:
    first, second = plain_names([heats.row(each).run for each in (leader, chosen)], sized=True)
    lead = 100 * (heats.tried[leader].accuracy - heats.tried[chosen].accuracy)
    return (
        f"{first} led the first fine-tunings by {lead:.1f} points, which is within their noise. "
        f"The cheaper {second} went to the finals in its place, so the margin is counted "
        "without it. effort=thorough keeps such a leader."
    )
