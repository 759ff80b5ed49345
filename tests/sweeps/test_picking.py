from dataclasses import replace

import numpy as np
import pytest

from sweeps.planning.search import picking
from sweeps.planning.search.designs import Design
from sweeps.planning.search.finalists import choose_finalists
from sweeps.planning.search.picking import Standing
from sweeps.planning.search.space import ALLOWANCES

FIELD = {
    "hopeless": Standing(0.60, 0.1),
    "fast": Standing(0.88, 0.3),
    "slower and worse": Standing(0.875, 0.5),
    "middling": Standing(0.90, 1.0),
    "good": Standing(0.915, 1.2),
    "best": Standing(0.92, 9.0),
    "dear": Standing(0.92, 20.0),
}


def test_the_front_drops_the_hopeless_and_the_beaten():
    assert picking.front(FIELD, behind=0.1) == ["fast", "middling", "good", "best"]
    assert picking.front(FIELD, behind=0.1, slack=0.01)[:2] == ["fast", "slower and worse"]
    assert picking.most_accurate(FIELD)[0] == "best"


def test_a_spread_covers_the_range_of_cost():
    assert picking.spread(picking.front(FIELD, 0.1), FIELD, 3) == ["fast", "good", "best"]
    assert picking.spread(["fast"], FIELD, 0) == picking.spread([], FIELD, 3) == []


def test_the_most_accurate_gives_way_only_to_its_own_kind():
    def kind(name):
        return name in ("best", "middling", "hopeless")

    assert picking.capped(FIELD, 0, kind) == FIELD
    assert picking.capped(FIELD, 0.01, kind) == FIELD
    assert picking.most_accurate(picking.capped(FIELD, 0.05, kind))[0] == "middling"
    assert picking.capped({}, 0.05, kind) == {}


@pytest.mark.parametrize("seed", range(20))
def test_the_cheapest_within_any_gap_is_on_the_front(seed):
    random = np.random.default_rng(seed)
    field = {
        n: Standing(round(random.uniform(0.8, 0.9), 2), random.uniform(1, 9)) for n in range(9)
    }
    best, gap = max(each.accuracy for each in field.values()), random.uniform(0, 0.1)
    assert picking.cheapest_within(field, gap, best) == picking.front(field, gap)[0]


BIG = Design(name="net", size=160)
PUPIL = Design(name="net", size=128, teacher=BIG)
CUT = replace(PUPIL, kept=0.5)


def int8(design):
    return replace(design, int8=True)


def finalists(standings, budget=None, trainings=4):
    return choose_finalists(standings, BIG, margin=0.02, budget=budget, trainings=trainings)


def test_a_finalist_brings_its_int8_twin_unless_that_is_far_behind():
    timed_in_a_slow_moment = {BIG: Standing(0.91, 2.0), int8(BIG): Standing(0.905, 2.1)}
    assert finalists(timed_in_a_slow_moment) == [BIG, int8(BIG)]
    assert finalists({BIG: Standing(0.91, 2.0), int8(BIG): Standing(0.7, 1.0)}) == [BIG]


def test_finalists_come_with_the_models_that_they_are_made_from_or_not_at_all():
    field = {BIG: Standing(0.91, 2.0), PUPIL: Standing(0.905, 1.3), CUT: Standing(0.88, 0.5)}
    assert finalists(field) == [BIG, PUPIL, CUT]
    assert finalists(field, trainings=1) == [BIG, PUPIL]
    assert finalists(field | {CUT: Standing(0.7, 0.5)}) == [BIG, PUPIL]
    assert finalists(field | {CUT: Standing(0.7, 0.5)}, budget=0.6) == [BIG, PUPIL, CUT]


@pytest.mark.parametrize(("margin", "teacher"), [(0.03, "good"), (0.004, "best")])
def test_a_tie_gives_up_at_most_half_of_the_margin(margin, teacher):
    leading = picking.capped(FIELD, ALLOWANCES["standard"].tie_within(margin))
    assert picking.most_accurate(leading)[0] == teacher


@pytest.mark.parametrize(("per_class", "size"), [(10, 224), (100, 160), (1000, 128)])
def test_quick_gives_up_screening_accuracy_only_where_images_can_win_it_back(per_class, size):
    field = {128: Standing(0.90, 1), 160: Standing(0.935, 2), 224: Standing(0.945, 4)}
    leading = picking.capped(field, ALLOWANCES["quick"].leeway_with(np.full(5, per_class)))
    assert picking.most_accurate(leading)[0] == size
