"""Renders a fly with a tracking camera. OpenGL is loaded when the first frame is requested."""

import atexit
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from creaturegym.core.arrays import Float64Array
from creaturegym.envs.base import Frame
from creaturegym.envs.fly.body import Body
from creaturegym.envs.fly.compose import mujoco
from creaturegym.envs.fly.config import FRAME_HEIGHT, FRAME_WIDTH
from creaturegym.envs.fly.ground import Ground
from creaturegym.envs.fly.lean_body import LeanBody
from creaturegym.envs.fly.state import normalize_vector
from creaturegym.envs.fly.task import Overlay
from creaturegym.envs.opengl import get_context_class

ARROW_TAIL_DISTANCE = 2.6  # mm from the thorax
ARROW_LENGTH = 2.0  # mm
ARROW_WIDTH = 0.15  # mm
ARROW_COLOR = (1.0, 0.15, 0.1, 1.0)
WIDE_ELEVATION = -55.0  # degrees
MAX_WIDE_SPAN = 24.0  # mm; a target further from the fly leaves the view
WIDE_MARGIN = 9.0  # mm
WIDE_DISTANCE_PER_MM = 1.45
VISIBLE_GROUND_MARGIN = 10.0  # mm
HIGH_GROUND_COLOR = (0.55, 0.6, 0.5, 1.0)
LOW_GROUND_COLOR = (0.3, 0.35, 0.3, 1.0)
MAX_GEOMS = 1000


class _Renderer:
    """An OpenGL context and a scene. It is bound to one thread, and holds no env's state."""

    def __init__(self, model: Any) -> None:
        self.gl = get_context_class()(FRAME_WIDTH, FRAME_HEIGHT)
        atexit.register(self.gl.free)  # its finalizer would run after PyOpenGL is unloaded
        self.gl.make_current()
        self.context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_150)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        self.scene = mujoco.MjvScene(model, maxgeom=MAX_GEOMS)
        self.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False  # it draws the fly twice
        self.options = mujoco.MjvOption()
        self.tracking_camera = mujoco.MjvCamera()
        self.tracking_camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self.tracking_camera.fixedcamid = 0

    def add_geom(
        self, shape: Any, size: ArrayLike, center: ArrayLike, color: Sequence[float]
    ) -> Any:
        """Append a geom of the `mjtGeom` type `shape` to the scene, and return it."""
        geom = self.scene.geoms[self.scene.ngeom]
        self.scene.ngeom += 1
        mujoco.mjv_initGeom(geom, shape, size, center, np.eye(3).ravel(), color)
        return geom

    def add_ground(self, ground: Ground, shift: complex) -> None:
        """Lower the floor plane, and add the boxes of `ground`, offset by `shift` mm."""
        self.scene.geoms[0].pos[2] = ground.floor
        for box in _get_visible_boxes(ground):
            color = HIGH_GROUND_COLOR if box[2] + box[5] > -0.01 else LOW_GROUND_COLOR
            center = np.add(box[:3], (shift.real, shift.imag, 0))
            self.add_geom(mujoco.mjtGeom.mjGEOM_BOX, box[3:], center, color)

    def add_push_arrow(self, thorax: Float64Array, push: complex) -> None:
        """Add an arrow along `push` that points at the position `thorax` (3,)."""
        direction = np.array([push.real, push.imag, 0]) / abs(push)
        arrow = self.add_geom(mujoco.mjtGeom.mjGEOM_ARROW, np.zeros(3), thorax, ARROW_COLOR)
        tail = thorax - ARROW_TAIL_DISTANCE * direction
        end = tail + 2 * ARROW_LENGTH * direction  # MuJoCo draws half of the connector's length
        mujoco.mjv_connector(arrow, arrow.type, ARROW_WIDTH, tail, end)

    def render_scene(self, caption: str) -> Frame:
        self.gl.make_current()
        viewport = mujoco.MjrRect(0, 0, FRAME_WIDTH, FRAME_HEIGHT)
        mujoco.mjr_render(viewport, self.scene, self.context)
        if caption:
            style = mujoco.mjtFont.mjFONT_NORMAL, mujoco.mjtGridPos.mjGRID_TOPLEFT
            mujoco.mjr_overlay(*style, viewport, caption, "", self.context)
        pixels = np.empty((FRAME_HEIGHT, FRAME_WIDTH, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, viewport, self.context)
        return pixels[::-1].copy()


class _ThreadRenderers(threading.local):
    """The current thread's renderers. Bodies with the same `creature` share one."""

    def __init__(self) -> None:
        self.by_creature: dict[str, _Renderer] = {}


_renderers = _ThreadRenderers()


@cache
def _get_visible_boxes(ground: Ground) -> Float64Array:
    return ground.compute_boxes(VISIBLE_GROUND_MARGIN)


def _make_wide_camera(fly_position: complex, target: complex) -> Any:
    """Return an `MjvCamera` that shows both positions."""
    span = min(abs(target - fly_position), MAX_WIDE_SPAN)
    midpoint = fly_position + normalize_vector(target - fly_position) * span / 2
    camera = mujoco.MjvCamera()
    camera.lookat = (midpoint.real, midpoint.imag, 0)
    camera.azimuth = 90
    camera.elevation = WIDE_ELEVATION
    camera.distance = WIDE_MARGIN + WIDE_DISTANCE_PER_MM * span
    return camera


def render_fly(body: Body, env_index: int, overlay: Overlay) -> Frame:
    """Render one fly and `overlay` as RGB, shape (480, 640, 3). A push is a red arrow."""
    fly = body.flies[env_index]
    model, data = body.get_render_state(env_index)
    if body.creature not in _renderers.by_creature:
        _renderers.by_creature[body.creature] = _Renderer(model)
    renderer = _renderers.by_creature[body.creature]
    mujoco.mj_comPos(model, data)
    mujoco.mj_camlight(model, data)
    if overlay.target is None:
        camera = renderer.tracking_camera
    else:
        camera = _make_wide_camera(fly["position"], overlay.target)
    categories = mujoco.mjtCatBit.mjCAT_ALL
    mujoco.mjv_updateScene(model, data, renderer.options, None, camera, categories, renderer.scene)
    if isinstance(body, LeanBody) and body.ground.pattern:
        renderer.add_ground(body.ground, body.leg_states[env_index]["shift"])
    for marker in overlay.markers:
        height = body.model.settled_position[2] if marker.height is None else marker.height
        center = marker.position.real, marker.position.imag, height
        renderer.add_geom(mujoco.mjtGeom.mjGEOM_SPHERE, [marker.radius] * 3, center, marker.color)
    if fly["push"]:
        renderer.add_push_arrow(data.xipos[body.model.thorax_id], fly["push"])
    return renderer.render_scene(overlay.caption)
