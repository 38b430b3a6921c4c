"""A learner that predicts how each action changes its charge rate, and follows that gradient.

A Kalman filter fits the linear predictor. Its weights start at zero, so the agent has no prior on
which way to turn, or on whether to move at all. Each regressor is scaled by its weight's prior
standard deviation, so that all weights and covariances are of order one and float32 suffices.

The agent also estimates the noise of its power meter. The noisier the meter, the longer it smooths
its inputs, and the larger and slower its exploration noise.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from creaturegym.agents.being0.learner import (
    BatchState,
    Learner,
    LearnerSettings,
    LearnerState,
    get_agent_state,
)
from creaturegym.agents.being0.metabolism import COMMON_FIELDS, Feedback, compute_feedback
from creaturegym.agents.cfc_cell import HIDDEN_STATE, Cell, step_cell
from creaturegym.core import portable_math, splitmix
from creaturegym.core.arrays import Array, Float32Array, allocate_aligned_zeros
from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.core.portable_math import ONE, ZERO, clip, f32, flush_to_zero
from creaturegym.layouts import being0 as layout

NUM_PROJECTIONS = 16
NUM_FEATURES = NUM_PROJECTIONS + 1  # a frozen random projection of the hidden state, and a constant

# Indices into the weight vector. The three fast weights decay toward zero and absorb transient
# effects, so that the slow ones keep the lasting map from observations to actions.
TURN = 0
FORWARD = NUM_FEATURES
EFFORT = 2 * NUM_FEATURES
FAST_TURN = EFFORT + 1
FAST_FORWARD = EFFORT + 2
FAST_DRIFT = EFFORT + 3
NUM_SLOW_WEIGHTS = EFFORT + 1
NUM_WEIGHTS = EFFORT + 4

Constants = Mapping[str, float | tuple[float, float]]
# Each learner's struct holds a copy of these, so that they can be tuned. A pair gives the values
# for a noiseless meter and a noisy one, and a "memory" is a decay factor per step. They came from a
# CMA-ES search on clean, noisy, lagging and paired episodes, whose script was not kept, so no
# command reproduces them. Released scores and the firmware depend on these values. This command
# continues the search from them, and prints the improvement:
#   python -m creaturegym.trainers.being0.tuning kalman
CONSTANTS: Constants = {
    "turn_prior": 0.0163,
    "fast_turn_prior": 0.00945,
    "forward_prior": 3.46e-05,
    "fast_forward_prior": 0.000617,
    "fast_turn_memory": 0.942,
    "fast_forward_memory": 0.995,
    "fast_drift_prior": 0.000152,
    "fast_drift_memory": 0.998,
    "error_rate": 0.168,
    "error_floor": 1.35e-05,
    "gauge_rate": 0.008,
    "half_doubt_variance": 1.86e-05,
    "newborn_noise": 1.33,
    "newborn_noise_memory": 0.987,
    "turn_noise_memory": 0.965,
    "trace_memory": (0.566, 0.993),
    "caution": (1, 4.14),
    "turn_gain": (111, 93.7),
    "full_speed_slope": (3.72e-07, 4.13e-06),
    "turn_noise": (0.00825, 0.117),
    "forward_noise": (0.0242, 0.211),
    "forward_noise_memory": (0.92, 0.994),
}
WARMUP_STEPS = 5  # until the motor cost is learned, innovations do not measure the meter's noise

STRUCT_FIELDS: list[Any] = [
    ("covariance", f32, (NUM_WEIGHTS, NUM_WEIGHTS)),
    ("weights", f32, (NUM_WEIGHTS,)),
    ("regressors", f32, (NUM_WEIGHTS,)),
    ("gain", f32, (NUM_WEIGHTS,)),
    ("features", f32, (NUM_FEATURES,)),
    ("target", f32),
    ("error_variance", f32),
    ("meter_variance", f32),
    ("last_innovation", f32),
    ("turn_noise", f32),
    ("forward_noise", f32),
    ("extra_turn_std", f32),  # starts at the constant "newborn_noise", and decays
    *COMMON_FIELDS,
]


@inline_kernel
def _compute_noise_level(state: Struct) -> f32:
    """Return the meter's noise level, from 0 for a noiseless meter toward 1 for a noisy one."""
    variance = max(ZERO, state.meter_variance)
    return variance * portable_math.reciprocal(variance + state.constants.half_doubt_variance)


@inline_kernel
def _lerp(endpoints: Float32Array, noise_level: f32) -> f32:
    value: f32 = endpoints[0] + (endpoints[1] - endpoints[0]) * noise_level
    return value


@inline_kernel
def _compute_error(state: Struct) -> f32:
    return flush_to_zero(state.target - portable_math.dot(state.weights, state.regressors))


@inline_kernel
def _decay_traces(state: Struct, decay: f32) -> None:
    """Decay the regressors and the target equally, which keeps their relation and filters noise."""
    for i in range(NUM_WEIGHTS):
        state.regressors[i] = flush_to_zero(decay * state.regressors[i])
    state.target = flush_to_zero(decay * state.target)


@inline_kernel
def _accumulate_traces(state: Struct, feedback: Feedback) -> None:
    """Add one step's `feedback` to the regressors and the target."""
    constants = state.constants
    regressors = state.regressors
    turn = constants.turn_prior * feedback.turn
    forward = constants.forward_prior * feedback.forward
    for i in range(NUM_FEATURES):
        regressors[TURN + i] += turn * state.features[i]
        regressors[FORWARD + i] += forward * state.features[i]
    regressors[EFFORT] += feedback.effort_change
    regressors[FAST_TURN] += constants.fast_turn_prior * feedback.turn
    regressors[FAST_FORWARD] += constants.fast_forward_prior * feedback.forward
    regressors[FAST_DRIFT] += constants.fast_drift_prior
    state.target += feedback.reward_change


@inline_kernel
def _update_meter_variance(state: Struct, innovation: f32) -> None:
    """Estimate the meter's variance as the negated lag-1 autocovariance of the innovations.

    One reading's noise enters two successive reward changes with opposite signs.
    """
    if state.step_count > WARMUP_STEPS:
        sample = -innovation * state.last_innovation
        delta = state.constants.gauge_rate * (sample - state.meter_variance)
        state.meter_variance = flush_to_zero(state.meter_variance + delta)
    state.last_innovation = innovation


@inline_kernel
def _apply_measurement_update(state: Struct, error: f32, noise_level: f32) -> None:
    """Update the weights and their covariance with the prediction `error`."""
    constants = state.constants
    regressors = state.regressors
    gain = state.gain
    delta = constants.error_rate * (error * error - state.error_variance)
    state.error_variance = flush_to_zero(state.error_variance + delta)
    for i in range(NUM_WEIGHTS):
        gain[i] = ZERO
    portable_math.accumulate_matvec(state.covariance, regressors, gain)
    measurement_variance = (
        _lerp(constants.caution, noise_level) * state.error_variance + constants.error_floor
    )
    prediction_variance = max(ZERO, portable_math.dot(regressors, gain))
    scale = portable_math.inverse_sqrt(prediction_variance + measurement_variance)
    for i in range(NUM_WEIGHTS):
        gain[i] = flush_to_zero(gain[i] * scale)
        state.weights[i] += gain[i] * (error * scale)
    for i in range(NUM_WEIGHTS):
        row = state.covariance[i]
        row_gain = gain[i]
        for j in range(NUM_WEIGHTS):
            row[j] = flush_to_zero(row[j] - row_gain * gain[j])


@inline_kernel
def _decay_weight(state: Struct, index: int, decay: f32) -> None:
    """Decay one weight, and its covariances, toward the prior."""
    covariance = state.covariance
    state.weights[index] = flush_to_zero(decay * state.weights[index])
    variance = decay * decay * covariance[index, index] + (ONE - decay * decay)
    for j in range(NUM_WEIGHTS):
        decayed = decay * covariance[index, j]
        covariance[index, j] = decayed
        covariance[j, index] = decayed
    covariance[index, index] = variance


@inline_kernel
def _step_ar1_noise(noise: f32, decay: f32, gaussian: f32) -> f32:
    """Return the next value of a first-order autoregressive process with unit variance."""
    return decay * noise + portable_math.sqrt(ONE - decay * decay) * gaussian


@inline_kernel
def _sample_action(state: Struct, noise_level: f32, action: Float32Array) -> None:
    """Write to `action` the scaled gradient of the predicted reward, plus exploration noise."""
    constants = state.constants
    weights = state.weights
    features = state.features
    turn_gradient = constants.turn_prior * portable_math.dot(features, weights[TURN:])
    forward_gradient = constants.forward_prior * portable_math.dot(features, weights[FORWARD:])
    if state.learning:
        turn_gradient += constants.fast_turn_prior * weights[FAST_TURN]
        forward_gradient += constants.fast_forward_prior * weights[FAST_FORWARD]

    turn_sample, forward_sample = splitmix.draw_gaussian_pair(state.rng_state, 0)
    state.turn_noise = _step_ar1_noise(state.turn_noise, constants.turn_noise_memory, turn_sample)
    forward_decay = _lerp(constants.forward_noise_memory, noise_level)
    state.forward_noise = _step_ar1_noise(state.forward_noise, forward_decay, forward_sample)
    turn_std = _lerp(constants.turn_noise, noise_level) + state.extra_turn_std
    forward_std = _lerp(constants.forward_noise, noise_level)
    turn_noise = turn_std * state.turn_noise
    forward_noise = forward_std * state.forward_noise
    state.extra_turn_std = flush_to_zero(constants.newborn_noise_memory * state.extra_turn_std)

    turn_gain = _lerp(constants.turn_gain, noise_level)
    forward_gain = portable_math.reciprocal(_lerp(constants.full_speed_slope, noise_level))
    turn = clip(turn_gain * turn_gradient, -ONE, ONE)
    forward = clip(forward_gain * forward_gradient, -ONE, ONE)
    action[layout.TURN] = clip(turn + turn_noise, -ONE, ONE)
    action[layout.FORWARD] = clip(forward + forward_noise, -ONE, ONE)


@kernel
def compute_action(
    cell: Cell, learner_state: LearnerState, observation: Float32Array, action: Float32Array
) -> None:
    """Run one step: learn from the effect of the last action, then write the next to `action`."""
    structs, projection_matrix, reward_history = learner_state
    state = structs[0]
    constants = state.constants
    noise_level = _compute_noise_level(state)
    if state.learning:
        feedback = compute_feedback(state, reward_history, observation)
        if state.step_count > 0:
            _decay_traces(state, _lerp(constants.trace_memory, noise_level))
            previous_error = _compute_error(state)
            _accumulate_traces(state, feedback)
            error = _compute_error(state)
            _update_meter_variance(state, flush_to_zero(error - previous_error))
            _apply_measurement_update(state, error, noise_level)
            _decay_weight(state, FAST_TURN, constants.fast_turn_memory)
            _decay_weight(state, FAST_FORWARD, constants.fast_forward_memory)
            _decay_weight(state, FAST_DRIFT, constants.fast_drift_memory)

    step_cell(cell, observation)
    projections = state.features[:NUM_PROJECTIONS]
    for i in range(NUM_PROJECTIONS):
        projections[i] = ZERO
    portable_math.accumulate_matvec(projection_matrix, cell[HIDDEN_STATE], projections)
    _sample_action(state, noise_level, action)
    state.step_count += 1


@kernel
def _compute_actions(
    batch_state: BatchState, observations: Float32Array, actions: Float32Array
) -> None:
    for agent_index in range(len(actions)):
        cell, learner_state = get_agent_state(batch_state, agent_index)
        compute_action(cell, learner_state, observations[agent_index], actions[agent_index])


def _create_struct(constants: Constants, fields: Sequence[Any]) -> Array:
    """Return an initialised struct array of shape (1,), with `fields` and a copy of `constants`."""
    constant_fields = [(name, f32, np.shape(value)) for name, value in constants.items()]
    dtype = np.dtype([*fields, ("constants", constant_fields)], align=True)
    struct = allocate_aligned_zeros(1, dtype=dtype)
    struct["constants"] = tuple(constants.values())
    struct["covariance"] = np.eye(NUM_WEIGHTS)
    struct["features"][0, NUM_PROJECTIONS] = 1
    struct["error_variance"] = 1e-4
    struct["extra_turn_std"] = constants["newborn_noise"]
    return struct


class Kalman(Learner):
    """Learns within one episode, with a Kalman filter on its own charge rate."""

    settings_type = LearnerSettings
    constants = CONSTANTS
    struct_fields = STRUCT_FIELDS

    def create_initial_state(self, rng_state: Array) -> tuple[Array, Float32Array]:
        projection_matrix = allocate_aligned_zeros(self.settings.units, NUM_PROJECTIONS)
        std = f32(5 / math.sqrt(self.settings.units))
        splitmix.fill_gaussian(rng_state, std, projection_matrix.ravel())
        return _create_struct(self.constants, self.struct_fields), projection_matrix

    def get_learned_views(self, struct: Array, vectors: Float32Array) -> dict[str, Array]:
        return {
            "projection": vectors,
            "weights": struct["weights"][0, :NUM_SLOW_WEIGHTS],
            "covariance": struct["covariance"][0, :NUM_SLOW_WEIGHTS, :NUM_SLOW_WEIGHTS],
            "error_variance": struct["error_variance"],
            "meter_variance": struct["meter_variance"],
        }

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(self._batch_state, observations, actions)
