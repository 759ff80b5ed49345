import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from ace_ray.errors import InputError
from ace_ray.shards import InMemory, Rows, lay_out
from ace_ray.training import (
    Diverged,
    ImageFeed,
    Recipe,
    Split,
    Viewer,
    answers_of,
    fit,
    frozen,
    predict,
)
from ace_ray.training.fast import wide_layers
from ace_ray.training.fast.small_maps import trimmed
from ace_ray.training.fast.speedups import sped_up

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def colours(count, seed, side=8, augment="none", device="cpu"):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    pixels = random.normal(100, 30, (count, side, side, 3)) + 60 * np.eye(3)[labels][:, None, None]
    split = Split.of(pixels.clip(0, 255).astype(np.uint8), labels, device)
    return ImageFeed(split, Viewer(size=side, augment=augment))


def network(momentum=0.1):
    """Its maps shrink to 2x2 and 1x1, with plain and depthwise kernels on both."""
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 3, 4, 1), nn.BatchNorm2d(6, momentum=momentum), nn.ReLU()),
        *(nn.Conv2d(6, 6, 3, 2, 1), nn.ReLU(inplace=True), nn.Conv2d(6, 6, 5, 1, 2, groups=6)),
        *(nn.Conv2d(6, 8, 3, 1, 1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(8, 3)),
    )


def same_weights(first, second):
    theirs = second.state_dict()
    return all(torch.equal(value, theirs[name]) for name, value in first.state_dict().items())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adam", "schedule": "constant"},
        {"optimizer": "adamw", "schedule": "one-cycle", "weight_decay": 0.1, "precision": "mixed"},
        {"optimizer": "sgd", "schedule": "cosine", "label_smoothing": 0.1, "lr": 0.1},
    ],
)
def test_it_learns_and_ends_on_the_best_epoch(settings, device):
    model, val = network().to(device), colours(60, 1, device=device)
    recipe = Recipe(**{"epochs": 12, "batch_size": 16, "lr": 0.01} | settings)
    history = fit(model, colours(150, 0, augment="flip-crop", device=device), val, recipe)
    best = max(history.curve, key=lambda epoch: (epoch.val_top1, -epoch.val_loss))
    assert history.best_epoch == best.epoch
    assert predict(model, val).loss == pytest.approx(best.val_loss, rel=1e-2)
    assert best.val_top1 > 0.9


def test_answers_come_from_anything_that_gives_logits():
    chances = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.4, 0.4, 0.2]], dtype=np.float32)
    feed = Split.of(np.log(chances) + 5, np.array([0, 1, 0]))
    answers = answers_of(lambda inputs: inputs.numpy(), feed, batch_size=2)
    assert answers.top.tolist() == [[0, 1, 2], [2, 1, 0], [0, 1, 2]]
    assert answers.confidence == pytest.approx([0.7, 0.6, 0.4], rel=1e-5)
    assert answers.own == pytest.approx([0.7, 0.3, 0.4], rel=1e-5)
    assert (answers.confidence.dtype, answers.own.dtype) == (np.float32, np.float32)
    assert (answers.top1, answers.loss) == pytest.approx((2 / 3, -np.log(0.084) / 3), rel=1e-5)


def flattened():
    """Its ReLU is handed an NCHW gradient."""
    return nn.Sequential(*network()[:3], nn.Flatten(), nn.Linear(24, 3))


@pytest.mark.parametrize("build", [network, flattened])
def test_the_fast_path_trains_as_a_plain_loop_does(build):
    fast, plain, train = build(), build(), colours(48, 0)
    recipe = Recipe(epochs=1, batch_size=16, optimizer="sgd", lr=0.1, precision="float32")
    fit(fast, train, train, recipe, seed=5)
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.1, momentum=0.9)
    torch.manual_seed(5 + 1)
    plain[1].momentum = None  # the first steps average their batches equally
    for inputs, labels in train.shuffled(16, 5, 1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(plain(inputs.contiguous()), labels).backward()
        optimizer.step()
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), atol=1e-5, rtol=1e-4)
    assert all(param.is_contiguous() for param in fast.parameters())


def test_a_dense_head_trains_alike_with_quick_products_and_leaves_no_setting_behind():
    features = np.random.default_rng(0).normal(size=(96, 200)).astype(np.float32)
    feed, losses = Split.of(features, features[:, :3].argmax(1)), []
    for precision in ("float32", "auto"):
        torch.manual_seed(0)
        head = nn.Sequential(nn.Linear(200, 100), nn.ReLU(), nn.Linear(100, 3))
        recipe = Recipe(epochs=3, batch_size=32, optimizer="sgd", lr=0.1, precision=precision)
        losses.append([epoch.val_loss for epoch in fit(head, feed, feed, recipe).curve])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


class Reusing(nn.Module):
    """It calls one layer twice, on three axes, and reads another's weight itself."""

    def __init__(self):
        super().__init__()
        self.first, self.twice, self.read = nn.Linear(192, 8), nn.Linear(4, 4), nn.Linear(8, 3)

    def forward(self, images):
        pairs = self.first(images.flatten(1)).relu_().view(-1, 2, 4)
        hidden = self.twice(self.twice(pairs).relu_()).flatten(1)
        return self.read(hidden) + hidden.square() @ self.read.weight.T


@pytest.mark.parametrize("build", [network, Reusing])
@pytest.mark.parametrize("decay", [0, 0.1])
def test_wide_layers_are_stepped_as_the_optimiser_would(build, decay, monkeypatch, tmp_path):
    plain, feeds = build(), (colours(48, 0), colours(12, 1))
    direct, resumed = copy.deepcopy(plain), copy.deepcopy(plain)
    recipe = Recipe(epochs=2, batch_size=16, optimizer="sgd", lr=0.01, precision="float32")
    recipe, grads = replace(recipe, weight_decay=decay), []
    fit(plain, *feeds, recipe)

    def save(state):
        state.save(tmp_path / str(len(state.history.curve)))

    monkeypatch.setattr(wide_layers, "WIDE", 12)
    dense = next(layer for layer in direct.modules() if isinstance(layer, nn.Linear))
    dense.weight.register_hook(grads.append)
    fit(direct, *feeds, recipe, on_epoch=save)
    fit(resumed, *feeds, recipe, checkpoint=tmp_path / "1")
    assert not grads and "forward" not in vars(dense)
    torch.testing.assert_close(direct.state_dict(), plain.state_dict())
    assert same_weights(resumed, direct)


def test_taps_that_meet_only_padding_are_left_out_while_training():
    model = network()
    count = sum(param.numel() for param in model.parameters())
    with sped_up(model, torch.randn(2, 3, 8, 8), "float32") as fast:
        dropped = count - sum(param.numel() for param in model.parameters())
        assert (dropped, fast.layout) == (36 * 5 + 6 * 24 + 48 * 8, torch.channels_last)
    assert same_weights(model, network())


@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_on_a_small_map_learns_as_torchs_does(seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    padding = random.integers(seed % 2, 3, 2)
    options = {"groups": int(random.choice([1, 6])), "bias": random.random() < 0.5}
    stride, side = int(random.choice([1, 1, 2])), int(random.choice([1, 2, 2]))
    plain = nn.Conv2d(6, 6, (2 * padding + 1).tolist(), stride, padding.tolist(), **options)
    fast, inputs = copy.deepcopy(plain), torch.randn(5, 6, side, side)

    def step(conv):
        given = inputs.clone().requires_grad_()
        conv(given).sin().sum().backward()
        torch.optim.SGD(conv.parameters(), lr=0.1).step()
        return given.grad, conv(given), conv(torch.ones(1, 6, 3, 4))

    with trimmed(fast, inputs):
        assert "forward" in vars(fast) or not padding.all()
        found = step(fast)
    torch.testing.assert_close((found, fast.state_dict()), (step(plain), plain.state_dict()))


class Awkward(nn.Module):
    """It flattens with `view` and reads a weight itself, which rules out both rewrites."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 4, 3), nn.Conv2d(144, 3, 3, padding=1)

    def forward(self, images):
        flat = self.first(images).view(len(images), -1, 1, 1)
        return (self.last(flat) + nn.functional.conv2d(flat, self.last.weight, padding=1)).flatten(
            1
        )


def test_a_model_that_cannot_run_in_half_precision_trains_in_full():
    model = nn.Sequential(nn.Conv2d(3, 3, 8), nn.Flatten())
    model[0].register_forward_hook(lambda conv, inputs, output: output / output.numpy().std())
    with sped_up(model, torch.randn(2, 3, 8, 8), "auto") as fast:
        assert fast.dtype == torch.float32


def test_a_model_that_rules_out_the_rewrites_still_trains():
    torch.manual_seed(0)
    history = fit(Awkward(), colours(90, 0), colours(30, 1), Recipe(epochs=4, batch_size=16))
    assert history.curve[-1].val_top1 > 0.9


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_resumed_training_equals_an_unbroken_one(optimizer, tmp_path):
    feeds = colours(90, 0, augment="resized-crop"), colours(30, 1)
    recipe = Recipe(epochs=4, batch_size=16, optimizer=optimizer, lr=0.01, schedule="one-cycle")
    unbroken, resumed, redone = network(0.01), network(0.01), []

    def save(state):
        state.save(tmp_path / str(len(state.history.curve)))

    history = fit(unbroken, *feeds, recipe, on_epoch=save)
    again = fit(resumed, *feeds, recipe, checkpoint=tmp_path / "2", on_epoch=redone.append)
    assert (again.curve, len(redone)) == (history.curve, 2)
    assert same_weights(unbroken, resumed)


def test_early_stopping_and_tuning_keep_a_model_that_was_better_before():
    model, val = network(), colours(30, 1)
    fit(model, colours(150, 0), val, Recipe(epochs=6, batch_size=16, lr=0.01))
    before, wrong = copy.deepcopy(model), colours(150, 0)
    wrong.pixels.rows.labels[:] = (wrong.pixels.rows.labels + 1) % 3
    recipe = Recipe(epochs=20, batch_size=16, lr=0.02, patience=2)
    history = fit(model, wrong, val, recipe, tuning=True)
    assert (len(history.curve), history.best_epoch) == (2, 0)
    assert same_weights(model, before)


def test_a_student_follows_its_teacher_over_wrong_labels():
    teacher, student, val = network(), network(), colours(60, 1)
    recipe = Recipe(epochs=12, batch_size=16, lr=0.01)
    fit(teacher, colours(150, 0), val, recipe)
    wrong = colours(150, 0)
    wrong.pixels.rows.labels[:] = 0
    assert fit(student, wrong, val, recipe, teacher=teacher).curve[-1].val_top1 > 0.9


def test_masked_weights_stay_zero():
    model = network()
    with torch.no_grad():
        model[-1].weight[:, :4] = 0
    fit(model, colours(48, 0), colours(12, 1), Recipe(epochs=2), sparse=True)
    assert (model[-1].weight == 0).sum(0).tolist() == [3] * 4 + [0] * 4


@pytest.mark.parametrize("momentum", [0.1, 0.001])
def test_batch_norm_statistics_are_right_after_a_short_training(momentum):
    model = network(momentum)
    model[0].weight.detach().mul_(0.01)  # a variance far below the initial 1
    train = colours(150, 0)
    fit(model, train, colours(30, 1), Recipe(epochs=1, batch_size=10, lr=1e-9))
    inputs = next(train.plain(150))[1][0]
    actual = model[0](inputs).var((0, 2, 3)).detach()
    assert model[1].running_var.numpy() == pytest.approx(actual.numpy(), rel=0.3)
    assert model[1].momentum == momentum


def test_divergence_is_named():
    with pytest.raises(Diverged, match="lower lr"):
        fit(network(), colours(90, 0), colours(9, 1), Recipe(epochs=9, optimizer="sgd", lr=1e12))


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [1, 1, 1, 1]),
        ("cosine", [1, 0.8536, 0.5, 0]),
        ("one-cycle", [0.04, 1, 0.75, 0]),
        ("step", [1, 1, 0.1, 0.01]),
    ],
)
def test_schedules(schedule, rates):
    recipe = Recipe(epochs=1, lr=1, schedule=schedule)
    assert [recipe.rate_at(at) for at in (0, 0.25, 0.5, 1)] == pytest.approx(rates, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_an_epoch_has_each_image_once_however_the_split_is_windowed(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(200, 400))
    shard, offset = lay_out([""] * count, row_bytes=1 << 20)
    arrays = [np.flatnonzero(shard == n)[:, None] for n in range(shard.max() + 1)]
    ids = np.flatnonzero(random.random(count) < 0.7)
    rows = Rows(ids=ids, labels=ids, shard=shard[ids], offset=offset[ids])
    window = int(random.integers(40, 400))
    split = Split(shards=InMemory(arrays), rows=rows, row_bytes=1, window_bytes=window)

    def order(epoch):
        batches = list(split.shuffled(16, seed, epoch))
        assert all(1 < len(y) <= 16 and torch.equal(x[:, 0], y) for x, y in batches)
        return torch.cat([y for _, y in batches]).tolist()

    assert sorted(order(1)) == ids.tolist()
    assert order(1) == order(1) != order(2)
    assert all((ids[where] == x[:, 0].numpy()).all() for where, (x, _) in split.plain(16))


def test_views_match_torchvision():
    from torchvision.transforms.v2 import functional as tv

    pixels = torch.randint(
        0, 256, (1, 16, 16, 3), generator=torch.Generator().manual_seed(0)
    ).byte()
    image, viewer = pixels.permute(0, 3, 1, 2) / 255, Viewer(size=16, augment="flip-crop")

    def check(view, expected):
        expected = tv.normalize(expected, viewer.mean, viewer.std)
        torch.testing.assert_close(view, expected, atol=1e-4, rtol=0)

    check(replace(viewer, size=12)(pixels), tv.center_crop(image, 12))
    shifted = tv.crop(tv.pad(image, 2, padding_mode="reflect"), 0, 4, 16, 16)
    check(viewer(pixels, torch.tensor([[0, 0.99, 0, 0, 0.0]])), tv.hflip(shifted))
    quarter = torch.tensor([[0, 1, (0.25 - 0.08) / 0.92, 0.5, 1]])
    check(Viewer(size=8, augment="resized-crop")(pixels, quarter), tv.crop(image, 0, 8, 8, 8))


@pytest.mark.parametrize("name", ["vgg_mini", "fibernet", "squeezenet1_0", "mobilenet_v3_small"])
def test_trunk_and_head_compose_to_the_model(name):
    import models

    model, images = models.build(name, 3, 32).eval(), torch.randn(2, 3, 32, 32)
    halves = frozen.cut(model)
    assert torch.equal(halves.head(halves.trunk(images)), model(images))
    assert len([*halves.head.parameters(), *halves.trunk.parameters()]) == len(
        [*model.parameters()]
    )


def test_a_held_trunk_does_not_move():
    model = network()
    with frozen.holding_trunk(model):
        fit(model, colours(48, 0), colours(12, 1), Recipe(epochs=1))
    assert same_weights(model[:-1], network()[:-1])
    assert not same_weights(model[-1], network()[-1])
    assert all(param.requires_grad for param in model.parameters())


def test_freezing_needs_convolutions():
    with pytest.raises(InputError, match="convolutions"):
        frozen.cut(nn.Sequential(nn.Flatten(), nn.Linear(4, 2)))
