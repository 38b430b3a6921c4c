"""`evaluate`: score an agent on consecutive seeds."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from numbers import Integral
from statistics import fmean
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.env_validation import get_expected_normalizers, validate_agent
from creaturegym.agents.factory import open_agent
from creaturegym.agents.protocols import Agent, AgentSource, Privileged
from creaturegym.agents.serialization import get_agent_type_name, get_env_id
from creaturegym.agents.wrapper_state import override_normalizers
from creaturegym.benchmarks.results import Scores
from creaturegym.core.errors import InputError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.core.plugins import AGENTS
from creaturegym.core.seeding import validate_seed
from creaturegym.envs.factory import make_env
from creaturegym.envs.registry import get_task
from creaturegym.rollouts.env_utils import (
    Env,
    get_env_settings,
    get_training_differences,
    make_env_spec,
)
from creaturegym.rollouts.executors import Workers, get_worker_env, open_executor, split_into_chunks
from creaturegym.rollouts.runner import (
    compute_measures,
    get_max_batch_size,
    has_frozen_probe,
    run_episodes,
    run_frozen_probe,
)

MAX_EPISODES = 10**6


def evaluate(
    env: str | Env, agent: AgentSource, episodes: int = 10, seed: int = 0, workers: Workers = 1
) -> Scores:
    """Score an agent on consecutive seeds.

    A seed's score does not depend on the other seeds or on the workers. Each episode starts from
    the wrappers' initial state, so running means do not carry over from one to the next. An agent
    that was saved under `NormalizeObservation` is scored with the statistics that it saved.

    Args:
        env: An env id, or a single env with any wrappers.
        agent: Anything that `make_agent` takes.
        episodes: The number of episodes, up to a million.
        seed: The env's seed in the first episode. The agent's seeds are derived from the env's.
        workers: A number of processes, None for one per core, a Dask scheduler's address or
            client, or an executor.

    Returns:
        A dict with the `env` id and its `env_settings`, the `seeds`, their `returns`, the mean of
        each measure in `metrics`, and each episode's measures in `episodes`. `privileged` says
        whether the agent read the true state. `trained_with` has each env setting that differed
        when the agent was trained, with its value in training. A notebook displays the dict as a
        table.
    """
    seeds = make_seed_range(seed, episodes)
    with open_env_and_agent(env, agent) as (env, agent):
        scores = _score_with_workers(env, agent, seeds, workers)
        episode_scores = list(create_progress_bar(scores, total=len(seeds), unit="episode"))
    return Scores(
        env=get_env_id(env),
        env_settings=get_env_settings(env),
        trained_with=get_training_differences(agent, env),
        privileged=isinstance(agent, Privileged),
        seeds=list(seeds),
        returns=[episode["return"] for episode in episode_scores],
        metrics=compute_column_means(episode_scores),
        episodes=episode_scores,
    )


def make_seed_range(first_seed: int, episodes: int) -> range:
    """Validate both arguments, and return `episodes` consecutive seeds from `first_seed`."""
    if not isinstance(episodes, Integral) or not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES}, got {episodes!r}")
    first_seed = validate_seed(first_seed)
    return range(first_seed, first_seed + int(episodes))


@contextmanager
def open_env_and_agent(
    env: str | Env, source: AgentSource, /, **env_settings: Any
) -> Iterator[tuple[Env, Agent]]:
    """Yield `(env, agent)`, validated against each other, and close whichever was created here.

    `env_settings` apply only if `env` is an id.
    """
    with ExitStack() as stack:
        if isinstance(env, str):
            env = stack.enter_context(make_env(env, **env_settings))
        if not isinstance(env, gym.Env):
            raise InputError(f"env must be an env id or a single Gymnasium env, got {env!r:.80}")
        agent, metadata = stack.enter_context(open_agent(source, env))
        stack.enter_context(override_normalizers(get_expected_normalizers(agent, metadata), env))
        validate_agent(agent, metadata, env, for_training=False)
        yield env, agent


def score_episodes(env: Env, agent: Agent, seeds: Sequence[int]) -> Iterator[dict[str, float]]:
    """Yield each seed's return and measures, with its frozen probe's if the agent learns."""
    # A probe starts from the agent's state after its episode, so those episodes are not batched.
    batches = ([seed] for seed in seeds) if has_frozen_probe(env, agent) else [seeds]
    for batch in batches:
        for seed, trace in zip(batch, run_episodes(env, agent, batch), strict=True):
            yield compute_measures(env, trace) | run_frozen_probe(env, agent, seed)


def score_spec(
    env_id: str, measure: str, seeds: range, env_settings: Mapping[str, Any], spec: str
) -> list[float]:
    """Return the `measure` of agent `spec` on each seed.

    This is `compare`'s worker job. It is defined here so that workers import neither matplotlib
    nor SciPy.
    """
    with open_env_and_agent(env_id, spec, **env_settings) as (env, agent):
        values = [episode.get(measure, math.nan) for episode in score_episodes(env, agent, seeds)]
    for seed, value in zip(seeds, values, strict=True):
        if not math.isfinite(value):
            raise InputError(f"{measure} must be finite, got {value} for {spec} on seed {seed}")
    return values


def collect_columns(rows: Iterable[Mapping[str, float]]) -> dict[str, list[float]]:
    """Collect each measure's values from the rows that have it."""
    columns: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row.items():
            columns.setdefault(name, []).append(value)
    return columns


def compute_column_means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Return each measure's mean over the rows that have it."""
    return {name: fmean(values) for name, values in collect_columns(rows).items()}


def benefits_from_workers(env: Env, agent: Agent, episodes: int) -> bool:
    """Return whether to use worker processes by default.

    Only a slow task amortizes their startup, and only built-in agents are known to be picklable.
    """
    return (
        get_task(env.unwrapped.spec).slow
        and episodes > 2
        and AGENTS.is_built_in(get_agent_type_name(agent))
    )


def _score_with_workers(
    env: Env, agent: Agent, seeds: range, workers: Workers
) -> Iterator[dict[str, float]]:
    if workers == 1:
        yield from score_episodes(env, agent, seeds)
        return
    job = partial(_score_chunk, make_env_spec(env), agent)
    with open_executor(workers, max_workers=len(seeds)) as executor:
        chunks = split_into_chunks(seeds, get_max_batch_size(env, agent), executor)
        yield from chain.from_iterable(executor.map(job, chunks))


def _score_chunk(env_spec: EnvSpec, agent: Agent, seeds: Sequence[int]) -> list[dict[str, float]]:
    env = get_worker_env(env_spec)
    agent = copy.deepcopy(agent)  # threads would otherwise share it
    return list(score_episodes(env, agent, seeds))
