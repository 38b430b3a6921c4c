"""The worm's physics: a planar chain of six links, stepped as MuJoCo steps dm_control's swimmer.

The state is the nose's position and velocity, and each link's direction and angular velocity ω.
Link k has the unit vectors side = (cos, sin) and tailward = (-sin, cos). In the frame of the center
of mass, translation drops out, which leaves six equations for the angular accelerations α:

    Σ_l (G_kl cos(φ_k - φ_l) + I δ_kl) α_l = torque_k - Σ_l G_kl sin(φ_k - φ_l) ω_l²

`state` is a block that holds one worm per SIMD lane, and each function updates one `lane`. The lane
count is part of the block's dtype, so the same code compiles to scalar instructions for one worm
and to SIMD for a batch. `k` indexes links and `j` indexes joints. All quantities are in SI units.
"""

import numpy as np

from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.envs.geometry import rotate_unit_vector
from creaturegym.envs.worm import config
from creaturegym.envs.worm.config import ARMATURE, INERTIA, LENGTH, MASS, SUBSTEP_DT
from creaturegym.layouts.worm import NUM_JOINTS, NUM_LINKS

MAX_ACTIVE_SET_ITERATIONS = 6

# Entry (i, k) is the length of link k that lies between the nose and the center of link i.
_LINK_OFFSETS = LENGTH * (np.tri(NUM_LINKS) - np.eye(NUM_LINKS) / 2)
COM_OFFSETS = _LINK_OFFSETS.mean(axis=0)  # the same, for the center of mass
COUPLING = MASS * (_LINK_OFFSETS - COM_OFFSETS).T @ (_LINK_OFFSETS - COM_OFFSETS)  # G

# MuJoCo scales a limit's stiffness by the joint's inverse inertia in the straight pose.
_JOINT_JACOBIAN = np.diff(np.eye(NUM_LINKS), axis=0)
_STRAIGHT_INERTIA = (
    COUPLING + INERTIA * np.eye(NUM_LINKS) + ARMATURE * _JOINT_JACOBIAN.T @ _JOINT_JACOBIAN
)
JOINT_INERTIA = 1 / np.diag(_JOINT_JACOBIAN @ np.linalg.inv(_STRAIGHT_INERTIA) @ _JOINT_JACOBIAN.T)

_FIELDS_BY_SHAPE = {
    (): (
        *("x", "y", "vx", "vy", "total_force_x", "total_force_y"),
        *("lateral_drag", "axial_drag", "angular_drag", "limit_rate"),
    ),
    (NUM_LINKS,): (
        *("cos", "sin", "angular_velocity", "lateral_velocity", "axial_velocity"),
        *("force_x", "force_y", "torque", "angular_acceleration"),
    ),
    (NUM_JOINTS,): (
        *("joint_angle", "motor_torque", "limit_center", "limit_half_range"),
        *("limit_weight", "limit_target", "active_limit_weight"),
    ),
    (NUM_LINKS, NUM_LINKS): ("inertia", "factor"),
}


def list_state_fields(num_lanes: int) -> list[tuple[str, type, tuple[int, ...]]]:
    """Return the dtype fields that the physics uses. The last axis of each is the lane."""
    return [
        (name, np.float64, (*shape, num_lanes))
        for shape, names in _FIELDS_BY_SHAPE.items()
        for name in names
    ]


@inline_kernel
def update_link_velocities(state: Struct, lane: int) -> None:
    """Compute the velocity of each link's center, in that link's frame."""
    # The velocity of the link's front end.
    vx = state.vx[lane]
    vy = state.vy[lane]
    for k in range(NUM_LINKS):
        cos = state.cos[k, lane]
        sin = state.sin[k, lane]
        tip_speed = LENGTH * state.angular_velocity[k, lane]
        state.lateral_velocity[k, lane] = vx * cos + vy * sin - 0.5 * tip_speed
        state.axial_velocity[k, lane] = vy * cos - vx * sin
        vx -= tip_speed * cos
        vy -= tip_speed * sin


@inline_kernel
def _compute_drag(state: Struct, lane: int) -> None:
    """Compute the force and torque of the medium on each link, and the total force."""
    total_x = total_y = 0.0
    for k in range(NUM_LINKS):
        lateral_velocity = state.lateral_velocity[k, lane]
        axial_velocity = state.axial_velocity[k, lane]
        omega = state.angular_velocity[k, lane]
        lateral_drag = state.lateral_drag[lane] + config.LATERAL_PRESSURE * abs(lateral_velocity)
        axial_drag = state.axial_drag[lane] + config.AXIAL_PRESSURE * abs(axial_velocity)
        angular_drag = state.angular_drag[lane] + config.ANGULAR_PRESSURE * abs(omega)
        lateral_force = lateral_velocity * -lateral_drag
        axial_force = axial_velocity * -axial_drag
        cos = state.cos[k, lane]
        sin = state.sin[k, lane]
        state.torque[k, lane] = -angular_drag * omega
        state.force_x[k, lane] = lateral_force * cos - axial_force * sin
        state.force_y[k, lane] = lateral_force * sin + axial_force * cos
        total_x += state.force_x[k, lane]
        total_y += state.force_y[k, lane]
    state.total_force_x[lane] = total_x
    state.total_force_y[lane] = total_y


@inline_kernel
def _accumulate_torques(state: Struct, lane: int) -> None:
    """Add the moments of the drag forces, and the motors' torques, to each link's torque."""
    # The force on link k and on all links behind it.
    rear_x = state.total_force_x[lane]
    rear_y = state.total_force_y[lane]
    for k in range(NUM_LINKS):
        moment_x = LENGTH * (rear_x - 0.5 * state.force_x[k, lane])
        moment_y = LENGTH * (rear_y - 0.5 * state.force_y[k, lane])
        moment_x -= COM_OFFSETS[k] * state.total_force_x[lane]
        moment_y -= COM_OFFSETS[k] * state.total_force_y[lane]
        state.torque[k, lane] -= moment_x * state.cos[k, lane] + moment_y * state.sin[k, lane]
        rear_x -= state.force_x[k, lane]
        rear_y -= state.force_y[k, lane]
    for j in range(NUM_JOINTS):
        state.torque[j, lane] -= state.motor_torque[j, lane]
        state.torque[j + 1, lane] += state.motor_torque[j, lane]


@inline_kernel
def _compute_inertia_row(state: Struct, lane: int, k: int) -> None:
    """Compute row k of the inertia's lower triangle, and add those pairs' centripetal torques."""
    state.inertia[k, k, lane] = COUPLING[k, k] + INERTIA
    for other in range(k):
        other_cos = state.cos[other, lane]
        other_sin = state.sin[other, lane]
        cos = state.cos[k, lane] * other_cos + state.sin[k, lane] * other_sin
        sin = state.sin[k, lane] * other_cos - state.cos[k, lane] * other_sin
        state.inertia[k, other, lane] = COUPLING[k, other] * cos
        coefficient = COUPLING[k, other] * sin
        other_omega = state.angular_velocity[other, lane]
        state.torque[k, lane] -= coefficient * (other_omega * other_omega)
        omega = state.angular_velocity[k, lane]
        state.torque[other, lane] += coefficient * (omega * omega)


@inline_kernel
def _prepare_limit(state: Struct, lane: int, j: int) -> None:
    """Compute the soft limit of joint j: a restoring target acceleration, and its weight."""
    angle = state.joint_angle[j, lane] - state.limit_center[j, lane]
    rate = state.limit_rate[lane]
    overshoot = max(abs(angle) - state.limit_half_range[j, lane], 0.0)
    x = min(overshoot * (1 / config.IMPEDANCE_WIDTH), 1.0)
    sigmoid = 2 * x * x if x < 0.5 else 1 - 2 * (1 - x) * (1 - x)
    impedance = config.MIN_IMPEDANCE + (config.MAX_IMPEDANCE - config.MIN_IMPEDANCE) * sigmoid
    spring = rate * rate * impedance * (overshoot if angle < 0 else -overshoot)
    joint_velocity = state.angular_velocity[j + 1, lane] - state.angular_velocity[j, lane]
    target = spring - 2 * rate * joint_velocity
    weight = JOINT_INERTIA[j] * impedance / (1 - impedance) if overshoot > 0 else 0.0
    state.limit_target[j, lane] = target
    state.limit_weight[j, lane] = weight
    state.active_limit_weight[j, lane] = weight if target * angle < 0 else 0.0  # an initial guess


@inline_kernel
def _factorize_row(state: Struct, lane: int, k: int) -> None:
    """Compute row k of an LDLᵀ factorization, with the armatures and active limits of link k.

    `factor` gets L below its diagonal, L·D above it, and 1/D on it. `angular_acceleration` gets L⁻¹
    times the torque.
    """
    factor = state.factor
    pivot = state.inertia[k, k, lane]
    rhs = state.torque[k, lane]
    if k < NUM_JOINTS:
        pivot += ARMATURE + state.active_limit_weight[k, lane]
        rhs -= state.active_limit_weight[k, lane] * state.limit_target[k, lane]
    for column in range(k):
        entry = state.inertia[k, column, lane]
        if column == k - 1:
            entry -= ARMATURE + state.active_limit_weight[column, lane]
            pivot += ARMATURE + state.active_limit_weight[column, lane]
            rhs += state.active_limit_weight[column, lane] * state.limit_target[column, lane]
        for earlier in range(
            NUM_JOINTS - 1
        ):  # a fixed count, so that the compiler unrolls the loop
            if earlier < column:
                entry -= factor[earlier, k, lane] * factor[column, earlier, lane]
        scaled_entry = entry * factor[column, column, lane]
        factor[column, k, lane] = entry
        factor[k, column, lane] = scaled_entry
        pivot -= entry * factor[k, column, lane]
        rhs -= factor[k, column, lane] * state.angular_acceleration[column, lane]
    factor[k, k, lane] = 1 / pivot
    state.angular_acceleration[k, lane] = rhs


@inline_kernel
def _back_substitute(state: Struct, lane: int) -> None:
    """Finish the solve of `_factorize_row`, which gives the angular accelerations."""
    for k in range(NUM_LINKS - 1, -1, -1):
        alpha = state.angular_acceleration[k, lane] * state.factor[k, k, lane]
        for later in range(NUM_LINKS - 1, 0, -1):
            if later > k:
                alpha -= state.factor[later, k, lane] * state.angular_acceleration[later, lane]
        state.angular_acceleration[k, lane] = alpha


@inline_kernel
def _update_active_limit(state: Struct, lane: int, j: int) -> bool:
    """Activate joint j's limit only if it pushes inward. Return whether that changed it."""
    acceleration = state.angular_acceleration[j + 1, lane] - state.angular_acceleration[j, lane]
    residual = state.limit_target[j, lane] - acceleration
    weight = state.limit_weight[j, lane]
    angle = state.joint_angle[j, lane] - state.limit_center[j, lane]
    active_weight = weight if residual * angle < 0 else 0.0
    has_changed: bool = active_weight != state.active_limit_weight[j, lane]
    state.active_limit_weight[j, lane] = active_weight
    return has_changed


@inline_kernel
def _integrate_nose(state: Struct, lane: int) -> None:
    """Take a semi-implicit Euler step. MuJoCo integrates the nose, not the center of mass."""
    ax = state.total_force_x[lane] * (1 / (NUM_LINKS * MASS))
    ay = state.total_force_y[lane] * (1 / (NUM_LINKS * MASS))
    for k in range(NUM_LINKS):
        alpha = state.angular_acceleration[k, lane]
        omega_squared = state.angular_velocity[k, lane] * state.angular_velocity[k, lane]
        ax += COM_OFFSETS[k] * (state.cos[k, lane] * alpha - state.sin[k, lane] * omega_squared)
        ay += COM_OFFSETS[k] * (state.sin[k, lane] * alpha + state.cos[k, lane] * omega_squared)
    state.vx[lane] += SUBSTEP_DT * ax
    state.vy[lane] += SUBSTEP_DT * ay
    state.x[lane] += SUBSTEP_DT * state.vx[lane]
    state.y[lane] += SUBSTEP_DT * state.vy[lane]


@inline_kernel
def _integrate_link(state: Struct, lane: int, k: int) -> None:
    """Take a semi-implicit Euler step of link k's direction, and of the joint in front of it."""
    state.angular_velocity[k, lane] += SUBSTEP_DT * state.angular_acceleration[k, lane]
    state.cos[k, lane], state.sin[k, lane] = rotate_unit_vector(
        state.cos[k, lane], state.sin[k, lane], SUBSTEP_DT * state.angular_velocity[k, lane]
    )
    if k > 0:
        joint_velocity = state.angular_velocity[k, lane] - state.angular_velocity[k - 1, lane]
        state.joint_angle[k - 1, lane] += SUBSTEP_DT * joint_velocity


@kernel
def step_physics(state: Struct, count: int) -> None:
    """Advance at least the first `count` lanes by one control step, under `motor_torque`."""
    # Round up to full SIMD vectors. In a block of one lane, this is a constant.
    lanes = range(max(1, min((count + 7) // 8 * 8, len(state.x))))
    for _ in range(config.SUBSTEPS):
        for lane in lanes:
            update_link_velocities(state, lane)
            _compute_drag(state, lane)
            _accumulate_torques(state, lane)
        for k in range(NUM_LINKS):
            for lane in lanes:
                _compute_inertia_row(state, lane, k)
        for j in range(NUM_JOINTS):
            for lane in lanes:
                _prepare_limit(state, lane, j)
        # Another iteration changes nothing in a lane that has converged, so lanes are independent.
        for _ in range(MAX_ACTIVE_SET_ITERATIONS):
            for k in range(NUM_LINKS):
                for lane in lanes:
                    _factorize_row(state, lane, k)
            for lane in lanes:
                _back_substitute(state, lane)
            change_count = 0
            for j in range(NUM_JOINTS):
                for lane in lanes:
                    change_count += _update_active_limit(state, lane, j)
            if not change_count:
                break
        for lane in lanes:
            _integrate_nose(state, lane)
        for k in range(NUM_LINKS):
            for lane in lanes:
                _integrate_link(state, lane, k)
