"""Array type aliases, and helpers for SIMD memory layouts."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

CACHE_LINE_BYTES = 64


def flatten_simd_blocks(blocks: Array, num_rows: int) -> Array:
    """Convert SIMD blocks to one row per lane, and drop the padding lanes.

    Args:
        blocks: Shape (num_blocks, num_lanes) or (num_blocks, size, num_lanes).
        num_rows: The number of lanes that are in use.

    Returns:
        Shape (num_rows,) or (num_rows, size).
    """
    rows = blocks.swapaxes(1, -1)
    return rows.reshape(-1, *rows.shape[2:])[:num_rows]


def allocate_aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Allocate zeros that are aligned to a cache line, so that no SIMD load spans two lines."""
    num_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(num_bytes + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[offset : offset + num_bytes].view(dtype).reshape(shape)
