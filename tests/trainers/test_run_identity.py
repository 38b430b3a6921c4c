"""Runs that differ in a setting, a budget or an input file are never resumed or pooled as one."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward

from creaturegym import compare, make_agent, save_agent, sweep, train
from creaturegym.agents.cfc import Cfc
from creaturegym.agents.run_status import read_run_config
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.benchmarks import comparison
from creaturegym.core.errors import InputError
from creaturegym.trainers import plan
from creaturegym.trainers.sweep_directory import is_run_finished, list_recipe_runs

pytestmark = pytest.mark.usefixtures("skip_plotting")

WORM = "WormCrossing-v0"
ENV_SETTINGS = {"max_episode_steps": 3}
STORED_SWEEP = Path(__file__).parents[1] / "stored" / "v2" / "sweep"


@dataclass(frozen=True)
class StubTrainer:
    """Writes one checkpoint per round, and returns the agent unchanged."""

    rounds: int = 1
    teacher: str = ""
    log_file: str = ""
    budget = "rounds"

    def train(self, env_spec, agent, run, executor):
        for index in range(run.restored.get("rounds", 0), self.rounds):
            self.run_round()
            run.checkpoint(rounds=index + 1)
        return agent

    def run_round(self):
        pass


@pytest.fixture(autouse=True)
def stub_trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load = plan.TRAINERS.load
    trainers = SimpleNamespace(load=lambda name: StubTrainer if name == "stub" else load(name))
    monkeypatch.setattr(plan, "TRAINERS", trainers)
    monkeypatch.setattr(comparison, "_plot_comparison", lambda *_: None)


def run_stub(run_directory, agent="constant", env=WORM, seed=0, **settings):
    options = {"env_settings": ENV_SETTINGS} if isinstance(env, str) else {}
    with ThreadPoolExecutor(1) as executor:
        options |= {"trainer": "stub", "workers": executor, "resume": True}
        return train(env, agent, run_directory, seed=seed, settings=settings, **options)


def sweep_stub(agent="constant", seeds=2, grid=None, **settings):
    with ThreadPoolExecutor(1) as executor:
        options = {"trainer": "stub", "workers": executor, "env_settings": ENV_SETTINGS}
        return sweep(WORM, agent, "sweep", seeds=seeds, grid=grid, settings=settings, **options)


def count_runs(directories):
    with ThreadPoolExecutor(1) as executor:
        recipes = compare(directories, "comparison", episodes=1, workers=executor)["recipes"]
    return sorted(len(recipe["run_iqms"]) for recipe in recipes)


def make_constant_agent(value):
    agent = make_agent("constant", gym.make(WORM))
    agent.set_parameters(np.full_like(agent.get_parameters(), value))
    return agent


def save_constant_agent(path, value, training=None):
    save_agent(make_constant_agent(value), path, gym.make(WORM), training)


def run_until_interrupt(run_directory, **settings):
    with (
        patch.object(StubTrainer, "run_round", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        run_stub(run_directory, **settings)


@pytest.mark.parametrize("keeps_summary", [False, True], ids=["current", "legacy"])
def test_interrupted_extension_is_not_finished(monkeypatch, keeps_summary):
    run_stub("run")
    agent_bytes = Path("run/agent.npz").read_bytes()
    summary_bytes = Path("run/summary.json").read_bytes()
    run_until_interrupt("run", rounds=300)
    assert not Path("run/summary.json").exists()
    assert Path("run/agent.npz").read_bytes() == agent_bytes
    if keeps_summary:
        Path("run/summary.json").write_bytes(summary_bytes)
    with pytest.raises(InputError, match="run is not finished"):
        count_runs(["run"])
    with pytest.raises(InputError, match="run is not finished"):
        make_agent("run", gym.make(WORM))
    monkeypatch.setattr("creaturegym.trainers.run.Run.checkpoint", lambda *_, **__: None)
    run_stub("run")
    assert is_run_finished(Path("run"))


def test_sweep_with_extended_run_is_not_pooled():
    sweep_stub()
    run_stub("sweep/constant/seed-1", seed=1, rounds=3)
    for action in (partial(list_recipe_runs, "sweep"), partial(sweep_stub, seeds=3)):
        with pytest.raises(InputError, match=r"seed-1.*settings\.rounds is 3, not 1"):
            action()


def test_sweep_rejects_directory_name_collision():
    sweep_stub(seeds=1, grid={"teacher": ["a/b"]})
    with pytest.raises(InputError, match="teacher is 'a/b', not 'a_b'"):
        sweep_stub(grid={"teacher": ["a_b"]})


def test_sweep_shortens_long_names_and_rejects_repeated_settings():
    with pytest.raises(InputError, match="each setting once"):
        sweep_stub(grid={"rounds": [1], "trainer.rounds": [2]})
    assert len(sweep_stub(seeds=1, grid={"teacher": ["x" * 300, "x" * 301]})) == 2


def test_sweep_rejects_omitted_setting():
    sweep_stub(seeds=1, rounds=2)
    with pytest.raises(InputError, match=r"settings\.rounds is 2, not 1"):
        sweep_stub()


def test_legacy_sweep_adds_seed_after_trainer_gains_setting():
    shutil.copytree(STORED_SWEEP, "sweep")
    for path in [Path("sweep/sweep.json"), *Path("sweep").rglob("run.json")]:
        content = json.loads(path.read_text())
        run_config = content.get("shared") or content["recipe"]
        del run_config["settings"]["measure"]  # as if the trainer had gained it since
        path.write_text(json.dumps(content))
    with ThreadPoolExecutor(1) as executor:
        options = {"env_settings": run_config["env_settings"], "workers": executor}
        sweep(run_config["env_id"], "constant", "sweep", seeds=3, grid={"sigma": [0.1]}, **options)
    assert count_runs(["sweep"]) == [2, 3]


@pytest.mark.parametrize(
    ("teacher", "changed_path"),
    [
        ("data.bin", "data.bin"),
        ("./connectome", "connectome/neurons.csv"),
        ("sb3:model.zip+statistics.pkl", "statistics.pkl"),
        ("sb3:model+none", "model.zip"),
        ("teacher_module:Teacher", "teacher_module.py"),
        ("teacher_module:Teacher@data.bin", "data.bin"),
    ],
)
def test_changed_input_file_blocks_resume_and_new_seeds(monkeypatch, teacher, changed_path):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("connectome").mkdir()
    for name in ("teacher_module.py", changed_path):
        Path(name).write_text("1")
    sweep_stub(seeds=1, teacher=teacher)
    Path(changed_path).write_text("22")
    with pytest.raises(InputError, match=r"settings\.teacher names has changed"):
        run_stub("sweep/constant/seed-0", rounds=2)
    with pytest.raises(InputError, match=r"settings\.teacher names has changed"):
        sweep_stub(teacher=teacher)
    Path(changed_path).write_text("1")
    sweep_stub(teacher=teacher)


def test_teacher_digest_ignores_training_record():
    for seed, value in enumerate([0.1, 0.1, 0.2]):
        save_constant_agent("teacher/agent.npz", value, {"cpu_seconds": seed})
        run_stub(f"run-{seed}", seed=seed, teacher="teacher")
    assert count_runs(["run-0", "run-1", "run-2"]) == [1, 2]


def test_input_change_during_run_prevents_checkpoint(monkeypatch):
    save_constant_agent("teacher.npz", 0.1)
    monkeypatch.setattr(StubTrainer, "run_round", lambda _: save_constant_agent("teacher.npz", 0.2))
    with pytest.raises(InputError, match=r"teacher\.npz.*changed during the run"):
        run_stub("run", teacher="teacher.npz")
    assert not Path("run/checkpoint.npz").exists()


def test_log_file_is_not_an_input(monkeypatch):
    Path("train.log").write_text("")
    monkeypatch.setattr(StubTrainer, "run_round", lambda _: Path("train.log").write_text("round"))
    run_stub("run", log_file="train.log")
    assert read_run_config(Path("run"))["dependencies"] == {}


def make_agent_from_file(observation_space, action_space):
    agent = Cfc(observation_space, action_space, units=2)
    agent.set_parameters(np.full_like(agent.get_parameters(), float(Path("weight").read_text())))
    return agent


@pytest.mark.parametrize("source", ["file", "object", "factory", "factory name"])
def test_changed_starting_weights_are_not_pooled_or_resumed(monkeypatch, source):
    def make_spec(value):
        save_constant_agent("start.npz", value)
        Path("weight").write_text(str(value))
        specs = {
            "file": "start.npz",
            "factory": make_agent_from_file,
            "object": make_constant_agent(value),
        }
        return specs.get(source, f"{__name__}:make_agent_from_file")

    monkeypatch.setattr(comparison, "score_spec", lambda *_: [0.0])
    sweep_stub(make_spec(0.25))
    with pytest.raises(InputError, match="another sweep"):
        sweep_stub(make_spec(0.5), seeds=3)
    first_run, second_run = sorted(Path("sweep").glob("*/seed-*"))
    run_stub("other", make_spec(0.5), seed=2)
    assert count_runs([first_run, second_run, "other"]) == [1, 2]
    run_stub("resumed", make_spec(0.25))
    resumed = run_stub("resumed", make_spec(0.5), rounds=2)
    assert set(resumed.agent.get_parameters()) == {0.25}


@pytest.mark.parametrize("source_type", ["object", "partial"])
def test_run_config_includes_agent_object_settings(source_type):
    def make_spec(**settings):
        factory = partial(Cfc, units=2, **settings)
        return make_agent(factory, gym.make(WORM)) if source_type == "object" else factory

    for seed in (0, 1):
        run_stub(f"run-{seed}", make_spec(initial_seed=seed), seed=seed)
    run_stub("run-2", make_spec(initial_seed=2, silence="units[0]"), seed=2)
    assert count_runs(["run-0", "run-1", "run-2"]) == [1, 2]
    with pytest.raises(InputError, match=r"agent_arguments\.silence"):
        run_stub("run-0", make_spec(silence="units[0]"), rounds=2)


class ScaleReward(gym.RewardWrapper):
    def __init__(self, env, scale):
        super().__init__(env)
        self.scale = scale

    def reward(self, reward):
        return self.scale * reward


def wrap_with_configuration(env, scale, epoch_count):
    configuration = SimpleNamespace(scale=scale, epoch_count=epoch_count)
    return TransformReward(env, lambda reward: configuration.scale * reward)


WRAPPERS = {
    "attribute": lambda env, scale, _: ScaleReward(env, scale),
    "closure": lambda env, scale, _: TransformReward(env, lambda reward: scale * reward),
    "partial": lambda env, scale, _: TransformReward(env, partial(np.multiply, scale)),
    "configuration": wrap_with_configuration,
    "repeated": lambda env, scale, _: gym.wrappers.ClipReward(
        gym.wrappers.ClipReward(env, 0, scale), 0, 9
    ),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_run_config_includes_wrapper_arguments(name):
    def make_env(scale, epoch_count):
        return WRAPPERS[name](gym.make(WORM, **ENV_SETTINGS), scale, epoch_count)

    run_stub("run", env=make_env(2, 1))
    run_stub("run", env=make_env(2, 5), rounds=2)
    with pytest.raises(InputError, match="its wrappers is"):
        run_stub("run", env=make_env(3, 1), rounds=3)


def test_resume_keeps_normalizer_statistics():
    def make_env(mean):
        env = gym.wrappers.NormalizeObservation(gym.make(WORM, **ENV_SETTINGS))
        env.obs_rms.mean += mean
        env.obs_rms.count = 10
        return env

    run_stub("run", "linear", make_env(1))
    env = make_env(2)
    run_stub("run", "linear", env, rounds=2)
    (state,) = AGENT_FILE.read(Path("run/agent.npz"))[0]["spaces"]["normalizers"]
    assert set(state["mean"]) == {1}
    assert set(env.obs_rms.mean) == {2}


def test_legacy_run_config_with_placeholders_is_upgraded():
    def make_env(high):
        env = gym.make(WORM, **ENV_SETTINGS, islands="1", weaken={"joint0": high})
        return TransformReward(env, abs)

    run_stub("run", env=make_env(0.5))
    content = json.loads(Path("run/run.json").read_text())
    del content["recipe"]["dependencies"], content["recipe"]["agent_arguments"]
    content["recipe"]["env_settings"] |= {"islands": "1", "weaken": "<DictConfig>"}
    content["recipe"]["wrappers"] = [["TransformReward", {"func": "<builtin_function_or_method>"}]]
    Path("run/run.json").write_text(json.dumps(content))
    run_stub("run", env=make_env(0.5), rounds=2)
    with pytest.raises(InputError, match=r"env_settings\.weaken"):
        run_stub("run", env=make_env(0.7), rounds=3)


@pytest.mark.parametrize("name", ["agent.npz", "summary.json", "curve.png"])
def test_resume_preserves_foreign_file(name):
    run_until_interrupt("run")
    path = Path("run", name)
    save_constant_agent(path, 0.5)
    expected = path.read_bytes()
    with pytest.raises(InputError, match=name):
        run_stub("run")
    assert path.read_bytes() == expected


@pytest.mark.slow
def test_ppo_trains_env_object_with_curriculum():
    env = gym.make("FlyTerrain-v0", max_episode_steps=4)
    settings = {"steps": 8, "envs": 2, "rollout_steps": 4, "minibatches": 1}
    with ThreadPoolExecutor(1) as executor:
        assert train(env, "mlp", "run", settings=settings, workers=executor).summary["steps"] >= 8
