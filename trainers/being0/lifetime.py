"""The `lifetime` trainer: independent episodes of an online learner, each in one fused kernel."""

import copy
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from statistics import fmean
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.being0.learner import Learner
from creaturegym.agents.protocols import Agent
from creaturegym.agents.serialization import get_metadata
from creaturegym.core.arrays import Float64Array
from creaturegym.core.errors import InputError
from creaturegym.core.seeding import derive_agent_seed, derive_training_seed
from creaturegym.core.settings import within
from creaturegym.envs.being0.config import EPOCH_STEPS
from creaturegym.envs.being0.env import Being0World, compute_epoch_means, compute_orientation_errors
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.rollouts.runner import compute_measures, run_episode, run_frozen_probe
from creaturegym.trainers.run import Run

EPISODES_PER_JOB = 4
MAX_PENDING_JOBS = 4096  # `Executor.map` allocates a future for each job at once
VALIDATION_SEED_INDICES = range(2**40, 2**40 + 32)  # greater than the index of any episode
CHECKPOINT_INTERVAL_SECONDS = 2.0
CURVE_NAMES = ("charge", "orientation_error_deg", "distance")


class EpisodeResult(NamedTuple):
    seed: int
    scores: dict[str, float]
    # Shape (epochs survived, 1 + len(CURVE_NAMES)). The first column is 1, to count survivors by.
    epoch_means: Float64Array


def run_learning_episodes(
    env_spec: EnvSpec, agent: Learner, run_seed: int, episode_indices: range
) -> list[EpisodeResult]:
    """Run an episode and its frozen probe for each index, on a copy of `agent`."""
    env = get_worker_env(env_spec)
    agent = copy.deepcopy(agent)
    results = []
    for index in episode_indices:
        seed = derive_training_seed(run_seed, index)
        trace = run_episode(env, agent, seed)
        errors = compute_orientation_errors(trace)
        charges = compute_epoch_means(trace["charge"])
        distances = compute_epoch_means(trace["distance"])
        epoch_means = np.column_stack([np.ones_like(errors), charges, errors, distances])
        scores = compute_measures(env, trace) | run_frozen_probe(env, agent, seed)
        results.append(EpisodeResult(seed, scores, epoch_means))
    return results


@dataclass(frozen=True)
class Lifetime:
    """Runs many independent episodes, and saves the learner with the best frozen probe."""

    lives: Annotated[int, within(1, 10**6)] = 100
    """The number of episodes, each of which starts from the same agent."""

    budget: ClassVar[str] = "lives"
    releases_gil: ClassVar[bool] = True

    def check(self, env: Env, agent: Agent) -> None:
        """Raise `InputError` unless `agent` is a being.0 learner in a single-agent env."""
        if not isinstance(agent, Learner) or not isinstance(env.unwrapped, Being0World):
            raise InputError(
                "lifetime trains being.0's learners, `kalman`, `forager` and `being0`, each alone;"
                f" got {type(agent).__name__} in {type(env.unwrapped).__name__}"
            )

    def train(self, env_spec: EnvSpec, agent: Learner, run: Run, executor: Executor) -> Learner:
        """Run the remaining episodes, and return the agent to save."""
        epoch_count = max(1, (env_spec.max_episode_steps or 0) // EPOCH_STEPS)
        state = run.restored or {
            "lived": 0,
            "score_sums": {},
            "epoch_sums": np.zeros((epoch_count, 1 + len(CURVE_NAMES))),
            "best": {},
            "validates_start": get_metadata(agent).is_trained,
        }
        results = _map_episodes(env_spec, agent, run, executor, range(state["lived"], self.lives))
        checkpoint_deadline = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
        for result in run.progress(results, initial=state["lived"], total=self.lives, unit="life"):
            _record_episode(result, state, run)
            if time.monotonic() > checkpoint_deadline or state["lived"] == self.lives:
                run.checkpoint(**state)
                checkpoint_deadline = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

        self._log_epoch_means(state["epoch_sums"], run)
        mean_scores = {name: total / self.lives for name, total in state["score_sums"].items()}
        run.summary = {"lives": self.lives, "mean": mean_scores, "saved": state["best"]}

        # The seed determines an episode, so the best is run again instead of storing every learner.
        best_agent = copy.deepcopy(agent)
        run_episode(get_worker_env(env_spec), best_agent, state["best"]["env_seed"])
        best_agent.restore(best_agent.arrays())
        if state.get("validates_start"):
            initial_agent = copy.deepcopy(agent)
            initial_agent.reset(seed=0)  # discard the state of any episode that the caller has run
            initial_charge = _compute_probe_charge(env_spec, initial_agent, run)
            if initial_charge > _compute_probe_charge(env_spec, best_agent, run):
                run.summary["saved"] = "starting agent"
                return initial_agent
        return best_agent

    def _log_epoch_means(self, epoch_sums: Float64Array, run: Run) -> None:
        """Log each epoch's curves, as means over the episodes that reached it."""
        for epoch, (alive_count, *sums) in enumerate(epoch_sums.tolist(), start=1):
            if alive_count:
                means = {
                    name: total / alive_count for name, total in zip(CURVE_NAMES, sums, strict=True)
                }
                run.log({"epoch": epoch, **means, "share_alive": alive_count / self.lives})


def _map_episodes(
    env_spec: EnvSpec, agent: Learner, run: Run, executor: Executor, episode_indices: range
) -> Iterator[EpisodeResult]:
    """Run the episodes on `executor`, and yield their results in order."""
    job_indices = (
        episode_indices[start : start + EPISODES_PER_JOB]
        for start in range(0, len(episode_indices), EPISODES_PER_JOB)
    )
    run_job = partial(run_learning_episodes, env_spec, agent, run.seed)
    for chunk in batched(job_indices, MAX_PENDING_JOBS, strict=False):
        yield from chain.from_iterable(executor.map(run_job, chunk))


def _compute_probe_charge(env_spec: EnvSpec, agent: Learner, run: Run) -> float:
    """Return the mean final charge of the frozen `agent` on held-out seeds."""
    env = get_worker_env(env_spec)
    seeds = map(run.episode_seed, VALIDATION_SEED_INDICES)
    return fmean(run_frozen_probe(env, agent, seed)["probe_final_charge"] for seed in seeds)


def _record_episode(result: EpisodeResult, state: dict[str, Any], run: Run) -> None:
    """Log one episode, and add it to the sums and the best row in `state`."""
    seeds = {"env_seed": result.seed, "agent_seed": derive_agent_seed(result.seed)}
    row = {"life": state["lived"], **seeds, **result.scores}
    run.log(row, table="lives")
    state["lived"] += 1
    state["epoch_sums"][: len(result.epoch_means)] += result.epoch_means
    for name, score in result.scores.items():
        state["score_sums"][name] = state["score_sums"].get(name, 0.0) + score
    if row["probe_final_charge"] > state["best"].get("probe_final_charge", -1):
        state["best"] = row
