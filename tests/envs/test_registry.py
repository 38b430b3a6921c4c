"""Task registration, and the attribute interface of the registered vector envs."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from support import run_python


def test_unversioned_id_is_latest_without_deprecating_v1():
    with pytest.warns(UserWarning, match="latest versioned"):
        assert gym.make("Being0World").unwrapped.options.world == "v2"
    assert gym.spec("Being0World-v2").version == 2
    with warnings.catch_warnings(action="error"):
        gym.make("Being0World-v1")
    with pytest.warns(DeprecationWarning, match="CartPole-v0 is out of date"):
        gym.make("CartPole-v0")


def test_import_is_lazy_and_leaves_environ_unchanged():
    code = """
import sys, gymnasium as gym
events = []
sys.addaudithook(lambda event, _: events.append(event))
import creaturegym
assert not {"os.putenv", "os.unsetenv"} & set(events)
assert not {"numba", "mujoco", "torch", "pettingzoo", "creaturegym.envs.base"} & set(sys.modules)
import pettingzoo
assert pettingzoo.spec("parallel", "Being0Glow-v0")
assert gym.spec("WormCrossing-v0").max_episode_steps == 1000
assert type(gym.spec("WormCrossing-v0")) is type(gym.spec("CartPole-v1"))
"""
    run_python(code)


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("Being0World-v2", {}),
        ("WormCrossing-v0", {}),
        ("WormCrossing-v0", {"physics": "dm_control"}),
    ],
)
def test_vector_env_attributes_match_sync_vector_env(env_id, options):
    def collect_attributes(mode):
        envs = gym.make_vec(env_id, 3, mode, render_mode="rgb_array", **options)
        envs.reset(seed=4)
        envs.set_attr("label", ["a", "b", "c"])
        envs.set_attr("shared", 7)
        names = "label shared render_mode dt options observation_space privileged_state render"
        results = [envs.get_attr(name) for name in names.split()]
        results.append(envs.np_random_seed)
        results.append([rng.random() for rng in envs.np_random])
        results.append([(spec.id, spec.max_episode_steps) for spec in envs.get_attr("spec")])
        with pytest.raises(AttributeError):
            envs.get_attr("color")
        with pytest.raises(ValueError, match="3 env"):
            envs.set_attr("label", [1, 2])
        return results, envs.call("reset", seed=1)

    np.testing.assert_equal(collect_attributes("vector_entry_point"), collect_attributes("sync"))
