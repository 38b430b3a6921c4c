"""One segment of training: about one episode in every env, between two checkpoints.

A segment creates its envs and has its own seed. A resumed run therefore equals an uninterrupted
one, and a checkpoint holds only arrays, with no env state.
"""

import pkgutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from threadpoolctl import threadpool_limits

from creaturegym.agents.parametric import ParametricAgent
from creaturegym.agents.protocols import Agent
from creaturegym.core.arrays import Array
from creaturegym.core.plugins import TASKS
from creaturegym.core.seeding import create_agent_rng
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.trainers.ppo.interface import Adapter, AnyVectorEnv, PpoSettings
from creaturegym.trainers.ppo.learner import Learner
from creaturegym.trainers.ppo.rollout_buffer import RolloutCollector
from creaturegym.trainers.ppo.wrappers import ActionRepeat, RecordEpisodeReturns


class SegmentResult(NamedTuple):
    agent: ParametricAgent
    learner_state: dict[str, Array]
    mean_return: float  # unshaped, with exploration noise; NaN if no full episode fits
    diagnostics: dict[str, float]  # of the last update


@dataclass(frozen=True)
class Segment:
    """A unit of training that can be pickled and sent to a worker."""

    adapter_path: str  # as module:name
    env_spec: EnvSpec
    env_overrides: dict[str, Any]  # the env settings of the curriculum's phase
    settings: PpoSettings
    steps_done: int  # env steps before this segment
    steps: int  # env steps in this segment
    seed: int

    def run(self, agent: Agent, learner_state: dict[str, Array]) -> SegmentResult:
        """Continue training `agent` from `learner_state`, which is empty at the start of a run."""
        assert isinstance(agent, ParametricAgent)
        settings = self.settings
        rng = create_agent_rng(self.seed)
        adapter_class = pkgutil.resolve_name(self.adapter_path)
        adapter: Adapter = adapter_class(agent, get_worker_env(self.env_spec), settings)
        with (
            threadpool_limits(1, "blas"),  # rounding may depend on the thread count
            closing(RecordEpisodeReturns(self._make_vector_env())) as recorder,
            ThreadPoolExecutor(1) as critic_executor,
        ):
            vector_env = adapter.wrap_env(recorder, self.steps_done)
            if settings.action_repeat > 1:
                vector_env = ActionRepeat(vector_env, settings.action_repeat)
            learner = Learner(adapter, vector_env, rng, self.steps_done)
            if learner_state:
                learner.load_state(learner_state)
            collector = RolloutCollector(vector_env, learner.actor, rng, self.seed)
            for _ in range(self.steps // settings.env_steps_per_rollout):
                buffer = collector.collect_rollout(settings.rollout_steps)
                diagnostics = learner.update_policy(buffer, critic_executor)
                del buffer  # so that two rollouts are never in memory together

        # A segment shorter than an episode records only early terminations, which biases the mean.
        time_limit = self.env_spec.max_episode_steps or 0
        covers_episode = self.steps >= vector_env.num_envs * time_limit
        mean_return = float("nan")
        if covers_episode and recorder.returns:
            mean_return = fmean(recorder.returns)
        return SegmentResult(agent, learner.get_state(), mean_return, diagnostics)

    def _make_vector_env(self) -> AnyVectorEnv:
        """Make the task's native vector env if possible, and otherwise a `SyncVectorEnv`."""
        spec = self.env_spec
        num_envs = self.settings.envs
        vector_kwargs: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP}
        # Only a task's vector env is known to take an autoreset mode, and it takes no wrappers.
        if (
            spec.id in TASKS.list_names()
            and spec.vector_entry_point
            and not spec.additional_wrappers
        ):
            return gym.make_vec(spec, num_envs, **vector_kwargs, **self.env_overrides)
        return gym.make_vec(spec, num_envs, "sync", vector_kwargs, **self.env_overrides)
