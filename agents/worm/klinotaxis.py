"""Klinotaxis, as in *C. elegans*: one sensor steers the neck to the side where the smell rose.

The change in smell is multiplied by the head's swing. The mean of that product over one stroke
gives the side on which the food lies.
"""

import numpy as np

from creaturegym.core import portable_math
from creaturegym.core.arrays import Float32Array
from creaturegym.core.jit import kernel
from creaturegym.core.portable_math import ONE, ZERO, f32
from creaturegym.layouts import worm as layout

SMELL_SLICE = slice(layout.SMELL, layout.SMELL + 1)
NUM_NECK_JOINTS = 2
# The swing is a bias plus a weighted sum of these observations: the head's lateral and angular
# velocity, and the first joint's angle and velocity. Each is scaled to about 1 in water.
SWING_INDICES = np.array(
    [
        layout.LINK_VELOCITIES,
        layout.LINK_VELOCITIES + 2,
        layout.JOINT_ANGLES,
        layout.JOINT_VELOCITIES,
    ]
)
SWING_SCALES = np.array([5, 0.2, 1, 0.1], f32)
SMELL_CHANGE_SCALE = f32(100)  # at full speed toward the food, the smell rises by about 0.01 a step
# These weights start further from their optimum than a trained circuit's, so they are scaled up to
# increase a search's effective step size.
WEIGHT_SCALE = f32(5)

INITIAL_WEIGHTS = {
    "swing_weight": np.array([0.2, 0, 0, 0, 0], f32),
    "smoothing": np.array([0, -0.3], f32),  # logits of the averaging rates of smell and turn
    "neck_weight": np.zeros(NUM_NECK_JOINTS, f32),
}
SHAPES = {name: weights.shape for name, weights in INITIAL_WEIGHTS.items()}
IS_STARTED, MEAN_SMELL, TURN, STATE_SIZE = range(4)  # the columns of the state, and their count


@kernel
def apply_steering(
    weights: Float32Array, states: Float32Array, observations: Float32Array, actions: Float32Array
) -> None:
    """Add each agent's turn command to its neck torques, in place.

    Args:
        weights: Shape (num_agents or 1, num_weights), in the order of `SHAPES`.
        states: Shape (num_agents, STATE_SIZE), updated in place.
        observations: Shape (num_agents, observation_size).
        actions: Shape (num_agents, action_size).
    """
    for agent_index in range(len(actions)):
        agent_weights = weights[agent_index % len(weights)]
        state = states[agent_index]
        observation = observations[agent_index]
        swing_bias = agent_weights[len(SWING_INDICES)]
        rate_logits = agent_weights[len(SWING_INDICES) + 1 :]
        neck_weights = agent_weights[-NUM_NECK_JOINTS:]

        if not state[IS_STARTED]:
            state[IS_STARTED] = ONE
            state[MEAN_SMELL] = observation[layout.SMELL]
        smell_change = observation[layout.SMELL] - state[MEAN_SMELL]
        state[MEAN_SMELL] += portable_math.sigmoid(WEIGHT_SCALE * rate_logits[0]) * smell_change

        swing = ZERO
        for k in range(len(SWING_INDICES)):
            swing += agent_weights[k] * SWING_SCALES[k] * observation[SWING_INDICES[k]]
        gate = portable_math.tanh(WEIGHT_SCALE * (swing + swing_bias))
        target_turn = gate * portable_math.tanh(SMELL_CHANGE_SCALE * smell_change)
        turn_rate = portable_math.sigmoid(WEIGHT_SCALE * rate_logits[1])
        state[TURN] += turn_rate * (target_turn - state[TURN])

        for joint in range(NUM_NECK_JOINTS):
            torque = actions[agent_index, joint] + WEIGHT_SCALE * neck_weights[joint] * state[TURN]
            actions[agent_index, joint] = portable_math.clip(torque, -ONE, ONE)
