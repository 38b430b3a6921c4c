"""The `cma-es` trainer and its optimizer."""

import json
import os
import pickle
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from support import CLI_PATH, run_cli

from creaturegym import make_agent, train
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.core.errors import InputError
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.trainers.cma_es import CmaEsOptimizer
from creaturegym.trainers.evolution import fitness

LINEAR_AGENT_SOURCE = """
import numpy as np

class Linear:
    def __init__(self, observation_space, action_space, gain=1.0):
        self.weights = np.zeros((*action_space.shape, *observation_space.shape))
        self.gain = gain
    def reset(self, seed=None):
        pass
    def act(self, observation):
        return self.gain * self.weights @ observation
    def get_parameters(self):
        return self.weights.ravel().copy()
    def set_parameters(self, parameters):
        self.weights = parameters.reshape(self.weights.shape)
"""
TRAIN_ARGUMENTS = [
    *("train", "Being0World-v2", "--agent", "custom:Linear", "--agent-set", "gain=5"),
    *("--trainer", "cma-es", "--set", "population=16", "--set", "generations=12"),
]


def read_results(run_directory):
    _, arrays = AGENT_FILE.read(run_directory / "agent.npz")
    return arrays["parameters"].tolist(), (run_directory / "metrics.csv").read_text()


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A directory with a custom agent's module, and its finished run in "reference"."""
    directory = tmp_path_factory.mktemp("evolution")
    (directory / "custom.py").write_text(LINEAR_AGENT_SOURCE)
    run_cli(*TRAIN_ARGUMENTS, "--workers", 2, "--out", "reference", cwd=directory)
    return directory


def test_custom_agent_trains_and_loads_only_with_factory(project_directory):
    arguments = ["eval", "Being0World-v2", "--json", "--agent"]
    failure = run_cli(*arguments, "reference", cwd=project_directory, check=False)
    assert "use custom:Linear@reference/agent.npz" in failure.stderr

    success = run_cli(*arguments, "custom:Linear@reference", cwd=project_directory)
    assert json.loads(success.stdout)["metrics"]["final_charge"] > 0.5
    header, _ = AGENT_FILE.read(project_directory / "reference" / "agent.npz")
    assert header["settings"] == {"gain": 5}
    file_names = {path.name for path in project_directory.iterdir()}
    assert file_names <= {"custom.py", "reference", "interrupted", "__pycache__"}


def test_resume_after_sigint_is_independent_of_worker_count(project_directory):
    run_directory = project_directory / "interrupted"
    third_generation_path = run_directory / "generations" / "000003.npz"
    with subprocess.Popen(
        [CLI_PATH, *TRAIN_ARGUMENTS, "--workers", "1", "--out", run_directory],
        cwd=project_directory,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        while process.poll() is None and not third_generation_path.exists():
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate()
    assert b"Traceback" not in stderr
    assert not (run_directory / "agent.npz").exists()

    run_cli(
        *TRAIN_ARGUMENTS, "--workers", 3, "--out", run_directory, "--resume", cwd=project_directory
    )
    assert read_results(run_directory) == read_results(project_directory / "reference")


@pytest.mark.usefixtures("skip_plotting")
def test_extended_nca_run_matches_uninterrupted_run(tmp_path):
    def train_nca(name, generations, workers):
        result = train(
            "FlyWalk-v0",
            "nca",
            tmp_path / name,
            trainer="cma-es",
            workers=workers,
            resume=True,
            settings={"population": 6, "generations": generations},
            env_settings={"max_episode_steps": 5},
        )
        return result.agent.get_parameters()

    with ThreadPoolExecutor(1) as executor:
        train_nca("extended", 3, executor)
        actual = train_nca("extended", 6, executor)
    expected = train_nca("reference", 6, workers=1)  # in a worker process
    assert expected.any()
    np.testing.assert_array_equal(actual, expected)


def test_cma_es_rejects_agent_without_parameters(tmp_path):
    with pytest.raises(InputError, match="get_parameters"):
        train("Being0World-v2", "still", tmp_path, trainer="cma-es")


@pytest.mark.parametrize(
    ("agent_settings", "population", "message"),
    [({}, 100_000, "population=100000"), ({"units": 1024}, 32, "smaller population or agent")],
)
def test_cma_es_rejects_oversized_population(tmp_path, agent_settings, population, message):
    options = {"settings": {"population": population}, "agent_settings": agent_settings}
    with pytest.raises(InputError, match=message):
        train("WormCrossing-v0", "mlp", tmp_path, trainer="cma-es", **options)
    assert not list(tmp_path.iterdir())


def test_fitness_is_negative_infinity_on_nan_or_divergence(monkeypatch):
    spec = gym.make("FlyWalk-v0", max_episode_steps=4).spec
    agent = make_agent("nca", get_worker_env(spec))
    parameters = np.zeros(660)
    assert np.isfinite(fitness(spec, agent, [0], parameters))
    with monkeypatch.context() as patch:
        patch.setattr(type(agent), "act", lambda self, observation: np.full(42, np.nan))
        assert fitness(spec, agent, [0], parameters) == -np.inf

    def mark_diverged(body, actions, active_mask):
        body.flies["blew_up"] = True

    monkeypatch.setattr(type(get_worker_env(spec).unwrapped.body), "step", mark_diverged)
    assert fitness(spec, agent, [0], parameters) == -np.inf


@pytest.mark.parametrize("num_parameters", [5, 400, 5000])
def test_optimizer_maximizes_and_avoids_nan_without_global_rng(num_parameters):
    global_rng_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    optimizer = CmaEsOptimizer(np.zeros(num_parameters), 0.3, 16, np.random.default_rng(0))
    for _ in range(25):
        candidates = optimizer.ask()
        failed_mask = candidates[:, 1] > np.median(candidates[:, 1])
        optimizer.tell(candidates, np.where(failed_mask, np.nan, candidates[:, 0]))
    assert optimizer.mean[1] < -2
    assert optimizer.mean[0] > 1
    assert pickle.dumps(np.random.get_state()) == global_rng_state  # noqa: NPY002
