"""The neural cellular automaton: one small network, applied at every cell of an 8×8 grid.

hidden = tanh(gain · conv1(state, sensors))   3×3, zero-padded, 4 + sensor channels → 16
state  = clip(conv2(hidden), -1, 1)           1×1, 16 → 4 channels
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from creaturegym.agents.fly.sensors import (
    CUED_CHANNELS,
    GRID_SIZE,
    MOTOR_COLUMNS,
    MOTOR_ROWS,
    PROPRIOCEPTIVE_CHANNELS,
    build_sensor_map,
    write_sensor_grid,
)
from creaturegym.agents.lesion import LesionSettings
from creaturegym.agents.parametric import ParametricAgent, Shapes, count_parameters
from creaturegym.core import portable_math
from creaturegym.core.arrays import Array, Float32Array, allocate_aligned_zeros
from creaturegym.core.errors import MisfitError
from creaturegym.core.jit import kernel
from creaturegym.core.portable_math import ONE, ZERO, f32
from creaturegym.core.quantity import Quantity
from creaturegym.core.settings import within
from creaturegym.layouts import fly as layout
from creaturegym.layouts.parts import names_in

CHANNELS = 4
HIDDEN_SIZE = 16
NUM_CELLS = GRID_SIZE * GRID_SIZE
NUM_TAPS = 9  # of the 3×3 convolution
GRID_SHAPE = (CHANNELS, GRID_SIZE, GRID_SIZE)
RESET_NOISE = 0.1


def get_parameter_shapes(num_sensor_channels: int) -> Shapes:
    """Return the weight shapes in the order of the flat parameter vector.

    conv1 is a cross-correlation, as in torch.
    """
    return {
        "conv1_w": (HIDDEN_SIZE, CHANNELS + num_sensor_channels, 3, 3),
        "conv1_b": (HIDDEN_SIZE,),
        "conv2_w": (CHANNELS, HIDDEN_SIZE),
        "conv2_b": (CHANNELS,),
    }


OPEN_LOOP_SHAPES = get_parameter_shapes(0)


def get_motor_outputs(grids: Any) -> Any:
    """Return channel 0 of the top-left 7×6 cells, row by row: (..., 4, 8, 8) -> (..., 42).

    `grids` is a numpy array or a torch tensor.
    """
    block = grids[..., 0, :MOTOR_ROWS, :MOTOR_COLUMNS]
    return block.reshape(*block.shape[:-2], layout.ACTION_SIZE)


def sample_grids(rng: np.random.Generator, *batch_shape: int) -> Float32Array:
    """Sample initial grids of shape (*batch_shape, 4, 8, 8)."""
    return rng.uniform(-RESET_NOISE, RESET_NOISE, (*batch_shape, *GRID_SHAPE)).astype(f32)


@kernel
def _apply_linear(
    weights: Float32Array, bias: f32, inputs: Float32Array, sums: Float32Array
) -> None:
    """Set `sums` (64,) to `bias` plus `weights` (n,) times `inputs` (n, 64)."""
    for cell in range(NUM_CELLS):
        sums[cell] = bias
    portable_math.accumulate_matvec(inputs, weights, sums)


@kernel
def _gather_patches(planes: Float32Array, patches: Float32Array) -> None:
    """Unfold `planes` (n, 8, 8) into `patches` (9 n, 64). Padding entries are left at zero."""
    for tap in range(NUM_TAPS * len(planes)):
        channel = tap // NUM_TAPS
        dy = tap // 3 % 3 - 1
        dx = tap % 3 - 1
        for row in range(max(0, -dy), min(GRID_SIZE, GRID_SIZE - dy)):
            for column in range(max(0, -dx), min(GRID_SIZE, GRID_SIZE - dx)):
                patches[tap, row * GRID_SIZE + column] = planes[channel, row + dy, column + dx]


@kernel
def step_grid(
    parameters: Float32Array,
    gain: float,
    grid: Float32Array,
    sensor_grid: Float32Array,
    workspace: Float32Array,
) -> None:
    """Apply one update of the automaton to `grid`, in place.

    Args:
        parameters: The flat parameter vector.
        gain: The factor on conv1's output.
        grid: Shape (4, 8, 8).
        sensor_grid: Shape (num_sensor_channels, 8, 8).
        workspace: Rows of 64 cells: conv1's input patches, the hidden units, and one accumulator.
    """
    num_inputs = NUM_TAPS * (CHANNELS + len(sensor_grid))
    patches = workspace[:num_inputs]
    hidden = workspace[num_inputs:-1]
    sums = workspace[-1]
    conv1_biases = parameters[HIDDEN_SIZE * num_inputs :]
    conv2_weights = conv1_biases[HIDDEN_SIZE:]
    conv2_biases = parameters[-CHANNELS:]
    _gather_patches(grid, patches)
    _gather_patches(sensor_grid, patches[NUM_TAPS * CHANNELS :])
    for unit in range(HIDDEN_SIZE):
        weights = parameters[unit * num_inputs : (unit + 1) * num_inputs]
        _apply_linear(weights, conv1_biases[unit], patches, sums)
        for cell in range(NUM_CELLS):
            hidden[unit, cell] = portable_math.tanh(f32(gain) * sums[cell])
    for channel in range(CHANNELS):
        start = channel * HIDDEN_SIZE
        _apply_linear(
            conv2_weights[start : start + HIDDEN_SIZE], conv2_biases[channel], hidden, sums
        )
        for cell in range(NUM_CELLS):
            # Replace NaN, which weights near the float32 limit can produce, with zero.
            value = sums[cell] if sums[cell] == sums[cell] else ZERO
            grid[channel, cell // GRID_SIZE, cell % GRID_SIZE] = portable_math.clip(
                value, -ONE, ONE
            )


@kernel
def _compute_actions(
    parameters: Float32Array,
    gain: float,
    grids: Float32Array,
    sensor_map: tuple[Array, Float32Array],
    sensor_grid: Float32Array,
    workspace: Float32Array,
    observations: Float32Array,
    actions: Float32Array,
) -> None:
    """Step each agent's grid, and fill `actions` (num_agents, 42). `parameters`' rows repeat."""
    for agent_index in range(len(actions)):
        grid = grids[agent_index]
        write_sensor_grid(observations[agent_index], sensor_map[0], sensor_map[1], sensor_grid)
        step_grid(parameters[agent_index % len(parameters)], gain, grid, sensor_grid, workspace)
        for joint in range(layout.ACTION_SIZE):
            actions[agent_index, joint] = grid[0, joint // MOTOR_COLUMNS, joint % MOTOR_COLUMNS]


@dataclass(frozen=True)
class AutomatonSettings(LesionSettings):
    """The settings of the `nca` agent."""

    gain: Annotated[float, within(0, 1000)] = 1.0
    """The factor on the first layer's sums, before their tanh."""
    proprioception: bool = False
    """Whether it observes joint angles and foot contacts, as it always does in a task with cues."""


class Automaton(ParametricAgent):
    """The paper's cellular automaton: 660 weights, or 1236 with cues. All zeros until trained."""

    settings_type = AutomatonSettings
    observation_parts = layout.OBSERVATION[:1]  # the joint angles; other parts are found by name
    observation_limit = 1e30

    def setup_model(self) -> None:
        parts = names_in(self.observation_space)
        if not parts.keys() >= {"joint_angles", "foot_contacts"}:
            raise MisfitError(
                "the automaton needs the observation parts 'joint_angles' and 'foot_contacts', "
                f"got {list(parts)}"
            )
        self.has_cues = "cues" in parts
        self._sensor_map = build_sensor_map(parts)
        self.default_trainer = "steering" if self.has_cues else "pattern"
        if self.has_cues:
            self._set_sensor_channels(CUED_CHANNELS)
        elif self.settings.proprioception:
            self._set_sensor_channels(PROPRIOCEPTIVE_CHANNELS)
        else:
            self._set_sensor_channels(0)

    @property
    def grid(self) -> Float32Array:
        """The state of every cell, by channel, row and column. A batch has a grid for each env."""
        return self._grids.reshape(*self.batch_shape.shape, *GRID_SHAPE)

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(
            self._parameter_rows,
            self.settings.gain,
            self._grids,
            self._sensor_map,
            self._sensor_grid,
            self._workspace,
            observations,
            actions,
        )
        if self.lesion_masks:
            self._grids[self._silenced_cells] = 0
            actions[:] = get_motor_outputs(self._grids)

    def units(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes of `grid` (channel, row, column) and `cells` (all channels of each)."""
        return {"grid": GRID_SHAPE, "cells": (GRID_SIZE, GRID_SIZE)}

    def internal_state(self) -> dict[str, Quantity]:
        return {"grid": Quantity(self.grid, axes=("channel", "row", "column"))}

    def step_grid(self, grid: Float32Array) -> None:
        """Update any float32 `grid` (4, 8, 8) in place, under the most recent sensor input."""
        if grid.shape != GRID_SHAPE:
            raise ValueError(f"grid must have shape {GRID_SHAPE}, got {grid.shape}")
        step_grid(self.parameters, self.settings.gain, grid, self._sensor_grid, self._workspace)

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Load the weights. Sensor channels missing from `arrays` get zeros, which are inert."""
        weights = np.asarray(arrays.get("conv1_w", ()))
        if weights.ndim == 4 and weights.shape[1] >= CHANNELS and weights.dtype.kind in "fiu":
            arrays = {**arrays, "conv1_w": self._match_sensor_channels(weights)}
        super().restore(arrays)

    def _match_sensor_channels(self, conv1_weights: Array) -> Array:
        """Enlarge this agent, or zero-pad `conv1_weights`, so that their channel counts match."""
        num_channels = conv1_weights.shape[1] - CHANNELS
        max_channels = CUED_CHANNELS if self.has_cues else PROPRIOCEPTIVE_CHANNELS
        if num_channels > max_channels:
            description = "joint angles, foot contacts and two cues" if self.has_cues else "no cues"
            raise MisfitError(
                f"'conv1_w' has {num_channels} sensor channels, but this task feeds {max_channels} "
                f"({description})"
            )
        if num_channels > len(self._sensor_grid):
            self._set_sensor_channels(max_channels)
            self._rebuild_state()
        num_missing = len(self._sensor_grid) - num_channels
        return np.pad(conv1_weights, ((0, 0), (0, num_missing), (0, 0), (0, 0)))

    def _set_sensor_channels(self, num_channels: int) -> None:
        """Allocate zeroed parameters and buffers for `num_channels` sensor channels."""
        self.shapes = get_parameter_shapes(num_channels)
        self.parameters = np.zeros(count_parameters(self.shapes), f32)
        self._sensor_grid = np.zeros((num_channels, GRID_SIZE, GRID_SIZE), f32)
        num_rows = NUM_TAPS * (CHANNELS + num_channels) + HIDDEN_SIZE + 1
        self._workspace = allocate_aligned_zeros(num_rows, NUM_CELLS)
        self.reads_observation = num_channels > 0

    def allocate_state(self, num_agents: int) -> None:
        self._grids = np.zeros((num_agents, *GRID_SHAPE), f32)
        self._silenced_cells = np.zeros_like(self._grids, np.bool_)

    def reset_state(self, agent_indices: list[int]) -> None:
        self._sensor_grid[:] = 0
        self._silenced_cells[agent_indices] = False
        for agent_index in agent_indices:
            self._grids[agent_index] = sample_grids(self._get_rng(agent_index))

    def apply_lesion(self, agent_indices: list[int]) -> None:
        self._silenced_cells[agent_indices] = self.lesion_masks["grid"] | self.lesion_masks["cells"]
        self._grids[self._silenced_cells] = 0
