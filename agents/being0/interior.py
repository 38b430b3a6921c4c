"""being.0's interior: a CfC cell with frozen random weights."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from creaturegym.agents.base import OBSERVATION_LIMIT
from creaturegym.agents.cfc_cell import HIDDEN_STATE, Cell, step_cell
from creaturegym.core import portable_math, splitmix
from creaturegym.core.arrays import Float32Array, allocate_aligned_zeros
from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.formats import validate_array
from creaturegym.core.intake import take
from creaturegym.core.portable_math import f32
from creaturegym.layouts import being0 as layout

BACKBONE_UNITS = 64  # ncps' default of 128 would not fit in the ESP32-S3's memory
_BACKBONE_NAME = "backbone.0"
_HEAD_NAMES = ("ff1", "ff2", "time_a", "time_b")


class Interior:
    """The immutable weights of one cell, named as in `ncps.torch.CfCCell`."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        backbone_units, fan_in = _get_matrix_shape(weights, f"{_BACKBONE_NAME}.weight")
        self.units, _ = _get_matrix_shape(weights, "ff1.weight")
        self.inputs = fan_in - self.units
        arrays = {}
        for layer, shape in _get_layer_shapes(self.inputs, self.units, backbone_units).items():
            for name, expected_shape in ((f"{layer}.weight", shape), (f"{layer}.bias", shape[:1])):
                arrays[name] = validate_array(weights, name, expected_shape).astype(np.float32)
                arrays[name].flags.writeable = False
        self.weights: Mapping[str, Float32Array] = MappingProxyType(arrays)

        backbone, ff1, ff2, time_a, time_b = (
            np.vstack([arrays[f"{layer}.bias"], arrays[f"{layer}.weight"].T])
            for layer in (_BACKBONE_NAME, *_HEAD_NAMES)
        )
        self._backbone = _pack_matrix(backbone)
        self._heads = _pack_matrix(np.hstack([ff1, ff2, time_a + time_b]))

    def __reduce__(self) -> tuple[type[Interior], tuple[dict[str, Float32Array]]]:
        return Interior, (dict(self.weights),)

    def __deepcopy__(self, memo: dict[int, object]) -> Interior:
        return self

    @classmethod
    def draw(cls, units: int, rng: np.random.Generator) -> Interior:
        """Sample an interior from the distribution with which ncps initialises a cell."""
        rng_state = np.array([splitmix.draw_state(rng)])
        shapes = _get_layer_shapes(layout.OBSERVATION_SIZE, units, BACKBONE_UNITS)
        weights: dict[str, Float32Array] = {}
        for layer, (fan_out, fan_in) in shapes.items():
            matrix = np.empty((fan_out, fan_in), f32)
            bias = np.empty(fan_out, f32)
            splitmix.fill_uniform(rng_state, f32(math.sqrt(6 / (fan_in + fan_out))), matrix.ravel())
            splitmix.fill_uniform(rng_state, f32(1 / math.sqrt(fan_in)), bias)
            weights[f"{layer}.weight"] = matrix
            weights[f"{layer}.bias"] = bias
        return cls(weights)

    @classmethod
    def from_ncps(cls, cell: Any) -> Interior:
        """Import an `ncps.torch.CfCCell` of any size, with ncps' default mode and backbone."""
        activations = [type(layer).__name__ for layer in (cell.backbone or [])[1::2]]
        if cell.mode != "default" or activations != ["LeCun"] or cell.sparsity_mask is not None:
            raise InputError(
                "cell must have mode='default', one 'lecun_tanh' backbone layer and no sparsity "
                f"mask, got mode={cell.mode!r} and activations {activations}"
            )
        return cls({name: value.cpu().numpy() for name, value in cell.state_dict().items()})

    def to_ncps(self) -> Any:
        """Export an `ncps.torch.CfCCell` with these weights."""
        require_extra("torch", "ncps")
        import torch
        from ncps.torch import CfCCell

        with torch.random.fork_rng(devices=[]):  # weight initialisation uses the global generator
            cell = CfCCell(self.inputs, self.units, backbone_units=self._backbone.shape[1])
        cell.load_state_dict({name: torch.tensor(value) for name, value in self.weights.items()})
        return cell

    def create_cell(self) -> Cell:
        """Return a `Cell` that shares these weights, with a hidden state of zero."""
        work_size = 3 * self.units + self._backbone.shape[1] + self.inputs
        return (
            self._backbone,
            self._heads,
            allocate_aligned_zeros(self.units),
            allocate_aligned_zeros(work_size),
        )

    def step(self, inputs: ArrayLike, state: ArrayLike) -> Float32Array:
        """Return the next hidden state.

        Args:
            inputs: Shape (self.inputs,).
            state: The current hidden state, of shape (self.units,).
        """
        cell = self.create_cell()
        input_buffer = np.empty(self.inputs, f32)
        take(inputs, input_buffer, "input", OBSERVATION_LIMIT)
        take(state, cell[HIDDEN_STATE], "state", OBSERVATION_LIMIT)
        step_cell(cell, input_buffer)
        return cell[HIDDEN_STATE]


def _get_layer_shapes(
    input_size: int, units: int, backbone_units: int
) -> dict[str, tuple[int, int]]:
    """Return the `(fan_out, fan_in)` of each layer."""
    head_shapes = dict.fromkeys(_HEAD_NAMES, (units, backbone_units))
    return {_BACKBONE_NAME: (backbone_units, input_size + units)} | head_shapes


def _get_matrix_shape(weights: Mapping[str, Any], name: str) -> tuple[int, ...]:
    shape: tuple[int, ...] = np.shape(weights.get(name, ()))
    if len(shape) != 2 or 0 in shape:
        actual = f"shape {shape}" if name in weights else "no such array"
        raise InputError(f"array {name!r} must be a non-empty matrix, got {actual}")
    return shape


def _pack_matrix(matrix: Float32Array) -> Float32Array:
    """Return an aligned copy of `matrix`, with magnitudes below `TINY` flushed to zero."""
    packed = allocate_aligned_zeros(*matrix.shape)
    np.copyto(packed, matrix, where=abs(matrix) >= portable_math.TINY)
    return packed
