"""No process outlives a command, and the library works in a user's own pool or Dask client."""

import signal
import subprocess
import sys
import time
from contextlib import suppress

import distributed
import psutil
import pytest
from support import CLI_PATH, run_python

from creaturegym import evaluate, train

pytestmark = pytest.mark.slow

WORM = "WormCrossing-v0"
HANGING_AGENT_SOURCE = """
import time
from pathlib import Path
import numpy as np

class HangingAgent:
    def __init__(self, *spaces):
        self.step_count = 0
    def get_parameters(self):
        return np.zeros(2)
    def set_parameters(self, parameters):
        pass
    def reset(self, seed=None):
        pass
    def act(self, observation):
        self.step_count += 1
        if self.step_count > 20:
            Path("is_hanging").touch()
            time.sleep(500)
        return np.zeros(5)
"""
LEADERBOARD_SCRIPT = f"""
import creaturegym
creaturegym.leaderboard("out", ["hanging:HangingAgent"], [{WORM!r}], workers=1)
"""
ENV_AND_AGENT = f"{WORM} --agent hanging:HangingAgent"


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def has_initialized_worker(process):
    children = psutil.Process(process.pid).children()
    return any("LokyProcess-1" in child.cmdline() and child.num_threads() > 1 for child in children)


@pytest.mark.parametrize(
    ("arguments", "signal_number"),
    [
        (f"train {ENV_AND_AGENT} --trainer cma-es --workers 1 --out out", signal.SIGTERM),
        (f"train {ENV_AND_AGENT} --trainer cma-es --workers 1 --out out", signal.SIGKILL),
        (f"sweep {ENV_AND_AGENT} --trainer cma-es --seeds 1 --workers 1 --out out", signal.SIGTERM),
        (f"leaderboard --env {ENV_AND_AGENT} --workers 1 --out out", signal.SIGTERM),
        ("reproduce glow --workers 1 --out out", signal.SIGTERM),
        (f"eval {ENV_AND_AGENT} --workers 2", signal.SIGTERM),
        (f"render {ENV_AND_AGENT} --out out/clip.mp4", signal.SIGTERM),
        ("script", signal.SIGTERM),
    ],
)
def test_signal_leaves_no_process_or_partial_file(tmp_path, arguments, signal_number):
    (tmp_path / "hanging.py").write_text(HANGING_AGENT_SOURCE)
    is_script = arguments == "script"
    is_study = arguments.startswith("reproduce")  # it takes no agent, so it never hangs
    argv = [CLI_PATH, *arguments.split()]
    if is_script:
        argv = [sys.executable, "-c", LEADERBOARD_SCRIPT]

    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "is_hanging").exists():
            assert process.poll() is None, process.stderr.read()
            if is_study and has_initialized_worker(process):
                break
            time.sleep(0.05)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        try:
            # This also waits for the descendants, which share its stderr.
            _, stderr = process.communicate(timeout=60)
            time.sleep(0.5)
            assert descendants
            assert not list(filter(is_alive, descendants))
        finally:
            for descendant in filter(is_alive, descendants):
                descendant.kill()
            process.kill()

    if signal_number == signal.SIGTERM and not is_script:
        assert process.returncode == 130
        assert stderr.strip() == ""
    assert {path.name for path in tmp_path.rglob(".*")} <= {".lock"}
    assert not list(tmp_path.rglob("*.mp4"))


def test_workers_start_inside_daemonic_pool(tmp_path):
    code = f"""
import multiprocessing, pathlib, creaturegym
from creaturegym.benchmarks.studies.runner import run_study

def run_jobs():
    settings = dict(population=4, generations=1)
    creaturegym.train({WORM!r}, "ncap", "run", trainer="cma-es", settings=settings, workers=1)
    creaturegym.leaderboard("ranks", ["gait-oracle"], [{WORM!r}], only=True, quick=True, workers=1)
    run_study("glow", pathlib.Path("study"), True, 1, [])

with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(run_jobs)
"""
    run_python(code, cwd=tmp_path)
    for name in ("run/agent.npz", "ranks/index.html", "study/report.md"):
        assert (tmp_path / name).exists()


def test_dask_client_runs_jobs_and_stays_open(tmp_path):
    options = {"processes": False, "n_workers": 1, "dashboard_address": None}
    with distributed.Client(set_as_default=False, **options) as client:
        assert evaluate(WORM, "reflex", 3, workers=client) == evaluate(WORM, "reflex", 3)
        settings = {"population": 4, "generations": 1}
        result = train(WORM, "cfc", tmp_path, settings=settings, workers=client)
        assert result.summary["cpu_seconds"] is None
        assert client.status == "running"
