"""`Being0Glow-v0`: the glow's equations, and the PettingZoo parallel and AEC APIs."""

import copy
import json
import os
import pickle
import shlex
import sys
import warnings

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pettingzoo
import pytest
from command_line import run_command
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test, state_test
from support import ROOT, run_process

from creaturegym import evaluate, make_agent, train
from creaturegym.envs.factory import make_env

ENV_ID = "Being0Glow-v0"


def make_parallel_env(**options):
    return pettingzoo.make("parallel", ENV_ID, **options)


def step_randomly(env, num_steps, seed=0):
    rng = np.random.default_rng(seed)
    return [
        env.step({name: rng.uniform(-1, 1, 2) for name in env.agents}) for _ in range(num_steps)
    ]


def get_poses(env):
    """Return the creatures' positions and unit headings, as complex arrays."""
    state = env.group.states[0]
    num_agents = len(env.possible_agents)
    positions = state["x"] + 1j * state["y"]
    headings = state["facing_x"] + 1j * state["facing_y"]
    return positions[:num_agents], headings[:num_agents]


@pytest.mark.parametrize(
    "options",
    [
        {"max_cycles": 50},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"creatures": 5, "world": "v1", "max_cycles": 3000}, marks=pytest.mark.slow),
    ],
)
def test_pettingzoo_api_tests_pass_without_warnings(options):
    with warnings.catch_warnings(action="error"):
        parallel_api_test(make_parallel_env(**options), 4000)
        api_test(pettingzoo.make("aec", ENV_ID, **options), 4000)
        parallel_seed_test(lambda: make_parallel_env(**options))
        seed_test(lambda: pettingzoo.make("aec", ENV_ID, **options))


@pytest.mark.parametrize("options", [{}, {"lamp": False}, {"blind": True}, {"glow_slot": False}])
def test_glow_matches_equations(options):
    env = make_parallel_env(creatures=4, **options)
    _, infos = env.reset(seed=0)
    for _ in range(300):
        charges = np.array([info["charge"] for info in infos.values()])
        ((observations, rewards, _, _, infos),) = step_randomly(env, 1, seed=int(1e9 * charges[0]))
        positions, headings = get_poses(env)
        for index, name in enumerate(env.agents):
            # The light sources are the other creatures, and then the lamp at the origin.
            offsets = np.append(np.delete(positions, index), 0) - positions[index]
            distances = abs(offsets[:-1])
            glows = 0.05 * np.delete(charges, index) / (1 + distances**2)
            if "blind" in options:
                glows[:] = 0
            lamp_light = 0 if "lamp" in options else 0.5 / (1 + 0.3 * abs(positions[index]) ** 2)
            panel_angles = np.angle(offsets / headings[index])[:, None] + np.radians([-45, 45])
            panel_light = np.append(glows, lamp_light) @ np.cos(panel_angles).clip(0)
            observation = observations[name]
            costs = 0.00115 + 3e-4 * charges[index] + 1e-4 * (observation[10:] ** 2).sum()
            expected_reward = 1000 * (0.004 * panel_light.sum() - costs)
            assert rewards[name] == pytest.approx(expected_reward, abs=1e-6)
            expected_voltages = np.log1p(panel_light / 0.02) / np.log(26)
            assert observation[:2] == pytest.approx(expected_voltages, abs=0.012)
            glow_level = 0 if "glow_slot" in options else np.log1p(glows.sum() / 0.002) / np.log(26)
            assert observation[8] == pytest.approx(glow_level, abs=1e-6)
            assert infos[name]["separation"] == pytest.approx(distances.min())


def test_blind_creature_matches_single_env():
    group_env = make_parallel_env(blind=True, drift=True)
    single_env = gym.make("Being0World-v2", drift=True)
    group_env.reset(seed=3)
    single_env.reset(seed=3)
    for observations, *_, infos in step_randomly(group_env, 200):
        observation, *_, info = single_env.step(observations["creature_0"][10:])
        np.testing.assert_allclose(observations["creature_0"][:4], observation[:4], atol=1e-6)
        assert infos["creature_0"]["distance"] == pytest.approx(info["distance"])


@pytest.mark.parametrize("creatures", [2, 15, 16, 64])
def test_start_separation_and_crowd_observation_bounds(creatures):
    env = make_parallel_env(creatures=creatures)
    observations, infos = env.reset(seed=0)
    assert [info["separation"] for info in infos.values()] == pytest.approx([2] * creatures)
    agent = make_agent("braitenberg", env)
    for _ in range(3000 if creatures in (2, 64) else 0):
        observations, *_, infos = env.step(
            {name: agent.act(observations[name]) for name in env.agents}
        )
    assert all(
        observation in env.observation_space(name) for name, observation in observations.items()
    )
    assert min(info["separation"] for info in infos.values()) > (0.14 if creatures == 2 else 0.1)


@pytest.mark.parametrize("lamp", [True, False])
def test_creatures_terminate_separately_only_with_lamp(lamp):
    env = make_parallel_env(lamp=lamp, world="v1")
    observations, _ = env.reset(seed=0)
    agent = make_agent("braitenberg", env)
    final_flags = {}
    while env.agents:
        actions = {"creature_0": [0, 0], "creature_1": agent.act(observations["creature_1"])}
        observations, _, terminated, truncated, _ = env.step(
            {name: actions[name] for name in env.agents}
        )
        final_flags |= {name: (terminated[name], truncated[name]) for name in terminated}
    assert final_flags == {"creature_0": (lamp, not lamp), "creature_1": (False, True)}
    assert env.step({}) == ({}, {}, {}, {}, {})
    with pytest.raises(gym.error.ResetNeeded):
        env.step(actions)


def test_terminated_creature_action_is_ignored():
    env = make_parallel_env()
    env.reset(seed=np.int32(0))
    env.group.states["charge"][0, 0] = 1e-6
    assert step_randomly(env, 1)[0][2] == {"creature_0": True, "creature_1": False}
    env_copy = copy.deepcopy(env)
    actions = {"creature_1": [0.5, 1]}
    np.testing.assert_equal(env.step(actions | {"creature_0": [np.nan, 1]}), env_copy.step(actions))
    np.testing.assert_array_equal(env.state(), env_copy.state())
    with pytest.raises(ValueError, match="no action was given for creature_1"):
        env.step({"creature_0": [0, 0]})


def test_state_holds_observations_and_poses():
    env = make_parallel_env(creatures=3, drift=True)
    aec_env = pettingzoo.make("aec", ENV_ID, creatures=3, drift=True)
    env.reset(seed=0)
    aec_env.reset(seed=0)
    for _ in range(20):
        observations, *_, infos = env.step(dict.fromkeys(env.agents, (1, 1)))
        for _ in env.agents:
            aec_env.step((1, 1))
    assert env.state() in env.state_space == aec_env.state_space
    np.testing.assert_array_equal(env.state(), aec_env.state())
    for name, row in zip(env.agents, env.state().reshape(3, 16), strict=True):
        np.testing.assert_array_equal(row[:12], observations[name])
        position = complex(*row[12:14])
        facing = complex(*row[14:])
        assert abs(position) == pytest.approx(infos[name]["distance"])
        assert np.angle(-position / facing) == pytest.approx(infos[name]["bearing"], abs=1e-5)
    with warnings.catch_warnings(action="error"):
        state_test(aec_env, env, 20)


def test_episodes_are_independent_and_copies_match():
    env = make_parallel_env(creatures=3, drift=True, meter_noise=0.01, motor_lag=True)
    first_results = env.reset(seed=0), step_randomly(env, 20)
    expected_results = copy.deepcopy(first_results)
    env.reset(seed=1)
    step_randomly(env, 7)
    np.testing.assert_equal((env.reset(seed=0), step_randomly(env, 20)), expected_results)
    np.testing.assert_equal(first_results, expected_results)
    env_copies = (copy.deepcopy(env), pickle.loads(pickle.dumps(env)))
    expected = step_randomly(env, 20)
    for env_copy in env_copies:
        np.testing.assert_equal(step_randomly(env_copy, 20), expected)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"creature_0": [0, 1]}, "no action was given for creature_1"),
        ({}, "creature_0, creature_1"),
        ({"creature_0": [0, 1], "creture_1": [0, 1]}, "unknown creature 'creture_1'"),
        ({"creature_0": [0, 1], "creature_1": [0, np.nan]}, r"creature_1's action\[1\] is nan"),
    ],
)
def test_invalid_actions_raise_without_stepping(actions, message):
    env = make_parallel_env()
    expected = env.reset(seed=0), step_randomly(env, 2)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(actions)
    np.testing.assert_equal(step_randomly(env, 2), expected[1])


@pytest.mark.parametrize("api", ["parallel", "aec"])
@pytest.mark.parametrize("creatures", [0, 1, 65])
def test_invalid_creature_count_raises(api, creatures):
    with pytest.raises(ValueError, match=f"creatures={creatures}"):
        pettingzoo.make(api, ENV_ID, creatures=creatures)


def test_aec_env_rejects_invalid_action_immediately():
    env = pettingzoo.make("aec", ENV_ID)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="creature_0's action"):
        env.step([np.inf, 0])
    assert env.agent_selection == "creature_0"


@pytest.mark.slow
def test_learners_meet_in_dark_unless_blind():
    def compute_meeting_rate(**options):
        env = make_env(ENV_ID, lamp=False, **options)
        return evaluate(env, "kalman", 100, 1000)["metrics"]["met"]

    assert compute_meeting_rate() >= 0.6
    assert compute_meeting_rate(blind=True) <= 0.05


@pytest.mark.slow
def test_commands_support_glow(tmp_path):
    settings = "--env-set max_episode_steps=100 --env-set creatures=3"
    scores = json.loads(
        run_command(f"eval {ENV_ID} --agent best --workers 2 --json {settings}").output
    )
    assert scores["metrics"].keys() == {"return", "met", "separation", "final_charge"}
    video_path = tmp_path / "three.mp4"
    run_command(f"render {ENV_ID} --agent kalman --out {shlex.quote(str(video_path))} {settings}")
    assert len(list(imageio_ffmpeg.read_frames(video_path))) == 1 + 11
    for name, message in (("kalman", "each alone"), ("mlp", "SuperSuit")):
        with pytest.raises(ValueError, match=message):
            train(ENV_ID, name, tmp_path / "run")


@pytest.mark.slow
def test_shared_policy_example_trains_across_episodes(tmp_path):
    path = tmp_path / "shared.zip"
    script = ROOT / "docs" / "example" / "shared_ppo.py"
    output = run_process(
        sys.executable, script, 32000, path, env=os.environ | {"OMP_NUM_THREADS": "1"}
    ).stdout
    assert len(output.split()) >= 1 + 8  # a return for each creature of each env
    scores = evaluate(make_env(ENV_ID, max_episode_steps=20), f"sb3:{path}+none", 1)
    assert 1.8 < scores["metrics"]["separation"] < 2.2
