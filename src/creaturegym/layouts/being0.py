"""The layout of being.0's observation and action."""

import numpy as np
from gymnasium.spaces import Box

from creaturegym.layouts.parts import Part, named_box

# Indices into the observation.
PANEL_LEFT = 0
PANEL_RIGHT = 1
PANEL_DIFFERENCE = 2
PANEL_MEAN = 3
CHARGE = 4
CURRENT = 5
CAMERA_SIN = 6
CAMERA_COS = 7
GLOW = 8
AUDIO = 9
APPLIED_TURN = 10
APPLIED_FORWARD = 11
OBSERVATION_SIZE = 12
OBSERVATION = (
    Part("panel_left", 1, "", "The left panel's voltage, from 0 to 1"),
    Part("panel_right", 1, "", "The right panel's voltage"),
    Part("panel_difference", 1, "", "Left minus right"),
    Part("panel_mean", 1, "", "The mean of the two"),
    Part("charge", 1, "", "The battery's charge, from 0 to 1"),
    Part("current", 1, "", "The net current, which is half the reward"),
    Part("camera_sin", 1, "", "With `camera`, the sine of the lamp's bearing within ±30°"),
    Part("camera_cos", 1, "", "Its cosine"),
    Part("glow", 1, "", "The neighbours' glow, from 0 to 1"),
    Part("audio", 1, "", "Always 0"),
    Part("applied_turn", 1, "", "The turn last applied, after any lag"),
    Part("applied_forward", 1, "", "The same for forward"),
)
OBSERVATION_NAMES = tuple(part.name for part in OBSERVATION)

# Indices into the action.
TURN = 0
FORWARD = 1
ACTION_SIZE = 2
ACTION = (Part("turn", 1, "rad/s", "Left is positive"), Part("forward", 1, "0.03 m/s"))
# A wiring is a bit mask of these flags, from 0 to 7. The swap is applied before the reversals.
TURN_REVERSED = 1
FORWARD_REVERSED = 2
SWAPPED = 4
NUM_WIRINGS = 8

REWARD_PER_CURRENT = 2.0
# Bounds the maximum current plus the maximum meter noise, so that all envs have the same space.
CURRENT_LIMIT = 5.0


def make_observation_space() -> Box[np.float32]:
    """Build the observation space, which is the same in all of being.0's envs."""
    low = np.zeros(OBSERVATION_SIZE, np.float32)
    high = np.ones(OBSERVATION_SIZE, np.float32)
    low[[PANEL_DIFFERENCE, CAMERA_SIN, APPLIED_TURN, APPLIED_FORWARD]] = -1
    low[CURRENT] = -CURRENT_LIMIT
    high[CURRENT] = CURRENT_LIMIT
    return named_box(low, high, OBSERVATION)
