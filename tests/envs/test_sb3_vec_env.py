"""`SB3VecEnv` against Stable-Baselines3's `DummyVecEnv` of `Monitor` envs."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from support import SINGLE_CREATURE_ENV_IDS

from creaturegym import SB3VecEnv

ENV_ID = "Being0World-v2"
NUM_ENVS = 3


def make_vec_env_pair(env_id=ENV_ID, max_episode_steps=4, **options):
    """Return an `SB3VecEnv`, and the `DummyVecEnv` that it must match."""
    options["max_episode_steps"] = max_episode_steps
    native = SB3VecEnv(gym.make_vec(env_id, NUM_ENVS, autoreset_mode="SameStep", **options))
    reference = DummyVecEnv([lambda: Monitor(gym.make(env_id, **options))] * NUM_ENVS)
    return native, reference


def assert_equal_rollouts(native, reference, num_steps):
    """Step both with the same actions, and return the final `info` of each episode."""
    native.seed(np.int32(2**31 - 2))
    reference.seed(2**31 - 2)
    np.testing.assert_array_equal(native.reset(), reference.reset())
    rng = np.random.default_rng(0)
    final_infos = []
    for _ in range(num_steps):
        actions = rng.uniform(-1, 1, (NUM_ENVS, *native.action_space.shape)).astype(np.float32)
        *actual_arrays, actual_infos = native.step(actions)
        *expected_arrays, expected_infos = reference.step(actions)
        for info in (*actual_infos, *expected_infos):
            assert info.get("episode", {}).pop("t", 0) >= 0
        assert data_equivalence(tuple(actual_arrays), tuple(expected_arrays), exact=True)
        np.testing.assert_equal(actual_infos, expected_infos)
        np.testing.assert_equal(native.reset_infos, reference.reset_infos)
        final_infos += [info for info in actual_infos if "episode" in info]
    return final_infos


@pytest.mark.parametrize("env_id", SINGLE_CREATURE_ENV_IDS)
def test_sb3_vec_env_matches_monitored_dummy_vec_env(env_id):
    native, reference = make_vec_env_pair(env_id)
    for _ in range(2):  # the second reset comes in mid-episode
        assert len(assert_equal_rollouts(native, reference, 9)) == 2 * NUM_ENVS


def test_termination_is_not_reported_as_truncation():
    final_infos = assert_equal_rollouts(*make_vec_env_pair(max_episode_steps=5000), 5000)
    assert False in [info["TimeLimit.truncated"] for info in final_infos]


def test_attributes_and_methods_are_per_env():
    results = []
    for envs in make_vec_env_pair(render_mode="rgb_array"):
        envs.seed(5)
        envs.reset()
        envs.set_attr("note", [1, 2, 3])
        envs.set_attr("note", "changed", indices=1)
        envs.set_attr("only", 7, indices=[2])
        assert callable(envs.get_attr("render")[0])
        results.append(
            [
                envs.get_attr("note"),
                envs.get_attr("only", 2),
                envs.get_attr("np_random_seed", [2, 0]),
                [space.shape for space in envs.get_attr("action_space")],
                envs.get_attr("render_mode"),
                envs.has_attr("absent"),
                envs.env_method("render"),
                envs.env_method("render", indices=[1]),
                envs.env_method("privileged_state", indices=2),
                envs.render(),
                envs.env_is_wrapped(Monitor),
                envs.env_is_wrapped(gym.wrappers.ClipAction, [0]),
            ]
        )
    np.testing.assert_equal(*results)


def test_reset_options_apply_once():
    class OptionsRecorder(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.last_options = options
            return super().reset(seed=seed)

    vector_kwargs = {"autoreset_mode": "SameStep"}
    envs = SB3VecEnv(gym.make_vec(ENV_ID, 2, "sync", vector_kwargs, [OptionsRecorder]))
    envs.set_options({"level": 2})
    envs.reset()
    assert envs.get_attr("last_options") == [{"level": 2}] * 2
    assert envs.env_is_wrapped(OptionsRecorder) == [True, True]
    envs.reset()
    assert envs.get_attr("last_options") == [None] * 2
    envs.set_options([{}, {"level": 1}])
    with pytest.raises(ValueError, match="same reset options"):
        envs.reset()


def test_sb3_logs_episode_returns():
    native, reference = make_vec_env_pair()
    logged = []
    for envs in (native, reference):
        model = PPO("MlpPolicy", envs, n_steps=8, batch_size=24, seed=0, device="cpu").learn(24)
        with warnings.catch_warnings(action="error"):
            scores = evaluate_policy(model, envs, 3, return_episode_rewards=True)
        logged.append(([(info["r"], info["l"]) for info in model.ep_info_buffer], scores))
    assert logged[0] == logged[1]
    assert len(logged[0][0]) == 2 * NUM_ENVS
    with pytest.raises(ValueError, match="SameStep"):
        SB3VecEnv(gym.make_vec(ENV_ID, NUM_ENVS))
