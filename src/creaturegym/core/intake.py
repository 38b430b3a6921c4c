"""Validation of a caller's actions and observations, and their conversion for compiled code."""

import math
from functools import cache
from typing import Any, Protocol, runtime_checkable

import numpy as np

from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.errors import InputError
from creaturegym.core.jit import kernel
from creaturegym.core.portable_math import f32

_FLOAT32 = np.dtype(np.float32)


class NonFiniteError(InputError):
    """Report NaN or infinity, which a trainer may handle differently from other input errors."""


@kernel
def _copy_clipped(values: Array, limit: float, buffer: Float32Array) -> bool:
    """Copy `values` into `buffer`, clipped to ±`limit`. Return whether all were finite."""
    source = values.flat
    target = buffer.flat
    is_finite = True
    for i in range(values.size):
        is_finite &= abs(source[i]) < math.inf
        target[i] = f32(min(max(source[i], -limit), limit))
    return is_finite


@runtime_checkable
class _Tensor(Protocol):
    """A torch tensor, which may require a gradient or be on a GPU."""

    def detach(self) -> Any: ...


@cache
def _is_tensor_type(cls: type) -> bool:
    """Check for a tensor type. It is cached, because a protocol check is slower than a step."""
    return issubclass(cls, _Tensor)


def to_float64_array(values: Any, name: str) -> Array:
    """Convert numbers of any dtype to float64.

    Args:
        values: An array, a nested list or a torch tensor.
        name: The name of `values` in error messages.

    Returns:
        A new float64 array.
    """
    if _is_tensor_type(type(values)):  # type: ignore[arg-type]
        values = values.detach().cpu().double()
    try:
        return np.asarray(values).astype(np.float64, order="C", casting="same_kind")
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of numbers, got {values!r:.80}") from None


def to_array(values: Any, name: str) -> Array:
    """Convert as `to_float64_array` does, but preserve the dtype of NumPy values and integers."""
    if isinstance(values, np.ndarray | np.generic | int):
        return np.asarray(values)
    return to_float64_array(values, name)


def take(values: Any, buffer: Float32Array, what: str = "action", limit: float = 1.0) -> None:
    """Copy numbers into a buffer. Raise `InputError` for a wrong shape, NaN or infinity.

    Args:
        values: An array, a nested list or a torch tensor.
        buffer: A float32 array of the shape that `values` must have.
        what: The name of `values` in error messages.
        limit: The values are clipped to ±`limit`.
    """
    if type(values) is not np.ndarray or values.dtype is not _FLOAT32:
        values = to_float64_array(values, what)
    if values.shape != buffer.shape:
        raise InputError(f"{what} must have shape {buffer.shape}, got shape {values.shape}")
    if not _copy_clipped(values, limit, buffer):
        index = np.argwhere(~np.isfinite(values))[0]
        raise NonFiniteError(f"{what}{index.tolist()} is {values[tuple(index)]}: it must be finite")
