"""Running statistics that normalise observations and rewards, as SB3's `VecNormalize` does."""

import numpy as np
from gymnasium.wrappers.utils import update_mean_var_count_from_moments

from creaturegym.agents.parametric import MAX_Z_SCORE
from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.layouts.mirror import Mirror
from creaturegym.trainers.ppo.symmetry import symmetrize_moments

INITIAL_COUNT = 1e-4  # the weight of the prior, which is a mean of 0 and a variance of 1
VARIANCE_EPSILON = 1e-8
MAX_CHUNK_ROWS = 2048  # bounds the size of the float64 copy


class RunningMeanStd:
    """The running mean and variance of each feature. With a mirror, mirror images count too."""

    def __init__(self, num_features: int, mirror: Mirror | None = None) -> None:
        # Shape (3, num_features): the mean, the variance and the count.
        self.values = np.array([[0], [1], [INITIAL_COUNT]]).repeat(num_features, 1)
        self._mirror = mirror

    def update(self, batch: Array) -> None:
        """Add `batch` (batch_size, num_features) to the statistics."""
        for start in range(0, len(batch), MAX_CHUNK_ROWS):
            self._update_from_chunk(batch[start : start + MAX_CHUNK_ROWS].astype(np.float64))

    def _update_from_chunk(self, chunk: Float64Array) -> None:
        chunk_mean = chunk.mean(0)
        chunk_variance = chunk.var(0)
        if self._mirror:
            chunk_mean, chunk_variance = symmetrize_moments(
                chunk_mean, chunk_variance, self._mirror
            )
        mean, variance, count = self.values
        self.values[:] = update_mean_var_count_from_moments(  # type: ignore[no-untyped-call]
            mean, variance, count, chunk_mean, chunk_variance, len(chunk)
        )

    @property
    def mean_and_scale(self) -> Float32Array:
        """The means and the reciprocal standard deviations, shape (2, num_features)."""
        mean, variance, _ = self.values
        return np.array([mean, (variance + VARIANCE_EPSILON) ** -0.5], np.float32)


def clip_z_scores(values: Array) -> Array:
    """Clip `values` to ±`MAX_Z_SCORE` in place, and return them."""
    np.maximum(values, -MAX_Z_SCORE, out=values)
    return np.minimum(values, MAX_Z_SCORE, out=values)


class RewardNormalizer:
    """Divides rewards by the running standard deviation of the discounted return."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.return_rms = RunningMeanStd(1)
        self._gamma = gamma
        self._discounted_returns = np.zeros(num_envs)

    def normalize_rewards(self, rewards: Float64Array, dones: BoolArray) -> Float64Array:
        """Update the statistics from the next rollout, and return its normalised rewards.

        Args:
            rewards: Shape (rollout_steps, num_envs).
            dones: Whether each of those steps ended its episode.
        """
        returns = np.empty_like(rewards)
        for step, discounts in enumerate(self._gamma * ~dones):
            returns[step] = self._discounted_returns + rewards[step]
            self._discounted_returns = discounts * returns[step]
        self.return_rms.update(returns.reshape(-1, 1))
        _, scale = self.return_rms.mean_and_scale
        return clip_z_scores(rewards * scale)
