"""The robot's poses during calibration: instructions for a person, and simulated equivalents."""

import cmath
import math
from typing import NamedTuple

import numpy as np

from creaturegym.envs.being0.config import LAMP_RADIUS
from creaturegym.envs.being0.env import Being0World
from creaturegym.layouts import being0 as slot


class Pose(NamedTuple):
    instruction: str
    distance: float  # from the lamp's center, in m
    bearing: float = 0.0  # of the lamp, in degrees to the left


_AT_LAMP = "Put the robot as near the lit lamp as it can get,"
_NEAR_LAMP = "Put the robot about 1 m from the lit lamp, with the lamp"
_DARK_DISTANCE = 1e4  # m
POSES = {
    "dark": Pose(
        "Cover both panels, so that no light reaches them. Throughout, the battery must power the "
        "board, so the USB cable's 5 V wire must be disconnected.",
        _DARK_DISTANCE,
    ),
    "left": Pose(f"{_AT_LAMP} with its LEFT panel square to the light.", LAMP_RADIUS, 45),
    "right": Pose(f"{_AT_LAMP} with its RIGHT panel square to the light.", LAMP_RADIUS, -45),
    "facing": Pose(f"{_AT_LAMP} facing the light.", LAMP_RADIUS),
    "camera-left": Pose(f"{_NEAR_LAMP} about 15° to the robot's LEFT of straight ahead.", 1, 15),
    "camera-right": Pose(f"{_NEAR_LAMP} about 15° to the robot's RIGHT of straight ahead.", 1, -15),
    "lifted": Pose(
        "Cover both panels, lift the wheels off the ground, and watch them. One wheel will turn.",
        _DARK_DISTANCE,
    ),
}


def apply_pose(env: Being0World, pose: Pose) -> None:
    """Move the robot of `env`, which must have been reset, to `pose`, and update its sensors."""
    heading = cmath.rect(1, -math.radians(pose.bearing))
    state = env.states
    state["x"][0, 0] = state["lamp_x"][0, 0] - pose.distance
    state["y"][0, 0] = 0
    state["facing_x"][0, 0] = heading.real
    state["facing_y"][0, 0] = heading.imag
    env.step(np.zeros(slot.ACTION_SIZE, np.float32))
