"""Batched rollouts and vectorized agents are bit-exact with a plain step loop."""

import copy
import threading
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import MisfitError, evaluate, make_agent
from creaturegym.core.errors import InputError
from creaturegym.core.seeding import derive_agent_seed, derive_replica_seed
from creaturegym.rollouts.runner import get_max_batch_size, run_episode, run_episodes

WORM = "WormCrossing-v0"
BEING0 = "Being0World-v1"
GLOW = "Being0Glow-v0"
AGENT_NAMES = {
    BEING0: ["cfc", "mlp-ppo", "random", "still", "braitenberg", "oracle", "kalman", "being0"],
    WORM: ["ncap", "nmap-ppo", "reflex", "gait-switch", "gait-oracle", "single-gait"],
    GLOW: ["cfc", "random", "kalman"],
}
ENV_AGENT_PAIRS = [(env_id, name) for env_id, names in AGENT_NAMES.items() for name in names]


def run_reference_loop(env, agent, seed):
    """Return the trace of one episode, using only Gymnasium's API."""
    observation, _ = env.reset(seed=seed)
    agent.reset(seed=derive_agent_seed(seed))
    rows = []
    done = False
    while not done:
        observation, reward, terminated, truncated, info = env.step(agent.act(observation))
        rows.append(info | {"reward": reward})
        done = terminated or truncated
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


@pytest.mark.parametrize(("env_id", "agent_name"), ENV_AGENT_PAIRS)
def test_traces_match_reference_loop(env_id, agent_name):
    env = gym.make(env_id, max_episode_steps=3000 if agent_name in ("still", "cfc") else 600)
    agent = make_agent(agent_name, env)
    seeds = range(5, 75 if agent_name in ("cfc", "nmap-ppo") else 9)
    assert get_max_batch_size(env, agent) > 1 or env_id == BEING0
    traces = list(run_episodes(env, agent, seeds))
    for index in (0, 2, -1):
        np.testing.assert_equal(traces[index], run_reference_loop(env, agent, seeds[index]))
    if (env_id, agent_name) == (BEING0, "cfc"):  # these episodes terminate at different steps
        assert len({len(trace["reward"]) for trace in traces}) > 3


@pytest.mark.parametrize("num_agents", [2, 3, 33])
def test_batched_groups_match_reference_loop(num_agents):
    settings = {"drift": True, "lamp_jumps": True, "randomize": {"speed": (0.01, 0.05)}}
    env = gym.make(GLOW, creatures=num_agents, max_episode_steps=1500, **settings)
    env.unwrapped.states["drain"][0, 1] = 0.004  # each group's second creature runs out of charge
    agent = make_agent("braitenberg", env)
    seeds = range(70 // num_agents)
    traces = list(run_episodes(env, agent, seeds))
    for index in (1, -1):
        np.testing.assert_equal(traces[index], run_reference_loop(env, agent, seeds[index]))


def test_mujoco_fly_batch_size_is_core_count_outside_workers(monkeypatch):
    pytest.importorskip("flygym")
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    monkeypatch.setattr("threading.main_thread", threading.current_thread)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    env = gym.make("FlyChemotaxis-v0", max_episode_steps=20)
    agent = make_agent("best", env)
    assert get_max_batch_size(env, agent) == 2
    traces = list(run_episodes(env, agent, range(3)))
    np.testing.assert_equal(traces, [run_reference_loop(env, agent, seed) for seed in range(3)])

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert get_max_batch_size(gym.make("FlyChemotaxis-v0"), agent) == 1


@pytest.mark.parametrize(
    ("env_id", "agent_name"),
    [(WORM, "nmap"), (WORM, "ncap"), (WORM, "mlp"), (BEING0, "cfc"), (GLOW, "cfc")],
)
def test_per_episode_parameters_match_reference_loop(env_id, agent_name):
    env = gym.make(env_id, max_episode_steps=40)
    agent = make_agent(agent_name, env)
    initial_parameters = agent.get_parameters()
    noise = np.random.default_rng(0).normal(0, 0.3, (70, len(initial_parameters)))
    episode_parameters = initial_parameters + noise
    traces = list(run_episodes(env, agent, [3] * 70, episode_parameters))
    np.testing.assert_array_equal(agent.get_parameters(), initial_parameters)
    for index in (0, 33, 69):
        agent.set_parameters(episode_parameters[index])
        np.testing.assert_equal(traces[index], run_reference_loop(env, agent, 3))


class UnbatchedRandomAgent:
    def __init__(self, observation_space, action_space):
        self.action_shape = action_space.shape

    def reset(self, seed=None):
        self.rng = np.random.default_rng(seed)

    def act(self, observation):
        return self.rng.uniform(-1, 1, self.action_shape).astype(np.float32)


@pytest.mark.parametrize("vectorization_mode", ["vector_entry_point", "sync"])
@pytest.mark.parametrize(
    ("env_id", "agent_source"),
    [
        *ENV_AGENT_PAIRS,
        (WORM, UnbatchedRandomAgent),
        (GLOW, UnbatchedRandomAgent),
        ("FlyEscape-v0", "best"),
    ],
)
def test_vectorized_agent_matches_single_agent_after_masked_reset(
    env_id, agent_source, vectorization_mode
):
    vector_env = gym.make_vec(env_id, 3, vectorization_mode)
    vectorized_agent = make_agent(agent_source, vector_env)
    reset_mask = np.array([False, True, False])
    observations, _ = vector_env.reset(seed=0)
    vectorized_agent.reset(seed=10)
    action_history = []
    for step in range(9):
        if step == 4:
            observations, _ = vector_env.reset(seed=20, options={"reset_mask": reset_mask})
            vectorized_agent.reset(30, mask=reset_mask)
        action_history.append(vectorized_agent.act(observations))
        observations, *_ = vector_env.step(action_history[-1])

    env = gym.make(env_id)
    single_agent = make_agent(agent_source, env)
    for env_index, first_step, env_seed, agent_seed in ((2, 0, 2, 12), (1, 4, 21, 31)):
        observation, _ = env.reset(seed=env_seed)
        single_agent.reset(seed=agent_seed)
        for actions in action_history[first_step:]:
            np.testing.assert_array_equal(actions[env_index], single_agent.act(observation))
            observation, *_ = env.step(actions[env_index])


def test_group_member_matches_single_agent(world):
    env = gym.make(GLOW, creatures=3)
    assert env.observation_space.shape == (3, 12)
    assert env.action_space.shape == (3, 2)
    group_agent = make_agent("kalman", env)
    single_agent = make_agent("kalman", world)
    observations, _ = env.reset()
    group_agent.reset(seed=1)
    single_agent.reset(seed=derive_replica_seed(1, 2))
    for _ in range(20):
        actions = group_agent.act(observations)
        np.testing.assert_array_equal(actions[2], single_agent.act(observations[2]))
        observations, *_ = env.step(actions)


@pytest.mark.parametrize("agent_name", ["mlp", "kalman"])
def test_vectorized_agent_rejects_invalid_input_without_side_effects(agent_name):
    vector_env = gym.make_vec(BEING0, 4)
    agent = make_agent(agent_name, vector_env)
    observations, _ = vector_env.reset(seed=0)
    agent.act(observations)
    agent_copy = copy.deepcopy(agent)
    with pytest.raises(InputError, match="shape"):
        agent.act(observations[0])
    with pytest.raises(InputError, match="mask must be 4 booleans"):
        agent.reset(0, mask=[1, 2])
    with pytest.raises(InputError, match="2 seeds for 4 envs"):
        agent.reset([1, 2])
    np.testing.assert_array_equal(agent_copy.act(2 * observations), agent.act(2 * observations))


def test_callback_receives_every_step_and_stops_episodes():
    env = gym.make(WORM)
    agent = make_agent("reflex", env)

    def run_until_land(seeds):
        observations = {}

        def stop_on_land(runner):
            for seed, observation in zip(runner.seeds, runner.observations, strict=True):
                observations[seed, runner.steps] = observation.copy()
            return runner.infos["on_land"]

        return list(run_episodes(env, agent, seeds, callback=stop_on_land)), observations

    batch_traces, batch_observations = run_until_land(range(4))
    for trace in batch_traces:
        assert trace["on_land"].tolist().index(True) == len(trace["reward"]) - 1

    single_traces, single_observations = run_until_land([2])
    np.testing.assert_equal(single_traces, batch_traces[2:3])
    assert len(single_observations) == 1 + len(batch_traces[2]["reward"])
    for key, observation in single_observations.items():
        np.testing.assert_equal(observation, batch_observations[key])


def test_batching_respects_modified_env_and_agent():
    env = gym.make(WORM, max_episode_steps=50)
    agent = make_agent("ncap", env)
    default_returns = evaluate(env, "ncap", 4)["returns"]
    env.unwrapped.states["gear"] /= 2
    expected_returns = [run_reference_loop(env, agent, seed)["reward"].sum() for seed in range(4)]
    assert evaluate(env, agent, 4)["returns"] == expected_returns != default_returns

    class ConstantRewardEnv(type(env.unwrapped)):
        def step(self, action):
            observation, _, terminated, truncated, info = super().step(action)
            return observation, 1.0, terminated, truncated, info

    subclass_env = gym.wrappers.TimeLimit(ConstantRewardEnv(), 7)
    assert evaluate(subclass_env, "ncap", 4)["returns"] == [7] * 4

    agent.act = lambda observation: np.zeros(5)
    assert evaluate(env, agent, 4)["returns"] == evaluate(env, "still", 4)["returns"]


def test_agent_finds_observation_parts_through_wrapper(world):
    class UnnamedPartsEnv(gym.Env):
        observation_space = gym.spaces.Box(-1, 1, (12,))
        action_space = gym.spaces.Box(-1, 1, (2,))

    with pytest.raises(MisfitError, match="no 'panel_left'"):
        make_agent("kalman", UnnamedPartsEnv())

    vector_env = gym.make_vec(BEING0, 2, "sync", wrappers=[gym.wrappers.FlattenObservation])
    observations, _ = vector_env.reset(seed=0)
    assert make_agent("kalman", vector_env).act(observations).shape == (2, 2)

    wrapped_env = gym.wrappers.FlattenObservation(world)
    expected = run_episode(world, make_agent("kalman", world), 0)
    actual = run_episode(wrapped_env, make_agent("kalman", wrapped_env), 0)
    np.testing.assert_equal(actual, expected)


def test_peak_memory_is_independent_of_episode_count():
    def measure_peak_bytes(episode_count):
        tracemalloc.start()
        evaluate(gym.make(BEING0, max_episode_steps=1000), "still", episode_count)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(4)  # warm up
    assert measure_peak_bytes(1280) < 1.3 * measure_peak_bytes(384)
