"""The worm's initial state, terrain, observation and reward, for both physics backends.

`states` is an array of blocks, and `state` is one block, with one worm per SIMD `lane`.
"""

import math
from functools import cache

import numpy as np

from creaturegym.core import splitmix
from creaturegym.core.arrays import Array, Float32Array, Float64Array, allocate_aligned_zeros
from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.envs.geometry import normalize_vector, rotate_unit_vector
from creaturegym.envs.worm import chain, config
from creaturegym.envs.worm.config import LENGTH, MAX_ISLANDS, POND_PERIOD, PondOptions
from creaturegym.layouts import worm as layout
from creaturegym.layouts.worm import NUM_JOINTS, NUM_LINKS

UNBOUNDED_PERIOD = 1e9  # m; the period of a pond that does not repeat
CLEARANCE = 0.3  # m of water around the start, and between islands
MAX_STABLE_SPEED = 1e4  # the sum of linear and angular speeds at which the physics has blown up
ROTATION_STEPS = 16  # splits a joint's angle into rotations that `rotate_unit_vector` can take
LATERAL, AXIAL, ANGULAR = range(3)  # the rows of `water_drags` and `land_drags`


@cache
def _make_state_dtype(num_lanes: int) -> np.dtype[np.void]:
    # Options are stored per lane too, since a value shared by all lanes would prevent SIMD.
    scalar_fields = (
        *("center_x", "center_y", "distance", "reward", "on_land", "blew_up"),
        *("gear", "is_crossing", "pond_period"),
    )
    zone_fields = ("zone_x", "zone_y", "zone_inner", "zone_outer")
    return np.dtype(
        [
            *chain.list_state_fields(num_lanes),
            *((name, np.float64, (num_lanes,)) for name in scalar_fields),
            *((name, np.float64, (MAX_ISLANDS, num_lanes)) for name in zone_fields),
            *((name, np.float64, (3, num_lanes)) for name in ("water_drags", "land_drags")),
            ("rng_state", np.uint64, (num_lanes,)),
        ]
    )


BYTES_PER_WORM = _make_state_dtype(1).itemsize


def allocate_states(options: PondOptions, parameters: Float64Array, num_lanes: int) -> Array:
    """Allocate the blocks for a batch of worms. Each worm still needs `reset_state`.

    Args:
        options: The options that all worms share.
        parameters: The physical parameters, shape (num_envs, len(PondOptions.parameters)).
        num_lanes: The number of worms in a block.
    """
    num_blocks = math.ceil(len(parameters) / num_lanes)
    states = allocate_aligned_zeros(num_blocks, dtype=_make_state_dtype(num_lanes))
    body = config.BODIES[options.body]
    states["limit_half_range"] = layout.JOINT_LIMIT
    states["limit_rate"] = 1 / (config.MAX_IMPEDANCE * body.limit_time_constant)
    states["is_crossing"] = options.has_rings
    states["pond_period"] = UNBOUNDED_PERIOD if options.has_rings else POND_PERIOD
    # Land is a set of annular zones. An island is a zone whose inner radius is zero.
    island_radii = ((0.0, config.ISLAND_RADIUS),) * options.islands
    zone_radii = config.RINGS[options.islands] if options.has_rings else island_radii
    for zone, (inner_radius, outer_radius) in enumerate(zone_radii):
        states["zone_inner"][:, zone] = inner_radius
        states["zone_outer"][:, zone] = outer_radius
    padded_parameters = np.pad(parameters, ((0, -len(parameters) % num_lanes), (0, 0)), "edge")
    set_parameters(states, 0, padded_parameters, body.gear, options.anisotropic_drag)
    return states


@inline_kernel
def _set_drags(
    drags: Float64Array, lane: int, viscosity: float, tangential_drag: float, normal_drag: float
) -> None:
    """Store one medium's linear drag coefficients in `drags`, shape (3, num_lanes)."""
    viscous_drag = config.VISCOUS_FORCE * viscosity
    drags[LATERAL, lane] = viscous_drag + normal_drag
    drags[AXIAL, lane] = viscous_drag + tangential_drag
    drags[ANGULAR, lane] = config.VISCOUS_TORQUE * viscosity + normal_drag * LENGTH**2 / 12


@kernel
def set_parameters(
    states: Array, first_env: int, parameters: Float64Array, gear: float, anisotropic: bool
) -> None:
    """Set the physical parameters of consecutive worms, starting at `first_env`.

    Args:
        states: The blocks.
        first_env: The index of the first worm.
        parameters: A row for each worm, in the order of `PondOptions.parameters`.
        gear: The motors' torque at full action and a strength of 1 (N·m).
        anisotropic: The option `anisotropic_drag`.
    """
    num_lanes = len(states[0].x)
    for env_index in range(first_env, first_env + len(parameters)):
        state = states[env_index // num_lanes]
        lane = env_index % num_lanes
        row = parameters[env_index - first_env]
        water_viscosity, land_viscosity, tangential_drag, normal_drag, strength = row
        tangential_drag *= anisotropic
        normal_drag *= anisotropic
        state.gear[lane] = gear * strength
        _set_drags(state.water_drags, lane, water_viscosity, 0.0, 0.0)
        _set_drags(state.land_drags, lane, land_viscosity, tangential_drag, normal_drag)
        _update_medium(state, lane)


@inline_kernel
def _compute_squared_distance(dx: float, dy: float, period: float) -> float:
    """Return the squared length of the nearest periodic image of the offset (dx, dy)."""
    dx -= period * float(np.floor(dx / period + 0.5))
    dy -= period * float(np.floor(dy / period + 0.5))
    return dx * dx + dy * dy


@inline_kernel
def _sample_islands(state: Struct, lane: int) -> None:
    """Rejection-sample each island's position, clear of the start and of the earlier islands."""
    for zone in range(MAX_ISLANDS):
        radius = state.zone_outer[zone, lane]
        needs_sample = radius > 0
        while needs_sample:
            x = POND_PERIOD * (np.float64(splitmix.draw_uniform(state.rng_state, lane)) - 0.5)
            y = POND_PERIOD * (np.float64(splitmix.draw_uniform(state.rng_state, lane)) - 0.5)
            state.zone_x[zone, lane] = x
            state.zone_y[zone, lane] = y
            needs_sample = x * x + y * y < (radius + CLEARANCE) ** 2
            for other in range(zone):
                squared_distance = _compute_squared_distance(
                    x - state.zone_x[other, lane], y - state.zone_y[other, lane], POND_PERIOD
                )
                needs_sample |= squared_distance < (2 * radius + CLEARANCE) ** 2


@inline_kernel
def _update_center_of_mass(state: Struct, lane: int) -> None:
    x = state.x[lane]
    y = state.y[lane]
    for k in range(NUM_LINKS):
        x -= chain.COM_OFFSETS[k] * state.sin[k, lane]
        y += chain.COM_OFFSETS[k] * state.cos[k, lane]
    state.center_x[lane] = x
    state.center_y[lane] = y


@inline_kernel
def _update_medium(state: Struct, lane: int) -> None:
    """Set the whole body's drag for the next step from the terrain under the head."""
    head_x = state.x[lane] - LENGTH / 2 * state.sin[0, lane]
    head_y = state.y[lane] + LENGTH / 2 * state.cos[0, lane]
    on_land = False
    for zone in range(MAX_ISLANDS):
        dx = head_x - state.zone_x[zone, lane]
        dy = head_y - state.zone_y[zone, lane]
        squared_distance = _compute_squared_distance(dx, dy, state.pond_period[lane])
        is_outside_inner = state.zone_inner[zone, lane] ** 2 <= squared_distance
        is_inside_outer = squared_distance < state.zone_outer[zone, lane] ** 2
        on_land |= is_outside_inner & is_inside_outer
    state.on_land[lane] = on_land
    drags = state.land_drags if on_land else state.water_drags
    state.lateral_drag[lane] = drags[LATERAL, lane]
    state.axial_drag[lane] = drags[AXIAL, lane]
    state.angular_drag[lane] = drags[ANGULAR, lane]


@inline_kernel
def get_forward_speed(state: Struct, lane: int) -> float:
    """Return the head's velocity along its axis (m/s), or 0 if the physics has blown up."""
    speed: float = -state.axial_velocity[0, lane]
    return 0.0 if state.blew_up[lane] else speed


@inline_kernel
def _update_reward(state: Struct, lane: int) -> None:
    """Detect a blow-up, and update `reward` and `distance`."""
    total_speed = abs(state.vx[lane]) + abs(state.vy[lane])
    for k in range(NUM_LINKS):
        total_speed += abs(state.angular_velocity[k, lane])
    if not total_speed < MAX_STABLE_SPEED:  # also true for NaN
        state.blew_up[lane] = True
    distance = math.sqrt(state.center_x[lane] ** 2 + state.center_y[lane] ** 2)
    distance = state.distance[lane] if state.blew_up[lane] else distance
    speed_reward = min(max(get_forward_speed(state, lane) / config.FULL_SPEED, 0.0), 1.0)
    # Progress is signed: clipping it at zero would reward oscillating in one spot.
    progress = distance - state.distance[lane]
    state.reward[lane] = progress if state.is_crossing[lane] else speed_reward
    state.distance[lane] = distance


@kernel
def reset_state(states: Array, env_index: int, rng_state: np.uint64) -> None:
    """Sample one worm's heading, joint angles and islands, and put it at rest at the origin."""
    num_lanes = len(states[0].x)
    state = states[env_index // num_lanes]
    lane = env_index % num_lanes
    state.rng_state[lane] = rng_state
    direction = splitmix.draw_direction(state.rng_state, lane)
    cos, sin = normalize_vector(np.float64(direction[0]), np.float64(direction[1]))
    for k in range(NUM_LINKS):
        state.cos[k, lane] = cos
        state.sin[k, lane] = sin
        state.angular_velocity[k, lane] = 0.0
        if k < NUM_JOINTS:
            uniform = np.float64(splitmix.draw_uniform(state.rng_state, lane))
            angle = layout.JOINT_LIMIT * (2 * uniform - 1)
            state.joint_angle[k, lane] = angle
            state.limit_center[k, lane] = 0.0
            state.limit_half_range[k, lane] = layout.JOINT_LIMIT
            for _ in range(ROTATION_STEPS):
                cos, sin = rotate_unit_vector(cos, sin, angle / ROTATION_STEPS)
    if not state.is_crossing[lane]:
        _sample_islands(state, lane)
    move_to_origin(states, env_index)


@kernel
def move_to_origin(states: Array, env_index: int) -> None:
    """Put a worm's center of mass at rest at the origin, keeping its links' directions."""
    num_lanes = len(states[0].x)
    state = states[env_index // num_lanes]
    lane = env_index % num_lanes
    state.x[lane] = state.y[lane] = 0.0
    state.vx[lane] = state.vy[lane] = 0.0
    state.distance[lane] = 0.0
    state.blew_up[lane] = 0.0
    _update_center_of_mass(state, lane)
    state.x[lane] = -state.center_x[lane]
    state.y[lane] = -state.center_y[lane]
    state.center_x[lane] = state.center_y[lane] = 0.0
    chain.update_link_velocities(state, lane)
    _update_medium(state, lane)


@inline_kernel
def apply_action(state: Struct, lane: int, action: Float32Array) -> None:
    """Set the motors' torques from `action`, shape (JOINTS,), within ±1."""
    for j in range(NUM_JOINTS):
        state.motor_torque[j, lane] = state.gear[lane] * action[j]


@kernel
def finish_step(state: Struct) -> None:
    """Update every lane's reward, and its medium for the next step, after the physics has run."""
    for lane in range(len(state.x)):
        chain.update_link_velocities(state, lane)
        _update_center_of_mass(state, lane)
    for lane in range(len(state.x)):
        _update_reward(state, lane)
    for lane in range(len(state.x)):
        _update_medium(state, lane)


@inline_kernel
def write_observation(state: Struct, lane: int, observation: Float32Array) -> None:
    """Fill `observation[:layout.SIZE]`, clipped to its bounds, or with zeros after a blow-up."""
    for j in range(NUM_JOINTS):
        joint_velocity = state.angular_velocity[j + 1, lane] - state.angular_velocity[j, lane]
        observation[layout.JOINT_ANGLES + j] = state.joint_angle[j, lane]
        observation[layout.JOINT_VELOCITIES + j] = joint_velocity
    for k in range(NUM_LINKS):
        offset = layout.LINK_VELOCITIES + 3 * k
        observation[offset] = state.lateral_velocity[k, lane]
        observation[offset + 1] = state.axial_velocity[k, lane]
        observation[offset + 2] = state.angular_velocity[k, lane]
    is_stable = not state.blew_up[lane]
    for index in range(layout.OBSERVATION_SIZE):
        bound = layout.OBSERVATION_HIGH[index]
        clipped = min(max(observation[index], -bound), bound)
        observation[index] = clipped if is_stable else np.float32(0)
