"""`CreatureEnv`, the base class of every env, and the types and helpers that envs share."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.typing import NDArray

from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.errors import InputError, format_unknown_name
from creaturegym.core.quantity import Quantity
from creaturegym.core.settings import to_builtin
from creaturegym.envs.window import Window
from creaturegym.layouts.parts import Part, named_box

Frame = NDArray[np.uint8]
Info = dict[str, Any]
# An episode as columns, with a row for each step: "reward", and each key of `info`.
Trace = Mapping[str, Array]
# The size of an action, its named parts, or its space.
ActionSpec = int | Sequence[Part] | Box[np.float32]

# The wrappers that `gym.make` adds.
STANDARD_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


def make_unit_action_space(action_spec: ActionSpec) -> Box[np.float32]:
    """Return a `Box` with bounds of ±1, or `action_spec` itself if it is already a `Box`."""
    if isinstance(action_spec, int):
        return Box(-1.0, 1.0, (action_spec,), np.float32)
    if isinstance(action_spec, Box):
        return action_spec
    return named_box(-1.0, 1.0, action_spec)


def stack_info_values(infos: Sequence[Info], key: str, default: object = np.nan) -> Array:
    """Stack `info.get(key, default)` over `infos`.

    Returns:
        A numeric array if the values are numeric and have one shape, else an object array.
    """
    values = [info.get(key, default) for info in infos]
    with suppress(ValueError):  # raised if the shapes differ
        column = np.array(values)
        if column.dtype.kind in "biufc":
            return column
    return np.fromiter(values, object)


def validate_render_mode(render_mode: str | None, metadata: Mapping[str, Any]) -> str | None:
    """Return `render_mode`, which must be None or one of `metadata["render_modes"]`."""
    if render_mode is not None and render_mode not in metadata["render_modes"]:
        raise InputError(
            format_unknown_name("render mode", str(render_mode), metadata["render_modes"])
        )
    return render_mode


def strip_standard_wrappers(env: gym.Env[Any, Any]) -> tuple[gym.Env[Any, Any], int]:
    """Remove the outer wrappers that `gym.make` adds.

    Returns:
        The env under them, and their time limit in steps, which is `sys.maxsize` if there is none.
    """
    time_limit = sys.maxsize
    while type(env) in STANDARD_WRAPPERS:
        assert isinstance(env, gym.Wrapper)
        if isinstance(env, TimeLimit):
            time_limit = min(time_limit, env._max_episode_steps)
        env = env.env
    return env, time_limit


class CreatureEnv(gym.Env[Float32Array, Float32Array], ABC):
    """A Gymnasium env that can also render itself and measure an episode.

    `metadata` adds two keys to Gymnasium's: `creature` (saved agents are accepted by the envs of
    the same creature) and `playback_speed` (the default of `creaturegym render`). An env of
    several creatures adds their number as `creatures`, and its spaces have a row for each.

    Args:
        observation_space: A flat float32 `Box`. `named_box` gives its parts names.
        actions: The size of an action, or its named parts. Each element lies within ±1.
        render_mode: None, or one of `metadata["render_modes"]`.
    """

    options_type: ClassVar[type | None] = None  # the dataclass of its keyword arguments
    reset_options_type: ClassVar[type | None] = None  # the dataclass of the options of `reset`
    most_lanes = 1  # the maximum number of envs that a rollout may request from `batch`

    def __init__(
        self, observation_space: Box[np.float32], actions: ActionSpec, render_mode: str | None
    ) -> None:
        self.metadata = dict(self.metadata)
        self.observation_space = observation_space
        self.action_space = make_unit_action_space(actions)
        self.render_mode = validate_render_mode(render_mode, self.metadata)
        self._window = Window(type(self).__name__, self.metadata["render_fps"])

    @property
    @abstractmethod
    def dt(self) -> float:
        """The duration of a step, in seconds."""

    @abstractmethod
    def draw(self) -> Frame:
        """Return an RGB image of the current state."""

    @abstractmethod
    def measure(self, trace: Trace) -> dict[str, float]:
        """Return the task's measures of a finished episode."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Any:
        """Seed `np_random`. A subclass calls this first."""
        super().reset(seed=to_builtin(seed))

    def body_pose(self) -> Mapping[str, Quantity]:
        """Return the body's current pose. `record` stores every entry."""
        return {}

    def body_parameters(self) -> dict[str, float]:
        """Return the value of each physical parameter in the current episode."""
        return {}

    def batch(self, lanes: int) -> VectorEnv[Float32Array, Float32Array, Array]:
        """Return an `ArrayVectorEnv` of `lanes` envs with this env's current parameters.

        An env that implements this also increases `most_lanes`. A rollout then runs many seeds at
        once, except for a subclass from another package, which may have changed the dynamics.
        """
        raise NotImplementedError

    def render(self) -> Any:
        if self.render_mode == "human":
            self._window.show_frame(self.draw())
        return self.draw() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._window.close()
