"""Base classes for agents whose weights are named views of one flat parameter vector."""

import hashlib
import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Box

from creaturegym.agents.base import BatchAgent
from creaturegym.core import portable_math
from creaturegym.core.arrays import Array, Float32Array, allocate_aligned_zeros
from creaturegym.core.errors import MisfitError
from creaturegym.core.formats import validate_array
from creaturegym.core.jit import inline_kernel
from creaturegym.core.portable_math import TINY, f32
from creaturegym.core.settings import within

Shapes = Mapping[str, tuple[int, ...]]
InitialSeed = Annotated[int, within(0, 2**32)]

MAX_Z_SCORE = 10.0  # standard deviations, beyond which a normalised observation is clipped
MIN_STD = 1e-6  # an element with a lower standard deviation is treated as constant, and not scaled


def count_parameters(shapes: Shapes) -> int:
    """Return the total number of elements in arrays with these `shapes`."""
    return sum(map(math.prod, shapes.values()))


def get_flat_sizes(observation_space: Box, action_space: Box) -> tuple[int, int]:
    """Return `(observation_size, action_size)`. Raise `MisfitError` unless both are 1-D."""
    for space in (observation_space, action_space):
        if not isinstance(space, Box) or len(space.shape) != 1:
            raise MisfitError(
                "observation_space and action_space must be flat Boxes for this agent, "
                f"got {observation_space} and {action_space}"
            )
    return observation_space.shape[0], action_space.shape[0]


def unflatten_parameters(parameters: Any, shapes: Shapes) -> dict[str, Any]:
    """Split a flat NumPy array or torch tensor into named views with these `shapes`."""
    views = {}
    offset = 0
    for name, shape in shapes.items():
        size = math.prod(shape)
        views[name] = parameters[offset : offset + size].reshape(shape)
        offset += size
    return views


def flush_array_to_zero(values: Array) -> Float32Array:
    """Cast to float32, zeroing magnitudes below `TINY`, on which processors would disagree."""
    return np.where(abs(values) < TINY, 0, values).astype(np.float32, order="C")


def pack_simd_blocks(rows: Float32Array, block_size: int) -> Float32Array:
    """Rearrange `rows` so that SIMD instructions run across agents.

    Args:
        rows: Shape (num_agents, row_size). A single shared row gives one block.
        block_size: The number of SIMD lanes in a block.

    Returns:
        An array of shape (num_blocks, row_size, block_size). Spare lanes repeat earlier rows.
    """
    num_rows, row_size = rows.shape
    num_blocks = math.ceil(num_rows / block_size)
    blocks = allocate_aligned_zeros(num_blocks, row_size, block_size)
    blocks[:] = np.resize(rows, (num_blocks, block_size, row_size)).swapaxes(1, 2)
    return blocks


class ParametricAgent(BatchAgent):
    """An `Evolvable` and `Savable` agent. A subclass sets `shapes` and the initial `parameters`."""

    category = "untrained"
    shapes: Shapes
    parameters: Float32Array
    _per_agent_parameters: Float32Array | None = None

    def get_parameters(self) -> Float32Array:
        """Return a copy of the parameters, with shape (num_parameters,)."""
        return self.parameters.copy()

    def set_parameters(self, parameters: Array) -> None:
        """Replace the parameters.

        Args:
            parameters: Shape (num_parameters,). For a vector env, the shape may instead be
                (num_envs, num_parameters), which gives each env different parameters.
        """
        num_envs = self.batch_shape.num_envs
        shape: tuple[int, ...] = (count_parameters(self.shapes),)
        if num_envs and np.ndim(parameters) == 2:
            shape = (num_envs, *shape)
        validated = validate_array({"parameters": parameters}, "parameters", shape)
        values = flush_array_to_zero(validated)
        if values.ndim == 2:
            self.parameters = values[0]
            self._per_agent_parameters = values.repeat(self.batch_shape.agents_per_env or 1, axis=0)
        else:
            self.parameters = values
            self._per_agent_parameters = None
        self.arrange_weights()

    def arrays(self) -> dict[str, Array]:
        """Return a copy of the parameters as named arrays."""
        return unflatten_parameters(self.get_parameters(), self.shapes)

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Load the output of `arrays`."""
        parts = [validate_array(arrays, name, shape).ravel() for name, shape in self.shapes.items()]
        self.set_parameters(np.concatenate(parts))

    def arrange_weights(self) -> None:
        """Convert `_parameter_rows` to the kernel's layout. Called whenever they change."""

    @property
    def _parameter_rows(self) -> Float32Array:
        """The parameters with shape (num_agents, num_parameters), or one row if they are shared."""
        if self._per_agent_parameters is None:
            return self.parameters[None]
        return self._per_agent_parameters

    def _rebuild_state(self) -> None:
        self._per_agent_parameters = None
        super()._rebuild_state()
        self.arrange_weights()


@inline_kernel
def normalize_value(value: f32, mean: f32, scale: f32) -> f32:
    """Return the z-score `(value - mean) * scale`, clipped to `MAX_Z_SCORE` in magnitude."""
    z_score = (portable_math.flush_to_zero(value) - mean) * scale
    return portable_math.flush_to_zero(
        portable_math.clip(z_score, f32(-MAX_Z_SCORE), f32(MAX_Z_SCORE))
    )


def make_identity_normalizer(input_size: int) -> Float32Array:
    """Return a normalizer of shape (2, input_size) with mean 0 and scale 1."""
    return np.array([np.zeros(input_size), np.ones(input_size)], f32)


class NormalizingAgent(ParametricAgent):
    """An agent that normalises its observations. A subclass sets the initial `normalizer`.

    The normalizer is saved with the weights, but is not part of the parameter vector.
    """

    # Shape (2, input_size): the mean, then 1 / std. It is (2, 0) if normalisation is disabled.
    normalizer: Float32Array

    def __init__(self, observation_space: Box, action_space: Box, /, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self._initial_digest = self._hash_parameters()

    @property
    def has_initial_weights(self) -> bool:
        """Whether the weights equal the constructor's, even if they were loaded from a file."""
        return self._hash_parameters() == self._initial_digest

    @property
    def needs_normalizer(self) -> bool:
        """Whether the normalizer should be fitted. Modified weights depend on the current one."""
        identity = make_identity_normalizer(self.normalizer.shape[1])
        is_unfitted = np.array_equal(self.normalizer, identity)
        return bool(self.normalizer.size) and is_unfitted and self.has_initial_weights

    def fit_normalizer(self, observations: Array) -> None:
        """Fit the normalizer to `observations` of shape (num_samples, input_size)."""
        mean = observations.mean(axis=0, dtype=np.float64)
        std = observations.std(axis=0, dtype=np.float64)
        scale = 1 / np.where(std < MIN_STD, 1, std)
        self.normalizer = flush_array_to_zero(np.array([mean, scale]))

    def arrays(self) -> dict[str, Array]:
        arrays = super().arrays()
        if self.normalizer.size:
            arrays["normaliser"] = self.normalizer.copy()
        return arrays

    def restore(self, arrays: Mapping[str, Array]) -> None:
        # The normalizer is assigned last, so that an invalid array leaves the agent unchanged.
        normalizer = self.normalizer
        if normalizer.size:
            normalizer = flush_array_to_zero(validate_array(arrays, "normaliser", normalizer.shape))
        super().restore(arrays)
        self.normalizer = normalizer

    def _hash_parameters(self) -> bytes:
        return hashlib.sha256(flush_array_to_zero(self.parameters).data).digest()
