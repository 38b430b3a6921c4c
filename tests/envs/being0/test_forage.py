"""The jumping lamp and the changing wiring, inferred from the creature's motion."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from scipy import stats

import creaturegym
from creaturegym.rollouts.runner import run_episodes

ENV_ID = "Being0Forage-v0"
# For each wiring index, the matrix that maps the two commands to (turn, forward).
WIRING_MATRICES = np.array(
    [
        np.diag([turn, forward]) @ swap
        for swap, forward, turn in itertools.product([np.eye(2), np.eye(2)[::-1]], [1, -1], [1, -1])
    ]
)


def get_lamp_position(info):
    """Return the lamp's position in the creature's frame, as a complex number."""
    return info["distance"] * np.exp(1j * info["bearing"])


@pytest.mark.parametrize(
    ("env_id", "options"),
    [(ENV_ID, {"lamp_jumps": False}), ("Being0World-v1", {"rewire": True, "motor_lag": True})],
)
def test_actions_pass_through_resampled_wiring(env_id, options):
    envs = gym.make_vec(env_id, 200, **options)
    rng = np.random.default_rng(0)
    _, info = envs.reset(seed=0)
    wirings = []
    for _ in range(2300):
        wirings.append(envs.privileged_state()["wiring"].astype(int))
        lamp_position = get_lamp_position(info)
        # Facing the lamp keeps them alive, and the noise reveals the wiring.
        motor_targets = np.c_[info["bearing"], np.zeros(200)] + rng.normal(0, 0.3, (200, 2))
        commands = np.einsum("nij,ni->nj", WIRING_MATRICES[wirings[-1]], motor_targets.clip(-1, 1))
        observations, _, _, _, info = envs.step(commands)
        if "motor_lag" not in options:
            np.testing.assert_allclose(observations[:, 10:], commands, atol=1e-7)
        turn, forward = np.einsum("nij,nj->in", WIRING_MATRICES[wirings[-1]], observations[:, 10:])
        expected = lamp_position * np.exp(-0.1j * turn) - 0.003 * forward
        np.testing.assert_allclose(get_lamp_position(info), expected, atol=1e-6)
    assert stats.chisquare(np.bincount(wirings[0], minlength=8)).pvalue > 0.01
    rewiring_steps, _ = np.nonzero(np.diff(wirings, axis=0))
    assert stats.binomtest(len(rewiring_steps), 200, 7 / 8).pvalue > 0.01
    assert 1200 <= rewiring_steps.min() + 1 <= rewiring_steps.max() + 1 <= 2200
    assert stats.kstest(rewiring_steps + 1, "uniform", (1200, 1000)).pvalue > 0.01


def test_lamp_jumps_have_uniform_interval_and_direction():
    env = gym.make(ENV_ID)
    intervals = []
    bearings = []
    for trace in run_episodes(env, creaturegym.make_agent("still", env), range(600)):
        np.testing.assert_allclose(trace["distance"], 2.5)
        jump_steps = np.flatnonzero(np.diff(trace["bearing"])) + 1
        intervals += list(np.diff([-1, *jump_steps])[:2])
        bearings += list(trace["bearing"][[0, *jump_steps[:2]]])
    assert 800 <= min(intervals) <= max(intervals) <= 1400
    assert stats.kstest(intervals, "uniform", (800, 600)).pvalue > 0.01
    assert stats.kstest(bearings, "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01


@pytest.mark.parametrize(("env_id", "num_envs"), [(ENV_ID, 9), ("Being0Glow-v0", 2)])
def test_vector_env_matches_single_envs_with_jumps(env_id, num_envs):
    options = {"rewire": True, "lamp_jumps": True, "drift": True}
    native = gym.make_vec(env_id, num_envs, **options)
    sync = gym.make_vec(env_id, num_envs, "sync", **options)
    assert data_equivalence(native.reset(seed=0), sync.reset(seed=0), exact=True)
    native.action_space.seed(0)
    for _ in range(2300):
        actions = native.action_space.sample()
        assert data_equivalence(native.step(actions), sync.step(actions), exact=True)


def test_group_has_one_lamp_and_separate_wirings():
    env = gym.make("Being0Glow-v0", creatures=12, rewire=True, lamp_jumps=True)
    env.reset(seed=0)
    state = env.unwrapped.states[0]
    lamp_positions = set()
    assert len(set(state["wiring"][:12])) > 3
    for _ in range(1500):
        env.step(np.zeros((12, 2)))
        (lamp,) = set(state["lamp_x"][:12] + 1j * state["lamp_y"][:12])
        lamp_positions.add(lamp)
    assert len(lamp_positions) == 2
    assert state["distance"][0] == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("name", "options", "low", "high"),
    [
        ("oracle", {}, 0.88, 0.96),
        ("braitenberg", {}, 0, 0.3),
        ("braitenberg", {"rewire": False}, 0.85, 0.95),
    ],
)
def test_rewiring_defeats_fixed_reflex(name, options, low, high):
    scores = creaturegym.evaluate(gym.make(ENV_ID, **options), name, 30, seed=1000)["metrics"]
    assert low < scores["final_charge"] < high
