"""A fly's compiled MuJoCo model, with its in-memory and on-disk caches."""

import copy
import hashlib
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from creaturegym.core.arrays import Float64Array
from creaturegym.core.files import CACHE_ROOT, append_checksum, atomic_write, read_checksummed
from creaturegym.envs.fly import compose
from creaturegym.envs.fly.compose import FLY_NAME, mujoco
from creaturegym.envs.fly.config import FRAME_HEIGHT, FRAME_WIDTH
from creaturegym.envs.fly.ground import FLAT, Ground
from creaturegym.layouts import fly as layout
from creaturegym.layouts import lean_fly

DEFAULT_SUBSTEPS = {"paper": 40, "lean": 2, "flygym": 40}
PAPER_SETTLING_SECONDS = 0.05
LEAN_SETTLING_SECONDS = 0.2
LEAN_DROP_HEIGHT = 1.1  # mm
# Everything that the next step depends on, including the solver's warm start.
FULL_STATE_SPEC = mujoco.mjtState.mjSTATE_INTEGRATION


class ModelKey(NamedTuple):
    """The parameters that determine a compiled model."""

    body: str
    substeps: int
    ground: Ground = FLAT


class FlyModel:
    """One body's model, with names resolved to indices and the state after settling.

    Args:
        body: "paper", "lean" or "flygym".
        substeps: Physics steps per env step, or None for the body's default.
        ground: The ground under the lean body. The other bodies are on a plane.
    """

    def __init__(
        self, body: str = "paper", substeps: int | None = None, ground: Ground = FLAT
    ) -> None:
        self.substeps = substeps or DEFAULT_SUBSTEPS[body]
        self.key = ModelKey(body, self.substeps, ground)
        self._editable_model: Any = None
        model = self.active_model
        settled_data = _compute_settled_data(self.key._replace(ground=FLAT))
        driven_joints = model.actuator_trnid[:, 0]
        self.thorax_id: int = model.body(f"{FLY_NAME}/c_thorax").id
        self.settled_state = get_physics_state(settled_data.model, settled_data)
        self.settled_position: Float64Array = settled_data.qpos[:3].copy()
        self.neutral_action: Float64Array = settled_data.ctrl / layout.ANGLE_PER_ACTION
        self.driven_qpos_indices = model.jnt_qposadr[driven_joints]
        self.driven_dof_indices = model.jnt_dofadr[driven_joints]

    @property
    def mujoco(self) -> Any:
        """The editable `MjModel`. The first access gives this body a private copy."""
        if self._editable_model is None:
            self._editable_model = copy.copy(self.active_model)
        return self._editable_model

    @property
    def active_model(self) -> Any:
        """The `MjModel`, read-only. At 23 MB, it is shared until `mujoco` is accessed."""
        return _get_shared_model(self.key) if self._editable_model is None else self._editable_model

    @property
    def is_editable(self) -> bool:
        """Whether `mujoco` has been accessed, so that a user may have edited the model."""
        return self._editable_model is not None

    def make_scaled_model(self, mass: float, friction: float, strengths: Float64Array) -> Any:
        """Return a copy of the `MjModel` scaled by these factors. `strengths` has shape (42,)."""
        model = copy.copy(self.active_model)
        model.body_mass *= mass
        model.body_inertia *= mass
        model.geom_friction[:, 0] *= friction
        model.pair_friction[:, :2] *= friction
        if self.key.body == "lean":  # whose armature holds the gain, to make it implicit
            added_gains = (strengths - 1) * model.actuator_gainprm[:, 0]
            model.dof_armature[self.driven_dof_indices] += model.opt.timestep**2 * added_gains
            if friction > 1:
                # A pyramidal contact's compliance is proportional to μ²(1 + μ²) / impratio. At this
                # body's long time step, that alone would sink the feet 0.4 mm at friction=4.
                model.opt.impratio *= friction**2 * (1 + friction**2) / 2
        for parameters in (
            model.actuator_gainprm,
            model.actuator_biasprm,
            model.actuator_forcerange,
        ):
            parameters *= strengths[:, None]
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return model


def get_physics_state(model: Any, data: Any) -> Float64Array:
    """Return the `FULL_STATE_SPEC` vector of an `MjData`."""
    state = np.empty(mujoco.mj_stateSize(model, FULL_STATE_SPEC))
    mujoco.mj_getState(model, data, state, FULL_STATE_SPEC)
    return state


def _compile_model(key: ModelKey) -> Any:
    if key.body == "paper":
        return compose.build_paper_world().compile()[0]
    if key.body == "flygym":
        return compose.build_flygym_spec().compile()
    return compose.build_lean_spec(layout.DT / key.substeps, key.ground).compile()


def _load_model(key: ModelKey) -> Any:
    """Load an `MjModel` from the disk cache, or compile it, which takes FlyGym over a second."""
    sources = [Path(str(module.__file__)).read_bytes() for module in (compose, layout, lean_fly)]
    boxes = key.ground.compute_boxes().tolist()
    dependencies = repr([key, boxes, version("flygym"), version("mujoco"), *sources])
    digest = hashlib.sha256(dependencies.encode()).hexdigest()[:16]
    path = CACHE_ROOT / f"fly-{digest}.mjb"
    if content := read_checksummed(path):
        return mujoco.MjModel.from_binary_path(FLY_NAME, {FLY_NAME: content})
    model = _compile_model(key)
    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, buffer=buffer)
    # If the cache is not writable, each process compiles the model.
    with suppress(OSError), atomic_write(path) as temporary_path:
        temporary_path.write_bytes(append_checksum(buffer.tobytes()))
    return model


@cache
def _get_shared_model(key: ModelKey) -> Any:
    """Return the process-wide `MjModel` for `key`."""
    # Only the lean body is composed differently for each time step.
    model = _load_model(
        key if key.body == "lean" else ModelKey(key.body, DEFAULT_SUBSTEPS[key.body])
    )
    model.opt.timestep = layout.DT / key.substeps
    # Neither changes the motion, and both would be computed in every physics step.
    model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_ENERGY)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    model.vis.global_.offwidth = FRAME_WIDTH
    model.vis.global_.offheight = FRAME_HEIGHT
    # `info` reports a divergence, so MuJoCo need not write a log file in the working directory.
    log_config = mujoco.MjLogConfig.get()
    log_config.logto_file = False
    log_config.set()
    return model


@cache
def _compute_settled_data(key: ModelKey) -> Any:
    """Return an `MjData` of the fly after it has come to rest in its neutral pose."""
    model = _get_shared_model(key)
    data = mujoco.MjData(model)
    if key.body == "paper":
        mujoco.mj_resetDataKeyframe(model, data, model.key("neutral").id)
    else:
        data.ctrl = model.actuator_ctrlrange.mean(axis=1)
        data.qpos[model.jnt_qposadr[model.actuator_trnid[:, 0]]] = data.ctrl
        data.qpos[2] = LEAN_DROP_HEIGHT
    seconds = PAPER_SETTLING_SECONDS if key.body == "paper" else LEAN_SETTLING_SECONDS
    mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
    return data
