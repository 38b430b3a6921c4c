"""`ppo`'s `symmetric` default is enabled only where the env and starting policy are symmetric."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from creaturegym import make_agent, train
from creaturegym.core.errors import InputError
from creaturegym.trainers.ppo.trainer import Ppo

WORM = "WormCrossing-v0"
FLY = "FlyJoystick-v0"
SETTINGS = {"steps": 16, "envs": 2, "rollout_steps": 8, "minibatches": 1, "validation_episodes": 0}


def resolve_default(env, agent="mlp", **agent_settings):
    agent = make_agent(agent, env, **agent_settings)
    return Ppo(symmetric=True).adapt_defaults(env, agent, overrides=()).symmetric


def run_training(env, agent, directory, **settings):
    with ThreadPoolExecutor(1) as executor:
        return train(
            env, agent, directory, settings=SETTINGS | settings, workers=executor, resume=True
        ).agent


def read_symmetric(directory):
    return json.loads((directory / "run.json").read_text())["recipe"]["settings"]["symmetric"]


def rescale_action(low, high):
    return partial(wrappers.RescaleAction, min_action=np.float32(low), max_action=np.float32(high))


def reverse_observation(env):
    return wrappers.TransformObservation(env, np.flip, env.observation_space)


def patch_step(env):
    env.unwrapped.step = env.unwrapped.step
    return env


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (wrappers.RecordEpisodeStatistics, True),
        (rescale_action(-2, 2), True),
        (rescale_action(0, 1), False),
        (partial(wrappers.RescaleObservation, min_obs=np.float32(0), max_obs=np.float32(1)), False),
        (reverse_observation, False),
        (partial(wrappers.TransformReward, func=abs), False),
        (wrappers.TimeAwareObservation, False),
        (patch_step, False),
    ],
)
def test_symmetric_default_depends_on_wrappers(wrap, expected):
    assert resolve_default(wrap(gym.make(WORM))) is expected


@pytest.mark.parametrize(
    ("env_id", "env_settings", "expected"),
    [
        (WORM, {"freeze": "joint1", "blank": "joint_angles[0]"}, True),
        (FLY, {"mass": 1.5, "speed": 10, "turn": 0}, True),
        (FLY, {"freeze": "lm,rm", "weaken": "lf=0.5,rf=0.5", "blank": "foot_contacts"}, True),
        (FLY, {"freeze": "lm"}, False),
        (FLY, {"weaken": "lf=0.5,rf=0.6"}, False),
        (FLY, {"blank": "foot_contacts[0]"}, False),
        (FLY, {"turn": 2}, False),
    ],
)
def test_symmetric_default_depends_on_env_settings(env_id, env_settings, expected):
    assert resolve_default(gym.make(env_id, **env_settings)) is expected


def test_symmetric_default_is_disabled_for_modified_mujoco_model():
    env = gym.make(FLY)
    env.unwrapped.body.model.mujoco.actuator_gainprm[0] /= 2
    assert not resolve_default(env)


@pytest.mark.parametrize(
    ("silence", "expected"), [("layer0[0]", False), ("layer0[0],layer0[32]", True)]
)
def test_symmetric_default_depends_on_silenced_units(silence, expected):
    assert resolve_default(gym.make(WORM), silence=silence) is expected


def test_symmetric_default_stays_enabled_for_symmetric_trained_policy():
    assert resolve_default(gym.make(FLY), "best")


@pytest.mark.parametrize("learning_rate", [0, 1e-9])
def test_asymmetric_starting_policy_is_preserved(tmp_path, learning_rate):
    env = gym.make(FLY)
    agent = make_agent("best", env)
    agent.parameters[-1] += 0.5
    expected = agent.arrays()
    trained = run_training(FLY, agent, tmp_path, learning_rate=learning_rate)
    assert read_symmetric(tmp_path) is False
    for name, array in trained.arrays().items():
        np.testing.assert_allclose(array, expected[name], rtol=0, atol=10 * learning_rate)


def test_symmetric_default_is_stored_for_resume(tmp_path):
    run_training(WORM, "mlp", tmp_path / "plain")
    assert read_symmetric(tmp_path / "plain") is True
    for _ in range(2):
        run_training(rescale_action(0, 1)(gym.make(WORM)), "mlp", tmp_path / "shifted")
        assert read_symmetric(tmp_path / "shifted") is False


def test_explicit_symmetric_overrides_unknown_wrapper(tmp_path):
    run_training(wrappers.TransformReward(gym.make(WORM), abs), "mlp", tmp_path, symmetric=True)
    assert read_symmetric(tmp_path) is True


def test_explicit_symmetric_rejects_asymmetric_space_and_policy(tmp_path):
    shifted_env = rescale_action(0, 1)(gym.make(WORM))
    with pytest.raises(InputError, match=r"action_space=Box\(0.0, 1.0.* from RescaleAction"):
        run_training(shifted_env, "mlp", tmp_path / "run", symmetric=True)
    with pytest.raises(InputError, match="untrained or symmetric mlp"):
        run_training(WORM, "mlp-ppo", tmp_path / "run", symmetric=True)
    assert not (tmp_path / "run").exists()
