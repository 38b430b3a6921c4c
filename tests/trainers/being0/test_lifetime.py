"""The `lifetime` trainer, and its run directory."""

import csv
import json
import shlex

import filelock
import gymnasium as gym
import pytest
from command_line import run_command
from support import read_directory, run_python

from creaturegym import make_agent, train
from creaturegym.core.errors import InputError
from creaturegym.core.seeding import derive_probe_seed
from creaturegym.rollouts.runner import run_episode

ENV = "Being0World-v2"


def run_lifetime(directory, episode_count=9, **options):
    return train(ENV, "kalman", directory, settings={"lives": episode_count}, **options)


def read_tables(directory):
    return [(directory / name).read_text() for name in ("lives.csv", "metrics.csv")]


def test_logged_episode_replays_in_python_loop(tmp_path):
    env = gym.make(ENV)
    summary = run_lifetime(tmp_path).summary
    assert {"agent.npz", "run.json", "metrics.csv", "curve.png"} <= set(read_directory(tmp_path))
    metadata = json.loads((tmp_path / "run.json").read_text())
    assert metadata["recipe"]["settings"] == {"lives": 9}
    assert "numba" in metadata["versions"]

    rows = list(csv.DictReader((tmp_path / "lives.csv").read_text().splitlines()))
    agent = make_agent("kalman", env)
    observation, _ = env.reset(seed=int(rows[5]["env_seed"]))
    agent.reset(seed=int(rows[5]["agent_seed"]))
    for _ in range(3750):
        observation, *_, info = env.step(agent.act(observation))
    assert info["charge"] == float(rows[5]["final_charge"])

    best_probe_charge = max(float(row["probe_final_charge"]) for row in rows)
    frozen_agent = make_agent(tmp_path, env, learning=False)
    trace = run_episode(env, frozen_agent, derive_probe_seed(summary["saved"]["env_seed"]))
    assert trace["charge"][-1] == best_probe_charge


def test_results_depend_on_seed_not_workers(tmp_path):
    run_lifetime(tmp_path / "one", workers=1)
    run_lifetime(tmp_path / "three", workers=3, seed=0)
    run_lifetime(tmp_path / "other", seed=1)
    assert (
        read_tables(tmp_path / "one")
        == read_tables(tmp_path / "three")
        != read_tables(tmp_path / "other")
    )


def test_extended_run_keeps_settings(tmp_path):
    run_lifetime(tmp_path / "uninterrupted", 11, seed=4, env_settings={"drift": True})
    run_lifetime(tmp_path / "extended", 5, seed=4, env_settings={"drift": True})
    run_lifetime(tmp_path / "extended", 11, resume=True)
    train(ENV, "kalman", tmp_path / "extended", resume=True)
    assert read_tables(tmp_path / "extended") == read_tables(tmp_path / "uninterrupted")


def test_resume_after_sigint_is_exact(tmp_path):
    """Send the signal after an episode is logged, and expected it is checkpointed."""
    arguments = ["train", ENV, "--agent", "kalman", "--set", "lives=24", "--workers", "1"]
    arguments += ["--out", str(tmp_path / "interrupted")]
    code = f"""
import signal, sys
from creaturegym.cli import main
from creaturegym.trainers.being0 import lifetime

def record_and_interrupt(result, state, run, record_episode=lifetime._record_episode):
    record_episode(result, state, run)
    if state["lived"] == 10:
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
lifetime.CHECKPOINT_INTERVAL_SECONDS = 0
lifetime._record_episode = record_and_interrupt
sys.argv[1:] = {arguments!r}
main()
"""
    assert "Traceback" not in run_python(code, check=False).stderr
    assert (tmp_path / "interrupted" / "checkpoint.npz").exists()
    assert not (tmp_path / "interrupted" / "agent.npz").exists()
    run_command(shlex.join([*arguments, "--resume"]))
    run_lifetime(tmp_path / "uninterrupted", 24)
    assert read_tables(tmp_path / "interrupted") == read_tables(tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    ("episode_count", "options", "message"),
    [
        (2, {}, "already holds a run"),
        (1, {"resume": True}, "settings.lives is 2, not 1"),
        (2, {"resume": True, "seed": 1}, "seed is 0, not 1"),
        (2, {"resume": True, "agent_settings": {"units": 8}}, "agent_settings.units"),
    ],
)
def test_existing_run_is_not_overwritten(tmp_path, episode_count, options, message):
    run_lifetime(tmp_path, 2)
    expected = read_directory(tmp_path)
    with pytest.raises(InputError, match=message):
        run_lifetime(tmp_path, episode_count, **options)
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("resume", [False, True])
def test_nonempty_directory_is_unchanged(tmp_path, resume):
    (tmp_path / "agent.npz").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        run_lifetime(tmp_path, resume=resume)
    assert read_directory(tmp_path) == {"agent.npz": b"mine"}


def test_locked_directory_raises(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="another run"):
        run_lifetime(tmp_path)


@pytest.mark.parametrize("name", ["run.json", "checkpoint.npz", "lives.csv"])
def test_corrupt_file_error_names_file(tmp_path, name):
    run_lifetime(tmp_path, 2)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:100])
    with pytest.raises(InputError, match=name):
        run_lifetime(tmp_path, 2, resume=True)
