"""An agent and a trainer, which creaturegym finds through this package's entry points."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

import creaturegym
from creaturegym.layouts.parts import names_in
from creaturegym.trainers.evolution import fitness
from creaturegym.trainers.run import Run


class Seeker:
    """Steers being.0 toward its brighter panel, at a steady speed."""

    category = "scripted"

    def __init__(self, observation_space: Box, action_space: Box) -> None:
        if "panel_difference" not in names_in(observation_space):
            raise creaturegym.MisfitError("seeker is for being.0")
        self.input_index = names_in(observation_space)["panel_difference"].start
        self.gain = 1.0
        self.speed = 0.3

    def reset(self, seed: int | None = None) -> None:
        pass

    def act(self, observation: np.ndarray) -> list[float]:
        return [self.gain * observation[self.input_index], self.speed]

    def get_parameters(self) -> np.ndarray:
        return np.array([self.gain, self.speed])

    def set_parameters(self, parameters: np.ndarray) -> None:
        self.gain, self.speed = parameters


@dataclass
class HillClimb:
    """Keeps the best of a few random changes, round after round."""

    rounds: int = 10
    tries: int = 8
    step: float = 0.3

    budget = "rounds"  # may be raised on resume

    def train(self, env_spec: EnvSpec, agent: Any, run: Run, executor: Executor) -> Any:
        best = run.restored.get("best", agent.get_parameters())
        for index in run.progress(range(run.restored.get("done", 0), self.rounds)):
            changes = run.random(index).normal(0, self.step, (self.tries, len(best)))
            candidates = [best, *(best + changes)]
            score = partial(fitness, env_spec, agent, [run.episode_seed(index)])
            returns = list(executor.map(score, candidates))
            best = candidates[np.argmax(returns)]
            run.log({"round": index + 1, "return": max(returns)})
            run.checkpoint(done=index + 1, best=best)
        agent.set_parameters(best)
        return agent
