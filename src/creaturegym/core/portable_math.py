"""Float32 maths that is bit-exact on every processor and compiler.

Only addition, subtraction, multiplication, comparison and integer operations are used, in a fixed
order: C libraries disagree on tanh and log, and the ESP32-S3 has no divide instruction. Every
constant is wrapped in `f32`, because a Python float would promote the arithmetic to float64.
"""

import numpy as np

from creaturegym.core.arrays import Float32Array
from creaturegym.core.jit import inline_kernel

f32 = np.float32

ZERO = f32(0)
HALF = f32(0.5)
ONE = f32(1)
TWO = f32(2)
# A product of three numbers this small is still normal. Processors differ on subnormals.
TINY = f32(2.0**-40)


@inline_kernel
def _to_bits(x: f32) -> np.int32:
    return f32(x).view(np.int32)


@inline_kernel
def _from_bits(bits: np.integer) -> f32:
    return np.int32(bits).view(np.float32)


@inline_kernel
def flush_to_zero(x: f32) -> f32:
    """Return zero if `abs(x)` is below `TINY`, or else `x`."""
    return ZERO if abs(x) < TINY else x


@inline_kernel
def clip(x: f32, low: f32, high: f32) -> f32:
    """Clip `x` to [low, high]."""
    x = low if x < low else x
    return high if x > high else x


@inline_kernel
def reciprocal(x: f32) -> f32:
    """Compute 1 / x for x > 0, from a bit-level estimate and three Newton iterations."""
    y = _from_bits(0x7EF311C7 - _to_bits(x))
    for _ in range(3):
        y += y * (ONE - x * y)
    return y


@inline_kernel
def inverse_sqrt(x: f32) -> f32:
    """Compute 1 / sqrt(x) for x > 0, from a bit-level estimate and three Newton iterations."""
    y = _from_bits(0x5F375A86 - (_to_bits(x) >> 1))
    for _ in range(3):
        y += HALF * y * (ONE - x * y * y)
    return y


@inline_kernel
def sqrt(x: f32) -> f32:
    """Compute the square root of x >= 0."""
    return x * inverse_sqrt(x)


@inline_kernel
def tanh(x: f32) -> f32:
    """Compute tanh|x| = -m / (2 + m), with m = expm1(-2|x|) from a series and five doublings."""
    y = f32(-1 / 16) * clip(flush_to_zero(abs(x)), ZERO, f32(9))
    m = y * (ONE + y * (HALF + y * (f32(1 / 6) + y * (f32(1 / 24) + y * f32(1 / 120)))))
    for _ in range(5):
        m *= m + TWO
    magnitude = clip(-m * reciprocal(TWO + m), ZERO, ONE)
    return -magnitude if x < ZERO else magnitude


@inline_kernel
def sigmoid(x: f32) -> f32:
    """Compute the logistic function."""
    return HALF + HALF * tanh(HALF * x)


@inline_kernel
def log(x: f32) -> f32:
    """Compute ln(x) for x = 2^e m > 0, from the series of 2 atanh((m - 1) / (m + 1))."""
    exponent = np.int32((_to_bits(x) - 0x3F3504F3) >> 23)  # leaves m between √½ and √2
    mantissa = _from_bits(_to_bits(x) - (exponent << 23))
    s = (mantissa - ONE) * reciprocal(mantissa + ONE)
    q = s * s
    series = TWO + q * (f32(2 / 3) + q * (f32(2 / 5) + q * (f32(2 / 7) + q * f32(2 / 9))))
    return f32(exponent) * f32(0.6931471805599453) + s * series


@inline_kernel
def cos_sin(angle: f32) -> tuple[f32, f32]:
    """Compute (cos, sin) of `angle` (rad, within ±π), from series at angle / 4, doubled twice."""
    x = f32(0.25) * angle
    q = x * x
    cos = ONE - q * (HALF - q * (f32(1 / 24) - q * (f32(1 / 720) - q * f32(1 / 40320))))
    sin = x - x * q * (f32(1 / 6) - q * (f32(1 / 120) - q * (f32(1 / 5040) - q * f32(1 / 362880))))
    for _ in range(2):
        cos, sin = (cos - sin) * (cos + sin), TWO * cos * sin
    return cos, sin


@inline_kernel
def accumulate_matvec(weights: Float32Array, inputs: Float32Array, sums: Float32Array) -> None:
    """Compute `sums += inputs @ weights`, adding the terms in ascending order of input index.

    The loop vectorises across outputs and never within a sum, so the result does not depend on
    the SIMD width.

    Args:
        weights: Shape (num_inputs, num_outputs).
        inputs: Shape (num_inputs,).
        sums: Shape (num_outputs,), updated in place.
    """
    num_inputs = len(inputs)
    num_unrolled = num_inputs - num_inputs % 4
    for i in range(0, num_unrolled, 4):
        x0 = inputs[i]
        x1 = inputs[i + 1]
        x2 = inputs[i + 2]
        x3 = inputs[i + 3]
        w0 = weights[i]
        w1 = weights[i + 1]
        w2 = weights[i + 2]
        w3 = weights[i + 3]
        for j in range(len(sums)):
            sums[j] = sums[j] + x0 * w0[j] + x1 * w1[j] + x2 * w2[j] + x3 * w3[j]
    for i in range(num_unrolled, num_inputs):
        x0 = inputs[i]
        w0 = weights[i]
        for j in range(len(sums)):
            sums[j] += x0 * w0[j]


@inline_kernel
def dot(a: Float32Array, b: Float32Array) -> f32:
    """Compute the dot product of two vectors, adding the terms in ascending order of index."""
    total = ZERO
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inline_kernel
def copy(source: Float32Array, target: Float32Array) -> None:
    """Copy the vector `source` into `target`. In numba, slice assignment would allocate."""
    for i in range(len(source)):
        target[i] = source[i]
