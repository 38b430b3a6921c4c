"""The layout of the observation and the action, for the fly with the paper's body."""

import numpy as np
from gymnasium.spaces import Box

from creaturegym.layouts.parts import Part, named_box

LEGS = ("lf", "lm", "lh", "rf", "rm", "rh")  # left then right; front, middle, hind
LEG_JOINTS = (
    "coxa_yaw",
    "coxa_pitch",
    "coxa_roll",
    "femur_pitch",
    "femur_roll",
    "tibia_pitch",
    "tarsus_pitch",
)
JOINTS_PER_LEG = len(LEG_JOINTS)
JOINT_NAMES = tuple(f"{leg}_{joint}" for leg in LEGS for joint in LEG_JOINTS)
ACTION_SIZE = len(LEGS) * JOINTS_PER_LEG
ANGLE_PER_ACTION = 3.14  # rad
DT = 0.004  # s

# Indices into the observation.
JOINT_ANGLES = slice(0, 42)
JOINT_VELOCITIES = slice(42, 84)
FOOT_CONTACTS = slice(84, 90)
HEIGHT = 90
ORIENTATION = slice(91, 95)
VELOCITY = slice(95, 98)
ANGULAR_VELOCITY = slice(98, 101)
OBSERVATION_SIZE = 101
CUES = slice(101, 103)  # left and right, in the tasks that have a stimulus
CUED_OBSERVATION_SIZE = 103
OBSERVATION = (
    Part("joint_angles", ACTION_SIZE, "rad", "Of the driven joints"),
    Part("joint_velocities", ACTION_SIZE, "rad/s"),
    Part("foot_contacts", len(LEGS), "", "Whether each leg touches the ground"),
    Part("height", 1, "mm", "The thorax's"),
    Part("orientation", 4, "", "The thorax's, as a quaternion (w, x, y, z)"),
    Part("velocity", 3, "mm/s", "In the world's frame"),
    Part("angular_velocity", 3, "rad/s", "In the thorax's frame"),
)
CUE_PART = Part("cues", 2, "", "Left and right, from 0 to 1")
CUED_OBSERVATION = (*OBSERVATION, CUE_PART)
ACTION = (Part("joint_targets", ACTION_SIZE, "3.14 rad", "Seven for each leg"),)


def make_observation_space(has_cues: bool) -> Box[np.float32]:
    """Build the observation space. Its bounds (rad, mm, s) far exceed the reachable values."""
    high = np.ones(CUED_OBSERVATION_SIZE if has_cues else OBSERVATION_SIZE, np.float32)
    high[JOINT_ANGLES] = 2 * np.pi
    high[HEIGHT] = 100
    high[JOINT_VELOCITIES] = high[VELOCITY] = high[ANGULAR_VELOCITY] = 2000
    low = -high
    low[FOOT_CONTACTS] = low[CUES] = 0
    return named_box(low, high, CUED_OBSERVATION if has_cues else OBSERVATION)
