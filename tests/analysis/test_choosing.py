import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize

from analysis import resolution, stats
from analysis.errors import AnalysisError
from benchmarks import calibration


@pytest.mark.parametrize(
    ("rivals", "images", "margin"), [(40, 500, 0.01), (20, 1000, 0.03), (5, 10_000, 0.01)]
)
def test_a_model_a_margin_behind_is_seldom_chosen(rivals, images, margin):
    assert calibration.misled(rivals, images, margin, 0.003, trials=500).max() <= 0.05


def test_the_cheapest_equal_is_found_on_3400_images():
    assert calibration.finds(2, 3400, 0.02, 0.002, trials=500).min() >= 0.9


@pytest.mark.parametrize("groups", [20, 100])
def test_grouped_intervals_cover(groups):
    covered = calibration.grouped_coverage(groups, trials=1000)
    assert covered.min() >= 0.93 and covered.max() <= 0.97


@pytest.mark.parametrize("resplit", [False, True])
def test_three_repeats_find_a_steady_gap_among_14(resplit):
    found, false = calibration.steady_gap(500, resplit, unsteady=3, trials=100)
    assert found >= 0.9 and false <= 0.05


def test_the_bound_on_a_pair_is_tangos():
    wins, losses, images = 20, 30, 1000
    hits = np.ones((2, images))
    hits[0, :wins] = hits[1, wins : wins + losses] = 0

    def score(gap):
        def misfit(p):
            rest = (images - wins - losses) * np.log(1 - 2 * p - gap)
            return -(wins * np.log(p) + losses * np.log(p + gap) + rest)

        p = optimize.minimize_scalar(misfit, bounds=(1e-6, 0.3)).x
        return (gap - (losses - wins) / images) / np.sqrt((2 * p + gap - gap**2) / images)

    found = stats.contest(hits, 0.02, reference=0, seed_variance=0.0)
    assert score(found.behind[1]) == pytest.approx(1.646, abs=0.005)


def test_copies_of_an_image_add_no_evidence():
    hits = np.tile(np.arange(50) > 4, (2, 100))
    assert stats.cheapest_as_good(hits, [2, 1], 0.02) == 1
    assert (
        stats.cheapest_as_good(hits, [2, 1], 0.02, groups=[f"p{i % 50}" for i in range(5000)]) == 0
    )


def test_labels_make_a_rare_class_count():
    labels = np.arange(20_000) < 100
    hits = np.array([np.ones(20_000), ~labels])
    assert stats.cheapest_as_good(hits, [2, 1], 0.02) == 1
    assert stats.cheapest_as_good(hits, [2, 1], 0.02, labels=labels) == 0


def test_with_no_saving_shown_the_answer_is_the_reference_or_the_dearest_unbeaten():
    hits = np.arange(200) < np.array([[100], [180], [181]])
    assert stats.cheapest_as_good(hits, [9, 5, 1]) == 1
    assert stats.cheapest_as_good(hits, [9, 5, 1], reference=-2) == 1
    assert stats.cheapest_as_good(hits, [9, 5, 1], reference=0) == 2
    assert stats.cheapest_as_good(hits[:1], [9]) == 0


@pytest.mark.parametrize(
    "change",
    [{"costs": [1]}, {"margin": 2}, {"reference": 2}, {"groups": [0]}, {"hits": [[2], [np.nan]]}],
)
def test_bad_input_is_named(change):
    with pytest.raises(AnalysisError, match=next(iter(change))):
        stats.cheapest_as_good(**{"hits": np.ones((2, 5)), "costs": [1, 2]} | change)


def test_what_the_images_resolve():
    def margin(images, groups=None, balanced=False):
        labels = np.arange(images) < images // 20
        return resolution.default_margin(labels, groups, balanced=balanced, trainings=3)

    assert (margin(1000), margin(3400), margin(50_000)) == (0.032, 0.019, 0.01)
    assert margin(5000, np.arange(5000) // 5) == margin(1000) < margin(1000, balanced=True)
    options = {"balanced": False, "trainings": 3}
    assert resolution.resolves(0.032, np.zeros(1000), **options)
    assert not resolution.resolves(0.03, np.zeros(1000), **options)
    light = "import sys, analysis.resolution; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", light], check=True)
