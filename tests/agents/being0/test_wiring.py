"""The agents that estimate their wiring, against the env's true wiring."""

import re

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import evaluate, make_agent
from creaturegym.agents.being0 import kalman
from creaturegym.agents.being0.wiring import WIRING_FIELDS, identify_turn_wiring
from creaturegym.layouts import being0 as layout
from creaturegym.trainers.being0 import tuning

FORAGE = "Being0Forage-v0"


def compute_final_charge(env_id, name, num_episodes=20, **settings):
    agent = make_agent(name, gym.make(env_id), **settings)
    return evaluate(env_id, agent, num_episodes, seed=1000)["metrics"]["final_charge"]


def test_turn_wiring_is_identified_from_random_actions():
    vector_env = gym.make_vec(FORAGE, 64)
    rng = np.random.default_rng(0)
    observations, info = vector_env.reset(seed=0)
    states = np.zeros(64, np.dtype(WIRING_FIELDS, align=True))
    decay, max_sweep, margin = np.float32([0.9, 0.05, 0.0003])
    steps_facing_lamp = np.zeros(64)
    for _ in range(80):
        for state, observation in zip(states, observations, strict=True):
            identify_turn_wiring(state, observation, decay, max_sweep, margin)
        steps_facing_lamp += abs(info["bearing"]) < 0.7
        observations, _, _, _, info = vector_env.step(rng.uniform(-1, 1, (64, 2)))
    expected = vector_env.privileged_state()["wiring"].astype(int) & ~layout.FORWARD_REVERSED
    has_faced_lamp = steps_facing_lamp > 10
    assert set(expected[has_faced_lamp]) == {0, 1, 4, 5}
    np.testing.assert_array_equal(states["wiring"][has_faced_lamp], expected[has_faced_lamp])


def test_homing_tracks_wiring_while_traveling():
    vector_env = gym.make_vec(FORAGE, 32)
    agent = make_agent("best", vector_env)
    observations, _ = vector_env.reset(seed=0)
    matches = []
    for _ in range(2500):
        observations, _, _, _, info = vector_env.step(agent.act(observations))
        is_correct = agent._states["wiring"] == vector_env.privileged_state()["wiring"]
        matches.extend(is_correct[info["distance"] > 1])
    assert np.mean(matches) > 0.95


def test_forager_beats_kalman_by_learning():
    assert compute_final_charge(FORAGE, "forager", units=32) > 0.7
    assert compute_final_charge(FORAGE, "kalman", units=32) < 0.6
    assert compute_final_charge(FORAGE, "forager", units=32, shuffle_reward=True) < 0.3


@pytest.mark.parametrize(
    ("env_id", "min_charge"), [("Being0World-v1", 0.685), ("Being0World-v2", 0.82), (FORAGE, 0.85)]
)
def test_best_scores_just_below_oracle(env_id, min_charge):
    oracle_charge = compute_final_charge(env_id, "oracle")
    assert min_charge < compute_final_charge(env_id, "best") < oracle_charge


def test_kalman_lifetime_is_shipped():
    assert compute_final_charge("Being0World-v2", "kalman-lifetime", 5) > 0.78


def test_tuning_starts_at_released_constants_and_bounds_decays():
    assert tuning.apply_shifts(kalman.CONSTANTS, np.zeros(29)) == kalman.CONSTANTS
    shifted = tuning.apply_shifts(kalman.CONSTANTS, np.full(29, 20.0))
    assert all(np.max(shifted[name]) < 1 for name in shifted if name.endswith("memory"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner_name", "overrides"),
    [
        ("kalman", {"full_speed_slope": (1e-3, 1e-3)}),  # the agent barely drives forward
        ("being0", {"exploration": 2.0}),
    ],
)
def test_tuning_recovers_from_bad_constant(monkeypatch, capsys, learner_name, overrides):
    original = tuning.TUNINGS[learner_name]
    degraded = original._replace(start=original.start | overrides)
    monkeypatch.setitem(tuning.TUNINGS, learner_name, degraded)
    monkeypatch.setattr(tuning, "VALIDATION_EPISODES", 8)
    tuning.tune_constants(learner_name, generations=8, population=8, lives=1)
    output = capsys.readouterr().out
    initial_score, final_score = map(float, re.findall(r"0\.\d+", output.splitlines()[0]))
    assert final_score > initial_score + 0.02
    assert re.findall(r'"(\w+)":', output) == list(original.start)
