"""Fault tolerance of a run: SIGKILL at any time, a full disk, and corrupt files."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from command_line import run_command
from support import CLI_PATH, run_cli

from creaturegym import train
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.core.errors import InputError
from creaturegym.trainers.evolution import GENERATION_FILE
from creaturegym.trainers.run import CHECKPOINT_FILE

pytestmark = pytest.mark.usefixtures("skip_plotting")

FLY_ARGUMENTS = (
    "--agent nca --env-set max_episode_steps=4 --set rounds=2 --set generations=1 "
    "--set population=4 --set fits=1 --set fit_steps=50 --set validation_starts=2"
)
TRAIN_ARGUMENTS = {
    "lifetime": "Being0World-v2 --agent kalman --set lives=400",
    "cma-es": "WormCrossing-v0 --agent cfc --set population=8 --set generations=40",
    "ppo": "WormCrossing-v0 --agent nmap --env-set max_episode_steps=250 --set steps=32000 "
    "--set envs=8",
    "ppo-mlp": "Being0World-v2 --agent mlp --env-set max_episode_steps=250 --set steps=32000 "
    "--set envs=8 --set rollout_steps=25 --set action_repeat=2",
    "pattern": f"FlyWalk-v0 {FLY_ARGUMENTS}",
    "steering": f"FlyEscape-v0 {FLY_ARGUMENTS}",
}
V1_HEADER = {"version": 1, "checksums": None}
KILL_COUNT = int(os.environ.get("KILLS", 1))


def read_results(run_directory):
    _, arrays = AGENT_FILE.read(run_directory / "agent.npz")
    tables = {path.name: path.read_text() for path in run_directory.glob("*.csv")}
    return arrays, tables


def start_and_kill(arguments, run_directory, wait_for_checkpoint, delay):
    """Start a new run and kill it after `delay` seconds. Return False if it finished first."""
    shutil.rmtree(run_directory, ignore_errors=True)
    checkpoint_path = run_directory / "checkpoint.npz"
    argv = [CLI_PATH, *arguments.split(), "--out", run_directory]
    with subprocess.Popen(argv, start_new_session=True) as process:
        while wait_for_checkpoint and process.poll() is None and not checkpoint_path.exists():
            time.sleep(0.01)
        try:
            assert process.wait(delay) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.parametrize("trainer", TRAIN_ARGUMENTS)
def test_resume_after_sigkill_matches_uninterrupted_run(tmp_path, trainer):
    arguments = f"train {TRAIN_ARGUMENTS[trainer]} --resume"
    reference_directory = tmp_path / "reference"
    killed_directory = tmp_path / "killed"
    start_time = time.monotonic()
    run_command(f"{arguments} --out {reference_directory} --workers 1")
    duration = time.monotonic() - start_time

    rng = random.Random(trainer)
    for kill_index in range(KILL_COUNT):
        # The first kill comes soon after a checkpoint, and the others at any time.
        is_first_kill = kill_index == 0
        delay = rng.uniform(0, 0.3 if is_first_kill else duration)
        while not start_and_kill(arguments, killed_directory, is_first_kill, delay):
            delay /= 2
        run_command(f"{arguments} --out {killed_directory}")
        np.testing.assert_equal(read_results(killed_directory), read_results(reference_directory))


@pytest.mark.slow
def test_full_disk_prints_one_line_and_run_resumes(tmp_path):
    def format_arguments(generations, run_directory):
        return (
            "train WormCrossing-v0 --agent cfc --set population=8 "
            f"--set generations={generations} --resume --out {run_directory}"
        )

    reference_directory = tmp_path / "reference"
    failed_directory = tmp_path / "failed"
    run_command(format_arguments(2, failed_directory))
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4000, 4000))
    arguments = format_arguments(4, failed_directory)
    result = run_cli(*arguments.split(), check=False, preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "000003.npz" in result.stderr
    assert not list(failed_directory.rglob(".*.npz"))

    run_command(arguments)
    run_command(format_arguments(4, reference_directory))
    np.testing.assert_equal(read_results(failed_directory), read_results(reference_directory))


@pytest.mark.parametrize(
    ("file_format", "file_name", "header_changes", "array_changes", "message"),
    [
        (CHECKPOINT_FILE, "checkpoint.npz", {"state": []}, {}, "no valid state"),
        (CHECKPOINT_FILE, "checkpoint.npz", {"table_sizes": {"metrics": -1}}, {}, "metrics"),
        (CHECKPOINT_FILE, "checkpoint.npz", {"state": {"generations": "1"}}, {}, "generations"),
        (CHECKPOINT_FILE, "checkpoint.npz", {"state": {"generations": 0.5}}, {}, "generations"),
        (CHECKPOINT_FILE, "checkpoint.npz", V1_HEADER | {"state": {"generations": "1"}}, {}, "str"),
        (CHECKPOINT_FILE, "checkpoint.npz", {"cpu_seconds": "1"}, {}, "cpu_seconds"),
        (GENERATION_FILE, "generations/000001.npz", {}, {"fitnesses": np.zeros(3)}, "fitnesses"),
        (GENERATION_FILE, "generations/000001.npz", {}, {"candidates": np.zeros(3)}, "candidates"),
    ],
)
def test_resume_rejects_corrupt_file(
    tmp_path, file_format, file_name, header_changes, array_changes, message
):
    options = {"settings": {"population": 4, "generations": 1}, "resume": True}
    with ThreadPoolExecutor(1) as executor:
        train("WormCrossing-v0", "cfc", tmp_path, workers=executor, **options)
        agent_bytes = (tmp_path / "agent.npz").read_bytes()
        header, arrays = file_format.read(tmp_path / file_name)
        file_format.write(tmp_path / file_name, header | header_changes, arrays | array_changes)
        with pytest.raises(InputError, match=f"{file_name}.*{message}"):
            train("WormCrossing-v0", "cfc", tmp_path, workers=executor, **options)
    assert (tmp_path / "agent.npz").read_bytes() == agent_bytes


def test_resume_rejects_checkpoint_of_other_trainer(tmp_path):
    train("Being0World-v2", "kalman", tmp_path, settings={"lives": 1})
    header, _ = CHECKPOINT_FILE.read(tmp_path / "checkpoint.npz")
    CHECKPOINT_FILE.write(tmp_path / "checkpoint.npz", header | {"state": {"rounds": 1}}, {})
    with pytest.raises(InputError, match=r"checkpoint\.npz has no 'lived'"):
        train("Being0World-v2", "kalman", tmp_path, resume=True)
