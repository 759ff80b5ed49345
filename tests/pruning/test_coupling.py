import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from ace_ray.errors import InputError
from ace_ray.pruning import PruningWarning, find_targets, prune, restore
from ace_ray.pruning.graph.coupling import couple
from ace_ray.pruning.graph.surgery import cut
from ace_ray.pruning.graph.trial import masked_output
from tests.pruning import nets

IMAGES = torch.randn(4, 3, nets.SIZE, nets.SIZE, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("build", nets.COUPLED)
def test_removing_units_equals_masking_them(build):
    model = nets.lively(build())
    coupling = couple(model, IMAGES)

    @settings(max_examples=8, deadline=None, derandomize=True, database=None)
    @given(st.randoms(use_true_random=False))
    def check(random):
        keep = torch.ones(coupling.unit_map.count, dtype=torch.bool).numpy()
        for group in coupling.groups:
            size = group.cells.shape[1]
            count = random.randint(1, min(size - group.fewest, 3))
            for cell in group.cells:
                keep[random.sample(cell.tolist(), count)] = False
        smaller = cut(coupling.model, coupling.unit_map, keep)
        assert nets.parameters(smaller) < nets.parameters(model)
        masked = masked_output(model, IMAGES, coupling.unit_map, keep)
        torch.testing.assert_close(smaller(IMAGES), masked, atol=1e-5, rtol=1e-4)

    check()


@pytest.mark.parametrize("build", [nets.plain, nets.grouped, nets.Residual, nets.shuffled])
def test_removing_silenced_units_changes_nothing(build):
    """The same property with no help from the tracer: every other unit is silenced by hand."""
    model = nets.lively(build())
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, (nn.Conv2d, nn.BatchNorm2d)):
                for parameter in module.parameters():
                    parameter[::2] = 0
    convs = [name for name, m in model.named_modules() if isinstance(m, nn.Conv2d)]
    layers = convs[:2] if build is nets.grouped else convs
    small = prune(model, nets.batches(), ratio=0.5, criterion="magnitude", layers=layers)
    assert nets.parameters(small) < nets.parameters(model)
    torch.testing.assert_close(small(IMAGES), model(IMAGES), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("build", nets.COUPLED)
def test_only_the_output_layer_is_skipped(build):
    reasons = set(find_targets(build(), IMAGES, "all").skipped.values())
    assert reasons - {"runs only in training", "is never run, or not with its stored weight"} == {
        "produces the model's output"
    }


@pytest.mark.parametrize("ratio", [0.4, 0.99])
@pytest.mark.parametrize("build", nets.COUPLED)
def test_a_model_pruned_twice_trains_and_is_restored_from_its_state_dict(build, ratio):
    once = prune(nets.lively(build()), nets.batches(), ratio=0.25)
    twice = copy.deepcopy(prune(once, nets.batches(), ratio=ratio, criterion="random"))
    assert min(p.numel() for p in twice.parameters()) > 0
    assert nets.parameters(twice) < nets.parameters(once)
    restored = restore(build(), twice.state_dict()).eval()
    assert torch.equal(restored(IMAGES), twice(IMAGES))
    assert torch.equal(torch.fx.symbolic_trace(restored)(IMAGES), twice(IMAGES))
    logits = restored.train().to(memory_format=torch.channels_last)(IMAGES)
    assert logits.shape == (4, nets.CLASSES)
    logits.sum().backward()
    assert all(p.grad.shape == p.shape for p in restored.parameters())


def test_weights_of_another_architecture_are_refused():
    with pytest.raises(InputError, match="another architecture"):
        restore(nets.plain(), nets.Residual().state_dict())


class Between(nn.Module):
    def __init__(self, operation, features=8):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 6, 3), nn.Conv2d(6, 8, 6)
        self.operation, self.out = operation, nn.Linear(features, nets.CLASSES)

    def forward(self, x):
        return self.out(self.operation(self.second(self.first(x).relu())).flatten(1))


def overwrite(x):
    x[:, 3] = 0
    return x


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (lambda x: x.view(-1, 8), "relies on its width"),
        (lambda x: x / x.size(1), "relies on its width"),
        (lambda x: x.softmax(1), "softmax"),
        (lambda x: x - x.mean(), "mean"),
        (lambda x: x * torch.arange(8.0).view(8, 1, 1), "constant"),
        (overwrite, "setitem"),
    ],
)
def test_a_layer_that_cannot_be_cut_is_named_and_the_rest_is_pruned(operation, reason):
    model = Between(operation)
    nn.init.zeros_(model.out.bias)
    targets = find_targets(model, IMAGES, "conv")
    assert targets.prunable == ["first"]
    assert reason in targets.skipped["second"]
    with pytest.warns(PruningWarning, match=reason):
        assert prune(model, nets.batches(), ratio=0.5).second.weight.shape == (8, 3, 6, 6)
    with pytest.raises(InputError, match=reason):
        find_targets(model, IMAGES, ["second"])


class Dynamic(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight * x.std(), self.bias)


def test_a_weight_that_depends_on_the_input_is_left_alone():
    model = nets.mlp(8, 8, 8)
    model[5] = Dynamic(8, 8)
    targets = find_targets(model, IMAGES, "all")
    assert targets.prunable == ["1"]
    assert targets.skipped["5"] == "its weight is computed at each call"


def test_group_norm_keeps_its_groups_even():
    model = nn.Sequential(nn.Conv2d(3, 24, 3), nn.GroupNorm(4, 24), nn.ReLU(), nets.head(24))
    small = prune(model, nets.batches(), ratio=0.4)
    assert (small[1].num_groups, small[1].num_channels) == (4, 16)
    assert small(IMAGES).shape == (4, nets.CLASSES)


def test_layers_are_chosen_by_kind_or_by_name():
    assert find_targets(nets.plain(), IMAGES, "dense").prunable == ["4"]
    assert find_targets(nets.plain(), IMAGES, "conv").prunable == ["0.0", "2.0"]
    assert find_targets(nets.Residual(), IMAGES, ["b.0"]).prunable == ["stem.0", "b.0"]
    assert find_targets(nets.Residual(), IMAGES, "dense").prunable == []
    with pytest.raises(InputError, match=r"Did you mean stem\.0"):
        find_targets(nets.Residual(), IMAGES, ["stem"])
