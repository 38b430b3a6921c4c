"""Workloads that apply to any env: the loops that users write, including their resets."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import count, cycle, islice
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np

from creaturegym.agents.factory import make_agent
from creaturegym.agents.protocols import Agent
from creaturegym.benchmarks.evaluation import evaluate
from creaturegym.benchmarks.speed.timer import Comparison, Workload
from creaturegym.core.arrays import Float32Array
from creaturegym.core.seeding import derive_agent_seed
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.executors import open_local_executor
from creaturegym.rollouts.runner import compute_measures, run_episode, run_episodes
from creaturegym.trainers.train import train

NUM_ACTION_BATCHES = 20  # a vector workload cycles through this many


def sample_actions(*shape: int) -> list[Float32Array]:
    """Sample actions in ±1 with a fixed seed, as `shape[0]` arrays of shape `shape[1:]`."""
    return list(np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32))


def limit_torch_threads() -> None:
    """Make torch use a single thread."""
    import torch

    torch.set_num_threads(1)


def make_step_workload(env_id: str, num_steps: int = 500) -> Workload:
    """Build a workload that steps an env from `gym.make` with random actions."""
    env = gym.make(env_id)
    env.reset(seed=0)
    actions = sample_actions(num_steps, *env.action_space.shape or ())

    def run_steps() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return num_steps

    return run_steps


def make_batch_step_workload(
    vector_env: Any, num_envs: int, action_shape: tuple[int, ...], num_steps: int
) -> Workload:
    """Build a workload that steps a vector env of any library with random actions.

    Args:
        vector_env: A vector env of Gymnasium, EnvPool or Stable-Baselines3.
        num_envs: The number of sub-envs.
        action_shape: The shape of one sub-env's action.
        num_steps: The number of calls to `step`. Each counts as `num_envs` steps.
    """
    vector_env.reset()
    action_batches = cycle(sample_actions(NUM_ACTION_BATCHES, num_envs, *action_shape))

    def run_steps() -> int:
        for actions in islice(action_batches, num_steps):
            vector_env.step(actions)
        return num_steps * num_envs

    return run_steps


def make_vector_step_workload(
    env_id: str, num_envs: int, num_steps: int = 20, **env_settings: Any
) -> Workload:
    """Build a workload that steps a vector env from `gym.make_vec` with random actions."""
    vector_env: Any = gym.make_vec(env_id, num_envs, **env_settings)
    action_shape = vector_env.single_action_space.shape
    return make_batch_step_workload(vector_env, num_envs, action_shape, num_steps)


def make_envpool_workload(env_id: str, num_envs: int, num_steps: int = 20) -> Workload:
    """Build a workload that steps an EnvPool env on one thread with random actions."""
    import envpool

    with warnings.catch_warnings(action="ignore"):  # about the precision of its spaces
        vector_env = envpool.make_gymnasium(env_id, num_envs=num_envs, num_threads=1)
        action_shape = vector_env.action_space.shape
        return make_batch_step_workload(vector_env, num_envs, action_shape, num_steps)


def make_rollout_workload(env_id: str, agent_name: str) -> Workload:
    """Build a workload that runs and measures one episode, as `eval` and `train` do."""
    env = gym.make(env_id)
    agent = make_agent(agent_name, env)
    seeds = count()

    def run_steps() -> int:
        trace = run_episode(env, agent, next(seeds))
        compute_measures(env, trace)
        return len(trace["reward"])

    return run_steps


def make_user_loop_workload(env_id: str, agent_name: str) -> Workload:
    """Build `make_act_step_workload` from an env's id and an agent's name."""
    env = gym.make(env_id)
    return make_act_step_workload(env, make_agent(agent_name, env))


def make_act_step_workload(env: Env, agent: Agent) -> Workload:
    """Build a workload that runs one episode in a Python loop of `act` and `step`."""
    seeds = count()

    def run_steps() -> int:
        seed = next(seeds)
        observation, _ = env.reset(seed=seed)
        agent.reset(seed=derive_agent_seed(seed))
        num_steps = 0
        is_done = False
        while not is_done:
            observation, _, terminated, truncated, _ = env.step(agent.act(observation))
            num_steps += 1
            is_done = terminated or truncated
        return num_steps

    return run_steps


def make_evaluation_workload(
    env_id: str, agent_name: str, num_episodes: int, function: Callable[..., object] = evaluate
) -> Workload:
    """Build a workload that calls `evaluate` or `record`, which creates the env and the agent."""
    env = gym.make(env_id)
    traces = run_episodes(env, make_agent(agent_name, env), range(num_episodes))
    num_steps = sum(len(trace["reward"]) for trace in traces)

    def run_steps() -> int:
        function(env_id, agent_name, num_episodes)
        return num_steps

    return run_steps


def make_evolution_workload(env_id: str, agent_name: str) -> Workload:
    """Build a workload that runs `cma-es` with its defaults and checkpoints, on one worker.

    The step count is correct only if no episode ends before the time limit.
    """
    max_episode_steps = gym.spec(env_id).max_episode_steps or 0

    def run_steps() -> int:
        with (
            TemporaryDirectory() as directory,
            open_local_executor(1, use_threads=True) as executor,
        ):
            result = train(env_id, agent_name, directory, trainer="cma-es", workers=executor)
        return int(result.summary["episodes"]) * max_episode_steps

    return run_steps


def make_rollout_comparisons(
    env_id: str, agent_name: str, name_prefix: str, target_ratio: float
) -> list[Comparison]:
    """Build the comparisons of `evaluate` and `cma-es` against a user's loop with that agent."""
    peer_name = "the plain gym.make loop"
    make_peer_workload = partial(make_user_loop_workload, env_id, agent_name)
    return [
        Comparison(
            f"{name_prefix} evaluate, 10 episodes",
            partial(make_evaluation_workload, env_id, agent_name, 10),
            peer_name,
            make_peer_workload,
        ),
        Comparison(
            f"{name_prefix} evaluate, 100 episodes",
            partial(make_evaluation_workload, env_id, agent_name, 100),
            peer_name,
            make_peer_workload,
            target_ratio,
        ),
        Comparison(
            f"{name_prefix} cma-es",
            partial(make_evolution_workload, env_id, agent_name),
            peer_name,
            make_peer_workload,
            target_ratio,
            num_rounds=3,
        ),
    ]
