"""The reference physics for `chain.py`: dm_control's swimmer in MuJoCo, through shimmy."""

import math
from typing import Any

import numpy as np

from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.core.jit import Struct
from creaturegym.envs.compat import suppress_import_notices
from creaturegym.envs.opengl import prepare_mujoco_import
from creaturegym.envs.worm import config
from creaturegym.envs.worm.config import PondOptions
from creaturegym.layouts.worm import DT, NUM_JOINTS, NUM_LINKS

prepare_mujoco_import("dm-control", "dm_control", loads_opengl=True)

with suppress_import_notices():
    import mujoco
    from dm_control.rl import control
    from dm_control.suite import swimmer
    from dm_env import specs
    from lxml import etree
    from shimmy.dm_control_compatibility import DmControlCompatibilityV0

NOSE_Y = -config.LENGTH / 2  # the nose's position when the root joints are at zero
# The `gear` vectors of a link's lateral, axial and angular dampers.
_DAMPER_GEARS = ("1 0 0 0 0 0", "0 1 0 0 0 0", "0 0 0 0 0 1")


def _build_physics(body: config.BodyConfig) -> Any:
    """Return swimmer6 with the joint limits of `body`, and three dampers at each link's center."""
    xml, assets = swimmer.get_model_and_assets(NUM_LINKS)
    tree = etree.fromstring(xml)
    for site in ("head", *(f"site_{joint}" for joint in range(NUM_JOINTS))):
        for gear in _DAMPER_GEARS:
            etree.SubElement(
                tree.find("actuator"),
                "general",
                {"site": site, "gear": gear, "biastype": "affine", "ctrllimited": "false"},
            )
    physics = swimmer.Physics.from_xml_string(etree.tostring(tree), assets)
    physics.model.jnt_solref[-NUM_JOINTS:, 0] = body.limit_time_constant
    # Without warm starts, a step depends only on positions and velocities, which the block holds.
    physics.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
    return physics


class _ActuationTask(control.Task):  # type: ignore[misc]
    """Only applies actions. `dynamics.py` provides the initial state, observation and reward."""

    def initialize_episode(self, physics: Any) -> None:
        pass

    def action_spec(self, physics: Any) -> Any:
        return specs.BoundedArray((NUM_JOINTS,), np.float64, -1, 1)

    def before_step(self, action: Float32Array, physics: Any) -> None:
        physics.data.ctrl[:NUM_JOINTS] = action

    def get_observation(self, physics: Any) -> dict[str, Float64Array]:
        return {"position": physics.position(), "velocity": physics.velocity()}

    def get_reward(self, physics: Any) -> float:
        return 0.0


class Swimmer:
    """Steps the worm of a one-lane block in MuJoCo. It keeps no state between steps."""

    def __init__(self, body: config.BodyConfig) -> None:
        self._body = body
        self.physics = _build_physics(body)
        environment = control.Environment(self.physics, _ActuationTask(), control_timestep=DT)
        self._env = DmControlCompatibilityV0(environment)
        self._env.reset()

    def __reduce__(self) -> tuple[type[Swimmer], tuple[config.BodyConfig]]:
        return Swimmer, (self._body,)

    def step_physics(self, state: Struct, action: Float32Array, options: PondOptions) -> None:
        """Advance `state` by one control step.

        Args:
            state: A block with one lane.
            action: The joints' torques, shape (JOINTS,), within ±1.
            options: The options, with this worm's physical parameters.
        """
        self._configure_model(state, options)
        self._load_state(state)
        try:
            self.physics.forward()
            observation, *_ = self._env.step(action)
        except control.PhysicsError:
            state["blew_up"] = True
            return
        _store_state(state, observation["position"], observation["velocity"])

    def _configure_model(self, state: Struct, options: PondOptions) -> None:
        """Set the motors' strength, the joint limits and the current medium's drag."""
        model = self.physics.model
        medium = options.land if state["on_land"][0] else options.water
        model.actuator_gear[:NUM_JOINTS, 0] = self._body.gear * options.strength
        model.jnt_range[-NUM_JOINTS:] = state["limit_center"] + state["limit_half_range"] * (-1, 1)
        model.opt.viscosity = medium.viscosity
        drags = (medium.normal_drag, medium.tangential_drag, medium.angular_drag)
        model.actuator_biasprm[NUM_JOINTS:, 2] = -np.tile(drags, NUM_LINKS)

    def _load_state(self, state: Struct) -> None:
        """Copy a block's positions and velocities into MuJoCo."""
        data = self.physics.data
        root_angle = math.atan2(state["sin"][0, 0], state["cos"][0, 0])
        joint_angles = state["joint_angle"][:, 0]
        relative_velocities = np.diff(state["angular_velocity"][:, 0], prepend=0)
        data.qpos[:] = (state["x"][0], state["y"][0] - NOSE_Y, root_angle, *joint_angles)
        data.qvel[:] = (state["vx"][0], state["vy"][0], *relative_velocities)


def _store_state(state: Struct, qpos: Float64Array, qvel: Float64Array) -> None:
    """Copy MuJoCo's positions and velocities, each of shape (3 + JOINTS,), into a block."""
    state["x"] = qpos[0]
    state["y"] = qpos[1] + NOSE_Y
    state["vx"] = qvel[0]
    state["vy"] = qvel[1]
    link_angles = np.cumsum(qpos[2:])
    state["cos"][:, 0] = np.cos(link_angles)
    state["sin"][:, 0] = np.sin(link_angles)
    state["joint_angle"][:, 0] = qpos[3:]
    state["angular_velocity"][:, 0] = np.cumsum(qvel[2:])
