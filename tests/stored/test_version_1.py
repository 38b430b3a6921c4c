"""Files that release 0.1.0 stored. They are never generated again."""

import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from boards import PolledBoard
from support import require_program

from creaturegym import leaderboard, make_agent, train
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.benchmarks.studies.runner import run_study
from creaturegym.core.errors import InputError
from creaturegym.hardware import Board
from creaturegym.hardware.protocol import Region
from creaturegym.hardware.records import RING_BYTES, parse_valid_records
from creaturegym.hardware.weights import download_agent

V1 = Path(__file__).parent / "v1"
ACTIONS = json.loads((V1 / "actions.json").read_text())


def compute_third_action(agent, env):
    agent.reset(seed=0)
    return [agent.act(np.full(env.observation_space.shape, 0.25)) for _ in range(3)][-1]


@pytest.mark.parametrize("name", ACTIONS)
def test_agent_loads_all_arrays_and_repeats_its_action(name):
    header, arrays = AGENT_FILE.read(V1 / name)
    agent = make_agent(V1 / name, env := gym.make(header["env_id"]))
    np.testing.assert_equal(agent.arrays(), arrays)
    np.testing.assert_allclose(compute_third_action(agent, env), ACTIONS[name], atol=1e-5)


@pytest.mark.parametrize("trainer", ["lifetime", "cma-es", "pattern", "steering", "ppo"])
def test_finished_run_rebuilds_its_agent_from_the_checkpoint(tmp_path, trainer):
    stored = V1 / "runs" / trainer
    directory = tmp_path / trainer
    shutil.copytree(stored, directory, ignore=shutil.ignore_patterns("agent.npz"))
    recipe = json.loads((directory / "run.json").read_text())["recipe"]
    with ThreadPoolExecutor(1) as executor:
        trained = train(recipe["env_id"], recipe["agent"], directory, workers=executor, resume=True)
    for name, array in AGENT_FILE.read(stored / "agent.npz")[1].items():
        np.testing.assert_allclose(trained.agent.arrays()[name], array, atol=1e-5)
    assert (directory / "metrics.csv").read_bytes() == (stored / "metrics.csv").read_bytes()


def test_run_resumes_after_trainer_gains_a_setting(tmp_path):
    shutil.copytree(V1 / "runs" / "cma-es", directory := tmp_path / "run")
    content = json.loads((directory / "run.json").read_text())
    del content["recipe"]["settings"]["episodes"]
    (directory / "run.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"settings\.episodes is 1, not 2"):
        train("WormCrossing-v0", "cfc", directory, resume=True, settings={"episodes": 2})
    train("WormCrossing-v0", "cfc", directory, resume=True, settings={"generations": 2}, workers=1)
    assert (directory / "generations" / "000002.npz").exists()


def test_leaderboard_keeps_its_rows_when_another_is_added(tmp_path):
    shutil.copy(V1 / "leaderboard.json", tmp_path / "results.json")
    leaderboard(tmp_path, ["random"], ["WormCrossing-v0"], only=True, quick=True, workers=1)
    old, new = (
        json.loads(path.read_text())["rows"]
        for path in (V1 / "leaderboard.json", tmp_path / "results.json")
    )
    assert [row for row in new if row["agent"] != "random"] == old


def test_study_results_are_recognized(tmp_path):
    shutil.copy(V1 / "study.json", tmp_path / "results.json")
    with pytest.raises(InputError, match="holds the quick glow study"):
        run_study("being0", tmp_path, True, 1, [])


def test_board_boots_from_its_weights_policy_and_records(world):
    require_program("cc")
    storage = np.frombuffer(gzip.decompress((V1 / "board-storage.gz").read_bytes()), np.uint8)
    board = Board(PolledBoard((V1 / "board-weights.bin").read_bytes(), storage.copy()))
    records = parse_valid_records(board.read_region(Region.RECORDS, RING_BYTES))
    assert (len(records), board.get_status().generation) == (20, 1)
    assert records["percept"][0, 4] == pytest.approx(0.5, abs=0.01)
    slept = make_agent(V1 / "board-creature.npz", world)
    np.testing.assert_equal(download_agent(board).arrays(), slept.arrays())
