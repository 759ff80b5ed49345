"""Models, loaders and outputs as people have them."""

import copy
import threading
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils import prune as masks
from torch.utils.data import TensorDataset

import ace_ray
from ace_ray.errors import InputError
from ace_ray.pruning import PruningWarning, find_targets, prune, restore
from ace_ray.pruning.graph.coupling import couple
from ace_ray.pruning.graph.surgery import cut
from ace_ray.pruning.graph.trial import masked_output
from ace_ray.running import logits_in
from tests.pruning import idioms, nets

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

IMAGES = torch.randn(4, 3, nets.SIZE, nets.SIZE, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("build", idioms.EXACT)
def test_cutting_equals_masking(build):
    model = nets.lively(build())
    coupling, random = couple(model, IMAGES), np.random.default_rng(0)
    torch.testing.assert_close(coupling.model(IMAGES), model(IMAGES))
    for _ in range(3):
        keep = np.ones(coupling.unit_map.count, bool)
        for group in coupling.groups:
            keep[random.permuted(group.cells, axis=1)[:, : random.integers(1, 4)]] = False
        masked = masked_output(coupling.model, IMAGES, coupling.unit_map, keep)
        smaller = cut(coupling.model, coupling.unit_map, keep)
        torch.testing.assert_close(smaller(IMAGES), masked, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("build", idioms.EXACT + idioms.SHARING_STATISTICS)
def test_every_layer_is_halved_twice_and_the_result_loads_and_trains(build, tmp_path):
    model, batches = nets.lively(build()), nets.batches(8)
    once = prune(model, batches, ratio=0.5)
    assert nets.parameters(once) < 0.33 * nets.parameters(model)
    twice = prune(once, batches, ratio=0.5, criterion="group-magnitude")
    assert nets.parameters(twice) < 0.45 * nets.parameters(once)
    ace_ray.save(twice, tmp_path / "small.safetensors")
    loaded = ace_ray.load(build(), tmp_path / "small.safetensors")
    assert torch.equal(loaded(IMAGES), twice(IMAGES))
    loaded.train()(IMAGES).sum().backward()


@pytest.mark.parametrize("build", [idioms.spatial_gate, idioms.layer_norm_by_attribute])
def test_the_refit_repairs_statistics_that_the_cut_has_changed(build):
    """Half of the channels are silent, so masking them would change nothing, but cutting does."""
    model, images = nets.lively(build()), nets.batches(64, 64)[0][0]
    with torch.no_grad():
        for parameter in model[0].parameters():
            parameter[::2] = 0
    options = {"ratio": 0.5, "criterion": "magnitude", "layers": ["0.0"]}
    bare, repaired = (
        (prune(model, nets.batches(128), refit=on, **options)(images) - model(images)).norm()
        for on in (False, True)
    )
    assert repaired < 0.25 * bare


def masked(model):
    masks.l1_unstructured(model.a[0], "weight", 0.3)
    masks.ln_structured(model.a[0], "weight", 0.2, n=2, dim=0)
    return model


def old_weight_norm(model):
    with warnings.catch_warnings(action="ignore"):
        nn.utils.weight_norm(model.b[0])
    return model


def weight_norm(model):
    parametrizations.weight_norm(model.b[0])
    parametrizations.spectral_norm(model.c[0])
    return model.eval()


def keeping_activations(model):
    def keep(module, args, output):
        module.seen = {"last": [output]}

    model.a.register_forward_hook(keep)
    return model


def parallel_inside(model):
    model.a = nn.DataParallel(model.a)
    return model


def compiled(model):
    return torch.compile(nn.DataParallel(model), backend="eager")


@pytest.mark.parametrize(
    "leave",
    [
        masked,
        old_weight_norm,
        weight_norm,
        keeping_activations,
        nn.DataParallel,
        parallel_inside,
        compiled,
    ],
)
def test_a_model_is_taken_as_training_left_it(leave):
    model, batches = leave(nets.lively(nets.Residual())), nets.batches(8)
    run = getattr(model, "_orig_mod", model)
    logits, state = run(IMAGES), copy.deepcopy(model.state_dict())
    attributes = [dict(vars(module)) for module in model.modules()]

    torch.testing.assert_close(prune(model, batches, ratio=0)(IMAGES), logits)
    small = prune(model, batches, ratio=0.5)

    for module, before in zip(model.modules(), attributes, strict=True):
        assert all(value is before[name] for name, value in vars(module).items())
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert torch.equal(run(IMAGES), logits)
    assert nets.parameters(small) < 0.3 * nets.parameters(nets.Residual())
    for skeleton in (nets.Residual(), leave(nets.Residual())):
        assert torch.equal(restore(skeleton, small.state_dict()).eval()(IMAGES), small(IMAGES))


def test_names_and_weights_from_inside_a_wrapper_are_understood():
    model = nets.Residual()
    assert find_targets(nn.DataParallel(model), IMAGES, ["module.a.0"]).prunable == ["a.0"]
    restored = restore(nets.Residual(), nn.DataParallel(model).state_dict())
    assert torch.equal(restored.scale, model.scale)


@dataclass(slots=True)
class Answer:
    loss: torch.Tensor | None
    logits: torch.Tensor


@pytest.mark.parametrize(
    "wrap",
    [
        lambda y: {"spread": y.std(1, keepdim=True), "logits": y},
        lambda y: Answer(y.sum(), y),
        lambda y: SimpleNamespace(prediction=y),
        lambda y: (y.argmax(1), y),
        lambda y: y[..., None, None],
        lambda y: y[..., None, None].squeeze(),
    ],
)
@pytest.mark.parametrize("criterion", ["ace-do", "ace"])
def test_the_logits_are_found_in_any_output(wrap, criterion):
    model, batches = nets.lively(nets.Excited()), nets.batches(17)
    wrapped = nn.Sequential(model, idioms.Apply(lambda _, y: wrap(y)))
    expected, small = (prune(m, batches, ratio=0.5, criterion=criterion) for m in (model, wrapped))
    torch.testing.assert_close(logits_in(small(IMAGES[:1]), 1), expected(IMAGES[:1]))


@pytest.mark.parametrize(
    ("form", "criterion"),
    [
        (lambda x, y: {"id": y + 9, "image": x, "label": y}, "ace"),
        (lambda x, y: {"pixel_values": x, "labels": y.tolist()}, "ace"),
        (lambda x, y: {"photo": x, "path": ["a"] * len(x)}, "ace-do"),
        (lambda x, y: x, "ace-do"),
        (lambda x, y: [x], "ace-do"),
    ],
)
def test_batches_may_be_dicts_or_images_alone(form, criterion):
    model, batches = nets.lively(nets.Excited()), nets.batches()
    expected, small = (
        prune(model, each, ratio=0.5, criterion=criterion)
        for each in (batches, [form(*batch) for batch in batches])
    )
    assert torch.equal(small(IMAGES), expected(IMAGES))


@pytest.mark.parametrize("criterion", ["ace-do", "ace"])
def test_a_squeeze_before_the_classifier_meets_a_batch_of_one(criterion):
    squeeze = idioms.Apply(lambda _, x: x.mean((2, 3), keepdim=True).squeeze())
    model = nn.Sequential(nets.conv(3, 16), squeeze, nn.Linear(16, nets.CLASSES))
    assert prune(model, nets.batches(17), ratio=0.5, criterion=criterion)[2].in_features == 8


def test_grey_images_that_are_not_square():
    model = nn.Sequential(nets.conv(1, 16), nn.Flatten(), nn.Linear(16 * 6 * 10, 3))
    assert prune(model, [torch.randn(8, 1, 6, 10)], ratio=0.5)[2].in_features == 8 * 6 * 10


def test_the_caller_hears_when_skipped_layers_leave_the_model_well_short():
    model = idioms.around(nn.Softmax(1))
    with pytest.warns(
        PruningWarning, match=r"(?s)keeps 54%.*about 28%.*0\.0: feeds softmax"
    ) as seen:
        prune(model, nets.batches(), ratio=0.5)
    assert seen[0].filename == __file__
    with pytest.raises(InputError, match=r"(?s)out of reach.*0\.0: feeds softmax"):
        prune(model, nets.batches(), budget={"macs": 0.05})


def test_a_small_skipped_layer_or_one_not_asked_for_is_no_cause_for_warning():
    model = nn.Sequential(nets.conv(3, 3, 1), nn.Softmax(1), *idioms.layer_scale())
    assert "softmax" in find_targets(model, IMAGES).skipped["0.0"]
    prune(model, nets.batches(), ratio=0.5)
    prune(idioms.around(nn.Softmax(1)), nets.batches(), ratio=0.5, layers=["2.0"])


def test_channels_whose_statistic_is_the_output_stay():
    model = nn.Sequential(nets.conv(3, 8), nets.conv(8, 8), idioms.Apply(lambda _, x: x.mean(1)))
    targets = find_targets(model, IMAGES)
    assert targets.prunable == ["0.0"]
    assert "reaches the output" in targets.skipped["1.0"]


def locked():
    model = nets.plain()
    model.lock = threading.Lock()
    return model


@pytest.mark.parametrize(
    ("model", "batches", "message"),
    [
        (lambda: nets.plain().state_dict(), None, "not OrderedDict"),
        (lambda: nets.plain().to("meta"), None, "no values yet"),
        (lambda: nn.Sequential(nn.LazyConv2d(4, 1)), None, "no values yet"),
        (locked, None, "cannot be copied.*lock"),
        (lambda: nn.Bilinear(8, 8, 8), None, "missing 1 required"),
        (lambda: idioms.Apply(lambda _, x: "cat"), None, "must return logits.*str"),
        (nets.plain, IMAGES, "list of batches, not a Tensor"),
        (nets.plain, TensorDataset(IMAGES), "not a TensorDataset"),
        (nets.plain, [(IMAGES.numpy(), None)], "not ndarray"),
        (nets.plain, [IMAGES.byte()], "torch.uint8"),
    ],
)
def test_what_cannot_be_pruned_is_refused_with_its_cause(model, batches, message):
    with pytest.raises(InputError, match=message):
        prune(model(), [IMAGES] if batches is None else batches, ratio=0.5)
