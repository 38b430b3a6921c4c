"""Top-down 2D rendering. A point is the complex number x + iy, in meters."""

from collections import deque
from collections.abc import Iterable
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from creaturegym.envs.base import Frame

FRAME_SIZE = 480  # pixels
OVERSAMPLING = 2
CANVAS_SIZE = FRAME_SIZE * OVERSAMPLING  # pixels
MARGIN = CANVAS_SIZE // 32  # pixels
FOREGROUND_COLOR = (235, 238, 245)
TRAIL_SPACING = 0.02  # m

Color = tuple[int, ...]


@cache
def load_font(size: int = CANVAS_SIZE // 30) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return Pillow's default font at `size` pixels."""
    return ImageFont.load_default(size)


class Trail(deque[complex]):
    """The positions at which a creature has been rendered."""

    def add_position(self, position: complex) -> None:
        """Append `position`, unless it is within `TRAIL_SPACING` of the previous one."""
        if not self or abs(position - self[-1]) > TRAIL_SPACING:
            self.append(position)


class Canvas:
    """A square, oversampled image with drawing methods in scene coordinates.

    Args:
        background: The image to draw on, `CANVAS_SIZE` pixels wide.
        center: The point at the image's center.
        view_radius: The distance from the center to each edge (m).
    """

    def __init__(self, background: Image.Image, center: complex, view_radius: float) -> None:
        self._image = background
        self._center = center
        self.image_draw = ImageDraw.Draw(background)
        self.pixels_per_meter = CANVAS_SIZE / (2 * view_radius)

    def to_pixel(self, point: complex) -> tuple[float, float]:
        """Convert a point to image coordinates, whose y axis points down."""
        offset = (point - self._center) * self.pixels_per_meter
        return CANVAS_SIZE / 2 + offset.real, CANVAS_SIZE / 2 - offset.imag

    def draw_disc(self, center: complex, radius: float, color: Color) -> None:
        """Draw a filled circle of `radius` meters."""
        self.image_draw.circle(self.to_pixel(center), radius * self.pixels_per_meter, color)

    def draw_line(self, points: Iterable[complex], color: Color, width: int) -> None:
        """Draw a polyline that is `width` pixels wide."""
        self.image_draw.line([self.to_pixel(point) for point in points], color, width)

    def draw_title(self, text: str, left: float = MARGIN) -> None:
        """Draw `text` along the top, starting `left` pixels from the edge."""
        self.image_draw.text((left, 1.5 * MARGIN), text, FOREGROUND_COLOR, load_font(), "lm")

    def finish_frame(self, caption: str) -> Frame:
        """Draw `caption` at the top right and a scale bar, and return the downsampled image."""
        edge = CANVAS_SIZE - MARGIN
        scale_bar = [(MARGIN, edge), (MARGIN + self.pixels_per_meter, edge)]
        self.image_draw.text((edge, 1.5 * MARGIN), caption, FOREGROUND_COLOR, load_font(), "rm")
        self.image_draw.line(scale_bar, FOREGROUND_COLOR, 3)
        self.image_draw.text((MARGIN, edge - 8), "1 m", FOREGROUND_COLOR, load_font(), "ls")
        return np.array(self._image.reduce(OVERSAMPLING))
