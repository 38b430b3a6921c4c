"""The episode loop. Every score is computed here from the env, and never reported by an agent."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from creaturegym.agents.base import BatchAgent
from creaturegym.agents.protocols import Agent, Evolvable, Freezable
from creaturegym.agents.vectorize import get_batch_shape, supports_batches, vectorize_agent
from creaturegym.core.arrays import Array, BoolArray
from creaturegym.core.introspection import is_unmodified
from creaturegym.core.plugins import FAST_PATHS
from creaturegym.core.seeding import derive_probe_seed
from creaturegym.envs.array_vector_env import ArrayVectorEnv
from creaturegym.envs.base import CreatureEnv, Trace, strip_standard_wrappers
from creaturegym.rollouts.env_utils import Env, preserve_wrapper_state
from creaturegym.rollouts.episodes import EpisodeRunner, SingleEpisodeRunner, VectorEpisodeRunner
from creaturegym.rollouts.step_log import WrappedTrace, log_unwrapped_steps

# Called after the reset and after each step. It may return a mask of the episodes to stop.
StepCallback = Callable[[EpisodeRunner], BoolArray | None]

MAX_BATCH_STEPS = 2**20  # summed over the envs of a batch, to bound the memory of its history


def run_episodes(
    env: Env,
    agent: Agent,
    seeds: Sequence[int],
    parameters: Array | None = None,
    callback: StepCallback | None = None,
) -> Iterator[Trace]:
    """Run one episode per seed, on the fastest path that is bit-exact with a plain step loop.

    A built-in agent in an unwrapped env with a native vector env runs its seeds in batches. All
    other pairs run one seed at a time, on the `env` and `agent` objects themselves. So does a
    single seed without a callback.

    Args:
        env: A single env. The state of its wrappers is restored after each episode.
        agent: An agent for one creature of `env`.
        seeds: The env's seed in each episode. The agent's seed is derived from it.
        parameters: The agent's weights in each episode, of shape (len(seeds), num_parameters).
            They are set on a copy of `agent`, which must be `Evolvable`.
        callback: Called for each batch after its reset and after every step.

    Yields:
        The trace of each episode, in the order of `seeds`.
    """
    if parameters is not None:
        agent = copy.deepcopy(agent)
    has_callback = callback is not None
    max_batch_size = get_max_batch_size(env, agent, has_callback)
    if not seeds:
        return
    batch_count = math.ceil(len(seeds) / max_batch_size)
    batch_size = math.ceil(len(seeds) / batch_count)
    for start in range(0, len(seeds), batch_size):
        batch_seeds = seeds[start : start + batch_size]
        batch_parameters = None if parameters is None else parameters[start : start + batch_size]
        runner: EpisodeRunner
        with preserve_wrapper_state(env), log_unwrapped_steps(env) as step_log:
            if max_batch_size > 1 and (len(batch_seeds) > 1 or has_callback):
                runner = _create_vector_runner(env, agent, batch_seeds, batch_parameters)
            else:
                runner = _create_single_runner(env, agent, batch_seeds[0], batch_parameters)
            traces = _run_to_completion(runner, callback)
        del runner  # free its vector env before the next one is allocated
        for trace in traces:
            yield step_log.attach_to(trace) if step_log else trace


def run_episode(env: Env, agent: Agent, seed: int) -> Trace:
    """Run one episode, and return its trace."""
    return next(run_episodes(env, agent, [seed]))


def iterate_steps(env: Env, agent: Agent, seed: int) -> Iterator[EpisodeRunner]:
    """Run one episode in `env` itself, yielding its runner after the reset and after each step."""
    with preserve_wrapper_state(env):
        yield from _iterate_runner(_create_single_runner(env, agent, seed))


def get_max_batch_size(env: Env, agent: Agent, has_callback: bool = False) -> int:
    """Return the maximum number of episodes that `run_episodes` steps together.

    A fast path, which runs one episode at a time, is preferred to a batch. It cannot call a
    callback, so `has_callback` disables it.
    """
    inner_env, max_episode_steps = strip_standard_wrappers(env)
    if not (isinstance(inner_env, CreatureEnv) and is_unmodified(inner_env, "batch")):
        return 1
    if inner_env.render_mode or not supports_batches(agent):
        return 1
    if not has_callback and _find_fast_path(env, agent):
        return 1
    assert isinstance(agent, BatchAgent)
    agents_per_env = get_batch_shape(env).agents_per_env or 1
    agent_limit = agent.most_lanes // agents_per_env
    memory_limit = MAX_BATCH_STEPS // max_episode_steps
    return max(1, min(inner_env.most_lanes, agent_limit, memory_limit))


def compute_measures(env: Env, trace: Trace) -> dict[str, float]:
    """Compute the return and the task's measures. The latter include steps that wrappers skip."""
    env_trace = trace.unwrapped if isinstance(trace, WrappedTrace) else trace
    measures = env.unwrapped.measure(env_trace) if isinstance(env.unwrapped, CreatureEnv) else {}
    episode_return = float(trace["reward"].sum())
    return {"return": episode_return} | {name: float(measures[name]) for name in measures}


def has_frozen_probe(env: Env, agent: Agent) -> bool:
    """Return whether `agent` learns within an episode, and `env` has a single creature."""
    return isinstance(agent, Freezable) and not get_batch_shape(env).agents_per_env


def run_frozen_probe(env: Env, agent: Agent, seed: int) -> dict[str, float]:
    """Measure what `agent` retains from the episode with `seed`, which it has just finished.

    A fast learner can track its reward while ignoring its observations. To exclude that, a frozen
    copy runs another episode from a new initial state.

    Returns:
        That episode's measures, each with the prefix "probe_". Empty if the agent has no probe.
    """
    if not has_frozen_probe(env, agent):
        return {}
    frozen_agent = cast(Freezable, copy.deepcopy(agent))
    frozen_agent.freeze()
    trace = run_episode(env, frozen_agent, derive_probe_seed(seed))
    return {f"probe_{name}": value for name, value in compute_measures(env, trace).items()}


def _create_single_runner(
    env: Env, agent: Agent, seed: int, parameters: Array | None = None
) -> SingleEpisodeRunner:
    """Reset `env` and `agent`, with `parameters` of shape (1, num_parameters) if given."""
    if parameters is not None:
        cast(Evolvable, agent).set_parameters(parameters[0])
    return SingleEpisodeRunner(env, vectorize_agent(agent, env), seed)


def _create_vector_runner(
    env: Env, agent: Agent, seeds: Sequence[int], parameters: Array | None
) -> VectorEpisodeRunner:
    """Vectorize and reset `env` and `agent`, with one row of `parameters` per seed if given."""
    inner_env, max_episode_steps = strip_standard_wrappers(env)
    assert isinstance(inner_env, CreatureEnv)
    vector_env = inner_env.batch(len(seeds))
    assert isinstance(vector_env, ArrayVectorEnv)
    batched_agent = vectorize_agent(agent, vector_env)
    assert isinstance(batched_agent, BatchAgent)
    if parameters is not None:
        cast(Evolvable, batched_agent).set_parameters(parameters)
    return VectorEpisodeRunner(vector_env, batched_agent, seeds, max_episode_steps)


def _iterate_runner(runner: EpisodeRunner) -> Iterator[EpisodeRunner]:
    yield runner
    while runner.is_running:
        runner.step()
        yield runner


def _run_to_completion(runner: EpisodeRunner, callback: StepCallback | None) -> list[Trace]:
    if isinstance(runner, SingleEpisodeRunner) and callback is None:
        fast_path = _find_fast_path(runner.env, runner.agent)
        if fast_path:
            return [fast_path(runner.observations[0])]
    for _ in _iterate_runner(runner):
        if callback is not None:
            stop_mask = callback(runner)
            if stop_mask is not None:
                runner.stop_episodes(np.asarray(stop_mask, np.bool_))
    return runner.get_traces()


def _find_fast_path(env: Env, agent: Agent) -> Callable[[Array], Trace] | None:
    """Return the plugin function that runs a full episode from its first observation, or None."""
    species = env.metadata.get("creature")
    return FAST_PATHS.load(species)(env, agent) if species in FAST_PATHS.list_names() else None
