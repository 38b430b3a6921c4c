"""Values with a unit and named axes, for recording a body's pose or an agent's state."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Quantity(NamedTuple):
    """One variable of a recording, at one step."""

    values: Any
    """A number or an array. Its shape is the same at every step."""
    unit: str = ""
    """The unit of the values, if they have one."""
    axes: tuple[str, ...] = ()
    """A name for each axis of one creature's values. By default they are numbered."""
    labels: Mapping[str, Any] = MappingProxyType({})
    """For each axis name, a label for each index along that axis."""
