"""The learners' only learning signal: the change in charge rate since the last observation."""

from typing import NamedTuple

import numpy as np

from creaturegym.core import splitmix
from creaturegym.core.arrays import Float32Array
from creaturegym.core.jit import Struct, inline_kernel
from creaturegym.core.portable_math import f32, flush_to_zero
from creaturegym.layouts import being0 as layout

SHUFFLE_WINDOW = 4096  # steps; longer than a standard episode

# The fields that every learner's struct has.
COMMON_FIELDS = [
    ("rng_state", np.uint64, (1,)),
    ("step_count", np.int64),
    ("learning", np.bool_),
    ("reward", f32),
    ("effort", f32),
]


class Feedback(NamedTuple):
    """The last applied action, and the resulting changes in reward and in squared action norm."""

    turn: f32
    forward: f32
    reward_change: f32
    effort_change: f32


@inline_kernel
def compute_feedback(
    state: Struct, reward_history: Float32Array, observation: Float32Array
) -> Feedback:
    """Compute the feedback from `observation` alone, and update `state.reward` and `state.effort`.

    The action is the applied one, which differs from the commanded one under motor lag.

    Args:
        state: A struct with `COMMON_FIELDS`.
        reward_history: Empty, or for `shuffle_reward` a ring buffer of shape (SHUFFLE_WINDOW,).
            The reward change is then replaced by a random earlier one. In that control, rewards
            keep their distribution but are independent of the actions.
        observation: Shape (observation_size,).
    """
    turn = flush_to_zero(observation[layout.APPLIED_TURN])
    forward = flush_to_zero(observation[layout.APPLIED_FORWARD])
    reward = f32(layout.REWARD_PER_CURRENT) * flush_to_zero(observation[layout.CURRENT])
    effort = turn * turn + forward * forward
    reward_change = reward - state.reward
    effort_change = effort - state.effort
    state.reward = reward
    state.effort = effort
    if len(reward_history) > 0 and state.step_count > 0:
        reward_history[(state.step_count - 1) % SHUFFLE_WINDOW] = reward_change
        history_size = max(1, min(state.step_count - 1, SHUFFLE_WINDOW))
        index = splitmix.draw_bits(state.rng_state, 0) % np.uint64(history_size)
        reward_change = reward_history[index]
    return Feedback(turn, forward, reward_change, effort_change)
