"""Log an env's own steps beneath its wrappers, which may skip steps or change rewards."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from creaturegym.core.arrays import Array
from creaturegym.core.wrappers import list_layers
from creaturegym.envs.base import CreatureEnv, Info, Trace
from creaturegym.rollouts.compat import get_action_repeat_range
from creaturegym.rollouts.env_utils import Env, list_added_wrappers
from creaturegym.rollouts.episodes import build_trace


class WrappedTrace(dict[str, Array]):
    """The agent's trace, with `unwrapped`: the trace of the steps that the env itself took."""

    def __init__(self, trace: Trace, unwrapped: Trace) -> None:
        super().__init__(trace)
        self.unwrapped = unwrapped


class StepLog(gym.Wrapper[Any, Any, Any, Any]):
    """Stores the reward and `info` of each step since the last reset."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._rewards: list[SupportsFloat] = []
        self._infos: list[Info] = []

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The inner env's spec, without this wrapper, since the outer wrappers cache it."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Any:
        self._rewards.clear()
        self._infos.clear()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._rewards.append(reward)
        self._infos.append(info.copy())
        return observation, reward, terminated, truncated, info

    def attach_to(self, trace: Trace) -> Trace:
        """Return `trace` with the logged steps, if the wrappers passed any step through."""
        if not self._rewards:
            return trace
        return WrappedTrace(trace, build_trace(self._rewards, self._infos))


@contextmanager
def log_unwrapped_steps(env: Env) -> Iterator[StepLog | None]:
    """Insert a `StepLog` above a creature's env during the block, if a user has wrapped it."""
    if not (list_added_wrappers(env) and isinstance(env.unwrapped, CreatureEnv)):
        yield None
        return
    innermost_wrapper = list_layers(env)[-2]
    step_log = StepLog(innermost_wrapper.env)
    innermost_wrapper.env = step_log
    try:
        yield step_log
    finally:
        innermost_wrapper.env = step_log.env


def count_steps_per_action(env: Env) -> tuple[int, int]:
    """Return the minimum and maximum number of env steps that `env`'s wrappers take per action."""
    min_count = 1
    max_count = 1
    for wrapper in list_added_wrappers(env):
        min_repeat, max_repeat = get_action_repeat_range(wrapper)
        min_count *= min_repeat
        max_count *= max_repeat
    return min_count, max_count
