"""Who goes to the finals."""

from dataclasses import replace

from analysis.resolution import WORTH_HAVING
from sweeps.planning.search import picking
from sweeps.planning.search.designs import Design
from sweeps.planning.search.heats import Standings


def choose_finalists(
    standings: Standings, teacher: Design, *, margin: float, budget: float | None, trainings: int
) -> list[Design]:
    """The teacher; then the cheapest at each distance from the best, the likeliest first.

    `trainings` is how many they may need, beside the teacher's.
    """
    fitting = {d: each for d, each in standings.items() if not budget or each.cost <= budget}
    fitting = fitting or dict([min(standings.items(), key=lambda item: item[1].cost)])
    best = max(each.accuracy for each in fitting.values())
    gaps = (margin / 2, max(WORTH_HAVING, 1.5 * margin), margin, 0, 1.5 * margin)
    wanted = [picking.cheapest_within(fitting, gap, best) for gap in gaps]
    wanted += reversed(picking.front(fitting, max(gaps)))
    chosen = dict.fromkeys(teacher.ancestry)
    for design in filter(None, wanted):
        grown = chosen | dict.fromkeys(design.ancestry)
        if sum(not each.int8 for each in grown) <= 1 + trainings:
            chosen = grown
    # Int8 trains nothing, so each brings its twin, and the finals' own timings part the two.
    twins = (replace(design, int8=True) for design in chosen)
    close = [t for t in twins if t in standings and standings[t].accuracy >= best - max(gaps)]
    return list(chosen | dict.fromkeys(close))
