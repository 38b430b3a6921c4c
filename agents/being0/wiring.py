"""Identify, from the solar panels, which action turns the body and with which sign.

Turning shifts light from one panel to the other, and driving forward does not. That shift, the
sweep, is regressed on each action over the last few steps. The action that explains more of it is
the one that turns.
"""

import numpy as np

from creaturegym.core.arrays import Float32Array
from creaturegym.core.jit import Struct, inline_kernel
from creaturegym.core.portable_math import ZERO, clip, f32, flush_to_zero, reciprocal
from creaturegym.layouts import being0 as layout

DARK_VOLTAGE = f32(0.01)  # a panel voltage up to this is only noise
WIRING_FIELDS = [
    ("wiring", np.int32),  # the current estimate, as bit flags
    ("last_left", f32),
    ("last_right", f32),
    ("sweep_sums", f32, (layout.ACTION_SIZE,)),  # decaying sums of action * sweep
    ("square_sums", f32, (layout.ACTION_SIZE,)),  # decaying sums of action ** 2
]


@inline_kernel
def identify_turn_wiring(
    state: Struct, observation: Float32Array, decay: f32, max_sweep: f32, margin: f32
) -> None:
    """Update `state.wiring`, except for `FORWARD_REVERSED`, on which the sweep does not depend.

    Args:
        state: A struct with `WIRING_FIELDS`.
        observation: The current observation, of shape (observation_size,).
        decay: The factor by which the sums are multiplied at each step.
        max_sweep: The magnitude at which the sweep is clipped, since a lamp's jump is an outlier.
        margin: The minimum difference in explained sum of squares that updates the estimate.
    """
    left = flush_to_zero(observation[layout.PANEL_LEFT])
    right = flush_to_zero(observation[layout.PANEL_RIGHT])
    last_left = state.last_left
    last_right = state.last_right
    state.last_left = left
    state.last_right = right
    if min(left, right) <= DARK_VOLTAGE and min(last_left, last_right) <= DARK_VOLTAGE:
        return
    scale = reciprocal(
        left * left + right * right + (last_left * last_left + last_right * last_right)
    )
    sweep = (last_left * right - last_right * left) * scale  # positive in a left turn
    sweep = clip(sweep, -max_sweep, max_sweep)
    sweep_sums = state.sweep_sums
    square_sums = state.square_sums
    for i in range(layout.ACTION_SIZE):
        applied = flush_to_zero(observation[layout.APPLIED_TURN + i])
        sweep_sums[i] = flush_to_zero(decay * sweep_sums[i] + applied * sweep)
        square_sums[i] = flush_to_zero(decay * square_sums[i] + applied * applied)
    forward_explained = _compute_explained_sum(state, layout.FORWARD)
    difference = forward_explained - _compute_explained_sum(state, layout.TURN)
    if abs(difference) > margin:
        is_swapped = difference > ZERO
        turn_index = layout.FORWARD if is_swapped else layout.TURN
        swap_flag = layout.SWAPPED if is_swapped else 0
        reversal_flag = layout.TURN_REVERSED if sweep_sums[turn_index] < ZERO else 0
        state.wiring = (state.wiring & layout.FORWARD_REVERSED) | swap_flag | reversal_flag


@inline_kernel
def _compute_explained_sum(state: Struct, action_index: int) -> f32:
    """Return the explained sum of squares in the regression of the sweep on one action."""
    sweep_sum: f32 = state.sweep_sums[action_index]
    return sweep_sum * sweep_sum * reciprocal(state.square_sums[action_index] + f32(1e-6))


@inline_kernel
def encode_action(wiring: int, turn: f32, forward: f32, action: Float32Array) -> None:
    """Write the `action` that produces the motion `turn` and `forward` under `wiring`."""
    turn_index = layout.FORWARD if wiring & layout.SWAPPED else layout.TURN
    action[turn_index] = -turn if wiring & layout.TURN_REVERSED else turn
    action[1 - turn_index] = -forward if wiring & layout.FORWARD_REVERSED else forward
