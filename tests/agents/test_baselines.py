"""The general-purpose agents, against their formulas and in training."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from creaturegym import evaluate, make_agent, train
from creaturegym.agents.baselines import Constant, OpenLoop
from creaturegym.agents.cfc import Cfc
from creaturegym.agents.mlp import Linear
from creaturegym.core.errors import InputError, MisfitError

OBSERVATION_SPACE = Box(-np.inf, np.inf, (7,))
ACTION_SPACE = Box(np.float32([-1, 0, -5]), np.float32([1, 4, 5]))
WORM = "WormCrossing-v0"
AGENT_SETTINGS = {"constant": {}, "open-loop": {}, "linear": {}, "cfc": {"normalise": True}}


def randomize_parameters(agent):
    agent.set_parameters(np.random.default_rng(0).normal(0, 0.6, len(agent.parameters)))
    return agent


def train_agent(env_id, agent, output_directory, **settings):
    with ThreadPoolExecutor(1) as executor:
        result = train(
            env_id, agent, output_directory, settings=settings, workers=executor, resume=True
        )
    return result.agent


def test_constant_starts_at_midpoint_and_clips():
    agent = Constant(OBSERVATION_SPACE, ACTION_SPACE)
    assert agent.act(None).tolist() == [0, 2, 0]
    agent.set_parameters([0.5, -1, 9])
    assert agent.act(None).tolist() == [0.5, 0, 5]


def test_open_loop_matches_fourier_series_after_each_reset():
    agent = OpenLoop(OBSERVATION_SPACE, ACTION_SPACE, period=11.5, harmonics=4)
    arrays = randomize_parameters(agent).arrays()
    angles = 2 * np.pi * np.outer(range(300), range(1, 5)) / (11.5 * 2 ** arrays["octaves"])
    amplitudes = arrays["amplitudes"]
    series = np.cos(angles) @ amplitudes[::2] + np.sin(angles) @ amplitudes[1::2]
    expected = (arrays["mean"] + series).clip(ACTION_SPACE.low, ACTION_SPACE.high)
    for _ in range(2):
        np.testing.assert_allclose([agent.act(None) for _ in range(300)], expected, atol=1e-3)
        agent.reset()


@pytest.mark.parametrize("octaves", [-1e30, 1e30])
def test_open_loop_stays_finite_at_extreme_period(octaves):
    agent = OpenLoop(OBSERVATION_SPACE, ACTION_SPACE)
    agent.set_parameters([octaves, *np.ones(len(agent.parameters) - 1)])
    assert all(agent.act(None) in ACTION_SPACE for _ in range(5))


def test_linear_sums_in_float32_in_index_order():
    agent = randomize_parameters(Linear(OBSERVATION_SPACE, ACTION_SPACE))
    rng = np.random.default_rng(1)
    observations = np.float32(rng.normal(3, 10.0 ** np.arange(-3, 4), (50, 7)))
    agent.fit_normalizer(observations)
    arrays = agent.arrays()
    mean, scale = arrays["normaliser"]
    normalized = (observations - mean) * scale
    np.testing.assert_allclose([normalized.mean(0), normalized.std(0) - 1], 0, atol=1e-3)
    for observation, inputs in zip(observations, normalized, strict=True):
        outputs = sum(inputs[:, None] * arrays["weight0"], arrays["bias0"])
        expected = outputs.clip(ACTION_SPACE.low, ACTION_SPACE.high)
        assert agent.act(observation).tolist() == expected.tolist()


def test_cfc_normalization_equals_normalizing_inputs():
    plain_agent = randomize_parameters(Cfc(OBSERVATION_SPACE, ACTION_SPACE, normalise=False))
    normalizing_agent = randomize_parameters(Cfc(OBSERVATION_SPACE, ACTION_SPACE, normalise=True))
    observations = np.float32(np.random.default_rng(1).normal(30, 9, (20, 7)))
    normalizing_agent.fit_normalizer(observations)
    mean, scale = normalizing_agent.normalizer
    for observation in observations:
        expected = plain_agent.act((observation - mean) * scale)
        assert (normalizing_agent.act(observation) == expected).all()


@pytest.mark.parametrize("agent_type", [Constant, OpenLoop, Linear])
def test_non_flat_space_raises_misfit_error(agent_type):
    with pytest.raises(MisfitError, match="flat Boxes"):
        agent_type(OBSERVATION_SPACE, Box(-1, 1, (2, 2)))


@pytest.mark.parametrize("name", AGENT_SETTINGS)
def test_batch_has_per_env_parameters_and_masked_reset(name):
    env = gym.make(WORM)
    rng = np.random.default_rng(0)
    batch_agent = make_agent(name, gym.make_vec(WORM, 3), **AGENT_SETTINGS[name])
    single_agents = [make_agent(name, env, **AGENT_SETTINGS[name]) for _ in range(3)]
    per_env_parameters = rng.normal(0, 0.3, (3, len(batch_agent.parameters)))
    batch_agent.set_parameters(per_env_parameters)
    for agent, parameters in zip(single_agents, per_env_parameters, strict=True):
        agent.set_parameters(parameters)
    for step, observations in enumerate(rng.normal(0, 8, (12, 3, 28))):
        if step == 5:
            batch_agent.reset(mask=np.array([False, True, False]))
            single_agents[1].reset()
        expected = [agent.act(row) for agent, row in zip(single_agents, observations, strict=True)]
        np.testing.assert_array_equal(batch_agent.act(observations), expected)


@pytest.mark.parametrize(("name", "min_distance"), [("open-loop", 1.5), ("linear", 2)])
def test_cma_es_trains_baseline_to_swim(tmp_path, name, min_distance):
    agent = train_agent(WORM, name, tmp_path, generations=20, population=32, episodes=1)
    returns = evaluate(WORM, agent, 8)["returns"]
    assert np.mean(returns) > min_distance
    assert evaluate(WORM, tmp_path, 8)["returns"] == returns


def test_cma_es_fits_normalizer_only_for_untrained_agent(tmp_path):
    settings = {"population": 4, "episodes": 1}
    trained = train_agent(WORM, "linear", tmp_path / "trained", generations=2, **settings)
    assert trained.normalizer[1, 5:10].max() < 0.5 < 3 < trained.normalizer[1, 11]

    for generations in (1, 2):
        resumed = train_agent(
            WORM, "linear", tmp_path / "resumed", generations=generations, **settings
        )
    np.testing.assert_equal(resumed.arrays(), trained.arrays())

    fine_tuned = train_agent(
        "WormMixedSubstrate-v0", tmp_path / "trained", tmp_path / "tuned", generations=1, **settings
    )
    np.testing.assert_array_equal(fine_tuned.normalizer, trained.normalizer)

    modified = randomize_parameters(make_agent("linear", gym.make(WORM)))
    modified = train_agent(WORM, modified, tmp_path / "modified", generations=1, **settings)
    assert (modified.normalizer[1] == 1).all()


def test_cma_es_minimizes_named_measure(tmp_path):
    env_id = "Being0World-v1"
    settings = {"generations": 15, "population": 16, "episodes": 2}
    agent = train_agent(env_id, "linear", tmp_path / "a", measure="final_distance", **settings)
    assert evaluate(env_id, agent, 8)["metrics"]["final_distance"] < 2  # it starts 5 m away
    with pytest.raises(InputError, match="final_distance"):
        train_agent(env_id, "linear", tmp_path / "b", measure="final_distanse")
