"""Accuracy and summation order of the portable float32 functions."""

import numpy as np
import pytest
from scipy import special

from creaturegym.core import portable_math

LOG_SPACED = np.geomspace(1e-12, 1e12, 4001)


@pytest.mark.parametrize(
    ("function", "reference", "inputs", "rtol", "atol"),
    [
        (
            portable_math.tanh,
            np.tanh,
            np.r_[np.linspace(-12, 12, 8001), LOG_SPACED, -LOG_SPACED],
            5e-7,
            1e-12,
        ),
        (portable_math.sigmoid, special.expit, np.linspace(-30, 30, 4001), 0, 3e-7),
        (portable_math.log, np.log, np.r_[LOG_SPACED, np.linspace(0.5, 2, 4001)], 3e-7, 0),
        (portable_math.reciprocal, np.reciprocal, LOG_SPACED, 2e-7, 0),
        (portable_math.sqrt, np.sqrt, np.r_[0, LOG_SPACED], 2e-7, 0),
        (
            portable_math.cos_sin,
            lambda x: np.c_[np.cos(x), np.sin(x)],
            np.linspace(-3.1416, 3.1416),
            0,
            5e-7,
        ),
    ],
)
def test_portable_math_has_float32_accuracy(function, reference, inputs, rtol, atol):
    inputs = inputs.astype(np.float32)
    expected = reference(inputs.astype(np.float64))
    np.testing.assert_allclose([function(x) for x in inputs], expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (37, 37), (140, 64), (64, 384)])
def test_accumulate_matvec_adds_in_ascending_order(shape):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=shape).astype(np.float32)
    inputs = rng.normal(size=shape[0]).astype(np.float32)
    sums = rng.normal(size=shape[1]).astype(np.float32)
    expected = sums.copy()
    for row, value in zip(weights, inputs, strict=True):
        expected += value * row
    portable_math.accumulate_matvec(weights, inputs, sums)
    np.testing.assert_array_equal(sums, expected)
