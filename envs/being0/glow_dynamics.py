"""The interactions between the creatures of a group: glow and collisions.

A group occupies `num_agents` adjacent lanes, and a block holds as many complete groups as fit.
`blind` and `glow_slot` are the fields of `GlowOptions`.
"""

import cmath
import math
from functools import lru_cache

import numpy as np

from creaturegym.core import portable_math
from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.core.portable_math import ONE, ZERO, f32
from creaturegym.envs.being0 import config, dynamics
from creaturegym.envs.being0.config import DT, GlowOptions
from creaturegym.envs.being0.dynamics import LANES, BlockOptions
from creaturegym.layouts import being0 as layout

_GLOW_LEVEL_PER_LOG = f32(1 / math.log(1 + config.GLOW_INTENSITY / config.GLOW_KNEE))


def allocate_states(options: GlowOptions, parameters: Float64Array) -> Array:
    """Allocate the blocks for a batch of groups. Each group still needs `reset_group`.

    Args:
        options: The options that all groups share.
        parameters: The physical parameters, shape (num_groups, len(config.PARAMETERS)).
    """
    groups_per_block = LANES // options.creatures
    first_groups = np.arange(0, len(parameters), groups_per_block)[:, None]
    lane_groups = first_groups + np.arange(LANES) // options.creatures
    lane_groups = np.minimum(lane_groups, len(parameters) - 1)
    states = dynamics.allocate_states(options, parameters[lane_groups.ravel()])
    states["lamp"] = options.lamp
    states["glow_cost"] = config.GLOW_COST
    return states


@inline_kernel
def _resolve_collision(state: Struct, options: BlockOptions, lane: int, other: int) -> None:
    """Move two living bodies apart, each by half of their overlap."""
    dx = state.x[other] - state.x[lane]
    dy = state.y[other] - state.y[lane]
    squared_distance = dx * dx + dy * dy
    if (
        0 < squared_distance < config.CONTACT_DISTANCE**2
        and dynamics.is_alive(state, options, lane)
        and dynamics.is_alive(state, options, other)
    ):
        correction = 0.5 * (config.CONTACT_DISTANCE / math.sqrt(squared_distance) - 1)
        state.x[lane] -= correction * dx
        state.y[lane] -= correction * dy
        state.x[other] += correction * dx
        state.y[other] += correction * dy


@inline_kernel
def _accumulate_glow(state: Struct, lane: int, start: int, stop: int, visibility: float) -> None:
    """Add the group's glow to a lane's panel light, and update its total glow and `separation`."""
    total_glow = 0.0
    min_distance = math.inf
    for other in range(start, stop):
        dx = state.x[other] - state.x[lane]
        dy = state.y[other] - state.y[lane]
        distance = math.sqrt(dx * dx + dy * dy)
        min_distance = min(min_distance, distance) if other != lane else min_distance
        if distance > 0:
            emission = visibility * config.GLOW_INTENSITY * state.charge[other]
            glow = emission / (1 + distance * distance)
            cos = (state.facing_x[lane] * dx + state.facing_y[lane] * dy) / distance
            sin = (state.facing_x[lane] * dy - state.facing_y[lane] * dx) / distance
            left, right = dynamics.compute_panel_light(glow, cos, sin)
            state.light_left[lane] += left
            state.light_right[lane] += right
            total_glow += glow
    state.observation[layout.GLOW, lane] = total_glow
    state.separation[lane] = min_distance


@inline_kernel
def _compress_glow(state: Struct, lane: int, glow_slot: bool) -> None:
    """Replace the observed total glow by a logarithmic level in [0, 1], like a panel's voltage."""
    total_glow = state.observation[layout.GLOW, lane]
    level = portable_math.log(f32(1 + total_glow / config.GLOW_KNEE)) * _GLOW_LEVEL_PER_LOG
    level = portable_math.clip(level, ZERO, ONE)
    state.observation[layout.GLOW, lane] = level if glow_slot else ZERO


@inline_kernel
def _finish_step(
    state: Struct,
    start: int,
    stop: int,
    num_agents: int,
    blind: bool,
    glow_slot: bool,
    duration: float,
) -> None:
    """Update the light, charge and observations of the groups in lanes `range(start, stop)`."""
    options = dynamics.read_options(state)
    for lane in range(start, stop):
        dynamics.update_lamp_light(state, options, lane)
    for first_lane in range(start, stop, num_agents):
        group_stop = first_lane + num_agents
        for lane in range(first_lane, group_stop):
            _accumulate_glow(state, lane, first_lane, group_stop, 0.0 if blind else 1.0)
    for lane in range(start, stop):
        _compress_glow(state, lane, glow_slot)
    dynamics.finish_step(state, options, start, stop, duration)


@inline_kernel
def _broadcast_lamp(state: Struct, first_lane: int, num_agents: int) -> None:
    """Copy the lamp's position from a group's first lane to its other lanes."""
    for lane in range(first_lane + 1, first_lane + num_agents):
        state.lamp_x[lane] = state.lamp_x[first_lane]
        state.lamp_y[lane] = state.lamp_y[first_lane]


@lru_cache
def _compute_start_positions(num_agents: int, radius: float) -> Float64Array:
    """Return positions `START_SEPARATION` apart, shape (num_agents, 2), in meters.

    They fill the circle of `radius`, and then successively larger circles.
    """
    positions: list[complex] = []
    while len(positions) < num_agents:
        angle_step = 2 * math.asin(config.START_SEPARATION / (2 * radius))
        count = int(2 * math.pi / angle_step)
        positions += [cmath.rect(radius, angle_step * index) for index in range(count)]
        radius += config.START_SEPARATION
    coordinates = [(position.real, position.imag) for position in positions[:num_agents]]
    return np.array(coordinates).round(9)  # C libraries differ in the last bit


def reset_group(states: Array, first_lane: int, options: GlowOptions, rng_states: Array) -> None:
    """Start an episode for the group at `first_lane` of `states[0]`.

    `rng_states` has one uint64 for each creature.
    """
    if options.lamp_jumps:
        radius = config.START_DISTANCE
    else:
        radius = float(states["start_distance"][0, first_lane])
    positions = _compute_start_positions(options.creatures, radius)
    _reset_lanes(states, first_lane, rng_states, positions, options.blind, options.glow_slot)


@kernel
def _reset_lanes(
    states: Array,
    first_lane: int,
    rng_states: Array,
    positions: Float64Array,
    blind: bool,
    glow_slot: bool,
) -> None:
    """Reset a group, with `positions` rotated so that the first creature starts as if alone."""
    state = states[0]
    num_agents = len(rng_states)
    for agent_index in range(num_agents):
        dynamics.sample_initial_state(state, first_lane + agent_index, rng_states[agent_index])
    radius = dynamics.get_start_radius(state, first_lane)
    cos = state.x[first_lane] / radius
    sin = state.y[first_lane] / radius
    for agent_index in range(num_agents):
        x = positions[agent_index, 0]
        y = positions[agent_index, 1]
        state.x[first_lane + agent_index] = cos * x - sin * y
        state.y[first_lane + agent_index] = sin * x + cos * y
    if state.lamp_jumps:
        dynamics.jump_lamp(state, first_lane, state.start_distance[first_lane])
        _broadcast_lamp(state, first_lane, num_agents)
    compute_initial_observations(states, first_lane, num_agents, blind, glow_slot)


@kernel
def compute_initial_observations(
    states: Array, first_lane: int, num_agents: int, blind: bool, glow_slot: bool
) -> None:
    """Update the observations of the group at `first_lane` of `states[0]`, without a step."""
    _finish_step(states[0], first_lane, first_lane + num_agents, num_agents, blind, glow_slot, 0.0)


@kernel
def step_block(
    state: Struct, actions: Float32Array, num_agents: int, blind: bool, glow_slot: bool
) -> None:
    """Advance a block's first groups by `DT`. All creatures move before any light is computed.

    `actions` has shape (num_groups * num_agents, 2).
    """
    options = dynamics.read_options(state)
    count = min(len(actions), LANES)
    dynamics.apply_actions(state, options, actions, count)
    for first_lane in range(0, count, num_agents):
        if options.drift or options.lamp_jumps:
            dynamics.move_lamps(state, options, first_lane, first_lane + 1)
            _broadcast_lamp(state, first_lane, num_agents)
        for lane in range(first_lane, first_lane + num_agents):
            for other in range(first_lane, lane):
                _resolve_collision(state, options, lane, other)
    _finish_step(state, 0, count, num_agents, blind, glow_slot, DT)


@inline_kernel
def observe_group(
    state: Struct, first_lane: int, observations: Float32Array
) -> tuple[float, bool, float, float]:
    """Fill a group's `observations`, shape (num_agents, layout.SIZE).

    Returns:
        The mean reward, whether all creatures are dead, the mean charge and the mean separation.
    """
    reward = charge = separation = 0.0
    num_agents = len(observations)
    for lane in range(first_lane, first_lane + num_agents):
        dynamics.write_observation(state, lane, observations[lane - first_lane])
        reward += state.reward[lane]
        charge += state.charge[lane]
        separation += state.separation[lane]
    terminated = state.lamp > 0 and charge <= 0
    return reward / num_agents, terminated, charge / num_agents, separation / num_agents
