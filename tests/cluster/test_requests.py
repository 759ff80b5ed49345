import pytest

from sweeps.errors import SweepError
from sweeps.execution.ray import resources
from sweeps.execution.ray.cluster import _room_on
from sweeps.execution.ray.resources import Request, fit, startable
from sweeps.spec.schema import Resources

HEAD, ONE_CARD, FOUR_CARDS = (Request(cpus=c, gpus=g) for c, g in ((4, 0), (8, 1), (24, 4)))


@pytest.mark.parametrize(
    ("asked", "trials", "nodes", "cpus", "gpus"),
    [
        ({}, 30, [HEAD], 1, 0),
        ({}, 2, [HEAD], 2, 0),
        ({}, 30, [HEAD, ONE_CARD], 1, 0.125),
        ({}, 2, [HEAD, ONE_CARD], 4, 0.5),
        ({}, 4, [HEAD, FOUR_CARDS], 6, 1),  # no card is shared while another is idle
        ({}, 30, [HEAD, FOUR_CARDS], 1, 0.25),
        ({"cpus": 4}, 30, [HEAD, ONE_CARD], 4, 0.5),
        ({"gpus": 1}, 30, [HEAD, ONE_CARD], 8, 1),
        ({"gpus": 0.25}, 30, [HEAD, ONE_CARD], 2, 0.25),
        ({"gpus": 0.1}, 30, [HEAD, FOUR_CARDS], 1, 0.1),
        ({"gpus": 0.4}, 30, [HEAD, FOUR_CARDS], 3, 0.4),  # two to a card, so eight and not ten
        ({"gpus": 2}, 30, [HEAD, ONE_CARD, FOUR_CARDS], 8, 2),
        ({"gpus": 0, "cpus": 16}, 30, [HEAD, FOUR_CARDS], 16, 0),
    ],
)
def test_cpus_are_shared_so_that_the_cards_fill(asked, trials, nodes, cpus, gpus):
    cards = sum(node.gpus for node in nodes)
    assert fit(Resources(**asked), trials, nodes, cards) == Request(cpus=cpus, gpus=gpus)


@pytest.mark.parametrize("asked", [{"gpus": 2}, {"cpus": 17}, {"cpus": 16, "gpus": 0.5}])
def test_one_node_must_have_all_that_a_trial_asks_for(asked):
    with pytest.raises(SweepError, match=r"no node can give.*8 CPUs with 1 GPUs"):
        fit(Resources(**asked), 1, [Request(cpus=16, gpus=0), ONE_CARD, ONE_CARD])


def test_only_node_types_that_may_start_count():
    kinds = {
        "head": {"resources": {"CPU": 4}, "max_workers": 0},
        "off": {"resources": {"CPU": 24, "GPU": 4}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 8, "GPU": 1}},
        "unknown": {"resources": {}, "max_workers": 2},
    }
    assert startable({"max_workers": 3, "available_node_types": kinds}) == [ONE_CARD]
    assert startable({"max_workers": 0, "available_node_types": kinds}) == []
    assert startable({}) == []


@pytest.fixture
def joining(monkeypatch):
    """A lab whose two workers join one by one, each time that we wait."""
    alive, coming = [HEAD], [HEAD, ONE_CARD]
    lab = {"available_node_types": {"node": {"resources": {}, "min_workers": 2}}}
    monkeypatch.setattr(resources, "_launcher", lambda: lab)
    monkeypatch.setattr(resources, "_alive", lambda: alive)
    monkeypatch.setattr(resources.time, "sleep", lambda _: alive.append(coming.pop(0)))
    return alive


@pytest.mark.parametrize(("gpus", "joined"), [(0, 1), (1, 2), (2, 2), (None, 2)])
def test_a_lab_is_not_judged_before_its_workers_have_joined(joining, gpus, joined):
    said = []
    resources.await_workers(Resources(gpus=gpus), said.append)
    assert len(joining) - 1 == joined
    assert said == ["0 of 2 workers have joined. Waiting up to 15 minutes."]


def test_shared_tables_are_bounded_by_the_cpus_and_by_the_object_store():
    assert _room_on({"CPU": 2, "object_store_memory": 64 << 30}) == 1280 << 20
    assert _room_on({"CPU": 64, "object_store_memory": 10 << 30}) == 4 << 30
    assert _room_on({"object_store_memory": 10 << 30}) == 4 << 30
