"""Plane geometry on unit vectors, without the C library's trigonometry.

This keeps episodes bit-exact across platforms, and lets loops over SIMD lanes vectorize.
"""

import math

from creaturegym.core.jit import inline_kernel


@inline_kernel
def normalize_vector(x: float, y: float) -> tuple[float, float]:
    """Return (x, y) scaled to unit length."""
    length = math.sqrt(x * x + y * y)
    return x / length, y / length


@inline_kernel
def rotate_unit_vector(x: float, y: float, angle: float) -> tuple[float, float]:
    """Rotate the unit vector (x, y) counterclockwise by `angle`, which is within ±0.2 rad."""
    q = angle * angle
    cos = 1 - q * (1 / 2 - q * (1 / 24 - q * (1 / 720 - q * (1 / 40320))))
    sin = angle * (1 - q * (1 / 6 - q * (1 / 120 - q * (1 / 5040 - q * (1 / 362880)))))
    rotated_x = x * cos - y * sin
    rotated_y = x * sin + y * cos
    # One Newton step of renormalization, so that rounding errors in the length do not accumulate.
    correction = 1.5 - 0.5 * (rotated_x * rotated_x + rotated_y * rotated_y)
    return rotated_x * correction, rotated_y * correction


@inline_kernel
def compute_angle(cos: float, sin: float) -> float:
    """Return atan2(sin, cos) of a unit vector to 1e-9 rad, by atan's series at a quarter angle."""
    one_plus_cos = 1 + abs(cos)
    quarter_tangent = sin / (one_plus_cos + math.sqrt(2 * one_plus_cos))
    q = quarter_tangent * quarter_tangent
    series = 0.0
    for term in range(21, 0, -2):
        series = 1 / term - q * series
    acute_angle = 4 * quarter_tangent * series
    return acute_angle if cos >= 0 else math.copysign(math.pi, sin) - acute_angle
