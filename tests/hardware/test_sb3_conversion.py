"""Stable-Baselines3 policies on the board, compared with Stable-Baselines3 itself."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from boards import PolledBoard
from command_line import run_command
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from creaturegym import make_agent
from creaturegym.core.errors import InputError
from creaturegym.hardware import BoardAgent
from creaturegym.hardware.parity import check_parity
from creaturegym.hardware.weights import format_c_header, pack_weights

pytestmark = pytest.mark.usefixtures("kalman_weights")


def make_model(algorithm, normalize_kwargs=None, policy="MlpPolicy", **options):
    vector_env = DummyVecEnv([lambda: gym.make("Being0World-v2")])
    if normalize_kwargs is not None:
        vector_env = VecNormalize(vector_env, **normalize_kwargs)
        vector_env.seed(0)
        vector_env.reset()
        for action in np.random.default_rng(0).uniform(-1, 1, (300, 1, 2)):
            vector_env.step(action)
    model = algorithm(policy, vector_env, device="cpu", seed=0, **options)
    if algorithm in (PPO, A2C):
        model.policy.action_net.weight.data *= 100  # the initial actions are close to zero
    return model


@pytest.mark.parametrize(
    ("algorithm", "normalize_kwargs", "options"),
    [
        (PPO, {}, {}),
        (PPO, None, {"policy_kwargs": {"net_arch": [], "squash_output": True}, "use_sde": True}),
        (
            A2C,
            {"clip_obs": 2},
            {"policy_kwargs": {"net_arch": [9, 33, 5], "activation_fn": torch.nn.ReLU}},
        ),
        (SAC, {}, {"buffer_size": 1}),
        (TD3, None, {"buffer_size": 1, "policy_kwargs": {"net_arch": [64, 48]}}),
    ],
)
def test_converted_policy_matches_sb3(world, algorithm, normalize_kwargs, options):
    model = make_model(algorithm, normalize_kwargs, **options)
    board_agent = BoardAgent(PolledBoard(pack_weights(make_agent(model, world))), recording=False)
    observation, _ = world.reset(seed=0)
    observations = []
    actions = []
    board_agent.reset(0)
    for _ in range(3750):
        observations.append(observation)
        actions.append(board_agent.act(observation))
        observation, *_ = world.step(actions[-1])
    inputs = np.array(observations)
    inputs = inputs if normalize_kwargs is None else model.get_env().normalize_obs(inputs)
    error = abs(model.predict(inputs, deterministic=True)[0] - actions).max()
    print(algorithm.__name__, f"{error:.1e}")
    assert error <= 1e-5
    assert (abs(np.array(actions)) < 1).any()
    assert np.std(actions, 0).max() > 1e-3
    assert check_parity(board_agent, 50)["ticks_that_differ"] == 0


def test_saved_model_converts_like_live_model(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = make_model(PPO, {})
    model.save("model.zip")
    model.get_env().save("norm.pkl")
    run_command("board header --agent sb3:model.zip+norm.pkl --out creature.h")
    assert (tmp_path / "creature.h").read_text() == format_c_header(make_agent(model, world))


def test_unsupported_sb3_policy_is_rejected(world):
    stacked = VecFrameStack(DummyVecEnv([lambda: gym.make("Being0World-v2")]), 2)
    for model, message in (
        (make_model(PPO, policy_kwargs={"activation_fn": torch.nn.ELU}), "Linear, ELU, Linear"),
        (make_model(RecurrentPPO, policy="MlpLstmPolicy"), "got RecurrentActorCriticPolicy"),
        (make_model(TD3, buffer_size=1), "limit is 393,216"),
        (PPO("MlpPolicy", stacked, device="cpu"), "12 observations"),
    ):
        with pytest.raises(InputError, match=message):
            pack_weights(make_agent(model, world))
