"""The episodes of the being.0 study's conditions. The true bearing is used for analysis only."""

import math
from collections.abc import Callable
from itertools import islice, pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from creaturegym.agents.being0.interior import Interior
from creaturegym.agents.being0.learner import Learner
from creaturegym.agents.cfc_cell import HIDDEN_STATE, step_cell
from creaturegym.agents.factory import make_agent
from creaturegym.benchmarks.evaluation import score_episodes
from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.seeding import create_agent_rng, derive_agent_seed, derive_probe_seed
from creaturegym.envs.being0.config import EPOCH_STEPS
from creaturegym.envs.factory import make_env
from creaturegym.rollouts.runner import compute_measures, iterate_steps, run_episode

Scores = dict[str, Any]

RIDGE_PENALTY = 1e-3
ORACLE_HIDDEN_SIZE = 64


def run_learner_episode(
    seed: int, version: str, env_settings: dict[str, Any], agent_settings: dict[str, Any]
) -> Scores:
    """Score the paper's learner in the env `Being0World-{version}`."""
    env = make_env(f"Being0World-{version}", **env_settings)
    agent = make_agent("builtin:being0", env, **agent_settings)
    return next(score_episodes(env, agent, [seed]))


def run_untrained_episode(seed: int, version: str, may_advance: bool) -> Scores:
    """Score the initial policy on a random interior, with no exploration and no learning."""
    env = make_env(f"Being0World-{version}")
    agent = make_agent("builtin:being0", env, learning=False, exploration=0)
    action_mask = np.array([1, may_advance], np.float32)
    masked_env = gym.wrappers.TransformAction(env, lambda action: action * action_mask, None)
    return compute_measures(env, run_episode(masked_env, agent, seed))


class ReadoutAgent:
    """An agent that applies `policy` to an interior's hidden state, which it keeps in `states`."""

    def __init__(self, interior: Interior, policy: Callable[[Float32Array], ArrayLike]) -> None:
        self._interior = interior
        self._policy = policy
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        self._cell = self._interior.create_cell()
        self.states: list[Float32Array] = []

    def act(self, observation: Float32Array) -> ArrayLike:
        step_cell(self._cell, observation)
        self.states.append(self._cell[HIDDEN_STATE].copy())
        return self._policy(self.states[-1])


def compute_true_gradient(features: Array, weights: Array, next_bearings: Array) -> Array:
    """Compute the gradient of the next step's cos(bearing) in `weights`, up to a positive factor.

    Args:
        features: The readout's inputs, shape (steps, num_features).
        weights: Shape (num_features,). The turn action is `tanh(features @ weights)`.
        next_bearings: The bearing after each step in radians, shape (steps,).
    """
    gradient: Array = (np.sin(next_bearings) * (1 - np.tanh(features @ weights) ** 2)) @ features
    return gradient


def _compute_cosine_similarity(a: Array, b: Array) -> float:
    norm_product = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / norm_product) if norm_product else 0.0


def _append_bias_column(features: Array) -> Array:
    return np.column_stack([features, np.ones(len(features))])


def run_normalization_episode(seed: int, units: int) -> Scores:
    """Run section 4.1: a fixed random readout, normalised by the previous epoch's statistics."""
    env = make_env("Being0World-v1")
    rng = create_agent_rng(derive_agent_seed(seed))
    interior = Interior.draw(units, rng)
    readout = rng.normal(0, 1 / math.sqrt(units), (units, 2))
    # The normalisation is folded into the readout, so each refresh is a change of policy.
    policies = [np.vstack([readout, np.zeros(2)])]
    variances = [1.0]

    def compute_action(state: Float32Array) -> Array:
        if len(agent.states) % EPOCH_STEPS == 1 and len(agent.states) > 1:
            epoch_states = np.array(agent.states[-1 - EPOCH_STEPS : -1], np.float64)
            scaled_readout = readout / np.sqrt(epoch_states.var(axis=0) + 1e-8)[:, None]
            bias = -epoch_states.mean(axis=0) @ scaled_readout
            policies.append(np.vstack([scaled_readout, bias]))
            variances.append(float(epoch_states.var(axis=0).mean()))
        action: Array = np.tanh(state @ policies[-1][:-1] + policies[-1][-1])
        return action

    agent = ReadoutAgent(interior, compute_action)
    trace = run_episode(env, agent, seed)
    features = _append_bias_column(np.array(agent.states))
    cosines = []
    for epoch, (before, after) in enumerate(pairwise(policies)):
        steps = slice(epoch * EPOCH_STEPS, (epoch + 1) * EPOCH_STEPS)
        gradient = compute_true_gradient(features[steps], before[:, 0], trace["bearing"][steps])
        cosines.append(_compute_cosine_similarity(after[:, 0] - before[:, 0], gradient))
    return compute_measures(env, trace) | {"variances": variances, "cosines": cosines}


def run_gradient_episode(seed: int, units: int) -> Scores:
    """Run section 4.2: compare each epoch's change in the turn policy with the true gradient."""
    env = make_env("Being0World-v1")
    agent = make_agent("builtin:being0", env, units=units, charge_gate=False, candidates=1)
    assert isinstance(agent, Learner)
    runners = iterate_steps(env, agent, seed)
    next(runners)  # the reset

    def get_turn_weights() -> Array:
        arrays = agent.arrays()
        return np.asarray(arrays["policy"][0] + arrays["birth_policy"][0], np.float64)

    samples = ((agent.cell[HIDDEN_STATE].copy(), runner.infos["bearing"][0]) for runner in runners)
    before = get_turn_weights()
    cosines = []
    while epoch_samples := list(islice(samples, EPOCH_STEPS)):
        states, bearings = map(np.array, zip(*epoch_samples, strict=True))
        features = _append_bias_column(5 * states / math.sqrt(units))
        gradient = compute_true_gradient(features, before, bearings)
        after = get_turn_weights()
        cosines.append(_compute_cosine_similarity(after - before, gradient))
        before = after
    return {"cosines": cosines}


def run_oracle_episodes(seed: int, units: int) -> Scores:
    """Run section 4.6: regress the ideal turn on the hidden state, then steer by that readout.

    The training data is an episode of random turns. The nonlinear oracle is a network with one
    tanh layer, of which only the output layer is fitted.
    """
    env = make_env("Being0World-v1")
    rng = create_agent_rng(derive_agent_seed(seed))
    interior = Interior.draw(units, rng)
    turns = iter(np.repeat(rng.uniform(-1, 1, 375), 10))
    explorer = ReadoutAgent(interior, lambda _: (next(turns), 0))
    # The bearing after each step belongs to the next step's hidden state.
    bearings = run_episode(env, explorer, seed)["bearing"][:-1]
    states = np.array(explorer.states[1:], np.float64)
    ideal_turns = np.clip(5 * bearings, -1, 1)
    mean = states.mean(axis=0)
    std = states.std(axis=0) + 1e-6
    hidden_weights = rng.normal(0, 1 / math.sqrt(units), (units, ORACLE_HIDDEN_SIZE)) / std[:, None]
    hidden_biases = rng.normal(size=ORACLE_HIDDEN_SIZE) - mean @ hidden_weights

    def measure_steering_error(compute_features: Callable[[Array], Array]) -> float:
        inputs = _append_bias_column(compute_features(states))
        gram_matrix = inputs.T @ inputs + RIDGE_PENALTY * np.eye(inputs.shape[1])
        solution = np.linalg.solve(gram_matrix, inputs.T @ ideal_turns)
        weights = solution[:-1]
        bias = solution[-1]
        oracle = ReadoutAgent(interior, lambda state: (compute_features(state) @ weights + bias, 0))
        trace = run_episode(env, oracle, derive_probe_seed(seed))
        return compute_measures(env, trace)["orientation_error_deg"]

    return {
        "linear_error_deg": measure_steering_error(lambda state: state),
        "nonlinear_error_deg": measure_steering_error(
            lambda state: np.tanh(state @ hidden_weights + hidden_biases)
        ),
    }
