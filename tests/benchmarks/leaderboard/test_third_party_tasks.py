"""The leaderboard on tasks and envs of other packages."""

import json
import os

import gymnasium as gym
import pytest
from support import run_cli

from creaturegym import evaluate, leaderboard

PLUGIN_SOURCE = """
from dataclasses import replace
import numpy as np
from gymnasium.spaces import Box
from creaturegym.envs.base import CreatureEnv
from creaturegym.envs.task import Extra, Measure, Ranking, Task

class Rest(CreatureEnv):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    dt = 0.1
    def __init__(self, render_mode=None):
        super().__init__(Box(-1, 1, (1,)), 1, render_mode)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}
    def step(self, action):
        return np.zeros(1, np.float32), float(abs(action[0])), False, False, {}
    def draw(self):
        return np.zeros((16, 16, 3), np.uint8)
    def measure(self, trace):
        return {"effort": trace["reward"].sum()}

REST = Task(
    id="Rest-v0", summary="Do <little>.", entry_point="plugin:Rest", time_limit=5, version=1,
    measures={"effort": Measure("effort spent", lower_is_better=True)},
    rankings=(Ranking("effort", episodes=4),),
)
MISSING_EXTRA = replace(REST, id="MissingExtra-v0", extra=Extra("wings", "no_such_module"))
MISSING_CLASS = replace(REST, id="MissingClass-v0", entry_point="plugin:Absent")

class Costly:
    meant_for = ()
    def __init__(self, *spaces):
        raise RuntimeError("it was built")

class OtherTaskAgent(Costly):
    meant_for = ["Other-v0"]
"""
ENTRY_POINTS = """
[creaturegym.tasks]
Rest-v0 = plugin:REST
MissingExtra-v0 = plugin:MISSING_EXTRA
MissingClass-v0 = plugin:MISSING_CLASS
Broken-v0 = absent:TASK
[creaturegym.agents]
costly = plugin:Costly
other-task = plugin:OtherTaskAgent
"""


@pytest.fixture
def plugin_options(tmp_path):
    """Options for `cli`, with which it finds the plugin package."""
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    dist_info = tmp_path / "plugin-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(ENTRY_POINTS)
    variables = {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    return {"env": os.environ | variables, "cwd": tmp_path}


@pytest.mark.slow
def test_plugin_task_is_ranked_by_its_measure_and_version(plugin_options, tmp_path):
    def read_ranking():
        content = json.loads((tmp_path / "leaderboard" / "results.json").read_text())
        assert all(row["status"] == "ok" for row in content["rows"])
        rows = (row for row in content["rows"] if row["agent"] in ("still", "random"))
        return [(row["task"], row["agent"], row["normalised"]) for row in rows]

    arguments = "leaderboard", "--env", "Rest-v0", "--workers", 1, "--out", "leaderboard"
    assert "effort spent: IQM" in run_cli(*arguments, **plugin_options).stdout
    assert read_ranking() == [("Rest-v0", "still", None), ("Rest-v0", "random", None)]
    page = (tmp_path / "leaderboard" / "index.html").read_text()
    assert "Do &lt;little&gt;. Ranked by effort spent; lower is better." in page

    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE.replace("version=1", "version=2"))
    run_cli(*arguments, "--only", "--agent", "random", **plugin_options)
    old_name = "Rest-v0 (version 1)"
    assert read_ranking() == [
        ("Rest-v0", "random", None),
        (old_name, "still", None),
        (old_name, "random", None),
    ]

    leaderboard(
        tmp_path / "leaderboard", remove=["still"], workers=1
    )  # the task is not loaded here
    assert read_ranking() == [("Rest-v0", "random", None), (old_name, "random", None)]


@pytest.mark.slow
def test_broken_task_is_skipped_unless_requested(plugin_options):
    result = run_cli(
        "leaderboard", "--quick", "--only", "--agent", "reflex", "--out", "a", **plugin_options
    )
    for name, cause in {
        "MissingExtra": "[wings] extra",
        "MissingClass": "Absent",
        "Broken": "absent",
    }.items():
        (notice,) = (line for line in result.stderr.splitlines() if line.startswith(name))
        assert "is left out" in notice
        assert cause in notice
    failure = run_cli(
        "leaderboard", "--env", "MissingExtra-v0", "--out", "b", check=False, **plugin_options
    )
    assert (failure.returncode, failure.stderr.count("\n")) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["gymnasium.envs:Pendulum-v1", "InThisScript-v0"])
def test_gymnasium_env_is_ranked_by_return(tmp_path, monkeypatch, env_id):
    entry_point = "gymnasium.envs.classic_control:PendulumEnv"
    spec = gym.envs.registration.EnvSpec("InThisScript-v0", entry_point, max_episode_steps=9)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    result = leaderboard(tmp_path, env_ids=[env_id], quick=True, workers=1)
    assert {row["agent"] for row in result.rows} >= {"random", "still"}
    for row in result.rows:
        returns = sorted(evaluate(env_id, row["agent"], 10, 1_000_000)["returns"])
        assert row["iqm"] == pytest.approx(sum(returns[2:8]) / 6)
