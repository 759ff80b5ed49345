"""A rare class is found, however the model is trained."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from ace_ray import pruning
from ace_ray.recipe import is_uneven
from ace_ray.training import Answers, ImageFeed, Recipe, Split, TaughtFeed, Viewer, fit, predict
from ace_ray.training.balancing import copies_of, shares_of
from ace_ray.training.feeds import Batches
from ace_ray.training.teaching import teacher_rows
from ace_ray.training.views import DRAWS

SIDE = 8
RECIPE = Recipe(epochs=6, lr=3e-3, precision="float32")


def parts(good, faulty, kind, seed):
    """Noisy grey squares, of which the last have a dark spot or a bright scratch somewhere."""
    random = np.random.default_rng(seed)
    count = good + faulty
    pixels = random.normal(120, 12, (count, SIDE, SIDE, 3)) + random.normal(0, 10, (count, 1, 1, 1))
    for image in pixels[good:]:
        row, column = random.integers(SIDE - 2, size=2)
        if kind == "spot":
            image[row : row + 2, column : column + 2] -= random.uniform(30, 70)
        else:
            image[row, column // 2 : column // 2 + 5] += random.uniform(30, 70)
    split = Split.of(pixels.clip(0, 255).astype(np.uint8), np.arange(count) >= good)
    return ImageFeed(split, Viewer(size=SIDE))


def feeds(kind, seed):
    """The training and validation shares of 40 defects among 8,000 images."""
    return parts(5572, 28, kind, seed), parts(1194, 6, kind, seed + 100)


def small_cnn(seed):
    torch.manual_seed(seed)
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, 2)),
    )


def found(model, kind):
    """Of fresh images: the share of the defects, and of the good ones, that it calls defects."""
    called = predict(model, parts(500, 200, kind, 999)).top[:, 0]
    return called[500:].mean(), called[:500].mean()


def finds_them(model, kind):
    defects, false_alarms = found(model, kind)
    return defects > 0.9 and false_alarms < 0.05


@pytest.fixture(scope="module")
def inspector():
    model = small_cnn(0)
    fit(model, *feeds("spot", 0), RECIPE)
    return model


def test_balancing_is_what_finds_the_defects(inspector):
    plain = small_cnn(0)
    fit(plain, *feeds("spot", 0), RECIPE, balanced=False)
    assert found(plain, "spot")[0] < 0.8
    assert finds_them(inspector, "spot"), found(inspector, "spot")


@pytest.mark.parametrize(
    ("kind", "seed", "smoothing"), [("scratch", 1, 0), ("scratch", 2, 0), ("spot", 3, 0.1)]
)
def test_over_nine_tenths_of_fresh_defects_are_found(kind, seed, smoothing):
    model = small_cnn(seed)
    fit(model, *feeds(kind, seed), replace(RECIPE, label_smoothing=smoothing), seed=seed)
    assert finds_them(model, kind), found(model, kind)


def test_a_pupil_keeps_the_rare_class(inspector):
    (train, val), pupil = feeds("spot", 0), small_cnn(1)
    batches = teacher_rows(inspector, train, lambda some: np.zeros((len(some), DRAWS), np.float32))
    view = Split.of(np.concatenate([rows for _, rows in batches]), train.labels)
    fit(pupil, TaughtFeed(train, [view]), val, RECIPE)
    assert finds_them(pupil, "spot"), found(pupil, "spot")


def test_a_pruned_model_gets_the_rare_class_back_in_fine_tuning(inspector):
    calibration = Batches(parts(200, 0, "spot", 5))  # so few images may well hold no defect
    model = pruning.prune(copy.deepcopy(inspector), calibration, ratio=0.5, layers="conv")
    fit(model, *feeds("spot", 0), RECIPE, tuning=True)
    assert model[0].out_channels == 8
    assert finds_them(model, "spot"), found(model, "spot")


def test_the_balanced_score_counts_each_class_alike():
    labels, losses = np.array([0, 0, 0, 2]), np.float32([1, 1, 1, 5])
    answers = Answers(top=np.zeros((4, 1), int), confidence=losses, losses=losses, labels=labels)
    assert answers.score(balanced=False) == pytest.approx((0.75, -2))
    assert answers.score(balanced=True) == pytest.approx((0.5, -3))


def test_mildly_uneven_classes_are_left_alone():
    assert not is_uneven([795, 112, 0, 300])
    assert is_uneven([900, 100])


@pytest.mark.parametrize("seed", range(10))
def test_an_epoch_grows_by_an_eighth_at_most_and_loses_no_image(seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(12), (random.random(12) ** 4 * 300).astype(int))
    copies = copies_of(labels)
    batches = Split.of(np.arange(len(labels)), labels).shuffled(16, seed, 1, copies)
    shown = np.bincount(torch.cat([ids for ids, _ in batches]))
    assert shown.tolist() == copies[labels].tolist()
    assert shown.min() == 1 and shown.sum() <= len(labels) * 9 / 8
    assert shares_of(labels, 13).min() > 0
