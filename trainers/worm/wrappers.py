"""The vector-env wrappers with which `ppo` trains the worm's circuits. Evaluation uses none."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from creaturegym.agents.parametric import count_parameters
from creaturegym.agents.worm import nmap
from creaturegym.agents.worm.ncap import Ncap
from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.jit import kernel
from creaturegym.envs.worm import config
from creaturegym.layouts import worm as layout
from creaturegym.trainers.ppo.interface import AnyVectorEnv, VectorStepResult
from creaturegym.trainers.ppo.wrappers import AnyVectorWrapper

INPUT_SIZE = count_parameters(nmap.INPUT_SHAPES)
CLOCK_SIZE = 3  # the cosine and sine of the oscillator's phase, and its period
MAX_PERIOD_LOGIT = 20.0

# In steps. These are the inner edges of the paper's two clusters of periods.
SWIM_PERIOD = 15.0
CRAWL_PERIOD = 55.0
# Steps on the new substrate before a crossing counts, so that oscillating at a shore earns nothing.
CONFIRMATION_STEPS = 10
RAMP_FRACTION = 0.3  # the shaping grows linearly over this first part of training


@kernel
def _update_circuit_inputs(states: Array, observations: Float32Array) -> None:
    for env_index in range(len(states)):
        nmap.update_inputs(states[env_index], observations[env_index:])


@kernel
def _update_modulation(weights: Array, states: Array, period_logits: Float32Array) -> None:
    """Step each circuit's GRU, and set its period from the sampled `period_logits` (num_envs,)."""
    for env_index in range(len(states)):
        nmap.update_modulation(weights[0], states[env_index], 1)
        states[env_index].period[0] = nmap.compute_period(period_logits[env_index])


def _advance_circuits(states: Array, observations: Float32Array) -> Float32Array:
    """Update `states` (num_envs,) from the env's `observations`, and return the wrapper's."""
    _update_circuit_inputs(states, np.ascontiguousarray(observations, np.float32))
    inputs = states.view(np.float32).reshape(len(states), -1)[:, :INPUT_SIZE]
    angle = 2 * np.pi * states["phase"]
    clock = np.column_stack([np.cos(angle), np.sin(angle), states["period"] / CRAWL_PERIOD])
    body = observations[:, : layout.OBSERVATION_SIZE]
    return np.concatenate([inputs, clock, body], axis=1, dtype=np.float32)


class CircuitState(AnyVectorWrapper):
    """Holds each circuit's oscillator and recurrent state, since `ppo` keeps none.

    An observation becomes the circuit's inputs and then, for the critic, the oscillator's clock and
    the env's observation. For `nmap` the action gains the period's logit: a square wave gives the
    period no gradient, so it is learned by the policy gradient, as any action is.
    """

    def __init__(self, vector_env: AnyVectorEnv, agent: Ncap | nmap.Nmap) -> None:
        super().__init__(vector_env)
        self._agent = agent
        self._is_modulated = isinstance(agent, nmap.Nmap)
        self._initial_state = nmap.allocate_states(1)
        if not self._is_modulated:
            self._initial_state["period"] = agent.period
        for group, silent_mask in agent.lesion_masks.items():
            self._initial_state[f"silent_{group}"][0, :, 0] = silent_mask
        self.states = self._initial_state.repeat(self.num_envs)

        action_limits = [1.0] * layout.NUM_JOINTS
        if self._is_modulated:
            action_limits.append(MAX_PERIOD_LOGIT)
        high = np.array(action_limits, np.float32)
        observation_size = INPUT_SIZE + CLOCK_SIZE + layout.OBSERVATION_SIZE
        self.single_action_space = Box(-high, high)
        self.single_observation_space = Box(-np.inf, np.inf, (observation_size,))
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(self, **kwargs: Any) -> tuple[Float32Array, dict[str, Any]]:
        observations, infos = self.env.reset(**kwargs)
        self.states[:] = self._initial_state
        return _advance_circuits(self.states, observations), infos

    def step(self, actions: Float32Array) -> VectorStepResult:
        if self._is_modulated:
            weights = self._agent.parameters.view(nmap.make_weights_dtype(1))
            _update_modulation(weights, self.states, actions[:, -1].copy())
        torques = actions[:, : layout.NUM_JOINTS]
        observations, rewards, terminated, truncated, infos = self.env.step(torques)
        for env_index in np.flatnonzero(terminated | truncated):
            final_observation = infos["final_obs"][env_index]
            wrapped = _advance_circuits(self.states[[env_index]], final_observation[None])
            infos["final_obs"][env_index] = wrapped[0]
            self.states[env_index] = self._initial_state[0]
        return _advance_circuits(self.states, observations), rewards, terminated, truncated, infos


class RewardShaping(AnyVectorWrapper):
    """Adds the paper's bonus for a confirmed shore crossing, and its penalty for the wrong gait.

    Args:
        vector_env: Provides each oscillator's period.
        is_reward_in_meters: Whether the env's reward is a distance, rather than 1 at full speed.
        transition_bonus: In multiples of one step's reward at full speed.
        mismatch_penalty: For each step with the other substrate's period, in the same unit.
        steps_done: The env steps that the run has already taken.
        total_steps: The env steps of the whole run.
    """

    def __init__(
        self,
        vector_env: CircuitState,
        is_reward_in_meters: bool,
        *,
        transition_bonus: float,
        mismatch_penalty: float,
        steps_done: int,
        total_steps: int,
    ) -> None:
        super().__init__(vector_env)
        self._circuit_env = vector_env
        self._transition_bonus = transition_bonus
        self._mismatch_penalty = mismatch_penalty
        self._steps_done = steps_done
        self._ramp_steps = RAMP_FRACTION * total_steps
        self._full_speed_reward = config.FULL_SPEED * layout.DT if is_reward_in_meters else 1.0
        self._on_land = np.zeros(self.num_envs, np.bool_)
        self._confirmed_on_land = np.zeros(self.num_envs, np.bool_)
        self._unconfirmed_steps = np.zeros(self.num_envs, np.int64)

    def step(self, actions: Float32Array) -> VectorStepResult:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._steps_done += self.num_envs
        is_active = ~(terminated | truncated)

        # The mismatch is 0 for this substrate's period, and 1 for the other's.
        target_periods = np.where(self._on_land, CRAWL_PERIOD, SWIM_PERIOD)
        periods = self._circuit_env.states["period"][:, 0]
        mismatch = abs(np.log(periods / target_periods)) * is_active
        mismatch /= math.log(CRAWL_PERIOD / SWIM_PERIOD)

        self._on_land = infos["on_land"]
        self._confirmed_on_land &= is_active  # a new episode starts in water
        is_unconfirmed = self._on_land != self._confirmed_on_land
        self._unconfirmed_steps = (self._unconfirmed_steps + 1) * is_unconfirmed
        crossed = self._unconfirmed_steps == CONFIRMATION_STEPS
        self._confirmed_on_land ^= crossed
        self._unconfirmed_steps[crossed] = 0

        ramp = min(1.0, self._steps_done / self._ramp_steps)
        shaping = self._transition_bonus * crossed - self._mismatch_penalty * mismatch
        rewards = rewards + ramp * self._full_speed_reward * shaping
        return observations, rewards, terminated, truncated, infos
