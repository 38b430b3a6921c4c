"""The `cma-es` trainer, which evolves any agent that has a flat parameter vector."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, ClassVar

import numpy as np
from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.baselines import Random
from creaturegym.agents.parametric import NormalizingAgent
from creaturegym.agents.protocols import Agent, Evolvable
from creaturegym.agents.serialization import prefix_errors
from creaturegym.core.arrays import Array, BoolArray, Float64Array
from creaturegym.core.errors import InputError, format_unknown_name
from creaturegym.core.formats import FileFormat, validate_array
from creaturegym.core.intake import NonFiniteError
from creaturegym.core.memory import require_memory
from creaturegym.core.settings import within
from creaturegym.envs.base import Trace
from creaturegym.envs.registry import get_task
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.episodes import EpisodeRunner
from creaturegym.rollouts.executors import get_worker_env, split_into_chunks
from creaturegym.rollouts.runner import compute_measures, get_max_batch_size, run_episodes
from creaturegym.trainers.cma_es import CmaEsOptimizer
from creaturegym.trainers.migrations import EvolutionProtocol
from creaturegym.trainers.run import Run

GENERATION_FILE = FileFormat("creaturegym generation", version=1)
VALIDATION_EPISODE_FACTOR = 4  # validation episodes for each episode that scores a candidate
NORMALIZER_EPISODES = 4
MAX_NORMALIZER_EPISODE_STEPS = 4000
CHECKPOINT_INTERVAL = 1.0  # seconds
MAX_GENERATION_SIZE = 2**24  # the population times the number of parameters
BYTES_PER_BATCHED_PARAMETER = 32  # in each env's row of weights, including validation's copies


def fitness(env_spec: EnvSpec, agent: Evolvable, seeds: Sequence[int], parameters: Array) -> float:
    """Return the mean return of `agent` with `parameters`, over one episode per seed.

    `parameters` has the shape (num_parameters,). The result is -inf if an action is not finite or
    the physics diverges.
    """
    return float(_evaluate_candidates(env_spec, agent, seeds, np.array([parameters]))[0])


def compute_mean_return(env_spec: EnvSpec, agent: Agent, seeds: Sequence[int]) -> float:
    """Return `fitness` for the agent's current weights, which the envs of a batch then share."""
    env = get_worker_env(env_spec)
    try:
        traces = run_episodes(env, agent, seeds)
        return fmean(_score_episode(env, trace, "return") for trace in traces)
    except NonFiniteError:
        return -math.inf


def fit_initial_normalizer(env: Env, agent: Agent, seeds: Sequence[int]) -> None:
    """Fit the normalizer of an untrained network to episodes of random actions.

    Observations differ by orders of magnitude, so without it an isotropic search would respond only
    to the largest. Other agents are not modified.

    Args:
        env: A single env.
        agent: An agent for one creature of `env`.
        seeds: The env's seed in each episode.
    """
    if not (isinstance(agent, NormalizingAgent) and agent.needs_normalizer):
        return
    observations = []

    def collect_observations(runner: EpisodeRunner) -> BoolArray:
        observation_size = agent.normalizer.shape[1]
        observations.append(np.reshape(runner.observations, (-1, observation_size)).copy())
        return np.array([runner.steps == MAX_NORMALIZER_EPISODE_STEPS])

    random_agent = Random(agent.observation_space, agent.action_space)
    # Run the seeds separately, since a batch still reports the observations of finished episodes.
    for seed in seeds:
        next(run_episodes(env, random_agent, [seed], callback=collect_observations))
    agent.fit_normalizer(np.concatenate(observations))


@dataclass(frozen=True)
class Evolution:
    """CMA-ES on any agent with a flat parameter vector. It starts from the agent's weights."""

    population: Annotated[int, within(4, 10**4)] = 32
    """The number of candidates in each generation."""
    sigma: Annotated[float, within(1e-9, 1e6)] = 0.3
    """The initial standard deviation of the search, around the agent's current weights."""
    generations: Annotated[int, within(1, 10**6)] = 50
    """The number of generations."""
    episodes: Annotated[int, within(1, 10**4)] = 1
    """The number of episodes that score each candidate."""
    measure: str = "return"
    """The objective that ranks the candidates: the return, or one of the task's measures."""

    budget: ClassVar[str] = "generations"

    def check(self, env: Env, agent: Agent) -> None:
        """Raise `InputError` for an unsuitable agent or measure, or a search that is too large."""
        if not isinstance(agent, Evolvable):
            raise InputError(
                "cma-es needs an agent with `get_parameters` and `set_parameters`, "
                f"got {type(agent).__name__}"
            )
        measure_names = ["return", *get_task(env.unwrapped.spec).measures]
        if self.measure not in measure_names:
            raise InputError(format_unknown_name("measure", self.measure, measure_names))

        parameters = agent.get_parameters()
        num_parameters = np.size(parameters)
        validate_array({"parameters": parameters}, "parameters", (max(1, num_parameters),))
        if self.population * num_parameters > MAX_GENERATION_SIZE:
            raise InputError(
                f"population={self.population} times {num_parameters:,} parameters exceeds the "
                f"limit of {MAX_GENERATION_SIZE:,}: use a smaller population or agent"
            )
        num_envs = min(get_max_batch_size(env, agent), self.population * self.episodes)
        require_memory(
            BYTES_PER_BATCHED_PARAMETER * num_envs * num_parameters,
            f"{num_parameters:,} parameters in each of {num_envs} envs",
            "lower population or episodes, or use a smaller agent",
        )

    def train(self, env_spec: EnvSpec, agent: Evolvable, run: Run, executor: Executor) -> Evolvable:
        """Run the search, and give `agent` the weights that score best on held-out seeds."""
        env = get_worker_env(env_spec)
        batch_size = get_max_batch_size(env, agent)
        if run.restored:
            protocol = EvolutionProtocol.from_checkpoint(run.restored)
        else:
            # If episodes are cheap, factorising the covariance would dominate the run time.
            protocol = EvolutionProtocol(lazy_updates=not get_task(env_spec).slow)
        if protocol.should_fit_normalizer(agent):
            seeds = [run.episode_seed(index) for index in range(NORMALIZER_EPISODES)]
            fit_initial_normalizer(env, agent, seeds)
        validation_episodes = VALIDATION_EPISODE_FACTOR * protocol.get_validation_scale(
            self.episodes
        )

        def score_candidates(candidates: Float64Array, seed_indices: range) -> Float64Array:
            # All candidates share the seeds, so that initial states do not affect their ranking.
            seeds = [run.episode_seed(index) for index in seed_indices]
            chunks = split_into_chunks(candidates, batch_size // len(seeds), executor)
            job = partial(_evaluate_in_chunks, env_spec, agent, seeds, measure=self.measure)
            return np.concatenate(list(executor.map(job, chunks)))

        optimizer = CmaEsOptimizer(
            agent.get_parameters(), self.sigma, self.population, run.random(), protocol.lazy_updates
        )
        restored_generations = run.restored.get("generations", 0)
        best_candidate = optimizer.mean
        best_fitness = -math.inf
        next_checkpoint_time = 0.0
        for generation in run.progress(range(1, self.generations + 1), unit="generation"):
            path = run.folder / "generations" / f"{generation:06}.npz"
            candidates = optimizer.ask()
            # pycma's state can only be pickled, so a resumed run rebuilds it by replay.
            is_replayed = generation <= restored_generations
            if is_replayed:
                candidates, fitnesses = _read_generation(path, candidates.shape)
            else:
                start = validation_episodes + (generation - 1) * self.episodes
                fitnesses = score_candidates(candidates, range(start, start + self.episodes))
                GENERATION_FILE.write(path, {}, {"candidates": candidates, "fitnesses": fitnesses})
            optimizer.tell(candidates, fitnesses)
            if fitnesses.max() > best_fitness:
                best_candidate = candidates[fitnesses.argmax()]
                best_fitness = float(fitnesses.max())
            if is_replayed:
                continue

            metrics = {
                "generation": generation,
                "best_so_far": best_fitness,
                "best": fitnesses.max(),
                "median": np.median(fitnesses),
                "sigma": optimizer.sigma,
            }
            run.log(metrics)
            if time.monotonic() > next_checkpoint_time or generation == self.generations:
                run.checkpoint(generations=generation, **protocol.to_checkpoint())
                next_checkpoint_time = time.monotonic() + CHECKPOINT_INTERVAL
        if best_fitness == -math.inf:
            raise InputError("every candidate diverged or returned non-finite actions")

        # Re-evaluate the best candidate and the mean on held-out seeds, to remove selection bias.
        finalists = {"best candidate": best_candidate, "final mean": optimizer.mean}
        if protocol.validates_start:
            finalists["starting agent"] = agent.get_parameters()
        finalist_parameters = np.array(list(finalists.values()))
        validation_scores = score_candidates(finalist_parameters, range(validation_episodes))
        best_index = validation_scores.argmax()
        run.summary = {
            "episodes": self.generations * self.population * self.episodes,
            "best_training_return": best_fitness,
            "saved": list(finalists)[best_index],
            "validation_return": float(validation_scores.max()),
        }
        agent.set_parameters(finalist_parameters[best_index])
        return agent


def _evaluate_candidates(
    env_spec: EnvSpec,
    agent: Evolvable,
    seeds: Sequence[int],
    candidates: Array,
    measure: str = "return",
) -> Float64Array:
    """Return the mean score over `seeds` of each row of `candidates` (count, num_parameters)."""
    env = get_worker_env(env_spec)
    num_candidates, num_parameters = candidates.shape[:2]
    shape = (num_candidates, len(seeds), num_parameters)
    episode_parameters = np.broadcast_to(candidates[:, None], shape).reshape(-1, num_parameters)
    try:
        traces = run_episodes(env, agent, list(seeds) * num_candidates, episode_parameters)
        scores = [_score_episode(env, trace, measure) for trace in traces]
    except NonFiniteError:
        if num_candidates == 1:
            return np.array([-math.inf])
        # Evaluate the candidates separately, to find the ones that caused the error.
        return np.concatenate(
            [_evaluate_candidates(env_spec, agent, seeds, row[None], measure) for row in candidates]
        )
    scores_by_candidate = np.reshape(scores, (num_candidates, len(seeds)))
    return np.array([fmean(candidate_scores) for candidate_scores in scores_by_candidate])


def _evaluate_in_chunks(
    env_spec: EnvSpec, agent: Evolvable, seeds: Sequence[int], candidates: Array, measure: str
) -> Float64Array:
    """Call `_evaluate_candidates` on chunks, to bound its per-episode copies of the weights."""
    chunk_size = max(1, MAX_GENERATION_SIZE // (len(seeds) * candidates.shape[1]))
    chunks = np.split(candidates, range(chunk_size, len(candidates), chunk_size))
    return np.concatenate(
        [_evaluate_candidates(env_spec, agent, seeds, chunk, measure) for chunk in chunks]
    )


def _score_episode(env: Env, trace: Trace, measure: str) -> float:
    """Return `measure`, signed so that higher is better, or -inf if it is missing or diverged."""
    if measure == "return":
        score = float(trace["reward"].sum())
    else:
        sign = -1 if get_task(env.unwrapped.spec).get_measure(measure).lower_is_better else 1
        score = sign * compute_measures(env, trace).get(measure, math.nan)
    has_diverged = "blew_up" in trace and (trace["blew_up"] == 1).any()
    return score if math.isfinite(score) and not has_diverged else -math.inf


def _read_generation(path: Path, shape: tuple[int, ...]) -> tuple[Float64Array, Float64Array]:
    """Read a generation's candidates, which must have `shape`, and their fitnesses."""
    _, arrays = GENERATION_FILE.read(path)
    fitnesses = arrays.get("fitnesses", np.array([]))
    with prefix_errors(path):
        if fitnesses.shape != shape[:1] or fitnesses.dtype.kind != "f":
            raise InputError(
                f"'fitnesses' must be floats of shape {shape[:1]}, "
                f"got {fitnesses.dtype} of shape {fitnesses.shape}"
            )
        return validate_array(arrays, "candidates", shape), fitnesses
