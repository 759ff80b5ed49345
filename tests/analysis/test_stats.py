import math

import numpy as np
import pytest
from scipy import stats as scipy_stats
from sklearn import metrics

from analysis import measures, stats
from analysis.errors import AnalysisError
from analysis.records import Predictions
from benchmarks import calibration


def test_measures_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.choice(20, 500, p=np.arange(1, 21) / 210)
    logits = rng.normal(size=(500, 20)) + 2 * np.eye(20)[labels]
    top = np.argsort(-logits)[:, :5].astype(np.uint8)
    predictions = Predictions(rows=np.arange(500), labels=labels.astype(np.uint8), top=top)
    for k in measures.TOP:
        expected = metrics.top_k_accuracy_score(labels, logits, k=k, labels=range(20))
        assert measures.accuracy(predictions, k) == pytest.approx(expected)
    expected = metrics.balanced_accuracy_score(labels, top[:, 0])
    assert measures.balanced_accuracy(predictions) == pytest.approx(expected)
    expected = metrics.confusion_matrix(labels, top[:, 0], labels=range(20))
    assert (measures.confusion_matrix(predictions, 20) == expected).all()


def test_the_fibernet_papers_tables():
    scores = np.tile(np.arange(10.0), (10, 1))
    ranking = stats.rank(scores)
    assert ranking.friedman.statistic == pytest.approx(90)
    assert ranking.friedman.p == pytest.approx(1.62807e-15, rel=1e-5, abs=0)
    assert stats.nemenyi(scores)[0, 3:6] == pytest.approx([0.4458, 0.0912, 0.0084], abs=5e-5)
    assert ranking.mean_ranks[-1] == 1
    assert stats.rank(scores, lower_is_better=True).mean_ranks[0] == 1


def test_blocks_that_all_agree_have_an_exact_p():
    test = stats.rank([[1, 2, 3]] * 3).iman_davenport
    assert (test.statistic, test.p) == (math.inf, pytest.approx(1 / 36))


@pytest.mark.parametrize("methods", [2, 3, 4, 11, 40])
def test_blocks_needed_is_the_least_that_can_separate_a_pair(methods):
    def least_p(blocks):
        scores = np.arange(methods) * (1 + np.arange(blocks)[:, None])
        return stats.rank(scores).wilcoxon.p if methods == 2 else stats.nemenyi(scores).min()

    needed = stats.rank(np.eye(methods)).blocks_needed
    assert least_p(needed) < 0.05 < least_p(needed - 1)


def test_the_rank_test_fits_the_table():
    two = stats.rank([[0.9, 0.8], [0.7, 0.5], [0.9, 0.6]])
    assert (two.friedman, two.wilcoxon.p) == (None, 0.25)
    single = stats.rank([[0.9, 0.8, 0.7]])
    assert (single.friedman, single.wilcoxon) == (None, None)
    assert stats.rank(np.ones((5, 3))).friedman.p == stats.rank(np.ones((5, 2))).wilcoxon.p == 1
    with pytest.raises(AnalysisError, match="not finite"):
        stats.rank([[1, np.nan], [1, 2]])


def test_holm_by_hand():
    assert stats.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_corrected_t_test_follows_nadeau_and_bengio():
    scores = np.array([[0.82, 0.80], [0.85, 0.81], [0.80, 0.79], [0.84, 0.81], [0.83, 0.80]])
    gaps = scores[:, 0] - scores[:, 1]
    error = math.sqrt((1 / 5 + 1500 / 7000) * gaps.var(ddof=1))
    found = stats.redrawn_images(scores, test_images=1500, train_images=7000)
    assert found.p[0, 1] == pytest.approx(2 * scipy_stats.t.sf(gaps.mean() / error, 4), rel=1e-4)
    assert found.interval().low[0, 1] == pytest.approx(0.026 - 2.776445 * error)
    assert found.detectable(5) == pytest.approx(2.776445 * error)


def test_shared_images_has_the_variance_of_resampling_both_less_its_double_count():
    rng = np.random.default_rng(0)
    repeats, images = 30, 200
    skill = rng.normal(0, 0.15, (repeats, 2, 1)) + rng.normal(size=(2, images))
    hits = skill + 0.5 * rng.normal(size=(repeats, 2, images)) > 0
    gaps = hits[:, 0] - hits[:, 1].astype(float)
    by_repeat, by_image = (rng.multinomial(n, [1 / n] * n, 20_000) / n for n in gaps.shape)
    drawn = ((by_repeat @ gaps) * by_image).sum(axis=1).var()
    residual = (gaps - gaps.mean(0) - gaps.mean(1, keepdims=True)).var() / gaps.size
    found = stats.shared_images(hits)
    variance = found.spread[0, 1] / repeats + found.image_variance[0, 1]
    assert variance == pytest.approx(drawn - 2 * residual, rel=0.04)


def test_one_repeat_is_mcnemars_exact_test():
    hits = [[1] * 9 + [0] * 2 + [1] * 30, [0] * 9 + [1] * 2 + [1] * 30]
    assert stats.one_repeat(hits).p[0, 1] == pytest.approx(scipy_stats.binomtest(2, 11).pvalue)


@pytest.mark.parametrize("repeats", [1, 2, 3])
def test_agreement_on_a_few_images_proves_nothing(repeats):
    def as_good(images):
        hits = np.ones((repeats, 2, images))
        found = stats.one_repeat(hits[0]) if repeats == 1 else stats.shared_images(hits)
        assert found.holm_p[0, 1] == 1
        return found.non_inferior(0.01)[0, 1]

    assert as_good(5000) and not as_good(40)


def test_over_images_is_scipys_percentile_bootstrap():
    hits = np.random.default_rng(0).random((3, 300)) < 0.8
    expected = scipy_stats.bootstrap(
        (hits.astype(float),), np.mean, axis=1, n_resamples=2000, method="percentile", rng=0
    ).confidence_interval
    found = stats.over_images(hits)
    assert found.low == pytest.approx(expected.low) and found.high == pytest.approx(expected.high)
    assert stats.over_images(hits[1]).low == pytest.approx(found.low[1])


def test_pairing_removes_the_noise_that_two_models_share():
    hits = np.random.default_rng(0).random(1000) < 0.7
    better = hits | (np.arange(1000) < 40)
    paired, alone = stats.paired_over_images(better, hits), stats.over_images(hits)
    assert 0 < paired.low < paired.high < paired.low + (alone.high - alone.low) / 3


def test_no_interval_has_zero_width():
    perfect = stats.over_images(np.ones(30))
    assert (perfect.low, perfect.high) == (pytest.approx(0.8843, abs=1e-4), 1)
    assert stats.over_repeats([0.9, 0.9], step=0.01).low < 0.89


@pytest.mark.parametrize("resplit", [False, True])
@pytest.mark.slow
def test_95_percent_intervals_cover_93_to_97_percent(resplit):
    found = calibration.rates(
        calibration.coverage, resplit=resplit, seed_noise=0.25, repeats=[5], trials=400
    )[5]
    for interval in ("over images", "paired", "over repeats"):
        assert 0.93 <= found[interval] <= 0.97


@pytest.mark.parametrize("resplit", [False, True])
@pytest.mark.parametrize(("noise", "repeats"), [(0.05, 10), (0.25, 3)])
def test_equal_models_differ_at_most_6_percent_of_the_time(resplit, noise, repeats):
    found = calibration.rates(
        calibration.verdicts, resplit=resplit, seed_noise=noise, repeats=[repeats], trials=1000
    )[repeats]
    assert found["one pair"] <= 0.06 and found["any pair"] <= 0.06
    assert found["finds a gap"] > (0.7 if repeats == 10 else 0.2)
