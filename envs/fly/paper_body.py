"""The paper's body: every joint and mesh of NeuroMechFly, with actions as joint targets."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.jit import kernel
from creaturegym.envs.base import make_unit_action_space
from creaturegym.envs.fly.body import Body
from creaturegym.envs.fly.compose import FLY_NAME, mujoco
from creaturegym.envs.fly.model import FULL_STATE_SPEC, FlyModel, get_physics_state
from creaturegym.envs.fly.state import apply_yaw, update_pose
from creaturegym.layouts import fly as layout
from creaturegym.layouts.parts import Part

_ANGLES_START = layout.JOINT_ANGLES.start
_VELOCITIES_START = layout.JOINT_VELOCITIES.start
_CONTACTS_START = layout.FOOT_CONTACTS.start
_MOTION_START = layout.VELOCITY.start

TOUCHED_ARENA_BYTES = 2**20  # of the 21 MB that an `MjData` reserves for contacts and constraints


@kernel
def _update_fly(flies: Array, env_index: int, qpos: Float64Array, leg_bits: Array) -> None:
    """Update one fly's pose and contact fields.

    `leg_bits` has shape (num_contacts, 2): for both geoms of a contact, its leg's bit or zero.
    """
    fly = flies[env_index]
    update_pose(fly, qpos)
    fly["airborne"] = len(leg_bits) == 0
    fly["legs_down"] = 0
    for contact in range(len(leg_bits)):
        fly["legs_down"] |= leg_bits[contact, 0] | leg_bits[contact, 1]


@kernel
def _write_observation(
    flies: Array,
    env_index: int,
    qpos: Float64Array,
    qvel: Float64Array,
    joint_indices: Array,
    observations: Float32Array,
) -> None:
    """Fill one env's row. `joint_indices` (2, 42) locates the joints in `qpos` and `qvel`."""
    for j in range(layout.ACTION_SIZE):
        observations[env_index, _ANGLES_START + j] = qpos[joint_indices[0, j]]
        observations[env_index, _VELOCITIES_START + j] = qvel[joint_indices[1, j]]
    for leg in range(len(layout.LEGS)):
        observations[env_index, _CONTACTS_START + leg] = flies[env_index]["legs_down"] >> leg & 1
    for i in range(5):  # the height and the orientation
        observations[env_index, layout.HEIGHT + i] = qpos[2 + i]
    for i in range(6):  # the velocity and the angular velocity
        observations[env_index, _MOTION_START + i] = qvel[i]


class PaperBody(Body):
    """Each fly has an `MjData` of its own."""

    creature = "fly"

    def __init__(self, model: FlyModel, num_envs: int, num_threads: int) -> None:
        super().__init__(model, num_envs, num_threads)
        leg_bits = {f"{FLY_NAME}/{leg}": 1 << index for index, leg in enumerate(layout.LEGS)}
        body_names = (
            model.active_model.body(body_id).name for body_id in model.active_model.geom_bodyid
        )
        self._geom_leg_bits = np.array(
            [leg_bits.get(name.partition("_")[0], 0) for name in body_names]
        )
        self._joint_indices = np.array([model.driven_qpos_indices, model.driven_dof_indices])
        self._make_data([model.settled_state] * num_envs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_data": self._get_states()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_data(state["_data"])

    @property
    def data(self) -> Any:
        """The first fly's `MjData`, which is editable."""
        if self._data[0].model is not self.model.mujoco:  # `data.model` must not be the shared one
            self._make_data(self._get_states())
        return self._data[0]

    @classmethod
    def estimate_bytes_per_fly(cls, model: FlyModel) -> tuple[int, int]:
        data = mujoco.MjData(model.active_model)
        return data.nbuffer + TOUCHED_ARENA_BYTES, data.narena - TOUCHED_ARENA_BYTES

    def make_spaces(self, task_part: Part | None) -> tuple[Box[np.float32], Box[np.float32]]:
        observation_space = layout.make_observation_space(has_cues=task_part is not None)
        return observation_space, make_unit_action_space(layout.ACTION)

    def reset_fly(
        self, env_index: int, joint_offsets: Float64Array, rng: np.random.Generator
    ) -> None:
        self.flies[env_index] = 0
        self.set_stance(env_index, self.model.settled_state, joint_offsets)

    def set_stance(
        self, env_index: int, settled_state: Float64Array, joint_offsets: Float64Array
    ) -> None:
        self._load_state(env_index, settled_state)
        self.flies[env_index]["standing_height"] = self._data[env_index].qpos[2]
        self._data[env_index].qpos[self.model.driven_qpos_indices] += joint_offsets
        self._update_contacts(env_index)

    def rotate_fly(self, env_index: int, angle: float) -> None:
        apply_yaw(self._data[env_index].qpos, angle)
        self._update_contacts(env_index)

    def get_holding_action(self, env_index: int) -> Float64Array:
        angles: Float64Array = self._data[env_index].qpos[self.model.driven_qpos_indices]
        return angles / layout.ANGLE_PER_ACTION

    def get_qpos(self) -> Float64Array:
        return np.array([data.qpos for data in self._data])

    def write_observations(self, observations: Float32Array) -> None:
        for env_index, data in enumerate(self._data):
            _write_observation(
                self.flies, env_index, data.qpos, data.qvel, self._joint_indices, observations
            )

    def get_render_state(self, env_index: int) -> tuple[Any, Any]:
        return self.model.active_model, self._data[env_index]

    def _step_flies(self, env_indices: Array, actions: Float32Array) -> None:
        for env_index in env_indices.tolist():
            model = self._variant_models.get(env_index, self.model.active_model)
            fly = self.flies[env_index]
            data = self._data[env_index]
            previous_state = get_physics_state(model, data)
            np.multiply(
                actions[env_index], layout.ANGLE_PER_ACTION, out=data.ctrl, dtype=np.float64
            )
            push = fly["push"]
            if push:  # in addition to any force that the user applies
                self._add_force(data, push)
            mujoco.mj_step(model, data, self.model.substeps)
            if push:
                self._add_force(data, -push)
            mujoco.mj_checkVel(model, data)  # `mj_step` checks its initial state, not its final one
            if data.warning.number.any():  # MuJoCo has silently reset the fly to its spawn pose
                self._load_state(env_index, previous_state)
                fly["blew_up"] = True
            else:
                fly["stepped"] = True
                fly["steps"] += 1
            self._update_contacts(env_index)

    def _add_force(self, data: Any, force: complex) -> None:
        data.xfrc_applied[self.model.thorax_id, :2] += force.real, force.imag

    def _get_states(self) -> list[Float64Array]:
        return [get_physics_state(self.model.active_model, data) for data in self._data]

    def _make_data(self, states: list[Float64Array]) -> None:
        self._data = [mujoco.MjData(self.model.active_model) for _ in states]
        for env_index, state in enumerate(states):
            self._load_state(env_index, state)
            self._update_contacts(env_index)

    def _load_state(self, env_index: int, state: Float64Array) -> None:
        mujoco.mj_resetData(self.model.active_model, self._data[env_index])
        mujoco.mj_setState(self.model.active_model, self._data[env_index], state, FULL_STATE_SPEC)

    def _update_contacts(self, env_index: int) -> None:
        """Recompute the positions and contacts, which `mj_step` leaves one substep old.

        A full `mj_forward` would cost 7% of a step.
        """
        model = self.model.active_model
        data = self._data[env_index]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        leg_bits = self._geom_leg_bits[data.contact.geom]
        _update_fly(self.flies, env_index, data.qpos, leg_bits)
