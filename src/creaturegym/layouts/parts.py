"""Names for the parts of a flat observation or action."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Space

from creaturegym.core.arrays import Array


class Part(NamedTuple):
    """A named slice of a flat observation or action."""

    name: str
    """The name by which agents look it up."""
    size: int
    """The number of elements."""
    unit: str = ""
    """The unit of the elements, if they have one."""
    meaning: str = ""
    """A short description."""


def compute_part_slices(parts: Sequence[Part]) -> dict[str, slice]:
    """Return each part's slice of the flat array, by name."""
    slices = {}
    start = 0
    for part in parts:
        slices[part.name] = slice(start, start + part.size)
        start += part.size
    return slices


def named_box(low: float | Array, high: float | Array, parts: Sequence[Part]) -> Box[np.float32]:
    """Build a flat space with named parts. To other libraries, it is an ordinary `Box`.

    Args:
        low: The lower bound, as a scalar or with one value for each element.
        high: The upper bound, likewise.
        parts: The parts, in order.

    Returns:
        A float32 `Box` whose size is the sum of the sizes of the parts.
    """
    space = Box(low, high, (sum(part.size for part in parts),), np.float32)
    return attach_parts(space, parts)


def attach_parts[SpaceT: Space[Any]](space: SpaceT, parts: Sequence[Part]) -> SpaceT:
    """Store the slices and the units of `parts` on `space`, and return `space`."""
    vars(space)["units"] = {part.name: part.unit for part in parts}
    return attach_part_slices(space, compute_part_slices(parts))


def attach_part_slices[SpaceT: Space[Any]](space: SpaceT, slices: Mapping[str, slice]) -> SpaceT:
    """Store the named `slices` on `space`, and return `space`."""
    vars(space)["parts"] = dict(slices)
    return space


def names_in(space: Space[Any]) -> dict[str, slice]:
    """Return each named part's slice of the last axis of `space`, or {} if it has no parts."""
    return dict(vars(space).get("parts", {}))


def get_part_units(space: Space[Any]) -> dict[str, str]:
    """Return the unit of each named part, or {} if a wrapper has rebuilt `space`."""
    return dict(vars(space).get("units", {}))
