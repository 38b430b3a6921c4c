"""The `ppo` trainer: learning, determinism, action repeat and invalid input."""

import csv
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from support import run_python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from creaturegym import evaluate, make_agent, train
from creaturegym.benchmarks.studies.worm_kinematics import record_worm, summarize_recording
from creaturegym.core.errors import InputError
from creaturegym.layouts.mirror import get_mirror
from creaturegym.trainers.ppo import segment
from creaturegym.trainers.ppo.learner import Learner
from creaturegym.trainers.ppo.rollout_buffer import RolloutCollector
from creaturegym.trainers.ppo.trainer import Ppo, find_adapter
from creaturegym.trainers.ppo.wrappers import ActionRepeat
from creaturegym.trainers.run import Run
from creaturegym.trainers.worm.wrappers import CircuitState, RewardShaping

WORM = "WormCrossing-v0"


class TerminateImmediately(gym.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, True, truncated, info


class BlockingExecutor(ThreadPoolExecutor):
    """Finishes each job before `submit` returns."""

    def submit(self, *arguments):
        future = super().submit(*arguments)
        future.result()
        return future


def make_vector_env(env_id, num_envs=1, **kwargs):
    return gym.make_vec(env_id, num_envs, autoreset_mode="SameStep", **kwargs)


def read_metrics(directory):
    return list(csv.DictReader((directory / "metrics.csv").read_text().splitlines()))


def run_updates(update_count, vector_env, agent, env, settings):
    """Train `agent` in place, and return the learner and the wrapped vector env."""
    adapter = pkgutil.resolve_name(find_adapter(agent))(agent, env, settings)
    vector_env = adapter.wrap_env(vector_env, 0)
    rng = np.random.default_rng(0)
    learner = Learner(adapter, vector_env, rng, 0)
    collector = RolloutCollector(vector_env, learner.actor, rng, seed=0)
    with ThreadPoolExecutor(1) as executor:
        for _ in range(update_count):
            learner.update_policy(collector.collect_rollout(settings.rollout_steps), executor)
    return learner, vector_env


def run_short_training(env_spec, agent_name, directory):
    """Return the weights and the metrics after four short segments, each with an episode's end."""
    directory.mkdir()
    agent = make_agent(agent_name, gym.make(env_spec))
    trainer = Ppo(steps=160, envs=2, rollout_steps=20)
    with ThreadPoolExecutor(1) as executor:
        agent = trainer.train(env_spec, agent, Run(directory, 0), executor)
    return agent.get_parameters().tolist(), read_metrics(directory)


def measure_shaping(period_logit, steps_done, **coefficients):
    """Return each step's shaping term, in full-speed rewards, and whether the worm is on land."""
    env = gym.make(WORM)
    circuit_env = CircuitState(make_vector_env(WORM), make_agent("nmap", env))
    shaped_env = RewardShaping(
        circuit_env, True, steps_done=steps_done, total_steps=10**9, **coefficients
    )
    agent = make_agent("gait-switch", env)
    observation, _ = env.reset(seed=0)
    shaped_env.reset(seed=0)
    rows = []
    for _ in range(600):
        action = agent.act(observation)
        observation, reward, _, _, info = env.step(action)
        _, shaped_rewards, *_ = shaped_env.step(np.float32([[*action, period_logit]]))
        rows.append(((shaped_rewards[0] - reward) / (0.3 * 0.03), info["on_land"]))
    return np.array(rows).T


@pytest.mark.parametrize(
    ("env_id", "agent_name", "agent_settings"),
    [
        ("Being0World-v2", "mlp", {}),
        (WORM, "mlp", {"layers": 0}),
        (WORM, "ncap", {"period": 25}),
        (WORM, "nmap", {}),
        (WORM, "mlp", {"silence": "layer0[:20],layer1[5]"}),
        (WORM, "ncap", {"silence": "dorsal[1]"}),
        (WORM, "nmap", {"silence": "ventral[2],hidden[:3],manager[4],context[0]"}),
        (WORM, "nmap", {"silence": "mode"}),
        (WORM, "nmap", {"neuromodulation": False}),
    ],
)
def test_agent_matches_trained_network(env_id, agent_name, agent_settings):
    env = gym.make(env_id, max_episode_steps=30)
    agent = make_agent(agent_name, env, **agent_settings)
    initial_parameters = agent.get_parameters()
    settings = Ppo(envs=1, rollout_steps=64, learning_rate=0.01)
    vector_env = make_vector_env(env_id, max_episode_steps=30)
    learner, vector_env = run_updates(4, vector_env, agent, env, settings)
    assert abs(agent.get_parameters() - initial_parameters).max() > 0.01

    inputs, _ = vector_env.reset(seed=5)
    for seed in (5, None):  # across an autoreset
        observation, _ = env.reset(seed=seed)
        agent.reset()
        for _ in range(30):
            means = learner.actor.compute_means(inputs).copy()
            action = agent.act(observation)
            np.testing.assert_allclose(action, means[0, : len(action)].clip(-1, 1), atol=2e-4)
            means[0, : len(action)] = action
            inputs, *_ = vector_env.step(means)
            observation, *_ = env.step(action)


@pytest.mark.long
def test_nmap_learns_two_gaits_and_beats_single_gait(tmp_path):
    train(WORM, "nmap", tmp_path)
    env = gym.make(WORM)
    summary = summarize_recording(record_worm(env, make_agent(tmp_path, env), 30))
    assert summary["water_period"] < 20 < 50 < summary["land_period"]
    assert summary["between_share"] < 0.1
    assert summary["water_speed"] > 2 * summary["land_speed"]
    assert summary["return"] > 1.3 * evaluate(env, "single-gait", 30)["metrics"]["return"]

    rows = read_metrics(tmp_path)
    assert [row["islands"] for row in rows] == ["0"] * 14 + ["1"] * 14 + ["2"] * 9 + ["4"] * 10
    events = EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()
    logged_steps = [event.step for event in events.Tensors("rollout/return")]
    assert logged_steps == [int(row["steps"]) for row in rows]
    code = f"import sys, creaturegym; creaturegym.evaluate('{WORM}', '.', 1); print(*sys.modules)"
    assert "torch" not in run_python(code, cwd=tmp_path).stdout.split()


@pytest.mark.slow
def test_mlp_learns_pendulum_without_changing_torch_rng(tmp_path):
    rng_state = torch.get_rng_state()
    settings = {"steps": 150_000, "envs": 16, "rollout_steps": 200, "epochs": 10, "gamma": 0.9}
    trained = train("Pendulum-v1", "mlp", tmp_path, settings=settings).agent
    assert torch.equal(torch.get_rng_state(), rng_state)
    scores = evaluate("Pendulum-v1", tmp_path)
    assert scores["returns"] == evaluate("Pendulum-v1", trained)["returns"]
    assert scores["metrics"]["return"] > -400


def test_shaping_adds_one_bonus_per_confirmed_crossing():
    shaping, on_land = measure_shaping(0, 10**9, transition_bonus=2, mismatch_penalty=0)
    crossing_steps = np.flatnonzero(np.diff(on_land)) + 1
    confirmed_steps = [
        step for step in crossing_steps if (on_land[step : step + 10] == on_land[step]).all()
    ]
    assert 2 < np.count_nonzero(shaping) <= len(confirmed_steps)
    assert set(np.flatnonzero(shaping) - 9) <= set(confirmed_steps)
    assert shaping[shaping != 0] == pytest.approx(2)


@pytest.mark.parametrize(("progress", "ramp"), [(0, 0), (0.15, 0.5), (0.3, 1), (0.9, 1)])
def test_shaping_ramps_in_penalty_for_wrong_gait(progress, ramp):
    swim_logit = np.log(5 / 55)  # a period of 15 steps
    shaping, on_land = measure_shaping(
        swim_logit, int(progress * 10**9), transition_bonus=0, mismatch_penalty=1
    )
    np.testing.assert_allclose(shaping[1:], -ramp * on_land[:-1], atol=1e-4)


def test_shaping_uses_trainer_settings():
    def compute_reward(**settings):
        env = gym.make(WORM)
        agent = make_agent("nmap", env)
        adapter = pkgutil.resolve_name(find_adapter(agent))(agent, env, Ppo(steps=100, **settings))
        vector_env = adapter.wrap_env(make_vector_env(WORM), steps_done=14)
        vector_env.reset(seed=0)
        crawl_logit = np.log(45 / 15)  # a period of 55 steps
        _, rewards, *_ = vector_env.step(np.float32([[0, 0, 0, 0, 0, crawl_logit]]))
        return rewards[0]

    shaping = compute_reward(mismatch_penalty=3) - compute_reward(mismatch_penalty=0)
    assert shaping / (0.3 * 0.03) == pytest.approx(-3 * 0.5, rel=1e-3)


def test_bistability_loss_pulls_context_to_wells():
    def measure_distance_from_wells(bistability):
        env = gym.make(WORM)
        agent = make_agent("nmap", env)
        settings = Ppo(envs=4, rollout_steps=32, bistability=bistability)
        _, vector_env = run_updates(4, make_vector_env(WORM, 4), agent, env, settings)
        return abs(abs(vector_env.env.states["context"]) - 1).mean()

    assert measure_distance_from_wells(10) < 0.2 < measure_distance_from_wells(0)


def test_silent_unit_weights_stay_unchanged():
    env = gym.make(WORM)
    agent = make_agent("mlp", env, silence="layer0[3]")
    initial_arrays = agent.arrays()
    run_updates(1, make_vector_env(WORM, 4), agent, env, Ppo(envs=4, rollout_steps=8))
    changed = {name: array != initial_arrays[name] for name, array in agent.arrays().items()}
    for unit_mask in (changed["weight0"].any(0), changed["bias0"], changed["weight1"].any(1)):
        assert np.flatnonzero(~unit_mask).tolist() == [3]


def test_worm_mirrors_commute_with_physics():
    env = gym.make(WORM)
    mirrored_env = gym.make(WORM)
    observation_mirror = get_mirror(env.observation_space)
    action_mirror = get_mirror(env.action_space)
    rng = np.random.default_rng(0)
    angles = rng.uniform(-0.3, 0.3, 5)
    env.reset(seed=0, options={"heading": 0.0, "joint_angles": angles.tolist()})
    mirrored_env.reset(seed=0, options={"heading": 0.0, "joint_angles": (-angles).tolist()})
    for action in rng.uniform(-1, 1, (10, 5)):
        observation, *_ = env.step(action)
        actual, *_ = mirrored_env.step(action_mirror.reflect(action))
        np.testing.assert_allclose(actual, observation_mirror.reflect(observation), atol=1e-3)


def test_symmetric_actor_and_critic_stay_symmetric():
    env = gym.make(WORM)
    agent = make_agent("mlp", env)
    settings = Ppo(envs=4, rollout_steps=8, symmetric=True)
    learner, vector_env = run_updates(2, make_vector_env(WORM, 4), agent, env, settings)
    observations, *_ = vector_env.step(np.ones((4, 5)))
    batches = observations, get_mirror(env.observation_space).reflect(observations)
    actions, mirrored_actions = map(learner.actor.compute_means, batches)
    assert abs(actions).max() > 0.01
    np.testing.assert_allclose(mirrored_actions, -actions, atol=1e-5)
    inputs = map(learner.actor.normalize_observations, batches)
    values, mirrored_values = map(learner.critic.network.compute_outputs, inputs)
    np.testing.assert_allclose(values, mirrored_values, atol=1e-5)


def test_unsupported_agent_or_setting_raises(tmp_path):
    with pytest.raises(InputError, match="only these agents: mlp, ncap, nmap"):
        train(WORM, "reflex", tmp_path, trainer="ppo")
    with pytest.raises(InputError, match="minibatches=7 must divide"):
        train(WORM, "nmap", tmp_path, settings={"minibatches": 7})
    with pytest.raises(InputError, match="set lesion_step=0"):
        train(WORM, "mlp", tmp_path, agent_settings={"silence": "layer0[1]", "lesion_step": 5})
    with pytest.raises(InputError, match="set action_repeat=1"):
        train(WORM, "nmap", tmp_path, settings={"action_repeat": 2})


@pytest.mark.parametrize(
    ("settings", "agent_settings"),
    [({"envs": 4096, "rollout_steps": 4096}, {}), ({}, {"layers": 3, "units": 2048})],
)
def test_insufficient_memory_raises_before_writing(tmp_path, monkeypatch, settings, agent_settings):
    memory = psutil.virtual_memory()._replace(available=3 * 10**8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    env = gym.make(WORM)
    Ppo().check(env, make_agent("mlp", env))
    with pytest.raises(InputError, match=r"GB of memory, and 0\.3 GB is free: lower envs"):
        train(WORM, "mlp", tmp_path / "run", settings=settings, agent_settings=agent_settings)
    assert not (tmp_path / "run").exists()


def test_short_last_segment_logs_no_return(tmp_path):
    def make_env():
        return TerminateImmediately(gym.make("Pendulum-v1").unwrapped)

    env_spec = EnvSpec("Falling-v0", make_env, max_episode_steps=40)
    agent = make_agent("mlp", gym.make("Pendulum-v1"))
    with ThreadPoolExecutor(1) as executor:
        Ppo(steps=120, envs=2, rollout_steps=20).train(env_spec, agent, Run(tmp_path, 0), executor)
    full_row, short_row = read_metrics(tmp_path)
    assert float(full_row["return"]) < 0
    assert short_row["return"] in ("", "nan")


def test_action_repeat_sums_rewards_until_episode_end():
    time_limits = 4, 5, 9  # within the second repeated action, and after it
    env_fns = [partial(gym.make, WORM, max_episode_steps=limit) for limit in time_limits]
    reference_env = gym.vector.SyncVectorEnv(env_fns, autoreset_mode="SameStep")
    repeat_env = ActionRepeat(gym.vector.SyncVectorEnv(env_fns, autoreset_mode="SameStep"), 3)
    actions = np.ones((3, 5), np.float32)
    reference_env.reset(seed=0)
    repeat_env.reset(seed=0)
    repeat_env.step(actions)
    observations, rewards, terminated, truncated, infos = repeat_env.step(actions)
    steps = [reference_env.step(actions) for _ in range(6)]
    np.testing.assert_array_equal(observations, steps[-1][0])
    assert terminated.tolist() == [False] * 3
    assert truncated.tolist() == [True, True, False]
    for env_index, limit in enumerate(time_limits):
        expected = sum(step[1][env_index] for step in steps[3:limit])
        assert rewards[env_index] == pytest.approx(expected)
    for env_index, limit in enumerate(time_limits[:2]):
        expected = steps[limit - 1][4]["final_obs"][env_index]
        np.testing.assert_array_equal(infos["final_obs"][env_index], expected)


def test_action_repeat_counts_env_steps(tmp_path):
    env = gym.wrappers.TransformReward(gym.make(WORM, max_episode_steps=40), lambda reward: 1.0)
    settings = {"steps": 150, "envs": 2, "rollout_steps": 4, "action_repeat": 5, "minibatches": 1}
    with ThreadPoolExecutor(1) as executor:
        train(env, "mlp", tmp_path, settings=settings, workers=executor)
    assert (tmp_path / "metrics.csv").read_text().split() == ["steps,return", "80,40.0", "160,40.0"]


@pytest.mark.parametrize("agent_name", ["mlp", "nmap"])
def test_critic_thread_timing_does_not_change_weights(tmp_path, monkeypatch, agent_name):
    env_spec = gym.make(WORM, max_episode_steps=20).spec
    expected = run_short_training(env_spec, agent_name, tmp_path / "concurrent")
    monkeypatch.setattr(segment, "ThreadPoolExecutor", BlockingExecutor)
    assert run_short_training(env_spec, agent_name, tmp_path / "sequential") == expected


@pytest.mark.parametrize("agent_name", ["mlp", "nmap"])
def test_sync_vector_env_matches_native_vector_env(tmp_path, agent_name):
    env_spec = gym.make(WORM, max_episode_steps=20).spec
    weights, rows = run_short_training(env_spec, agent_name, tmp_path / "native")
    assert [row["islands"] for row in rows] == ["0", "1", "2", "4"]
    sync_spec = replace(env_spec, vector_entry_point=None)
    assert run_short_training(sync_spec, agent_name, tmp_path / "sync") == (weights, rows)


def test_curriculum_is_skipped_for_env_without_arguments(tmp_path):
    def make_env():
        return gym.wrappers.TransformReward(gym.make(WORM), lambda reward: 1.0)

    env_spec = EnvSpec(WORM, make_env, max_episode_steps=20)
    _, rows = run_short_training(env_spec, "nmap", tmp_path / "run")
    assert rows == [{"steps": str(steps), "return": "20.0"} for steps in (40, 80, 120, 160)]
