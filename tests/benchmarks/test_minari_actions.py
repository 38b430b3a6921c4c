"""A Minari dataset holds the actions that the env applied, and advises no installation."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.wrappers import ClipAction, RescaleAction

from creaturegym import InputError, evaluate, record

DATASET_ID = "robot/a-v0"


class UnboundedAgent:
    def __init__(self, observation_space, action_space):
        self.shape = action_space.shape

    def reset(self, seed=None):
        self.rng = np.random.default_rng(seed)

    def act(self, observation):
        return self.rng.uniform(-3, 3, self.shape).tolist()


class HalveAction(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env):
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ActionWrapper.__init__(self, env)

    def action(self, action):
        return np.asarray(action) / 2


def make_env(env_id="Being0World-v2"):
    return gym.make(env_id, max_episode_steps=30)


@pytest.mark.filterwarnings("ignore:.*WARN")  # Gymnasium's advice on bounds
@pytest.mark.parametrize(
    ("create_env", "low", "high"),
    [
        (make_env, -1, 1),
        (lambda: ClipAction(make_env()), -1, 1),
        (lambda: RescaleAction(make_env(), -0.3, 0.7), -0.3, 0.7),
        (lambda: ClipAction(HalveAction(make_env())), -1, 1),
        (lambda: make_env("Pendulum-v1"), -2, 2),
    ],
)
def test_minari_actions_are_in_space_and_replay_exactly(create_env, low, high):
    data = record(create_env(), UnboundedAgent, episodes=2, minari=DATASET_ID)
    dataset = minari.load_dataset(DATASET_ID)
    env = dataset.recover_environment()
    assert data.action.max() > 2.5  # the recording keeps the unclipped actions
    returns = evaluate(create_env(), UnboundedAgent, 2)["returns"]
    for seed, episode in enumerate(dataset):
        assert episode.actions.dtype == dataset.action_space.dtype
        assert all(action in dataset.action_space for action in episode.actions)
        assert np.allclose(episode.actions, data.action[seed].clip(low, high))
        env.reset(seed=seed)
        observations, rewards, *_ = zip(*map(env.step, episode.actions), strict=True)
        assert np.array_equal(observations, episode.observations[1:])
        assert np.array_equal(rewards, episode.rewards)
        assert sum(rewards) == pytest.approx(returns[seed], rel=1e-4)


def test_minari_rejects_env_that_does_not_clip():
    with pytest.raises(InputError, match="does not clip it: wrap the env in ClipAction"):
        record(HalveAction(make_env()), UnboundedAgent, minari=DATASET_ID)
    assert not minari.list_local_datasets()


@pytest.mark.parametrize(("action", "expected"), [([np.inf, 0], "finite"), ([0.5], "shape")])
def test_minari_clipping_hides_no_invalid_action(action, expected):
    agent = UnboundedAgent(None, make_env().action_space)
    agent.act = lambda observation: action
    with pytest.raises(InputError, match=expected):
        record(gym.make("Being0World-v2"), agent, minari=DATASET_ID)


def test_minari_images_are_lossless():
    env = gym.make("Being0World-v2", max_episode_steps=2, render_mode="rgb_array")
    data = record(gym.wrappers.AddRenderObservation(env), "still", minari=DATASET_ID)
    assert np.array_equal(minari.load_dataset(DATASET_ID)[0].observations[:-1], data.observation[0])


def test_minari_dataset_has_no_requirements():
    record(make_env(), "still", minari=DATASET_ID)
    assert "requirements" not in minari.load_dataset(DATASET_ID).storage.metadata
