"""The host's reference for the firmware's `b0_run_self_test`."""

import zlib
from functools import cache

import numpy as np

from creaturegym.agents.cfc_cell import step_cell
from creaturegym.core.portable_math import ONE, f32
from creaturegym.core.splitmix import fill_gaussian, fill_uniform
from creaturegym.layouts import being0 as slot

UNIT_COUNT = 4
STEP_COUNT = 64


@cache
def compute_self_test_crc() -> int:
    """Step a small random CfC cell, and return the CRC-32 of its successive states."""
    rng_state = np.zeros(1, np.uint64)
    backbone = np.empty((1 + slot.OBSERVATION_SIZE + UNIT_COUNT, UNIT_COUNT), f32)
    heads = np.empty((1 + UNIT_COUNT, 3 * UNIT_COUNT), f32)
    fill_uniform(rng_state, ONE, backbone.ravel())
    fill_uniform(rng_state, ONE, heads.ravel())
    state = np.zeros(UNIT_COUNT, f32)
    workspace = np.zeros(4 * UNIT_COUNT + slot.OBSERVATION_SIZE, f32)
    observation = np.zeros(slot.OBSERVATION_SIZE, f32)
    crc = 0
    for _ in range(STEP_COUNT):
        fill_gaussian(rng_state, ONE, observation)
        step_cell((backbone, heads, state, workspace), observation)
        crc = zlib.crc32(state.tobytes(), crc)
    return crc
