"""The paper's learner, which has four mechanisms that can each be disabled.

1. A policy gradient whose advantage is the error of a charge-rate predictor.
2. A self-model: a running Gaussian of the hidden state, whose surprise scales exploration.
3. Exploration gated by charge.
4. Several random initial policies, tried in turn. The one with the highest reward is kept.
"""

from dataclasses import dataclass
from typing import Annotated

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
from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.core.portable_math import (
    HALF,
    ONE,
    TWO,
    ZERO,
    clip,
    f32,
    flush_to_zero,
    reciprocal,
)
from creaturegym.core.settings import within
from creaturegym.layouts import being0 as layout

# Row indices of a learner's `vectors`. A row has one element per unit, and then a bias.
FEATURES, MEAN, VARIANCE, SURPRISES, PREDICTOR = range(5)
# A policy takes two rows: turn, then forward. The agent acts on the sum of the first two policies.
LEARNED_POLICY = 5
INITIAL_POLICY = 7
CANDIDATES = 9  # the first of the candidates for the initial policy, which fill the remaining rows

MIN_VARIANCE = f32(1e-4)
TRIAL_STEPS = 20  # for which each candidate is tried
SCORED_STEPS = 10  # at the end of each trial
CANDIDATE_STD = f32(0.25)

# The settings that the struct holds, in the order in which the firmware reads them.
BOOL_SETTINGS = ("policy_gradient", "self_model", "charge_gate", "standardise")
FLOAT_SETTINGS = (
    "exploration",
    "turn_learning_rate",
    "forward_learning_rate",
    "predictor_rate",
    "effort_rate",
    "error_rate",
    "self_model_rate",
)
STRUCT_DTYPE = np.dtype(
    [
        *COMMON_FIELDS,
        *((name, np.bool_) for name in BOOL_SETTINGS),
        ("age", np.int64),  # the number of learning steps, over all of this agent's episodes
        ("noise", f32, (layout.ACTION_SIZE,)),
        *((name, f32) for name in FLOAT_SETTINGS),
        ("effort_weight", f32),
        ("error_variance", f32),
        ("trial_score", f32),
        ("best_score", f32),
    ],
    align=True,
)
_Rate = Annotated[float, within(0, 1)]


@dataclass(frozen=True)
class PolicyGradientSettings(LearnerSettings):
    policy_gradient: bool = True
    """Whether the policy is updated with the error of a predictor of the charge rate."""
    self_model: bool = True
    """Whether the surprise of the interior's state scales the exploration noise."""
    charge_gate: bool = True
    """Whether a low charge reduces the exploration noise."""
    candidates: Annotated[int, within(1, 256)] = 4
    """The number of random initial policies to try, for 20 steps each."""
    exploration: Annotated[float, within(0, 10)] = 0.6
    """The standard deviation of the action noise."""
    standardise: bool = False
    """Whether the features are the self-model's z-scores of the state, unlike in the paper."""
    # The paper gives no rates. These were chosen by trial, and this search finds none much better:
    #   python -m creaturegym.trainers.being0.tuning being0 --generations 30 --population 12
    turn_learning_rate: _Rate = 0.05
    """The policy gradient's learning rate for the turn action."""
    forward_learning_rate: _Rate = 0.03
    """The policy gradient's learning rate for the forward action."""
    predictor_rate: _Rate = 0.002
    """The fraction of its error that the predictor of the charge rate corrects in one step."""
    effort_rate: _Rate = 0.1
    """The same fraction, for the predictor's estimate of the motor cost."""
    error_rate: _Rate = 0.2
    """The newest error's weight in the running variance by which errors are scaled."""
    self_model_rate: _Rate = 0.002
    """The newest state's weight in the self-model's running means and variances."""


@inline_kernel
def _compute_averaging_rate(num_samples: int, min_rate: f32) -> f32:
    """Return the rate of an average that is arithmetic at first, and exponential later."""
    return max(min_rate, reciprocal(f32(num_samples)))


@inline_kernel
def _update_policy(state: Struct, vectors: Float32Array, feedback: Feedback) -> None:
    """Update the predictor, and move the policy along the last noise times the advantage."""
    features = vectors[FEATURES]
    predictor = vectors[PREDICTOR]
    effort = feedback.effort_change
    error = flush_to_zero(
        feedback.reward_change
        - portable_math.dot(predictor, features)
        - state.effort_weight * effort
    )
    step_size = state.predictor_rate * error * reciprocal(portable_math.dot(features, features))
    for j in range(len(features)):
        predictor[j] += step_size * features[j]
    state.effort_weight += state.effort_rate * error * effort * reciprocal(ONE + effort * effort)

    rate = _compute_averaging_rate(state.age + 1, state.error_rate)
    delta = rate * (error * error - state.error_variance)
    state.error_variance = flush_to_zero(state.error_variance + delta)
    normalized_error = error * portable_math.inverse_sqrt(state.error_variance + f32(1e-12))
    advantage = clip(normalized_error, f32(-3), f32(3))
    learning_rates = (state.turn_learning_rate, state.forward_learning_rate)
    for action_index in range(layout.ACTION_SIZE):
        policy = vectors[LEARNED_POLICY + action_index]
        step_size = learning_rates[action_index] * advantage * state.noise[action_index]
        for j in range(len(features)):
            policy[j] += step_size * features[j]


@inline_kernel
def _get_active_candidate_row(state: Struct, vectors: Float32Array) -> int:
    """Return the first row of the candidate on trial, or `INITIAL_POLICY` if there is none."""
    row: int = CANDIDATES + layout.ACTION_SIZE * (state.age // TRIAL_STEPS)
    return row if state.learning and CANDIDATES <= row < len(vectors) else INITIAL_POLICY


@inline_kernel
def _score_candidate(state: Struct, vectors: Float32Array) -> None:
    """Add the reward to the trial's score. At its end, keep the candidate if it is the best."""
    row = _get_active_candidate_row(state, vectors)
    elapsed_steps = state.age % TRIAL_STEPS + 1
    if row == INITIAL_POLICY or elapsed_steps <= TRIAL_STEPS - SCORED_STEPS:
        return
    state.trial_score += state.reward
    if elapsed_steps == TRIAL_STEPS:
        if row == CANDIDATES or state.trial_score > state.best_score:
            state.best_score = state.trial_score
            for offset in range(layout.ACTION_SIZE):
                portable_math.copy(vectors[row + offset], vectors[INITIAL_POLICY + offset])
        state.trial_score = ZERO


@inline_kernel
def _update_self_model(state: Struct, vectors: Float32Array, hidden: Float32Array) -> f32:
    """Update the running Gaussian of `hidden`. Return the surprise: the mean squared z-score."""
    mean = vectors[MEAN]
    variance = vectors[VARIANCE]
    surprises = vectors[SURPRISES]
    min_rate = state.self_model_rate
    mean_rate = _compute_averaging_rate(state.age + 1, min_rate) if state.learning else ZERO
    variance_rate = _compute_averaging_rate(state.age + 10, min_rate) if state.learning else ZERO
    for j in range(len(hidden)):
        deviation = flush_to_zero(hidden[j] - mean[j])
        surprises[j] = deviation * deviation * reciprocal(variance[j] + MIN_VARIANCE)
        mean[j] += mean_rate * deviation
        variance[j] = flush_to_zero(
            variance[j] + variance_rate * (deviation * deviation - variance[j])
        )
    total = ZERO
    for j in range(len(hidden)):
        total += surprises[j]
    return total * reciprocal(f32(len(hidden)))


@inline_kernel
def _extract_features(state: Struct, vectors: Float32Array, hidden: Float32Array) -> None:
    features = vectors[FEATURES]
    mean = vectors[MEAN]
    variance = vectors[VARIANCE]
    scale = portable_math.inverse_sqrt(f32(len(hidden)))
    if state.standardise:
        for j in range(len(hidden)):
            inverse_std = portable_math.inverse_sqrt(variance[j] + MIN_VARIANCE)
            features[j] = scale * (hidden[j] - mean[j]) * inverse_std
    else:
        for j in range(len(hidden)):
            features[j] = f32(5) * scale * hidden[j]


@inline_kernel
def _sample_action(state: Struct, vectors: Float32Array, std: f32, action: Float32Array) -> None:
    """Write to `action` the policy's output plus Gaussian noise with standard deviation `std`."""
    features = vectors[FEATURES]
    candidate_row = _get_active_candidate_row(state, vectors)
    turn_sample, forward_sample = splitmix.draw_gaussian_pair(state.rng_state, 0)
    state.noise[layout.TURN] = turn_sample
    state.noise[layout.FORWARD] = forward_sample
    for action_index in range(layout.ACTION_SIZE):
        learned_weights = vectors[LEARNED_POLICY + action_index]
        initial_weights = vectors[candidate_row + action_index]
        preactivation = ZERO
        for j in range(len(features)):
            preactivation += (learned_weights[j] + initial_weights[j]) * features[j]
        mean_action = portable_math.tanh(preactivation)
        action[action_index] = clip(mean_action + std * state.noise[action_index], -ONE, ONE)


@kernel
def compute_action(
    cell: Cell, learner_state: LearnerState, observation: Float32Array, action: Float32Array
) -> None:
    """Run one step: learn from the effect of the last action, then write the next to `action`."""
    structs, vectors, reward_history = learner_state
    state = structs[0]
    if state.learning:
        feedback = compute_feedback(state, reward_history, observation)
        if state.step_count > 0:
            if state.policy_gradient:
                _update_policy(state, vectors, feedback)
            _score_candidate(state, vectors)
            state.age += 1

    step_cell(cell, observation)
    surprise = _update_self_model(state, vectors, cell[HIDDEN_STATE])
    _extract_features(state, vectors, cell[HIDDEN_STATE])
    std = state.exploration
    if state.self_model:
        std *= clip(portable_math.sqrt(surprise), HALF, TWO)
    if state.charge_gate:
        std *= clip((observation[layout.CHARGE] - f32(0.2)) * f32(1 / 0.3), f32(0.3), ONE)
    _sample_action(state, vectors, std, action)
    state.step_count += 1


@kernel
def _compute_actions(
    batch_state: BatchState, observations: Float32Array, actions: Float32Array
) -> None:
    for agent_index in range(len(actions)):
        cell, learner_state = get_agent_state(batch_state, agent_index)
        compute_action(cell, learner_state, observations[agent_index], actions[agent_index])


class PolicyGradientLearner(Learner):
    """Learns within one episode, by the paper's policy gradient on metabolic prediction error."""

    settings_type = PolicyGradientSettings

    def create_initial_state(self, rng_state: Array) -> tuple[Array, Float32Array]:
        struct = np.zeros(1, STRUCT_DTYPE)
        for name in (*BOOL_SETTINGS, *FLOAT_SETTINGS):
            struct[name] = getattr(self.settings, name)
        struct["error_variance"] = 1e-4

        num_candidates = self.settings.candidates
        num_rows = CANDIDATES + layout.ACTION_SIZE * num_candidates
        vectors = np.zeros((num_rows, self.settings.units + 1), f32)
        vectors[FEATURES, -1] = 1
        vectors[VARIANCE] = 0.01
        candidates = vectors[CANDIDATES:].reshape(num_candidates, layout.ACTION_SIZE, -1)
        splitmix.fill_gaussian(rng_state, CANDIDATE_STD, candidates.ravel())
        candidates[:, :, -1] = 0  # no initial bias to turn or to drive forward
        vectors[INITIAL_POLICY:CANDIDATES] = candidates[0]
        return struct, vectors

    def get_learned_views(self, struct: Array, vectors: Float32Array) -> dict[str, Array]:
        scalar_names = ("age", "effort_weight", "error_variance", "trial_score", "best_score")
        return {name: struct[name] for name in scalar_names} | {
            "self_mean": vectors[MEAN, :-1],
            "self_variance": vectors[VARIANCE, :-1],
            "predictor": vectors[PREDICTOR],
            "policy": vectors[LEARNED_POLICY:INITIAL_POLICY],
            "birth_policy": vectors[INITIAL_POLICY:CANDIDATES],
            "candidates": vectors[CANDIDATES:],
        }

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(self._batch_state, observations, actions)
