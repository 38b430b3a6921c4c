"""The lean body's muscles and sensors: kernels that run before and after MuJoCo's step."""

import cmath
import math

import numpy as np

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.jit import Struct, kernel, nogil_kernel
from creaturegym.envs.fly.state import update_pose
from creaturegym.layouts import lean_fly
from creaturegym.layouts.fly import ACTION_SIZE, DT, LEGS

NUM_FEET = len(LEGS)
SMOOTHING_RATE = 1 - math.exp(-DT / 0.04)
# Contact has hysteresis. Both are in mm from the ground to a foot's center.
TOUCHDOWN_CLEARANCE = 0.035
LIFTOFF_CLEARANCE = 0.06
MAX_STATE_VALUE = 1e10  # MuJoCo's own limit, which it checks before a step but not after
# A physics state is the time, `qpos` and `qvel`. MuJoCo resets the time to zero on divergence.
TIME = 0
QPOS = 1
START_TIME = 1.0
# A control is the joint targets, then a force and a torque for each body: the world, the thorax...
THORAX_FORCE = ACTION_SIZE + 6

LEG_STATE_DTYPE = np.dtype(
    [
        ("shift", "c16"),  # from the simulated position to the true one, on repeating ground
        ("velocity", "c16"),  # forward and to the left, over the last step
        ("smooth_velocity", "c16"),
        ("vertical_velocity", "f8"),
        ("angular_velocity", "f8", 3),
        ("smooth_turn", "f8"),
        ("excitations", "f8", ACTION_SIZE),
        ("activations", "f8", ACTION_SIZE),
        ("jerkiness", "f8"),  # the mean of (action - excitation)², as the last step began
        ("foot_positions", "c16", NUM_FEET),
        ("air_times", "f8", NUM_FEET),  # zero for a foot that is down
        ("swing_times", "f8", NUM_FEET),  # the air time of a foot that landed in the last step
        ("slide_speeds", "f8", NUM_FEET),  # of a foot that was down throughout the last step
    ],
    align=True,
)
_JOINT_OFFSETS_START = lean_fly.OFFSETS["joint_offsets"].start
_EXCITATIONS_START = lean_fly.OFFSETS["excitations"].start
_ACTIVATIONS_START = lean_fly.OFFSETS["activations"].start
_CONTACTS_START = lean_fly.OFFSETS["foot_contacts"].start
_AIR_TIMES_START = lean_fly.OFFSETS["air_times"].start
_HEIGHT_START = lean_fly.OFFSETS["height"].start

Vector = tuple[float, float, float]
# The `MjModel` arrays site_bodyid, site_pos, body_parentid, body_pos, body_quat, body_jntadr,
# body_jntnum, jnt_axis and jnt_qposadr.
KinematicTree = tuple[Array, Array, Array, Array, Array, Array, Array, Array, Array]


@kernel
def _rotate_vector(v: Vector, w: float, x: float, y: float, z: float) -> Vector:
    """Rotate `v` by the unit quaternion (w, x, y, z)."""
    a = 2 * (y * v[2] - z * v[1])
    b = 2 * (z * v[0] - x * v[2])
    c = 2 * (x * v[1] - y * v[0])
    return v[0] + w * a + y * c - z * b, v[1] + w * b + z * a - x * c, v[2] + w * c + x * b - y * a


@kernel
def _compute_foot_position(tree: KinematicTree, qpos: Float64Array, foot: int) -> Vector:
    """Compute a foot's world position in mm by forward kinematics.

    MuJoCo's site positions are one physics step old, and its batched step cannot refresh them.
    """
    site_body, site_pos, parent, body_pos, quat, first_joint, num_joints, axis, address = tree
    body = site_body[foot]
    point = (site_pos[foot, 0], site_pos[foot, 1], site_pos[foot, 2])
    while parent[body]:
        for j in range(first_joint[body] + num_joints[body] - 1, first_joint[body] - 1, -1):
            cos = math.cos(qpos[address[j]] / 2)
            sin = math.sin(qpos[address[j]] / 2)
            point = _rotate_vector(point, cos, sin * axis[j, 0], sin * axis[j, 1], sin * axis[j, 2])
        point = _rotate_vector(point, quat[body, 0], quat[body, 1], quat[body, 2], quat[body, 3])
        point = (
            point[0] + body_pos[body, 0],
            point[1] + body_pos[body, 1],
            point[2] + body_pos[body, 2],
        )
        body = parent[body]
    point = _rotate_vector(point, qpos[3], qpos[4], qpos[5], qpos[6])
    return point[0] + qpos[0], point[1] + qpos[1], point[2] + qpos[2]


@kernel
def _compute_clearance(point: Vector, floor: float, boxes: Float64Array) -> float:
    """Return the distance in mm from `point` to the floor or the nearest of `boxes`."""
    min_square = max(point[2] - floor, 0.0) ** 2
    for box in range(len(boxes)):
        square = 0.0
        for i in range(3):
            square += max(abs(point[i] - boxes[box, i]) - boxes[box, 3 + i], 0.0) ** 2
        min_square = min(min_square, square)
    return math.sqrt(min_square)


@kernel
def update_contacts(
    fly: Struct,
    leg_state: Struct,
    qpos: Float64Array,
    tree: KinematicTree,
    floor: float,
    boxes: Float64Array,
) -> None:
    """Update one fly's pose and foot contacts from `qpos`.

    Args:
        fly: A `FLY_DTYPE` struct.
        leg_state: A `LEG_STATE_DTYPE` struct.
        qpos: MuJoCo's joint positions.
        tree: The model's kinematic tree.
        floor: The floor's height, in mm.
        boxes: The ground's box centers and half sizes in mm, shape (num_boxes, 6).
    """
    update_pose(fly, qpos)
    fly["position"] += leg_state["shift"]
    legs_down = 0
    for foot in range(NUM_FEET):
        point = _compute_foot_position(tree, qpos, foot)
        position = complex(point[0], point[1]) + leg_state["shift"]
        was_down = fly["legs_down"] >> foot & 1 == 1
        threshold = LIFTOFF_CLEARANCE if was_down else TOUCHDOWN_CLEARANCE
        is_down = _compute_clearance(point, floor, boxes) < threshold
        leg_state["swing_times"][foot] = leg_state["air_times"][foot] if is_down else 0.0
        leg_state["air_times"][foot] = 0.0 if is_down else leg_state["air_times"][foot] + DT
        if is_down and was_down:
            leg_state["slide_speeds"][foot] = abs(position - leg_state["foot_positions"][foot]) / DT
        else:
            leg_state["slide_speeds"][foot] = 0.0
        leg_state["foot_positions"][foot] = position
        legs_down |= int(is_down) << foot
    fly["legs_down"] = legs_down
    fly["airborne"] = legs_down == 0


@kernel
def _compute_activation(
    leg_state: Struct, muscle: int, action: float, elapsed: float, decay: float
) -> float:
    """Return the activation after holding `action` for `elapsed` time constants.

    `decay` is exp(-elapsed), which the caller computes once for all muscles.
    """
    excitation_error = leg_state["excitations"][muscle] - action
    activation_error = leg_state["activations"][muscle] - action
    return float(action + (activation_error + excitation_error * elapsed) * decay)


@nogil_kernel
def prepare_step(
    env_indices: Array,
    flies: Array,
    leg_states: Array,
    states: Float64Array,
    actions: Float32Array,
    control_ranges: Float64Array,
    initial_states: Float64Array,
    controls: Float64Array,
) -> None:
    """Fill the inputs of MuJoCo's batched rollout for the envs at `env_indices`.

    Args:
        env_indices: Shape (count,).
        flies: `FLY_DTYPE` structs, shape (num_envs,).
        leg_states: `LEG_STATE_DTYPE` structs, shape (num_envs,).
        states: Physics states, shape (num_envs, state_size).
        actions: Shape (num_envs, 42), within ±1.
        control_ranges: Each joint target's (low, high) in rad, shape (42, 2).
        initial_states: Output, shape (count, state_size).
        controls: Output, shape (count, substeps, control_size).
    """
    substeps = controls.shape[1]
    for row, env_index in enumerate(env_indices):
        for i in range(states.shape[1]):
            initial_states[row, i] = states[env_index, i]
        initial_states[row, TIME] = START_TIME
        leg_state = leg_states[env_index]
        for substep in range(substeps):
            control = controls[row, substep]
            elapsed = DT * (substep + 1) / substeps / lean_fly.MUSCLE_LAG
            decay = math.exp(-elapsed)
            for j in range(ACTION_SIZE):
                action = float(actions[env_index, j])
                activation = _compute_activation(leg_state, j, action, elapsed, decay)
                low = control_ranges[j, 0]
                control[j] = low + (control_ranges[j, 1] - low) * (1 + activation) / 2
            push = flies[env_index]["push"]
            control[THORAX_FORCE] = push.real
            control[THORAX_FORCE + 1] = push.imag


@kernel
def _is_stable(final_state: Float64Array) -> bool:
    """Return whether a step reached `final_state` without diverging."""
    is_stable = final_state[TIME] > START_TIME + DT * 0.999
    for value in final_state:
        is_stable &= abs(value) < MAX_STATE_VALUE
    return bool(is_stable)


@kernel
def _step_muscles(leg_state: Struct, action: Float32Array) -> None:
    """Advance both lags of every muscle by one env step under `action` (42,)."""
    elapsed = DT / lean_fly.MUSCLE_LAG
    decay = math.exp(-elapsed)
    squared_error = 0.0
    for j in range(ACTION_SIZE):
        target = float(action[j])
        error = leg_state["excitations"][j] - target
        leg_state["activations"][j] = _compute_activation(leg_state, j, target, elapsed, decay)
        leg_state["excitations"][j] = target + error * decay
        squared_error += error * error
    leg_state["jerkiness"] = squared_error / ACTION_SIZE


@nogil_kernel
def apply_step_result(
    env_indices: Array,
    flies: Array,
    leg_states: Array,
    states: Float64Array,
    actions: Float32Array,
    substep_states: Float64Array,
    tree: KinematicTree,
    floor: float,
    boxes: Float64Array,
    period: complex,
) -> None:
    """Update the envs at `env_indices` from the output of MuJoCo's batched rollout.

    `substep_states` has shape (count, substeps, state_size), and `period` is the ground's. The
    other arguments are as in `prepare_step` and `update_contacts`.
    """
    for row, env_index in enumerate(env_indices):
        fly = flies[env_index]
        leg_state = leg_states[env_index]
        final_state = substep_states[row, -1]
        qpos = states[env_index, QPOS:]
        if not _is_stable(final_state):
            fly["blew_up"] = True
            continue
        _step_muscles(leg_state, actions[env_index])
        previous_position = fly["position"]
        previous_heading = fly["heading"]
        previous_height = fly["height"]
        w = qpos[3]  # the previous orientation
        x = qpos[4]
        y = qpos[5]
        z = qpos[6]
        for i in range(len(final_state)):
            states[env_index, i] = final_state[i]
        if period != 0:
            shift = complex(
                qpos[0] // period.real * period.real, qpos[1] // period.imag * period.imag
            )
            qpos[0] -= shift.real
            qpos[1] -= shift.imag
            leg_state["shift"] += shift
        update_contacts(fly, leg_state, qpos, tree, floor, boxes)

        # Finite differences over the step, since instantaneous velocities jump at each contact.
        angular_velocity = leg_state["angular_velocity"]
        angular_velocity[0] = 2 * (w * qpos[4] - x * qpos[3] - y * qpos[6] + z * qpos[5]) / DT
        angular_velocity[1] = 2 * (w * qpos[5] - y * qpos[3] - z * qpos[4] + x * qpos[6]) / DT
        angular_velocity[2] = 2 * (w * qpos[6] - z * qpos[3] - x * qpos[5] + y * qpos[4]) / DT
        velocity = (fly["position"] - previous_position) * fly["heading"].conjugate() / DT
        turn = cmath.phase(fly["heading"] * previous_heading.conjugate()) / DT
        leg_state["velocity"] = velocity
        leg_state["vertical_velocity"] = (fly["height"] - previous_height) / DT
        leg_state["smooth_velocity"] += SMOOTHING_RATE * (velocity - leg_state["smooth_velocity"])
        leg_state["smooth_turn"] += SMOOTHING_RATE * (turn - leg_state["smooth_turn"])
        fly["stepped"] = True
        fly["steps"] += 1


@kernel
def write_observations(
    flies: Array,
    leg_states: Array,
    states: Float64Array,
    qpos_indices: Array,
    control_ranges: Float64Array,
    observations: Float32Array,
) -> None:
    """Fill the parts of `lean_fly.OBSERVATION` in `observations` (num_envs, observation_size).

    `qpos_indices` (42,) locates the driven joints. The other arguments are as in `prepare_step`.
    """
    for env_index in range(len(flies)):
        fly = flies[env_index]
        leg_state = leg_states[env_index]
        qpos = states[env_index, QPOS:]
        observation = observations[env_index]
        for j in range(ACTION_SIZE):
            low = control_ranges[j, 0]
            fraction = (qpos[qpos_indices[j]] - low) / (control_ranges[j, 1] - low)
            observation[_JOINT_OFFSETS_START + j] = 2 * fraction - 1
            observation[_EXCITATIONS_START + j] = leg_state["excitations"][j]
            observation[_ACTIVATIONS_START + j] = leg_state["activations"][j]
        for foot in range(NUM_FEET):
            air_time = leg_state["air_times"][foot]
            observation[_CONTACTS_START + foot] = fly["legs_down"] >> foot & 1
            observation[_AIR_TIMES_START + foot] = air_time / lean_fly.AIR_TIME_UNIT
        gravity = _rotate_vector((0.0, 0.0, -1.0), qpos[3], -qpos[4], -qpos[5], -qpos[6])
        phase = 2 * math.pi * lean_fly.CLOCK_HZ * DT * fly["steps"]
        remaining_values = (
            fly["height"],
            gravity[0],
            gravity[1],
            gravity[2],
            leg_state["velocity"].real / lean_fly.SPEED_UNIT,
            leg_state["velocity"].imag / lean_fly.SPEED_UNIT,
            leg_state["vertical_velocity"] / lean_fly.SPEED_UNIT,
            leg_state["angular_velocity"][0] / lean_fly.ANGULAR_VELOCITY_UNIT,
            leg_state["angular_velocity"][1] / lean_fly.ANGULAR_VELOCITY_UNIT,
            leg_state["angular_velocity"][2] / lean_fly.ANGULAR_VELOCITY_UNIT,
            leg_state["smooth_velocity"].real / lean_fly.SPEED_UNIT,
            leg_state["smooth_velocity"].imag / lean_fly.SPEED_UNIT,
            leg_state["smooth_turn"] / lean_fly.TURN_UNIT,
            math.cos(phase),
            math.sin(phase),
        )
        for i in range(len(remaining_values)):
            observation[_HEIGHT_START + i] = remaining_values[i]
