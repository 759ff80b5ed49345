from functools import reduce

import numpy as np
import pytest
import torch
from torch import nn

from ace_ray.pruning import prune, rank
from ace_ray.pruning.criteria import ace_do, curvature
from ace_ray.pruning.criteria.elimination import View, removal_effects
from ace_ray.pruning.graph.calls import Intercept
from ace_ray.pruning.refit import layerwise as refit
from ace_ray.pruning.refit.regression import regress
from ace_ray.pruning.refit.stepping import survey
from ace_ray.pruning.statistics import merge
from tests.pruning import nets


def error(small, model, images=None):
    """The squared error in the logits, as a share of their variance over images."""
    images = torch.randn(256, 3, nets.SIZE, nets.SIZE) if images is None else images
    with torch.no_grad():
        return float((small(images) - model(images)).square().mean() / model(images).var(0).mean())


@pytest.mark.parametrize("width", [1, 3])
def test_each_effect_is_the_error_that_least_squares_leaves(width):
    units = 40
    inputs = (
        torch.randn(400, units * width).double()
        @ torch.randn(units * width, units * width).double()
    )
    weight = torch.randn(units * width, 7).double()
    view = View(
        units=np.arange(units), inverse=(inputs.T @ inputs).inverse().contiguous(), weight=weight
    )
    effects = removal_effects([view], units)

    def left(kept):
        columns = inputs[:, kept.repeat(width)]
        fitted = columns @ torch.linalg.lstsq(columns, inputs @ weight).solution
        return float((fitted - inputs @ weight).square().sum())

    for effect in np.sort(effects)[:-1:6]:
        assert left(effects > effect) == pytest.approx(effect, rel=1e-5)
    assert effects.min() == pytest.approx(min(left(np.arange(units) != u) for u in range(units)))


def test_twins_that_are_tried_in_one_round_do_not_both_go():
    inputs = torch.randn(500, 48).double().repeat(1, 2)
    inverse = (inputs.T @ inputs + 1e-3 * torch.eye(96)).inverse().contiguous()
    view = View(
        units=np.arange(96), inverse=inverse, weight=torch.randn(48, 7).double().repeat(2, 1)
    )
    first_half = np.argsort(removal_effects([view], 96))[:48]
    assert sorted(first_half % 48) == list(range(48))


def twinned():
    """Half of the channels repeat the others, and a wide layer reads them."""
    model = nn.Sequential(nn.Conv2d(3, 160, 3), nn.ReLU(), nn.Conv2d(160, 8, 3, 1, 1), nets.head(8))
    with torch.no_grad():
        model[0].weight[80:], model[0].bias[80:] = 2 * model[0].weight[:80], 2 * model[0].bias[:80]
    return model


def test_pooled_taps_find_twins_and_few_images_suffice_to_merge_them():
    model = twinned()
    # 12 images give 432 patches, too few to fit the 720 inputs that remain one by one.
    assert error(prune(model, nets.batches(12), ratio=0.5, layers=["0"]), model) < 1e-3


def test_pooled_scores_with_gradients_of_some_images_do_not_depend_on_shards(monkeypatch):
    model, batches = twinned(), nets.batches(96, 8)

    def scores(shards):
        def gather(collector):
            return reduce(merge, (collector(model, shard) for shard in shards))

        return np.sort(rank(model, batches[0][0], criterion="ace-do", gather=gather).scores["0"])

    with_all = scores([batches])
    monkeypatch.setattr(ace_do, "BACKWARD_WORK", 0)
    whole = scores([batches])
    np.testing.assert_allclose(scores([batches[5:], [], batches[:5]]), whole, rtol=1e-3)
    assert not np.allclose(whole, with_all, rtol=1e-3)


def test_dead_and_identical_units_go_for_nothing():
    model = nets.mlp(24)
    with torch.no_grad():
        model[1].weight[8:16], model[1].bias[8:16] = model[1].weight[:8], model[1].bias[:8]
        model[1].weight[16:] *= 9
        model[1].bias[16:] = -1e3
    batches = nets.batches(256)
    assert error(prune(model, batches, ratio=2 / 3), model) < 1e-3
    assert error(prune(model, batches, ratio=2 / 3, criterion="magnitude", refit=True), model) > 0.5


@pytest.mark.parametrize("build", nets.COUPLED)
def test_the_refit_lowers_the_error_on_other_images_and_adds_no_parameter(build):
    model, batches = nets.lively(build()), nets.batches(256, 64)
    plain, repaired = (
        prune(model, batches, ratio=0.3, criterion="magnitude", refit=on) for on in (False, True)
    )
    assert error(repaired, model) < error(plain, model)
    assert nets.parameters(repaired) == nets.parameters(plain)


@pytest.mark.parametrize("images", [1, 3, 20])
def test_fewer_images_than_inputs(images):
    model = nets.lively(nets.plain())
    assert np.isfinite(error(prune(model, nets.batches(images), ratio=0.5), model))


def test_a_layer_that_is_dead_altogether():
    model = nets.mlp(8, 8)
    nn.init.constant_(model[1].bias, -1e3)
    images = torch.randn(4, 3, nets.SIZE, nets.SIZE)
    torch.testing.assert_close(prune(model, nets.batches(), ratio=0.5)(images), model(images))


def test_wide_layers_and_little_memory(monkeypatch):
    model, batches = nets.lively(nets.plain()), nets.batches(600, 100)
    unrepaired = error(prune(model, batches, ratio=0.5, criterion="magnitude"), model)
    monkeypatch.setattr(curvature, "NARROW", 10)
    monkeypatch.setattr(curvature, "WIDEST", 20)
    monkeypatch.setattr(curvature, "BLOCK", 12)
    monkeypatch.setattr(refit, "NARROW", 10)
    monkeypatch.setattr(refit, "WIDEST", 300)
    monkeypatch.setattr(refit, "MEMORY", 2**21)
    assert error(prune(model, batches, ratio=0.5), model) < 0.7 * unrepaired


def test_the_result_does_not_depend_on_the_order_of_batches():
    model, batches = nets.lively(nets.Residual()), nets.batches(64)
    forwards, backwards = (prune(model, b, ratio=0.5) for b in (batches, batches[::-1]))
    torch.testing.assert_close(forwards.state_dict(), backwards.state_dict())


@pytest.mark.parametrize("rows", [30, 300])
def test_regression_recovers_a_map_of_low_rank_inputs(rows):
    basis, truth = torch.randn(10, 60), torch.randn(60, 4)
    inputs, fresh = torch.randn(rows, 10) @ basis, torch.randn(20, 10) @ basis
    found = regress(inputs[None], (inputs @ truth)[None], held_out=rows // 5)[0]
    torch.testing.assert_close(fresh @ found, fresh @ truth, atol=0.05, rtol=0.01)


@pytest.mark.parametrize("count", [5, 1000])
def test_patches_times_weights_are_the_layers_output(count):
    model, seeds, checked = nets.odd_geometry(), torch.arange(3), []

    def check(call):
        product = call.rows(seeds, count) @ call.weight.flatten(1).T + call.bias
        torch.testing.assert_close(product, call.rows(seeds, count, call.run()))
        checked.append(call.name)
        return call.run()

    with Intercept(model, check):
        model(torch.randn(3, 3, nets.SIZE, nets.SIZE))
    assert checked == ["0", "2", "5", "7"]


def test_the_survey_finds_batchnorms_and_shortcuts():
    model = nets.lively(nets.Residual())
    stops = {stop.name: stop for stop in survey(model, nets.batches()[0][0])}
    assert [stops[name].norm for name in ("a.0", "b.0", "head.2")] == [model.a[1], model.b[1], None]
    assert [name for name, stop in stops.items() if stop.shortcut is not None] == ["b.0"]


def test_turning_a_narrow_dense_layer_beats_least_squares_alone(monkeypatch):
    model, batches = nets.mlp(64), nets.batches(2048, 256)
    turned = error(prune(model, batches, ratio=0.9), model)
    monkeypatch.setattr(refit, "worth_turning", lambda *_: False)
    assert turned < 0.7 * error(prune(model, batches, ratio=0.9), model)


def test_a_budget_spares_a_layer_that_only_seems_redundant_on_few_images():
    model = nets.mlp(48, 256)
    with torch.no_grad():
        model[1].weight[24:], model[1].bias[24:] = model[1].weight[:24], model[1].bias[:24]
    small = prune(model, nets.batches(64), budget={"params": 0.7})
    assert [small[i].out_features for i in (1, 3)] == [32, 256]


@pytest.mark.parametrize("build", [nets.Residual, nets.Excited, nets.plain])
def test_distilling_lowers_the_error_and_leaves_no_trace_of_training(build, monkeypatch):
    monkeypatch.setattr("ace_ray.pruning.refit.mimic.RATE", 0.02)  # far to go, in few steps
    model, batches = nets.lively(build()), nets.batches(256, 64)
    options = {"ratio": 0.5, "criterion": "magnitude"}
    cut, taught = (prune(model, batches, distill=steps, **options) for steps in (0, 30))
    assert error(taught, model) < 0.9 * error(cut, model)
    assert all(p.grad is None and p.requires_grad for p in taught.parameters())
    torch.testing.assert_close(dict(taught.named_buffers()), dict(cut.named_buffers()))


def test_distilling_keeps_masked_weights_at_zero_and_drops_steps_that_do_harm(monkeypatch):
    model, batches = nets.mlp(20, 20), nets.batches(64)
    options = {"ratio": 0.8, "criterion": "magnitude-masked"}
    masked, taught = (prune(model, batches, distill=steps, **options) for steps in (0, 10))
    assert torch.equal(taught[1].weight == 0, masked[1].weight == 0)
    assert not torch.equal(taught[1].weight, masked[1].weight)
    monkeypatch.setattr("ace_ray.pruning.refit.mimic.RATE", 1e4)
    assert torch.equal(prune(model, batches, distill=10, **options)[1].weight, masked[1].weight)
