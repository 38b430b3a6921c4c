"""The top-down renderer of being.0. Positions are complex numbers, in meters."""

import cmath
import math
from collections import defaultdict
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from creaturegym.core.jit import Struct
from creaturegym.envs.base import Frame
from creaturegym.envs.being0 import config
from creaturegym.envs.canvas import CANVAS_SIZE, FOREGROUND_COLOR, MARGIN, Canvas, Trail, load_font
from creaturegym.layouts import being0 as layout

VIEW_RADIUS = 6.0  # m from the lamp to the frame's edge; it grows if a creature moves further
BODY_RADIUS = 0.022 * CANVAS_SIZE  # pixels; far larger than to scale, to show the heading
LABEL_FONT_SIZE = CANVAS_SIZE // 36
MAX_WIRING_DIAGRAMS = 3

BACKGROUND_COLOR = (13, 17, 32)
LIT_FLOOR_COLOR = (176, 128, 52)
LAMP_COLOR = (255, 240, 190)
DIM_COLOR = (96, 104, 128)
TRAIL_COLOR = (110, 200, 230)
GLOW_COLOR = (60, 110, 80)
NORMAL_COLOR = (110, 210, 130)
WARNING_COLOR = (235, 95, 85)


class Renderer:
    """Renders one episode: the creatures, their trails, the lamp, the battery and the wiring."""

    def __init__(self) -> None:
        self._trails: defaultdict[int, Trail] = defaultdict(partial(Trail, maxlen=4096))
        # The lamp's last position before each jump, by the step of that jump.
        self._lamp_history: dict[int, complex] = {}

    def render_frame(self, state: Struct, lanes: range) -> Frame:
        """Return an image of the env that occupies `lanes` of the block `state`."""
        first_lane = lanes[0]
        positions = [complex(state["x"][lane], state["y"][lane]) for lane in lanes]
        lamp_position = complex(state["lamp_x"][first_lane], state["lamp_y"][first_lane])
        for lane, position in zip(lanes, positions, strict=True):
            self._trails[lane].add_position(position)
        if state["lamp"] and state["lamp_jumps"]:
            self._lamp_history[state["next_jump_step"][first_lane]] = lamp_position

        center, view_radius = self._compute_view(state, first_lane, positions, lamp_position)
        if state["lamp"]:
            falloff = float(state["falloff"][first_lane])
            floor = _render_floor(falloff, view_radius, lamp_position - center)
        else:
            floor = _render_floor(math.inf, view_radius, 0)
        canvas = Canvas(floor.copy(), center, view_radius)

        lamp_radius = config.LAMP_RADIUS * canvas.pixels_per_meter
        for position in self._lamp_history.values():
            canvas.image_draw.circle(canvas.to_pixel(position), lamp_radius, None, LAMP_COLOR, 2)
        if state["lamp"]:
            canvas.draw_disc(lamp_position, config.LAMP_RADIUS, LAMP_COLOR)
        for lane, position in zip(lanes, positions, strict=True):
            if state["glow_cost"]:
                glow_radius = BODY_RADIUS * (1 + 3 * state["charge"][lane])
                canvas.image_draw.circle(canvas.to_pixel(position), glow_radius, GLOW_COLOR)
            canvas.draw_line((*self._trails[lane], position), TRAIL_COLOR, 3)
        for lane, position in zip(lanes, positions, strict=True):
            _draw_body(canvas, state, lane, position)
        _draw_battery(canvas, float(state["charge"][lanes].mean()))
        if state["rewire"]:
            for agent_index, lane in enumerate(lanes[:MAX_WIRING_DIAGRAMS]):
                label = str(agent_index) if len(lanes) > 1 else ""
                _draw_label(canvas, positions[agent_index], label)
                _draw_wiring(canvas, state["wiring"][lane], agent_index, label)
        return canvas.finish_frame(f"{state['step'][first_lane] * config.DT:.0f} s")

    def _compute_view(
        self, state: Struct, first_lane: int, positions: list[complex], lamp_position: complex
    ) -> tuple[complex, float]:
        """Return the view's center and radius.

        The view follows the lamp, unless the lamp jumps: a fixed view keeps the jumps visible.
        """
        if self._lamp_history:
            center = self._trails[first_lane][0]
            radius_step = VIEW_RADIUS / 3
        elif state["lamp"]:
            center = lamp_position
            radius_step = VIEW_RADIUS
        else:
            center = sum(positions) / len(positions)
            radius_step = VIEW_RADIUS / 3
        points = (*positions, *self._lamp_history.values())
        max_distance = max(abs(point - center) for point in points)
        return center, radius_step * math.ceil((max_distance + 0.5) / radius_step)


@lru_cache(maxsize=8)
def _render_floor(falloff: float, view_radius: float, lamp_offset: complex) -> Image.Image:
    """Return the floor, lit by a lamp at `lamp_offset` from the image's center."""
    axis = np.linspace(-view_radius, view_radius, CANVAS_SIZE)
    dx = axis[None, :] - lamp_offset.real
    dy = axis[:, None] + lamp_offset.imag
    light = 1 / (1 + falloff * (dy**2 + dx**2))
    color_range = np.array(LIT_FLOOR_COLOR) - BACKGROUND_COLOR
    colors = np.array(BACKGROUND_COLOR) + light[..., None] * color_range
    return Image.fromarray(colors.astype(np.uint8))


def _draw_body(canvas: Canvas, state: Struct, lane: int, position: complex) -> None:
    """Draw a creature, its heading, and its two panels, whose brightness shows their light."""
    facing = complex(state["facing_x"][lane], state["facing_y"][lane])
    front_offset = facing * BODY_RADIUS / canvas.pixels_per_meter
    canvas.image_draw.circle(
        canvas.to_pixel(position), BODY_RADIUS, BACKGROUND_COLOR, FOREGROUND_COLOR, 3
    )
    canvas.draw_line((position, position + front_offset), FOREGROUND_COLOR, 4)
    for side, light in ((1, state["light_left"][lane]), (-1, state["light_right"][lane])):
        normal = front_offset * cmath.rect(1, side * math.pi / 4)
        brightness = min(1.0, math.sqrt(light / config.LAMP_INTENSITY))
        color = tuple(
            round(dim + brightness * (bright - dim))
            for dim, bright in zip(DIM_COLOR, LAMP_COLOR, strict=True)
        )
        endpoints = [position + normal * (1.3 + offset) for offset in (0.65j, -0.65j)]
        canvas.draw_line(endpoints, color, 8)


def _draw_label(canvas: Canvas, position: complex, label: str) -> None:
    """Draw `label` above the creature at `position`."""
    x, y = canvas.to_pixel(position)
    font = load_font(LABEL_FONT_SIZE)
    canvas.image_draw.text((x, y - 2 * BODY_RADIUS), label, FOREGROUND_COLOR, font, "ms")


def _draw_wiring(canvas: Canvas, wiring: int, row: int, label: str) -> None:
    """Draw a line from each command to the motion that it causes, in red if it is reversed."""
    draw = canvas.image_draw
    font = load_font(LABEL_FONT_SIZE)
    line_height = 1.3 * MARGIN
    right = CANVAS_SIZE - MARGIN
    left = right - 14 * MARGIN
    bottom = CANVAS_SIZE - MARGIN - 2.6 * line_height * row
    draw.rectangle(
        (left, bottom - 2.4 * line_height, right, bottom), BACKGROUND_COLOR, DIM_COLOR, 2
    )
    draw.text((left - 12, bottom - 1.2 * line_height), label, FOREGROUND_COLOR, font, "rm")

    command_x = left + 4 * MARGIN
    motor_x = right - 6 * MARGIN
    line_ys = (bottom - 1.7 * line_height, bottom - 0.7 * line_height)
    motions = (
        (layout.TURN_REVERSED, "turns left", "turns right"),
        (layout.FORWARD_REVERSED, "rolls ahead", "rolls back"),
    )
    for motor, (reversed_flag, normal_text, reversed_text) in enumerate(motions):
        command = 1 - motor if wiring & layout.SWAPPED else motor
        is_reversed = wiring & reversed_flag
        color = WARNING_COLOR if is_reversed else NORMAL_COLOR
        motion_text = reversed_text if is_reversed else normal_text
        command_text = layout.ACTION[command].name
        draw.text((command_x - 10, line_ys[command]), command_text, FOREGROUND_COLOR, font, "rm")
        draw.line([(command_x, line_ys[command]), (motor_x, line_ys[motor])], color, 5)
        draw.text((motor_x + 10, line_ys[motor]), motion_text, color, font, "lm")


def _draw_battery(canvas: Canvas, charge: float) -> None:
    draw = canvas.image_draw
    width = CANVAS_SIZE // 4
    color = NORMAL_COLOR if charge > config.SURVIVAL_CHARGE else WARNING_COLOR
    draw.rectangle((MARGIN, MARGIN, MARGIN + width * charge, 2 * MARGIN), color)
    draw.rectangle((MARGIN, MARGIN, MARGIN + width, 2 * MARGIN), None, FOREGROUND_COLOR, 2)
    canvas.draw_title(f"charge {charge:.2f}", left=1.5 * MARGIN + width)
