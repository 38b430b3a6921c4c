"""Baseline agents that ignore their observations, for any env."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from creaturegym.agents.base import BatchAgent
from creaturegym.agents.parametric import ParametricAgent, count_parameters, get_flat_sizes
from creaturegym.core import portable_math
from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.core.jit import kernel
from creaturegym.core.portable_math import f32
from creaturegym.core.settings import within

# Limits on the buffer of pre-sampled actions in `Random`.
MAX_BUFFER_STEPS = 512
MAX_BUFFER_ELEMENTS = 2**22

# Limits on the period of `OpenLoop`.
MIN_PERIOD = 2.0  # steps
MAX_OCTAVES = 20.0


class Random(BatchAgent):
    """Uniform random actions."""

    reads_observation = False
    _buffer_position: int  # the index of the next unused step in `_action_buffer`

    def allocate_state(self, num_agents: int) -> None:
        # Actions are sampled in advance, since one call to the generator costs several env steps.
        action_size = self.action_space.low.size
        num_steps = min(MAX_BUFFER_STEPS, 1 + MAX_BUFFER_ELEMENTS // (num_agents * action_size))
        self._action_buffer = np.empty((num_steps, num_agents, action_size), np.float32)
        self._buffer_position = num_steps

    def reset_state(self, agent_indices: list[int]) -> None:
        if len(agent_indices) == self.batch_shape.num_agents:
            self._buffer_position = len(self._action_buffer)
        else:
            self._sample_actions(agent_indices)

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        if self._buffer_position == len(self._action_buffer):
            self._buffer_position = 0
            self._sample_actions(range(len(actions)))
        actions[:] = self._action_buffer[self._buffer_position]
        self._buffer_position += 1

    def _sample_actions(self, agent_indices: Iterable[int]) -> None:
        """Refill the unused steps of the buffer for `agent_indices`."""
        low = self.action_space.low.ravel()
        high = self.action_space.high.ravel()
        for agent_index in agent_indices:
            unused = self._action_buffer[self._buffer_position :, agent_index]
            samples = self._get_rng(agent_index).random(unused.shape)
            unused[:] = low + (high.astype(float) - low) * samples


class Still(BatchAgent):
    """Every action is zero."""

    reads_observation = False

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        actions.fill(0)


class Constant(ParametricAgent):
    """The same action at every step, for any env. Its weights are that action."""

    default_trainer = "cma-es"
    reads_observation = False

    def setup_model(self) -> None:
        _, action_size = get_flat_sizes(self.observation_space, self.action_space)
        self.shapes = {"action": (action_size,)}
        self.parameters = (self.action_space.low / 2 + self.action_space.high / 2).astype(f32)

    def arrange_weights(self) -> None:
        self._actions = self._parameter_rows.clip(self.action_space.low, self.action_space.high)

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        actions[:] = self._actions


@kernel
def _evaluate_fourier_series(
    parameters: Float32Array,
    periods: Float64Array,
    action_bounds: Float32Array,
    basis: Float32Array,
    step_counts: Float64Array,
    actions: Float32Array,
) -> None:
    """Write each agent's clipped Fourier series to `actions`, and increment `step_counts`.

    Args:
        parameters: Shape (num_agents or 1, num_parameters): octaves, mean, then amplitudes.
        periods: Shape (num_agents or 1,), in steps.
        action_bounds: Shape (2, action_size): low, then high.
        basis: A work buffer of shape (2 * harmonics,).
        step_counts: Shape (num_agents,).
        actions: The output, of shape (num_agents, action_size).
    """
    action_size = actions.shape[1]
    for agent_index in range(len(actions)):
        coefficients = parameters[agent_index % len(parameters), 1:]
        action = actions[agent_index]
        cycles = step_counts[agent_index] / periods[agent_index % len(periods)]
        step_counts[agent_index] += 1
        angle = f32(2 * math.pi * (cycles - np.floor(cycles + 0.5)))
        base_cos, base_sin = portable_math.cos_sin(angle)
        cos = base_cos
        sin = base_sin
        for k in range(0, len(basis), 2):
            basis[k] = cos
            basis[k + 1] = sin
            cos, sin = cos * base_cos - sin * base_sin, sin * base_cos + cos * base_sin
        portable_math.copy(coefficients[:action_size], action)
        amplitudes = coefficients[action_size:].reshape(len(basis), action_size)
        portable_math.accumulate_matvec(amplitudes, basis, action)
        for j in range(action_size):
            action[j] = portable_math.clip(action[j], action_bounds[0, j], action_bounds[1, j])


@dataclass(frozen=True)
class OpenLoopSettings:
    period: Annotated[float, within(MIN_PERIOD, 10**6)] = 30.0
    """The initial period in steps. Training multiplies it by 2 to the power of `octaves`."""
    harmonics: Annotated[int, within(1, 256)] = 3
    """The number of harmonics in the series."""


class OpenLoop(ParametricAgent):
    """A Fourier series in time that ignores observations, for any env."""

    settings_type = OpenLoopSettings
    default_trainer = "cma-es"
    reads_observation = False

    @property
    def period(self) -> float:
        """The period under the current weights, in steps."""
        return float(self._periods[0])

    def setup_model(self) -> None:
        _, action_size = get_flat_sizes(self.observation_space, self.action_space)
        basis_size = 2 * self.settings.harmonics  # a cosine and a sine for each harmonic
        self.shapes = {
            "octaves": (1,),
            "mean": (action_size,),
            "amplitudes": (basis_size, action_size),
        }
        self._action_bounds = np.array([self.action_space.low, self.action_space.high], f32)
        self.parameters = np.zeros(count_parameters(self.shapes), f32)
        self.parameters[1 : 1 + action_size] = (self._action_bounds / 2).sum(axis=0)
        self._basis = np.zeros(basis_size, f32)

    def allocate_state(self, num_agents: int) -> None:
        self._step_counts = np.zeros(num_agents)

    def reset_state(self, agent_indices: list[int]) -> None:
        self._step_counts[agent_indices] = 0

    def arrange_weights(self) -> None:
        octaves = self._parameter_rows[:, 0].astype(float).clip(-MAX_OCTAVES, MAX_OCTAVES)
        scales = np.exp2(octaves).astype(f32)  # rounded, since libraries differ in the last bit
        self._periods = np.maximum(self.settings.period * scales.astype(float), MIN_PERIOD)

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _evaluate_fourier_series(
            self._parameter_rows,
            self._periods,
            self._action_bounds,
            self._basis,
            self._step_counts,
            actions,
        )
