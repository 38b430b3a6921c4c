"""The `pattern` trainer: search a gait, fit the automaton to it, and validate on full episodes."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from statistics import fmean
from typing import Annotated, Any, ClassVar

import numpy as np
from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.fly.automaton import OPEN_LOOP_SHAPES, Automaton
from creaturegym.agents.parametric import unflatten_parameters
from creaturegym.agents.protocols import Agent
from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.settings import within
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.trainers.cma_es import CmaEsOptimizer
from creaturegym.trainers.evolution import fitness
from creaturegym.trainers.fly.gait import (
    GAIT_SIZE,
    LAUNCH_ACTIONS,
    GaitDecoder,
    score_straight_walk,
)
from creaturegym.trainers.run import Run

# For each round, CMA-ES's sigma and the steps after the launch. Later rounds use the last entry.
SCHEDULE = ((0.08, 48), (0.05, 72), (0.035, 96), (0.025, 120))
WARMUP_CYCLES = 20  # that a trained automaton runs before its gait is extracted


@dataclass(frozen=True)
class PatternFirst:
    """Searches a periodic gait for the fly, then fits `nca` to emit it. Needs the [torch] extra."""

    rounds: Annotated[int, within(1, 1000)] = 3
    """The number of times that a gait is searched, fitted and validated."""
    generations: Annotated[int, within(1, 10**4)] = 25
    """The number of CMA-ES generations in each round's gait search."""
    population: Annotated[int, within(4, 10**4)] = 16
    """The number of gaits in each generation."""
    period: Annotated[int, within(2, 24)] = 4
    """The number of steps in one stride."""
    alternate: bool = False
    """Whether the two sides step half a period apart."""
    fits: Annotated[int, within(1, 1000)] = 1
    """The number of automata fitted in each round. The one with the lowest loss is used."""
    fit_steps: Annotated[int, within(50, 10**6)] = 2500
    """The number of gradient steps in each fit."""
    validation_starts: Annotated[int, within(1, 1000)] = 16
    """The number of full episodes on which a round's automaton is compared with the best so far."""

    budget: ClassVar[str] = "rounds"
    steers: ClassVar[bool] = False
    score_gait: ClassVar = staticmethod(score_straight_walk)
    compute_fitness: ClassVar = staticmethod(fitness)

    def check(self, env: Env, agent: Agent) -> None:
        """Raise an error if this trainer cannot train `agent` in `env`."""
        if not isinstance(agent, Automaton) or env.metadata.get("creature") != "fly":
            raise InputError(
                "pattern and steering train the fly's `nca` only, on the paper's body; got "
                f"{type(agent).__name__} in {type(env.unwrapped).__name__}"
            )
        if agent.has_cues != self.steers:
            expected_trainer = "steering" if agent.has_cues else "pattern"
            raise InputError(
                "pattern is for the fly's task without cues, and steering for the rest: "
                f"use --trainer {expected_trainer}"
            )
        if agent.lesion_masks:
            raise InputError(
                f"pattern and steering do not support silence={agent.settings.silence!r}: "
                "use --trainer cma-es"
            )
        if self.alternate and self.period % 2:
            raise InputError(f"alternate=true requires an even period, got period={self.period}")
        require_extra("torch", "torch")

    def train(self, env_spec: EnvSpec, agent: Automaton, run: Run, executor: Executor) -> Automaton:
        """Run the remaining rounds, and return `agent` with the best validated weights."""
        fly: Any = get_worker_env(env_spec).unwrapped
        decoder = GaitDecoder(fly.body.model.neutral_action, self.period, self.alternate)
        state = run.restored or self._create_initial_state(env_spec, decoder, agent, run, executor)
        rounds = range(state["rounds"], self.rounds)
        for round_index in run.progress(
            rounds, initial=rounds.start, total=self.rounds, unit="round"
        ):
            state["gait"], pattern_score = self._search_gait(
                env_spec, decoder, state["gait"], round_index, run, executor
            )
            fit_job = partial(
                _fit_in_worker, decoder, state["gait"], agent.settings.gain, self.fit_steps
            )
            rngs = [run.random(round_index, 1 + attempt) for attempt in range(self.fits)]
            _, fitted = min(executor.map(fit_job, rngs), key=itemgetter(0))
            parameters = self._convert_fitted_weights(env_spec, agent, fitted, run, executor)
            score = self._compute_validation_return(env_spec, agent, parameters, run, executor)
            if score > state["best"]:
                state |= {"best": score, "parameters": parameters, "best_round": round_index + 1}
            state["rounds"] = round_index + 1
            row = {"best_so_far": state["best"], "automaton": score, "pattern": pattern_score}
            run.log({"round": round_index + 1, **row})
            run.checkpoint(**state)
        if "parameters" not in state:
            raise InputError("the physics diverged under every fitted automaton")
        run.summary = {"validation_return": state["best"], "best_round": state["best_round"]}
        agent.set_parameters(state["parameters"])
        return agent

    def _create_initial_state(
        self,
        env_spec: EnvSpec,
        decoder: GaitDecoder,
        agent: Automaton,
        run: Run,
        executor: Executor,
    ) -> dict[str, Any]:
        """Return the initial state. A trained `agent` gives the first gait and best score."""
        gait = np.zeros(2 * GAIT_SIZE if self.steers else GAIT_SIZE)
        state = {"rounds": 0, "gait": gait, "best": -math.inf}
        parameters = agent.get_parameters()
        if parameters.any():
            agent.reset(seed=0)
            zero_observation = np.zeros(get_worker_env(env_spec).observation_space.shape or ())
            warmup_steps = len(LAUNCH_ACTIONS) + WARMUP_CYCLES * self.period
            actions = [agent.act(zero_observation) for _ in range(warmup_steps)]
            gait[:GAIT_SIZE] = decoder.encode_cycle(np.array(actions[-self.period :]))
            score = self._compute_validation_return(env_spec, agent, parameters, run, executor)
            state |= {"best": score, "parameters": parameters, "best_round": 0}
        return state

    def _convert_fitted_weights(
        self,
        env_spec: EnvSpec,
        agent: Automaton,
        fitted: Float32Array,
        run: Run,
        executor: Executor,
    ) -> Float32Array:
        """Convert `fitted`, which has no sensor channels, to the agent's flat parameters."""
        agent.restore(unflatten_parameters(fitted, OPEN_LOOP_SHAPES))
        return agent.get_parameters()

    def _search_gait(
        self,
        env_spec: EnvSpec,
        decoder: GaitDecoder,
        gait: Float64Array,
        round_index: int,
        run: Run,
        executor: Executor,
    ) -> tuple[Float64Array, float]:
        """Run CMA-ES from `gait`. Return its final mean, and the last generation's median score."""
        sigma, steps = SCHEDULE[min(round_index, len(SCHEDULE) - 1)]
        optimizer = CmaEsOptimizer(gait, sigma, self.population, run.random(round_index))
        for generation in run.progress(range(self.generations), unit="generation"):
            seed_index = self.validation_starts + round_index * self.generations + generation
            seed = run.episode_seed(seed_index)
            gaits = optimizer.ask()
            score_job = partial(self.score_gait, env_spec, decoder, steps, seed)
            scores = list(executor.map(score_job, gaits))
            optimizer.tell(gaits, scores)
        return optimizer.mean, float(np.median(scores))

    def _compute_validation_return(
        self,
        env_spec: EnvSpec,
        agent: Automaton,
        parameters: Float32Array,
        run: Run,
        executor: Executor,
    ) -> float:
        """Return the mean F over the validation episodes."""
        seeds = [[run.episode_seed(index)] for index in range(self.validation_starts)]
        score_job = partial(self.compute_fitness, env_spec, agent, parameters=parameters)
        return fmean(executor.map(score_job, seeds))


def _fit_in_worker(
    decoder: GaitDecoder, gait: Float64Array, gain: float, steps: int, rng: np.random.Generator
) -> tuple[float, Float32Array]:
    """Call `fit_automaton`. It is imported here, so that only the workers load torch."""
    from creaturegym.trainers.fly.fit import fit_automaton

    return fit_automaton(decoder, gait, gain, steps, rng)
