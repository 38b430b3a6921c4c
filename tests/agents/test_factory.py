"""The sources that `make_agent` accepts, and the errors for those that it rejects."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from support import SINGLE_CREATURE_ENV_IDS

from creaturegym import evaluate, make_agent
from creaturegym.core.errors import InputError


class ConstantAgent:
    def __init__(self, observation_space, action_space, value=0.5):
        self.action = np.full(action_space.shape, value)

    def reset(self, seed=None):
        pass

    def act(self, observation):
        return self.action


def test_factory_receives_spaces_and_settings(world):
    agent = make_agent(ConstantAgent, world, value=0.25)
    assert agent.act(None).tolist() == [0.25, 0.25]


def test_existing_agent_is_returned_unchanged(world):
    agent = make_agent(ConstantAgent, world, value=0.25)
    assert make_agent(agent, world) is agent
    assert make_agent(lambda observation_space, action_space: agent, world) is agent


def test_sb3_model_acts_deterministically(world):
    model = PPO("MlpPolicy", world, seed=0, device="cpu")
    observation, _ = world.reset(seed=0)
    expected, _ = model.predict(observation, deterministic=True)
    np.testing.assert_array_equal(make_agent(model, world).act(observation), expected)


def test_recurrent_model_state_is_carried_and_reset(world):
    class CountingModel:
        def predict(self, observation, state, episode_start, deterministic):
            assert episode_start[0] == (state is None)
            return state, (state or 0) + 1

    agent = make_agent(CountingModel(), world)
    assert [agent.act(None) for _ in range(3)] == [None, 1, 2]
    agent.reset(seed=0)
    assert agent.act(None) is None


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("Kalmann", {}, "did you mean 'kalman'"),
        ("", {}, "unknown agent"),
        ("runs/none.npz", {}, "no saved agent at runs/none.npz"),
        ("no_such_module:make", {}, "No module named 'no_such_module'"),
        ("math:nothing", {}, "no attribute 'nothing'"),
        ("math:pi", {}, "lacks `reset` or `act`"),
        (lambda: None, {}, "observation_space, action_space"),
        ("kalman", {"unit": 3}, "did you mean 'units'"),
        ("kalman", {"units": 0}, "units=0"),
        ("still", {"units": 3}, "there are none"),
        (ConstantAgent, {"valeu": 3}, "did you mean 'value'"),
    ],
)
def test_invalid_source_or_setting_raises_input_error(world, source, settings, message):
    with pytest.raises(InputError, match=message):
        make_agent(source, world, **settings)


@pytest.mark.parametrize("name", ["kalman", "being0", "braitenberg", "oracle", "best"])
def test_agent_for_other_creature_raises_input_error(name):
    with pytest.raises(InputError, match=r"needs 12 observations|no 'best' agent is shipped"):
        make_agent(name, gym.make("Pendulum-v1"))


@pytest.mark.slow
@pytest.mark.parametrize("env_id", SINGLE_CREATURE_ENV_IDS)
def test_best_beats_random(env_id):
    best_return = evaluate(env_id, "best", 1)["returns"][0]
    random_return = evaluate(env_id, "random", 1)["returns"][0]
    assert best_return > random_return + abs(random_return)


def test_only_oracle_is_marked_privileged(world):
    flags = {name: evaluate(world, name, 1)["privileged"] for name in ("oracle", "kalman")}
    assert flags == {"oracle": True, "kalman": False}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kalman", "oracle"])
def test_scores_are_independent_of_workers_and_earlier_seeds(world, name):
    expected = evaluate(world, name, 5)
    assert evaluate(world, name, 5, workers=2) == expected
    assert evaluate(world, name, 2, seed=3)["episodes"] == expected["episodes"][3:]
