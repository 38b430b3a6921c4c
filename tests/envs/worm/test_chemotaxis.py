"""The food, the smell and the reward, against their definitions, and nmap's steering."""

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import evaluate, make_agent, train
from creaturegym.agents.specs import SHIPPED_DIRECTORY
from creaturegym.benchmarks.studies.stateless_worm import StatelessWorm
from creaturegym.core.errors import InputError, MisfitError

ENV_ID = "WormChemotaxis-v0"


def get_nose_and_food(env):
    """Return the positions of the nose and the food, as complex numbers."""
    state = env.unwrapped.states[0]
    food = env.unwrapped.foods[0]
    return complex(state["x"][0], state["y"][0]), complex(food["x"], food["y"])


def test_reward_is_progress_and_eaten_food_respawns():
    env = gym.make(ENV_ID, smell_noise=0)
    agent = make_agent("best", env)
    observation, _ = env.reset(seed=0)
    offsets = []
    eaten = 0
    truncated = False
    while not truncated:
        nose, food = get_nose_and_food(env)
        if len(offsets) == eaten:
            assert abs(food - nose) == pytest.approx(2)
            offsets.append(observation[-1] + 2)
        assert observation[-1] == pytest.approx(offsets[-1] - abs(food - nose), abs=1e-5)
        observation, reward, _, truncated, info = env.step(agent.act(observation))
        next_nose, next_food = get_nose_and_food(env)
        assert reward == pytest.approx(abs(food - nose) - abs(food - next_nose), abs=1e-9)
        eaten += abs(food - next_nose) < 0.25
        assert (info["eaten"], next_food != food) == (eaten, abs(food - next_nose) < 0.25)
        assert info["food_distance"] == pytest.approx(abs(next_food - next_nose))
    assert len(set(offsets)) >= 3


def test_food_and_smell_distributions():
    envs = gym.make_vec(ENV_ID, 2000)
    observations, _ = envs.reset(seed=0)
    foods = envs.unwrapped.foods
    states = envs.unwrapped.states
    nose = (states["x"] + 1j * states["y"]).ravel()[:2000]
    heading = (states["cos"][:, 0] + 1j * states["sin"][:, 0]).ravel()[:2000]
    bearings = np.angle((foods["x"] + 1j * foods["y"] - nose) / heading)
    for values, limit in ((bearings, np.pi), (foods["smell_offset"], 0.5)):
        counts, _ = np.histogram(values, 4, (-limit, limit))
        assert counts.sum() == 2000
        assert counts.min() > 430
    assert (observations[:, -1] + 2 - foods["smell_offset"]).std() == pytest.approx(0.002, rel=0.05)


@pytest.mark.parametrize("name", ["nmap-ppo", "ncap-ppo"])
def test_agents_without_steering_match_mixed_substrate(name):
    envs = [gym.make(env_id) for env_id in ("WormMixedSubstrate-v0", ENV_ID)]
    agents = [
        make_agent(SHIPPED_DIRECTORY / "WormCrossing-v0" / f"{name}.npz", env) for env in envs
    ]
    observations = [env.reset(seed=1)[0] for env in envs]
    for _ in range(1000):
        observations = [
            env.step(agent.act(observation))[0]
            for env, agent, observation in zip(envs, agents, observations, strict=True)
        ]
        np.testing.assert_array_equal(observations[0], observations[1][:-1])


def test_chemotaxis_matches_mujoco():
    chain_env = gym.make(ENV_ID, physics="chain")
    mujoco_env = gym.make(ENV_ID, physics="dm_control")
    agent = make_agent("ncap", chain_env)
    observation, _ = chain_env.reset(seed=2)
    mujoco_env.reset(seed=2)
    for _ in range(30):
        action = agent.act(observation)
        observation, reward, *_ = chain_env.step(action)
        expected_observation, expected_reward, *_ = mujoco_env.step(action)
        assert observation[-1] == pytest.approx(expected_observation[-1], abs=1e-5)
        assert reward == pytest.approx(expected_reward, abs=1e-5)


def test_blow_up_gives_zero_reward():
    env = gym.make(ENV_ID)
    env.reset(seed=0)
    env.unwrapped.states["angular_velocity"] = 1e9
    observation, reward, terminated, _, info = env.step(np.zeros(5))
    assert (reward, terminated, observation.any(), info["food_distance"]) == (0, True, False, 2)


def test_nmap_finds_food_only_with_steering():
    steered = evaluate(ENV_ID, "nmap-cma-es", 32)["metrics"]
    assert steered["return"] > 5
    assert min(steered["water_speed"], steered["land_speed"]) > 0
    env = gym.make(ENV_ID)
    unsteered_agent = make_agent("nmap-cma-es", env, steering=False)
    assert evaluate(env, unsteered_agent, 32)["metrics"]["return"] < 1


def test_memoryless_baselines_score_below_third_of_best():
    names = "best", "constant-best", "open-loop-best", "linear-best", "mlp-best"
    best, *baselines = (evaluate(ENV_ID, name, 32)["metrics"]["return"] for name in names)
    assert best >= 8
    assert max(baselines) < best / 3


def test_stateless_script_needs_free_tail_joint():
    def compute_return(**settings):
        env = gym.make(ENV_ID, **settings)
        return evaluate(env, StatelessWorm, 6, seed=700_000, workers=1)["metrics"]["return"]

    assert compute_return() > 4.5
    assert compute_return(freeze="joint4") < 1


def test_steering_without_smell_raises(rings):
    with pytest.raises(MisfitError, match="needs a 'smell'"):
        make_agent("nmap", rings, steering=True)


@pytest.mark.slow
def test_ppo_trains_nmap_only_without_steering(tmp_path):
    train_kwargs = {
        "trainer": "ppo",
        "workers": 1,
        # With validation, so short a run may save the starting weights.
        "settings": {"steps": 8000, "curriculum": False, "validation_episodes": 0},
    }
    with pytest.raises(InputError, match="use cma-es"):
        train(ENV_ID, "nmap", tmp_path / "a", **train_kwargs)
    agent, _ = train(
        ENV_ID, "nmap", tmp_path / "b", agent_settings={"steering": False}, **train_kwargs
    )
    assert agent.arrays()["gain_weight"].any()
