"""`sweep`, and how `compare` and the leaderboard read its directory."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from command_line import run_command
from scipy import stats
from support import CLI_PATH

from creaturegym import evaluate, leaderboard, train
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.benchmarks.comparison import compare
from creaturegym.benchmarks.leaderboard import runner
from creaturegym.core.errors import InputError

pytestmark = pytest.mark.slow

WORM = "WormCrossing-v0"
SWEEP_ARGUMENTS = (
    f"sweep {WORM} --agent cfc --set population=4 --set generations=3 "
    "--env-set max_episode_steps=30 --seeds 2 --grid units=2,3"
)
RECIPE_NAMES = ("cfc,units=2", "cfc,units=3")


def read_weights(run_directory):
    _, arrays = AGENT_FILE.read(run_directory / "agent.npz")
    return arrays


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    """A sweep that received SIGKILL during its second run, and was then resumed."""
    directory = tmp_path_factory.mktemp("sweep") / "out"
    first_agent_path = directory / RECIPE_NAMES[0] / "seed-0" / "agent.npz"
    second_run_file_path = directory / RECIPE_NAMES[0] / "seed-1" / "run.json"
    argv = [CLI_PATH, *SWEEP_ARGUMENTS.split(), "--out", directory, "--workers", "1"]
    with subprocess.Popen(argv, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not second_run_file_path.exists():
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    with pytest.raises(InputError, match="seed-1 is not finished"):
        compare([directory])

    first_agent_inode = first_agent_path.stat().st_ino
    run_command(f"{SWEEP_ARGUMENTS} --out {directory}")
    assert first_agent_path.stat().st_ino == first_agent_inode  # the finished run was skipped
    return directory


def test_sweep_run_matches_train(sweep_directory, tmp_path):
    train(
        WORM,
        "cfc",
        tmp_path,
        seed=1,
        workers=1,
        settings={"population": 4, "generations": 3},
        env_settings={"max_episode_steps": 30},
        agent_settings={"units": 2},
    )
    recipe_directory = sweep_directory / RECIPE_NAMES[0]
    np.testing.assert_equal(read_weights(recipe_directory / "seed-1"), read_weights(tmp_path))
    summary = json.loads((recipe_directory / "seed-0" / "summary.json").read_text())
    assert summary["cpu_seconds"] >= 0
    assert len(list(sweep_directory.glob("*/seed-*/summary.json"))) == 4


def test_sweep_rejects_directory_of_other_sweep(sweep_directory):
    result = run_command(f"{SWEEP_ARGUMENTS} --out {sweep_directory} --set sigma=0.7", fails=True)
    assert "holds another sweep: its settings.sigma is" in result.message


def test_compare_scores_runs_on_leaderboard_seeds(sweep_directory, tmp_path):
    output = run_command(
        f"compare {sweep_directory} --episodes 4 --workers 1 --out {tmp_path}"
    ).output
    best, worst = json.loads((tmp_path / "comparison.json").read_text())["recipes"]
    env = gym.make(WORM, max_episode_steps=30)
    for recipe in (best, worst):
        expected_scores = []
        for seed in (0, 1):
            result = evaluate(env, f"{recipe['name']}/seed-{seed}", 4, 1_000_000)
            expected_scores.append([episode["distance_m"] for episode in result["episodes"]])
        assert recipe["scores"] == expected_scores
        assert recipe["iqm"] == pytest.approx(np.sort(expected_scores, axis=None)[2:6].mean())

    win_probability = stats.mannwhitneyu(best["run_iqms"], worst["run_iqms"]).statistic / 4
    assert best["beats"] == {worst["name"]: win_probability}
    assert worst["beats"] == {best["name"]: 1 - win_probability}
    assert best["iqm"] > worst["iqm"]
    assert "with max_episode_steps=30" in output
    assert (tmp_path / "curves.png").exists()


def test_compare_groups_runs_that_differ_by_seed(sweep_directory, tmp_path):
    run_directories = [
        shutil.copytree(run_directory, tmp_path / str(index))
        for index, run_directory in enumerate(sweep_directory.glob("*/seed-*"))
    ]
    recipes = compare(run_directories, episodes=2, workers=1)["recipes"]
    assert [len(recipe["run_iqms"]) for recipe in recipes] == [2, 2]
    with pytest.raises(InputError, match="the seed of another run"):
        compare([run_directories[0], run_directories[0]])


def test_leaderboard_row_per_recipe_matches_compare(sweep_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "update_clips", lambda *_: None)
    result = leaderboard(tmp_path, [sweep_directory], [WORM], only=True, quick=True, workers=1)
    run_counts = {Path(row["agent"]).name: row["runs"] for row in result.rows}
    assert run_counts == dict.fromkeys(RECIPE_NAMES, 2)

    row = result.rows[0]
    env_settings = {"max_episode_steps": gym.spec(WORM).max_episode_steps}
    comparison = compare([row["spec"]], tmp_path, episodes=10, env_settings=env_settings, workers=1)
    (recipe,) = comparison["recipes"]
    assert row["iqm"] == recipe["iqm"]
    assert row["interval"] == recipe["interval"]
    assert result.changed[WORM].lines[0].cells[3].text == "2"
