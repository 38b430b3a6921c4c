"""NCAP: the worm's locomotion circuit, with the sign of each weight fixed by anatomy.

Each joint has a dorsal and a ventral B cell. An oscillator drives the head's pair, and each later
pair is driven by the angle of the previous joint. A B cell excites the ipsilateral muscle and
inhibits the contralateral one. All joints and both sides share four weights.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from creaturegym.agents.lesion import LesionSettings
from creaturegym.agents.parametric import ParametricAgent
from creaturegym.core.arrays import BoolArray, Float32Array, Float64Array
from creaturegym.core.jit import inline_kernel, kernel
from creaturegym.core.portable_math import ONE, ZERO, clip, f32
from creaturegym.core.quantity import Quantity
from creaturegym.core.settings import within
from creaturegym.layouts import worm as layout

# The oscillator, proprioceptive, ipsilateral and contralateral weights.
Weights = tuple[f32, f32, f32, f32]
INITIAL_WEIGHTS = (1.0, 1.0, 1.0, -1.0)
B_CELLS = dict.fromkeys(("dorsal", "ventral"), (layout.NUM_JOINTS,))


@inline_kernel
def _integrate_square_wave(phase: float) -> float:
    """Return the integral of the square wave from 0 to `phase`, which is at most 2 cycles."""
    return min(phase, 0.5) + min(max(phase - 1, 0.0), 0.5)


@inline_kernel
def step_oscillator(phase: float, period: float) -> tuple[float, float]:
    """Return the square wave's mean over one step, and the next phase.

    Point sampling would give odd periods unequal halves, and the worm would swim in circles.

    Args:
        phase: In cycles, from 0 to 1.
        period: In steps.
    """
    next_phase = phase + 1 / period
    wave = (_integrate_square_wave(next_phase) - _integrate_square_wave(phase)) * period
    if next_phase >= 1:
        next_phase -= 1
    return wave, next_phase


@inline_kernel
def compute_joint_torque(
    weights: Weights,
    joint: int,
    previous_angle: f32,
    wave: f32,
    gain: f32,
    bias: f32,
    is_lesioned: tuple[bool, bool],
) -> f32:
    """Return one joint's action, from -1 to 1.

    Args:
        weights: The circuit's weights. One with the wrong sign is clamped to zero.
        joint: The joint's index, where 0 is the head.
        previous_angle: The previous joint's angle in radians, which drives all but the head.
        wave: The oscillator's output, from 0 to 1, which drives the head.
        gain: The gain of both B cells, which is 1 in plain NCAP.
        bias: The bias of both B cells, which is 0 in plain NCAP.
        is_lesioned: Whether the dorsal and the ventral B cell are silenced.
    """
    oscillator, proprioceptive, ipsilateral, contralateral = weights
    if joint == 0:
        input_weight = oscillator
        dorsal_input = wave
        ventral_input = ONE - wave
    else:
        bend = previous_angle * f32(1 / layout.JOINT_LIMIT)
        input_weight = proprioceptive
        dorsal_input = clip(bend, ZERO, ONE)
        ventral_input = clip(-bend, ZERO, ONE)
    input_gain = gain * max(input_weight, ZERO)
    dorsal = ZERO if is_lesioned[0] else clip(input_gain * dorsal_input + bias, ZERO, ONE)
    ventral = ZERO if is_lesioned[1] else clip(input_gain * ventral_input + bias, ZERO, ONE)
    excitation = max(ipsilateral, ZERO)
    inhibition = min(contralateral, ZERO)
    dorsal_muscle = clip(excitation * dorsal + inhibition * ventral, ZERO, ONE)
    ventral_muscle = clip(excitation * ventral + inhibition * dorsal, ZERO, ONE)
    return dorsal_muscle - ventral_muscle


@inline_kernel
def _compute_unmodulated_torque(
    weights: Weights,
    joint: int,
    observation: Float32Array,
    wave: float,
    is_lesioned: tuple[bool, bool],
) -> f32:
    previous_angle = observation[layout.JOINT_ANGLES + max(joint - 1, 0)]
    return compute_joint_torque(weights, joint, previous_angle, f32(wave), ONE, ZERO, is_lesioned)


@inline_kernel
def compute_torques(
    weights: Weights, observation: Float32Array, wave: float, action: Float32Array
) -> None:
    """Write every joint's torque to `action`, for a circuit with no lesion."""
    for joint in range(layout.NUM_JOINTS):
        action[joint] = _compute_unmodulated_torque(
            weights, joint, observation, wave, (False, False)
        )


@kernel
def _compute_actions(
    parameters: Float32Array,
    period: float,
    phases: Float64Array,
    lesion_masks: BoolArray,
    observations: Float32Array,
    actions: Float32Array,
) -> None:
    """Step each agent's oscillator, and write its torques to `actions`.

    `parameters` has shape (num_agents or 1, 4), and `lesion_masks` (num_agents, 2, JOINTS).
    """
    for agent_index in range(len(actions)):
        row = parameters[agent_index % len(parameters)]
        weights = (row[0], row[1], row[2], row[3])
        wave, phases[agent_index] = step_oscillator(phases[agent_index], period)
        for joint in range(layout.NUM_JOINTS):
            is_lesioned = (lesion_masks[agent_index, 0, joint], lesion_masks[agent_index, 1, joint])
            actions[agent_index, joint] = _compute_unmodulated_torque(
                weights, joint, observations[agent_index], wave, is_lesioned
            )


@dataclass(frozen=True)
class NcapSettings(LesionSettings):
    period: Annotated[float, within(2, 10**4)] = 60.0
    """The oscillator's period, in steps."""


class Ncap(ParametricAgent):
    """The worm's four-weight locomotion circuit, with a fixed period."""

    settings_type = NcapSettings
    observation_parts = layout.OBSERVATION
    action_parts = layout.ACTION
    default_trainer = "ppo"
    shapes = {"circuit": (len(INITIAL_WEIGHTS),)}  # noqa: RUF012

    def units(self) -> dict[str, tuple[int, ...]]:
        return dict(B_CELLS)

    def internal_state(self) -> dict[str, Quantity]:
        """Return the oscillator's phase and period."""
        return {
            "phase": Quantity(self._unflatten_batch(self._phases), "cycles"),
            "period": Quantity(np.full(self.batch_shape.shape, self.period), "steps"),
        }

    def setup_model(self) -> None:
        self.parameters = np.array(INITIAL_WEIGHTS, f32)
        self.period: float = self.settings.period

    def allocate_state(self, num_agents: int) -> None:
        self._phases = np.zeros(num_agents)
        self._active_lesion = np.zeros((num_agents, len(B_CELLS), layout.NUM_JOINTS), np.bool_)

    def reset_state(self, agent_indices: list[int]) -> None:
        self._phases[agent_indices] = 0
        self._active_lesion[agent_indices] = False

    def apply_lesion(self, agent_indices: list[int]) -> None:
        self._active_lesion[agent_indices] = [self.lesion_masks[side] for side in B_CELLS]

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(
            self._parameter_rows,
            self.period,
            self._phases,
            self._active_lesion,
            observations,
            actions,
        )
