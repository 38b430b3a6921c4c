"""A model's frame stacking and normalization are rebuilt. The oracle is its own training env."""

import copy
from collections import OrderedDict
from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import wrappers
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from creaturegym import InputError, MisfitError, SB3VecEnv, evaluate, make_agent
from creaturegym.agents.rl_zoo import read_zoo_config
from creaturegym.agents.wrapper_state import read_normalizers

BEING0 = "Being0World-v2"
FLY = "FlyJoystick-v0"  # all its observations have the same bounds


def make_env(env_id=BEING0):
    return gym.make(env_id, max_episode_steps=12)


def train_model(envs):
    options = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "policy_kwargs": {"net_arch": [8]}}
    return PPO("MlpPolicy", envs, seed=0, device="cpu", **options).learn(16)


def compute_expected_return(model):
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    model.get_env().seed(0)
    return pytest.approx(evaluate_policy(model, model.get_env(), 1)[0], abs=2e-6)


def get_return(env, agent):
    return evaluate(env, agent, 1)["returns"][0]


def save_model(model, directory):
    model.save(directory / "model.zip")
    if not (normalizer := model.get_vec_normalize_env()):
        return f"sb3:{directory / 'model.zip'}+none"
    normalizer.save(directory / "vecnormalize.pkl")
    return f"sb3:{directory / 'model.zip'}+{directory / 'vecnormalize.pkl'}"


def write_zoo_config(run_directory, **options):
    directory = run_directory / "Env-v0"
    directory.mkdir(exist_ok=True)
    (directory / "args.yml").touch()
    (directory / "config.yml").write_text(yaml.dump(OrderedDict(policy="MlpPolicy", **options)))
    return directory / "config.yml"


@pytest.mark.parametrize(
    ("env_id", "wrap"),
    [
        (BEING0, lambda envs: VecFrameStack(VecNormalize(envs), 4)),  # RL Zoo's order
        (BEING0, lambda envs: VecNormalize(VecFrameStack(envs, 4))),
        (BEING0, lambda envs: VecFrameStack(VecNormalize(envs, norm_obs=False), 4)),
        (BEING0, lambda envs: VecFrameStack(envs, 4)),
        (FLY, lambda envs: VecFrameStack(VecNormalize(envs), 4)),
    ],
)
def test_frame_stack_is_inferred_from_files(env_id, wrap, tmp_path):
    model = train_model(wrap(make_vec_env(lambda: make_env(env_id))))
    spec = save_model(model, tmp_path)
    expected = compute_expected_return(model)
    stacked_env = wrappers.FrameStackObservation(make_env(env_id), 4)
    for env in (make_env(env_id), stacked_env, wrappers.FlattenObservation(stacked_env)):
        assert get_return(env, spec) == expected
        assert get_return(env, model) == expected


def test_gymnasium_frame_stack_is_not_mistaken_for_vec_frame_stack(tmp_path):
    def make_stacked_env():
        return wrappers.FlattenObservation(wrappers.FrameStackObservation(make_env(), 4))

    model = train_model(make_vec_env(make_stacked_env))
    spec = save_model(model, tmp_path)
    assert get_return(make_stacked_env(), spec) == compute_expected_return(model)
    with pytest.raises(MisfitError, match=r"shape \(48,\)"):
        make_agent(spec, make_env())


def test_ambiguous_frame_stack_needs_wrapper_or_zoo_config(tmp_path):
    model = train_model(VecFrameStack(make_vec_env(lambda: make_env(FLY)), 4))
    spec = save_model(model, tmp_path)
    expected = compute_expected_return(model)
    with pytest.raises(MisfitError, match='padding_type="zero"'):
        make_agent(spec, make_env(FLY))
    stacked_env = wrappers.FrameStackObservation(make_env(FLY), 4, padding_type="zero")
    assert get_return(wrappers.FlattenObservation(stacked_env), spec) == expected
    write_zoo_config(tmp_path, frame_stack=4)
    assert get_return(make_env(FLY), spec) == expected
    env = wrappers.FlattenObservation(wrappers.FrameStackObservation(make_env(FLY), 4))
    assert get_return(env, spec) == expected


def test_zoo_config_reveals_missing_preprocessing(tmp_path):
    spec = save_model(train_model(make_vec_env(make_env)), tmp_path)
    write_zoo_config(tmp_path, normalize=True)
    with pytest.raises(InputError, match=r"normalize: true.*vecnormalize\.pkl"):
        make_agent(spec, make_env())
    write_zoo_config(
        tmp_path, env_wrapper=[{"gymnasium.wrappers.RepeatAction": {"num_repeats": 2}}]
    )
    with pytest.raises(MisfitError, match="trained under RepeatAction"):
        make_agent(spec, make_env())
    make_agent(spec, wrappers.RepeatAction(make_env(), 2))


def test_damaged_zoo_config_raises_only_input_error(tmp_path):
    path = write_zoo_config(tmp_path, frame_stack=4, env_wrapper=["a.B", {"c.D": {"e": 1}}])
    content = path.read_bytes()
    assert read_zoo_config(tmp_path / "model.zip")[1:] == (4, False, ["B", "D"])

    @given(st.integers(0, len(content)), st.binary(max_size=4))
    def read_damaged_config(index, inserted):
        path.write_bytes(content[:index] + inserted + content[index + 1 :])
        with suppress(InputError):
            assert read_zoo_config(tmp_path / "model.zip").frame_count >= 1

    read_damaged_config()


def test_gymnasium_normalizer_is_taken_from_live_model_and_required_for_files(tmp_path):
    model = train_model(make_vec_env(make_env, wrapper_class=wrappers.NormalizeObservation))
    training_env = model.get_env().envs[0]
    new_env = wrappers.NormalizeObservation(make_env())
    actual = get_return(new_env, model)
    training_env.update_running_mean = False
    assert actual == compute_expected_return(model)
    with pytest.raises(MisfitError, match="restore_wrappers"):
        make_agent(model, new_env)
    spec = save_model(model, tmp_path)
    with pytest.raises(MisfitError, match="this env's wrapper is new"):
        evaluate(new_env, spec)
    new_env.obs_rms = copy.deepcopy(training_env.obs_rms)
    new_env.update_running_mean = False
    assert get_return(new_env, spec) == actual


@pytest.mark.slow
def test_gymnasium_normalizer_is_read_from_forkserver_worker():
    def make_normalized_env():
        return wrappers.NormalizeObservation(gym.make(f"creaturegym:{BEING0}"))

    model = train_model(SubprocVecEnv([make_normalized_env]))
    try:
        env = make_normalized_env()
        env.obs_rms = model.get_env().get_attr("obs_rms")[0]
        env.update_running_mean = False
        assert make_agent(model, env).expected_normalizers == read_normalizers(env)
    finally:
        model.get_env().close()


def test_sb3_vec_env_has_inner_bounds_under_clip_action():
    envs = wrappers.vector.ClipAction(gym.make_vec(BEING0, 1, autoreset_mode="SameStep"))
    model = train_model(SB3VecEnv(envs))
    np.testing.assert_array_equal(model.action_space.high, [1, 1])
    assert get_return(wrappers.ClipAction(make_env()), model) == get_return(make_env(), model)
