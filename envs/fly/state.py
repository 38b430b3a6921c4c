"""The per-env state that every body exposes to the tasks, and the thorax pose in MuJoCo's `qpos`.

Positions and directions in the ground plane are complex numbers, x + iy.
"""

import cmath

import numpy as np

from creaturegym.core.arrays import Float64Array
from creaturegym.core.jit import Struct, kernel

FLY_DTYPE = np.dtype(
    [
        ("position", "c16"),  # of the thorax, in mm
        ("heading", "c16"),  # the unit vector in which the thorax points
        ("push", "c16"),  # a force on the thorax, in µN, which a task may set
        ("height", "f8"),  # of the thorax, in mm
        ("standing_height", "f8"),  # at which this fly's body rests on flat ground
        ("uprightness", "f8"),  # the cosine of the thorax's tilt
        ("legs_down", "i8"),  # a bit for each leg that touches the ground, in the order of `LEGS`
        ("steps", "i8"),  # since the reset
        ("airborne", "?"),
        ("sagging", "?"),  # below half the standing height
        ("blew_up", "?"),  # the physics diverged
        ("stepped", "?"),  # whether the last `Body.step` advanced this fly
    ],
    align=True,
)


@kernel
def normalize_vector(vector: complex) -> complex:
    """Return the unit vector along `vector`, or along x if `vector` is zero."""
    return vector / abs(vector) if vector != 0 else 1 + 0j


@kernel
def update_pose(fly: Struct, qpos: Float64Array) -> None:
    """Set the pose fields of `fly`, a `FLY_DTYPE` struct, from the free joint in `qpos[:7]`."""
    w = qpos[3]
    x = qpos[4]
    y = qpos[5]
    z = qpos[6]
    fly["position"] = complex(qpos[0], qpos[1])
    fly["height"] = qpos[2]
    fly["heading"] = normalize_vector(complex(1 - 2 * (y * y + z * z), 2 * (w * z + x * y)))
    fly["uprightness"] = 1 - 2 * (x * x + y * y)
    fly["sagging"] = qpos[2] < fly["standing_height"] / 2


def compute_heading(qpos: Float64Array) -> float:
    """Return the heading of the thorax in `qpos`, in rad from +x."""
    fly = np.zeros(1, FLY_DTYPE)[0]
    update_pose(fly, qpos)
    return cmath.phase(fly["heading"])


def apply_yaw(qpos: Float64Array, angle: float) -> None:
    """Rotate the thorax in `qpos` about the vertical axis by `angle` rad, in place."""
    for pair in ([3, 6], [4, 5]):  # the quaternion's (w, z) and (x, y) each rotate by angle / 2
        rotated = complex(*qpos[pair]) * cmath.rect(1, angle / 2)
        qpos[pair] = rotated.real, rotated.imag
