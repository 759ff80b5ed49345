import numpy as np
import pytest

from sweeps.planning.search import picking
from sweeps.planning.search.picking import Standing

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
