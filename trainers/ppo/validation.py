"""Select the policy that `ppo` saves, by its return on held-out seeds."""

import copy
import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.parametric import NormalizingAgent, ParametricAgent
from creaturegym.agents.serialization import load_arrays
from creaturegym.core.arrays import Array
from creaturegym.trainers.evolution import VALIDATION_EPISODE_FACTOR, compute_mean_return
from creaturegym.trainers.ppo.interface import PpoSettings
from creaturegym.trainers.run import Run

FIRST_SEED_INDEX = 2**40  # greater than the index of any segment
MAX_INTERVAL_EPISODES = 200  # of training, between two validations
MIN_VALIDATION_COUNT = 8  # in a run that has as many segments


class Candidate(NamedTuple):
    """An agent's `arrays` after `steps` env steps of training."""

    steps: int
    arrays: Mapping[str, Array]


class Validator:
    """Track the best policy of a run. Each policy acts without noise, in the final env.

    Args:
        env_spec: The env, without the curriculum's changes.
        time_limit: The maximum number of steps in a validation episode.
        agent: The starting agent, which is not modified.
        settings: The trainer's settings.
        run: Provides the seeds, and the best policy of a resumed run.
        executor: Runs the episodes.
    """

    def __init__(
        self,
        env_spec: EnvSpec,
        time_limit: int,
        agent: ParametricAgent,
        settings: PpoSettings,
        run: Run,
        executor: Executor,
    ) -> None:
        self._env_spec = replace(env_spec, max_episode_steps=time_limit)
        self._agent = copy.deepcopy(agent)
        self._run = run
        self._executor = executor
        self._episode_count = settings.validation_episodes
        training_episodes = settings.steps / time_limit
        interval_episodes = min(MAX_INTERVAL_EPISODES, training_episodes / MIN_VALIDATION_COUNT)
        self.interval = math.ceil(interval_episodes / settings.envs)  # in segments
        # Random initial weights are not a policy, and would not satisfy `symmetric=true`.
        is_untrained = isinstance(agent, NormalizingAgent) and agent.has_initial_weights
        self._initial = None if is_untrained else Candidate(0, agent.arrays())
        self._best: Candidate | None = None
        self._best_return = -math.inf
        if run.restored.get("best_steps"):
            arrays = {name: run.restored[f"best/{name}"] for name in agent.arrays()}
            self._best = Candidate(run.restored["best_steps"], arrays)
            self._best_return = run.restored["best_return"]

    def get_state(self) -> dict[str, Any]:
        """Return the checkpoint entries from which the constructor restores the best policy."""
        if self._best is None:
            return {"best_steps": 0}
        arrays = {f"best/{name}": array for name, array in self._best.arrays.items()}
        return {"best_steps": self._best.steps, "best_return": self._best_return, **arrays}

    def evaluate_candidate(self, candidate: Candidate) -> None:
        """Log the mean return of `candidate`, and keep it if it is the best so far."""
        mean_return = self._compute_return(candidate, range(self._episode_count))
        self._run.log({"steps": candidate.steps, "return": mean_return}, table="validation")
        if math.isfinite(mean_return) and mean_return >= self._best_return:
            self._best = candidate
            self._best_return = mean_return

    def select_candidate(self, last: Candidate) -> tuple[Candidate, float]:
        """Return the best of the last, best and starting policies, and its mean return.

        New seeds remove the selection bias of the best policy. A tie goes to the later policy.
        """
        seed_indices = range(
            self._episode_count, (1 + VALIDATION_EPISODE_FACTOR) * self._episode_count
        )
        results = [
            (candidate, self._compute_return(candidate, seed_indices))
            for candidate in (last, self._best, self._initial)
            if candidate is not None
        ]
        return max(results, key=lambda result: result[1])

    def _compute_return(self, candidate: Candidate, seed_indices: range) -> float:
        load_arrays(self._agent, candidate.arrays)
        seeds = [self._run.episode_seed(FIRST_SEED_INDEX + index) for index in seed_indices]
        future = self._executor.submit(compute_mean_return, self._env_spec, self._agent, seeds)
        return future.result()
