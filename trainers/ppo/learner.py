"""The PPO update: the losses, and the gradient steps of the actor and the critic.

The two share no weights, so the critic is updated on a second thread, one minibatch behind.
Neither reads what the other writes, so the result is the same on any number of cores.
"""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from statistics import fmean
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import flatdim

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.formats import validate_array
from creaturegym.core.jit import nogil_kernel
from creaturegym.trainers.ppo.interface import LOG_STD_KEY, Adapter, AnyVectorEnv
from creaturegym.trainers.ppo.networks import Actor, Critic
from creaturegym.trainers.ppo.normalization import RewardNormalizer
from creaturegym.trainers.ppo.rollout_buffer import RolloutBuffer, RolloutSamples, compute_gae

VALUE_LOSS_COEF = 0.5
MAX_LOG_RATIO = 20.0  # so that one outlier action cannot overflow the gradient
DECAY_FRACTION = 0.25  # the learning rate decays linearly to zero over this last part of training


class PolicyLoss(NamedTuple):
    """The clipped surrogate loss of a minibatch, and its gradients."""

    value: float
    ratios: Float64Array  # each action's new probability over its old one, shape (batch_size,)
    grad_means: Float32Array  # shape (batch_size, action_size)
    grad_log_std: Float32Array  # shape (action_size,)


def compute_log_probs(noise: Float32Array, log_std: Float32Array) -> Float32Array:
    """Compute Gaussian log probabilities (batch_size,), without the constant term.

    Args:
        noise: `(action - mean) / std`, shape (batch_size, action_size).
        log_std: Shape (action_size,).
    """
    log_probs: Float32Array = -0.5 * np.einsum("ij,ij->i", noise, noise) - log_std.sum()
    return log_probs


@nogil_kernel
def _compute_surrogate_loss(
    ratios: Float64Array, advantages: Float32Array, clip_range: float, grad_log_probs: Float32Array
) -> float:
    """Return the clipped loss on normalised advantages, and fill in `grad_log_probs`.

    All three arrays have shape (batch_size,).
    """
    batch_size = len(ratios)
    mean = advantages.mean()
    std = math.sqrt(advantages.var() * batch_size / (batch_size - 1)) + 1e-8
    loss = 0.0
    for i, ratio in enumerate(ratios):
        scaled_advantage = (advantages[i] - mean) / std / batch_size
        unclipped = scaled_advantage * ratio
        clipped = scaled_advantage * min(max(ratio, 1 - clip_range), 1 + clip_range)
        grad_log_probs[i] = -unclipped if unclipped <= clipped else 0.0
        loss -= min(unclipped, clipped)
    return loss


def compute_policy_loss(
    means: Float32Array,
    log_std: Float32Array,
    samples: RolloutSamples,
    indices: Array,
    clip_range: float,
) -> PolicyLoss:
    """Compute the clipped surrogate loss of a minibatch.

    Args:
        means: The current policy's action means, shape (batch_size, action_size).
        log_std: The current policy's log standard deviation, shape (action_size,).
        samples: The whole rollout.
        indices: The minibatch's rows in `samples`, shape (batch_size,).
        clip_range: The maximum distance of a probability ratio from 1.
    """
    inverse_std = np.exp(-log_std)
    noise = (samples.actions.take(indices, 0) - means) * inverse_std
    log_ratios = compute_log_probs(noise, log_std) - samples.old_log_probs[indices]
    ratios = np.exp(np.minimum(log_ratios, MAX_LOG_RATIO), dtype=np.float64)
    grad_log_probs = np.empty(len(indices), np.float32)
    loss = _compute_surrogate_loss(ratios, samples.advantages[indices], clip_range, grad_log_probs)
    return PolicyLoss(
        loss,
        ratios,
        grad_means=grad_log_probs[:, None] * noise * inverse_std,
        grad_log_std=grad_log_probs @ (noise**2 - 1),
    )


def compute_value_loss(
    values: Float32Array, samples: RolloutSamples, indices: Array
) -> tuple[float, Float32Array]:
    """Return the weighted mean squared error of `values` (batch_size, 1), and its gradient."""
    errors = values - samples.returns[indices, None]
    weight = VALUE_LOSS_COEF / len(indices)
    return weight * float(np.vdot(errors, errors)), 2 * weight * errors


class Learner:
    """Updates the adapter's agent from rollouts, starting `steps_done` env steps into a run."""

    def __init__(
        self, adapter: Adapter, vector_env: AnyVectorEnv, rng: np.random.Generator, steps_done: int
    ) -> None:
        self._adapter = adapter
        self._settings = adapter.settings
        self._rng = rng
        hyperparameters = self._settings.resolve_hyperparameters(adapter.default_hyperparameters)
        self._gamma = hyperparameters["gamma"]
        self._gae_lambda = hyperparameters["gae_lambda"]
        progress_remaining = 1 - steps_done / self._settings.steps
        decay = min(1, progress_remaining / DECAY_FRACTION)
        self._learning_rate = hyperparameters["learning_rate"] * decay
        observation_mirror = adapter.mirrors[0] if adapter.mirrors else None
        self.actor = Actor(adapter)
        self.critic = Critic(flatdim(vector_env.single_observation_space), rng, observation_mirror)
        self._reward_normalizer = RewardNormalizer(vector_env.num_envs, self._gamma)

    def get_state(self) -> dict[str, Array]:
        """Return the arrays, not copies, from which training resumes. The agent's are left out."""
        state: dict[str, Array] = {LOG_STD_KEY: self.actor.log_std, "critic": self.critic.weights}
        for name, optimizer in (("actor", self.actor), ("critic", self.critic)):
            state[f"{name}_adam"] = optimizer.moments
            state[f"{name}_steps"] = optimizer.step_count
        if self.actor.observation_rms:
            state["observation"] = self.actor.observation_rms.values
        state["return"] = self._reward_normalizer.return_rms.values
        return state

    def load_state(self, state: Mapping[str, Array]) -> None:
        """Restore the arrays that `get_state` returned."""
        self.actor.set_normalizer_fitting("observation" in state)
        for name, array in self.get_state().items():
            array[...] = validate_array(state, name, array.shape)

    def update_policy(self, buffer: RolloutBuffer, critic_executor: Executor) -> dict[str, float]:
        """Train on one rollout, copy the new weights to the agent, and return diagnostics.

        Args:
            buffer: A rollout of the current policy.
            critic_executor: Runs the critic's gradient steps. It must have a single thread.
        """
        self.actor.update_normalizer(_flatten_steps(buffer.observations[:-1]))
        rewards = self._reward_normalizer.normalize_rewards(buffer.rewards, buffer.dones)
        samples = self.compute_samples(buffer._replace(rewards=rewards))

        value_loss_futures = []
        for indices in self._draw_minibatches(len(samples.inputs)):
            policy_loss, grad_norm = self.update_actor(samples, indices)
            future = critic_executor.submit(self.update_critic, samples, indices, grad_norm)
            value_loss_futures.append(future)
        self.actor.update_agent()

        ratios = policy_loss.ratios
        unexplained_variance = samples.advantages.var() / (samples.returns.var() or 1)
        return {
            "policy_gradient_loss": policy_loss.value,
            "value_loss": fmean(future.result() for future in value_loss_futures),
            "clip_fraction": float(np.mean(abs(ratios - 1) > self._settings.clip_range)),
            "approx_kl": float(np.mean(ratios - 1 - np.log(ratios + 1e-30))),
            "explained_variance": 1 - float(unexplained_variance),
            "std": float(self.actor.action_std.mean()),
            "learning_rate": self._learning_rate,
        }

    def compute_samples(self, buffer: RolloutBuffer) -> RolloutSamples:
        """Compute the returns, advantages and log probabilities of a rollout, and flatten it."""
        inputs = self.actor.normalize_observations(_flatten_steps(buffer.observations))
        critic_inputs = self._adapter.compute_critic_inputs(inputs)
        values = self._predict_values(critic_inputs).reshape(buffer.observations.shape[:2])

        # Bootstrap truncated episodes: reward += gamma * V(final_observation).
        final_inputs = self.actor.normalize_observations(buffer.final_observations)
        final_values = self._predict_values(self._adapter.compute_critic_inputs(final_inputs))
        rewards = buffer.rewards.copy()
        rewards[buffer.truncated] += self._gamma * final_values

        advantages = compute_gae(rewards, values, buffer.dones, self._gamma, self._gae_lambda)
        return RolloutSamples(
            inputs=inputs[: rewards.size],
            critic_inputs=critic_inputs[: rewards.size],
            actions=_flatten_steps(buffer.actions),
            old_log_probs=compute_log_probs(_flatten_steps(buffer.noise), self.actor.log_std),
            advantages=advantages.astype(np.float32).ravel(),
            returns=(advantages + values[:-1]).astype(np.float32).ravel(),
        )

    def update_actor(self, samples: RolloutSamples, indices: Array) -> tuple[PolicyLoss, float]:
        """Take one gradient step on a minibatch. Return the loss before it, and `grad_norm`."""
        means, backward = self.actor.network.compute_vjp(samples.inputs.take(indices, 0))
        loss = compute_policy_loss(
            means, self.actor.log_std, samples, indices, self._settings.clip_range
        )
        gradients = {**backward(loss.grad_means), LOG_STD_KEY: loss.grad_log_std}
        grad_norm = self.actor.step(gradients, self._learning_rate)
        return loss, grad_norm

    def update_critic(
        self, samples: RolloutSamples, indices: Array, actor_grad_norm: float
    ) -> float:
        """Take one gradient step on a minibatch, and return the loss before it.

        The gradient is clipped together with the actor's, as in Stable-Baselines3. That slows the
        critic, and without it a worm loses its gait late in training.
        """
        values, backward = self.critic.network.compute_vjp(samples.critic_inputs.take(indices, 0))
        loss, grad_values = compute_value_loss(values, samples, indices)
        self.critic.step(backward(grad_values), self._learning_rate, actor_grad_norm)
        return loss

    def _draw_minibatches(self, sample_count: int) -> list[Array]:
        """Return the sample indices of each minibatch of every epoch."""
        minibatches = []
        for _ in range(self._settings.epochs):
            permutation = self._rng.permutation(sample_count)
            minibatches += np.split(permutation, self._settings.minibatches)
        return minibatches

    def _predict_values(self, critic_inputs: Float32Array) -> Float32Array:
        """Evaluate the critic in chunks, so that it takes no more memory than an update does."""
        chunks = np.array_split(critic_inputs, self._settings.minibatches)
        values = [self.critic.network.compute_outputs(chunk) for chunk in chunks]
        return np.concatenate(values, axis=None)


def _flatten_steps(array: Float32Array) -> Float32Array:
    """Reshape (steps, num_envs, size) to (steps * num_envs, size)."""
    return array.reshape(-1, array.shape[-1])
