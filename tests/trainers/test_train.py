"""How `train` resolves the starting agent, the env and the settings of a run."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import make_agent, train
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.core.errors import InputError
from creaturegym.envs import registry

pytestmark = pytest.mark.usefixtures("skip_plotting")

WORM = "WormCrossing-v0"
ENV_SETTINGS = {"max_episode_steps": 20}
CFC_SETTINGS = {"units": 2, "backbone_units": 2}


def train_with_cma_es(agent, run_directory, generations=1, env=WORM, sigma=0.3, **options):
    """Start or resume a small run, and return the trained parameters."""
    settings = {"population": 4, "generations": generations, "sigma": sigma}
    options = {"env_settings": ENV_SETTINGS, "trainer": "cma-es", "resume": True} | options
    with ThreadPoolExecutor(1) as executor:
        result = train(env, agent, run_directory, workers=executor, settings=settings, **options)
    return result.agent.get_parameters()


def read_stored_config(run_directory):
    return json.loads((run_directory / "run.json").read_text())["recipe"]


@pytest.mark.parametrize("source_change", ["extended", "deleted"])
def test_resume_ignores_changes_to_source_run(tmp_path, source_change):
    source = tmp_path / "source"
    train_with_cma_es("cfc", source, agent_settings=CFC_SETTINGS)
    expected = train_with_cma_es(source, tmp_path / "reference", 3)
    train_with_cma_es(source, tmp_path / "resumed", 1)
    if source_change == "extended":
        train_with_cma_es("cfc", source, 4)
    else:
        shutil.rmtree(source)

    actual = train_with_cma_es(source, tmp_path / "resumed", 3)
    np.testing.assert_array_equal(actual, expected)
    header, _ = AGENT_FILE.read(tmp_path / "resumed" / "agent.npz")
    assert header["training"]["started_from"]["settings"]["generations"] == 1


def test_resume_accepts_already_trained_agent_object(tmp_path):
    agent = make_agent("cfc", gym.make(WORM), **CFC_SETTINGS)
    reference_agent = make_agent("cfc", gym.make(WORM), **CFC_SETTINGS)
    train_with_cma_es(agent, tmp_path / "resumed", 1)
    actual = train_with_cma_es(agent, tmp_path / "resumed", 3)
    expected = train_with_cma_es(reference_agent, tmp_path / "reference", 3)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("agent_name", ["mlp", "cfc", "nmap"])
@pytest.mark.parametrize(
    ("run_seed", "agent_settings", "expected_seed"),
    [(0, {}, 0), (5, {}, 5), (5, {"initial_seed": 0}, 0)],
)
def test_initial_seed_defaults_to_run_seed(
    tmp_path, agent_name, run_seed, agent_settings, expected_seed
):
    actual = train_with_cma_es(
        agent_name, tmp_path, sigma=1e-9, seed=run_seed, agent_settings=agent_settings
    )
    expected_agent = make_agent(agent_name, gym.make(WORM), initial_seed=expected_seed)
    np.testing.assert_allclose(actual, expected_agent.get_parameters(), atol=1e-6)


def test_resume_of_legacy_run_keeps_initial_weights(tmp_path):
    options = {"seed": 5, "agent_settings": {"initial_seed": 0}}
    expected = train_with_cma_es("cfc", tmp_path / "reference", 2, **options)
    train_with_cma_es("cfc", tmp_path / "legacy", 1, **options)
    run_file_path = tmp_path / "legacy" / "run.json"
    content = json.loads(run_file_path.read_text())
    content["recipe"]["agent_settings"] = {}
    run_file_path.write_text(json.dumps(content))
    actual = train_with_cma_es("cfc", tmp_path / "legacy", 2, seed=5)
    np.testing.assert_array_equal(actual, expected)


def test_settings_override_task_defaults(tmp_path, monkeypatch):
    defaults = {
        "cma-es": {"episodes": 2, "population": 6},
        "ppo": {"envs": 3},
        "cma-es with ncap": {"episodes": 3},
        "cma-es with cfc": {"episodes": 4},
    }
    task = replace(registry.load_task(WORM), trainer_defaults=defaults)
    monkeypatch.setattr(registry, "load_task", lambda _: task)
    train_with_cma_es("ncap", tmp_path / "first")
    settings = read_stored_config(tmp_path / "first")["settings"]
    assert settings["episodes"] == 3
    assert settings["population"] == 4
    train_with_cma_es("linear", tmp_path / "second")
    assert read_stored_config(tmp_path / "second")["settings"]["episodes"] == 2


def test_train_accepts_numpy_scalars(tmp_path):
    options = {
        "seed": np.int32(3),
        "workers": np.int64(1),
        "settings": {"lives": np.int64(1)},
        "env_settings": {"meter_noise": np.float32(0.25), "max_episode_steps": np.int16(30)},
        "agent_settings": {"units": np.int64(32)},
    }
    summary = train("Being0World-v2", "kalman", tmp_path, **options).summary
    assert summary["cpu_seconds"] is not None
    env_settings = read_stored_config(tmp_path)["env_settings"]
    assert env_settings == {"meter_noise": 0.25, "max_episode_steps": 30}
    train("Being0World-v2", "kalman", tmp_path, resume=True, **options)
    with pytest.raises(InputError, match="workers must be an integer"):
        train("Being0World-v2", "kalman", tmp_path / "other", workers=1.5)


def test_train_uses_wrappers_of_env_object(tmp_path):
    def read_first_best_fitness(run_directory):
        rows = csv.DictReader((run_directory / "metrics.csv").read_text().splitlines())
        return float(next(rows)["best"])

    def make_doubled_env():
        env = gym.make(WORM, **ENV_SETTINGS)
        return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

    train_with_cma_es("ncap", tmp_path / "unwrapped")
    train_with_cma_es("ncap", tmp_path / "doubled", env=make_doubled_env(), env_settings={})
    unwrapped_fitness = read_first_best_fitness(tmp_path / "unwrapped")
    assert read_first_best_fitness(tmp_path / "doubled") == 2 * unwrapped_fitness != 0
    with pytest.raises(InputError, match="its wrappers is"):
        train_with_cma_es("ncap", tmp_path / "doubled", 2)
    with pytest.raises(InputError, match="already exists"):
        train_with_cma_es("ncap", tmp_path / "other", env=make_doubled_env())


def test_resume_in_directory_named_after_agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train_with_cma_es("ncap", "ncap")
    actual = train_with_cma_es("ncap", "ncap", 2)
    expected = train_with_cma_es("builtin:ncap", "reference", 2)
    np.testing.assert_array_equal(actual, expected)
