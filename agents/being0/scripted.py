"""Scripted controllers for being.0, with fixed steering rules."""

import math

from creaturegym.agents.base import BatchAgent, Oracle
from creaturegym.agents.being0.wiring import DARK_VOLTAGE, encode_action
from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.core.jit import inline_kernel, kernel
from creaturegym.core.portable_math import f32
from creaturegym.layouts import being0 as layout

STEERING_GAIN = 5.0
# The motor power that maximises (harvest gained by being nearer) - (motor cost) is proportional to
# the light's gradient. The factor is speed × peak harvest × half an episode / (2 × motor cost).
POWER_PER_GRADIENT = 0.03 * 0.00283 * 187.5 / (2 * 1e-4)  # m
CONTACT_DISTANCE = 0.3 + 1e-9  # m


@inline_kernel
def _compute_turn(error: float) -> float:
    return min(max(STEERING_GAIN * error, -1.0), 1.0)


@kernel
def _compute_braitenberg_actions(observations: Float32Array, actions: Float32Array) -> None:
    for agent_index in range(len(actions)):
        is_dark = observations[agent_index, layout.PANEL_MEAN] <= DARK_VOLTAGE
        panel_difference = observations[agent_index, layout.PANEL_DIFFERENCE]
        actions[agent_index, layout.TURN] = 1.0 if is_dark else _compute_turn(panel_difference)
        actions[agent_index, layout.FORWARD] = 1.0


@kernel
def _compute_oracle_actions(states: Float64Array, actions: Float32Array) -> None:
    """Steer to the lamp. `states` is the privileged state, of shape (5, num_agents)."""
    for agent_index in range(len(actions)):
        bearing, distance, falloff, motor_sign, wiring = states[:, agent_index]
        power = 0.0
        if distance > CONTACT_DISTANCE:
            gradient = 2 * falloff * distance / (1 + falloff * distance**2) ** 2
            power = POWER_PER_GRADIENT * gradient * math.cos(bearing)
        turn = motor_sign * _compute_turn(bearing)
        forward = motor_sign * min(max(power, -1.0), 1.0)
        encode_action(int(wiring), f32(turn), f32(forward), actions[agent_index])


class Braitenberg(BatchAgent):
    """Full speed, turning toward the brighter panel, and circling in the dark."""

    observation_parts = layout.OBSERVATION
    action_parts = layout.ACTION

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_braitenberg_actions(observations, actions)


class BearingOracle(Oracle):
    """Reads the lamp's true bearing and the wiring, and drives there at the optimal speed."""

    observation_parts = layout.OBSERVATION
    action_parts = layout.ACTION
    reads_observation = False

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        states = self._read_privileged_state(
            "bearing", "distance", "falloff", "motor_sign", "wiring"
        )
        _compute_oracle_actions(states, actions)
