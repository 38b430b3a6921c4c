"""The statistics of the leaderboard and of `compare`, as functions of the raw scores.

`scores` has shape (num_runs, num_seeds): one row per training run, and one column per episode.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

from creaturegym.core.arrays import Float64Array

NUM_RESAMPLES = 2000
INTERVAL_PERCENTILES = 2.5, 97.5
_RESAMPLE_BATCH_SIZE = 100  # bounds the memory


def aggregate_scores(scores: Float64Array, is_rate: bool, axis: int | None = None) -> Any:
    """Return the interquartile mean (IQM) along `axis`, or the mean if the measure is a rate."""
    return stats.trim_mean(scores, 0 if is_rate else 0.25, axis=axis)


def bootstrap_scores(scores: Float64Array, is_rate: bool, stratum: int = 0) -> Float64Array:
    """Return the aggregate score of each bootstrap resample, shape (NUM_RESAMPLES,).

    Entire rows and columns are resampled, because a run's episodes share its weights, and a seed's
    episodes share their initial state.

    Args:
        scores: Shape (num_runs, num_seeds).
        is_rate: Whether to aggregate by the mean instead of the IQM.
        stratum: The index of the task. All strata draw the same runs, and independent seeds.
    """
    num_runs, num_seeds = scores.shape
    run_rng = np.random.default_rng([0, 1])
    seed_rng = np.random.default_rng(stratum)
    all_run_indices = run_rng.integers(num_runs, size=(NUM_RESAMPLES, num_runs, 1))
    aggregates = []
    for run_indices in np.split(all_run_indices, NUM_RESAMPLES // _RESAMPLE_BATCH_SIZE):
        seed_indices = seed_rng.integers(num_seeds, size=(_RESAMPLE_BATCH_SIZE, 1, num_seeds))
        resamples = scores[run_indices, seed_indices].reshape(_RESAMPLE_BATCH_SIZE, -1)
        aggregates.append(aggregate_scores(resamples, is_rate, axis=1))
    return np.concatenate(aggregates)


def compute_estimate(scores: Float64Array, is_rate: bool) -> list[float]:
    """Return `[aggregate, low, high]`: the aggregate score and its 95% confidence interval.

    The interval is a percentile bootstrap interval. A rate has the exact binomial interval for its
    number of seeds, which with several runs is widened to contain the bootstrap interval.
    """
    aggregate = float(aggregate_scores(scores, is_rate))
    num_runs, num_seeds = scores.shape
    bounds: list[float] = []
    if num_runs > 1 or not is_rate:
        bounds += np.percentile(bootstrap_scores(scores, is_rate), INTERVAL_PERCENTILES).tolist()
    if is_rate:
        bounds += _compute_binomial_interval(aggregate, num_seeds)
    return [aggregate, float(min(bounds)), float(max(bounds))]


def _compute_binomial_interval(rate: float, num_trials: int) -> list[float]:
    """Return the 95% Clopper-Pearson interval. The number of successes may be fractional."""
    successes = rate * num_trials
    failures = num_trials - successes
    low = stats.beta.ppf(0.025, successes, failures + 1) if rate > 0 else 0
    high = stats.beta.ppf(0.975, successes + 1, failures) if rate < 1 else 1
    return [low, high]


def compute_win_probability(
    scores: Float64Array, opponent_scores: Float64Array, is_rate: bool
) -> float:
    """Return the probability that a run scores higher than an opponent's. A tie counts as half."""
    run_scores = aggregate_scores(scores, is_rate, axis=1)
    opponent_run_scores = aggregate_scores(opponent_scores, is_rate, axis=1)
    signs = np.sign(run_scores[:, None] - opponent_run_scores)
    return float((signs.mean() + 1) / 2)


def compute_bootstrap_interval(
    statistic: Callable[..., Any], samples: Sequence[Sequence[float]]
) -> list[float]:
    """Return `[value, low, high]`: a statistic and its 95% percentile bootstrap interval.

    Args:
        statistic: Called as `statistic(*samples, axis=-1)`.
        samples: One-dimensional samples, which are resampled independently.
    """
    arrays = [np.array(sample) for sample in samples]
    rng = np.random.default_rng(0)
    interval = stats.bootstrap(
        arrays, statistic, n_resamples=NUM_RESAMPLES, method="percentile", rng=rng
    ).confidence_interval
    return [float(statistic(*arrays, axis=-1)), float(interval.low), float(interval.high)]
