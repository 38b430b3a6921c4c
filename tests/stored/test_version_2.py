"""Files that release 0.2.0 stored. They are never generated again.

Each `runs/NAME-unfinished` has the recipe of `runs/NAME`, interrupted at its first checkpoint.
"""

import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from boards import ManualClockBoard, PolledBoard
from stored.test_version_1 import compute_third_action
from support import require_program

from creaturegym import compare, leaderboard, make_agent, record, sweep, train
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.hardware import Board, HardwareInTheLoop
from creaturegym.hardware.protocol import Region
from creaturegym.hardware.records import RING_BYTES, parse_valid_records
from creaturegym.hardware.virtual.faults import Faults
from creaturegym.hardware.weights import download_agent

V2 = Path(__file__).parent / "v2"
ACTIONS = json.loads((V2 / "actions.json").read_text())
RUN_NAMES = ["cma-es", "imitate", "lifetime", "pattern", "ppo", "ppo-nmap", "steering"]


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def resume_copy(name, directory, executor):
    shutil.copytree(V2 / "runs" / name, directory, ignore=shutil.ignore_patterns("agent.npz"))
    recipe = json.loads((directory / "run.json").read_text())["recipe"]
    return train(recipe["env_id"], recipe["agent"], directory, workers=executor, resume=True)


def read_board_storage():
    compressed = (V2 / "board-storage.gz").read_bytes()
    return np.frombuffer(gzip.decompress(compressed), np.uint8).copy()


@pytest.mark.parametrize("name", ACTIONS)
def test_agent_loads_all_arrays_and_repeats_its_action(name):
    header, arrays = AGENT_FILE.read(V2 / name)
    env = gym.make(header["env_id"])
    agent = make_agent(V2 / name, env)
    np.testing.assert_equal(agent.arrays(), arrays)
    np.testing.assert_allclose(compute_third_action(agent, env), ACTIONS[name], atol=1e-5)


@pytest.mark.parametrize("name", RUN_NAMES)
def test_finished_run_rebuilds_its_agent_from_the_checkpoint(tmp_path, executor, name):
    trained = resume_copy(name, tmp_path / "run", executor)
    _, expected_arrays = AGENT_FILE.read(V2 / "runs" / name / "agent.npz")
    for key, expected in expected_arrays.items():
        np.testing.assert_allclose(trained.agent.arrays()[key], expected, atol=1e-5)


@pytest.mark.parametrize("name", RUN_NAMES)
def test_unfinished_run_resumes_to_the_released_metrics(tmp_path, executor, name):
    resume_copy(f"{name}-unfinished", tmp_path / "run", executor)
    expected = pd.read_csv(V2 / "runs" / name / "metrics.csv")
    actual = pd.read_csv(tmp_path / "run" / "metrics.csv")[expected.columns]
    # The last bits of MuJoCo and torch depend on the processor and on their versions.
    np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-3)


def test_released_ppo_run_keeps_saving_its_last_policy(tmp_path, executor):
    resume_copy("ppo-unfinished", tmp_path / "run", executor)
    recipe = json.loads((tmp_path / "run" / "run.json").read_text())["recipe"]
    assert recipe["settings"]["validation_episodes"] == 0


def test_sweep_gains_a_seed_and_keeps_its_runs(tmp_path, executor):
    directory = shutil.copytree(V2 / "sweep", tmp_path / "sweep")
    runs = sweep(
        "WormCrossing-v0",
        "constant",
        directory,
        seeds=3,
        grid={"sigma": [0.1, 0.5]},
        settings={"population": 4, "generations": 1},
        env_settings={"max_episode_steps": 50},
        workers=executor,
    )
    assert [len(paths) for paths in runs.values()] == [3, 3]
    for stored in V2.glob("sweep/*/*/agent.npz"):
        current = tmp_path / stored.relative_to(V2)
        np.testing.assert_equal(AGENT_FILE.read(current)[1], AGENT_FILE.read(stored)[1])


def test_comparison_is_reproduced_over_the_stored_one(tmp_path, executor, monkeypatch):
    for name in ("sweep", "comparison"):
        shutil.copytree(V2 / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    result = compare(["sweep"], "comparison", episodes=4, workers=executor)
    expected = json.loads((V2 / "comparison" / "comparison.json").read_text())
    for actual, stored in zip(result["recipes"], expected["recipes"], strict=True):
        assert {key: actual[key] for key in stored} == stored


def test_leaderboard_keeps_its_rows_when_another_is_added(tmp_path):
    shutil.copy(V2 / "leaderboard" / "results.json", tmp_path)
    expected = json.loads((tmp_path / "results.json").read_text())["rows"]
    ranked = leaderboard(tmp_path, ["still"], ["WormCrossing-v0"], only=True, quick=True, workers=1)
    assert [row for row in ranked.rows if row["agent"] != "still"] == expected


def test_recording_matches_a_new_one():
    current = record(gym.make("WormCrossing-v0", max_episode_steps=5), "best", 2)
    with xr.open_dataset(V2 / "recording.nc") as stored:
        assert len(stored.data_vars) > 5
        xr.testing.assert_allclose(current[list(stored.data_vars)], stored)


@pytest.mark.parametrize("creature", ["being0", "fly", "worm"])
def test_minari_dataset_replays_in_its_recovered_env(monkeypatch, creature):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(V2 / "minari"))
    dataset = minari.load_dataset(f"{creature}/best-v0")
    env = dataset.recover_environment()
    assert dataset.total_steps == 10
    for seed, episode in enumerate(dataset):
        env.reset(seed=seed)
        rewards = [env.step(action)[1] for action in episode.actions]
        np.testing.assert_allclose(rewards, episode.rewards, atol=1e-4)


def test_board_boots_from_its_weights_policy_and_records(world):
    require_program("cc")
    board = Board(PolledBoard((V2 / "board-weights.bin").read_bytes(), read_board_storage()))
    records = parse_valid_records(board.read_region(Region.RECORDS, RING_BYTES))
    assert records["version"].tolist() == [2] * 20
    assert board.get_status().generation == 1
    expected = make_agent(V2 / "board-creature.npz", world)
    np.testing.assert_equal(download_agent(board).arrays(), expected.arrays())


def test_board_applies_its_stored_calibration(world):
    require_program("cc")
    stored = json.loads((V2 / "board-calibration.json").read_text())
    machine = ManualClockBoard(b"", read_board_storage(), faults=Faults(**stored["faults"]))
    assert Board(machine).get_status().calibrated
    env = HardwareInTheLoop(world, machine)
    observations = [env.reset(seed=3)[0], *(env.step([0.8, 0.6])[0] for _ in range(5))]
    np.testing.assert_allclose(observations, stored["observations"], atol=1e-6)
