"""NMAP: NCAP under two layers of modulation.

1. The NCAP circuit, unchanged.
2. A GRU encoder whose inputs are the phase lags between joints and the manager's mode. Its
   two-element context, the paper's dopamine and serotonin, sets each joint's gain and bias, and the
   period.
3. A manager that reads moving averages of proprioception every few steps, and outputs the mode.

With `steering`, which is not in the paper, smell also bends the neck.

The weights and the state are structs whose fields have the SIMD lane as their last axis. The block
size is part of the dtype, so the same code compiles to scalars for one worm and SIMD for a batch.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from creaturegym.agents.lesion import LesionSettings
from creaturegym.agents.parametric import (
    InitialSeed,
    ParametricAgent,
    count_parameters,
    pack_simd_blocks,
    unflatten_parameters,
)
from creaturegym.agents.worm import klinotaxis, ncap
from creaturegym.core import portable_math
from creaturegym.core.arrays import Array, Float32Array, allocate_aligned_zeros, flatten_simd_blocks
from creaturegym.core.errors import MisfitError
from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.core.portable_math import ONE, ZERO, f32
from creaturegym.core.quantity import Quantity
from creaturegym.core.seeding import create_agent_rng
from creaturegym.layouts import worm as layout
from creaturegym.layouts.parts import names_in
from creaturegym.layouts.worm import NUM_JOINTS

NUM_JOINT_PAIRS = NUM_JOINTS - 1
NUM_LAGS = 2 * NUM_JOINT_PAIRS  # the sines, then the cosines
NUM_AVERAGES = (
    NUM_JOINT_PAIRS + 2 * NUM_JOINTS
)  # of the lags' sines, joint speeds and absolute angles
HIDDEN_SIZE = 8
MANAGER_SIZE = 8
CONTEXT_SIZE = 2
BLOCK_SIZE = 64  # SIMD lanes in one struct of a batch

# A joint's phase is the argument of (angle, -velocity / PHASE_VELOCITY_SCALE). Measuring it over a
# whole cycle would respond too slowly.
PHASE_VELOCITY_SCALE = f32(7)  # rad/s
AVERAGING_RATE = f32(0.5)
MANAGER_INTERVAL = 3  # steps
MIN_PERIOD = 10.0  # steps
MAX_PERIOD = 70.0  # steps
INITIAL_PERIOD = (MIN_PERIOD + MAX_PERIOD) / 2

# The GRU's arrays are those of `torch.nn.GRUCell`: the reset, update and new gates, stacked.
WEIGHT_SHAPES = {
    "circuit": (len(ncap.INITIAL_WEIGHTS),),
    "manager_weight": (MANAGER_SIZE, NUM_AVERAGES),
    "manager_bias": (MANAGER_SIZE,),
    "mode_weight": (1, MANAGER_SIZE),
    "mode_bias": (1,),
    "input_weight": (3 * HIDDEN_SIZE, NUM_LAGS + 1),
    "input_bias": (3 * HIDDEN_SIZE,),
    "hidden_weight": (3 * HIDDEN_SIZE, HIDDEN_SIZE),
    "hidden_bias": (3 * HIDDEN_SIZE,),
    "context_weight": (CONTEXT_SIZE, HIDDEN_SIZE),
    "context_bias": (CONTEXT_SIZE,),
    "gain_weight": (NUM_JOINTS, CONTEXT_SIZE),
    "bias_weight": (NUM_JOINTS, CONTEXT_SIZE),
    "period_weight": (1, CONTEXT_SIZE),
    "period_bias": (1,),
}

# The state fields that determine an action. Training stores them, and recomputes it in torch.
INPUT_SHAPES = {
    "angles": (NUM_JOINTS,),
    "wave": (1,),
    "lags": (NUM_LAGS,),
    "manager_input": (NUM_AVERAGES,),
    "hidden": (HIDDEN_SIZE,),
}
_INTERNAL_SHAPES = {
    "averages": (NUM_AVERAGES,),
    "manager": (MANAGER_SIZE,),
    "encoder_input": (NUM_LAGS + 1,),
    "input_gates": (3 * HIDDEN_SIZE,),
    "hidden_gates": (3 * HIDDEN_SIZE,),
    "context": (CONTEXT_SIZE,),
    "period_logit": (1,),
    "torques": (NUM_JOINTS,),
    "velocities": (NUM_JOINTS,),
    "phase_cos": (NUM_JOINTS,),
    "phase_sin": (NUM_JOINTS,),
    "mode": (1,),
    "countdown": (),  # steps until the manager's next update
}
UNIT_SHAPES = ncap.B_CELLS | {
    "hidden": (HIDDEN_SIZE,),
    "context": (CONTEXT_SIZE,),
    "manager": (MANAGER_SIZE,),
    "mode": (1,),
}
# These fields are 1 where a unit is lesioned.
_LESION_SHAPES = {f"silent_{name}": shape for name, shape in UNIT_SHAPES.items()}


@cache
def make_weights_dtype(block_size: int) -> np.dtype[np.void]:
    """Return the dtype of the weights of `block_size` worms."""
    return np.dtype([(name, f32, (*shape, block_size)) for name, shape in WEIGHT_SHAPES.items()])


@cache
def _make_state_dtype(block_size: int) -> np.dtype[np.void]:
    shapes = INPUT_SHAPES | _INTERNAL_SHAPES | _LESION_SHAPES
    float32_fields = [(name, f32, (*shape, block_size)) for name, shape in shapes.items()]
    oscillator_fields = [(name, np.float64, (block_size,)) for name in ("phase", "period")]
    return np.dtype(float32_fields + oscillator_fields, align=True)


def allocate_states(num_agents: int, block_size: int = 1) -> Array:
    """Return the initial state of `num_agents` worms, as structs of `block_size` worms each."""
    num_blocks = math.ceil(num_agents / block_size)
    states = allocate_aligned_zeros(num_blocks, dtype=_make_state_dtype(block_size))
    states["period"] = INITIAL_PERIOD
    return states


@inline_kernel
def compute_period(logit: f32) -> float:
    """Return the oscillator's period in steps, between `MIN_PERIOD` and `MAX_PERIOD`."""
    return MIN_PERIOD + (MAX_PERIOD - MIN_PERIOD) * np.float64(portable_math.sigmoid(logit))


@inline_kernel
def _get_lanes(state: Struct, num_agents: int) -> range:
    """Return the lanes of `num_agents`, rounded up to whole vectors. Constant for block size 1."""
    return range(max(1, min((num_agents + 15) // 16 * 16, len(state.period))))


@inline_kernel
def _update_average(state: Struct, index: int, lane: int, value: f32) -> None:
    state.averages[index, lane] += AVERAGING_RATE * (value - state.averages[index, lane])


@kernel
def update_inputs(state: Struct, observations: Float32Array) -> None:
    """Update the fields in `INPUT_SHAPES`, and step the oscillator at its last period.

    Args:
        state: One block's state.
        observations: Shape (num_agents, observation_size). Rows beyond the block are ignored.
    """
    num_agents = min(len(observations), len(state.period))
    lanes = _get_lanes(state, num_agents)
    for lane in range(num_agents):
        for joint in range(NUM_JOINTS):
            state.angles[joint, lane] = observations[lane, layout.JOINT_ANGLES + joint]
            state.velocities[joint, lane] = observations[lane, layout.JOINT_VELOCITIES + joint]
    cos = state.phase_cos
    sin = state.phase_sin
    for joint in range(NUM_JOINTS):
        for lane in lanes:
            x = state.angles[joint, lane]
            y = -state.velocities[joint, lane] / PHASE_VELOCITY_SCALE
            scale = portable_math.inverse_sqrt(x * x + y * y + f32(1e-8))
            cos[joint, lane] = x * scale
            sin[joint, lane] = y * scale
            _update_average(state, NUM_JOINT_PAIRS + joint, lane, abs(y))
            _update_average(state, NUM_JOINT_PAIRS + NUM_JOINTS + joint, lane, abs(x))
    for j in range(NUM_JOINT_PAIRS):
        for lane in lanes:
            state.lags[j, lane] = sin[j, lane] * cos[j + 1, lane] - cos[j, lane] * sin[j + 1, lane]
            state.lags[NUM_JOINT_PAIRS + j, lane] = (
                cos[j, lane] * cos[j + 1, lane] + sin[j, lane] * sin[j + 1, lane]
            )
            _update_average(state, j, lane, state.lags[j, lane])
    for j in range(NUM_AVERAGES):
        for lane in lanes:
            current = state.averages[j, lane]
            previous = state.manager_input[j, lane]
            state.manager_input[j, lane] = previous if state.countdown[lane] else current
    for lane in lanes:
        state.countdown[lane] = (state.countdown[lane] or f32(MANAGER_INTERVAL)) - ONE
        state.wave[0, lane], state.phase[lane] = ncap.step_oscillator(
            state.phase[lane], state.period[lane]
        )


@inline_kernel
def _dot(weight: Float32Array, inputs: Float32Array, lane: int) -> f32:
    total = ZERO
    for k in range(len(inputs)):
        total += inputs[k, lane] * weight[k, lane]
    return total


@inline_kernel
def _apply_linear_layer(
    weight: Float32Array,
    bias: Float32Array,
    inputs: Float32Array,
    outputs: Float32Array,
    lanes: range,
) -> None:
    for j in range(len(outputs)):
        for lane in lanes:
            outputs[j, lane] = bias[j, lane] + _dot(weight[j], inputs, lane)


@inline_kernel
def _apply_tanh_layer(
    weight: Float32Array,
    bias: Float32Array,
    inputs: Float32Array,
    outputs: Float32Array,
    lanes: range,
) -> None:
    _apply_linear_layer(weight, bias, inputs, outputs, lanes)
    for j in range(len(outputs)):
        for lane in lanes:
            outputs[j, lane] = portable_math.tanh(outputs[j, lane])


@inline_kernel
def _zero_lesioned_units(lesion_mask: Float32Array, units: Float32Array, lanes: range) -> None:
    for j in range(len(units)):
        for lane in lanes:
            units[j, lane] = ZERO if lesion_mask[j, lane] else units[j, lane]


@kernel
def update_modulation(weights: Struct, state: Struct, num_agents: int) -> None:
    """Run the manager and the encoder of one block, updating its context and next period."""
    lanes = _get_lanes(state, num_agents)
    countdown_at_update = f32(MANAGER_INTERVAL - 1)
    is_manager_due = False
    for lane in lanes:
        is_manager_due |= state.countdown[lane] == countdown_at_update
    if is_manager_due:
        manager = state.manager
        _apply_tanh_layer(
            weights.manager_weight, weights.manager_bias, state.manager_input, manager, lanes
        )
        _zero_lesioned_units(state.silent_manager, manager, lanes)
        _apply_tanh_layer(weights.mode_weight, weights.mode_bias, manager, state.mode, lanes)
        for lane in lanes:
            if state.countdown[lane] == countdown_at_update:
                state.encoder_input[NUM_LAGS, lane] = state.mode[0, lane]
    for j in range(NUM_LAGS):
        for lane in lanes:
            state.encoder_input[j, lane] = state.lags[j, lane]
    _zero_lesioned_units(state.silent_mode, state.encoder_input[NUM_LAGS:], lanes)

    gates = state.input_gates
    hidden_gates = state.hidden_gates
    hidden = state.hidden
    _apply_linear_layer(weights.input_weight, weights.input_bias, state.encoder_input, gates, lanes)
    _apply_linear_layer(weights.hidden_weight, weights.hidden_bias, hidden, hidden_gates, lanes)
    for j in range(2 * HIDDEN_SIZE):
        for lane in lanes:
            gates[j, lane] = portable_math.sigmoid(gates[j, lane] + hidden_gates[j, lane])
    for j in range(HIDDEN_SIZE):
        for lane in lanes:
            reset = gates[j, lane]
            update = gates[HIDDEN_SIZE + j, lane]
            candidate = portable_math.tanh(
                gates[2 * HIDDEN_SIZE + j, lane] + reset * hidden_gates[2 * HIDDEN_SIZE + j, lane]
            )
            hidden[j, lane] = (ONE - update) * candidate + update * hidden[j, lane]
    _zero_lesioned_units(state.silent_hidden, hidden, lanes)

    context = state.context
    _apply_linear_layer(weights.context_weight, weights.context_bias, hidden, context, lanes)
    _zero_lesioned_units(state.silent_context, context, lanes)
    _apply_linear_layer(
        weights.period_weight, weights.period_bias, context, state.period_logit, lanes
    )
    for lane in lanes:
        state.period[lane] = compute_period(state.period_logit[0, lane])


@inline_kernel
def _compute_torques(weights: Struct, state: Struct, is_modulated: bool, num_agents: int) -> None:
    """Run the NCAP circuit of one block, writing `state.torques`."""
    circuit = weights.circuit
    context = state.context
    for joint in range(NUM_JOINTS):
        previous_angles = state.angles[max(joint - 1, 0)]
        for lane in _get_lanes(state, num_agents):
            gain = ONE
            bias = ZERO
            if is_modulated:
                gain = max(ZERO, ONE + _dot(weights.gain_weight[joint], context, lane))
                bias = _dot(weights.bias_weight[joint], context, lane)
            ncap_weights = (circuit[0, lane], circuit[1, lane], circuit[2, lane], circuit[3, lane])
            is_lesioned = (
                state.silent_dorsal[joint, lane] > 0,
                state.silent_ventral[joint, lane] > 0,
            )
            wave = state.wave[0, lane]
            state.torques[joint, lane] = ncap.compute_joint_torque(
                ncap_weights, joint, previous_angles[lane], wave, gain, bias, is_lesioned
            )


@kernel
def _compute_actions(
    weights: Array,
    is_modulated: bool,
    states: Array,
    observations: Float32Array,
    actions: Float32Array,
) -> None:
    """Step every block. `weights` has one struct per block of `states`, or one shared struct."""
    for block, state in enumerate(states):
        block_weights = weights[block % len(weights)]
        start = block * len(state.period)
        num_agents = min(len(state.period), len(actions) - start)
        update_inputs(state, observations[start:])
        update_modulation(block_weights, state, num_agents)
        _compute_torques(block_weights, state, is_modulated, num_agents)
        for lane in range(num_agents):
            for joint in range(NUM_JOINTS):
                actions[start + lane, joint] = state.torques[joint, lane]


@dataclass(frozen=True)
class NmapSettings(LesionSettings):
    neuromodulation: bool = True
    """Whether the context sets each joint's gain and bias, as well as the period."""
    initial_seed: InitialSeed = 0
    """The seed of the initial weights."""
    steering: bool | None = None
    """Whether the change in smell bends the neck. By default it does if the env has a smell."""


class Nmap(ParametricAgent):
    """NCAP with a learned modulator and manager, which choose the gait from proprioception."""

    settings_type = NmapSettings
    observation_parts = layout.OBSERVATION
    action_parts = layout.ACTION
    default_trainer = "ppo"

    @property
    def period(self) -> Any:
        """The oscillator's current period in steps: a float, or for a batch an array by env."""
        periods = self._get_state_field("period")
        return periods.copy() if self.batch_shape.shape else float(periods)

    def units(self) -> dict[str, tuple[int, ...]]:
        return dict(UNIT_SHAPES)

    def internal_state(self) -> dict[str, Quantity]:
        """Return the oscillator, the GRU's state and context, and the manager's last mode."""
        return {
            "period": Quantity(self._get_state_field("period"), "steps"),
            "phase": Quantity(self._get_state_field("phase"), "cycles"),
            "context": Quantity(self._get_state_field("context"), axes=("modulator",)),
            "hidden": Quantity(self._get_state_field("hidden"), axes=("unit",)),
            "mode": Quantity(self._get_state_field("encoder_input")[..., NUM_LAGS]),
        }

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Load `arrays`. If they lack steering weights, use initial ones, which have no effect."""
        if arrays.keys().isdisjoint(klinotaxis.SHAPES):
            arrays = {**klinotaxis.INITIAL_WEIGHTS, **arrays}
        super().restore(arrays)

    def setup_model(self) -> None:
        has_smell = names_in(self.observation_space).get("smell") == klinotaxis.SMELL_SLICE
        if self.settings.steering and not has_smell:
            raise MisfitError(
                "nmap with steering=true needs a 'smell' observation part, which this env lacks"
            )
        self.has_steering = has_smell and self.settings.steering is not False
        self.shapes = WEIGHT_SHAPES
        limit = 1 / math.sqrt(HIDDEN_SIZE)  # as torch initialises a GRU
        rng = create_agent_rng(self.settings.initial_seed)
        self.parameters = rng.uniform(-limit, limit, count_parameters(WEIGHT_SHAPES)).astype(f32)
        weights = unflatten_parameters(self.parameters, WEIGHT_SHAPES)
        weights["circuit"][:] = ncap.INITIAL_WEIGHTS
        for name in ("gain_weight", "bias_weight", "context_bias", "period_bias"):
            weights[name][:] = 0
        weights["period_weight"][:] = (1, -1)  # one modulator lengthens the period, one shortens it
        if self.has_steering:
            self.shapes = WEIGHT_SHAPES | klinotaxis.SHAPES
            self.default_trainer = "cma-es"
            steering_weights = klinotaxis.INITIAL_WEIGHTS.values()
            self.parameters = np.concatenate([self.parameters, *steering_weights])

    def allocate_state(self, num_agents: int) -> None:
        self._block_size = BLOCK_SIZE if num_agents > 2 else 1
        self.states = allocate_states(num_agents, self._block_size)
        self._steering_states = np.zeros((num_agents, klinotaxis.STATE_SIZE), f32)

    def reset_state(self, agent_indices: list[int]) -> None:
        blocks, lanes = np.divmod(np.array(agent_indices, int), self._block_size)
        for name in ("averages", "hidden", "countdown", "phase", *_LESION_SHAPES):
            self.states[name][blocks, ..., lanes] = 0
        self.states["period"][blocks, lanes] = INITIAL_PERIOD
        self._steering_states[agent_indices] = 0

    def apply_lesion(self, agent_indices: list[int]) -> None:
        blocks, lanes = np.divmod(np.array(agent_indices, int), self._block_size)
        for name, mask in self.lesion_masks.items():
            self.states[f"silent_{name}"][blocks, :, lanes] = mask
        self.states["hidden"][self.states["silent_hidden"] > 0] = 0

    def arrange_weights(self) -> None:
        network_rows, steering_rows = np.split(
            self._parameter_rows, [count_parameters(WEIGHT_SHAPES)], axis=1
        )
        blocks = pack_simd_blocks(network_rows, self._block_size)
        self._weights = blocks.ravel().view(make_weights_dtype(self._block_size))
        self._steering_weights = steering_rows.copy()

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(
            self._weights, self.settings.neuromodulation, self.states, observations, actions
        )
        if self.has_steering:
            klinotaxis.apply_steering(
                self._steering_weights, self._steering_states, observations, actions
            )

    def _get_state_field(self, name: str) -> Array:
        """Return the state field `name`, with `batch_shape.shape` as its leading axes."""
        return self._unflatten_batch(
            flatten_simd_blocks(self.states[name], self.batch_shape.num_agents)
        )
