"""Trainers preserve the starting policy, and save the best policy that they have validated."""

import csv
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.wrappers import ClipAction, TimeLimit

from creaturegym import make_agent, save_agent, train
from creaturegym.core.errors import InputError
from creaturegym.core.seeding import FIRST_TRAINING_SEED
from creaturegym.trainers.fly import trainer as pattern
from creaturegym.trainers.ppo import validation
from creaturegym.trainers.ppo.segment import Segment, SegmentResult
from creaturegym.trainers.run import Run

pytestmark = pytest.mark.usefixtures("skip_plotting")

WORM = "WormCrossing-v0"
PPO_SETTINGS = {"steps": 80, "envs": 2, "rollout_steps": 20, "minibatches": 1}


def run_training(env, agent, directory, trainer, **settings):
    with ThreadPoolExecutor(1) as executor:
        return train(
            env, agent, directory, trainer=trainer, settings=settings, workers=executor, resume=True
        )


def make_worm_env(time_limit=20):
    return gym.make(WORM, max_episode_steps=time_limit)


@pytest.mark.parametrize("name", ["mlp", "mlp-ppo", "mlp-best", "ncap", "nmap-ppo"])
def test_ppo_with_zero_learning_rate_changes_nothing(tmp_path, name):
    settings = PPO_SETTINGS | {"learning_rate": 0, "validation_episodes": 0}
    result = run_training(make_worm_env(), name, tmp_path, "ppo", **settings)
    np.testing.assert_equal(result.agent.arrays(), make_agent(name, make_worm_env()).arrays())


@pytest.mark.parametrize("is_trained", [False, True])
def test_ppo_fits_normalizer_only_for_initial_weights(tmp_path, is_trained):
    env = make_worm_env()
    agent = make_agent("mlp", env)
    if is_trained:
        agent.parameters[0] += 1
    save_agent(agent, tmp_path / "start.npz", env)
    settings = PPO_SETTINGS | {"validation_episodes": 0}
    result = run_training(env, tmp_path / "start.npz", tmp_path / "run", "ppo", **settings)
    assert np.array_equal(result.agent.normalizer, agent.normalizer) is is_trained


@pytest.mark.parametrize("interrupted_segment", [None, 1, 2, 3])
def test_ppo_saves_best_policy_after_decay(tmp_path, monkeypatch, interrupted_segment):
    """Replace each segment with a stub that returns a policy of known quality."""
    env = make_worm_env(200)
    best_agent = make_agent("mlp-ppo", env)
    interrupts = [interrupted_segment]

    def run_segment(segment, agent, state):
        index = segment.steps_done // segment.steps
        if index in interrupts:
            interrupts.clear()
            raise KeyboardInterrupt
        policy = make_agent("mlp-ppo", env)
        policy.parameters *= 1 if index == 1 else 0.05
        return SegmentResult(policy, {}, 0.0, {})

    monkeypatch.setattr(Segment, "run", run_segment)
    settings = PPO_SETTINGS | {"steps": 1600, "validation_episodes": 2}
    if interrupted_segment:
        with pytest.raises(KeyboardInterrupt):
            run_training(env, "mlp", tmp_path, "ppo", **settings)
    result = run_training(env, "mlp", tmp_path, "ppo", **settings)
    np.testing.assert_equal(make_agent(tmp_path, env).arrays(), best_agent.arrays())
    assert result.summary["saved_at_steps"] == 800
    rows = csv.DictReader((tmp_path / "validation.csv").read_text().splitlines())
    assert [row["steps"] for row in rows] == ["400", "800", "1200"]


def test_ppo_validation_uses_held_out_seeds_and_final_env(tmp_path, monkeypatch):
    validation_seeds = []

    def record_seeds(env_spec, agent, seeds):
        assert "islands" not in env_spec.kwargs
        validation_seeds.append(set(seeds))
        return 0.0

    monkeypatch.setattr(validation, "compute_mean_return", record_seeds)
    run_training(WORM, "mlp", tmp_path, "ppo", **PPO_SETTINGS | {"steps": 2040, "epochs": 1})
    periodic_seeds, *_, final_seeds = validation_seeds
    run = Run(tmp_path, 0)
    training_seeds = {run.episode_seed(index) + offset for index in (0, 1) for offset in (0, 1)}
    all_seeds = periodic_seeds | final_seeds | training_seeds
    assert len(all_seeds) == 8 + 32 + 4
    assert min(all_seeds) >= FIRST_TRAINING_SEED


def test_ppo_never_saves_random_initial_weights(tmp_path, monkeypatch):
    def prefer_untrained(env_spec, agent, seeds):
        return float(agent.has_initial_weights)

    monkeypatch.setattr(validation, "compute_mean_return", prefer_untrained)
    result = run_training(make_worm_env(), "mlp", tmp_path, "ppo", **PPO_SETTINGS)
    assert result.summary["saved_at_steps"] == 80


def test_ppo_validation_terminates_without_time_limit(tmp_path):
    settings = PPO_SETTINGS | {"steps": 40, "validation_episodes": 1}
    result = run_training(make_worm_env(-1), "mlp", tmp_path, "ppo", **settings)
    assert np.isfinite(result.summary["validation_return"])


@pytest.mark.parametrize(
    ("trainer", "settings"),
    [
        ("ppo", PPO_SETTINGS | {"learning_rate": 1, "validation_episodes": 1}),
        ("cma-es", {"sigma": 10, "population": 4, "generations": 1}),
        ("imitate", {"teacher": "still", "rounds": 1, "episodes": 1, "updates": 30}),
    ],
)
def test_degraded_training_saves_starting_agent(tmp_path, trainer, settings):
    env = make_worm_env(200)
    for _ in range(2):  # the second call rebuilds the result from the checkpoint
        result = run_training(env, "mlp-ppo", tmp_path, trainer, **settings)
        np.testing.assert_equal(result.agent.arrays(), make_agent("mlp-ppo", env).arrays())


def test_degraded_lifetime_training_saves_starting_agent(tmp_path):
    env = gym.make("Being0World-v2")
    agent = make_agent("kalman-lifetime", env, shuffle_reward=True)
    expected = agent.arrays()
    result = run_training(env, agent, tmp_path, "lifetime", lives=1)
    assert result.summary["saved"] == "starting agent"
    np.testing.assert_equal(result.agent.arrays(), expected)


def test_pattern_selects_best_round_on_equal_seeds(tmp_path, monkeypatch):
    returns = iter([*[0] * 4, *[10] * 4, *[1] * 4, *[11] * 4])  # the start, then round 1
    fitted_parameters = np.ones(660, np.float32)
    monkeypatch.setattr(pattern, "_fit_in_worker", lambda *arguments: (0.0, fitted_parameters))
    monkeypatch.setattr(
        pattern.PatternFirst, "_search_gait", lambda *arguments: (arguments[3], 0.0)
    )
    monkeypatch.setattr(
        pattern.PatternFirst, "compute_fitness", lambda *_, parameters: next(returns)
    )
    result = run_training("FlyWalk-v0", "best", tmp_path, "pattern", rounds=1, validation_starts=8)
    assert result.summary["best_round"] == 1


def test_cma_es_resume_refits_untrained_normalizer(tmp_path):
    def train_linear(name, generations):
        env = make_worm_env()
        settings = {"population": 4, "generations": generations}
        agent = make_agent("linear", env)
        return run_training(env, agent, tmp_path / name, "cma-es", **settings).agent

    train_linear("resumed", 1)
    np.testing.assert_equal(
        train_linear("resumed", 2).arrays(), train_linear("reference", 2).arrays()
    )


def test_ppo_trains_terrain_env_object(tmp_path):
    env = gym.make("FlyTerrain-v0", max_episode_steps=4)
    settings = PPO_SETTINGS | {"steps": 40, "validation_episodes": 1}
    assert run_training(env, "mlp", tmp_path, "ppo", **settings).summary["steps"] == 40


@pytest.mark.parametrize(
    ("trainer", "settings"),
    [
        ("ppo", PPO_SETTINGS | {"validation_episodes": 0}),
        ("cma-es", {"population": 4, "generations": 1}),
        ("imitate", {"teacher": "reflex", "rounds": 1, "episodes": 1, "updates": 3}),
    ],
)
def test_clip_action_does_not_change_training(tmp_path, trainer, settings):
    clipped_result = run_training(
        ClipAction(make_worm_env()), "mlp", tmp_path / "clipped", trainer, **settings
    )
    reference_result = run_training(
        TimeLimit(make_worm_env(), 20), "mlp", tmp_path / "reference", trainer, **settings
    )
    np.testing.assert_equal(clipped_result.agent.arrays(), reference_result.agent.arrays())


@pytest.mark.parametrize(
    ("trainer", "settings", "message"),
    [
        ("imitate", {"rounds": 1000, "episodes": 1000}, "expected at most 1,024 MiB"),
        ("imitate", {"rounds": 1, "episodes": 1000}, "lower rounds or episodes"),
        ("ppo", {"envs": 512, "rollout_steps": 1024, "epochs": 100, "minibatches": 64}, "lower"),
        ("cma-es", {"population": 4, "episodes": 32}, "lower population or episodes"),
    ],
)
def test_oversized_run_is_rejected_before_allocation(
    tmp_path, monkeypatch, trainer, settings, message
):
    env = gym.make(WORM)
    agent = make_agent("mlp", env, units=512)
    memory = psutil.virtual_memory()._replace(available=5 * 10**8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(InputError, match=message):
        run_training(env, agent, tmp_path / "run", trainer, **settings)
    assert not (tmp_path / "run").exists()
