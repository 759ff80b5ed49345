import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune as torch_prune
from torch.utils.data import DataLoader, TensorDataset

from ace_ray.errors import InputError
from ace_ray.pruning import prune, rank, remove
from ace_ray.pruning.criteria.peers import IMPORTANCES
from ace_ray.pruning.names import CRITERIA
from tests.pruning import nets

IMAGES = torch.randn(4, 3, nets.SIZE, nets.SIZE, generator=torch.Generator().manual_seed(0))
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_argument_is_untouched(criterion, device):
    if criterion in IMPORTANCES:
        pytest.importorskip("torch_pruning")
    model = nets.Residual().to(device)
    model.a.eval().requires_grad_(False)
    loader = DataLoader(TensorDataset(*nets.batches(40, 40)[0]), batch_size=16, shuffle=True)
    before, random_state, threads = (
        copy.deepcopy(model),
        torch.get_rng_state(),
        threading.active_count(),
    )

    small = prune(model, loader, ratio=0.5, criterion=criterion, refit=True)

    assert torch.equal(torch.get_rng_state(), random_state)
    assert threading.active_count() == threads
    torch.testing.assert_close(model.state_dict(), before.state_dict(), atol=0, rtol=0)
    for each in (model, small):
        assert [m.training for m in each.modules()] == [m.training for m in before.modules()]
        assert [(p.requires_grad, p.grad) for p in each.parameters()] == [
            (p.requires_grad, None) for p in before.parameters()
        ]
    assert small(IMAGES.to(device)).isfinite().all()


@pytest.mark.parametrize(("ratio", "kept"), [(0, 100), (0.29, 71), (0.955, 5), (0.9999, 1)])
def test_units_kept(ratio, kept):
    model, batches = nets.mlp(100), nets.batches()
    ranking = rank(model, IMAGES, criterion="magnitude", gather=None)
    pruned = remove(model, ranking, batches, ratio=ratio, refit=False)
    assert (pruned.model[1].out_features, pruned.removed) == (kept, (100 - kept) / 100)
    largest = model[1].weight.abs().sum(1).topk(kept).indices.sort().values
    assert torch.equal(pruned.model[1].weight, model[1].weight[largest])


def test_a_users_function_is_a_criterion():
    model = nets.mlp(10)
    small = prune(model, nets.batches(), ratio=0.7, criterion=lambda layer: layer.bias)
    assert set(small[1].bias.tolist()) == set(model[1].bias.topk(3).values.tolist())


def test_random_follows_its_seed():
    model, batches = nets.mlp(40), nets.batches()
    a, b, c = (
        prune(model, batches, ratio=0.5, criterion="random", seed=s)[1].bias for s in (1, 1, 2)
    )
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_magnitude_masked_is_torchs_l1_pruning_and_its_refit_keeps_the_zeros():
    model, batches = nets.mlp(20, 20), nets.batches(1024, 256)
    masked, repaired = (
        prune(model, batches, ratio=0.8, criterion="magnitude-masked", refit=on)
        for on in (False, True)
    )
    for index in (1, 3):
        expected = torch_prune.l1_unstructured(copy.deepcopy(model[index]), "weight", 0.8).weight
        assert torch.equal(masked[index].weight, expected)
        assert torch.equal(repaired[index].weight == 0, expected == 0)
    images = nets.batches(256, 256)[0][0]
    assert (repaired(images) - model(images)).norm() < (masked(images) - model(images)).norm()


@pytest.mark.parametrize("criterion", IMPORTANCES)
def test_torch_prunings_criteria_score_as_they_do_on_its_own_graph(criterion):
    tp = pytest.importorskip("torch_pruning")
    model, batches = nets.lively(nets.Excited()), nets.batches()
    ranking = rank(model, IMAGES, criterion=criterion, gather=lambda c: c(model, batches))
    for images, labels in batches:
        nn.functional.cross_entropy(model(images), labels, reduction="sum").backward()
    graph = tp.DependencyGraph().build_dependency(model, IMAGES)
    for name in ("expand.0", "project.0"):
        layer, ours = model.get_submodule(name), ranking.scores[name]
        group = graph.get_pruning_group(layer, tp.prune_conv_out_channels, list(range(len(ours))))
        theirs = getattr(tp.importance, IMPORTANCES[criterion])()(group)
        np.testing.assert_allclose(ours / ours.mean(), theirs, rtol=1e-4)


@pytest.mark.parametrize("criterion", ["ace-do", "magnitude"])
@pytest.mark.parametrize("measure", ["macs", "params"])
def test_a_budget_is_met_with_round_widths(measure, criterion):
    count_macs = pytest.importorskip("ace_ray.measuring").count_macs
    model = nets.lively(
        nn.Sequential(nets.conv(3, 60), nets.conv(60, 60), nets.conv(60, 60), nets.head(60))
    )
    small = prune(model, nets.batches(), budget={measure: 0.4}, criterion=criterion)
    size = nets.parameters if measure == "params" else lambda m: count_macs(m, IMAGES)
    assert 0.3 < size(small) / size(model) <= 0.4
    assert all(block[0].out_channels % 8 == 0 or block[0].out_channels == 60 for block in small[:3])


def test_a_budget_is_taken_from_the_layer_that_can_spare_it():
    model = nets.mlp(48, 48, 48)
    with torch.no_grad():
        model[3].bias[16:] = -1e3
    small = prune(model, nets.batches(128), budget={"params": 0.8})
    assert [small[i].out_features for i in (1, 3, 5)] == [48, 16, 48]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions(dtype):
    small = prune(nets.lively(nets.plain()).to(dtype), nets.batches(), ratio=0.5)
    assert small(IMAGES.to(dtype)).isfinite().all()


def test_inside_inference_mode_and_with_images_of_several_sizes():
    model = nets.Residual()
    with torch.inference_mode():
        small = prune(model, nets.batches() + nets.batches(8, size=12), ratio=0.5)
    small(IMAGES).sum().backward()
    assert small.stem[0].weight.grad.shape == (8, 3, 3, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": None}, "either a ratio or a budget"),
        ({"budget": {"macs": 0.5}}, "either a ratio or a budget"),
        ({"ratio": 1}, "share removed"),
        ({"ratio": float("nan")}, "share removed"),
        ({"ratio": None, "budget": {"flops": 0.5}}, "must be like"),
        ({"ratio": None, "budget": {"macs": 50}}, "share kept"),
        ({"ratio": None, "budget": {"macs": 0.5}, "layers": "dense"}, "out of reach"),
        ({"criterion": "ace_do"}, "Did you mean ace-do"),
        ({"criterion": lambda layer: layer.weight}, "one finite score"),
        ({"layers": "linear"}, "all, dense, conv"),
        ({"layers": ["7"]}, "model's output"),
        ({"model": nets.grouped(), "layers": "dense"}, "nothing to prune"),
        ({"batches": []}, "no calibration images"),
        ({"batches": iter([])}, "not a generator"),
        ({"batches": [{"left": IMAGES, "right": IMAGES}]}, "holds the images"),
        ({"batches": [(IMAGES[:, :1], None)]}, "fails on inputs of shape"),
        ({"batches": [(IMAGES * torch.nan, None)]}, "NaN"),
        ({"batches": [(IMAGES, torch.arange(4, 8))], "criterion": "ace"}, "has 5 outputs"),
        ({"batches": [(IMAGES, None)], "criterion": "ace"}, "class index"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        prune(**{"model": nets.plain(), "batches": nets.batches(), "ratio": 0.5} | options)


def test_a_ranking_of_another_model_is_refused():
    ranking = rank(nets.mlp(8), IMAGES, criterion="random", gather=None)
    with pytest.raises(InputError, match="other layers or widths"):
        remove(nets.mlp(9), ranking, nets.batches(), ratio=0.5, refit=False)
