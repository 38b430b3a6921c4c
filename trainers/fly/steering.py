"""The `steering` trainer: `pattern` with a turn, which the two cues blend in."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Annotated, ClassVar

import numpy as np
from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.fly.automaton import (
    CHANNELS,
    OPEN_LOOP_SHAPES,
    Automaton,
    get_parameter_shapes,
)
from creaturegym.agents.fly.sensors import CUED_CHANNELS
from creaturegym.agents.parametric import count_parameters, unflatten_parameters
from creaturegym.agents.protocols import Evolvable
from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.settings import within
from creaturegym.rollouts.episodes import EpisodeRunner
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.rollouts.runner import run_episodes
from creaturegym.trainers.fly.course import score_agility
from creaturegym.trainers.fly.trainer import PatternFirst
from creaturegym.trainers.run import Run

# The drive to turn left is contrast · (left - right) + bias · (left + right). The bias breaks the
# tie for a stimulus straight behind.
WIRINGS = [  # (contrast, bias)
    (sign * contrast, bias_fraction * contrast)
    for contrast in (1.5, 3, 6, 16, 32, 50)
    for sign in (1, -1)
    for bias_fraction in (0, 0.025)
]
FIRST_SELECTION_SEED_INDEX = 2**31  # greater than the indices of the search and the validation
# For each stage of the selection: the new episodes for each wiring, and the wirings to keep.
SELECTION_STAGES = ((2, 8), (8, 3), (20, 1))
MIN_RETURN = -15.0


def compute_clipped_return(
    env_spec: EnvSpec, agent: Evolvable, seeds: Sequence[int], parameters: Array
) -> float:
    """Return the mean return, with each episode stopped and clipped at `MIN_RETURN`.

    A fast fly that misses the source runs so far that the unclipped mean would favour crawling.
    """
    env = get_worker_env(env_spec)
    returns = []
    for seed in seeds:
        episode_return = np.zeros(1)

        def should_stop(
            runner: EpisodeRunner, episode_return: Float64Array = episode_return
        ) -> BoolArray:
            episode_return += runner.rewards
            return episode_return < MIN_RETURN

        trace = next(run_episodes(env, agent, [seed], np.array([parameters]), should_stop))
        returns.append(MIN_RETURN if trace["blew_up"][-1] else max(MIN_RETURN, episode_return[0]))
    return fmean(returns)


@dataclass(frozen=True)
class Steering(PatternFirst):
    """Searches a gait and a turn, fits `nca` to both, and wires it to the cues. Needs [torch]."""

    rounds: Annotated[int, within(1, 1000)] = 2
    """The number of times that a gait is searched, fitted and validated."""
    generations: Annotated[int, within(1, 10**4)] = 30
    """The number of CMA-ES generations in each round's gait search."""
    fits: Annotated[int, within(1, 1000)] = 4
    """The number of automata fitted in each round. The one with the lowest loss is used."""
    fit_steps: Annotated[int, within(50, 10**6)] = 6000
    """The number of gradient steps in each fit."""
    validation_starts: Annotated[int, within(1, 1000)] = 24
    """The number of full episodes on which a round's automaton is compared with the best so far."""

    steers: ClassVar[bool] = True
    score_gait: ClassVar = staticmethod(score_agility)
    compute_fitness: ClassVar = staticmethod(compute_clipped_return)

    def _convert_fitted_weights(
        self,
        env_spec: EnvSpec,
        agent: Automaton,
        fitted: Float32Array,
        run: Run,
        executor: Executor,
    ) -> Float32Array:
        """Select the mapping from the cues to the fitted drive, by successive elimination."""
        candidates = np.array([_connect_cues(fitted, *wiring) for wiring in WIRINGS])
        return_sums = np.zeros(len(candidates))
        first_index = FIRST_SELECTION_SEED_INDEX
        for episode_count, survivor_count in run.progress(SELECTION_STAGES, unit="stage"):
            seeds = [run.episode_seed(first_index + offset) for offset in range(episode_count)]
            first_index += episode_count
            scores = executor.map(partial(self.compute_fitness, env_spec, agent, seeds), candidates)
            return_sums += episode_count * np.array(list(scores))
            survivor_indices = np.argsort(-return_sums, kind="stable")[:survivor_count]
            candidates = candidates[survivor_indices]
            return_sums = return_sums[survivor_indices]
        best: Float32Array = candidates[0]
        return best


def _connect_cues(fitted: Float32Array, contrast: float, bias: float) -> Float32Array:
    """Convert flat weights whose last input channel is the drive to ones that take the two cues."""
    parameters = np.zeros(count_parameters(get_parameter_shapes(CUED_CHANNELS)), np.float32)
    source = unflatten_parameters(fitted, get_parameter_shapes(1))
    target = unflatten_parameters(parameters, get_parameter_shapes(CUED_CHANNELS))
    for name in OPEN_LOOP_SHAPES.keys() - {"conv1_w"}:
        target[name][:] = source[name]
    kernels = target["conv1_w"]
    drive_kernel = source["conv1_w"][:, -1]
    kernels[:, :CHANNELS] = source["conv1_w"][:, :CHANNELS]
    kernels[:, -2] = (bias + contrast) * drive_kernel
    kernels[:, -1] = (bias - contrast) * drive_kernel
    return parameters
