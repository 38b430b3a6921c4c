"""The interface between the tasks and the physics of a batch of flies."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box

from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.jit import kernel
from creaturegym.core.quantity import Quantity
from creaturegym.envs.fly.state import FLY_DTYPE
from creaturegym.envs.vector_env import parallel_for
from creaturegym.layouts.fly import JOINT_NAMES
from creaturegym.layouts.parts import Part

if TYPE_CHECKING:  # these import MuJoCo, and a task must be importable without it
    from creaturegym.envs.fly.model import FlyModel
    from creaturegym.envs.fly.variant import Variant


@kernel
def _select_envs(flies: Array, active_mask: BoolArray, env_indices: Array) -> int:
    """Clear every `stepped` flag, fill `env_indices` with the envs to step, and count them."""
    count = 0
    for env_index in range(len(flies)):
        flies[env_index]["stepped"] = False
        if active_mask[env_index] and not flies[env_index]["blew_up"]:
            env_indices[count] = env_index
            count += 1
    return count


class Body(ABC):
    """The physics of a batch. After any call, `flies` is consistent with the joint positions.

    Args:
        model: The model of every fly, until `set_parameters` gives one a variant.
        num_envs: The number of flies.
        num_threads: The number of threads that step them.
    """

    creature: str  # a saved agent is compatible with the bodies that have the same name

    def __init__(self, model: FlyModel, num_envs: int, num_threads: int) -> None:
        self.model = model
        self.num_threads = num_threads
        self.flies = np.zeros(num_envs, FLY_DTYPE)
        self._active_indices = np.zeros(num_envs, np.int64)
        # By env index, each `MjModel` that differs from the shared one.
        self._variant_models: dict[int, Any] = {}
        # By (env_index, is_lesion). These strong references keep variants cached across resets.
        self._variants: dict[tuple[int, bool], Variant] = {}

    @classmethod
    @abstractmethod
    def estimate_bytes_per_fly(cls, model: FlyModel) -> tuple[int, int]:
        """Return the memory of one fly's state, and the further address space that it reserves."""

    @abstractmethod
    def make_spaces(self, task_part: Part | None) -> tuple[Box[np.float32], Box[np.float32]]:
        """Return the observation space, which ends with `task_part`, and the action space."""

    @abstractmethod
    def reset_fly(
        self, env_index: int, joint_offsets: Float64Array, rng: np.random.Generator
    ) -> None:
        """Reset one fly to the default stance, plus `joint_offsets` (42,) rad on its joints."""

    @abstractmethod
    def set_stance(
        self, env_index: int, settled_state: Float64Array, joint_offsets: Float64Array
    ) -> None:
        """Change the stance of a fly that was just reset, without moving it in x or y.

        Args:
            env_index: The fly to change.
            settled_state: A MuJoCo state in the layout of `FULL_STATE_SPEC`.
            joint_offsets: Added to the driven joints' angles, in rad, shape (42,).
        """

    @abstractmethod
    def rotate_fly(self, env_index: int, angle: float) -> None:
        """Rotate a fly that was just reset to the left by `angle` rad."""

    @abstractmethod
    def get_holding_action(self, env_index: int) -> Float64Array:
        """Return the action, shape (42,), whose targets are one fly's current joint angles."""

    @abstractmethod
    def get_qpos(self) -> Float64Array:
        """Return an array with a row for each env, which starts with MuJoCo's `qpos`."""

    @abstractmethod
    def write_observations(self, observations: Float32Array) -> None:
        """Fill the body's columns of `observations`, shape (num_envs, observation_size)."""

    @abstractmethod
    def get_render_state(self, env_index: int) -> tuple[Any, Any]:
        """Return an `MjModel` with meshes, and an `MjData` of it in one fly's pose."""

    @abstractmethod
    def _step_flies(self, env_indices: Array, actions: Float32Array) -> None:
        """Step the flies at `env_indices`. `actions` has shape (num_envs, 42)."""

    def set_parameters(
        self,
        env_index: int,
        mass: float,
        friction: float,
        strengths: Float64Array,
        is_lesion: bool = False,
    ) -> Variant | None:
        """Give one fly a model with these factors. `strengths` has shape (42,).

        Returns:
            The fly's variant, or None if all the factors are 1.
        """
        from creaturegym.envs.fly.variant import get_variant  # imports MuJoCo

        if mass == friction == 1 and (strengths == 1).all():
            self._variant_models.pop(env_index, None)
            return None
        variant = get_variant(self.model, mass, friction, strengths)
        self._variants[env_index, is_lesion] = variant
        self._variant_models[env_index] = variant.model
        return variant

    def body_pose(self) -> dict[str, Quantity]:
        """Return the thorax pose and the joint angles, with the env as the first axis."""
        flies = self.flies
        qpos = self.get_qpos()
        joint_angles = qpos[:, self.model.driven_qpos_indices]
        return {
            "x": Quantity(flies["position"].real, "mm"),
            "y": Quantity(flies["position"].imag, "mm"),
            "z": Quantity(flies["height"], "mm"),
            "heading": Quantity(np.angle(flies["heading"]), "rad"),
            "orientation": Quantity(qpos[:, 3:7], "", ("quaternion",), {"quaternion": [*"wxyz"]}),
            "joint_angles": Quantity(joint_angles, "rad", ("joint",), {"joint": JOINT_NAMES}),
        }

    def step(self, actions: Float32Array, active_mask: BoolArray) -> None:
        """Step the active flies. One whose physics diverges keeps its state and gets `blew_up`.

        Args:
            actions: Shape (num_envs, 42), within ±1.
            active_mask: Shape (num_envs,). False skips an env.
        """
        count = _select_envs(self.flies, active_mask, self._active_indices)
        parallel_for(self._step_chunk, count, self.num_threads, actions)

    def _step_chunk(self, start: int, stop: int, actions: Float32Array) -> None:
        self._step_flies(self._active_indices[start:stop], actions)
