"""A policy with no internal state for `WormChemotaxis-v0`, which uses the worm's body as memory."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.layouts.worm import NUM_JOINTS, SMELL

HEAD = 0
TAIL = NUM_JOINTS - 1
WAVE_GAIN = 7.76  # from a joint's angle to the next joint's torque
SMELL_TO_PHASE = 37.7  # rad per unit of log concentration
TAIL_AMPLITUDE = 0.7  # rad
TAIL_STIFFNESS = 8.22
TAIL_WAVE_GAIN = -0.31
# These recover the tail's last target from the joints' angles and the tail's velocity.
READOUT_ANGLE_WEIGHTS = np.array([0, 0, -0.3, 0.46, 1])
READOUT_VELOCITY_WEIGHT = -0.1
SWING_ANGLE_WEIGHT = 4.3
SWING_VELOCITY_WEIGHT = 0.0375
CROSSTALK_WEIGHT = 0.07
STEERING_GAIN = 0.42


class StatelessWorm:
    """Steers by the change in smell, with an action that depends only on the observation.

    The tail joint tracks the sine of the smell's phase with a lag, so its angle holds an earlier
    smell. That angle times the cosine of the present phase falls as the smell rises. The product
    of that and the head's swing biases a reflex gait towards the food.
    """

    def __init__(self, observation_space: Box[Any], action_space: Box[Any]) -> None:
        pass

    def reset(self, seed: int | None = None) -> None:
        """Do nothing, since there is no state."""

    def act(self, observation: Float32Array) -> Float64Array:
        """Return the torques, shape (JOINTS,), each from -1 to 1."""
        angles = observation[:NUM_JOINTS]
        velocities = observation[NUM_JOINTS : 2 * NUM_JOINTS]
        phase = SMELL_TO_PHASE * float(observation[SMELL])
        stored_smell = READOUT_ANGLE_WEIGHTS @ angles + READOUT_VELOCITY_WEIGHT * velocities[TAIL]
        swing = SWING_ANGLE_WEIGHT * angles[HEAD] + SWING_VELOCITY_WEIGHT * velocities[HEAD]
        bias = (
            CROSSTALK_WEIGHT * np.sin(phase) * angles[HEAD] - np.cos(phase) * stored_smell * swing
        )

        torques = np.empty(NUM_JOINTS)
        torques[HEAD] = 1 if velocities[HEAD] >= 0 else -1
        torques[1:] = WAVE_GAIN * angles[:-1] - angles[1:]
        torques += STEERING_GAIN * bias
        tail_error = TAIL_AMPLITUDE * np.sin(phase) - angles[TAIL]
        torques[TAIL] = TAIL_WAVE_GAIN * torques[TAIL] + TAIL_STIFFNESS * tail_error
        return torques.clip(-1, 1)
