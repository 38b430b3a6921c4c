"""Tunes a learner's constants: `python -m creaturegym.trainers.being0.tuning LEARNER`."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import cache, partial
from statistics import fmean
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
import typer
from gymnasium.spaces import Box
from scipy.special import expit, logit

from creaturegym.agents.being0 import kalman, policy_gradient
from creaturegym.agents.being0.forager import Forager
from creaturegym.agents.being0.kalman import Constants, Kalman
from creaturegym.agents.being0.learner import Learner
from creaturegym.agents.vectorize import get_agent_spaces
from creaturegym.core.arrays import Float64Array
from creaturegym.core.seeding import derive_training_seed
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.runner import compute_measures, run_episodes
from creaturegym.trainers.cma_es import CmaEsOptimizer

UNITS = 32  # an episode costs half of what it does with 128, and scores about the same
SIGMA = 0.4  # in the logarithm of a constant, or in the logit of one that lies between 0 and 1
VALIDATION_EPISODES = 100
MEETING_WEIGHT = 0.2  # `met` is binary, so its variance would otherwise dominate the charges


class LearnerName(StrEnum):
    KALMAN = "kalman"
    FORAGER = "forager"
    BEING0 = "being0"


class Tuning(NamedTuple):
    """How one learner is tuned."""

    build_agent: Callable[[tuple[Box, Box], Constants], Learner]
    start: Constants  # the initial mean of CMA-ES
    single_env_id: str  # for the default, noisy-meter and motor-lag conditions
    rewire: bool  # the env setting of the two-agent condition


class Condition(NamedTuple):
    """An env in which candidates are scored, with its measure and that measure's weight."""

    env: Env
    measure: str
    weight: float


def _build_kalman(cls: type[Kalman], spaces: tuple[Box, Box], constants: Constants) -> Learner:
    agent = cls(*spaces, units=UNITS)
    agent.constants = constants
    return agent


def _build_policy_gradient(spaces: tuple[Box, Box], constants: Any) -> Learner:
    """Build the learner at its default size, since the best learning rates depend on the size."""
    return policy_gradient.PolicyGradientLearner(*spaces, **constants)


TUNINGS = {
    LearnerName.KALMAN: Tuning(
        partial(_build_kalman, Kalman), kalman.CONSTANTS, "Being0World-v2", rewire=False
    ),
    LearnerName.FORAGER: Tuning(
        partial(_build_kalman, Forager),
        {**kalman.CONSTANTS, "sweep_memory": 0.9, "sweep_limit": 0.05, "sweep_margin": 0.0003},
        "Being0Forage-v0",
        rewire=True,
    ),
    LearnerName.BEING0: Tuning(
        _build_policy_gradient,
        {
            name: getattr(policy_gradient.PolicyGradientSettings, name)
            for name in policy_gradient.FLOAT_SETTINGS
        },
        "Being0World-v2",
        rewire=False,
    ),
}


def apply_shifts(start: Constants, shifts: Float64Array) -> Constants:
    """Return `start` with each number moved by its entry of `shifts`, and rounded for printing."""
    constants: dict[str, Any] = {}
    remaining_shifts = iter(shifts)
    for name, values in start.items():
        shifted = tuple(
            _apply_shift(name, value, next(remaining_shifts)) for value in np.atleast_1d(values)
        )
        constants[name] = shifted if isinstance(values, tuple) else shifted[0]
    return constants


def _apply_shift(name: str, value: float, shift: float) -> float:
    """Shift a memory or a rate in logit space, and any other constant in log space."""
    if name.endswith(("memory", "rate")):
        return min(float(f"{expit(logit(value) + shift):.4g}"), 0.9999)
    return float(f"{value * np.exp(shift):.3g}")


@cache
def _make_conditions(single_env_id: str, rewire: bool) -> list[Condition]:
    single_settings: list[dict[str, Any]] = [{}, {"meter_noise": 0.02}, {"motor_lag": True}]
    pair_env = gym.make("Being0Glow-v0", lamp=False, rewire=rewire)
    conditions = [
        Condition(gym.make(single_env_id, **settings), "final_charge", 1.0)
        for settings in single_settings
    ]
    return [*conditions, Condition(pair_env, "met", MEETING_WEIGHT)]


def compute_fitness(tuning: Tuning, constants: Constants, seeds: Sequence[int]) -> float:
    """Return the weighted mean score, over all conditions, of new agents with `constants`."""
    scores = []
    weights = []
    for env, measure, weight in _make_conditions(tuning.single_env_id, tuning.rewire):
        agent = tuning.build_agent(get_agent_spaces(env), constants)
        traces = run_episodes(env, agent, seeds)
        scores.append(fmean(compute_measures(env, trace)[measure] for trace in traces))
        weights.append(weight)
    return fmean(scores, weights)


def tune_constants(
    learner: LearnerName,
    generations: Annotated[int, typer.Option(min=1)] = 50,
    population: Annotated[int, typer.Option(min=4)] = 20,
    lives: Annotated[
        int, typer.Option(min=1, help="Episodes for each candidate and condition.")
    ] = 6,
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 0,
) -> None:
    """Run CMA-ES from being0's defaults, or else from kalman's constants. Print the final mean."""
    tuning = TUNINGS[learner]
    dimension = sum(map(np.size, tuning.start.values()))
    optimizer = CmaEsOptimizer(np.zeros(dimension), SIGMA, population, np.random.default_rng(seed))
    for generation in range(generations):
        first_index = VALIDATION_EPISODES + generation * lives
        seeds = [derive_training_seed(seed, first_index + index) for index in range(lives)]
        candidates = optimizer.ask()
        scores = [
            compute_fitness(tuning, apply_shifts(tuning.start, shifts), seeds)
            for shifts in candidates
        ]
        optimizer.tell(candidates, scores)
        typer.echo(f"generation {generation + 1}: median {np.median(scores):.3f}", err=True)

    tuned_constants = apply_shifts(tuning.start, optimizer.mean)
    seeds = [derive_training_seed(seed, index) for index in range(VALIDATION_EPISODES)]
    before = compute_fitness(tuning, tuning.start, seeds)
    after = compute_fitness(tuning, tuned_constants, seeds)
    typer.echo(f"# Fitness on new lives: {before:.3f} at the start, and {after:.3f} with these.")
    for name, value in tuned_constants.items():
        typer.echo(f'"{name}": {value},')


if __name__ == "__main__":
    typer.run(tune_constants)
