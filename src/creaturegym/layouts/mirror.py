"""Left-right reflection of flat observations and actions, for bilaterally symmetric creatures."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Space

from creaturegym.core.arrays import Array


class Mirror(NamedTuple):
    """A reflection, as a permutation of the indices and a sign for each, of shape (size,)."""

    source_indices: Array
    signs: Array

    @classmethod
    def from_swapped_halves(cls, size: int) -> Mirror:
        """Build a mirror that swaps two halves. If `size` is odd, the last element is fixed."""
        half_size = size // 2
        indices = np.arange(size)
        indices[: 2 * half_size] = np.roll(indices[: 2 * half_size], half_size)
        return cls(indices, np.ones(size, np.float32))

    @classmethod
    def from_signs(cls, *signs: int) -> Mirror:
        """Build a mirror that multiplies the elements by `signs`, and does not permute them."""
        return cls(np.arange(len(signs)), np.array(signs, np.float32))

    @classmethod
    def concatenate(cls, *mirrors: Mirror) -> Mirror:
        """Combine the `mirrors` of consecutive parts."""
        offsets = np.cumsum([0, *(len(mirror.source_indices) for mirror in mirrors)])
        indices = [
            offset + mirror.source_indices for offset, mirror in zip(offsets, mirrors, strict=False)
        ]
        return cls(np.concatenate(indices), np.concatenate([mirror.signs for mirror in mirrors]))

    def reflect(self, values: Array) -> Array:
        """Reflect `values`, of shape (..., size), along the last axis."""
        reflected: Array = self.signs * values[..., self.source_indices]
        return reflected


def attach_mirror[SpaceT: Space[Any]](space: SpaceT, mirror: Mirror) -> SpaceT:
    """Store `mirror` on `space` and return `space`, whose class is unchanged."""
    vars(space)["mirror"] = mirror
    return space


def get_mirror(space: Space[Any]) -> Mirror | None:
    """Return the mirror that is attached to `space`, or None."""
    return vars(space).get("mirror")
