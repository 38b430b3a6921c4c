"""Selection of the targets of a lesion, and timing of its onset.

A selection names actions, observations or units, as in "lf,torques[0],grid[0,2:4]".
"""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
import pydantic

from creaturegym.core.arrays import Array, BoolArray
from creaturegym.core.errors import InputError, format_unknown_name
from creaturegym.core.settings import within


def _validate_selection(value: Any) -> Any:
    if value is None:
        return ()
    items = value if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError('Input should be names, which may have an index, as in "NAME,NAME[0:2]"')
    return value


# A string of comma-separated items, or a sequence of such strings.
Selection = Annotated[str | tuple[str, ...], pydantic.BeforeValidator(_validate_selection)]
# For each group's name, its members' indices in one flat array, in the shape of the group.
IndexGroups = Mapping[str, Array]
OnsetStep = Annotated[int, within(0, 2**60)]

_ITEM_PATTERN = re.compile(r"(?:\[[^\]]*\]|[^,])+")
_NAME_AND_INDEX_PATTERN = re.compile(r"([^\[\]]+?)\s*(?:\[(.*)\])?")
_OPTIONAL_INTEGER = r"\s*(-?\d{1,9})?\s*"
_AXIS_PATTERN = re.compile(rf"{_OPTIONAL_INTEGER}(:)?{_OPTIONAL_INTEGER}")


def split_selection(selection: str | Iterable[str]) -> list[str]:
    """Split `selection` into its items, at each comma that is outside brackets."""
    texts = [selection] if isinstance(selection, str) else selection
    return [item.strip() for text in texts for item in _ITEM_PATTERN.findall(text) if item.strip()]


def build_selection_mask(
    selection: str | Iterable[str], groups: IndexGroups, noun: str
) -> BoolArray:
    """Build a mask of the selected elements of a flat array.

    Args:
        selection: Names of groups, each with an optional index.
        groups: The flat indices of each group.
        noun: The name of a group in error messages, such as "motor".

    Returns:
        Shape (max_index + 1,), where `max_index` is the largest index in `groups`.
    """
    mask = np.zeros(max((indices.max() + 1 for indices in groups.values()), default=0), np.bool_)
    for item in split_selection(selection):
        match = _NAME_AND_INDEX_PATTERN.fullmatch(item)
        if not match:
            raise InputError(f"{noun} {item!r} must be a name, or a name with an [index]")
        name, index_text = match.groups()
        if name not in groups:
            raise InputError(format_unknown_name(noun, name, groups))
        indices = groups[name]
        if index_text is not None:
            indices = indices[_parse_index(index_text, indices.shape, item)]
        mask[indices] = True
    return mask


def _parse_index(text: str, shape: tuple[int, ...], item: str) -> tuple[int | slice, ...]:
    """Parse the `text` between the brackets of `item`, as an index into an array of `shape`."""
    axis_texts = text.split(",")
    axis_indices = map(_parse_axis_index, axis_texts, shape, strict=False)
    valid_indices = tuple(index for index in axis_indices if index is not None)
    if len(valid_indices) != len(axis_texts):
        raise InputError(
            f"{item!r} does not fit the shape {list(shape)}: give a number or a range such as 0:2 "
            "for each axis, counting from 0"
        )
    return valid_indices


def _parse_axis_index(text: str, size: int) -> int | slice | None:
    """Parse an integer or a slice. Return None if it is malformed, empty or out of bounds.

    NumPy would accept a slice that is out of bounds, and select fewer elements than intended.
    """
    match = _AXIS_PATTERN.fullmatch(text)
    if not match:
        return None
    start_text, colon, stop_text = match.groups()
    start = None if start_text is None else int(start_text)
    stop = None if stop_text is None else int(stop_text)
    if colon:
        is_in_bounds = abs(start or 0) <= size and abs(stop or 0) <= size
        return slice(start, stop) if is_in_bounds and range(size)[start:stop] else None
    if start is not None and stop is None and -size <= start < size:
        return start
    return None


class OnsetTimer:
    """Tracks when each env or agent of a batch has taken `onset_step` steps of its episode."""

    def __init__(self, onset_step: int, batch_size: int) -> None:
        self.is_immediate = onset_step == 0
        self._onset_step = onset_step
        self._step_count = 0
        self._due_steps = np.full(batch_size, onset_step, np.int64)

    def restart(self, indices: int | list[int]) -> None:
        """Restart the countdown of the batch rows `indices`."""
        self._due_steps[indices] = self._step_count + self._onset_step

    def count_step(self) -> None:
        """Count one step of the entire batch."""
        self._step_count += 1

    def get_due_indices(self) -> list[int]:
        """Return the batch rows whose next step is the first with the lesion."""
        indices: list[int] = (self._due_steps == self._step_count).nonzero()[0].tolist()
        return indices
