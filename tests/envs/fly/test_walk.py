"""The walk task on the paper's body, and the gait metrics."""

import gc

import flygym
import gymnasium as gym
import mujoco
import numpy as np
import psutil
import pytest

from creaturegym import evaluate, make_agent
from creaturegym.envs.fly.compose import FLY_NAME, build_paper_world
from creaturegym.envs.fly.gait_metrics import get_footfalls, measure_gait
from creaturegym.rollouts.runner import run_episode


def test_paper_body_dimensions(fly):
    model = fly.unwrapped.body.model
    assert (model.mujoco.nv, model.mujoco.nu, model.substeps) == (132, 42, 40)
    assert fly.reset(seed=0)[0][90] == pytest.approx(1.092, abs=1e-3)
    assert fly.spec.max_episode_steps == 750


def test_paper_body_matches_flygym_simulation():
    env = gym.make("FlyWalk-v0", reset_noise=0)
    simulation = flygym.Simulation(build_paper_world())
    env.reset()
    simulation.warmup(0.05)
    body = simulation.world.fly_lookup[FLY_NAME]
    position = flygym.compose.ActuatorType.POSITION
    driven = [
        body.get_jointdofs_order().index(j) for j in body.get_actuated_jointdofs_order(position)
    ]
    walker = make_agent("best", env)
    reference_data = mujoco.MjData(simulation.mj_model)
    contacts = set()
    for _ in range(60):
        action = walker.act(None)
        observation, _, _, _, info = env.step(action)
        simulation.set_actuator_inputs(FLY_NAME, position, 3.14 * action.astype(float))
        for _ in range(40):
            simulation.step()
        np.testing.assert_array_equal(env.unwrapped.body.data.qpos, simulation.mj_data.qpos)

        joints = [simulation.get_joint_angles(FLY_NAME), simulation.get_joint_velocities(FLY_NAME)]
        np.testing.assert_array_equal(observation[:84], np.float32(joints)[:, driven].ravel())
        mujoco.mj_copyData(reference_data, simulation.mj_model, simulation.mj_data)
        mujoco.mj_forward(simulation.mj_model, reference_data)
        thorax = reference_data.body(f"{FLY_NAME}/c_thorax")
        assert [info["x_position"], info["y_position"]] == thorax.xpos[:2].tolist()
        assert info["uprightness"] == pytest.approx(thorax.xmat[8])
        np.testing.assert_array_equal(env.unwrapped.body.data.xpos, reference_data.xpos)
        np.testing.assert_array_equal(observation[84:90], reference_data.sensordata[::16] > 0)
        contacts.add(info["legs_down"])
    assert len(contacts) > 2


def test_reset_positions_match_noisy_joints(fly):
    first, second = (fly.reset(seed=seed)[0][:42] for seed in (0, 1))
    assert 0.01 < abs(first - second).max() <= 0.02
    body = fly.unwrapped.body
    reference_data = mujoco.MjData(body.model.mujoco)
    reference_data.qpos = body.data.qpos
    mujoco.mj_forward(body.model.mujoco, reference_data)
    np.testing.assert_array_equal(body.data.xpos, reference_data.xpos)


def test_rewards_sum_to_distance_minus_sag_penalty(fly):
    observation, initial_info = fly.reset(seed=0)
    total = 0
    sagging_steps = 0
    for _ in range(100):
        observation, reward, _, _, info = fly.step(-np.ones(42))
        total += reward
        sagging_steps += observation[90] < 1.0924 / 2
    assert 0 < sagging_steps < 100
    assert total == pytest.approx(
        info["x_position"] - initial_info["x_position"] - 0.05 * sagging_steps
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "actions",
    [[1], [-1], [1, -1], [1] * 8 + [-1] * 8, np.random.default_rng(0).choice([-1, 1], (5, 42))],
    ids=["up", "down", "alternating", "slowly alternating", "scrambled"],
)
def test_extreme_actions_keep_physics_stable(fly, actions):
    _, before = fly.reset(seed=0)
    for step in range(750):
        *_, terminated, _, info = fly.step(actions[step % len(actions)] * np.ones(42))
        assert not terminated
        assert all(abs(info[key] - before[key]) < 2 for key in ("x_position", "y_position"))
        before = info


def test_divergence_terminates_without_side_effects(fly, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = fly.reset(seed=0), fly.step(np.zeros(42))
    *_, before = fly.step(np.zeros(42))
    fly.unwrapped.body.data.qfrc_applied[0] = 1e30
    for _ in range(2):
        observation, reward, terminated, _, info = fly.step(np.zeros(42))
        assert (reward, terminated, info) == (0, True, before | {"blew_up": True})
        assert observation in fly.observation_space
    assert not list(tmp_path.iterdir())
    np.testing.assert_equal((fly.reset(seed=0), fly.step(np.zeros(42))), expected)


def test_memory_is_bounded_per_reset_and_env(fly):
    def measure_rss_megabytes():
        gc.collect()
        return psutil.Process().memory_info().rss / 1e6

    def reset_and_step(env, resets):
        for _ in range(resets):
            env.reset()
            env.step(np.zeros(env.action_space.shape))

    reset_and_step(fly, 5)
    before = measure_rss_megabytes()
    reset_and_step(fly, 500)
    assert measure_rss_megabytes() - before < 2
    vector_env = gym.make_vec("FlyWalk-v0", 32)
    reset_and_step(vector_env, 2)
    assert (measure_rss_megabytes() - before) / vector_env.num_envs < 20


@pytest.mark.parametrize(("period", "contact"), [(25, 15), (25, 2), (4, 1), (2, 1)])
def test_gait_metrics_match_synthetic_gait(period, contact):
    phase = np.arange(750) % period
    legs = np.where(phase < contact, 0b010101, 0)
    uprightness = np.where(np.arange(750) < 600, 1.0, -1.0)
    trace = {"legs_down": legs, "airborne": legs == 0, "uprightness": uprightness, "blew_up": [0]}
    assert get_footfalls(trace)[0].tolist() == [True, False] * 3
    gait = measure_gait(trace)
    assert gait["stride_hz"] == pytest.approx(250 / period, abs=0.34)
    assert gait["airborne_share"] == pytest.approx(1 - contact / period, abs=0.01)
    assert (gait["upright_share"], gait["stayed_upright"]) == (0.8, 0)


def test_tripod_agent_walks_upright_at_12_hz(fly):
    trace = run_episode(fly, make_agent("tripod", fly), 0)
    gait = fly.unwrapped.measure(trace)
    assert gait["distance_mm"] > 15
    assert (gait["stride_hz"], gait["stayed_upright"]) == (12, 1)
    assert gait["airborne_share"] < 0.01
    correlations = np.corrcoef(get_footfalls(trace).T)
    assert correlations[0, 4] > 0 > correlations[0, 3]  # left front steps with right middle


@pytest.mark.slow
def test_shipped_walker_is_fast_and_upright(fly):
    scores = evaluate(fly, "best", 5, seed=1000)["metrics"]
    assert scores["return"] >= 400
    assert scores["stayed_upright"] == 1
