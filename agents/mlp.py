"""Feed-forward policies, for any env with flat `Box` spaces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import numpy as np

from creaturegym.agents.lesion import LesionSettings
from creaturegym.agents.parametric import (
    InitialSeed,
    NormalizingAgent,
    count_parameters,
    get_flat_sizes,
    make_identity_normalizer,
    normalize_value,
    unflatten_parameters,
)
from creaturegym.core import portable_math
from creaturegym.core.arrays import Array, BoolArray, Float32Array
from creaturegym.core.jit import inline_kernel, kernel
from creaturegym.core.memory import require_memory
from creaturegym.core.portable_math import ZERO, f32
from creaturegym.core.quantity import Quantity
from creaturegym.core.seeding import create_agent_rng
from creaturegym.core.settings import within

BYTES_PER_WEIGHT = 24  # includes the copies made during saving and validation
OUTPUT_GAIN = 0.01  # keeps an untrained policy's actions near zero


@inline_kernel
def _run_layers(
    parameters: Float32Array, layer_sizes: Array, lesion_mask: BoolArray, activations: Float32Array
) -> None:
    """Run one agent's forward pass.

    Args:
        parameters: Each layer's (fan_in, fan_out) weights and then its bias, flattened.
        layer_sizes: The input size, each hidden size, then the action size.
        lesion_mask: One flag per hidden unit, or empty if there is no lesion.
        activations: Shape (sum(layer_sizes),). It starts with the inputs, and each layer's outputs
            are written after them.
    """
    inputs = activations[: layer_sizes[0]]
    remainder = activations[layer_sizes[0] :]
    for layer in range(1, len(layer_sizes)):
        outputs = remainder[: layer_sizes[layer]]
        num_weights = len(inputs) * layer_sizes[layer]
        portable_math.copy(parameters[num_weights : num_weights + len(outputs)], outputs)
        portable_math.accumulate_matvec(
            parameters[:num_weights].reshape(len(inputs), len(outputs)), inputs, outputs
        )
        if layer < len(layer_sizes) - 1:
            for j in range(len(outputs)):
                outputs[j] = portable_math.tanh(outputs[j])
            for j in range(min(len(outputs), len(lesion_mask))):
                outputs[j] = ZERO if lesion_mask[j] else outputs[j]
            lesion_mask = lesion_mask[len(outputs) :]
        inputs = outputs
        remainder = remainder[len(outputs) :]
        parameters = parameters[num_weights + len(outputs) :]


@kernel
def _compute_actions(
    parameters: Float32Array,
    layer_sizes: Array,
    normalizer: Float32Array,
    action_bounds: Float32Array,
    lesion_masks: BoolArray,
    batch_activations: Float32Array,
    observations: Float32Array,
    actions: Float32Array,
) -> None:
    """Normalise each agent's observation, run its network, and clip the output into `actions`.

    `parameters` has one row per agent, or one shared row. `normalizer` has shape (2, input_size),
    and `action_bounds` (2, action_size). The last four arguments have one row per agent.
    """
    for agent_index in range(len(actions)):
        observation = observations[agent_index]
        action = actions[agent_index]
        activations = batch_activations[agent_index]
        for i in range(len(observation)):
            activations[i] = normalize_value(observation[i], normalizer[0, i], normalizer[1, i])
        agent_parameters = parameters[agent_index % len(parameters)]
        _run_layers(agent_parameters, layer_sizes, lesion_masks[agent_index], activations)
        outputs = activations[-len(action) :]
        for j in range(len(action)):
            action[j] = portable_math.clip(outputs[j], action_bounds[0, j], action_bounds[1, j])


class FeedForward(NormalizingAgent):
    """Input normalisation, tanh layers, and a linear layer clipped to the action bounds."""

    observation_limit = 1e30
    hidden_sizes: Sequence[int] = ()

    def setup_model(self) -> None:
        input_size, action_size = get_flat_sizes(self.observation_space, self.action_space)
        layer_sizes = [input_size, *self.hidden_sizes, action_size]
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise(layer_sizes)):
            shapes[f"weight{layer}"] = (fan_in, fan_out)
            shapes[f"bias{layer}"] = (fan_out,)
        self.shapes = shapes
        num_parameters = count_parameters(shapes)
        require_memory(BYTES_PER_WEIGHT * num_parameters, "this mlp", "lower units or layers")
        self.parameters = np.zeros(num_parameters, f32)
        self.normalizer = make_identity_normalizer(input_size)
        self._layer_sizes = np.array(layer_sizes)
        self._action_bounds = np.array([self.action_space.low, self.action_space.high], f32)

    def allocate_state(self, num_agents: int) -> None:
        masked_units = sum(self.hidden_sizes) if self.lesion_masks else 0
        self._activations = np.zeros((num_agents, self._layer_sizes.sum()), f32)
        self._active_lesion = np.zeros((num_agents, masked_units), np.bool_)

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(
            self._parameter_rows,
            self._layer_sizes,
            self.normalizer,
            self._action_bounds,
            self._active_lesion,
            self._activations,
            observations,
            actions,
        )


class Linear(FeedForward):
    """A weighted sum of the normalised observations, for any env. Its initial weights are 0."""

    default_trainer = "cma-es"


@dataclass(frozen=True)
class MlpSettings(LesionSettings):
    layers: Annotated[int, within(0, 16)] = 2
    """The number of hidden layers."""
    units: Annotated[int, within(1, 2048)] = 64
    """The width of each hidden layer."""
    initial_seed: InitialSeed = 0
    """The seed of the initial weights."""


class Mlp(FeedForward):
    """A tanh network on normalised observations, for any env."""

    settings_type = MlpSettings
    default_trainer = "ppo"

    def units(self) -> dict[str, tuple[int, ...]]:
        return {f"layer{index}": (size,) for index, size in enumerate(self.hidden_sizes)}

    def internal_state(self) -> dict[str, Quantity]:
        """Return the activations of each hidden layer."""
        offsets = np.cumsum(self._layer_sizes).tolist()
        return {
            name: Quantity(self._unflatten_batch(self._activations[:, start:stop]), axes=("unit",))
            for name, (start, stop) in zip(self.units(), pairwise(offsets), strict=False)
        }

    def setup_model(self) -> None:
        self.hidden_sizes = [self.settings.units] * self.settings.layers
        super().setup_model()
        rng = create_agent_rng(self.settings.initial_seed)
        arrays = unflatten_parameters(self.parameters, self.shapes)
        for layer in range(self.settings.layers + 1):
            matrix = arrays[f"weight{layer}"]
            gain = math.sqrt(2) if layer < self.settings.layers else OUTPUT_GAIN
            matrix[:] = rng.normal(0, gain / math.sqrt(max(matrix.shape)), matrix.shape)

    def reset_state(self, agent_indices: list[int]) -> None:
        self._active_lesion[agent_indices] = False

    def apply_lesion(self, agent_indices: list[int]) -> None:
        self._active_lesion[agent_indices] = np.concatenate(list(self.lesion_masks.values()))
