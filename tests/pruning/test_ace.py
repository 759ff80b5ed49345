import pickle
import subprocess
import sys
from functools import partial, reduce

import numpy as np
import pytest
import torch
from torch import nn

from ace_ray.pruning import Ranking, prune, rank
from ace_ray.pruning.criteria import ace
from ace_ray.pruning.criteria.observations import average_causal_effect
from ace_ray.pruning.statistics import Carried, merge
from tests.pruning import nets

ON, OFF = bytes([0b10000000]), bytes([0])


def ranked(model, shards, criterion="ace", **options):
    """As on a cluster: collectors and statistics are pickled, and shards arrive backwards."""

    def gather(collector):
        collector = pickle.loads(pickle.dumps(collector))
        parts = [pickle.loads(pickle.dumps(collector(model, shard))) for shard in shards]
        return reduce(merge, reversed(parts))

    return rank(model, shards[0][0][0], criterion=criterion, gather=gather, **options)


def test_the_drug_trial_of_the_thesis():
    recoveries = {(b"men", ON): (81, 87), (b"men", OFF): (234, 270)}
    recoveries |= {(b"women", ON): (192, 263), (b"women", OFF): (55, 80)}
    observations = {}
    for cell, (recovered, patients) in recoveries.items():
        observations |= {(*cell, True): recovered, (*cell, False): patients - recovered}
    effect, identifiable = average_causal_effect(observations, width=1)
    assert effect[0] == pytest.approx(0.053671, abs=5e-7)
    assert identifiable == 1


def test_an_empty_cell_counts_as_zero():
    observations = {(b"a", ON, True): 3, (b"b", OFF, True): 1}
    effect, identifiable = average_causal_effect(observations, width=1)
    assert (effect[0], identifiable) == (0.5, 0)


@pytest.mark.parametrize("threshold", [1.0, 2.0])
def test_scores_follow_the_definition(threshold):
    model, batches = nets.mlp(6, 9), nets.batches(200)
    images, labels = (torch.cat(part) for part in zip(*batches, strict=True))
    before, units = (
        ((x - x.mean()) / x.std(correction=0) >= threshold)
        for x in (model[:3](images), model[:5](images))
    )
    correct = (model(images).argmax(1) == labels).double()
    expected = np.zeros(9)
    for z in before.unique(dim=0):
        stratum = (before == z).all(1)
        for unit, on in enumerate(units.T):
            rates = [correct[stratum & side].mean().nan_to_num() for side in (on, ~on)]
            expected[unit] += (rates[0] - rates[1]) * stratum.double().mean()
    ranking = ranked(model, [batches], threshold=threshold)
    np.testing.assert_allclose(ranking.scores["3"], expected, atol=1e-12)
    assert 0 < ranking.identifiable["3"] < 1


@pytest.mark.parametrize("criterion", ["ace", "ace-do", "taylor"])
def test_scores_do_not_depend_on_sharding(criterion):
    if criterion == "taylor":
        pytest.importorskip("torch_pruning")
    model, batches = nets.lively(nets.plain()), nets.batches(112)
    whole = ranked(model, [batches], criterion)
    sharded = ranked(model, [*([batch] for batch in batches), []], criterion)
    for name, scores in whole.scores.items():
        np.testing.assert_allclose(
            sharded.scores[name], scores, rtol=0 if criterion == "ace" else 1e-4
        )


def test_one_pass_is_enough_until_the_carried_activations_outgrow_their_limit(monkeypatch):
    model, batches, passes = nets.lively(nets.plain()), nets.batches(64), []

    def scores():
        def gather(collector):
            passes.append(collector)
            return collector(model, batches)

        return rank(model, batches[0][0], criterion="ace", layers="dense", gather=gather).scores

    once = scores()
    assert len(passes) == 1
    monkeypatch.setattr(ace, "Carried", partial(Carried, limit=100))
    np.testing.assert_array_equal(scores()["4"], once["4"])
    assert len(passes) == 3


def test_a_shard_unlike_the_others_still_gives_the_same_scores():
    model, batches = nets.mlp(12, 12), nets.batches(160)
    batches[0] = batches[0][0] + 5, batches[0][1]
    apart, together = ranked(model, [batches[:1], batches[1:]]), ranked(model, [batches[::-1]])
    for name, scores in together.scores.items():
        np.testing.assert_array_equal(apart.scores[name], scores)


def test_a_ranking_survives_as_bytes():
    ranking = ranked(nets.Residual(), [nets.batches()], layers=["b.0", "a.0"])
    loaded = Ranking.from_bytes(ranking.to_bytes())
    np.testing.assert_equal(vars(loaded), vars(ranking))
    assert list(loaded.scores) == ["stem.0", "a.0", "b.0"]


def test_names_and_merging_need_no_torch():
    batches, reports = nets.batches(), []

    def gather(collector):
        reports.append(collector(model, batches))
        return reports[-1]

    for criterion in ("ace", "ace-do"):
        rank(model := nets.plain(), batches[0][0], criterion=criterion, gather=gather)
    script = (
        "import pickle, sys, ace_ray.pruning.names, ace_ray.pruning.statistics as s;"
        "[s.merge(r, r) for r in pickle.load(sys.stdin.buffer)]; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(reports), check=True)


@pytest.mark.slow
def test_the_sizes_of_the_thesis():
    hidden = nn.Linear(25088, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()
    model, batches = nn.Sequential(*hidden, nn.Linear(4096, 50)), [(torch.randn(2, 25088), None)]
    ratios = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95]
    sizes = [nets.parameters(prune(model, batches, ratio=r, criterion="random")) for r in ratios]
    assert nets.parameters(model) == 119_750_706
    assert (sizes[0], sizes[4], sizes[9]) == (106_285_199, 55_681_074, 5_195_775)
    saved = [round((119_750_706 - size) * 4 / 1e6, 1) for size in sizes]
    assert saved == [53.9, 106.5, 157.7, 207.7, 256.3, 303.4, 349.4, 393.9, 437.1, 458.2]


def test_a_model_that_refuses_channels_last_gets_the_same_scores():
    class Viewing(nn.Flatten):
        def forward(self, maps):
            return maps.view(len(maps), -1)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 2))
    batches = [(torch.randn(200, 3, 4, 4), torch.randint(2, (200,))) for _ in range(2)]

    def scores():
        options = {"gather": lambda collector: collector(model, batches), "threshold": 1}
        return rank(model, batches[0][0], criterion="ace", **options).scores["0"]

    quick = scores()
    model[2] = Viewing()
    assert quick.any() and scores() == pytest.approx(quick)
