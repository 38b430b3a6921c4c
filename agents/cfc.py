"""A small CfC network in which every weight is trainable."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from creaturegym.agents.cfc_cell import accumulate_block_matvec, step_cell_block
from creaturegym.agents.lesion import LesionSettings
from creaturegym.agents.parametric import (
    InitialSeed,
    NormalizingAgent,
    count_parameters,
    get_flat_sizes,
    make_identity_normalizer,
    normalize_value,
    pack_simd_blocks,
    unflatten_parameters,
)
from creaturegym.core import portable_math
from creaturegym.core.arrays import (
    BoolArray,
    Float32Array,
    allocate_aligned_zeros,
    flatten_simd_blocks,
)
from creaturegym.core.jit import kernel
from creaturegym.core.portable_math import HALF, ONE, ZERO, f32
from creaturegym.core.quantity import Quantity
from creaturegym.core.seeding import create_agent_rng
from creaturegym.core.settings import within

MAX_BLOCK_SIZE = 32  # SIMD lanes
# A larger network fills the SIMD registers by itself, and a block of them would not fit in cache.
MAX_PARAMETERS_FOR_BLOCKS = 4096


@kernel
def _compute_actions(
    weights: Float32Array,
    states: Float32Array,
    lesion_mask: BoolArray,
    work_buffer: Float32Array,
    backbone_units: int,
    normalizer: Float32Array,
    action_bounds: Float32Array,
    observations: Float32Array,
    actions: Float32Array,
) -> None:
    """Step every agent's cell, and write its readout to `actions`.

    Args:
        weights: Shape (num_blocks or 1, num_parameters, block_size).
        states: Shape (num_blocks, units, block_size), updated in place.
        lesion_mask: Shape (num_blocks, units, block_size), with 0 units if there is no lesion.
        work_buffer: Space for one block's inputs, outputs and cell buffer.
        backbone_units: The width of the backbone layer.
        normalizer: Shape (2, input_size), or (2, 0) to skip normalisation.
        action_bounds: Shape (2, action_size): low, then high.
        observations: Shape (num_agents, input_size).
        actions: The output, of shape (num_agents, action_size).
    """
    num_agents, input_size = observations.shape
    action_size = actions.shape[1]
    _, units, block_size = states.shape
    heads_offset = (1 + input_size + units) * backbone_units
    readout_offset = heads_offset + (1 + backbone_units) * 3 * units
    inputs = work_buffer[: input_size * block_size]
    remainder = work_buffer[input_size * block_size :]
    outputs = remainder[: action_size * block_size]
    cell_buffer = remainder[action_size * block_size :]
    for block in range(len(states)):
        block_weights = weights[block % len(weights)]
        state = states[block].reshape(units * block_size)
        backbone = block_weights[:heads_offset].reshape(
            1 + input_size + units, backbone_units * block_size
        )
        heads = block_weights[heads_offset:readout_offset].reshape(
            1 + backbone_units, 3 * units * block_size
        )
        readout = block_weights[readout_offset:].reshape(1 + units, action_size * block_size)
        start = block * block_size
        num_lanes = min(block_size, num_agents - start)

        for i in range(input_size):
            column = observations[start:, i]
            row = inputs[i * block_size :]
            for lane in range(num_lanes):
                row[lane] = column[lane]
        for i in range(normalizer.shape[1]):
            row = inputs[i * block_size :]
            mean = normalizer[0, i]
            scale = normalizer[1, i]
            for lane in range(num_lanes):
                row[lane] = normalize_value(row[lane], mean, scale)

        step_cell_block((backbone, heads, state, cell_buffer), inputs, block_size)
        for unit in range(lesion_mask.shape[1]):
            for lane in range(num_lanes):
                if lesion_mask[block, unit, lane]:
                    states[block, unit, lane] = ZERO

        portable_math.copy(readout[0], outputs)
        accumulate_block_matvec(readout[1:], state, outputs, block_size)
        for j in range(len(outputs)):
            outputs[j] = HALF * (ONE + portable_math.tanh(outputs[j]))
        for j in range(action_size):
            column = actions[start:, j]
            row = outputs[j * block_size :]
            for lane in range(num_lanes):
                low = action_bounds[0, j]
                column[lane] = low + row[lane] * (action_bounds[1, j] - low)


@dataclass(frozen=True)
class CfcSettings(LesionSettings):
    units: Annotated[int, within(1, 1024)] = 8
    """The size of the recurrent state."""
    backbone_units: Annotated[int, within(1, 1024)] = 8
    """The width of the backbone layer, which takes the inputs and the state."""
    initial_seed: InitialSeed = 0
    """The seed of the initial weights."""
    normalise: bool = False
    """Whether to normalise observations, as `mlp` does. It helps if their scales differ."""


class Cfc(NormalizingAgent):
    """A small, fully trainable CfC cell with a tanh readout, for any env."""

    settings_type = CfcSettings
    default_trainer = "cma-es"

    def units(self) -> dict[str, tuple[int, ...]]:
        return {"units": (self.settings.units,)}

    def internal_state(self) -> dict[str, Quantity]:
        """Return the recurrent state."""
        rows = flatten_simd_blocks(self._states, self.batch_shape.num_agents)
        return {"units": Quantity(self._unflatten_batch(rows), axes=("unit",))}

    def setup_model(self) -> None:
        input_size, action_size = get_flat_sizes(self.observation_space, self.action_space)
        units = self.settings.units
        backbone_units = self.settings.backbone_units
        # As in `Cell`, each matrix has a bias row and then one row per input.
        self.shapes = {
            "backbone": (1 + input_size + units, backbone_units),
            "heads": (1 + backbone_units, 3 * units),
            "readout": (1 + units, action_size),
        }
        self.parameters = np.zeros(count_parameters(self.shapes), f32)
        rng = create_agent_rng(self.settings.initial_seed)
        for matrix in unflatten_parameters(self.parameters, self.shapes).values():
            matrix[1:] = rng.normal(0, 1 / math.sqrt(len(matrix)), matrix[1:].shape)
        self.normalizer = make_identity_normalizer(input_size if self.settings.normalise else 0)
        self._action_bounds = np.array([self.action_space.low, self.action_space.high], f32)
        self._work_size_per_lane = 2 * input_size + action_size + 3 * units + backbone_units

    def allocate_state(self, num_agents: int) -> None:
        block_size = 1
        if num_agents > 2 and len(self.parameters) <= MAX_PARAMETERS_FOR_BLOCKS:
            block_size = min(MAX_BLOCK_SIZE, 16 * math.ceil(num_agents / 16))
        num_blocks = math.ceil(num_agents / block_size)
        masked_units = self.settings.units if self.lesion_masks else 0
        self._block_size = block_size
        self._states = allocate_aligned_zeros(num_blocks, self.settings.units, block_size)
        self._active_lesion = np.zeros((num_blocks, masked_units, block_size), np.bool_)
        self._work_buffer = allocate_aligned_zeros(self._work_size_per_lane * block_size)

    def reset_state(self, agent_indices: list[int]) -> None:
        blocks, lanes = np.divmod(np.array(agent_indices, int), self._block_size)
        self._states[blocks, :, lanes] = 0
        self._active_lesion[blocks, :, lanes] = False

    def apply_lesion(self, agent_indices: list[int]) -> None:
        blocks, lanes = np.divmod(np.array(agent_indices, int), self._block_size)
        self._active_lesion[blocks, :, lanes] = self.lesion_masks["units"]
        self._states[self._active_lesion] = 0

    def arrange_weights(self) -> None:
        self._weights = pack_simd_blocks(self._parameter_rows, self._block_size)

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(
            self._weights,
            self._states,
            self._active_lesion,
            self._work_buffer,
            self.settings.backbone_units,
            self.normalizer,
            self._action_bounds,
            observations,
            actions,
        )
