"""A vector env for physics that releases the GIL: single envs, stepped on threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.errors import InputError
from creaturegym.core.memory import require_memory
from creaturegym.envs.base import CreatureEnv, Frame, Info, stack_info_values
from creaturegym.envs.vector_env import NativeVectorEnv, VectorEnvConfig, parallel_for

MAX_ENVS = 16384  # each holds a few MB
SAMPLE_BYTES = 2**27  # the memory growth from which the total for all envs is extrapolated


def _make_envs(
    env_class: Callable[..., CreatureEnv], arguments: dict[str, Any], num_envs: int
) -> list[CreatureEnv]:
    """Make the envs, and stop early if the first few show that the rest cannot fit in memory."""
    envs = [env_class(**arguments)]  # not measured, since it loads what all envs share
    process = psutil.Process()
    initial_bytes = process.memory_info().rss
    while len(envs) < num_envs:
        envs.append(env_class(**arguments))
        growth_bytes = process.memory_info().rss - initial_bytes
        if growth_bytes > SAMPLE_BYTES:
            remaining_count = num_envs - len(envs)
            remaining_bytes = remaining_count * growth_bytes / (len(envs) - 1)
            require_memory(remaining_bytes, f"{remaining_count:,} more envs", "lower num_envs")
    return envs


class ThreadedVectorEnv(NativeVectorEnv):
    """A vector env of single envs. It gains speed only if their physics releases the GIL.

    Args:
        env_class: A subclass of `CreatureEnv`.
        threads: The number of threads that step the envs. By default, one for each core.
        arguments: Those of `env_class`, and `num_envs`, `max_episode_steps` and `autoreset_mode`.
    """

    def __init__(
        self, env_class: Callable[..., CreatureEnv], /, threads: int | None = None, **arguments: Any
    ) -> None:
        arguments["threads"] = threads
        config = VectorEnvConfig.pop_from(arguments)
        if config.num_envs > MAX_ENVS:
            raise InputError(f"num_envs must be at most {MAX_ENVS}, got {config.num_envs}")
        self._num_threads = config.get_thread_count()
        self.envs = _make_envs(env_class, arguments, config.num_envs)
        env: Any = self.envs[0]  # `gym.Env` types its spaces as `Space`, not `Box`
        super().__init__(config, env.observation_space, env.action_space, env.metadata)
        # The observation and `info` of each env, from its last reset or step.
        self._latest_results: dict[int, tuple[Float32Array, Info]] = {}

    def close_extras(self, **kwargs: Any) -> None:
        for env in self.envs:
            env.close()

    def get_env_attr(self, env_index: int, name: str) -> Any:
        return getattr(self.envs[env_index], name)

    def set_env_attr(self, env_index: int, name: str, value: object) -> None:
        setattr(self.envs[env_index], name, value)

    def validate_reset_options(self, options: Info) -> Info | None:
        return options or None  # each env validates them

    def reset_env(
        self, env_index: int, rng: np.random.Generator, reset_options: Info | None = None
    ) -> None:
        self.envs[env_index].np_random = rng
        self._latest_results[env_index] = self.envs[env_index].reset(options=reset_options)

    def step_batch(self, actions: Float32Array) -> tuple[Float64Array, BoolArray]:
        results: list[Any] = [None] * self.num_envs

        def step_chunk(start: int, stop: int) -> None:
            for env_index in range(start, stop):
                results[env_index] = self.envs[env_index].step(actions[env_index])

        parallel_for(step_chunk, self.num_envs, self._num_threads)
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self._latest_results = dict(enumerate(zip(observations, infos, strict=True)))
        self._truncation_steps[np.array(truncated, np.bool_)] = 0  # an env may truncate itself
        return np.array(rewards, float), np.array(terminated, np.bool_)

    def observe_batch(self) -> tuple[Float32Array, dict[str, Array]]:
        observations, infos = zip(*self._latest_results.values(), strict=True)
        info_columns = {}
        for key in dict.fromkeys(key for info in infos for key in info):
            info_columns[key] = stack_info_values(infos, key, default=False)
            info_columns["_" + key] = np.array([key in info for info in infos])
        return np.array(observations), info_columns

    def render_frame(self, env_index: int) -> Frame:
        return self.envs[env_index].draw()
