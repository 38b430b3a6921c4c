"""FlyGym's three rough grounds, each as an infinitely repeating pattern of boxes.

The model holds one period plus a margin. A fly that leaves the period is shifted back by one
period, so the number of boxes is independent of the distance walked.
"""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from creaturegym.core.arrays import Float64Array

Terrain = Literal["gapped", "blocks", "mixed"]
PatternBox = tuple[float, float, float, float, float]  # min x, min y, length, width, top

# All lengths are in mm. The highest surface of each ground is at z = 0.
CELL_SIZE = 1.3
BLOCK_SIZE = 1.43  # a block slightly overlaps the neighbouring cells
STEP_HEIGHT = 0.35
FLY_RADIUS = 3.2  # from the thorax to the furthest part of the fly
BOX_BOTTOM = -4.0  # far below any floor, or a foot that briefly penetrates would hook under a box
STRIP_WIDTH = 200.0


class Ground(NamedTuple):
    """Boxes that rise from a floor."""

    floor: float = 0.0
    """The floor's height."""
    period: complex = 0j
    """The lengths along x and y after which the boxes repeat."""
    pattern: tuple[PatternBox, ...] = ()
    """The boxes of one period."""

    def limit_depth(self, depth: float) -> Ground:
        """Return this ground with no hollow or gap deeper than `depth` mm."""
        floor = max(self.floor, -depth)
        return Ground(floor, self.period, tuple(box for box in self.pattern if box[4] > floor))

    def compute_boxes(self, margin: float = FLY_RADIUS) -> Float64Array:
        """Return the boxes within `margin` mm of the period.

        Returns:
            Each box's center (x, y, z) and half sizes in mm, shape (num_boxes, 6).
        """
        boxes = []
        period_x = self.period.real
        period_y = self.period.imag
        for x, y, length, width, top in self.pattern:
            x_repeats = range(-round(margin) - 1, round(margin) + 2)
            y_repeats = range(1) if width == STRIP_WIDTH else x_repeats
            for i, j in itertools.product(x_repeats, y_repeats):
                min_x = x + i * period_x
                min_y = y + j * period_y
                overlaps_x = -margin - length < min_x < period_x + margin
                overlaps_y = -margin - width < min_y < period_y + margin
                if overlaps_x and overlaps_y:
                    half_size = np.array([length, width, top - BOX_BOTTOM]) / 2
                    center = np.add(half_size, (min_x, min_y, BOX_BOTTOM))
                    boxes.append([*center, *half_size])
        return np.reshape(boxes, (-1, 6))


def _make_blocks(num_columns: int) -> list[PatternBox]:
    """Return the raised squares of a chequerboard, one for each column."""
    overlap = (BLOCK_SIZE - CELL_SIZE) / 2
    return [
        (i * CELL_SIZE - overlap, i % 2 * CELL_SIZE - overlap, BLOCK_SIZE, BLOCK_SIZE, 0)
        for i in range(num_columns)
    ]


def _make_strip(min_x: float, max_x: float, top: float = 0) -> PatternBox:
    return min_x, -STRIP_WIDTH / 2, max_x - min_x, STRIP_WIDTH, top


FLAT = Ground()
GROUNDS: dict[Terrain, Ground] = {
    "gapped": Ground(-2, complex(CELL_SIZE, 2 * CELL_SIZE), (_make_strip(0, 1),)),
    "blocks": Ground(-STEP_HEIGHT, complex(2 * CELL_SIZE, 2 * CELL_SIZE), tuple(_make_blocks(2))),
    "mixed": Ground(
        -1,
        complex(9, 2 * CELL_SIZE),
        (
            *_make_blocks(3),
            _make_strip(0, 3.9, -STEP_HEIGHT),
            _make_strip(3.9, 4.4),
            _make_strip(4.7, 5.7),
            _make_strip(6, 9),
        ),
    ),
}
