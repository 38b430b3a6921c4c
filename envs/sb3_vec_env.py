"""Adapts a Gymnasium vector env to Stable-Baselines3's `VecEnv` interface."""

import time
from collections.abc import Sequence
from itertools import compress, repeat
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.settings import to_builtin
from creaturegym.core.wrappers import get_effective_action_space
from creaturegym.envs.base import Info

require_extra("torch", "stable_baselines3")

from stable_baselines3.common.env_util import is_wrapped  # noqa: E402
from stable_baselines3.common.monitor import Monitor  # noqa: E402
from stable_baselines3.common.vec_env.base_vec_env import (  # noqa: E402
    VecEnv,
    VecEnvIndices,
    VecEnvStepReturn,
)

_TRUNCATED_KEY = "TimeLimit.truncated"


class SB3VecEnv(VecEnv):
    """A vector env that behaves as `DummyVecEnv` does with each env under a `Monitor`.

    Args:
        envs: `gym.make_vec(env_id, n, autoreset_mode="SameStep")`, the mode that SB3 assumes.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        autoreset_mode = envs.metadata.get("autoreset_mode")
        if autoreset_mode is not AutoresetMode.SAME_STEP:
            raise InputError(
                'Stable-Baselines3 needs make_vec(..., autoreset_mode="SameStep"), '
                f"got {autoreset_mode}"
            )
        self.envs = envs
        # Vector wrappers do not forward `call` or `set_attr`.
        self._unwrapped_envs: Any = envs.unwrapped
        action_space = get_effective_action_space(envs)  # SB3 needs finite bounds
        super().__init__(envs.num_envs, envs.single_observation_space, action_space)
        self.metadata = dict(envs.metadata)
        self._episode_returns = np.zeros(self.num_envs)
        self._episode_start_steps = np.zeros(self.num_envs, np.int64)
        self._step_count = 0
        self._start_time = time.time()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        return super().seed(to_builtin(seed))

    def reset(self) -> Array:
        seeds: Any = self._seeds
        options = self._options[0]
        if any(self._options) and not all(
            data_equivalence(env_options, options, exact=True) for env_options in self._options
        ):
            raise InputError(
                f"all envs must have the same reset options, got {self._options!r:.80}"
            )
        observations, info_columns = self.envs.reset(seed=seeds, options=options or None)
        self.reset_infos = self._split_infos(info_columns)
        self._reset_seeds()
        self._reset_options()
        self._episode_returns[:] = 0
        self._episode_start_steps[:] = self._step_count
        return np.asarray(observations)

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info_columns = self.envs.step(self._actions)
        self._episode_returns += rewards
        self._step_count += 1
        dones = terminated | truncated
        final_observations = info_columns.pop("final_obs", None)
        final_info_columns = info_columns.pop("final_info", None)
        infos = self._split_infos(info_columns, {_TRUNCATED_KEY: False})
        ended_indices = dones.nonzero()[0].tolist()
        if ended_indices:
            final_infos = self._split_infos(final_info_columns)
            for env_index in ended_indices:
                reset_info = infos[env_index]
                del reset_info[_TRUNCATED_KEY]
                self.reset_infos[env_index] = reset_info
                info = reset_info | final_infos[env_index]
                info["terminal_observation"] = final_observations[env_index]
                info[_TRUNCATED_KEY] = bool(truncated[env_index] and not terminated[env_index])
                info["episode"] = self._finish_episode(env_index)
                infos[env_index] = info
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> Sequence[Array | None]:
        frames: Any = self.envs.render()
        return frames or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":  # SB3 always reads this, and `call` is slow for many envs
            return [self.envs.render_mode for _ in self._get_indices(indices)]
        # The vector env's `get_attr` would call a method instead of returning it.
        return self.env_method("get_wrapper_attr", attr_name, indices=indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if not self.has_attr(attr_name):
            self.env_method("set_wrapper_attr", attr_name, value, indices=indices)
            return
        values = self.get_attr(attr_name)
        for env_index in self._get_indices(indices):
            values[env_index] = value
        self._unwrapped_envs.set_attr(attr_name, values)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if indices is None:
            return list(self._unwrapped_envs.call(method_name, *args, **kwargs))
        if isinstance(self._unwrapped_envs, AsyncVectorEnv):
            raise InputError(f"indices must be None for an AsyncVectorEnv, got {indices!r}")
        methods = self.get_attr(method_name)
        return [methods[env_index](*args, **kwargs) for env_index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        env_indices = self._get_indices(indices)
        if issubclass(Monitor, wrapper_class):
            return [True for _ in env_indices]
        if isinstance(self._unwrapped_envs, SyncVectorEnv):
            return [
                is_wrapped(self._unwrapped_envs.envs[env_index], wrapper_class)
                for env_index in env_indices
            ]
        return [False for _ in env_indices]

    def _finish_episode(self, env_index: int) -> dict[str, float]:
        """Return `Monitor`'s episode info (return, length, time), and reset the env's counters."""
        episode_info = {
            "r": round(float(self._episode_returns[env_index]), 6),
            "l": self._step_count - int(self._episode_start_steps[env_index]),
            "t": round(time.time() - self._start_time, 6),
        }
        self._episode_returns[env_index] = 0
        self._episode_start_steps[env_index] = self._step_count
        return episode_info

    def _split_infos(self, columns: Info, defaults: Info | None = None) -> list[Info]:
        """Convert Gymnasium's dict of columns to one dict per env, starting from `defaults`."""
        infos = list(map(dict.copy, repeat(defaults or {}, self.num_envs)))
        for key, column in columns.items():
            if not key.startswith("_"):
                values = self._split_infos(column) if isinstance(column, dict) else column.tolist()
                key_mask = columns[f"_{key}"].tolist() if f"_{key}" in columns else repeat(True)
                for info, value in compress(zip(infos, values, strict=True), key_mask):
                    info[key] = value
        return infos
