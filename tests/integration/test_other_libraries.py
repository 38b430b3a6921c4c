"""TorchRL, skrl and SuperSuit, each across a death and the time limit."""

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
import supersuit
import torch
from pettingzoo.utils.wrappers import BaseParallelWrapper
from skrl.envs.wrappers.torch import wrap_env
from skrl.utils.runner.torch import Runner
from torchrl.envs import GymEnv, GymWrapper, PettingZooWrapper, check_env_specs

ENV = "Being0World-v2"
GLOW = "Being0Glow-v0"
TIME_LIMIT = 6
TERMINATION_STEP = 3  # the step in which a drained creature starves


def drain_battery(env):
    """Leave the first creature the charge for a few steps."""
    owner = (
        env.unwrapped.group if isinstance(env.unwrapped, pettingzoo.ParallelEnv) else env.unwrapped
    )
    owner.states["drain"] = 0.008
    owner.states["charge"][0, 0] = 0.0008 * (TERMINATION_STEP - 0.5)


def make_glow_env(form="parallel"):
    return pettingzoo.make(form, GLOW, max_cycles=TIME_LIMIT)


def find_true_indices(values):
    return torch.as_tensor(values).flatten().nonzero().flatten().tolist()


@pytest.mark.parametrize("env_id", [ENV, "WormCrossing-v0", "FlyWalk-v0", GLOW])
def test_torchrl_makes_an_env_by_its_id(env_id):
    env = GymEnv(env_id, max_episode_steps=TIME_LIMIT)
    check_env_specs(env)
    steps = env.rollout(2 * TIME_LIMIT, break_when_any_done=False)
    assert find_true_indices(steps["next", "truncated"]) == [TIME_LIMIT - 1, 2 * TIME_LIMIT - 1]


def test_torchrl_frame_skip_termination_and_unknown_setting():
    assert (
        len(GymEnv(ENV, frame_skip=2, max_episode_steps=TIME_LIMIT).rollout(100)) == TIME_LIMIT // 2
    )
    env = GymEnv(ENV)
    start = env.reset()
    drain_battery(env._env)
    steps = env.rollout(100, auto_reset=False, tensordict=start)
    assert find_true_indices(steps["next", "terminated"]) == [TERMINATION_STEP - 1]
    with pytest.raises(TypeError, match="did you mean 'camera'"):
        GymEnv(ENV, camra=True)


def test_torchrl_takes_a_vector_env():
    envs = gym.make_vec(ENV, 2, autoreset_mode="SameStep", max_episode_steps=TIME_LIMIT)
    env = GymWrapper(envs)
    check_env_specs(env)
    start = env.reset()
    drain_battery(envs)
    steps = env.rollout(
        TIME_LIMIT + 1, auto_reset=False, tensordict=start, break_when_any_done=False
    )
    assert [find_true_indices(item) for item in steps["next", "terminated"]] == [
        [TERMINATION_STEP - 1],
        [],
    ]
    assert [find_true_indices(item) for item in steps["next", "truncated"]] == [
        [],
        [TIME_LIMIT - 1],
    ]
    charges = (
        steps["next", "observation"][0, TERMINATION_STEP - 1, 4],
        steps["observation"][0, TERMINATION_STEP, 4],
    )
    assert charges == (0, 0.5)


@pytest.mark.parametrize("form", ["parallel", "aec"])
def test_torchrl_continues_glow_after_termination(form):
    world = make_glow_env(form)
    groups = {"all": world.possible_agents}
    env = PettingZooWrapper(
        world, return_state=True, group_map=groups, use_mask=True, done_on_any=False
    )
    check_env_specs(env)
    start = env.reset()
    drain_battery(world)
    steps = env.rollout(100, auto_reset=False, tensordict=start)
    assert steps["next", "done"][-1]
    assert steps["next", "all", "terminated"][-1].flatten().tolist() == [True, False]
    # Taking turns, the dead one has a last turn of its own.
    assert len(steps) == (TIME_LIMIT if form == "parallel" else TIME_LIMIT + TERMINATION_STEP + 1)
    np.testing.assert_array_equal(steps["next", "state"][-1], world.state())
    assert env.rollout(100)["next", "done"][-1]


def test_skrl_takes_a_single_env():
    env = wrap_env(gym.make(ENV, max_episode_steps=TIME_LIMIT), verbose=False)
    env.reset()
    assert find_true_indices([env.step(torch.zeros(1, 2))[3] for _ in range(TIME_LIMIT)]) == [
        TIME_LIMIT - 1
    ]
    env.reset()
    drain_battery(env._env)
    assert find_true_indices([env.step(torch.zeros(1, 2))[2] for _ in range(TERMINATION_STEP)]) == [
        TERMINATION_STEP - 1
    ]


@pytest.mark.parametrize("env_id", [ENV, "WormCrossing-v0", "FlyWalk-v0"])
def test_skrl_recognises_a_vector_env(env_id):
    env = wrap_env(gym.make_vec(env_id, 2, max_episode_steps=TIME_LIMIT), verbose=False)
    observations, _ = env.reset()
    assert observations.shape == (2, *env.observation_space.shape)
    actions = torch.zeros(2, *env.action_space.shape)
    truncated = torch.hstack([env.step(actions)[3] for _ in range(TIME_LIMIT + 2)])
    assert [find_true_indices(item) for item in truncated] == [[TIME_LIMIT - 1]] * 2


def test_skrl_vector_env_terminates_and_renders():
    envs = gym.make_vec(ENV, 2, render_mode="rgb_array")
    env = wrap_env(envs, verbose=False)
    env.reset()
    drain_battery(envs)
    terminated = torch.hstack([env.step(torch.zeros(2, 2))[2] for _ in range(TIME_LIMIT)])
    assert [find_true_indices(item) for item in terminated] == [[TERMINATION_STEP - 1], []]
    np.testing.assert_array_equal(env.render(), envs.render())


def test_skrl_runs_glow_with_global_state():
    world = make_glow_env()
    env = wrap_env(world, verbose=False)
    endings = []
    env.reset()
    drain_battery(world)
    while env.agents:
        _, _, terminated, truncated, _ = env.step(
            dict.fromkeys(env.possible_agents, torch.ones(1, 2))
        )
        endings += [
            (name, bool(terminated[name]))
            for name in terminated
            if terminated[name] | truncated[name]
        ]
        np.testing.assert_array_equal(env.state()["creature_1"], [world.state()])
    assert endings == [("creature_0", True), ("creature_1", False)]
    assert env.state_space("creature_0") == world.state_space


def test_supersuit_vectorizes_glow_across_termination():
    world = make_glow_env()
    envs = supersuit.pettingzoo_env_to_vec_env_v1(supersuit.black_death_v3(world))
    envs.reset(seed=0)
    drain_battery(world)
    steps = [envs.step(np.ones((2, 2), np.float32)) for _ in range(TIME_LIMIT + 2)]
    charges = np.array([step[0][:, 4] for step in steps])
    assert find_true_indices(charges[:, 0] == 0) == list(range(TERMINATION_STEP - 1, TIME_LIMIT))
    assert find_true_indices([step[2].all() for step in steps]) == [TIME_LIMIT]
    assert charges[TIME_LIMIT].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("form", ["parallel", "aec"])
def test_supersuit_wrappers_keep_glow_state(form):
    world = make_glow_env(form)
    env = supersuit.frame_stack_v1(supersuit.clip_actions_v0(world), 2)
    seen = []
    env.reset(seed=0)
    drain_battery(world)
    while env.agents:
        if form == "parallel":
            seen += env.step({name: np.ones(2, np.float32) for name in env.agents})[0].values()
        else:
            observation, _, terminated, truncated, _ = env.last()
            seen.append(observation)
            env.step(None if terminated or truncated else np.ones(2, np.float32))
    assert np.shape(seen) == (TERMINATION_STEP + TIME_LIMIT + 2 * (form == "aec"), 24)
    assert env.state() in env.state_space


def test_supersuit_wraps_and_batches_a_single_env():
    stacked = supersuit.frame_stack_v1(gym.make(ENV, max_episode_steps=TIME_LIMIT), 2)
    envs = supersuit.gym_vec_env_v0(stacked, 2)
    envs.reset(seed=0)
    drain_battery(envs.envs[0])
    steps = [envs.step(np.zeros((2, 2), np.float32)) for _ in range(TIME_LIMIT)]
    assert steps[0][0].shape == (2, 24)
    assert find_true_indices([step[2][0] for step in steps]) == [TERMINATION_STEP - 1]
    assert find_true_indices([step[3][1] for step in steps]) == [TIME_LIMIT - 1]


@pytest.mark.slow
def test_skrl_mappo_trains_on_glow(tmp_path):
    class Drained(BaseParallelWrapper):
        episodes = 0

        def reset(self, seed=None, options=None):
            results = super().reset(seed, options)
            drain_battery(self)
            self.episodes += 1
            return results

    def describe_network(kind, source, output):
        layers = [{"name": "net", "input": source, "layers": [8], "activations": "tanh"}]
        return {"class": kind, "network": layers, "output": output}

    world = Drained(make_glow_env())
    settings = {
        "seed": 0,
        "models": {
            "separate": True,
            "policy": describe_network("GaussianMixin", "OBSERVATIONS", "ACTIONS"),
            "value": describe_network("DeterministicMixin", "STATES", "ONE"),
        },
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": {
            "class": "MAPPO",
            "rollouts": 8,
            "learning_rate_scheduler_kwargs": {name: {} for name in world.possible_agents},
            "experiment": {"directory": str(tmp_path)},
        },
        "trainer": {
            "class": "SequentialTrainer",
            "timesteps": 3 * TIME_LIMIT,
            "headless": True,
            "close_environment_at_exit": False,
        },
    }
    runner = Runner(wrap_env(supersuit.black_death_v3(world), verbose=False), settings)
    weights = next(runner.agent.policies["creature_1"].parameters())
    before = weights.detach().clone()
    runner.run()
    assert world.episodes == 4
    assert weights.isfinite().all()
    assert not torch.equal(weights, before)
