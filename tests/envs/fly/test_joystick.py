"""The joystick and terrain tasks, and their shipped agents."""

import json

import gymnasium as gym
import numpy as np
import pytest
from command_line import run_command
from scipy import signal
from support import require_renderer

from creaturegym import evaluate, make_agent, train
from creaturegym.core.errors import InputError
from creaturegym.envs.fly.gait_metrics import get_footfalls
from creaturegym.envs.fly.ground import GROUNDS
from creaturegym.layouts.mirror import get_mirror
from creaturegym.rollouts.runner import iterate_steps, run_episode, run_episodes
from creaturegym.trainers.fly.curriculum import build_depth_curriculum


def record_trace(agent, env_id="FlyJoystick-v0", seed=0, **settings):
    env = gym.make(env_id, **settings)
    return run_episode(env, make_agent(agent, env), seed)


def test_command_schedule_and_distribution():
    env = gym.make("FlyJoystick-v0", 630)
    rows = [
        (
            *runner.observations[0, -2:],
            *runner.infos["speed_command"],
            *runner.infos["turn_command"],
        )
        for runner in iterate_steps(env, make_agent("still", env), 0)
    ]
    observed_commands = np.array(rows)[:-1, :2] * (20, 5)
    info_commands = np.array(rows)[1:, 2:]
    np.testing.assert_allclose(observed_commands, info_commands, atol=1e-5)
    assert np.flatnonzero(np.diff(info_commands[:, 0])).tolist() == [124, 249, 374, 499, 624]
    infos = gym.make_vec("FlyJoystick-v0", 1000).reset(seed=0)[1]
    speeds = infos["speed_command"]
    turns = infos["turn_command"]
    assert np.histogram(speeds, 5, (0, 30))[0] == pytest.approx([200] * 5, abs=45)
    assert np.histogram(turns[turns != 0], 5, (-5, 5))[0] == pytest.approx([140] * 5, abs=40)


def test_tracking_errors_use_smoothed_path():
    env = gym.make("FlyJoystick-v0", 200, speed=15, turn=-3)
    rows = []
    for runner in iterate_steps(env, make_agent("tripod", env), 0):
        w, x, y, z = env.unwrapped.body.states[0, 4:8]
        yaw = np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
        keys = "x_position", "y_position", "speed_error", "turn_error"
        rows.append((yaw, *(runner.infos[key][0] for key in keys)))
    yaw, x, y, *errors = np.transpose(rows)
    forward = (np.diff(x) * np.cos(yaw[1:]) + np.diff(y) * np.sin(yaw[1:])) / 0.004
    decay = np.exp(-0.1)
    smooth = signal.lfilter([1 - decay], [1, -decay], [forward, np.diff(np.unwrap(yaw)) / 0.004])
    np.testing.assert_allclose(np.array(errors)[:, 1:], abs(smooth - [[15], [-3]]), atol=1e-6)
    assert smooth[:, 50:].mean(axis=1) == pytest.approx([15, -3], rel=0.3)  # the tripod steers


def test_reward_terms_match_reward_and_footfalls():
    trace = record_trace("random", max_episode_steps=150)
    terms = [column for name, column in trace.items() if name.startswith("reward_")]
    np.testing.assert_allclose(sum(terms), trace["reward"], atol=1e-12)
    assert trace["reward_short_swing"].any()
    down = get_footfalls(trace)
    steps_up = np.zeros(6)
    for step in range(len(down)):
        landed = steps_up[down[step] & (steps_up > 0)]
        steps_up = (steps_up + 1) * ~down[step]
        if step > 40:  # a foot may have been up at the start
            short = np.maximum(0, 1 - landed / 10).sum()
            assert trace["reward_short_swing"][step] == pytest.approx(-0.5 * short)
            assert (steps_up > 20).mean() <= -trace["reward_hover"][step] + 1e-9
            assert (steps_up >= 20).mean() >= -trace["reward_hover"][step] - 1e-9


def test_fall_terminates_episode():
    env = gym.make("FlyJoystick-v0")
    env.reset(seed=0)
    for step in range(500):
        observation, _, terminated, _, info = env.step(np.full(42, (-1.0) ** (step // 8)))
        assert terminated == info["fell"] == (info["uprightness"] < 0.5 or observation[138] < 0.55)
        if terminated:
            break
    assert terminated


def test_paper_body_raises():
    with pytest.raises(InputError, match=r"body='paper'.*'lean'"):
        gym.make("FlyJoystick-v0", body="paper")


def test_shipped_walker_follows_commands_without_limping():
    scores = evaluate("FlyJoystick-v0", "best", 6, seed=1000)["metrics"]
    assert scores["fell"] == 0
    assert scores["speed_error"] < 2
    assert scores["turn_error"] < 0.7
    trace = record_trace("best", speed=20, turn=0)
    down = get_footfalls(trace)[50:]
    hertz = (down[1:] & ~down[:-1]).mean(axis=0) * 250
    duty = down.mean(axis=0)
    assert hertz == pytest.approx([12] * 6, abs=4)
    assert duty[:3] == pytest.approx(duty[3:], abs=0.1)
    assert trace["airborne"].mean() < 0.02


def test_shipped_walker_keeps_return_with_more_substeps():
    coarse, fine = (record_trace("best", substeps=count)["reward"].sum() for count in (2, 16))
    assert fine != coarse
    assert fine > 0.9 * coarse


def test_shipped_walker_transfers_to_flygym_body():
    trace = record_trace("best", body="flygym", speed=20, turn=0, max_episode_steps=150)
    assert trace["speed_error"][50:].mean() < 2
    assert get_footfalls(trace).mean(axis=0) == pytest.approx([0.6] * 6, abs=0.25)


@pytest.mark.parametrize("terrain", ["gapped", "blocks"])
def test_terrain_agent_beats_open_loop_tripod(terrain):
    env = gym.make("FlyTerrain-v0", terrain=terrain)
    trained_distance, tripod_distance = (
        evaluate(env, agent, 6, seed=1000)["metrics"]["distance_mm"]
        for agent in ("best", make_agent("tripod", env, frequency=12))
    )
    assert trained_distance > max(1.5 * tripod_distance, 10)


def test_terrain_shifts_by_whole_periods():
    env = gym.make("FlyTerrain-v0", 250, terrain="blocks")
    body = env.unwrapped.body
    period = GROUNDS["blocks"].period.real
    shifts = []
    for runner in iterate_steps(env, make_agent("best", env), 0):
        shifts.append(runner.infos["x_position"][0] - body.states[0, 1])
        assert 0 <= body.states[0, 1] < period
    periods = (np.array(shifts) - shifts[0]) / period
    np.testing.assert_allclose(periods, periods.round(), atol=1e-9)
    assert periods[-1] >= 2
    traces = list(run_episodes(env, make_agent("best", env), range(2)))
    assert abs(np.diff(traces[0]["x_position"])).max() < 0.5
    assert abs(traces[0]["uprightness"][:10] - traces[1]["uprightness"][:10]).max() > 0.002


@pytest.mark.slow
def test_command_and_terrain_are_rendered(fly):
    def count_pixels(env_id, channel, margin, **settings):
        env = gym.make(env_id, render_mode="rgb_array", **settings)
        env.reset(seed=0)
        frame = env.render().astype(int)
        return (frame[..., channel] > np.delete(frame, channel, axis=2).max(axis=2) + margin).sum()

    require_renderer(fly)
    assert (
        count_pixels("FlyJoystick-v0", 2, 60, speed=25)
        > count_pixels("FlyWalk-v0", 2, 60, body="lean") + 200
    )
    assert count_pixels("FlyTerrain-v0", 1, 5) > count_pixels("FlyJoystick-v0", 1, 5) + 50_000


@pytest.mark.slow
def test_ppo_defaults_learn_symmetric_policy(tmp_path):
    env = gym.make("FlyJoystick-v0")
    agent = train("FlyJoystick-v0", "mlp", tmp_path, settings={"steps": 130_000}).agent
    returns = np.loadtxt(tmp_path / "metrics.csv", delimiter=",", skiprows=1)[:, 1]
    assert returns[1] > returns[0] + 30
    observation_mirror = get_mirror(env.observation_space)
    action_mirror = get_mirror(env.action_space)
    observation = np.random.default_rng(0).normal(0, 0.3, 155)
    action = agent.act(observation)
    np.testing.assert_allclose(
        agent.act(observation_mirror.reflect(observation)), action_mirror.reflect(action), atol=1e-5
    )
    assert abs(action - action_mirror.reflect(action)).max() > 0.01


def test_depth_curriculum_stops_at_requested_depth():
    spec = gym.make("FlyTerrain-v0", depth=0.25).spec
    depths = [phase.env_settings["depth"] for phase in build_depth_curriculum(spec)]
    assert depths == [0.1, 0.2, 0.25, 0.25, 0.25]
    assert not build_depth_curriculum(gym.spec("FlyJoystick-v0"))
    model = gym.make(spec).unwrapped.body.model.active_model
    assert model.geom("floor").pos[2] == -0.25


def test_symmetric_ppo_raises_without_mirror(tmp_path):
    with pytest.raises(InputError, match="symmetric=false"):
        train("FlyWalk-v0", "mlp", tmp_path, settings={"symmetric": True})


@pytest.mark.slow
def test_reproduce_lean_writes_all_outputs(fly, tmp_path):
    require_renderer(fly)
    run_command(f"reproduce lean --quick --workers 1 --out {tmp_path}")
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["joystick"]["best"]["return"] > results["joystick"]["tripod"]["return"]
    assert len({row["return"] for row in results["physics"].values()}) == 3
    assert len([*tmp_path.glob("*.mp4"), *tmp_path.glob("*.png")]) == 3
    assert "open loop at 12 Hz" in (tmp_path / "report.md").read_text()
