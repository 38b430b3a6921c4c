"""Lesions of neural agents: units whose activity is held at zero."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from creaturegym.core.arrays import BoolArray
from creaturegym.core.lesions import OnsetStep, Selection, build_selection_mask


@dataclass(frozen=True, kw_only=True)
class LesionSettings:
    silence: Selection = ()
    """Comma-separated names of the units whose activity is held at zero, such as NAME[0:4]."""
    lesion_step: OnsetStep = 0
    """The step of each episode at which the lesion starts."""


def build_unit_masks(
    silence: Selection, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, BoolArray]:
    """Return, for each group in `shapes`, a mask of that shape with the units `silence` selects."""
    group_indices = {}
    offset = 0
    for name, shape in shapes.items():
        size = math.prod(shape)
        group_indices[name] = offset + np.arange(size).reshape(shape)
        offset += size
    mask = build_selection_mask(silence, group_indices, "group of units")
    return {name: mask[indices] for name, indices in group_indices.items()}
