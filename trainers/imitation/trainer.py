"""The `imitate` trainer, which alternates data collection and fitting, as DAgger does."""

import math
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import flatdim

from creaturegym.agents.baselines import OpenLoop
from creaturegym.agents.cfc import Cfc
from creaturegym.agents.factory import make_agent
from creaturegym.agents.mlp import FeedForward
from creaturegym.agents.parametric import NormalizingAgent
from creaturegym.agents.protocols import Agent, close_on_exit
from creaturegym.agents.vectorize import get_batch_shape
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.formats import MAX_ARCHIVE_BYTES
from creaturegym.core.memory import require_memory
from creaturegym.core.settings import within
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.rollouts.runner import run_episode
from creaturegym.trainers.evolution import fitness
from creaturegym.trainers.run import Run

Student = OpenLoop | FeedForward | Cfc
Examples = dict[str, Array]  # one row per step, for each key of `EXAMPLE_DTYPES`

EXAMPLE_DTYPES = {"observations": np.float32, "actions": np.float32, "steps": np.int64}
EXAMPLE_COPY_COUNT = 6  # in the parent, the worker, torch, and their pickles
ROW_OVERHEAD_BYTES = 400  # the Python objects of one example, until its round ends


class _Example(NamedTuple):
    observation: Array
    teacher_action: Array
    step: int


class _RoundResult(NamedTuple):
    agent: Student
    examples: Examples
    action_error: float
    validation_return: float


class _MixturePolicy:
    """Samples each action from the teacher or the student, and collects the teacher's actions.

    Args:
        teacher: The agent that labels every observation.
        student: The agent that is trained.
        teacher_probability: The probability that the teacher acts in a step.
        noise_scale: The standard deviation of the action noise, in half-ranges of the action space.
        rng: The generator of the choice and the noise.
    """

    def __init__(
        self,
        teacher: Agent,
        student: Student,
        teacher_probability: float,
        noise_scale: float,
        rng: np.random.Generator,
    ) -> None:
        self.examples: list[_Example] = []
        self._teacher = teacher
        self._student = student
        self._teacher_probability = teacher_probability
        self._rng = rng
        self._action_space = student.action_space
        self._noise_std = noise_scale * (self._action_space.high / 2 - self._action_space.low / 2)

    def reset(self, seed: int | None = None) -> None:
        self._step = 0
        self._teacher.reset(seed=seed)
        self._student.reset(seed=seed)

    def act(self, observation: Array) -> Array:
        teacher_action = self._clip_action(self._teacher.act(observation))
        student_action = self._clip_action(self._student.act(observation))
        self.examples.append(_Example(np.array(observation), teacher_action, self._step))
        self._step += 1
        use_teacher = self._rng.random() < self._teacher_probability
        action = teacher_action if use_teacher else student_action
        return self._clip_action(self._rng.normal(action, self._noise_std))

    def _clip_action(self, action: Array) -> Array:
        clipped = np.clip(action, self._action_space.low, self._action_space.high)
        return np.asarray(clipped, np.float32)


@dataclass(frozen=True)
class Imitation:
    """Fits `open-loop`, `linear`, `mlp` or `cfc` to another agent. Needs the [torch] extra."""

    teacher: str = "builtin:best"
    """The agent to imitate, named as for `--agent`."""
    rounds: Annotated[int, within(1, 1000)] = 3
    """The number of rounds, each of which adds episodes to the examples and refits the agent."""
    episodes: Annotated[int, within(1, 1000)] = 8
    """The number of episodes that each round adds."""
    teacher_share: Annotated[float, within(0, 1)] = 0.5
    """After the first round, the fraction of steps in which the teacher acts, not the student."""
    noise: Annotated[float, within(0, 1)] = 0.02
    """The standard deviation of the action noise in those episodes, as a fraction of its limit."""
    skip: Annotated[int, within(0, 10**6)] = 0
    """The number of steps at the start of each episode that are excluded from the examples."""
    updates: Annotated[int, within(1, 10**7)] = 1000
    """The number of gradient steps in each round."""
    learning_rate: Annotated[float, within(1e-9, 1)] = 3e-3
    """Adam's initial learning rate in each round."""
    validation_episodes: Annotated[int, within(1, 1000)] = 4
    """The number of episodes that score each round's agent on its own. The best one is saved."""

    budget: ClassVar[str] = "rounds"
    most_workers: ClassVar[int] = 1

    def check(self, env: Env, agent: Agent) -> None:
        """Raise `InputError` for an unsupported agent, env or teacher, or too many examples."""
        if not isinstance(agent, Student):
            raise InputError(
                "imitate trains only these agents: cfc, linear, mlp, open-loop; "
                f"got {type(agent).__name__}"
            )
        if num_agents := get_batch_shape(env).agents_per_env:
            raise InputError(
                f"imitate trains one creature, got a group of {num_agents}: use --trainer cma-es"
            )
        require_extra("torch", "torch")
        with close_on_exit(make_agent(self.teacher, env)):
            pass  # building the teacher validates it
        self._validate_example_size(env, agent)

    def train(self, env_spec: EnvSpec, agent: Student, run: Run, executor: Executor) -> Student:
        """Run the remaining rounds, and return the agent with the best validated weights."""
        validation_seeds = [run.episode_seed(index) for index in range(self.validation_episodes)]
        examples: Examples = {}
        best_parameters = None
        best_return = -math.inf
        best_round = None
        if state := run.restored:
            examples = {name: state[name] for name in EXAMPLE_DTYPES}
            best_parameters = state["best"]
            best_return = float(state["record"])
            best_round = state.get("best_round")
            agent.restore({name: state[f"agent/{name}"] for name in agent.arrays()})
        elif _is_trained(agent):
            best_parameters = agent.get_parameters()
            future = executor.submit(fitness, env_spec, agent, validation_seeds, best_parameters)
            best_return = future.result()
            best_round = 0

        remaining_rounds = range(run.restored.get("rounds", 0), self.rounds)
        for round_index in run.progress(remaining_rounds, unit="round"):
            round_number = round_index + 1
            start = self.validation_episodes + round_index * self.episodes
            seeds = [run.episode_seed(index) for index in range(start, start + self.episodes)]
            rng = run.random(round_index)
            round_future = executor.submit(
                self._run_round, env_spec, agent, examples, seeds, validation_seeds, rng
            )
            agent, examples, action_error, mean_return = round_future.result()
            if best_parameters is None or mean_return > best_return:
                best_parameters = agent.get_parameters()
                best_return = mean_return
                best_round = round_number
            run.log({"round": round_number, "return": mean_return, "action_error": action_error})
            agent_arrays = {f"agent/{name}": array for name, array in agent.arrays().items()}
            run.checkpoint(
                rounds=round_number,
                best=best_parameters,
                best_round=best_round,
                record=np.float64(best_return),
                **examples,
                **agent_arrays,
            )
        if best_parameters is None or best_return == -math.inf:
            raise InputError("the agent diverged or returned non-finite actions in every round")

        run.summary = {"examples": len(examples["steps"]), "validation_return": best_return}
        if best_round is not None:  # an earlier release's checkpoint lacks it
            run.summary["best_round"] = best_round
        agent.set_parameters(best_parameters)
        return agent

    def _validate_example_size(self, env: Env, agent: Student) -> None:
        """Raise `InputError` if the examples could exceed the checkpoint's limit or free memory."""
        time_limit = (env.spec.max_episode_steps if env.spec else None) or 0
        round_rows = self.episodes * time_limit
        total_rows = self.rounds * self.episodes * max(0, time_limit - self.skip)
        row_bytes = 4 * (flatdim(env.observation_space) + flatdim(env.action_space)) + 8
        checkpoint_bytes = total_rows * row_bytes + 2 * agent.get_parameters().nbytes
        if checkpoint_bytes > MAX_ARCHIVE_BYTES:
            raise InputError(
                f"rounds={self.rounds} with episodes={self.episodes} gives a checkpoint of up to "
                f"{checkpoint_bytes >> 20:,} MiB, expected at most {MAX_ARCHIVE_BYTES >> 20:,} MiB"
            )
        require_memory(
            EXAMPLE_COPY_COUNT * checkpoint_bytes + round_rows * (row_bytes + ROW_OVERHEAD_BYTES),
            "imitate's examples",
            "lower rounds or episodes",
        )

    def _run_round(
        self,
        env_spec: EnvSpec,
        agent: Student,
        examples: Examples,
        seeds: list[int],
        validation_seeds: list[int],
        rng: np.random.Generator,
    ) -> _RoundResult:
        """Add one episode per seed to `examples`, fit `agent` to all of them, and validate it."""
        from creaturegym.trainers.imitation.fit import fit_to_examples  # imports torch

        env = get_worker_env(env_spec)
        teacher_probability = self.teacher_share if examples else 1.0
        with close_on_exit(make_agent(self.teacher, env)) as teacher:
            policy = _MixturePolicy(teacher, agent, teacher_probability, self.noise, rng)
            for seed in seeds:
                run_episode(env, policy, seed)
        new_examples = [example for example in policy.examples if example.step >= self.skip]
        if not new_examples:
            raise InputError(f"skip must be less than the episode length, got {self.skip}")
        examples = _append_examples(examples, new_examples)

        if isinstance(agent, NormalizingAgent) and agent.needs_normalizer:
            agent.fit_normalizer(examples["observations"])
        action_error = fit_to_examples(agent, examples, self.updates, self.learning_rate, rng)
        validation_return = fitness(env_spec, agent, validation_seeds, agent.get_parameters())
        return _RoundResult(agent, examples, action_error, validation_return)


def _append_examples(examples: Examples, new_examples: list[_Example]) -> Examples:
    new_columns = zip(*new_examples, strict=True)
    return {
        name: np.array([*examples.get(name, ()), *new_column], dtype)
        for (name, dtype), new_column in zip(EXAMPLE_DTYPES.items(), new_columns, strict=True)
    }


def _is_trained(agent: Student) -> bool:
    """Return whether the weights of `agent` differ from its initial ones."""
    if isinstance(agent, NormalizingAgent):
        return not agent.has_initial_weights
    untrained = OpenLoop(agent.observation_space, agent.action_space, **asdict(agent.settings))
    return not np.array_equal(agent.get_parameters(), untrained.get_parameters())
