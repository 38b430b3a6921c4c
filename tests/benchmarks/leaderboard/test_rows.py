"""How a row is tied to one agent, and which events replace, rename or keep it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from command_line import run_command
from support import ROOT, run_python

from creaturegym import evaluate, leaderboard, make_agent, train
from creaturegym.benchmarks.leaderboard import runner
from creaturegym.benchmarks.leaderboard.sandbox import close_sandbox
from creaturegym.core.errors import InputError

WORM = "WormCrossing-v0"
MIXED_WORM = "WormMixedSubstrate-v0"
USER_AGENTS = """
import multiprocessing, os, subprocess, time
from pathlib import Path
import numpy as np
from tuning import BEND

class Seeker:
    def __init__(self, observation_space, action_space):
        self.bend = BEND
    def reset(self, seed=None):
        pass
    def act(self, observation):
        return np.full(5, self.bend)

class WeightsEditor(Seeker):
    def __init__(self, *spaces):
        self.bend = float(Path("weights.txt").read_text())
    def reset(self, seed=None):  # as a concurrent training job would
        subprocess.run(["sh", "-c", "printf 1 >> weights.txt"])

class Newest(Seeker):
    def __init__(self, *spaces):
        self.bend = float(max(Path().glob("ckpt-*")).read_text())

class StillTraining(Newest):
    def reset(self, seed=None):
        subprocess.run(["sh", "-c", "printf 0.2 > ckpt-2"])

class PerTask(Seeker):
    def __init__(self, observation_space, action_space):
        self.bend = float(Path(f"weights-{observation_space.shape[0]}").read_text())
        self.size = action_space.shape
    def act(self, observation):
        return np.full(self.size, self.bend)

class PortHolder(Seeker):
    def __init__(self, *spaces):
        self.bend = 0
        Path("port").touch(exist_ok=False)
    def close(self):
        Path("port").unlink()

class CrashingParent(Seeker):
    def __init__(self, *spaces):
        forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(500,))
        forked.start()
        started = subprocess.Popen(["sleep", "500"])
        with open("child_pids.txt", "a") as file:
            print(forked.pid, started.pid, file=file)
    def act(self, observation):
        os.abort()
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run in a temporary directory that has the user's agents."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "update_clips", lambda *_: None)  # slow; see test_tables.py
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (tmp_path / "mine.py").write_text(USER_AGENTS)
    (tmp_path / "tuning.py").write_text("BEND = 0.1")


def run_leaderboard(agents, *env_ids, workers=None):
    """Score only `agents` on a quick leaderboard, by default on the worm.

    Without `workers`, a thread calls the sandbox, which saves starting a worker process.
    """
    with ThreadPoolExecutor(1) as executor:
        try:
            options = {"only": True, "quick": True, "workers": workers or executor}
            return leaderboard("out", agents, env_ids or [WORM], **options)
        finally:
            executor.submit(close_sandbox).result()


def get_row_keys(result):
    return {(row["task"], row["agent"]) for row in result.rows}


def train_run(seed):
    shutil.rmtree("runs", ignore_errors=True)
    options = {"settings": {"population": 4, "generations": 1}, "trainer": "cma-es", "seed": seed}
    with ThreadPoolExecutor(1) as executor:
        train(WORM, "ncap", "runs/a", workers=executor, env_settings={"islands": 1}, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("mine:Seekr", "no attribute 'Seekr'"),
        ("absent:Seeker", "No module named 'absent'"),
        ("broken:Seeker", "SyntaxError"),
        ("cut.npz", "not a valid creaturegym agent"),
    ],
)
def test_unloadable_agent_raises_before_any_write(spec, message):
    Path("broken.py").write_text("def (")
    Path("cut.npz").write_text("PK")
    with pytest.raises(InputError, match=message):
        run_leaderboard(["mine:Seeker", spec])
    assert not Path("out").exists()


@pytest.mark.slow
def test_failure_keeps_scored_row_and_exits_with_error():
    scored_rows = run_leaderboard(["mine:Seeker"]).rows
    Path("tuning.py").write_text("BEND = float('nan')")
    command_line = (
        f"leaderboard --quick --only --env {WORM} --agent mine:Seeker --workers 1 --out out"
    )
    exit_result = run_command(command_line, fails=True)
    assert "No table changed" in exit_result.output
    assert exit_result.message.startswith(
        f"error: mine:Seeker on {WORM} failed on seed 1000000, at mine"
    )
    assert json.loads(Path("out/results.json").read_text())["rows"] == scored_rows

    run_command("leaderboard --quick --remove mine:Seeker --workers 1 --out out")
    assert json.loads(Path("out/results.json").read_text())["rows"] == []


@pytest.mark.slow
def test_edited_import_renames_earlier_rows():
    run_leaderboard(["mine:Seeker"], WORM)
    assert get_row_keys(run_leaderboard(["mine:Seeker"], MIXED_WORM)) == {
        (WORM, "mine:Seeker"),
        (MIXED_WORM, "mine:Seeker"),
    }
    Path("tuning.py").write_text("BEND = 0.25")
    assert get_row_keys(run_leaderboard(["mine:Seeker"])) == {
        (WORM, "mine:Seeker"),
        (MIXED_WORM, "mine:Seeker (earlier 1)"),
    }


@pytest.mark.slow
def test_retrained_run_renames_earlier_rows():
    train_run(seed=1)
    first = run_leaderboard(
        ["runs/a/", "./runs/a", Path("runs/a/agent.npz").absolute()], WORM, MIXED_WORM
    )
    assert get_row_keys(first) == {(WORM, "runs/a"), (MIXED_WORM, "runs/a")}
    assert "trained (with islands=1)" in Path("out/leaderboard.md").read_text()
    train_run(seed=2)
    assert get_row_keys(run_leaderboard(["runs/a"], WORM)) == {
        (WORM, "runs/a"),
        (MIXED_WORM, "runs/a (earlier 1)"),
    }
    assert get_row_keys(run_leaderboard(["runs/a"], MIXED_WORM)) == get_row_keys(first)


@pytest.mark.slow
def test_file_changed_during_scoring_fails_the_row():
    Path("weights.txt").write_text("0.1")
    (row,) = run_leaderboard(["mine:WeightsEditor"]).failures
    assert row["reason"] == "weights.txt changed while the agent was being scored"


@pytest.mark.slow
def test_newer_checkpoint_renames_earlier_rows():
    Path("ckpt-1").write_text("0.1")
    run_leaderboard(["mine:Newest"], WORM)
    Path("ckpt-2").write_text("0.2")
    expected = {(WORM, "mine:Newest (earlier 1)"), (MIXED_WORM, "mine:Newest")}
    assert get_row_keys(run_leaderboard(["mine:Newest"], MIXED_WORM)) == expected


@pytest.mark.slow
def test_checkpoint_written_during_scoring_fails_the_row():
    Path("ckpt-1").write_text("0.1")
    (row,) = run_leaderboard(["mine:StillTraining"]).failures
    assert row["reason"] == "its input file (now ckpt-2) changed while the agent was being scored"


@pytest.mark.slow
def test_per_task_weights_keep_one_name():
    for env_id in (WORM, "Being0World-v2"):
        Path(f"weights-{gym.make(env_id).observation_space.shape[0]}").write_text("0.1")
        result = run_leaderboard(["mine:PerTask"], env_id)
    assert get_row_keys(result) == {(WORM, "mine:PerTask"), ("Being0World-v2", "mine:PerTask")}


@pytest.mark.slow
def test_crashed_agent_leaves_no_processes():
    (row,) = run_leaderboard(["mine:CrashingParent"], workers=1).failures
    line = USER_AGENTS.splitlines().index("        os.abort()") + 1
    assert (row["reason"], row["where"]) == ("killed by signal 6", f"mine.py:{line}")
    for pid in map(int, Path("child_pids.txt").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_class_from_main_keeps_one_name_across_processes():
    script = """
import numpy as np, creaturegym
from creaturegym.benchmarks.leaderboard import runner
class Bend:
    def __init__(self, observation_space, action_space): pass
    def reset(self, seed=None): pass
    def act(self, observation): return np.full(5, 0.1)
runner.update_clips = lambda *_: None
result = creaturegym.leaderboard("out", [Bend], [ENV_ID], only=True, quick=True, workers=1)
print([row["agent"] for row in result.rows])
"""
    run_python(f"ENV_ID = {WORM!r}{script}")
    assert run_python(f"\nENV_ID = {MIXED_WORM!r}{script}").stdout == "['Bend', 'Bend']\n"


def test_agent_classes_and_objects_match_evaluate():
    class Wave:
        category = "my own kind"

        def __init__(self, observation_space, action_space, period=20):
            self.period = period

        def reset(self, seed=None):
            self.step = 0

        def act(self, observation):
            self.step += 1
            return np.sin(2 * np.pi * self.step / self.period - np.arange(5))

    slower = make_agent(Wave, gym.make(WORM), period=40)
    rows = {row["agent"]: row for row in run_leaderboard([Wave, slower], workers=np.int64(2)).rows}
    for name, agent in {"Wave": Wave, "Wave (2)": slower}.items():
        assert rows[name]["episodes"] == evaluate(WORM, agent, 10, 1_000_000)["episodes"]
        assert rows[name]["category"] == "my own kind"


@pytest.mark.slow
def test_exclusive_agent_is_never_built_concurrently():
    result = run_leaderboard(["mine:PortHolder"], WORM, MIXED_WORM, workers=2)
    assert [row["status"] for row in result.rows] == ["ok", "ok"]
    assert not Path("port").exists()


@pytest.mark.slow
def test_version_1_results_migrate_and_gain_a_task():
    stored_path = ROOT / "tests" / "stored" / "v1" / "leaderboard.json"
    Path("out").mkdir()
    shutil.copy(stored_path, "out/results.json")
    result = run_leaderboard(["builtin:still"], MIXED_WORM)
    content = json.loads(Path("out/results.json").read_text())
    old_content = json.loads(stored_path.read_text())
    assert (content["version"], list(result.changed)) == (2, [MIXED_WORM])
    migrated_rows = [row for row in content["rows"] if row["task"] == WORM]
    assert [row | {"normalised": 0} for row in migrated_rows] == [
        row | {"normalised": 0} for row in old_content["rows"]
    ]
    assert {task["name"]: task["task_version"] for task in content["tasks"]} == {
        WORM: 1,
        MIXED_WORM: 1,
    }
