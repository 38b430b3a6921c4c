"""Episode runners, which step one episode in any env, or many in a native vector env."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import SupportsFloat

import numpy as np
from gymnasium.utils.seeding import np_random

from creaturegym.agents.base import BatchAgent
from creaturegym.agents.protocols import Agent
from creaturegym.core.arrays import Array, BoolArray, Float64Array
from creaturegym.core.intake import take, to_array
from creaturegym.core.jit import kernel
from creaturegym.core.seeding import derive_agent_seed
from creaturegym.envs.array_vector_env import REWARD_ROW, TERMINATED_ROW, ArrayVectorEnv
from creaturegym.envs.base import (
    CreatureEnv,
    Info,
    Trace,
    stack_info_values,
    strip_standard_wrappers,
)
from creaturegym.rollouts.env_utils import Env


def build_trace(rewards: Sequence[SupportsFloat], infos: Sequence[Info]) -> Trace:
    """Return a column for each key of `infos`, and one named "reward"."""
    columns = {key: stack_info_values(infos, key) for key in set().union(*infos)}
    return columns | {"reward": np.array(rewards, float)}


class EpisodeRunner(ABC):
    """One episode per seed, stepped together. A `StepCallback` receives it after every step.

    Each array has one row per seed. The next step overwrites it, so copy what must persist.
    """

    seeds: Sequence[int]
    agent: Agent
    steps = 0  # the number of steps taken so far
    is_running = True  # whether any episode is still running

    @abstractmethod
    def step(self) -> None:
        """Compute the agent's actions, and step the running episodes."""

    @abstractmethod
    def stop_episodes(self, stop_mask: BoolArray) -> None:
        """End the episodes that `stop_mask`, of shape (num_envs,), selects."""

    @abstractmethod
    def get_traces(self) -> list[Trace]:
        """Return the trace of each episode, in the order of `seeds`."""

    @property
    @abstractmethod
    def observations(self) -> Array:
        """The latest observations, of shape (num_envs, *observation_shape)."""

    @property
    @abstractmethod
    def actions(self) -> Array:
        """The agent's latest actions before clipping, of shape (num_envs, *action_shape)."""

    @property
    @abstractmethod
    def terminated(self) -> BoolArray:
        """Whether each finished episode was terminated rather than truncated."""

    @property
    @abstractmethod
    def rewards(self) -> Float64Array:
        """The latest rewards, of shape (num_envs,). They are zero after the reset."""

    @property
    @abstractmethod
    def infos(self) -> Mapping[str, Array]:
        """The latest `info`, with one row per env for each key."""


class SingleEpisodeRunner(EpisodeRunner):
    """Runs one episode of any agent in any env."""

    def __init__(self, env: Env, agent: Agent, seed: int) -> None:
        self.env = env
        self.agent = agent
        self.seeds = [seed]
        self._observation, self._info = env.reset(seed=seed)
        agent.reset(seed=derive_agent_seed(seed))

        self._inner_env, self._max_episode_steps = strip_standard_wrappers(env)
        self._terminated = False
        self._stores_actions = False
        self._stores_infos = isinstance(env.unwrapped, CreatureEnv)  # only it has measures
        self._copy_info: Callable[[Info], Info] = dict.copy
        self._rewards: list[SupportsFloat] = []
        self._infos: list[Info] = []

    def enable_action_storage(self) -> None:
        """Make `actions` available, as a copy, since a wrapper may modify an action in place."""
        self._stores_actions = True

    def enable_info_storage(self) -> None:
        """Add `info` to the trace of any env, as a deep copy, since the env may reuse arrays."""
        if not self._stores_infos:
            self._stores_infos = True
            self._copy_info = copy.deepcopy

    def step(self) -> None:
        action = self.agent.act(self._observation)
        if self._stores_actions:
            self._actions = np.array(to_array(action, "action"))[None]
        self._observation, reward, terminated, truncated, self._info = self._inner_env.step(action)
        self._rewards.append(reward)
        if self._stores_infos:
            self._infos.append(self._copy_info(self._info))
        self.steps += 1
        if terminated or truncated or self.steps == self._max_episode_steps:
            self.is_running = False
            self._terminated = bool(terminated)

    def stop_episodes(self, stop_mask: BoolArray) -> None:
        if stop_mask[0]:
            self.is_running = False

    def get_traces(self) -> list[Trace]:
        return [build_trace(self._rewards, self._infos)]

    @property
    def observations(self) -> Array:
        return np.asarray(self._observation)[None]

    @property
    def actions(self) -> Array:
        return self._actions

    @property
    def terminated(self) -> BoolArray:
        return np.array([self._terminated])

    @property
    def rewards(self) -> Float64Array:
        return np.array(self._rewards[-1:] or [0], float)

    @property
    def infos(self) -> Mapping[str, Array]:
        return {key: stack_info_values([self._info], key) for key in self._info}


@kernel
def _append_step_results(
    step_results: Float64Array,
    step: int,
    active_mask: BoolArray,
    episode_lengths: Array,
    history: Float64Array,
) -> bool:
    """Append a step to the history of each active env, and deactivate those that are done.

    Args:
        step_results: The rewards, termination flags and `info` values, (num_fields, num_envs).
        step: The index of this step in the episodes.
        active_mask: Which episodes are running, (num_envs,). Updated in place.
        episode_lengths: The steps in each episode so far, (num_envs,). Updated in place.
        history: The output, (num_envs, num_fields, max_episode_steps).

    Returns:
        Whether any env is still active.
    """
    any_active = False
    for env_index in range(len(active_mask)):
        if active_mask[env_index]:
            for field_index in range(len(step_results)):
                history[env_index, field_index, step] = step_results[field_index, env_index]
            episode_lengths[env_index] = step + 1
            terminated = step_results[TERMINATED_ROW, env_index]
            active_mask[env_index] = not terminated and step + 1 < history.shape[2]
            any_active |= active_mask[env_index]
    return any_active


class VectorEpisodeRunner(EpisodeRunner):
    """Runs a batched built-in agent in a native vector env, with one sub-env per seed."""

    agent: BatchAgent

    def __init__(
        self,
        vector_env: ArrayVectorEnv,
        agent: BatchAgent,
        seeds: Sequence[int],
        max_episode_steps: int,
    ) -> None:
        self.vector_env = vector_env
        self.agent = agent
        self.seeds = seeds
        vector_env.active_mask[:] = True
        for env_index, seed in enumerate(seeds):
            rng, _ = np_random(seed)
            vector_env.reset_env(env_index, rng)
        agent.reset([derive_agent_seed(seed) for seed in seeds])

        self._observations, self._step_results = vector_env.allocate_buffers()
        vector_env.observe_into(self._observations, self._step_results)
        self._step_results[REWARD_ROW] = 0
        action_shape = vector_env.action_space.shape or ()
        self._actions, self._clipped_actions = np.zeros((2, *action_shape), np.float32)
        # The agent takes one row per creature, so these views merge the env and creature axes.
        num_agents = agent.batch_shape.num_agents
        self._agent_observations = self._observations.reshape(num_agents, -1)
        self._agent_actions = self._actions.reshape(num_agents, -1)
        self._episode_lengths = np.zeros(len(seeds), np.int64)
        self._history = np.empty((len(seeds), len(self._step_results), max_episode_steps))

    def step(self) -> None:
        vector_env = self.vector_env
        step_results = self._step_results
        self.agent.write_actions(self._agent_observations, self._agent_actions)
        take(self._actions, self._clipped_actions)
        vector_env.step_into(self._clipped_actions, self._observations, step_results)
        self.is_running = _append_step_results(
            step_results, self.steps, vector_env.active_mask, self._episode_lengths, self._history
        )
        self.steps += 1

    def stop_episodes(self, stop_mask: BoolArray) -> None:
        self.vector_env.active_mask &= ~stop_mask
        self.is_running = bool(self.vector_env.active_mask.any())

    def get_traces(self) -> list[Trace]:
        traces: list[Trace] = []
        for env_history, episode_length in zip(self._history, self._episode_lengths, strict=True):
            step_results = env_history[:, :episode_length]
            infos = self.vector_env.unpack_infos(step_results)
            traces.append(infos | {"reward": step_results[REWARD_ROW]})
        return traces

    @property
    def observations(self) -> Array:
        return self._observations

    @property
    def actions(self) -> Array:
        actions: Array = self._actions
        return actions

    @property
    def terminated(self) -> BoolArray:
        env_indices = np.arange(len(self.seeds))
        final_flags = self._history[env_indices, TERMINATED_ROW, self._episode_lengths - 1]
        return np.asarray(final_flags, np.bool_)

    @property
    def rewards(self) -> Float64Array:
        rewards: Float64Array = self._step_results[REWARD_ROW]
        return rewards

    @property
    def infos(self) -> Mapping[str, Array]:
        return self.vector_env.unpack_infos(self._step_results)
