"""The scores of being.0's agents, and bit-exact agreement between the ways to run an episode."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import evaluate, make_agent
from creaturegym.core.seeding import derive_agent_seed
from creaturegym.rollouts.runner import run_episode
from creaturegym.trainers.being0.fused_episode import get_fused_episode

LEARNERS = ["kalman", "being0", "forager"]


def compute_metrics(env, name, num_episodes=100, **settings):
    agent = make_agent(name, env, **settings)
    return evaluate(env, agent, num_episodes, seed=1000)["metrics"]


def test_kalman_reaches_lamp_and_retains_policy(world):
    metrics = compute_metrics(world, "kalman")
    assert metrics["survived"] >= 0.99
    assert metrics["final_charge"] >= 0.78
    assert metrics["orientation_error_deg"] <= 3
    assert metrics["probe_final_charge"] >= 0.76


def test_policy_gradient_learner_survives(world):
    assert compute_metrics(world, "being0")["survived"] >= 0.85


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("control", [{"learning": False}, {"shuffle_reward": True}])
def test_learner_fails_without_learning_signal(world, name, control):
    assert compute_metrics(world, name, 20, **control)["survived"] <= 0.05


def test_reversed_motors_break_only_fixed_steering():
    env = gym.make("Being0World-v2", reverse_motors_at=0)
    assert compute_metrics(env, "kalman", 20)["probe_final_charge"] > 0.74
    assert compute_metrics(env, "oracle", 2)["final_charge"] > 0.83
    assert compute_metrics(env, "braitenberg", 2)["survived"] == 0


@pytest.mark.parametrize(
    ("version", "name", "expected_charge"),
    [
        ("v2", "oracle", 0.834),
        ("v1", "oracle", 0.690),
        ("v2", "braitenberg", 0.810),
        ("v1", "braitenberg", 0.657),
        ("v2", "random", 0.096),
        ("v2", "still", 0.115),
    ],
)
def test_baseline_scores_match_calibration(version, name, expected_charge):
    tolerance = 0.025 if expected_charge < 0.5 else 0.004
    metrics = compute_metrics(gym.make(f"Being0World-{version}"), name, 20)
    assert metrics["final_charge"] == pytest.approx(expected_charge, abs=tolerance)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(
    ("env_id", "env_settings", "agent_settings"),
    [
        ("Being0World-v2", {}, {}),
        ("Being0World-v2", {"drift": True, "meter_noise": 0.01, "motor_lag": True}, {"units": 45}),
        ("Being0World-v2", {"max_episode_steps": 20_000, "camera": True}, {"units": 32}),
        ("Being0Forage-v0", {}, {"units": 32}),
        ("Being0World-v1", {"max_episode_steps": 20_000}, {"shuffle_reward": True}),
    ],
)
def test_fused_episode_equals_step_loop(name, env_id, env_settings, agent_settings):
    env = gym.make(env_id, **env_settings)
    fused_agent = make_agent(name, env, **agent_settings)
    stepped_agent = make_agent(name, env, **agent_settings)
    assert get_fused_episode(env, fused_agent)
    trace = run_episode(env, fused_agent, 0)

    observation, _ = env.reset(seed=0)
    stepped_agent.reset(seed=derive_agent_seed(0))
    rows = []
    done = False
    while not done:
        observation, reward, terminated, truncated, info = env.step(stepped_agent.act(observation))
        rows.append(info | {"reward": reward})
        done = terminated or truncated
    np.testing.assert_equal(trace, {key: np.array([row[key] for row in rows]) for key in rows[0]})
    np.testing.assert_equal(fused_agent.arrays(), stepped_agent.arrays())


def test_fused_episode_never_bypasses_wrapper_or_subclass(world):
    agent = make_agent("kalman", world)
    wrapped_env = gym.wrappers.TransformReward(world, lambda reward: 1.0)
    assert run_episode(wrapped_env, agent, 0)["reward"].sum() == 3750

    class StillLearner(type(agent)):
        def act(self, observation):
            return np.zeros(2)

    trace = run_episode(world, make_agent(StillLearner, world), 0)
    assert trace["distance"][-1] == pytest.approx(5)


@pytest.mark.parametrize("name", [*LEARNERS, "homing", "random"])
def test_episodes_are_independent_and_copies_continue_identically(world, name):
    agent = make_agent(name, world)
    first_trace = run_episode(world, agent, 0)
    run_episode(world, agent, 1)
    np.testing.assert_equal(run_episode(world, agent, 0), first_trace)

    observations = [world.reset(seed=seed)[0] for seed in range(300)]
    copies = [copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    expected = [agent.act(observation) for observation in observations]
    for agent_copy in copies:
        actual = [agent_copy.act(observation) for observation in observations]
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("name", LEARNERS)
def test_reset_resamples_interior_unless_frozen(world, name):
    agent = make_agent(name, world)
    run_episode(world, agent, 1)
    first_arrays = agent.arrays()
    run_episode(world, agent, 0)
    second_arrays = agent.arrays()
    assert (first_arrays["interior.ff1.weight"] != second_arrays["interior.ff1.weight"]).any()
    agent.freeze()
    run_episode(world, agent, 2)
    np.testing.assert_equal(agent.arrays(), second_arrays)


@pytest.mark.parametrize("name", LEARNERS)
def test_invalid_observation_raises_before_learning(world, name):
    agent = make_agent(name, world)
    observation, _ = world.reset(seed=0)
    observation[5] = np.nan
    with pytest.raises(ValueError, match=r"observation\[5\] is nan"):
        agent.act(observation)
    with pytest.raises(ValueError, match="shape"):
        agent.act(observation[:5])
    assert agent.structs["step_count"] == 0
