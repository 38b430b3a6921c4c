"""The layout of the worm's observation and action."""

import math

import numpy as np
from gymnasium.spaces import Box

from creaturegym.layouts.mirror import Mirror, attach_mirror
from creaturegym.layouts.parts import Part, named_box

NUM_LINKS = 6
NUM_JOINTS = NUM_LINKS - 1
JOINT_LIMIT = math.radians(60)
DT = 0.03  # s

# The first index of each part. A link has three velocities: sideways, tailward and angular.
JOINT_ANGLES = 0
JOINT_VELOCITIES = NUM_JOINTS
LINK_VELOCITIES = 2 * NUM_JOINTS
OBSERVATION_SIZE = LINK_VELOCITIES + 3 * NUM_LINKS
OBSERVATION = (
    Part("joint_angles", NUM_JOINTS, "rad", "From head to tail"),
    Part("joint_velocities", NUM_JOINTS, "rad/s"),
    Part("link_velocities", 3 * NUM_LINKS, "m/s, m/s, rad/s", "Sideways, tailward and turning"),
)
SMELL = OBSERVATION_SIZE  # in the task that has food
CHEMOTAXIS_OBSERVATION = (*OBSERVATION, Part("smell", 1, "", "The log concentration at the nose"))
ACTION = (Part("torques", NUM_JOINTS, "full strength", "From head to tail"),)

# The bounds (rad, m, s) far exceed the reachable values.
OBSERVATION_HIGH = np.array(
    [math.pi] * NUM_JOINTS + [100] * NUM_JOINTS + [5, 5, 100] * NUM_LINKS, np.float32
)
MIN_SMELL = -100.0
MAX_SMELL = 1.0
# Under reflection, all but the tailward velocities change sign.
_MIRROR = Mirror.from_signs(*[-1] * 2 * NUM_JOINTS, *[-1, 1, -1] * NUM_LINKS)


def make_observation_space(has_smell: bool = False) -> Box[np.float32]:
    """Build the observation space, with the part `smell` if `has_smell` is true."""
    if has_smell:
        low = np.array([*-OBSERVATION_HIGH, MIN_SMELL], np.float32)
        high = np.array([*OBSERVATION_HIGH, MAX_SMELL], np.float32)
        mirror = Mirror.concatenate(_MIRROR, Mirror.from_signs(1))
        return attach_mirror(named_box(low, high, CHEMOTAXIS_OBSERVATION), mirror)
    return attach_mirror(named_box(-OBSERVATION_HIGH, OBSERVATION_HIGH, OBSERVATION), _MIRROR)


def make_action_space() -> Box[np.float32]:
    """Build the action space, which has a torque for each joint."""
    return attach_mirror(named_box(-1.0, 1.0, ACTION), Mirror.from_signs(*[-1] * NUM_JOINTS))
