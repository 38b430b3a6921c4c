"""The statistics, against SciPy and against plain Python."""

import random
from statistics import fmean, quantiles

import numpy as np
import pytest
from scipy import stats

from creaturegym.benchmarks.statistics import compute_estimate, compute_win_probability


def compute_iqm(values):
    values = sorted(values)
    return fmean(values[len(values) // 4 : len(values) - len(values) // 4])


def draw_scores(seed, runs, episodes, spread=1.0):
    """Draw scores (runs, episodes) as the sum of a run effect, a seed effect and noise."""
    normal = np.random.default_rng(seed).normal
    return normal(0, spread, (runs, 1)) + normal(0, 1, episodes) + normal(0, 1, (runs, episodes))


def test_single_run_interval_matches_scipy():
    scores = draw_scores(0, 1, 60)
    expected = stats.bootstrap(
        scores, lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=1
    ).confidence_interval
    iqm, *interval = compute_estimate(scores, is_rate=False)
    assert iqm == pytest.approx(compute_iqm(scores[0]))
    assert interval == pytest.approx(list(expected), abs=0.04)


def test_multi_run_interval_matches_reference_bootstrap():
    scores = draw_scores(1, 6, 20).tolist()
    rng = random.Random(0)
    resamples = []
    for _ in range(4000):
        seeds = rng.choices(range(20), k=20)
        runs = rng.choices(scores, k=6)
        resamples.append(compute_iqm(run[seed] for run in runs for seed in seeds))
    low, *_, high = quantiles(resamples, n=40)
    expected = compute_iqm(score for run in scores for score in run), low, high
    actual = compute_estimate(np.array(scores), is_rate=False)
    assert actual == pytest.approx(expected, abs=0.06 * (high - low))


@pytest.mark.slow
def test_interval_coverage_grows_with_run_count():
    def measure_coverage(runs):
        intervals = np.array(
            [compute_estimate(draw_scores(seed, runs, 20), False)[1:] for seed in range(200)]
        )
        return np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0))

    assert measure_coverage(1) < 0.6 < measure_coverage(3) < 0.88 < measure_coverage(10) < 0.99


@pytest.mark.parametrize(("successes", "seeds"), [(2, 2), (0, 2), (0, 20), (13, 20), (99, 100)])
def test_rate_has_exact_binomial_interval(successes, seeds):
    scores = (np.arange(seeds) < successes).astype(float)[None]
    expected = successes / seeds, *stats.binomtest(successes, seeds).proportion_ci()
    assert compute_estimate(scores, is_rate=True) == pytest.approx(expected, abs=1e-9)


def test_rate_interval_spans_differing_runs():
    assert compute_estimate(np.repeat([[0.0], [1.0]], 100, axis=1), is_rate=True) == [0.5, 0, 1]
    assert compute_estimate(np.ones((3, 2)), is_rate=True)[1] < 0.2


def test_win_probability_matches_mann_whitney():
    first = draw_scores(2, 7, 8).round()
    second = draw_scores(3, 5, 8).round()
    second[0] = first[0]  # a tie
    first_iqms = [compute_iqm(run) for run in first]
    second_iqms = [compute_iqm(run) for run in second]
    wins = stats.mannwhitneyu(first_iqms, second_iqms)
    assert compute_win_probability(first, second, False) == pytest.approx(wins.statistic / 35)
