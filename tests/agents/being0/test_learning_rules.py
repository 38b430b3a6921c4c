"""The compiled learners, against reference implementations of their equations in float64 NumPy."""

import os
import re
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from support import run_python

from creaturegym import make_agent
from creaturegym.agents.being0 import kalman
from creaturegym.agents.cfc_cell import HIDDEN_STATE
from creaturegym.core.splitmix import draw_gaussian_pair

# LLVM operations that the ESP32 would not reproduce bit for bit.
NON_PORTABLE_PATTERN = re.compile(
    r"\bdouble\b|\bfdiv\b|\bf(?:add|mul|sub) (?:fast|contract|reassoc)"
    r"|@llvm\.(?:fma|fmuladd|sqrt|exp|log|sin|cos|pow|tanh)\b"
)


def iterate_learner_steps(env, agent, num_steps):
    """Yield each step's observation, hidden state, pair of Gaussian samples and action."""
    observation, _ = env.reset(seed=1)
    rng_state = agent.structs["rng_state"][0].copy()
    for _ in range(num_steps):
        action = agent.act(observation)
        samples = np.array(draw_gaussian_pair(rng_state, 0))
        yield observation.astype(float), agent.cell[HIDDEN_STATE].astype(float), samples, action
        observation, *_ = env.step(action)


def compute_changes(observation, last_observation):
    """Return the changes in reward and in effort between two observations."""
    reward_change = 2 * (observation[5] - last_observation[5])
    effort_change = (observation[10:] ** 2).sum() - (last_observation[10:] ** 2).sum()
    return reward_change, effort_change


class ReferenceKalman:
    """The `kalman` learner in unscaled coordinates.

    The weights are 18 for turning, 18 for driving forward, one for effort and one for drift. The
    last of each 18 is the fast weight.
    """

    def __init__(self, projection):
        constants = SimpleNamespace(**kalman.CONSTANTS)
        self.constants = constants
        self.projection = projection
        turn_stds = [constants.turn_prior] * 17 + [constants.fast_turn_prior]
        forward_stds = [constants.forward_prior] * 17 + [constants.fast_forward_prior]
        prior_stds = [*turn_stds, *forward_stds, 1, constants.fast_drift_prior]
        self.prior_variances = np.square(prior_stds, dtype=float)
        self.decays = np.ones(38)
        self.decays[17] = constants.fast_turn_memory
        self.decays[35] = constants.fast_forward_memory
        self.decays[37] = constants.fast_drift_memory
        self.weights = np.zeros(38)
        self.covariance = np.diag(self.prior_variances)
        self.regressors = np.zeros(38)
        self.target = 0.0
        self.error_variance = 1e-4
        self.meter_variance = 0.0
        self.last_innovation = 0.0
        self.noise = np.zeros(2)
        self.features = None
        self.last_observation = None

    def act(self, step, observation, hidden, samples):
        constants = self.constants
        meter_variance = max(self.meter_variance, 0)
        noise_level = meter_variance / (meter_variance + constants.half_doubt_variance)
        blend = np.array([1 - noise_level, noise_level])
        if step:
            self.update_filter(step, observation, blend)
        self.last_observation = observation
        self.features = np.r_[hidden @ self.projection, 1, 1]

        decay = np.array([constants.turn_noise_memory, blend @ constants.forward_noise_memory])
        self.noise = decay * self.noise + np.sqrt(1 - decay**2) * samples
        turn = blend @ constants.turn_gain * self.weights[:18] @ self.features
        forward = self.weights[18:36] @ self.features / (blend @ constants.full_speed_slope)
        extra_turn_std = constants.newborn_noise * constants.newborn_noise_memory**step
        stds = (blend @ constants.turn_noise + extra_turn_std, blend @ constants.forward_noise)
        return np.clip(np.clip((turn, forward), -1, 1) + stds * self.noise, -1, 1)

    def update_filter(self, step, observation, blend):
        constants = self.constants
        reward_change, effort_change = compute_changes(observation, self.last_observation)
        turn, forward = observation[10:]
        inputs = np.r_[turn * self.features, forward * self.features, effort_change, 1]
        trace_decay = blend @ constants.trace_memory
        self.regressors = trace_decay * self.regressors + inputs
        self.target = trace_decay * self.target + reward_change
        innovation = reward_change - self.weights @ inputs
        error = self.target - self.weights @ self.regressors

        if step > 5:
            sample = -innovation * self.last_innovation
            self.meter_variance += constants.gauge_rate * (sample - self.meter_variance)
        self.last_innovation = innovation
        self.error_variance += constants.error_rate * (error**2 - self.error_variance)

        cross_covariance = self.covariance @ self.regressors
        total_variance = (
            self.regressors @ cross_covariance
            + blend @ constants.caution * self.error_variance
            + constants.error_floor
        )
        self.weights += cross_covariance * error / total_variance
        self.covariance -= np.outer(cross_covariance, cross_covariance) / total_variance

        self.weights *= self.decays
        self.covariance *= np.outer(self.decays, self.decays)
        self.covariance += np.diag(self.prior_variances * (1 - self.decays**2))


@pytest.mark.parametrize("meter_noise", [0, 0.03])
def test_kalman_matches_reference(meter_noise):
    env = gym.make("Being0World-v2", meter_noise=meter_noise)
    agent = make_agent("kalman", env)
    projection = agent.arrays()["projection"]
    assert projection.std() == pytest.approx(5 / np.sqrt(128), rel=0.05)
    reference = ReferenceKalman(projection)
    steps = iterate_learner_steps(env, agent, 600)
    for step, (observation, hidden, samples, action) in enumerate(steps):
        expected = reference.act(step, observation, hidden, samples)
        np.testing.assert_allclose(action, expected, atol=1e-2)
    assert np.sqrt(max(reference.meter_variance, 0)) == pytest.approx(meter_noise, abs=0.01)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"policy_gradient": False},
        {"self_model": False, "exploration": 0.2},
        {"charge_gate": False, "candidates": 1},
        {"standardise": True},
        {"turn_learning_rate": 0.02, "forward_learning_rate": 0.06, "predictor_rate": 0.01},
        {"effort_rate": 0.3, "error_rate": 0.05, "self_model_rate": 0.02},
    ],
)
def test_policy_gradient_learner_matches_reference(world, overrides):
    agent = make_agent("being0", world, **overrides)
    settings = agent.settings
    units = 128
    learning_rates = np.array(
        [overrides.get("turn_learning_rate", 0.05), overrides.get("forward_learning_rate", 0.03)]
    )
    predictor_rate = overrides.get("predictor_rate", 0.002)
    effort_rate = overrides.get("effort_rate", 0.1)
    error_rate = overrides.get("error_rate", 0.2)
    self_model_rate = overrides.get("self_model_rate", 0.002)

    candidates = agent.arrays()["candidates"].reshape(settings.candidates, 2, units + 1)
    num_trial_steps = 20 * len(candidates)
    scores = np.zeros(len(candidates))
    policy = np.zeros((2, units + 1))
    predictor = np.zeros(units + 1)
    effort_weight = 0
    error_variance = 1e-4
    mean = np.zeros(units)
    variance = np.full(units, 0.01)
    last_observation = None
    last_samples = None
    features = None

    steps = iterate_learner_steps(world, agent, 600)
    for step, (observation, hidden, samples, action) in enumerate(steps):
        if step and settings.policy_gradient:
            reward_change, effort_change = compute_changes(observation, last_observation)
            error = reward_change - predictor @ features - effort_weight * effort_change
            predictor += predictor_rate * error * features / (features @ features)
            effort_weight += effort_rate * error * effort_change / (1 + effort_change**2)
            error_variance += max(error_rate, 1 / step) * (error**2 - error_variance)
            advantage = np.clip(error / np.sqrt(error_variance + 1e-12), -3, 3)
            policy += advantage * np.outer(learning_rates * last_samples, features)
        if 0 < step <= num_trial_steps and (step - 1) % 20 >= 10:
            scores[(step - 1) // 20] += observation[5]
        last_observation = observation
        last_samples = samples

        surprise = np.mean((hidden - mean) ** 2 / (variance + 1e-4))
        variance += max(self_model_rate, 1 / (step + 10)) * ((hidden - mean) ** 2 - variance)
        mean += max(self_model_rate, 1 / (step + 1)) * (hidden - mean)
        scaled = (hidden - mean) / np.sqrt(variance + 1e-4) if settings.standardise else 5 * hidden
        features = np.r_[scaled / np.sqrt(units), 1]

        std = settings.exploration
        if settings.self_model:
            std *= np.clip(np.sqrt(surprise), 0.5, 2)
        if settings.charge_gate:
            std *= np.clip((observation[4] - 0.2) / 0.3, 0.3, 1)
        initial_policy = candidates[step // 20 if step < num_trial_steps else scores.argmax()]
        expected = np.clip(np.tanh((policy + initial_policy) @ features) + std * samples, -1, 1)
        np.testing.assert_allclose(action, expected, atol=1e-3)


@pytest.mark.slow
def test_kernels_use_only_portable_operations(tmp_path):
    code = """
import sys, creaturegym, gymnasium as gym
env = gym.make("Being0World-v2")
for name in ("kalman", "being0", "forager", "homing"):
    agent = creaturegym.make_agent(name, env)
    agent.act(env.observation_space.high)
    print(*sys.modules[type(agent).__module__]._compute_actions.inspect_llvm().values())
homing = sys.modules["creaturegym.agents.being0.homing"]
print(*homing._rescale_weights.inspect_llvm().values())
"""
    # Numba cannot inspect code that it loaded from its cache, so the cache starts empty.
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    llvm_ir = run_python(code, env=environment).stdout
    assert "fmul <" in llvm_ir
    assert not set(NON_PORTABLE_PATTERN.findall(llvm_ir))
