"""Maps observation entries to the cells of the automaton's sensor channels."""

from collections.abc import Mapping

import numpy as np

from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.jit import kernel
from creaturegym.core.portable_math import f32
from creaturegym.layouts import fly as layout

GRID_SIZE = 8  # rows, and columns, of the grid
# The top-left block of cells, which has one cell for each joint.
MOTOR_ROWS = 7
MOTOR_COLUMNS = 6
PROPRIOCEPTIVE_CHANNELS = 2  # joint angles and foot contacts
CUED_CHANNELS = 4  # the proprioceptive channels, then the left and the right cue


def build_sensor_map(parts: Mapping[str, slice]) -> tuple[Array, Float32Array]:
    """Return each sensor cell's observation index and scale, both of shape (4, 8, 8).

    Args:
        parts: The slice of each named part of the observation.
    """
    indices = np.zeros((CUED_CHANNELS, GRID_SIZE, GRID_SIZE), np.int64)
    scales = np.zeros((CUED_CHANNELS, GRID_SIZE, GRID_SIZE), f32)
    indices[0, :MOTOR_ROWS, :MOTOR_COLUMNS] = np.r_[parts["joint_angles"]].reshape(MOTOR_ROWS, -1)
    scales[0, :MOTOR_ROWS, :MOTOR_COLUMNS] = 1 / layout.ANGLE_PER_ACTION
    indices[1, -1, : len(layout.LEGS)] = np.r_[parts["foot_contacts"]]
    scales[1, -1, : len(layout.LEGS)] = 1
    if "cues" in parts:  # both cues go to every cell, so that any cell can compare them
        indices[PROPRIOCEPTIVE_CHANNELS:] = np.r_[parts["cues"]][:, None, None]
        scales[PROPRIOCEPTIVE_CHANNELS:] = 1
    return indices, scales


@kernel
def write_sensor_grid(
    observation: Float32Array, indices: Array, scales: Float32Array, sensor_grid: Float32Array
) -> None:
    """Fill `sensor_grid` (num_sensor_channels, 8, 8) from one observation and the sensor map."""
    for cell in range(sensor_grid.size):
        sensor_grid.flat[cell] = scales.flat[cell] * observation[indices.flat[cell]]
