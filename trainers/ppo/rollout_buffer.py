"""Collects rollouts of a Gaussian policy in a vector env, and estimates their advantages."""

from typing import NamedTuple, Protocol

import numpy as np
from gymnasium.spaces import Box

from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.trainers.ppo.interface import AnyVectorEnv


class RolloutBuffer(NamedTuple):
    """The transitions between two updates."""

    observations: Float32Array
    """Shape (rollout_steps + 1, num_envs, observation_size). The last follows the last step."""
    actions: Float32Array
    """Shape (rollout_steps, num_envs, action_size). They include the noise, and are not clipped."""
    noise: Float32Array
    """The standard normal sample behind each action, with the shape of `actions`."""
    rewards: Float64Array
    """Shape (rollout_steps, num_envs), as are `dones` and `truncated`."""
    dones: BoolArray
    """Whether the step ended its episode."""
    truncated: BoolArray
    """Whether the episode was truncated at this step, and did not terminate."""
    final_observations: Float32Array
    """Shape (truncated.sum(), observation_size), in row-major order of `truncated`."""


class RolloutSamples(NamedTuple):
    """A rollout as the losses take it. Each array has a row for each action."""

    inputs: Float32Array
    critic_inputs: Float32Array
    actions: Float32Array
    old_log_probs: Float32Array
    advantages: Float32Array
    returns: Float32Array


class GaussianPolicy(Protocol):
    @property
    def action_std(self) -> Float32Array:
        """The standard deviation of the action noise, shape (action_size,)."""

    def compute_means(self, observations: Float32Array) -> Float32Array:
        """Return the action means (num_envs, action_size) for a batch of observations."""


class RolloutCollector:
    """Resets `vector_env` with `seed`. Each rollout then continues from the previous one."""

    def __init__(
        self, vector_env: AnyVectorEnv, policy: GaussianPolicy, rng: np.random.Generator, seed: int
    ) -> None:
        self._vector_env = vector_env
        self._policy = policy
        self._rng = rng
        self._last_observations, _ = vector_env.reset(seed=seed)

    def collect_rollout(self, rollout_steps: int) -> RolloutBuffer:
        """Take `rollout_steps` steps in every env, with actions clipped to the action space."""
        vector_env = self._vector_env
        space = vector_env.action_space
        assert isinstance(space, Box)
        observations = np.empty((rollout_steps + 1, *self._last_observations.shape), np.float32)
        noise = self._rng.standard_normal((rollout_steps, *space.shape), np.float32)
        actions = noise * self._policy.action_std
        rewards = np.empty((rollout_steps, vector_env.num_envs))
        terminated, truncated = np.empty((2, rollout_steps, vector_env.num_envs), np.bool_)
        final_observations = []

        observations[0] = self._last_observations
        for step, step_actions in enumerate(actions):
            step_actions += self._policy.compute_means(observations[step])
            clipped_actions = np.minimum(np.maximum(step_actions, space.low), space.high)
            observations[step + 1], rewards[step], terminated[step], truncated[step], infos = (
                vector_env.step(clipped_actions)
            )
            if "final_obs" in infos:
                final_observations += list(infos["final_obs"][truncated[step] & ~terminated[step]])
        self._last_observations = observations[-1]

        observation_size = observations.shape[-1]
        return RolloutBuffer(
            observations,
            actions,
            noise,
            rewards,
            dones=terminated | truncated,
            truncated=truncated & ~terminated,
            final_observations=np.array(final_observations, np.float32).reshape(
                -1, observation_size
            ),
        )


def compute_gae(
    rewards: Float64Array, values: Array, dones: BoolArray, gamma: float, gae_lambda: float
) -> Float64Array:
    """Compute generalised advantage estimates, shape (rollout_steps, num_envs).

    Args:
        rewards: Shape (rollout_steps, num_envs).
        values: The critic's estimates, shape (rollout_steps + 1, num_envs).
        dones: Whether each step ended its episode, shape (rollout_steps, num_envs).
        gamma: The discount factor.
        gae_lambda: 0 gives one-step TD errors, and 1 gives Monte Carlo advantages.
    """
    discounts = gamma * ~dones
    advantages: Float64Array = rewards + discounts * values[1:] - values[:-1]
    trace_decays = gae_lambda * discounts
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += trace_decays[step] * advantages[step + 1]
    return advantages
