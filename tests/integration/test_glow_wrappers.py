"""SuperSuit's and PettingZoo's wrappers work on the glow env, through deaths and resets."""

import numpy as np
import pettingzoo
import pytest
import supersuit
from pettingzoo.utils import wrappers
from supersuit import generic_wrappers

from creaturegym import MisfitError, make_agent

ZERO_ACTION = np.zeros(2, np.float32)
SUPERSUIT_ARGUMENTS = {
    "black_death_v3": (),
    "clip_actions_v0": (),
    "clip_reward_v0": (),
    "delay_observations_v0": (2,),
    "dtype_v0": (np.float64,),
    "flatten_v0": (),
    "frame_skip_v0": (3,),
    "frame_stack_v1": (3,),
    "frame_stack_v2": (3,),
    "max_observation_v0": (2,),
    "nan_noop_v0": (ZERO_ACTION,),
    "nan_random_v0": (),
    "nan_zeros_v0": (),
    "normalize_obs_v0": (),
    "pad_action_space_v0": (),
    "pad_observations_v0": (),
    "reshape_v0": ((3, 4),),
    "scale_actions_v0": (2.0,),
    "sticky_actions_v0": (0.3,),
}
PETTINGZOO_ARGUMENTS = {
    "AgentIndicator": (),
    "ClipReward": (),
    "DelayObservation": (2,),
    "DtypeObservation": (np.float64,),
    "FlattenObservation": (),
    "FrameSkip": (3,),
    "MaxObservation": (2,),
    "NanNoop": (ZERO_ACTION,),
    "NanRandom": (),
    "NanZeros": (),
    "PadActionSpace": (),
    "PadObservations": (),
    "RescaleObservation": (),
    "ReshapeObservation": ((3, 4),),
    "ScaleAction": (2.0,),
    "StickyAction": (0.3,),
}


def make_env(form):
    return pettingzoo.make(form, "Being0Glow-v0", creatures=3, max_cycles=14)


def collect_rewards(env, seed=0):
    """Run one episode in which creature 1 starves early."""
    env.reset(seed=seed)
    env.unwrapped.group.states["charge"][0, 1] = 1e-4
    rng = np.random.default_rng(0)
    rewards = []
    while env.agents:
        actions = {name: rng.uniform(-1, 1, 2).astype(np.float32) for name in env.agents}
        if isinstance(env, pettingzoo.ParallelEnv):
            observations, step_rewards, *_ = env.step(actions)
        else:
            name = env.agent_selection
            observation, reward, terminated, truncated, _ = env.last()
            observations = {name: observation}
            step_rewards = {name: reward}
            env.step(None if terminated or truncated else actions[name])
        assert all(observations[name] in env.observation_space(name) for name in observations)
        rewards.append(dict(step_rewards))
    return rewards


@pytest.mark.parametrize("form", ["parallel", "aec"])
@pytest.mark.parametrize("name", SUPERSUIT_ARGUMENTS)
def test_supersuit_wrapper_gives_reproducible_episodes(name, form):
    wrapper = vars(generic_wrappers).get(name) or getattr(supersuit, name)
    env = wrapper(make_env(form), *SUPERSUIT_ARGUMENTS[name])
    assert collect_rewards(env) == collect_rewards(env) != collect_rewards(env, seed=1)


@pytest.mark.parametrize(("form", "suffix"), [("parallel", "ParallelV1"), ("aec", "V1")])
@pytest.mark.parametrize("name", PETTINGZOO_ARGUMENTS)
def test_pettingzoo_wrapper_gives_reproducible_episodes(name, form, suffix):
    env = getattr(wrappers, name + suffix)(make_env(form), *PETTINGZOO_ARGUMENTS[name])
    assert collect_rewards(env) == collect_rewards(env) != collect_rewards(env, seed=1)


@pytest.mark.parametrize("wrapper", [supersuit.frame_skip_v0, wrappers.FrameSkipParallelV1])
def test_random_frame_skip_is_seeded(wrapper):
    env = wrapper(make_env("parallel"), (2, 5))
    rewards = collect_rewards(env)
    assert rewards == collect_rewards(env)
    assert 3 <= len(rewards) <= 7
    assert "creature_1" not in rewards[-1]


@pytest.mark.parametrize("form", ["parallel", "aec"])
def test_make_agent_validates_pettingzoo_wrappers(form):
    make_agent("braitenberg", supersuit.dtype_v0(make_env(form), np.float64))
    scaled_env = generic_wrappers.scale_actions_v0(make_env(form), 2.0)
    for env in (scaled_env, supersuit.normalize_obs_v0(make_env(form))):
        for spec in ("braitenberg", "mlp-ppo"):
            with pytest.raises(MisfitError):
                make_agent(spec, env)
