"""The types and helpers that the contract's checks share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from creaturegym.core.arrays import Float32Array
from creaturegym.envs.task import Task
from creaturegym.rollouts.env_utils import Env

type AnyVectorEnv = VectorEnv[Any, Any, Any]
# The tuple that `reset` or `step` returns.
type EnvResult = tuple[Any, ...]


class ContractError(AssertionError):
    """Report an env that violates the contract. The message names each rule, and how it failed."""


class NotApplicableError(Exception):
    """Report that the env lacks the optional feature that a rule checks."""


class CheckContext(ExitStack):
    """Creates the envs for one check, and closes them on exit.

    Attributes:
        task: The task's definition.
        spec: The spec of the env under test.
        num_steps: The default number of steps to take.
    """

    def __init__(self, task: Task, spec: EnvSpec, num_steps: int) -> None:
        super().__init__()
        self.task = task
        self.spec = spec
        self.num_steps = num_steps

    def make_env(self, **kwargs: Any) -> Env:
        """Create the env with `gym.make`."""
        return self.enter_context(gym.make(self.spec, **kwargs))

    def make_rendering_env(self, render_mode: str = "rgb_array") -> Env:
        """Create and reset the env. Raise `NotApplicableError` if it lacks `render_mode`."""
        if render_mode not in self.make_env().metadata.get("render_modes", ()):
            raise NotApplicableError
        env = self.make_env(render_mode=render_mode)
        env.reset(seed=0)
        return env

    def make_vector_env(self, *args: Any, **kwargs: Any) -> AnyVectorEnv:
        """Create a vector env with `gym.make_vec`."""
        return self.enter_context(closing(gym.make_vec(self.spec, *args, **kwargs)))

    def sample_actions(self, env: Env | AnyVectorEnv, num_steps: int | None = None) -> Float32Array:
        """Sample actions in ±1 with a fixed seed. The shape is (num_steps, *action_space.shape)."""
        shape = (num_steps or self.num_steps, *(env.action_space.shape or ()))
        return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


class Rule(NamedTuple):
    """One rule of the contract.

    Attributes:
        name: The public name, which `check_task` takes and returns.
        check: Raises `ContractError` on a violation. Its docstring starts with "Check that".
        is_slow: Whether `quick=True` skips the rule.
        needs_subprocess: Whether the check runs in a new process.
    """

    name: str
    check: Callable[[CheckContext], None]
    is_slow: bool = False
    needs_subprocess: bool = False

    @property
    def description(self) -> str:
        """The requirement as one sentence, from the docstring of `check`."""
        text = " ".join((self.check.__doc__ or "").split()).removeprefix("Check that ")
        return text[:1].upper() + text[1:]


def require(condition: object, message: str) -> None:
    """Raise `ContractError` with `message` unless `condition` is true."""
    if not condition:
        raise ContractError(message)


@contextmanager
def require_error(
    input_description: str, error_type: type[Exception] | tuple[type[Exception], ...]
) -> Iterator[None]:
    """Raise `ContractError` unless the block raises `error_type`."""
    try:
        yield
    except error_type:
        return
    raise ContractError(f"{input_description} was accepted")


def is_equal(actual: object, expected: object) -> bool:
    """Return whether two nested values have the same types and exactly the same content."""
    return data_equivalence(actual, expected, exact=True)


def step_env(env: Env, actions: Iterable[Any]) -> Iterator[EnvResult]:
    """Yield the result of each step, and that of a reset whenever an episode ends."""
    for action in actions:
        result = env.step(action)
        is_done = result[2] or result[3]
        yield result
        if is_done:
            yield env.reset()


def collect_results(env: Env, seed: int, actions: Iterable[Any]) -> list[EnvResult]:
    """Reset `env` with `seed` and step it. Return the results of the reset and of `step_env`."""
    return [env.reset(seed=seed), *step_env(env, actions)]
