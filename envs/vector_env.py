"""The base class of native vector envs: seeding, time limits and autoreset.

Each matches the behavior of Gymnasium's `SyncVectorEnv`.
"""

import math
import multiprocessing
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, NoReturn

import gymnasium as gym
import loky
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from gymnasium.utils.seeding import np_random
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.errors import InputError
from creaturegym.core.intake import take
from creaturegym.core.memory import require_memory
from creaturegym.core.settings import NoSettings, configure, within
from creaturegym.envs.base import (
    ActionSpec,
    Frame,
    Info,
    make_unit_action_space,
    validate_render_mode,
)
from creaturegym.envs.compat import add_vector_env_base
from creaturegym.envs.randomization import parse_reset_options

MAX_THREADS = 1024
NO_TIME_LIMIT = 2**62
RNG_BYTES = 800
# For each element of an observation or action: its buffers, and the batched space's bounds.
BYTES_PER_ELEMENT = 16


@cache
def _get_thread_pool(pid: int) -> ThreadPoolExecutor:
    """Return the pool of process `pid`. A forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(MAX_THREADS)


def count_spare_cores() -> int:
    """Return this process's core count, or 1 in a worker, since other workers use the rest."""
    is_worker = (
        multiprocessing.parent_process()
        or threading.current_thread() != threading.main_thread()
        or os.environ.get("OMP_NUM_THREADS") == "1"
    )
    return 1 if is_worker else min(int(loky.cpu_count()), MAX_THREADS)


def parallel_for(
    function: Callable[..., None], count: int, num_threads: int, *args: object
) -> None:
    """Call `function(start, stop, *args)` on equal chunks of `range(count)`, one per thread."""
    num_threads = min(num_threads, count)
    if num_threads <= 1:
        function(0, count, *args)
        return
    stops = [count * chunk // num_threads for chunk in range(1, num_threads + 1)]
    pool = _get_thread_pool(os.getpid())
    futures = [pool.submit(function, start, stop, *args) for start, stop in pairwise(stops)]
    try:
        function(0, stops[0], *args)
    finally:
        wait(futures)
    for future in futures:
        future.result()


def estimate_buffer_bytes(observation_size: int, action_size: int) -> int:
    """Return the memory that `NativeVectorEnv` itself needs for each env."""
    return RNG_BYTES + BYTES_PER_ELEMENT * (observation_size + action_size)


@dataclass(frozen=True)
class VectorEnvConfig:
    """The arguments that every native vector env takes, in addition to its single env's."""

    num_envs: Annotated[int, within(1, 2**20)] = 1
    """The number of envs."""
    max_episode_steps: Annotated[int, within(-1, NO_TIME_LIMIT)] | None = None
    """The number of steps after which an episode is truncated."""
    autoreset_mode: AutoresetMode = AutoresetMode.NEXT_STEP
    """When an env whose episode has ended is reset: "NextStep", "SameStep" or "Disabled"."""
    render_mode: str | None = None
    """With "rgb_array", `render` returns a frame of each env."""
    threads: Annotated[int, within(1, MAX_THREADS)] | None = None
    """The maximum number of threads that step the envs. By default, one for each core."""

    def get_thread_count(self, min_envs_per_thread: int = 1) -> int:
        """Return how many threads to use, if each needs `min_envs_per_thread` to be worthwhile."""
        max_threads = self.num_envs // min_envs_per_thread
        if max_threads <= 1:
            return 1
        return min(max_threads, self.threads or int(loky.cpu_count()))

    @classmethod
    def pop_from(cls, kwargs: dict[str, Any]) -> VectorEnvConfig:
        """Remove this class's fields from `kwargs`, and return them as a validated config."""
        values = {name: kwargs.pop(name) for name in cls.__annotations__ if name in kwargs}
        return configure(cls, values, "vector env")


class NativeVectorEnv(VectorEnv[Float32Array, Float32Array, Array], ABC):
    """A vector env that steps all of its envs in one call.

    A subclass implements `reset_env`, `step_batch`, `observe_batch` and `render_frame`.

    Args:
        config: The number of envs, the time limit and the modes.
        observation_space: The observation space of one env.
        action_spec: The size, named parts or space of one env's action.
        metadata: The single env's metadata.
        state_bytes_per_env: The memory that the subclass is about to allocate for each env.

    Raises:
        InputError: If the envs would not fit in memory.
    """

    reset_options_type: type = NoSettings  # the dataclass of the options of `reset`

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        add_vector_env_base(cls)

    def __init__(
        self,
        config: VectorEnvConfig,
        observation_space: Box[np.float32],
        action_spec: ActionSpec,
        metadata: Info,
        state_bytes_per_env: int = 0,
    ) -> None:
        self.num_envs = config.num_envs
        self.autoreset_mode = config.autoreset_mode
        self.metadata = metadata | {
            "render_modes": ["rgb_array"],
            "autoreset_mode": self.autoreset_mode,
        }
        self.render_mode = validate_render_mode(config.render_mode, self.metadata)
        self.single_observation_space = observation_space
        self.single_action_space = make_unit_action_space(action_spec)
        buffer_bytes = estimate_buffer_bytes(
            math.prod(observation_space.shape), math.prod(self.single_action_space.shape)
        )
        total_bytes = self.num_envs * (buffer_bytes + state_bytes_per_env)
        require_memory(total_bytes, f"{self.num_envs:,} envs", "lower num_envs")
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        time_limit = config.max_episode_steps
        self._time_limit = NO_TIME_LIMIT if time_limit is None or time_limit < 0 else time_limit
        self._actions = np.zeros((self.num_envs, *self.single_action_space.shape), np.float32)
        self._rngs_and_seeds: dict[int, tuple[np.random.Generator, int]] = {}
        self._sub_env_views: dict[int, SubEnvView] = {}
        self._has_reset = False
        self._step_count = 0
        # The value of `_step_count` at which each env is truncated.
        self._truncation_steps = np.zeros(self.num_envs, np.int64)
        self._ended_indices: list[int] = []  # the envs that are waiting for a reset
        self._all_envs_mask = np.ones(self.num_envs, np.bool_)

    @abstractmethod
    def reset_env(
        self, env_index: int, rng: np.random.Generator, reset_options: Any = None
    ) -> None:
        """Start an episode in one env. `reset_options` comes from `validate_reset_options`."""

    @abstractmethod
    def step_batch(self, actions: Float32Array) -> tuple[Float64Array, BoolArray]:
        """Step every env, and return new arrays `(rewards, terminated)` of shape (num_envs,)."""

    @abstractmethod
    def observe_batch(self) -> tuple[Float32Array, dict[str, Array]]:
        """Return new arrays of the observations and of each `info` key, with a row for each env.

        A key that some envs lack comes with its mask, under `"_" + key`.
        """

    @abstractmethod
    def render_frame(self, env_index: int) -> Frame:
        """Return an RGB image of one env, shape (height, width, 3)."""

    def validate_reset_options(self, options: Info) -> Any:
        """Convert the options of `reset` to the argument of `reset_env`, or None if empty."""
        return parse_reset_options(self.reset_options_type, options)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Float32Array, Info]:
        """Reset every env, or those in `options["reset_mask"]`. Env i is seeded with seed + i.

        Any other option applies to each env that this call resets, and not to later episodes.
        """
        options = dict(options or {})
        reset_mask = np.asarray(options.pop("reset_mask", self._all_envs_mask), np.bool_)
        if reset_mask.shape != (self.num_envs,):
            raise InputError(
                f"reset_mask must have shape ({self.num_envs},), got {reset_mask.shape}"
            )
        if not self._has_reset and not reset_mask.all():
            raise ResetNeeded("reset every env once before using reset_mask")
        seeds = self._expand_seed(seed)
        reset_options = self.validate_reset_options(options)
        env_indices = np.flatnonzero(reset_mask).tolist()
        self._rngs_and_seeds |= {
            index: np_random(seeds[index]) for index in env_indices if seeds[index] is not None
        }
        self._has_reset = True
        self._reset_envs(env_indices, reset_options)
        self._ended_indices = [index for index in self._ended_indices if not reset_mask[index]]
        observations, info_columns = self.observe_batch()
        return observations, _mask_infos(info_columns, reset_mask)

    def step(
        self, actions: Float32Array
    ) -> tuple[Float32Array, Float64Array, BoolArray, BoolArray, Info]:
        """Step every env, and reset those that have ended as `autoreset_mode` specifies."""
        autoreset_indices = self._ended_indices
        if not self._has_reset:
            raise ResetNeeded("call reset before step")
        if autoreset_indices and self.autoreset_mode is AutoresetMode.DISABLED:
            raise ResetNeeded(f"env {autoreset_indices[0]} has ended, and autoreset is disabled")
        take(actions, self._actions)
        rewards, terminated = self.step_batch(self._actions)
        self._step_count += 1
        if autoreset_indices:  # discarding their step is cheaper than excluding them from it
            self._reset_envs(autoreset_indices)
            rewards[autoreset_indices] = 0.0
            terminated[autoreset_indices] = False
        truncated = self._truncation_steps <= self._step_count
        ended_mask = terminated | truncated
        self._ended_indices = ended_mask.nonzero()[0].tolist()

        infos: Info = {}
        if self._ended_indices and self.autoreset_mode is AutoresetMode.SAME_STEP:
            infos = self._build_final_infos(ended_mask)
            self._reset_envs(self._ended_indices)
            self._ended_indices = []
        observations, info_columns = self.observe_batch()
        for key in info_columns:
            if key[0] != "_":
                infos["_" + key] = self._all_envs_mask.copy()
        return observations, rewards, terminated, truncated, infos | info_columns

    def render(self) -> Any:
        """Return a tuple with a frame of each env, or None if `render_mode` is None."""
        if self.render_mode is None:
            return None
        first_frame = self.render_frame(0)
        frame_bytes = self.num_envs * first_frame.nbytes
        require_memory(frame_bytes, f"{self.num_envs:,} frames", "lower num_envs")
        return (first_frame, *map(self.render_frame, range(1, self.num_envs)))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return each env's attribute `name`, or the result of calling it if it is callable."""
        results = []
        for env_index in range(self.num_envs):
            attribute = self._get_sub_env_view(env_index).get_wrapper_attr(name)
            results.append(attribute(*args, **kwargs) if callable(attribute) else attribute)
        return tuple(results)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return `call(name)`, as `SyncVectorEnv` does."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of every env. A list or a tuple holds one value for each env."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise InputError(
                "values must have length num_envs, "
                f"got {len(values)} values for {self.num_envs} envs"
            )
        for env_index, value in enumerate(values):
            self.set_env_attr(env_index, name, value)

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    def get_env_attr(self, env_index: int, name: str) -> Any:
        """Return an attribute of one env that its `SubEnvView` does not hold."""
        attribute = getattr(self, name)
        if name in ("privileged_state", "body_parameters"):
            return lambda: {key: float(column[env_index]) for key, column in attribute().items()}
        return attribute

    def set_env_attr(self, env_index: int, name: str, value: object) -> None:
        """Set an attribute of one env, unless all envs share it."""
        view = self._get_sub_env_view(env_index)
        if name not in vars(view) and name in vars(self):
            raise InputError(
                f"set_attr cannot change {name!r}, which all envs share: pass it to make_vec"
            )
        setattr(view, name, value)

    def _get_sub_env_view(self, env_index: int) -> SubEnvView:
        if env_index not in self._sub_env_views:
            self._sub_env_views[env_index] = SubEnvView(self, env_index)
        return self._sub_env_views[env_index]

    def _get_rng(self, env_index: int) -> np.random.Generator:
        """Return one env's generator. An env that was never seeded gets a random seed."""
        if env_index not in self._rngs_and_seeds:
            self._rngs_and_seeds[env_index] = np_random()
        return self._rngs_and_seeds[env_index][0]

    def _expand_seed(self, seed: int | Sequence[int | None] | None) -> Sequence[int | None]:
        """Return one seed for each env."""
        if seed is None:
            return [None] * self.num_envs
        if isinstance(seed, int | np.integer):
            return range(int(seed), int(seed) + self.num_envs)
        if len(seed) != self.num_envs:
            raise InputError(
                "seed must be an int or have length num_envs, "
                f"got {len(seed)} seeds for {self.num_envs} envs"
            )
        return [None if env_seed is None else int(env_seed) for env_seed in seed]

    def _reset_envs(self, env_indices: list[int], reset_options: Any = None) -> None:
        for env_index in env_indices:
            self.reset_env(env_index, self._get_rng(env_index), reset_options)
        self._truncation_steps[env_indices] = self._step_count + self._time_limit

    def _build_final_infos(self, ended_mask: BoolArray) -> Info:
        """Return the `final_obs` and `final_info` entries of a same-step autoreset."""
        observations, info_columns = self.observe_batch()
        final_observations = np.full(self.num_envs, None, object)
        for env_index in np.flatnonzero(ended_mask):
            final_observations[env_index] = observations[env_index].copy()
        return {
            "final_obs": final_observations,
            "_final_obs": ended_mask,
            "final_info": _mask_infos(info_columns, ended_mask),
            "_final_info": ended_mask.copy(),
        }


def _mask_infos(info_columns: dict[str, Array], env_mask: BoolArray) -> Info:
    """Zero the columns outside `env_mask`, in place, and add Gymnasium's mask for each key."""
    infos: Info = {}
    for key, column in info_columns.items():
        if not key.startswith("_"):
            key_mask = env_mask & info_columns.get("_" + key, env_mask)
            column[~key_mask] = None if column.dtype == object else 0
            infos[key] = column
            infos["_" + key] = key_mask
    return infos


class SubEnvView(gym.Env[Float32Array, Float32Array]):
    """One env of a `NativeVectorEnv`, as `call`, `get_attr` and `set_attr` see it.

    The generator, the frame and any attribute that is set on the view belong to that env. Other
    attributes are read from the vector env.
    """

    def __init__(self, vector_env: NativeVectorEnv, env_index: int) -> None:
        self._vector_env = vector_env
        self._env_index = env_index
        self.observation_space = vector_env.single_observation_space
        self.action_space = vector_env.single_action_space
        self.render_mode = vector_env.render_mode
        self.spec = vector_env.spec
        self.metadata = dict(vector_env.metadata)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._vector_env.get_env_attr(self._env_index, name)

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Float32Array, Info]:
        num_envs = self._vector_env.num_envs
        reset_mask = np.arange(num_envs) == self._env_index
        observations, infos = self._vector_env.reset(
            seed=[seed] * num_envs, options={"reset_mask": reset_mask}
        )
        info = {key: infos[key][self._env_index].item() for key in infos if not key.startswith("_")}
        return observations[self._env_index], info

    def step(self, action: Float32Array) -> NoReturn:
        raise InputError("one env of a native vector env cannot step: call the vector env's `step`")

    def render(self) -> Any:
        return self.draw() if self.render_mode else None

    def draw(self) -> Frame:
        return self._vector_env.render_frame(self._env_index)

    @property
    def np_random(self) -> np.random.Generator:
        return self._vector_env._get_rng(self._env_index)

    @np_random.setter
    def np_random(self, rng: np.random.Generator) -> None:
        # In Gymnasium, -1 marks a generator whose seed is unknown.
        self._vector_env._rngs_and_seeds[self._env_index] = (rng, -1)

    @property
    def np_random_seed(self) -> int:
        self._vector_env._get_rng(self._env_index)  # seeds the env if necessary
        _, seed = self._vector_env._rngs_and_seeds[self._env_index]
        return seed
