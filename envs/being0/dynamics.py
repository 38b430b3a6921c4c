"""The dynamics of being.0. The single envs, the vector envs and fused episodes all run these.

`states` is an array of `STATE_DTYPE` blocks, and `state` is one block. A block holds up to `LANES`
creatures as a struct of arrays, and each function updates one `lane` or the lanes in
`range(start, stop)`. Because the arrays lie at fixed offsets, a loop over lanes compiles to SIMD.
An `agent_index` counts creatures across blocks.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from creaturegym.core import portable_math, splitmix
from creaturegym.core.arrays import Array, Float32Array, Float64Array, allocate_aligned_zeros
from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.core.portable_math import HALF, ONE, ZERO, f32
from creaturegym.core.quantity import Quantity
from creaturegym.envs.being0 import config
from creaturegym.envs.being0.config import DT, WorldOptions
from creaturegym.envs.geometry import compute_angle, normalize_vector, rotate_unit_vector
from creaturegym.layouts import being0 as layout

LANES = 64


class BlockOptions(NamedTuple):
    """A block's options as scalars. Reading them from the block in a loop would prevent SIMD."""

    camera: float
    drift: float
    dim_panels: float
    meter_noise: float
    motor_lag: float
    reverse_motors_at: float
    lamp: float
    glow_cost: float
    rewire: float
    lamp_jumps: float


_FLOAT_FIELDS = (
    *("x", "y", "facing_x", "facing_y", "turn", "forward", "charge", "reward"),
    *("lamp_x", "lamp_y", "lamp_direction_x", "lamp_direction_y"),
    *("distance", "bearing", "bearing_cos", "bearing_sin", "light_left", "light_right"),
    "separation",
)
STATE_DTYPE = np.dtype(
    [
        *((name, np.float64, LANES) for name in _FLOAT_FIELDS),
        ("step", np.int64, LANES),
        ("rng_state", np.uint64, LANES),
        (
            "observation",
            np.float64,
            (layout.OBSERVATION_SIZE, LANES),
        ),  # mixed widths would prevent SIMD
        *((name, np.float64) for name in BlockOptions._fields),
        ("padding", np.float64, -len(BlockOptions._fields) % 8),  # aligns blocks to cache lines
        *((name, np.int64, LANES) for name in ("wiring", "next_rewiring_step", "next_jump_step")),
        *((name, np.float64, LANES) for name in config.PARAMETERS),
    ],
    align=True,
)
PRIVILEGED_KEYS = ("bearing", "distance", "falloff", "motor_sign", "wiring")

_COS_45 = math.sqrt(0.5)
_MAX_CAMERA_BEARING = math.radians(config.CAMERA_HALF_ANGLE)
_VOLTS_PER_LOG = f32(1 / math.log(1 + config.LAMP_INTENSITY / config.PANEL_KNEE))


def allocate_states(options: WorldOptions, parameters: Float64Array) -> Array:
    """Allocate the blocks for a batch of creatures. Each creature still needs `reset_state`.

    Args:
        options: The options that all creatures share.
        parameters: The physical parameters, shape (num_agents, len(config.PARAMETERS)).
    """
    states = allocate_aligned_zeros(math.ceil(len(parameters) / LANES), dtype=STATE_DTYPE)
    for name, values in zip(config.PARAMETERS, parameters.T, strict=True):
        states[name] = np.pad(values, (0, -len(values) % LANES), "edge").reshape(-1, LANES)
    states["camera"] = options.camera
    states["drift"] = options.drift
    states["dim_panels"] = options.dim_panels
    states["meter_noise"] = options.meter_noise
    states["motor_lag"] = options.motor_lag
    states["rewire"] = options.rewire
    states["lamp_jumps"] = options.lamp_jumps
    states["lamp"] = True
    reversal_step = options.reverse_motors_at
    states["reverse_motors_at"] = math.inf if reversal_step is None else reversal_step
    return states


@kernel
def set_parameters(states: Array, agent_index: int, count: int, values: Float64Array) -> None:
    """Set the physical parameters of `count` adjacent creatures in one block.

    `values` is in the order of `config.PARAMETERS`.
    """
    state = states[agent_index // LANES]
    start = agent_index % LANES
    for lane in range(start, start + count):
        state.start_distance[lane], state.speed[lane], state.turn_rate[lane] = values[:3]
        state.lamp_intensity[lane], state.falloff[lane], state.drain[lane] = values[3:]


@inline_kernel
def read_options(state: Struct) -> BlockOptions:
    """Copy a block's options into scalars."""
    return BlockOptions(
        state.camera,
        state.drift,
        state.dim_panels,
        state.meter_noise,
        state.motor_lag,
        state.reverse_motors_at,
        state.lamp,
        state.glow_cost,
        state.rewire,
        state.lamp_jumps,
    )


@inline_kernel
def _get_motor_sign(state: Struct, options: BlockOptions, lane: int) -> float:
    return -1.0 if state.step[lane] >= options.reverse_motors_at else 1.0


@kernel
def get_privileged_state(
    states: Array, agent_index: int
) -> tuple[float, float, float, float, float]:
    """Return one creature's values of `PRIVILEGED_KEYS`."""
    state = states[agent_index // LANES]
    lane = agent_index % LANES
    motor_sign = _get_motor_sign(state, read_options(state), lane)
    wiring = np.float64(state.wiring[lane])
    return state.bearing[lane], state.distance[lane], state.falloff[lane], motor_sign, wiring


@inline_kernel
def is_alive(state: Struct, options: BlockOptions, lane: int) -> bool:
    """Return whether the charge is positive. With the lamp off, no creature can charge or die."""
    alive: bool = (state.charge[lane] > 0) | (options.lamp == 0)
    return alive


# Random events: the lamp's drift and jumps, and rewiring.


@inline_kernel
def _sample_direction(state: Struct, lane: int) -> tuple[float, float]:
    cos, sin = splitmix.draw_direction(state.rng_state, lane)
    return normalize_vector(np.float64(cos), np.float64(sin))


@inline_kernel
def _sample_integer(state: Struct, lane: int, stop: int) -> int:
    """Sample an integer from `range(stop)`."""
    return int(splitmix.draw_bits(state.rng_state, lane) % np.uint64(stop))


@inline_kernel
def _sample_event_step(state: Struct, lane: int, interval_range: tuple[int, int]) -> int:
    """Return the current step plus an interval sampled from the inclusive `interval_range`."""
    step: int = state.step[lane]
    min_interval, max_interval = interval_range
    return step + min_interval + _sample_integer(state, lane, max_interval - min_interval + 1)


@inline_kernel
def _is_any_event_due(state: Struct, event_steps: Array, start: int, stop: int) -> bool:
    """Test all lanes in a loop that vectorizes, which a loop that also sampled would not."""
    due_count = 0
    for lane in range(start, stop):
        due_count += state.step[lane] == event_steps[lane]
    return due_count > 0


@kernel
def _resample_wiring(state: Struct, lane: int) -> None:
    state.wiring[lane] = _sample_integer(state, lane, layout.NUM_WIRINGS)
    state.next_rewiring_step[lane] = _sample_event_step(state, lane, config.REWIRING_INTERVAL_RANGE)


@kernel
def jump_lamp(state: Struct, lane: int, distance: float) -> None:
    """Move the lamp to `distance` meters from the creature, and schedule its next jump."""
    direction_x, direction_y = _sample_direction(state, lane)
    state.lamp_x[lane] = state.x[lane] + distance * direction_x
    state.lamp_y[lane] = state.y[lane] + distance * direction_y
    state.next_jump_step[lane] = _sample_event_step(state, lane, config.JUMP_INTERVAL_RANGE)


@inline_kernel
def _drift_lamp(state: Struct, lane: int) -> None:
    noise, _ = splitmix.draw_gaussian_pair(state.rng_state, lane)
    angle = config.DRIFT_DIRECTION_NOISE * math.sqrt(DT) * np.float64(noise)
    direction_x, direction_y = rotate_unit_vector(
        state.lamp_direction_x[lane], state.lamp_direction_y[lane], angle
    )
    state.lamp_direction_x[lane] = direction_x
    state.lamp_direction_y[lane] = direction_y
    state.lamp_x[lane] += config.DRIFT_SPEED * DT * direction_x
    state.lamp_y[lane] += config.DRIFT_SPEED * DT * direction_y


@inline_kernel
def move_lamps(state: Struct, options: BlockOptions, start: int, stop: int) -> None:
    """Apply one step of drift, and any jump that is due."""
    if options.drift:
        for lane in range(start, stop):
            _drift_lamp(state, lane)
    if options.lamp_jumps and _is_any_event_due(state, state.next_jump_step, start, stop):
        for lane in range(start, stop):
            if state.step[lane] == state.next_jump_step[lane]:
                jump_lamp(state, lane, config.JUMP_DISTANCE)


# Motion.


@inline_kernel
def _set_applied_action(
    state: Struct, options: BlockOptions, lane: int, turn: float, forward: float
) -> None:
    """Store the commands (within ±1) after motor lag. A dead creature applies zero."""
    if options.motor_lag:
        turn += config.MOTOR_INERTIA * (state.turn[lane] - turn)
        forward += config.MOTOR_INERTIA * (state.forward[lane] - forward)
    alive = is_alive(state, options, lane)
    state.turn[lane] = turn if alive else 0.0
    state.forward[lane] = forward if alive else 0.0


@inline_kernel
def _apply_wiring(wiring: int, turn: float, forward: float) -> tuple[float, float]:
    """Return the `(turn, forward)` that reach the motors through `wiring`."""
    if wiring & layout.SWAPPED:
        turn, forward = forward, turn
    return (
        -turn if wiring & layout.TURN_REVERSED else turn,
        -forward if wiring & layout.FORWARD_REVERSED else forward,
    )


@inline_kernel
def _move_body(
    state: Struct, options: BlockOptions, lane: int, turn: float, forward: float
) -> None:
    """Rotate, then translate along the new heading, and count the step."""
    signed_dt = _get_motor_sign(state, options, lane) * DT
    angle = state.turn_rate[lane] * signed_dt * turn
    facing_x, facing_y = rotate_unit_vector(state.facing_x[lane], state.facing_y[lane], angle)
    state.facing_x[lane] = facing_x
    state.facing_y[lane] = facing_y
    state.x[lane] += state.speed[lane] * signed_dt * forward * facing_x
    state.y[lane] += state.speed[lane] * signed_dt * forward * facing_y
    state.step[lane] += 1


@inline_kernel
def apply_actions(state: Struct, options: BlockOptions, actions: Float32Array, count: int) -> None:
    """Move the first `count` lanes by `actions` (at least count, 2): the first half of a step."""
    for lane in range(count):
        turn = actions[lane, layout.TURN]
        forward = actions[lane, layout.FORWARD]
        _set_applied_action(state, options, lane, np.float64(turn), np.float64(forward))
    if not options.rewire:
        for lane in range(count):
            _move_body(state, options, lane, state.turn[lane], state.forward[lane])
        return
    for lane in range(count):
        turn, forward = _apply_wiring(state.wiring[lane], state.turn[lane], state.forward[lane])
        _move_body(state, options, lane, turn, forward)
    if _is_any_event_due(state, state.next_rewiring_step, 0, count):
        for lane in range(count):
            if state.step[lane] == state.next_rewiring_step[lane]:
                _resample_wiring(state, lane)


# Light, charge and observation.


@inline_kernel
def compute_panel_light(intensity: float, cos: float, sin: float) -> tuple[float, float]:
    """Return the light on the left and right panels from a source at the bearing (cos, sin)."""
    left = intensity * max(0.0, _COS_45 * (cos + sin))
    right = intensity * max(0.0, _COS_45 * (cos - sin))
    return left, right


@inline_kernel
def update_lamp_light(state: Struct, options: BlockOptions, lane: int) -> None:
    """Resolve any collision with the lamp, then update its distance, bearing and panel light."""
    offset_x = state.lamp_x[lane] - state.x[lane]
    offset_y = state.lamp_y[lane] - state.y[lane]
    raw_distance = math.sqrt(offset_x * offset_x + offset_y * offset_y)
    direction_x = offset_x / raw_distance
    direction_y = offset_y / raw_distance
    distance = max(raw_distance, options.lamp * config.LAMP_RADIUS)
    state.x[lane] -= (distance - raw_distance) * direction_x
    state.y[lane] -= (distance - raw_distance) * direction_y

    cos = state.facing_x[lane] * direction_x + state.facing_y[lane] * direction_y
    sin = state.facing_x[lane] * direction_y - state.facing_y[lane] * direction_x
    state.distance[lane] = distance
    state.bearing_cos[lane] = cos
    state.bearing_sin[lane] = sin
    attenuation = 1 + state.falloff[lane] * distance * distance
    intensity = options.lamp * state.lamp_intensity[lane] / attenuation
    state.light_left[lane], state.light_right[lane] = compute_panel_light(intensity, cos, sin)


@inline_kernel
def _compute_net_current(state: Struct, options: BlockOptions, lane: int) -> float:
    """Return the harvest less the basal drain, motor cost and glow cost, in charge per second."""
    harvest = config.HARVEST_RATE * (state.light_left[lane] + state.light_right[lane])
    effort = state.turn[lane] * state.turn[lane] + state.forward[lane] * state.forward[lane]
    current: float = harvest - state.drain[lane] - config.MOTOR_COST * effort
    current -= options.glow_cost * state.charge[lane]
    return current if is_alive(state, options, lane) else 0.0


@inline_kernel
def _update_charge(state: Struct, options: BlockOptions, lane: int, duration: float) -> None:
    current = _compute_net_current(state, options, lane)
    # The reward ignores the clipping of the charge, so a full battery still gives a signal.
    state.reward[lane] = config.REWARD_SCALE * current
    state.charge[lane] = min(max(state.charge[lane] + current * duration, 0.0), 1.0)


@inline_kernel
def _add_meter_noise(state: Struct, options: BlockOptions, lane: int) -> None:
    noise = options.meter_noise * splitmix.draw_gaussian_pair(state.rng_state, lane)[0]
    state.reward[lane] += noise


@inline_kernel
def _compute_panel_voltage(light: float, noise: f32) -> f32:
    """Return a voltage in [0, 1] that is logarithmic in `light`. `noise` is standard normal."""
    voltage = portable_math.log(f32(1 + light * (1 / config.PANEL_KNEE))) * _VOLTS_PER_LOG
    return portable_math.clip(voltage + f32(config.PANEL_NOISE) * noise, ZERO, ONE)


@inline_kernel
def _update_observation(state: Struct, options: BlockOptions, lane: int) -> None:
    noise_left, noise_right = splitmix.draw_gaussian_pair(state.rng_state, lane)
    panel_gain = ZERO if options.dim_panels else ONE
    left = panel_gain * _compute_panel_voltage(state.light_left[lane], noise_left)
    right = panel_gain * _compute_panel_voltage(state.light_right[lane], noise_right)
    state.bearing[lane] = compute_angle(state.bearing_cos[lane], state.bearing_sin[lane])
    is_visible = (options.camera != 0) & (abs(state.bearing[lane]) <= _MAX_CAMERA_BEARING)

    observation = state.observation
    observation[layout.PANEL_LEFT, lane] = left
    observation[layout.PANEL_RIGHT, lane] = right
    observation[layout.PANEL_DIFFERENCE, lane] = left - right
    observation[layout.PANEL_MEAN, lane] = HALF * (left + right)
    observation[layout.CHARGE, lane] = state.charge[lane]
    current = state.reward[lane] / layout.REWARD_PER_CURRENT
    # A bright lamp, a high drain or the glow of many creatures can exceed the meter's range.
    current = min(max(current, -layout.CURRENT_LIMIT), layout.CURRENT_LIMIT)
    observation[layout.CURRENT, lane] = current
    observation[layout.CAMERA_SIN, lane] = state.bearing_sin[lane] if is_visible else 0.0
    observation[layout.CAMERA_COS, lane] = state.bearing_cos[lane] if is_visible else 0.0
    observation[layout.APPLIED_TURN, lane] = state.turn[lane]
    observation[layout.APPLIED_FORWARD, lane] = state.forward[lane]


@inline_kernel
def finish_step(
    state: Struct, options: BlockOptions, start: int, stop: int, duration: float
) -> None:
    """Update the charge, reward and observation from the panel light, over `duration` seconds."""
    for lane in range(start, stop):
        _update_charge(state, options, lane, duration)
    if options.meter_noise > 0:
        for lane in range(start, stop):
            _add_meter_noise(state, options, lane)
    for lane in range(start, stop):
        _update_observation(state, options, lane)


# Reset and step.


@inline_kernel
def get_start_radius(state: Struct, lane: int) -> float:
    """Return the creature's initial distance from the origin (m).

    A lamp that jumps is positioned after the creature, so `start_distance` applies to that jump.
    """
    radius: float = config.START_DISTANCE if state.lamp_jumps else state.start_distance[lane]
    return radius


@inline_kernel
def sample_initial_state(state: Struct, lane: int, rng_state: np.uint64) -> None:
    """Seed the lane, and sample a heading and a position on a circle around the lamp."""
    state.rng_state[lane] = rng_state
    direction_x, direction_y = _sample_direction(state, lane)
    radius = get_start_radius(state, lane)
    state.x[lane] = radius * direction_x
    state.y[lane] = radius * direction_y
    state.facing_x[lane], state.facing_y[lane] = _sample_direction(state, lane)
    state.lamp_direction_x[lane], state.lamp_direction_y[lane] = _sample_direction(state, lane)
    state.lamp_x[lane] = state.lamp_y[lane] = 0.0
    state.turn[lane] = state.forward[lane] = 0.0
    state.charge[lane] = config.START_CHARGE
    state.step[lane] = 0
    if state.rewire:
        _resample_wiring(state, lane)


@kernel
def reset_state(states: Array, agent_index: int, rng_state: np.uint64) -> None:
    """Start an episode for one creature."""
    state = states[agent_index // LANES]
    lane = agent_index % LANES
    sample_initial_state(state, lane, rng_state)
    if state.lamp_jumps:
        jump_lamp(state, lane, state.start_distance[lane])
    compute_initial_observation(states, agent_index)


@kernel
def compute_initial_observation(states: Array, agent_index: int) -> None:
    """Update one creature's light and observation without advancing time."""
    state = states[agent_index // LANES]
    lane = agent_index % LANES
    update_lamp_light(state, read_options(state), lane)
    finish_step(state, read_options(state), lane, lane + 1, 0.0)


@kernel
def step_block(state: Struct, actions: Float32Array) -> None:
    """Advance a block's first creatures by `DT`, independently. `actions` has shape (count, 2)."""
    options = read_options(state)
    count = min(len(actions), LANES)  # the bound lets LLVM prove that the arrays do not overlap
    apply_actions(state, options, actions, count)
    move_lamps(state, options, 0, count)
    for lane in range(count):
        update_lamp_light(state, options, lane)
    finish_step(state, options, 0, count, DT)


@inline_kernel
def write_observation(state: Struct, lane: int, observation: Float32Array) -> None:
    """Copy a lane's observation into `observation`, shape (layout.SIZE,)."""
    for index in range(layout.OBSERVATION_SIZE):
        observation[index] = state.observation[index, lane]


def get_poses(states: Array, select_lanes: Callable[[Array], Array]) -> dict[str, Quantity]:
    """Return the positions of the creatures and lamps, and the creatures' headings.

    Args:
        states: The blocks.
        select_lanes: Extracts the lanes in use from a field of shape (num_blocks, LANES).
    """
    poses = {
        name: Quantity(select_lanes(states[name]), "m") for name in ("x", "y", "lamp_x", "lamp_y")
    }
    heading = np.arctan2(select_lanes(states["facing_y"]), select_lanes(states["facing_x"]))
    poses["heading"] = Quantity(heading, "rad")
    return poses
