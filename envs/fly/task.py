"""The base class of the fly's tasks, which are independent of the body's physics."""

from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from creaturegym.core.arrays import BoolArray, Float32Array, Float64Array
from creaturegym.core.jit import Struct, kernel
from creaturegym.envs.fly.body import Body
from creaturegym.envs.fly.config import SAG_PENALTY, FlyOptions, FlyResetOptions
from creaturegym.layouts.parts import Part


class InfoField(NamedTuple):
    """The declaration of one key of `info`."""

    value_type: type
    description: str


class Marker(NamedTuple):
    """A sphere that shows a stimulus or a command in a frame. Lengths are in mm."""

    position: complex
    radius: float
    color: tuple[float, float, float, float]  # RGBA
    height: float | None = None  # by default, that of a standing fly's thorax


class Overlay(NamedTuple):
    """What a task adds to a rendered frame. It has no effect on the physics."""

    markers: tuple[Marker, ...] = ()
    target: complex | None = None  # a position to keep in view, which selects the wide camera
    caption: str = ""


class FlyTask(ABC):
    """The stimulus, reward and termination of one task, for all the envs of a batch.

    Args:
        body: The physics. `body.flies` has a `FLY_DTYPE` struct for each env.
        options: The env's arguments, an instance of `options_type`.
    """

    options_type: ClassVar[type[FlyOptions]] = FlyOptions
    reset_options_type: ClassVar[type[FlyResetOptions]] = FlyResetOptions
    # The dtype of `states`. An env's struct is zeroed before `initialize_episode`.
    state_dtype: ClassVar[np.dtype[Any]]
    # What the task appends to the body's observation and `info`.
    observation_part: ClassVar[Part | None] = None
    info_fields: ClassVar[Mapping[str, InfoField]] = {}

    def __init__(self, body: Body, options: Any) -> None:
        self.body = body
        self.options = options
        self.states = np.zeros(len(body.flies), self.state_dtype)

    @abstractmethod
    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        """Sample the stimulus of one env, whose body was just reset."""

    def apply_reset_options(self, env_index: int, reset_options: Any) -> None:  # noqa: B027
        """Override the sampled stimulus with `reset_options`, a `reset_options_type`."""

    @abstractmethod
    def compute_reward(self, rewards: Float64Array) -> None:
        """Advance the stimulus of each `stepped` fly, and fill its entry of `rewards`."""

    def get_terminated(self) -> BoolArray | bool:
        """Return whether the task has terminated each env's episode."""
        return False

    def write_observations(self, observations: Float32Array, info: Float64Array) -> None:  # noqa: B027
        """Fill the task's part of the observations and of `info`.

        Args:
            observations: Shape (num_envs, observation_part.size).
            info: Shape (len(info_fields), num_envs).
        """

    def get_overlay(self, env_index: int) -> Overlay:
        """Return the overlay for one env's frame."""
        return Overlay()


def index_info_rows(info_fields: Mapping[str, InfoField]) -> Any:
    """Return a named tuple of each field's row in an `info` array.

    numba compiles a global tuple's items as constants, so kernels fill rows by name at no cost.
    """
    rows_type = namedtuple("InfoRows", info_fields)  # type: ignore[misc]
    return rows_type(*range(len(info_fields)))


@kernel
def compute_progress_reward(fly: Struct, previous_progress: float, progress: float) -> float:
    """Return the reward of the paper's tasks: the gain in progress, minus any sag penalty."""
    return progress - previous_progress - (SAG_PENALTY if fly["sagging"] else 0.0)


@kernel
def compute_lateral_cues(intensity: float, bearing: complex) -> tuple[float, float]:
    """Split `intensity` into (left, right) cues. `bearing` is a unit vector in the fly's frame."""
    return intensity * (1 + bearing.imag) / 2, intensity * (1 - bearing.imag) / 2
