"""Reads the two JSON layouts in which the paper's author publishes an automaton."""

from pathlib import Path
from typing import Any

import numpy as np

from creaturegym.agents.fly.automaton import CHANNELS, OPEN_LOOP_SHAPES
from creaturegym.agents.fly.sensors import PROPRIOCEPTIVE_CHANNELS
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.files import read_json

# The closed-loop files keep these under "weights", and their gain under "meta".
_TORCH_NAMES = {
    "conv1.weight": "conv1_w",
    "conv1.bias": "conv1_b",
    "conv2.weight": "conv2_w",
    "conv2.bias": "conv2_b",
}


def _get_section(content: dict[str, Any], name: str) -> dict[str, Any]:
    section = content.get(name)
    return section if isinstance(section, dict) else {}


def _drop_sensor_channels(conv1_weights: Array, path: Path) -> Array:
    """Return the weights of the state channels. Raise `InputError` if any other is nonzero."""
    if conv1_weights.ndim != 4 or conv1_weights.dtype.kind not in "fiu":
        return conv1_weights  # `Automaton.restore` rejects it
    if conv1_weights[:, CHANNELS + PROPRIOCEPTIVE_CHANNELS :].any():
        reason = "the author feeds each cue to half of the motor cells, and we feed it to all"
    elif conv1_weights[:, CHANNELS:].any():
        reason = (
            "the author clips joint angles and reads them and the foot contacts one physics step "
            "late, and we do neither"
        )
    else:
        return conv1_weights[:, :CHANNELS]
    raise InputError(
        f"{path} has weights on its sensor channels, and would not act here as it did for its "
        f"author: {reason}"
    )


def read_automaton(path: Path) -> tuple[str, dict[str, Any], dict[str, Array]]:
    """Read one of the author's files. One that uses the author's sensors raises `InputError`.

    Args:
        path: The JSON file.

    Returns:
        The name of the agent that it is for, that agent's settings, and its arrays.
    """
    content: Any = read_json(path)
    if not isinstance(content, dict):
        content = {}
    entries = content | _get_section(content, "meta") | _get_section(content, "weights")
    entries = {_TORCH_NAMES.get(name, name): value for name, value in entries.items()}
    if not entries.keys() & OPEN_LOOP_SHAPES:
        names = ", ".join([*OPEN_LOOP_SHAPES, *_TORCH_NAMES])
        raise InputError(f"{path} is not an automaton: it has none of {names}")
    arrays = {}
    for name in entries.keys() & OPEN_LOOP_SHAPES:
        try:
            arrays[name] = np.array(entries[name])
        except ValueError:
            raise InputError(f"{path}: {name!r} has rows of unequal length") from None
    if "conv1_w" in arrays:
        arrays["conv1_w"] = _drop_sensor_channels(arrays["conv1_w"], path)
    if np.shape(arrays.get("conv2_w", ()))[2:] == (1, 1):  # as torch keeps a 1×1 convolution
        arrays["conv2_w"] = arrays["conv2_w"][..., 0, 0]
    settings = {"gain": entries["gain"]} if "gain" in entries else {}
    return "nca", settings, arrays
