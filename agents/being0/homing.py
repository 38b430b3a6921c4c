"""A light-seeking reflex that continually estimates its wiring, with a few evolvable parameters."""

import numpy as np

from creaturegym.agents.being0.wiring import (
    DARK_VOLTAGE,
    WIRING_FIELDS,
    encode_action,
    identify_turn_wiring,
)
from creaturegym.agents.parametric import ParametricAgent
from creaturegym.core import portable_math
from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.core.portable_math import ONE, TWO, ZERO, clip, f32, flush_to_zero
from creaturegym.layouts import being0 as layout

# Each constant is the tanh of a weight, rescaled to its range. Untrained, it is the midpoint.
CONSTANT_RANGES = {
    "turn_gain": (0, 10),
    "speed": (0, 2),
    "parking_voltage": (0.85, 0.91),  # the panels read about 0.89 at the lamp
    "aim_tolerance": (0, 0.04),  # the maximum panel difference that counts as facing the light
    "expected_rise": (-1e-4, 1e-4),  # of the mean panel voltage, per step of driving forward
    "shortfall_limit": (0, 0.02),
    "sweep_memory": (0.6, 1),
    "sweep_limit": (0, 0.1),
    "sweep_margin": (0, 0.001),
}
CONSTANTS_DTYPE = np.dtype([(name, f32) for name in CONSTANT_RANGES])
STATE_DTYPE = np.dtype(
    [
        *WIRING_FIELDS,
        ("search_direction", f32),  # the turn action while in the dark, or else 0
        ("last_voltage", f32),
        ("shortfall", f32),  # the cumulative expected minus actual rise in voltage
    ]
)


@kernel
def _rescale_weights(weights: Float32Array, ranges: Float32Array, constants: Float32Array) -> None:
    """Map each row of `weights` into `ranges`, of shape (num_constants, 2), writing `constants`."""
    for row in range(len(weights)):
        for i in range(len(ranges)):
            low, high = ranges[i]
            constants[row, i] = low + (high - low) * portable_math.sigmoid(TWO * weights[row, i])


@inline_kernel
def _identify_forward_wiring(
    state: Struct, constants: Struct, voltage: f32, is_approaching: bool
) -> None:
    """Toggle `FORWARD_REVERSED` once driving toward the light has long failed to brighten it."""
    shortfall = state.shortfall + constants.expected_rise - (voltage - state.last_voltage)
    state.shortfall = max(ZERO, shortfall) if is_approaching else ZERO
    state.last_voltage = voltage
    if state.shortfall > constants.shortfall_limit:
        state.wiring = state.wiring ^ layout.FORWARD_REVERSED
        state.shortfall = ZERO


@kernel
def _compute_actions(
    batch_constants: Array, states: Array, observations: Float32Array, actions: Float32Array
) -> None:
    """Step each agent. `batch_constants` has one struct per agent, or one shared struct."""
    for agent_index in range(len(actions)):
        constants = batch_constants[agent_index % len(batch_constants)]
        state = states[agent_index]
        observation = observations[agent_index]
        identify_turn_wiring(
            state,
            observation,
            constants.sweep_memory,
            constants.sweep_limit,
            constants.sweep_margin,
        )
        difference = flush_to_zero(observation[layout.PANEL_DIFFERENCE])
        voltage = flush_to_zero(observation[layout.PANEL_MEAN])
        if min(observation[layout.PANEL_LEFT], observation[layout.PANEL_RIGHT]) > DARK_VOLTAGE:
            turn = clip(constants.turn_gain * difference, -ONE, ONE)
            state.search_direction = ZERO
        else:  # turning in one fixed direction finds the light under any wiring
            if state.search_direction == ZERO:
                state.search_direction = -ONE if difference < ZERO else ONE
            turn = state.search_direction
        is_parked = voltage > constants.parking_voltage
        is_aimed = state.search_direction == ZERO and abs(difference) < constants.aim_tolerance
        _identify_forward_wiring(state, constants, voltage, is_aimed and not is_parked)
        forward = ZERO if is_parked else min(constants.speed, ONE)
        encode_action(state.wiring, turn, forward, actions[agent_index])


class Homing(ParametricAgent):
    """Turns to the light, drives there and parks, and re-estimates its wiring when that fails."""

    observation_parts = layout.OBSERVATION
    action_parts = layout.ACTION
    category = "scripted"
    default_trainer = "cma-es"

    def setup_model(self) -> None:
        self.shapes = {"weights": (len(CONSTANT_RANGES),)}
        self.parameters = np.zeros(len(CONSTANT_RANGES), f32)

    def allocate_state(self, num_agents: int) -> None:
        self._states = np.zeros(num_agents, STATE_DTYPE)

    def reset_state(self, agent_indices: list[int]) -> None:
        self._states[agent_indices] = 0

    def arrange_weights(self) -> None:
        constants = np.empty(self._parameter_rows.shape, f32)
        _rescale_weights(
            self._parameter_rows, np.array(list(CONSTANT_RANGES.values()), f32), constants
        )
        self._constants = constants.view(CONSTANTS_DTYPE)[:, 0]

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(self._constants, self._states, observations, actions)
