"""The leaderboard end to end, with agents that fail in each possible way."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import CLI_PATH, read_directory, run_cli, run_process

from creaturegym import evaluate, leaderboard, make_agent, save_agent
from creaturegym.agents.specs import SHIPPED_DIRECTORY
from creaturegym.benchmarks.leaderboard.protocol import QUICK_PROTOCOL
from creaturegym.benchmarks.leaderboard.results import Results
from creaturegym.core.errors import InputError
from creaturegym.envs.registry import load_task

pytestmark = pytest.mark.slow

WORM = "WormCrossing-v0"
MARKUP_NAME = "<img src=x onerror=alert(1)>|*a*_[b](c)$x_{$.npz"
FAULTY_AGENTS = """
import os, sys, time, numpy as np

class Fine:
    def __init__(self, observation_space, action_space):
        self.episodes = 0
    def reset(self, seed=None):
        self.episodes += 1
        print("chatter")
    def act(self, observation):
        return np.zeros(5)

class Raises(Fine):
    def act(self, observation):
        if self.episodes == 2:
            raise RuntimeError("<b>lost</b> | its\\nway")
        return np.zeros(5)

class Hangs(Fine):
    def act(self, observation):
        sum(range(10**15))  # holds the GIL

class Exits(Fine):
    def act(self, observation):
        sys.exit(3)

class Dies(Fine):
    def act(self, observation):
        os._exit(4)

class Nan(Fine):
    def act(self, observation):
        return np.full(5, np.nan)
"""
FAILURES = {
    "faulty:Raises": "RuntimeError: <b>lost</b> | its way",
    "faulty:Hangs": "hung: no episode ended within 10 s",
    "faulty:Exits": "SystemExit: 3",
    "faulty:Dies": "exited with code 4",
    "faulty:Nan": "action[0] is nan",
    "kalman": "Kalman needs",
}


def read_rows(directory):
    """Read the rows of `results.json` by (task, agent), failing on NaN or infinity."""
    content = json.loads((directory / "results.json").read_text(), parse_constant=pytest.fail)
    return {(row["task"], row["agent"]): row for row in content["rows"]}


@pytest.fixture(scope="module")
def leaderboard_directory(tmp_path_factory):
    """A quick leaderboard of the installed agents and the faulty ones."""
    working_directory = tmp_path_factory.mktemp("leaderboard")
    (working_directory / "faulty.py").write_text(FAULTY_AGENTS)
    shutil.copy(SHIPPED_DIRECTORY / WORM / "ncap-ppo.npz", working_directory / MARKUP_NAME)
    evaluate(WORM, "reflex", episodes=1)  # compile before the short timeout applies
    arguments = ["--quick", "--env", WORM, "--timeout", 10, "--out", "out"]
    for spec in (*FAILURES, "faulty:Fine", MARKUP_NAME):
        arguments += ["--agent", spec]
    module = sys.executable, "-m", "creaturegym", "leaderboard"
    result = run_process(*module, *arguments, cwd=working_directory, check=False)
    assert result.returncode == 1, result.stderr
    error_lines = result.stderr.splitlines()[-len(FAILURES) :]
    assert {line.split()[1] for line in error_lines} == set(FAILURES), result.stderr
    return working_directory / "out"


def test_leaderboard_rows_match_evaluate_and_describe_agents(leaderboard_directory):
    rows = read_rows(leaderboard_directory)
    row = rows[WORM, "gait-switch"]
    expected = evaluate(WORM, "gait-switch", 10, seed=1_000_000)
    assert (row["episodes"], row["metrics"]) == (expected["episodes"], expected["metrics"])
    distances = np.sort([episode["distance_m"] for episode in row["episodes"]])
    assert row["iqm"] == pytest.approx(distances[2:8].mean())
    assert row["interval"][0] < row["iqm"] < row["interval"][1]
    low, high = load_task(WORM).rankings[0].anchors
    assert row["normalised"] == (row["iqm"] - low) / (high - low)
    assert "numba" in row["versions"]
    categories = {
        agent: row["category"] for (_, agent), row in rows.items() if row["status"] == "ok"
    }
    expected = {"gait-oracle": "privileged", "reflex": "scripted", "faulty:Fine": "not stated"}
    assert categories.items() >= (expected | {"best": "trained", MARKUP_NAME: "trained"}).items()
    assert not {"mlp", "nmap", "braitenberg"} & set(categories)
    assert "CPU-min" in rows[WORM, "best"]["training_cost"]


@pytest.mark.parametrize("spec", FAILURES)
def test_failed_row_has_reason(leaderboard_directory, spec):
    row = read_rows(leaderboard_directory)[WORM, spec]
    assert row["status"] == "failed"
    assert FAILURES[spec] in row["reason"]


@pytest.mark.parametrize(
    ("name", "seed", "text"),
    [
        ("Raises", 1_000_002, "raise RuntimeError"),
        ("Hangs", 1_000_000, "sum(range"),
        ("Exits", 1_000_000, "sys.exit"),
        ("Nan", 1_000_000, "def act"),
    ],
)
def test_failed_row_has_seed_and_location(leaderboard_directory, name, seed, text):
    row = read_rows(leaderboard_directory)[WORM, f"faulty:{name}"]
    lines = FAULTY_AGENTS.splitlines()
    start = lines.index(f"class {name}(Fine):")
    line = next(index for index in range(start, len(lines)) if text in lines[index]) + 1
    assert (row["seed"], row["where"]) == (seed, f"faulty.py:{line}")


def test_markdown_escapes_names_and_reasons(leaderboard_directory):
    from markdown_it import MarkdownIt

    html = (
        MarkdownIt("commonmark")
        .enable("table")
        .render((leaderboard_directory / "leaderboard.md").read_text())
    )
    for text in (MARKUP_NAME, FAILURES["faulty:Raises"]):
        assert text.replace("<", "&lt;").replace(">", "&gt;") in html
    assert "<img" not in html


def test_leaderboard_adds_agent_without_rescoring_others(leaderboard_directory, tmp_path):
    directory = shutil.copytree(leaderboard_directory, tmp_path / "out")
    content = json.loads((directory / "results.json").read_text())
    for row in content["rows"]:
        row["processor"] = "an earlier machine"
        if row["agent"] == "ncap-ppo":
            row["sources"] = dict.fromkeys(row["sources"], "an earlier file")
    (directory / "results.json").write_text(json.dumps(content))
    before = read_rows(directory)
    leaderboard(directory, ["ncap", "reflex"], [WORM], quick=True, workers=1)
    after = read_rows(directory)
    assert after.pop((WORM, "ncap"))["category"] == "untrained"
    assert (
        after.pop((WORM, "reflex")) == read_rows(leaderboard_directory)[WORM, "reflex"]
    )  # a rerun, on other workers
    assert after.pop((WORM, "ncap-ppo")) == read_rows(leaderboard_directory)[WORM, "ncap-ppo"]
    assert after.items() <= before.items()
    assert len(after) == len(before) - 2


def test_leaderboard_rejects_other_protocol_and_foreign_files(leaderboard_directory, tmp_path):
    before = (leaderboard_directory / "results.json").read_bytes()
    with pytest.raises(
        InputError, match="protocol '1-quick', which cannot be mixed with protocol '1'"
    ):
        leaderboard(leaderboard_directory, env_ids=[WORM])
    assert (leaderboard_directory / "results.json").read_bytes() == before
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        leaderboard(tmp_path)
    assert read_directory(tmp_path) == {"index.html": b"mine"}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    field=st.sampled_from(["task", "status", "episodes", "iqm", "interval", "metrics", "versions"]),
    value=st.none()
    | st.text("xyz")
    | st.lists(st.dictionaries(st.text(), st.floats()), min_size=1, max_size=2),
)
def test_corrupt_row_error_names_file(leaderboard_directory, tmp_path, field, value):
    content = json.loads((leaderboard_directory / "results.json").read_text())
    content["rows"][0][field] = value
    (tmp_path / "results.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"results\.json(: the row| has no valid rows)"):
        Results(tmp_path, QUICK_PROTOCOL, [])


def test_interrupted_leaderboard_keeps_finished_rows(tmp_path):
    arguments = "leaderboard", "--env", "Being0World-v2", "--only", "--agent", "braitenberg"
    arguments += "--workers", "1", "--out", tmp_path
    with subprocess.Popen(
        [CLI_PATH, *arguments], stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        while process.poll() is None and not (tmp_path / "results.json").exists():
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGTERM)
        assert b"Traceback" not in process.communicate()[1]
    partial_rows = read_rows(tmp_path)
    assert 0 < len(partial_rows) < 4
    assert all(len(row["episodes"]) == 100 for row in partial_rows.values())
    run_cli(*arguments)
    final_rows = read_rows(tmp_path)
    assert partial_rows.items() <= final_rows.items()
    assert len(final_rows) == 4


def test_leaderboard_accepts_custom_training_record(tmp_path):
    env = gym.make(WORM)
    record = {"trainer": "mine", "summary": "went well", "started_from": 3}
    save_agent(make_agent("ncap", env), tmp_path / "mine.npz", env, record)
    leaderboard(tmp_path, [tmp_path / "mine.npz"], [WORM], only=True, quick=True, workers=1)
    assert [row["training_cost"] for row in read_rows(tmp_path).values()] == ["mine"]
