"""The closed-form continuous-time (CfC) cell, with a fixed time span of 1.

u = 1.7159 tanh(0.666 backbone([input; h]))
g = sigmoid(time_a(u) + time_b(u))
h = (1 - g) tanh(ff1(u)) + g tanh(ff2(u))
"""

from creaturegym.core import portable_math
from creaturegym.core.arrays import Float32Array
from creaturegym.core.jit import inline_kernel, kernel
from creaturegym.core.portable_math import ONE, f32

# A plain tuple, which numba unboxes four times faster than a named tuple. Its elements are:
#   backbone      (1 + input_size + units, backbone_units); row 0 is the bias
#   heads         (1 + backbone_units, 3 * units); row 0 is the bias, and the column blocks are ff1,
#                 ff2 and time_a + time_b
#   hidden state  (units,)
#   work buffer   (3 * units + backbone_units + input_size,)
Cell = tuple[Float32Array, Float32Array, Float32Array, Float32Array]
HIDDEN_STATE = 2  # the index of the hidden state in a `Cell`


@inline_kernel
def accumulate_block_matvec(
    weights: Float32Array, inputs: Float32Array, sums: Float32Array, block_size: int
) -> None:
    """Apply `portable_math.accumulate_matvec` to each SIMD lane, in the same summation order.

    Args:
        weights: Shape (at least input_size, output_size * block_size).
        inputs: Shape (input_size * block_size,).
        sums: The accumulator, of shape (output_size * block_size,).
        block_size: The number of lanes. The lane is the fastest-varying index of each array.
    """
    if block_size == 1:
        portable_math.accumulate_matvec(weights, inputs, sums)
        return
    input_size = len(inputs) // block_size
    unrolled_size = input_size - input_size % 4
    for i in range(0, unrolled_size, 4):
        x0 = inputs[i * block_size :]
        x1 = x0[block_size:]
        x2 = x0[2 * block_size :]
        x3 = x0[3 * block_size :]
        for j in range(0, len(sums), block_size):
            total = sums[j:]
            w0 = weights[i, j:]
            w1 = weights[i + 1, j:]
            w2 = weights[i + 2, j:]
            w3 = weights[i + 3, j:]
            for k in range(block_size):
                total[k] = total[k] + x0[k] * w0[k] + x1[k] * w1[k] + x2[k] * w2[k] + x3[k] * w3[k]
    for i in range(unrolled_size, input_size):
        x0 = inputs[i * block_size :]
        for j in range(0, len(sums), block_size):
            total = sums[j:]
            w0 = weights[i, j:]
            for k in range(block_size):
                total[k] += x0[k] * w0[k]


@inline_kernel
def step_cell_block(cell: Cell, inputs: Float32Array, block_size: int) -> None:
    """Step `block_size` cells. The last axis of each array is interleaved by SIMD lane."""
    backbone, heads, state, work_buffer = cell
    state_size = len(state)
    backbone_size = backbone.shape[1]
    head_outputs = work_buffer[: 3 * state_size]
    remainder = work_buffer[3 * state_size :]
    u = remainder[:backbone_size]
    flushed_inputs = remainder[backbone_size:]
    for i in range(len(flushed_inputs)):
        flushed_inputs[i] = portable_math.flush_to_zero(inputs[i])

    portable_math.copy(backbone[0], u)
    accumulate_block_matvec(backbone[1:], flushed_inputs, u, block_size)
    accumulate_block_matvec(backbone[1 + len(flushed_inputs) // block_size :], state, u, block_size)
    for j in range(backbone_size):
        u[j] = f32(1.7159) * portable_math.tanh(f32(0.666) * u[j])

    portable_math.copy(heads[0], head_outputs)
    accumulate_block_matvec(heads[1:], u, head_outputs, block_size)
    ff1 = head_outputs[:state_size]
    ff2 = head_outputs[state_size:]
    gate_logits = head_outputs[2 * state_size :]
    for j in range(state_size):
        gate = portable_math.sigmoid(gate_logits[j])
        state[j] = portable_math.flush_to_zero(
            (ONE - gate) * portable_math.tanh(ff1[j]) + gate * portable_math.tanh(ff2[j])
        )


@kernel
def step_cell(cell: Cell, inputs: Float32Array) -> None:
    """Step one cell on `inputs` of shape (input_size,), updating its hidden state in place."""
    step_cell_block(cell, inputs, 1)
