"""Commands on a real Dask cluster on 127.0.0.1, which loses a worker or its scheduler."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import distributed
import psutil
import pytest
from command_line import run_command
from support import CLI_PATH, run_cli

pytestmark = pytest.mark.slow

WORM = "WormCrossing-v0"
TIMEOUT = 120  # seconds
CUSTOM_AGENTS_SOURCE = """
import time
from creaturegym.agents.worm.ncap import Ncap

class CustomAgent(Ncap):
    pass

class SlowAgent(Ncap):
    def reset(self, seed=None):
        time.sleep(0.05)
        super().reset(seed)
"""


def kill_process_tree(process):
    if process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
    process.wait()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Cluster:
    """A scheduler and two workers, each in a process that `exit_stack` kills."""

    def __init__(self, directory, exit_stack):
        self._directory = directory
        self._exit_stack = exit_stack
        self._scheduler_file = directory / "scheduler.json"
        self._scheduler = self._start_dask("scheduler", "--port", "0")
        self._workers = [
            self._start_dask("worker", "--nthreads", "1", "--name", name) for name in ("a", "b")
        ]
        client = distributed.Client(scheduler_file=self._scheduler_file)
        self._client = exit_stack.enter_context(client)
        self._client.wait_for_workers(2, timeout=TIMEOUT)

    def run_and_kill_worker(self, arguments, kill_when=lambda: True):
        """Run a command, kill a busy worker once `kill_when()` holds, and return the stdout."""
        process = self._start_command(arguments, stdout=subprocess.PIPE)
        wait_until(lambda: kill_when() and all(self._client.processing().values()))
        kill_process_tree(self._workers[0])
        stdout, _ = process.communicate(timeout=300)
        assert process.returncode == 0
        assert len(self._client.nthreads()) == 1
        return stdout

    def run_and_kill_scheduler(self, arguments, kill_when):
        """Run a command, kill the scheduler once `kill_when()` holds, and return the stderr."""
        process = self._start_command(arguments, stderr=subprocess.PIPE)
        wait_until(kill_when)
        self._client.close()
        self._scheduler.kill()
        _, stderr = process.communicate(timeout=TIMEOUT)
        return stderr

    def _start_dask(self, *arguments):
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        options += ["--scheduler-file", self._scheduler_file]
        argv = [sys.executable, "-m", "dask", *arguments, *options]
        return self._start_process(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def _start_command(self, arguments, **options):
        argv = [CLI_PATH, *arguments.split(), "--cluster", self._client.scheduler.address]
        return self._start_process(argv, cwd=self._directory, text=True, **options)

    def _start_process(self, argv, **options):
        process = self._exit_stack.enter_context(subprocess.Popen(argv, **options))
        self._exit_stack.callback(kill_process_tree, process)
        return process


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "custom.py").write_text(CUSTOM_AGENTS_SOURCE)
    with ExitStack() as exit_stack:
        yield Cluster(tmp_path, exit_stack)


def test_cluster_training_of_custom_agent_matches_local(cluster, tmp_path):
    arguments = f"train {WORM} --agent custom:CustomAgent --trainer cma-es --set generations=6"
    checkpoint_path = tmp_path / "remote" / "checkpoint.npz"
    cluster.run_and_kill_worker(f"{arguments} --out remote", kill_when=checkpoint_path.exists)
    run_cli(*arguments.split(), "--out", "local", cwd=tmp_path)
    remote_metrics = (tmp_path / "remote" / "metrics.csv").read_text()
    assert remote_metrics == (tmp_path / "local" / "metrics.csv").read_text()
    assert len(remote_metrics.splitlines()) == 7


def test_cluster_evaluation_matches_local(cluster):
    arguments = f"eval {WORM} --agent gait-oracle --episodes 300 --json"
    remote_result = json.loads(cluster.run_and_kill_worker(arguments))
    assert remote_result == json.loads(run_cli(*arguments.split()).stdout)


def test_cluster_leaderboard_matches_local(cluster, tmp_path):
    # A built-in agent's row is one short job. SlowAgent keeps both workers busy until the kill.
    arguments = (
        f"leaderboard --env {WORM} --only --agent reflex --agent best --agent random "
        "--agent still --agent custom:SlowAgent"
    )
    results_path = tmp_path / "remote" / "results.json"
    cluster.run_and_kill_worker(f"{arguments} --out remote", kill_when=results_path.exists)
    run_cli(*arguments.split(), "--out", "local", cwd=tmp_path)
    assert results_path.read_text() == (tmp_path / "local" / "results.json").read_text()


def test_cluster_sweep_matches_local(cluster, tmp_path):
    arguments = f"sweep {WORM} --agent cfc --seeds 2 --set generations=3"
    run_file_path = tmp_path / "remote/cfc/seed-0/run.json"
    cluster.run_and_kill_worker(f"{arguments} --out remote", kill_when=run_file_path.exists)
    run_command(f"{arguments} --out {tmp_path / 'local'}")
    for name in ("cfc/seed-0/metrics.csv", "cfc/seed-1/metrics.csv"):
        assert (tmp_path / "remote" / name).read_text() == (tmp_path / "local" / name).read_text()


def test_lost_scheduler_prints_one_line_error(cluster, tmp_path):
    arguments = f"train {WORM} --agent cfc --set generations=100000 --out remote"
    metrics_path = tmp_path / "remote" / "metrics.csv"
    stderr = cluster.run_and_kill_scheduler(arguments, kill_when=metrics_path.exists)
    assert stderr == "error: the Dask scheduler disconnected before all jobs finished\n"


@pytest.mark.parametrize("template", ["carrier://127.0.0.1:{}", "127.0.0.1", "tcp://127.0.0.1:{}"])
def test_unreachable_scheduler_prints_one_line_error(template):
    with socket.socket() as bound_socket:  # reserves a port, and never listens
        bound_socket.bind(("127.0.0.1", 0))
        _, port = bound_socket.getsockname()
        address = template.format(port)
        result = run_cli("eval", WORM, "--agent", "still", "--cluster", address, check=False)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "cannot reach a Dask scheduler" in result.stderr
