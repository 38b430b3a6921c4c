"""Rule-based gaits on the NCAP circuit.

`python -m creaturegym.trainers.worm.gaits` searches for the default of each setting here.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from creaturegym.agents.base import BatchAgent, Oracle
from creaturegym.agents.worm.ncap import compute_torques, step_oscillator
from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.core.jit import inline_kernel, kernel
from creaturegym.core.portable_math import ONE, f32
from creaturegym.core.settings import within
from creaturegym.layouts import worm as layout

Weight = Annotated[float, within(0, 100)]
# The period in steps, the oscillator weight and the proprioceptive weight.
Gait = tuple[Annotated[float, within(2, 10**4)], Weight, Weight]
# The columns of the state, which has shape (num_agents, STATE_SIZE).
PHASE, MEAN_JOINT_SPEED, STATE_SIZE = range(3)
INITIAL_JOINT_SPEED = 8.0  # rad/s, typical of swimming


@dataclass(frozen=True)
class SingleGaitSettings:
    gait: Gait = (26.0, 1.0, 3.0)
    """The period in steps, then the weights of the oscillator and of proprioception."""


@dataclass(frozen=True)
class ReflexSettings:
    weights: tuple[Weight, Weight] = (1.0, 3.0)
    """The weights of the head's drive and of proprioception."""


@dataclass(frozen=True)
class TwoGaitSettings:
    swim: Gait = (18.0, 0.5, 3.0)
    """In water: the period in steps, then the weights of the oscillator and of proprioception."""
    crawl: Gait = (70.0, 1.0, 5.0)
    """On land: the period in steps, then the weights of the oscillator and of proprioception."""


@dataclass(frozen=True)
class GaitSwitchSettings(TwoGaitSettings):
    struggling: Annotated[float, within(0, 100)] = 3.0
    """The mean joint speed in rad/s below which the agent switches to its crawling gait."""
    smoothing: Annotated[float, within(1, 1000)] = 1.0
    """The time constant of that mean, in steps."""


@inline_kernel
def _run_circuit(gait: Gait, wave: float, observation: Float32Array, action: Float32Array) -> None:
    compute_torques((f32(gait[1]), f32(gait[2]), ONE, -ONE), observation, wave, action)


@inline_kernel
def _step_gait(
    gait: Gait, state: Float64Array, observation: Float32Array, action: Float32Array
) -> None:
    wave, state[PHASE] = step_oscillator(state[PHASE], gait[0])
    _run_circuit(gait, wave, observation, action)


@kernel
def _step_single_gait(
    gait: Gait, states: Float64Array, observations: Float32Array, actions: Float32Array
) -> None:
    for agent_index in range(len(actions)):
        _step_gait(gait, states[agent_index], observations[agent_index], actions[agent_index])


@kernel
def _step_reflex(
    gait: Gait, states: Float64Array, observations: Float32Array, actions: Float32Array
) -> None:
    """Reverse the head's drive whenever its joint reaches the limit. The period is unused."""
    for agent_index in range(len(actions)):
        head_angle = observations[agent_index, layout.JOINT_ANGLES]
        if abs(head_angle) >= f32(layout.JOINT_LIMIT):
            states[agent_index, PHASE] = 0.5 if head_angle > 0 else 0.0
        wave = 0.0 if states[agent_index, PHASE] else 1.0
        _run_circuit(gait, wave, observations[agent_index], actions[agent_index])


@kernel
def _step_gait_switch(
    swim: Gait,
    crawl: Gait,
    speed_threshold: float,
    averaging_rate: float,
    states: Float64Array,
    observations: Float32Array,
    actions: Float32Array,
) -> None:
    """Crawl while the moving average of joint speed is below `speed_threshold` (rad/s)."""
    for agent_index in range(len(actions)):
        state = states[agent_index]
        speed_sum = 0.0
        for joint in range(layout.NUM_JOINTS):
            speed_sum += np.float64(abs(observations[agent_index, layout.JOINT_VELOCITIES + joint]))
        speed = speed_sum / layout.NUM_JOINTS
        state[MEAN_JOINT_SPEED] += averaging_rate * (speed - state[MEAN_JOINT_SPEED])
        gait = crawl if state[MEAN_JOINT_SPEED] < speed_threshold else swim
        _step_gait(gait, state, observations[agent_index], actions[agent_index])


@kernel
def _step_gait_oracle(
    swim: Gait,
    crawl: Gait,
    on_land: Float64Array,
    states: Float64Array,
    observations: Float32Array,
    actions: Float32Array,
) -> None:
    for agent_index in range(len(actions)):
        gait = crawl if on_land[agent_index] else swim
        _step_gait(gait, states[agent_index], observations[agent_index], actions[agent_index])


class _GaitAgent(BatchAgent):
    observation_parts = layout.OBSERVATION
    action_parts = layout.ACTION

    def allocate_state(self, num_agents: int) -> None:
        self._states = np.zeros((num_agents, STATE_SIZE))

    def reset_state(self, agent_indices: list[int]) -> None:
        self._states[agent_indices] = (0, INITIAL_JOINT_SPEED)


class SingleGait(_GaitAgent):
    """Scripted: the best gait of a grid search for crossing both water and land."""

    settings_type = SingleGaitSettings

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _step_single_gait(self.settings.gait, self._states, observations, actions)


class Reflex(_GaitAgent):
    """Scripted, with no oscillator: the head's drive reverses when its joint reaches the limit."""

    settings_type = ReflexSettings

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        head_weight, proprioceptive_weight = self.settings.weights
        gait = (0.0, head_weight, proprioceptive_weight)
        _step_reflex(gait, self._states, observations, actions)


class GaitSwitch(_GaitAgent):
    """Scripted: swims, but crawls while its joints move slowly."""

    settings_type = GaitSwitchSettings

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        settings = self.settings
        _step_gait_switch(
            settings.swim,
            settings.crawl,
            settings.struggling,
            1 / settings.smoothing,
            self._states,
            observations,
            actions,
        )


class GaitOracle(_GaitAgent, Oracle):
    """Swims in water and crawls on land, using privileged state. Trained agents beat it."""

    settings_type = TwoGaitSettings

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        on_land = self._read_privileged_state("on_land")[0]
        _step_gait_oracle(
            self.settings.swim, self.settings.crawl, on_land, self._states, observations, actions
        )
