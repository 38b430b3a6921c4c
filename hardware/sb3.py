"""Converts a Stable-Baselines3 `MlpPolicy` and its `VecNormalize` to the board's arithmetic."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from creaturegym.agents.parametric import flush_array_to_zero
from creaturegym.agents.sb3 import Sb3Agent
from creaturegym.agents.sb3_wrappers import FrozenNormalizer
from creaturegym.core import portable_math
from creaturegym.core.arrays import Float32Array
from creaturegym.core.errors import InputError
from creaturegym.core.portable_math import f32
from creaturegym.layouts import being0 as slot

NO_CLIP_LIMIT = f32(1e30)


@dataclass
class ConvertedPolicy:
    """The host's reference implementation of the firmware's `sb3` kind, for `board check`."""

    normalizer: Float32Array
    """Shape (3, 12): the mean, its float32 rounding error, and 1 / standard deviation."""
    clip_limit: f32
    """The maximum magnitude of a normalized observation, in standard deviations."""
    layers: list[Float32Array]
    """Each has shape (1 + input_size, output_size), with the biases in row 0."""
    use_relu: bool
    """Whether the hidden activation is ReLU. Otherwise it is tanh."""
    squash_output: bool
    """Whether tanh is applied to the output. Otherwise it is clipped to [-1, 1]."""

    def reset(self, seed: int | None = None) -> None:
        pass

    def act(self, observation: ArrayLike) -> Float32Array:
        mean, mean_remainder, scale = self.normalizer
        inputs = flush_array_to_zero(np.asarray(observation, f32))
        z_scores = (inputs - mean - mean_remainder) * scale
        activations = flush_array_to_zero(z_scores.clip(-self.clip_limit, self.clip_limit))
        for layer in self.layers[:-1]:
            sums = _apply_affine(layer, activations)
            activations = flush_array_to_zero(sums.clip(0)) if self.use_relu else _tanh(sums)
        outputs = _apply_affine(self.layers[-1], activations)
        return _tanh(outputs) if self.squash_output else outputs.clip(-1, 1)


def _apply_affine(layer: Float32Array, inputs: Float32Array) -> Float32Array:
    sums: Float32Array = layer[0].copy()
    portable_math.accumulate_matvec(layer[1:], inputs, sums)
    return sums


def _tanh(values: Float32Array) -> Float32Array:
    return np.array([portable_math.tanh(value) for value in values], f32)


def _get_actor_modules(policy: Any) -> tuple[list[Any], bool]:
    """Return the torch modules of the deterministic actor, and whether tanh follows them."""
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.sac.policies import SACPolicy
    from stable_baselines3.td3.policies import TD3Policy

    if type(policy) is ActorCriticPolicy:
        hidden = policy.mlp_extractor.policy_net
        return [policy.pi_features_extractor, hidden, policy.action_net], policy.squash_output
    if type(policy) is SACPolicy:
        return [policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu], True
    if type(policy) is TD3Policy:
        return [policy.actor.features_extractor, policy.actor.mu[:-1]], True
    raise InputError(
        "the board supports the MlpPolicy of PPO, A2C, TRPO, SAC, TD3 or DDPG, "
        f"got {type(policy).__name__}"
    )


def _convert_normalizer(agent: Sb3Agent) -> tuple[Float32Array, f32]:
    """Return the `normalizer` and `clip_limit` of a `ConvertedPolicy`."""
    match agent.stages:
        case []:
            mean = np.zeros(slot.OBSERVATION_SIZE)
            scale = np.ones(slot.OBSERVATION_SIZE)
            clip_limit = NO_CLIP_LIMIT
        case [FrozenNormalizer() as stage]:
            mean = stage.obs_rms.mean
            scale = 1 / np.sqrt(stage.obs_rms.var + stage.epsilon)
            clip_limit = f32(min(stage.clip_obs, NO_CLIP_LIMIT))
        case _:
            raise InputError("the board supports at most one VecNormalize, and no VecFrameStack")
    mean_remainder = mean - flush_array_to_zero(mean)
    return flush_array_to_zero(np.array([mean, mean_remainder, scale])), clip_limit


def convert_sb3_agent(agent: Sb3Agent) -> ConvertedPolicy:
    """Convert the deterministic policy of a model for being.0.

    Args:
        agent: The result of `make_agent` for a model, or for `sb3:model.zip+vecnormalize.pkl`.

    Raises:
        InputError: If the firmware does not support the policy's architecture or wrappers.
    """
    from stable_baselines3.common.torch_layers import FlattenExtractor
    from torch import nn

    actor_modules, squash_output = _get_actor_modules(agent.model)
    modules: list[nn.Module] = []
    for module in actor_modules:
        if type(module) is nn.Sequential:
            modules.extend(module)
        else:
            modules.append(module)
    module_types = [type(module) for module in modules]
    activation = nn.ReLU if nn.ReLU in module_types else nn.Tanh
    hidden_types = [nn.Linear, activation] * (len(modules) // 2 - 1)
    if module_types != [FlattenExtractor, *hidden_types, nn.Linear]:
        names = ", ".join(module_type.__name__ for module_type in module_types)
        raise InputError(
            f"the board supports Linear layers with Tanh or ReLU between them, got {names}"
        )
    layers = []
    for module in modules:
        if isinstance(module, nn.Linear):
            matrix = np.vstack([module.bias.detach().numpy(), module.weight.detach().numpy().T])
            layers.append(flush_array_to_zero(matrix))
    normalizer, clip_limit = _convert_normalizer(agent)
    return ConvertedPolicy(normalizer, clip_limit, layers, activation is nn.ReLU, squash_output)
