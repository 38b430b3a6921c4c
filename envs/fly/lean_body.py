"""The lean body: lagged muscles on a model that is stable at a time step of 2 ms."""

import threading
from functools import cache
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.envs.fly import dynamics
from creaturegym.envs.fly.body import Body
from creaturegym.envs.fly.compose import TARSUS_BEND, mujoco
from creaturegym.envs.fly.dynamics import LEG_STATE_DTYPE, QPOS
from creaturegym.envs.fly.model import FlyModel
from creaturegym.envs.fly.state import apply_yaw
from creaturegym.layouts import lean_fly
from creaturegym.layouts.parts import Part

from mujoco.rollout import Rollout  # isort: skip  (`compose` must import MuJoCo first)

MAX_SUBSTEPS_PER_CALL = 256  # so that a rollout's arrays stay in the CPU cache
MESH_THICKNESS = 0.035  # mm by which a planted foot is higher on a meshed tarsus than on a sphere
PHYSICS_STATE_SPEC = mujoco.mjtState.mjSTATE_FULLPHYSICS
CONTROL_SPEC = int(mujoco.mjtState.mjSTATE_CTRL) | int(mujoco.mjtState.mjSTATE_XFRC_APPLIED)


class _Workspace:
    """One thread's `MjData` and rollout buffers, which carry no state between calls."""

    def __init__(self, model: Any, num_envs: int, substeps: int) -> None:
        state_size = mujoco.mj_stateSize(model, PHYSICS_STATE_SPEC)
        control_size = mujoco.mj_stateSize(model, CONTROL_SPEC)
        self.capacity = max(1, min(num_envs, MAX_SUBSTEPS_PER_CALL // substeps))  # envs per call
        self.rollout = Rollout().rollout
        self.data = [mujoco.MjData(model)]
        self.initial_states = np.zeros((self.capacity, state_size))
        self.controls = np.zeros((self.capacity, substeps, control_size))
        self.substep_states = np.zeros((self.capacity, substeps, state_size))


class LeanBody(Body):
    """Each fly is a row of `states` (MuJoCo's time, `qpos` and `qvel`) and of `leg_states`.

    With the model "flygym", the same muscles and sensors drive FlyGym's own walking fly.
    """

    creature = "lean fly"

    def __init__(self, model: FlyModel, num_envs: int, num_threads: int) -> None:
        super().__init__(model, num_envs, num_threads)
        self.ground = model.key.ground
        self.leg_states = np.zeros(num_envs, LEG_STATE_DTYPE)
        self.states = np.zeros(
            (num_envs, mujoco.mj_stateSize(model.active_model, PHYSICS_STATE_SPEC))
        )
        self._floor = self.ground.floor + (MESH_THICKNESS if model.key.body == "flygym" else 0.0)
        self._boxes = self.ground.compute_boxes()
        self._workspaces: dict[int, _Workspace] = {}  # by thread id

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workspaces": {}}

    @classmethod
    def estimate_bytes_per_fly(cls, model: FlyModel) -> tuple[int, int]:
        return LEG_STATE_DTYPE.itemsize + 8 * mujoco.mj_stateSize(
            model.active_model, PHYSICS_STATE_SPEC
        ), 0

    def make_spaces(self, task_part: Part | None) -> tuple[Box[np.float32], Box[np.float32]]:
        return lean_fly.make_observation_space(task_part), lean_fly.make_action_space()

    def reset_fly(
        self, env_index: int, joint_offsets: Float64Array, rng: np.random.Generator
    ) -> None:
        """Reset one fly. On rough ground, `rng` samples its position within the pattern."""
        self.flies[env_index] = 0
        self.leg_states[env_index] = 0
        self.flies[env_index]["standing_height"] = self.model.settled_position[2]
        self.states[env_index] = self.model.settled_state[: self.states.shape[1]]
        qpos = self.states[env_index, QPOS:]
        qpos[self.model.driven_qpos_indices] += joint_offsets
        if period := self.ground.period:
            position = rng.uniform(0, (period.real, period.imag))
            self.leg_states[env_index]["shift"] = complex(*(qpos[:2] - position))
            qpos[:2] = position
        self._update_contacts(env_index)

    def set_stance(
        self, env_index: int, settled_state: Float64Array, joint_offsets: Float64Array
    ) -> None:
        qpos = self.states[env_index, QPOS:]
        position = qpos[:2].copy()
        self.states[env_index] = settled_state[: self.states.shape[1]]
        qpos[:2] = position
        qpos[self.model.driven_qpos_indices] += joint_offsets
        self.flies[env_index]["standing_height"] = qpos[2]
        self._reset_contacts(env_index)

    def rotate_fly(self, env_index: int, angle: float) -> None:
        apply_yaw(self.states[env_index, QPOS:], angle)
        self._reset_contacts(env_index)

    def get_holding_action(self, env_index: int) -> Float64Array:
        low, high = self.model.active_model.actuator_ctrlrange.T
        angles = self.get_qpos()[env_index, self.model.driven_qpos_indices]
        action: Float64Array = 2 * (angles - low) / (high - low) - 1
        return action

    def get_qpos(self) -> Float64Array:
        return self.states[:, QPOS:]

    def write_observations(self, observations: Float32Array) -> None:
        dynamics.write_observations(
            self.flies,
            self.leg_states,
            self.states,
            self.model.driven_qpos_indices,
            self.model.active_model.actuator_ctrlrange,
            observations,
        )

    def get_render_state(self, env_index: int) -> tuple[Any, Any]:
        render_model = _get_render_model()
        qpos = self.states[env_index, QPOS:]
        data = mujoco.MjData(render_model.active_model)
        if self.model.key.body == "lean":
            data.qpos[7:] = TARSUS_BEND
            data.qpos[:7] = qpos[:7]
            data.qpos[render_model.driven_qpos_indices] = qpos[self.model.driven_qpos_indices]
        else:
            data.qpos = qpos[: len(data.qpos)]
        position = self.flies[env_index]["position"]
        data.qpos[:2] = position.real, position.imag
        mujoco.mj_kinematics(render_model.active_model, data)
        return render_model.active_model, data

    def _reset_contacts(self, env_index: int) -> None:
        self.flies[env_index]["legs_down"] = 0
        self.leg_states[env_index]["air_times"] = 0
        self._update_contacts(env_index)

    def _update_contacts(self, env_index: int) -> None:
        dynamics.update_contacts(
            self.flies[env_index],
            self.leg_states[env_index],
            self.states[env_index, QPOS:],
            _get_kinematic_tree(self.model.active_model),
            self._floor,
            self._boxes,
        )

    def _step_flies(self, env_indices: Array, actions: Float32Array) -> None:
        model = self.model.active_model
        substeps = self.model.substeps
        thread_id = threading.get_ident()
        if thread_id not in self._workspaces:
            self._workspaces[thread_id] = _Workspace(model, len(self.flies), substeps)
        workspace = self._workspaces[thread_id]
        env_arrays = (self.flies, self.leg_states, self.states, actions)
        for start in range(0, len(env_indices), workspace.capacity):
            chunk = env_indices[start : start + workspace.capacity]
            count = len(chunk)
            initial_states = workspace.initial_states[:count]
            controls = workspace.controls[:count]
            substep_states = workspace.substep_states[:count]
            dynamics.prepare_step(
                chunk, *env_arrays, model.actuator_ctrlrange, initial_states, controls
            )
            workspace.rollout(
                [self._variant_models.get(env_index, model) for env_index in chunk.tolist()],
                workspace.data,
                initial_states,
                controls,
                control_spec=CONTROL_SPEC,
                skip_checks=True,
                nstep=substeps,
                state=substep_states,
            )
            dynamics.apply_step_result(
                chunk,
                *env_arrays,
                substep_states,
                _get_kinematic_tree(model),
                self._floor,
                self._boxes,
                self.ground.period,
            )


@cache
def _get_render_model() -> FlyModel:
    """Return the meshed model that is rendered for the lean body, which has no meshes."""
    model = FlyModel("flygym")
    model.mujoco.vis.quality.offsamples = 0  # multisampling would dominate a software render
    return model


def _get_kinematic_tree(model: Any) -> dynamics.KinematicTree:
    bodies = model.body_parentid, model.body_pos, model.body_quat
    joints = model.body_jntadr, model.body_jntnum, model.jnt_axis, model.jnt_qposadr
    return model.site_bodyid, model.site_pos, *bodies, *joints
