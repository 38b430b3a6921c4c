"""The compiled chain and the task, against dm_control and MuJoCo."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from creaturegym import evaluate, make_agent
from creaturegym.envs.worm.config import MAX_DRAG, RINGS
from creaturegym.envs.worm.dm_control_swimmer import swimmer
from creaturegym.rollouts.runner import run_episode

ENV_IDS = ["WormMixedSubstrate-v0", "WormCrossing-v0"]


def make_env_pair(env_id, seed, all_land=False, **options):
    """Return a reset env for each physics backend: the chain, and then MuJoCo."""
    envs = [gym.make(env_id, physics=physics, **options) for physics in ("chain", "dm_control")]
    for env in envs:
        if all_land:  # one zone that covers everything
            env.unwrapped.states["zone_inner"] = 0
            env.unwrapped.states["zone_outer"] = 100
        env.reset(seed=seed)
    return envs


@pytest.mark.parametrize("on_land", [False, True], ids=["water", "land"])
@pytest.mark.parametrize("options", [{}, {"body": "stock"}, {"anisotropic_drag": False}])
@pytest.mark.parametrize("name", ["gait-switch", "random"])
def test_joint_angles_match_mujoco_after_100_steps(on_land, options, name):
    errors = []
    for seed in range(5):
        chain_env, mujoco_env = make_env_pair(
            "WormCrossing-v0", seed, on_land, islands=0, **options
        )
        agent = make_agent(name, chain_env)
        observation, _ = chain_env.reset(seed=seed)
        for _ in range(100):
            action = agent.act(observation)
            observation, *_, info = chain_env.step(action)
            mujoco_env.step(action)
        assert info["on_land"] == on_land
        actual = chain_env.unwrapped.states["joint_angle"]
        expected = mujoco_env.unwrapped.swimmer.physics.joints()
        errors.append(abs(actual.ravel() - expected).max())
    assert np.median(errors) < 1e-6


def test_stock_body_matches_dm_control_swimmer():
    env = gym.make("WormCrossing-v0", body="stock", water_viscosity=0)
    reference = swimmer.swimmer6()
    observation, _ = env.reset(seed=0)
    state = env.unwrapped.states[0]
    reference.reset()
    with reference.physics.reset_context():
        heading = np.arctan2(state["sin"][0, 0], state["cos"][0, 0])
        reference.physics.data.qpos[:] = 0, 0, heading, *state["joint_angle"][:, 0]
    agent = make_agent("ncap", env)
    for _ in range(100):
        action = agent.act(observation)
        observation, *_ = env.step(action)
        expected = reference.step(action).observation
        np.testing.assert_allclose(observation[:5], expected["joints"], atol=1e-5)
        np.testing.assert_allclose(observation[5:10], reference.physics.velocity()[3:], atol=1e-4)
        np.testing.assert_allclose(observation[10:], expected["body_velocities"], atol=1e-4)


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_terrain_reward_and_distance_match_mujoco(env_id):
    from dm_control.utils.rewards import tolerance

    env = gym.make(env_id, physics="dm_control")
    observation, previous_info = env.reset(seed=2)
    agent = make_agent("gait-switch", env)
    physics = env.unwrapped.swimmer.physics
    state = env.unwrapped.states[0]
    on_land_values = set()
    for _ in range(1000):
        observation, reward, _, _, info = env.step(agent.act(observation))
        head = physics.named.data.xpos["head"][:2]
        center = physics.named.data.subtree_com["head"]
        assert info["distance"] == pytest.approx(np.hypot(*center[:2]), abs=1e-9)
        speed = -physics.named.data.sensordata["head_vel"][1]
        if "Crossing" in env_id:
            on_land = any(inner <= np.hypot(*head) < outer for inner, outer in RINGS[4])
            expected = info["distance"] - previous_info["distance"]
        else:
            offsets = (head - np.hstack([state["zone_x"], state["zone_y"]]) + 3) % 6 - 3
            on_land = (np.hypot(*offsets.T) < 0.8).any()
            expected = tolerance(speed, (0.3, np.inf), 0.3, "linear", value_at_margin=0)
        assert info["on_land"] == on_land
        assert [reward, info["forward_speed"]] == pytest.approx([expected, speed], abs=1e-9)
        previous_info = info
        on_land_values.add(info["on_land"])
    assert on_land_values == {False, True}


def test_dm_control_physics_supports_deepcopy_and_batches():
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 2, 5))
    envs = gym.make_vec("WormCrossing-v0", 2, physics="dm_control")
    single = gym.make("WormCrossing-v0", physics="dm_control")
    envs.reset(seed=0)
    single.reset(seed=1)
    for batch in actions:
        single = copy.deepcopy(single)
        np.testing.assert_array_equal(envs.step(batch)[0][1], single.step(batch[1])[0])


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_vector_env_matches_single_envs_in_both_media(env_id):
    native = gym.make_vec(env_id, 70)
    sync = gym.make_vec(env_id, 70, "sync")
    results = native.reset(seed=0), sync.reset(seed=0)
    agents = [make_agent("reflex", sync.envs[0]) for _ in range(70)]
    has_reached_land = False
    for _ in range(250):
        assert data_equivalence(*results, exact=True)
        actions = np.array(
            [
                agent.act(observation)
                for agent, observation in zip(agents, results[0][0], strict=True)
            ]
        )
        results = native.step(actions), sync.step(actions)
        has_reached_land |= results[0][4]["on_land"].any()
    assert has_reached_land


@pytest.mark.parametrize("islands", [0, 1, 2, 4])
def test_islands_have_expected_count_and_clearance(islands):
    env = gym.make("WormMixedSubstrate-v0", islands=islands)
    for seed in range(200):
        assert not env.reset(seed=seed)[1]["on_land"]
        state = env.unwrapped.states[0]
        centers = np.hstack([state["zone_x"], state["zone_y"]])[state["zone_outer"][:, 0] > 0]
        distances = np.linalg.norm((centers[:, None] - centers + 3) % 6 - 3, axis=-1)
        assert len(centers) == islands
        assert (distances[~np.eye(islands, dtype=bool)] > 1.6).all()


def test_default_islands_give_moderate_land_fraction():
    land_fraction = evaluate("WormMixedSubstrate-v0", "gait-oracle", 100, 1000)["metrics"][
        "land_share"
    ]
    assert 0.3 < land_fraction < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"islands": 3}, r"islands must be one of \[0, 1, 2, 4\], got 3"),
        ({"islands": -1}, "islands=-1"),
        ({"islands": True}, "should be a number"),
        ({"water_viscosity": -0.1}, "water_viscosity=-0.1"),
        ({"water_viscosity": 30}, "water_viscosity=30.0 is too stiff"),
        ({"land_viscosity": float("inf")}, "land_viscosity=inf"),
        ({"normal_drag": 10}, "normal_drag=10.0 is too stiff"),
        ({"tangential_drag": -1}, "tangential_drag=-1"),
        ({"physics": "bullet"}, "physics='bullet'"),
    ],
)
@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_invalid_options_raise(make, options, message):
    with pytest.raises(ValueError, match=message):
        make("WormCrossing-v0", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"water_viscosity": 0},
        {"water_viscosity": 0.99 * MAX_DRAG / 0.3833},
        {"normal_drag": MAX_DRAG - 0.02, "tangential_drag": 0},
        {"normal_drag": 0, "tangential_drag": MAX_DRAG - 0.02},
    ],
)
@pytest.mark.parametrize("name", ["reflex", "random"])
def test_extreme_valid_options_are_stable(options, name):
    env = gym.make("WormCrossing-v0", **options)
    trace = run_episode(env, make_agent(name, env), 0)
    assert not trace["blew_up"].any()
    assert abs(trace["forward_speed"]).max() < 1


@pytest.mark.parametrize("physics", ["chain", "dm_control"])
def test_blow_up_terminates_with_zero_reward(physics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = gym.make("WormCrossing-v0", physics=physics, render_mode="rgb_array")
    expected = env.reset(seed=0), env.step(np.ones(5))
    env.unwrapped.states["angular_velocity"] = 1e7
    observation, reward, terminated, _, info = env.step(np.ones(5))
    assert (reward, terminated, info["blew_up"]) == (0, True, True)
    assert info["distance"] == expected[1][4]["distance"]
    assert observation in env.observation_space
    assert env.render().shape == (480, 480, 3)
    assert not list(tmp_path.iterdir())
    np.testing.assert_equal((env.reset(seed=0), env.step(np.ones(5))), expected)
