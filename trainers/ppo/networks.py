"""The actor and the critic, a NumPy MLP with backpropagation, and the adapter for `mlp`."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np

from creaturegym.agents.mlp import Mlp
from creaturegym.agents.parametric import NormalizingAgent, Shapes, flush_array_to_zero
from creaturegym.core import portable_math
from creaturegym.core.arrays import Array, BoolArray, Float32Array
from creaturegym.core.jit import nogil_kernel
from creaturegym.layouts.mirror import Mirror
from creaturegym.rollouts.env_utils import Env
from creaturegym.trainers.ppo.interface import LOG_STD_KEY, Adapter, Backward, PpoSettings, Weights
from creaturegym.trainers.ppo.normalization import RunningMeanStd, clip_z_scores
from creaturegym.trainers.ppo.optimizer import Adam
from creaturegym.trainers.ppo.symmetry import build_parameter_mirror, get_env_mirrors

CRITIC_HIDDEN_SIZES = (64, 64)
LOG_STD_INIT = -0.7  # for `mlp`: a standard deviation of 0.5


@nogil_kernel
def _add_bias(activations: Float32Array, bias: Float32Array, apply_tanh: bool) -> None:
    """Add `bias` (units,) to `activations` (batch_size, units) in place, then optionally tanh."""
    for row in range(len(activations)):
        for unit in range(len(bias)):
            activations[row, unit] += bias[unit]
    if apply_tanh:
        flat = activations.reshape(activations.size)
        for i in range(len(flat)):
            flat[i] = portable_math.tanh(flat[i])


@nogil_kernel
def _backpropagate_tanh(gradients: Float32Array, outputs: Float32Array) -> None:
    """Multiply the flat `gradients` in place by the derivative of tanh, given its `outputs`."""
    for i in range(len(gradients)):
        gradients[i] *= portable_math.ONE - outputs[i] * outputs[i]


class MlpNetwork:
    """A `Network` with tanh hidden layers and a linear output layer.

    Args:
        weights: `weight0`, `bias0`, `weight1` and so on. They are read at every call, not copied.
        silent_masks: For each hidden layer, the units that are held at zero. It may be empty.
    """

    def __init__(self, weights: Weights, silent_masks: Sequence[BoolArray] = ()) -> None:
        self._silent_masks = silent_masks
        layer_count = sum(name.startswith("weight") for name in weights)
        self._layers = [
            (weights[f"weight{layer}"], weights[f"bias{layer}"]) for layer in range(layer_count)
        ]

    def compute_outputs(self, inputs: Float32Array) -> Float32Array:
        return self._forward(inputs)[-1]

    def compute_vjp(self, inputs: Float32Array) -> tuple[Float32Array, Backward]:
        activations = self._forward(inputs)
        return activations[-1], partial(self._backward, activations)

    def _forward(self, inputs: Float32Array) -> list[Float32Array]:
        """Return `inputs`, followed by each layer's outputs."""
        activations = [inputs]
        for layer, (matrix, bias) in enumerate(self._layers):
            outputs = np.dot(activations[-1], matrix)
            is_hidden = layer < len(self._layers) - 1
            _add_bias(outputs, bias, is_hidden)
            self._zero_silent_units(outputs, layer)
            activations.append(outputs)
        return activations

    def _backward(self, activations: list[Float32Array], grad_outputs: Float32Array) -> Weights:
        """Return each weight array's gradient, given the result of `_forward`."""
        gradients = {}
        ones = np.ones(len(grad_outputs), np.float32)
        for layer in reversed(range(len(self._layers))):
            gradients[f"weight{layer}"] = np.dot(activations[layer].T, grad_outputs)
            gradients[f"bias{layer}"] = np.dot(ones, grad_outputs)  # much faster than `sum`
            if layer > 0:
                matrix, _ = self._layers[layer]
                grad_outputs = np.dot(grad_outputs, matrix.T)
                _backpropagate_tanh(grad_outputs.ravel(), activations[layer].ravel())
                self._zero_silent_units(grad_outputs, layer - 1)
        return gradients

    def _zero_silent_units(self, values: Float32Array, layer: int) -> None:
        """Zero the columns of `values` (batch_size, units) of the silent units of `layer`."""
        if layer < len(self._silent_masks):
            values[:, self._silent_masks[layer]] = 0


class Actor(Adam):
    """The adapter's agent as a Gaussian policy. `weights` is its parameters, then `log_std`.

    Only this class copies weights between the agent and the network.
    """

    def __init__(self, adapter: Adapter) -> None:
        agent = adapter.agent
        observation_mirror, parameter_mirror = adapter.mirrors or (None, None)
        log_std = adapter.get_initial_log_std()
        shapes = {**agent.shapes, LOG_STD_KEY: log_std.shape}
        weights = np.concatenate([agent.get_parameters(), log_std], dtype=np.float32)
        super().__init__(shapes, weights, adapter.learning_rate_scales, parameter_mirror)
        self.log_std = self.arrays[LOG_STD_KEY]
        self.network = adapter.build_network({name: self.arrays[name] for name in agent.shapes})
        # None unless this run fits the agent's normaliser.
        self.observation_rms: RunningMeanStd | None = None
        self._agent = agent
        self._observation_mirror = observation_mirror
        # The same agent, if it normalises its observations.
        self._normalizing_agent: NormalizingAgent | None = None
        if isinstance(agent, NormalizingAgent) and agent.normalizer.size:
            self._normalizing_agent = agent
            # Trained weights depend on their normaliser, so only an untrained agent's is fitted.
            self.set_normalizer_fitting(agent.needs_normalizer and adapter.settings.is_learning)

    @property
    def action_std(self) -> Float32Array:
        """The standard deviation of the action noise, shape (action_size,)."""
        return np.exp(self.log_std)

    def compute_means(self, observations: Float32Array) -> Float32Array:
        """Return the action means (batch_size, action_size) for a batch of observations."""
        return self.network.compute_outputs(self.normalize_observations(observations))

    def normalize_observations(self, observations: Float32Array) -> Float32Array:
        """Apply the agent's normaliser, if any, to `observations` (batch_size, input_size)."""
        if self._normalizing_agent is None:
            return observations
        mean, scale = self._normalizing_agent.normalizer
        return clip_z_scores((observations - mean) * scale)

    def set_normalizer_fitting(self, is_enabled: bool) -> None:
        """Start new observation statistics, or make `update_normalizer` do nothing."""
        self.observation_rms = None
        if is_enabled and self._normalizing_agent is not None:
            input_size = self._normalizing_agent.normalizer.shape[1]
            self.observation_rms = RunningMeanStd(input_size, self._observation_mirror)

    def update_normalizer(self, observations: Float32Array) -> None:
        """Add `observations` (batch_size, input_size) to the statistics of the normaliser."""
        if self.observation_rms and self._normalizing_agent is not None:
            self.observation_rms.update(observations)
            mean_and_scale = self.observation_rms.mean_and_scale
            self._normalizing_agent.normalizer = flush_array_to_zero(mean_and_scale)

    def update_agent(self) -> None:
        """Copy the network's current weights to the agent."""
        self._agent.set_parameters(self.weights[: -len(self.log_std)])


class Critic(Adam):
    """The value function. With `input_mirror`, a state and its mirror image have the same value."""

    def __init__(
        self, input_size: int, rng: np.random.Generator, input_mirror: Mirror | None
    ) -> None:
        arrays = {}
        for layer, shape in enumerate(pairwise([input_size, *CRITIC_HIDDEN_SIZES, 1])):
            gain = math.sqrt(2) if layer < len(CRITIC_HIDDEN_SIZES) else 1
            arrays[f"weight{layer}"] = gain * _draw_orthogonal_matrix(shape, rng)
            arrays[f"bias{layer}"] = np.zeros(shape[1])
        shapes: Shapes = {name: array.shape for name, array in arrays.items()}
        weights = np.concatenate(list(arrays.values()), axis=None)
        mirror = None
        if input_mirror:
            mirror = build_parameter_mirror(input_mirror, CRITIC_HIDDEN_SIZES, Mirror.from_signs(1))
        super().__init__(shapes, weights, {}, mirror)
        self.network = MlpNetwork(self.arrays)


def _draw_orthogonal_matrix(shape: tuple[int, int], rng: np.random.Generator) -> Array:
    left, _, right = np.linalg.svd(rng.standard_normal(shape), full_matrices=False)
    matrix: Array = left @ right
    return matrix


class MlpAdapter(Adapter[Mlp]):
    """Trains `mlp` with NumPy, so that it does not need torch."""

    default_hyperparameters: ClassVar = {"learning_rate": 1e-3, "gamma": 0.99, "gae_lambda": 0.95}

    def __init__(self, agent: Mlp, env: Env, settings: PpoSettings) -> None:
        super().__init__(agent, env, settings)
        if settings.symmetric and settings.is_learning:
            observation_mirror, action_mirror = get_env_mirrors(env)
            parameter_mirror = build_parameter_mirror(
                observation_mirror, agent.hidden_sizes, action_mirror
            )
            log_std_mirror = action_mirror._replace(signs=abs(action_mirror.signs))
            self.mirrors = observation_mirror, Mirror.concatenate(parameter_mirror, log_std_mirror)

    def get_initial_log_std(self) -> Array:
        return np.full(self.agent.action_space.shape, LOG_STD_INIT)

    def build_network(self, weights: Weights) -> MlpNetwork:
        return MlpNetwork(weights, list(self.agent.lesion_masks.values()))
