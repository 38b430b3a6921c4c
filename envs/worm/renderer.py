"""The worm's top-down renderer, whose view follows it. Positions are complex numbers, in meters."""

import math
from collections.abc import Iterable
from itertools import accumulate, product
from typing import NamedTuple

from PIL import Image

from creaturegym.core.jit import Struct
from creaturegym.envs.base import Frame
from creaturegym.envs.canvas import CANVAS_SIZE, Canvas, Color, Trail
from creaturegym.envs.worm.config import LENGTH, MAX_ISLANDS

VIEW_RADIUS = 1.25  # m
GRID_SPACING = 0.25  # m between the dots that show the worm's progress
GRID_DOT_RADIUS = 0.006  # m
BODY_THICKNESS = 0.03  # m

WATER_COLOR = (24, 68, 112)
LAND_COLOR = (150, 116, 68)
GRID_COLOR = (120, 150, 175)
TRAIL_COLOR = (130, 200, 220)
BODY_COLOR = (250, 244, 228)
HEAD_COLOR = (235, 95, 85)


class Marker(NamedTuple):
    """A disc that is drawn on the terrain."""

    center: complex
    radius: float  # m
    color: Color


class Renderer:
    """Renders one episode of one worm, with its trail."""

    def __init__(self, view_radius: float = VIEW_RADIUS) -> None:
        self._view_radius = view_radius
        self._trail = Trail(maxlen=512)

    def render_frame(
        self, state: Struct, lane: int, markers: Iterable[Marker] = (), caption: str | None = None
    ) -> Frame:
        """Return an image of one lane. The default caption is the distance from the start."""
        background = Image.new("RGB", (CANVAS_SIZE, CANVAS_SIZE), WATER_COLOR)
        if state["blew_up"][lane]:
            return Canvas(background, 0, self._view_radius).finish_frame("the physics blew up")
        center = complex(state["center_x"][lane], state["center_y"][lane])
        canvas = Canvas(background, center, self._view_radius)
        _draw_land(canvas, state, lane, center)
        _draw_grid(canvas, center, self._view_radius)
        for marker in markers:
            canvas.draw_disc(marker.center, marker.radius, marker.color)
        self._trail.add_position(center)
        canvas.draw_line((*self._trail, center), TRAIL_COLOR, 3)
        _draw_body(canvas, state, lane)
        canvas.draw_title("land" if state["on_land"][lane] else "water")
        return canvas.finish_frame(caption or f"{state['distance'][lane]:.2f} m from the start")


def _round_to_lattice(point: complex, spacing: float) -> complex:
    """Return the nearest point of a square lattice."""
    return spacing * complex(round(point.real / spacing), round(point.imag / spacing))


def _draw_land(canvas: Canvas, state: Struct, lane: int, view_center: complex) -> None:
    """Draw the periodic image of each zone that is nearest to `view_center`."""
    period = state["pond_period"][lane]
    for zone in reversed(range(MAX_ISLANDS)):  # outer rings first
        center = complex(state["zone_x"][zone, lane], state["zone_y"][zone, lane])
        center += _round_to_lattice(view_center - center, period)
        for field, color in (("zone_outer", LAND_COLOR), ("zone_inner", WATER_COLOR)):
            radius = state[field][zone, lane]
            if radius > 0:
                canvas.draw_disc(center, radius, color)


def _draw_grid(canvas: Canvas, view_center: complex, view_radius: float) -> None:
    origin = _round_to_lattice(view_center, GRID_SPACING)
    max_offset = math.ceil(view_radius / GRID_SPACING)
    offsets = range(-max_offset, max_offset + 1)
    for column, row in product(offsets, offsets):
        canvas.draw_disc(origin + GRID_SPACING * complex(column, row), GRID_DOT_RADIUS, GRID_COLOR)


def _draw_body(canvas: Canvas, state: Struct, lane: int) -> None:
    nose = complex(state["x"][lane], state["y"][lane])
    link_vectors = LENGTH * (1j * state["cos"][:, lane] - state["sin"][:, lane])
    points = list(accumulate(link_vectors, initial=nose))
    canvas.draw_line(points, BODY_COLOR, round(BODY_THICKNESS * canvas.pixels_per_meter))
    for point in points:
        canvas.draw_disc(point, BODY_THICKNESS / 2, BODY_COLOR)
    canvas.draw_disc(nose, 0.8 * BODY_THICKNESS, HEAD_COLOR)
