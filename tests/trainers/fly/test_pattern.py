"""The `pattern` and `steering` trainers, and their gait encoding."""

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import evaluate, train
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.agents.specs import SHIPPED_DIRECTORY
from creaturegym.core.errors import InputError
from creaturegym.trainers.fly.gait import GaitDecoder

MINIMAL_SETTINGS = {"generations": 1, "population": 4, "fit_steps": 50, "validation_starts": 2}


@pytest.mark.parametrize(("alternate", "lag"), [(False, 0), (True, 3)])
def test_gait_right_side_mirrors_left(alternate, lag):
    gait = np.random.default_rng(0).normal(0, 0.2, 63)
    cycle = GaitDecoder(np.zeros(42), 6, alternate).decode_cycle(gait)
    np.testing.assert_array_equal(np.roll(cycle[:, :21], lag, axis=0), cycle[:, 21:])
    assert cycle.std(axis=0).min() > 0


@pytest.mark.long
def test_pattern_beats_published_walker_in_one_round(fly, tmp_path):
    train("FlyWalk-v0", "nca", tmp_path, settings={"rounds": 1, "validation_starts": 2})
    assert evaluate(fly, tmp_path, 3)["metrics"]["return"] > 120


def test_gait_left_turn_mirrors_right_turn():
    decoder = GaitDecoder(np.full(42, 0.1), 4, False)
    gait = np.random.default_rng(0).normal(0, 0.1, 126)
    left = decoder.decode_cycle(gait, 1)
    right = decoder.decode_cycle(gait, -1)
    np.testing.assert_array_equal(np.roll(left, 21, axis=1), right)
    assert abs(left - right).max() > 0.1


def test_gait_encoding_round_trips():
    decoder = GaitDecoder(np.full(42, 0.1), 4, False)
    gait = np.random.default_rng(0).normal(0, 0.1, 126)
    actual = decoder.encode_cycle(decoder.decode_cycle(gait))
    np.testing.assert_allclose(actual, gait[:63], atol=1e-6)


@pytest.mark.long
def test_steering_reaches_source_in_one_round(tmp_path):
    env_settings = {"max_episode_steps": 120}
    settings = {
        "rounds": 1,
        "generations": 12,
        "fits": 2,
        "fit_steps": 3000,
        "validation_starts": 2,
    }
    train("FlyChemotaxis-v0", "nca", tmp_path, settings=settings, env_settings=env_settings)
    env = gym.make("FlyChemotaxis-v0", **env_settings)
    assert evaluate(env, tmp_path, 12)["metrics"]["reached"] > 0.5


@pytest.mark.slow
def test_pattern_keeps_better_warm_start(tmp_path):
    options = {
        "settings": MINIMAL_SETTINGS | {"rounds": 1},
        "env_settings": {"max_episode_steps": 40},
    }
    agent_path = SHIPPED_DIRECTORY / "FlyWalk-v0" / "best.npz"
    trained = train("FlyWalk-v0", agent_path, tmp_path, workers=1, **options)
    assert trained.summary["best_round"] == 0
    np.testing.assert_equal(trained.agent.arrays(), AGENT_FILE.read(agent_path)[1])


def test_pattern_rejects_unsupported_input(tmp_path):
    with pytest.raises(InputError, match="`nca` only"):
        train("FlyWalk-v0", "tripod", tmp_path, trainer="pattern")
    with pytest.raises(InputError, match="steering for the rest"):
        train("FlyEscape-v0", "nca", tmp_path, trainer="pattern")
    with pytest.raises(InputError, match="even period"):
        train("FlyWalk-v0", "nca", tmp_path, settings={"alternate": True, "period": 5})
