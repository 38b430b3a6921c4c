"""SplitMix64, the random generator of compiled code. Its state is one 64-bit integer.

Each generator is one element of a uint64 array, `rng_states`, so it is stored and copied with the
state of an env or an agent. Passing a NumPy `Generator` to numba would cost more than a step.
"""

import math

import numpy as np
from numpy.typing import NDArray

from creaturegym.core import portable_math
from creaturegym.core.arrays import Float32Array
from creaturegym.core.jit import inline_kernel, kernel
from creaturegym.core.portable_math import HALF, ONE, TWO, f32

RngStates = NDArray[np.uint64]
u64 = np.uint64


def draw_state(rng: np.random.Generator) -> np.uint64:
    """Draw the initial state of a SplitMix64 generator from `rng`."""
    return u64(rng.bit_generator.random_raw())


@inline_kernel
def draw_bits(rng_states: RngStates, index: int) -> np.uint64:
    """Advance generator `index` and return 64 random bits."""
    z = rng_states[index] + u64(0x9E3779B97F4A7C15)
    rng_states[index] = z
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return u64(z ^ (z >> u64(31)))


@inline_kernel
def _to_unit_interval(word: np.uint64) -> f32:
    """Map the low 23 bits of `word` to the open interval (0, 1)."""
    return (f32(np.int32(word & u64(0x7FFFFF))) + HALF) * f32(2.0**-23)


@inline_kernel
def _to_unit_vector(word: np.uint64) -> tuple[f32, f32]:
    """Map the low 23 bits of `word` to an angle, and return its (cos, sin)."""
    return portable_math.cos_sin(f32(2 * math.pi) * (_to_unit_interval(word) - HALF))


@inline_kernel
def draw_uniform(rng_states: RngStates, index: int) -> f32:
    """Draw uniformly from the open interval (0, 1)."""
    return _to_unit_interval(draw_bits(rng_states, index))


@inline_kernel
def draw_direction(rng_states: RngStates, index: int) -> tuple[f32, f32]:
    """Draw a uniform angle, and return its (cos, sin)."""
    return _to_unit_vector(draw_bits(rng_states, index))


@inline_kernel
def draw_gaussian_pair(rng_states: RngStates, index: int) -> tuple[f32, f32]:
    """Draw two independent standard normals by the Box-Muller transform, which is branch-free."""
    word = draw_bits(rng_states, index)
    radius = portable_math.sqrt(-TWO * portable_math.log(_to_unit_interval(word >> u64(32))))
    cos, sin = _to_unit_vector(word)
    return radius * cos, radius * sin


@kernel
def fill_uniform(rng_states: RngStates, limit: f32, values: Float32Array) -> None:
    """Fill the vector `values` uniformly within ±`limit`, from generator 0."""
    for i in range(len(values)):
        values[i] = limit * (TWO * draw_uniform(rng_states, 0) - ONE)


@kernel
def fill_gaussian(rng_states: RngStates, std: f32, values: Float32Array) -> None:
    """Fill the vector `values` with normals of mean 0 and deviation `std`, from generator 0."""
    for i in range(len(values)):
        values[i] = std * draw_gaussian_pair(rng_states, 0)[0]
