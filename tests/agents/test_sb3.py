"""Stable-Baselines3 agents, against the model's `predict` under its training wrappers."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
import supersuit
import torch
from gymnasium import wrappers
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import ARS, TQC, TRPO, CrossQ, RecurrentPPO
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecCheckNan,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
)

from creaturegym import MisfitError, SB3VecEnv, evaluate, make_agent
from creaturegym.agents.sb3 import parse_sb3_spec
from creaturegym.core.errors import InputError

ENV_ID = "Being0World-v2"
EPISODE_STEPS = 12
POLICY_KWARGS = {"net_arch": [8]}
ON_POLICY_OPTIONS = {"n_steps": 16, "batch_size": 16, "policy_kwargs": POLICY_KWARGS}
OFF_POLICY_OPTIONS = {
    "learning_starts": 28,
    "buffer_size": 100,
    "batch_size": 8,
    "policy_kwargs": POLICY_KWARGS,
}
FILE_STEMS = st.text("ab+ -_", min_size=1, max_size=8)


class ShiftReward(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1


def make_env(env_id=ENV_ID):
    return gym.make(env_id, max_episode_steps=EPISODE_STEPS)


def halve_actions(env):
    return wrappers.TransformAction(env, lambda action: action / 2, env.action_space)


def train_model(vec_env, algorithm=PPO, policy="MlpPolicy", options=ON_POLICY_OPTIONS):
    return algorithm(policy, vec_env, seed=0, device="cpu", **copy.deepcopy(options)).learn(32)


def compute_reference_returns(model):
    """Return the approximate returns of seeds 0 and 1 in the model's training env."""
    vec_env = model.get_env()
    normalizer = model.get_vec_normalize_env()
    if normalizer:
        normalizer.training = False
        normalizer.norm_reward = False
    returns = []
    for seed in (0, 1):
        vec_env.seed(seed)
        observations = vec_env.reset()
        state = None
        for step in range(EPISODE_STEPS):
            episode_start = np.array([step == 0])
            actions, state = model.predict(observations, state, episode_start, deterministic=True)
            observations, _, _, infos = vec_env.step(actions)
        returns.append(infos[0]["episode"]["r"])
    return pytest.approx(returns, abs=2e-6)


def get_returns(source, env=None):
    return evaluate(env or make_env(), source, 2)["returns"]


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (PPO, "MlpPolicy", ON_POLICY_OPTIONS),
        (PPO, "MlpPolicy", ON_POLICY_OPTIONS | {"use_sde": True}),
        (A2C, "MlpPolicy", {"n_steps": 16}),
        (TRPO, "MlpPolicy", ON_POLICY_OPTIONS),
        (RecurrentPPO, "MlpLstmPolicy", ON_POLICY_OPTIONS | {"n_epochs": 1}),
        (SAC, "MlpPolicy", OFF_POLICY_OPTIONS | {"use_sde": True}),
        (SAC, "MlpPolicy", OFF_POLICY_OPTIONS),
        (TD3, "MlpPolicy", OFF_POLICY_OPTIONS),
        (DDPG, "MlpPolicy", OFF_POLICY_OPTIONS),
        (TQC, "MlpPolicy", OFF_POLICY_OPTIONS),
        (CrossQ, "MlpPolicy", OFF_POLICY_OPTIONS),
        (ARS, "LinearPolicy", {"n_delta": 2}),
        (ARS, "MlpPolicy", {"n_delta": 2, "zero_policy": False}),
    ],
)
def test_live_saved_and_copied_models_match_reference(tmp_path, algorithm, policy, options):
    model = train_model(VecNormalize(make_vec_env(make_env)), algorithm, policy, options)
    model_path = tmp_path / "a+b.zip"
    normalizer_path = tmp_path / "c+d.pkl"
    model.save(model_path)
    model.get_env().save(normalizer_path)
    expected = compute_reference_returns(model)
    rng_state = torch.get_rng_state()
    for source in (model, f"sb3:{model_path}+{normalizer_path}"):
        agent = make_agent(source, make_env())
        assert agent.training_cost == f"{model.num_timesteps} steps"
        for instance in (agent, copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))):
            assert get_returns(instance) == expected
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert get_returns(f"sb3:{model_path}+none") != expected


@pytest.mark.parametrize(
    "make_training_env",
    [
        lambda: make_vec_env(make_env, wrapper_class=ShiftReward),
        lambda: VecNormalize(make_vec_env(make_env), norm_obs=False),
        lambda: VecFrameStack(VecNormalize(make_vec_env(make_env), clip_obs=1), 3),
        lambda: VecCheckNan(VecNormalize(VecFrameStack(make_vec_env(make_env), 3))),
        lambda: VecNormalize(
            SB3VecEnv(
                gym.make_vec(ENV_ID, 1, autoreset_mode="SameStep", max_episode_steps=EPISODE_STEPS)
            )
        ),
    ],
)
def test_live_model_reproduces_vector_wrappers(make_training_env):
    model = train_model(make_training_env())
    assert get_returns(model) == compute_reference_returns(model)


def test_reward_only_normalizer_file_is_optional(tmp_path):
    model = train_model(VecNormalize(make_vec_env(make_env), norm_obs=False))
    model.save(tmp_path / "model")
    model.get_env().save(tmp_path / "statistics")
    for normalizer in ("none", tmp_path / "statistics"):
        spec = f"sb3:{tmp_path / 'model'}+{normalizer}"
        assert get_returns(spec) == compute_reference_returns(model)


def test_agent_is_unaffected_by_later_training():
    model = train_model(VecNormalize(make_vec_env(make_env)))
    agent = make_agent(model, make_env())
    original_returns = get_returns(agent)
    model.learn(32)
    assert get_returns(agent) == original_returns
    assert get_returns(model) != original_returns


def test_space_preserving_training_wrapper_is_required():
    class DoubleObservation(VecEnvWrapper):
        def reset(self):
            return 2 * self.venv.reset()

        def step_wait(self):
            observations, rewards, dones, infos = self.venv.step_wait()
            return 2 * observations, rewards, dones, infos

    model = train_model(make_vec_env(make_env, wrapper_class=halve_actions))
    assert get_returns(model, halve_actions(make_env())) == compute_reference_returns(model)
    with pytest.raises(MisfitError, match="trained under TransformAction"):
        get_returns(model)

    model = train_model(DoubleObservation(make_vec_env(make_env)))
    with pytest.raises(MisfitError, match="trained under DoubleObservation"):
        get_returns(model)

    vector_env = gym.make_vec(ENV_ID, 2, autoreset_mode="SameStep")
    model = train_model(SB3VecEnv(wrappers.vector.TransformAction(vector_env, np.negative)))
    with pytest.raises(MisfitError, match="trained under TransformAction"):
        get_returns(model)


@pytest.mark.slow
def test_wrappers_are_detected_in_subprocesses():
    def make_wrapped_env():
        import creaturegym  # noqa: F401

        env = gym.make(ENV_ID)
        return wrappers.TransformObservation(env, np.negative, env.observation_space)

    model = train_model(SubprocVecEnv([make_wrapped_env], "spawn"))
    assert make_agent(model, make_wrapped_env()).category == "trained"
    with pytest.raises(MisfitError, match="trained under TransformObservation"):
        get_returns(model)
    model.get_env().close()
    with pytest.raises(InputError, match="SubprocVecEnv cannot be seen"):
        get_returns(model)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (
            lambda env: wrappers.RescaleAction(env, np.float32(0), np.float32(2)),
            r"actions with other bounds: 0 to 2 at \[0\], not on this env's -1 to 1",
        ),
        (
            lambda env: wrappers.RescaleObservation(env, np.float32(-1), np.float32(1)),
            "observations with other bounds: -1 to 1",
        ),
        (lambda env: wrappers.FrameStackObservation(env, 2), r"shape \(2, 12\), not on .* \(12,\)"),
    ],
)
def test_file_with_different_spaces_raises_misfit_error(tmp_path, wrapper, message):
    model = PPO("MlpPolicy", DummyVecEnv([lambda: wrapper(make_env())]), **ON_POLICY_OPTIONS)
    model.save(tmp_path / "model")
    spec = f"sb3:{tmp_path / 'model.zip'}+none"
    with pytest.raises(MisfitError, match=rf"model\.zip was trained on .*{message}"):
        make_agent(spec, make_env())
    assert len(get_returns(spec, wrapper(make_env()))) == 2


def test_missing_or_invalid_normalizer_raises_input_error(tmp_path):
    path = tmp_path / "model.zip"
    model = PPO("MlpPolicy", make_env(), **ON_POLICY_OPTIONS)
    model.save(path)
    VecNormalize(make_vec_env("WormCrossing-v0")).save(tmp_path / "worm.pkl")
    (tmp_path / "list.pkl").write_bytes(pickle.dumps([]))
    for source, message in [
        (path, r"sb3:.*model\.zip"),
        (f"sb3:{path}", r"model\.zip\+vecnormalize\.pkl or as sb3:.*model\.zip\+none"),
        (PPO.load(path), r"has no env.*\+none"),
        (model.policy, "pass its whole model"),
        (f"sb3:{path}+{tmp_path / 'worm.pkl'}", r"worm\.pkl was trained on observations of shape"),
        (f"sb3:{path}+{tmp_path / 'list.pkl'}", "is not a saved VecNormalize"),
        (f"sb3:{path}+{tmp_path / 'absent.pkl'}", r"cannot load .*absent\.pkl"),
        (f"sb3:{tmp_path / 'list.pkl'}+none", r"cannot load .*list\.pkl"),
    ]:
        with pytest.raises(InputError, match=message):
            make_agent(source, make_env())


def test_model_is_shared_across_multi_agent_env(tmp_path):
    model = train_model(VecNormalize(make_vec_env(make_env)))
    model.save(tmp_path / "model")
    model.get_env().save(tmp_path / "normalizer.pkl")
    env = make_env("Being0Glow-v0")
    returns = get_returns(f"sb3:{tmp_path / 'model.zip'}+{tmp_path / 'normalizer.pkl'}", env)
    observations, _ = env.reset(seed=0)
    expected_return = 0
    for _ in range(EPISODE_STEPS):
        actions, _ = model.predict(model.get_env().normalize_obs(observations), deterministic=True)
        observations, reward, *_ = env.step(actions)
        expected_return += reward
    assert returns[0] == pytest.approx(expected_return)
    assert get_returns(model, env) == returns


def test_live_supersuit_model_is_supported():
    def make_shared_model(parallel_env):
        vector_env = supersuit.pettingzoo_env_to_vec_env_v1(supersuit.black_death_v3(parallel_env))
        vec_env = supersuit.concat_vec_envs_v1(vector_env, 1, base_class="stable_baselines3")
        return PPO("MlpPolicy", vec_env, **ON_POLICY_OPTIONS)

    parallel_env = pettingzoo.make("parallel", "Being0Glow-v0")
    env = make_env("Being0Glow-v0")
    model = make_shared_model(parallel_env)
    observations, _ = env.reset(seed=0)
    expected, _ = model.predict(observations, deterministic=True)
    np.testing.assert_allclose(make_agent(model, env).act(observations), expected, atol=1e-7)
    with pytest.raises(MisfitError, match="which this env lacks"):
        make_agent(make_shared_model(supersuit.delay_observations_v0(parallel_env, 2)), env)


@given(FILE_STEMS, FILE_STEMS)
def test_spec_allows_plus_in_file_names(model_stem, normalizer_stem):
    model_path, normalizer_path = parse_sb3_spec(f"{model_stem}.zip+{normalizer_stem}.pkl")
    assert str(model_path) == f"{model_stem}.zip"
    assert str(normalizer_path) == f"{normalizer_stem}.pkl"
    assert parse_sb3_spec(f"{model_stem}.zip+none") == (model_path, None)
    with pytest.raises(InputError, match="does not say"):
        parse_sb3_spec(f"{model_stem}.zip")
