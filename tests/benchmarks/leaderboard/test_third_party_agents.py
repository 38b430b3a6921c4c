"""The leaderboard on agents of other packages."""

import json
import os
import sys

import pytest
from command_line import run_command
from stable_baselines3 import PPO
from support import ROOT, require_uv, run_cli, run_process

ENV_ID = "Being0World-v2"
SMALL_PPO_SETTINGS = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}


def read_rows(directory):
    return json.loads((directory / "results.json").read_text())["rows"]


@pytest.mark.slow
def test_example_package_installs_trains_and_is_ranked(tmp_path):
    arguments = "--python", sys.executable, "--no-deps", "--target", tmp_path / "site"
    run_process(require_uv(), "pip", "install", *arguments, ROOT / "docs" / "example")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    run_cli(
        "train", ENV_ID, "--agent", "seeker", "--trainer", "hill-climb", "--out", "run", **options
    )
    run_cli("leaderboard", "--quick", "--env", ENV_ID, "--agent", "run", "--out", "out", **options)
    rows = {row["agent"]: row for row in read_rows(tmp_path / "out")}
    assert rows["run"]["iqm"] > rows["seeker"]["iqm"] + 0.1
    assert (rows["run"]["category"], rows["seeker"]["category"]) == ("trained", "scripted")
    assert rows["run"]["training_cost"].startswith("hill-climb")
    assert rows["kalman"]["category"] == "learns within its life"
    for name in ("mlp-ppo", "cfc-cma-es"):
        assert rows[name]["iqm"] > rows["random"]["iqm"] + 0.1


@pytest.mark.slow
def test_sb3_model_is_ranked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = PPO("MlpPolicy", "WormCrossing-v0", device="cpu", **SMALL_PPO_SETTINGS)
    model.learn(64).save(tmp_path / "model")
    run_command(
        "leaderboard --quick --env WormCrossing-v0 --only --agent sb3:model.zip+none"
        " --workers 1 --out out"
    )
    (row,) = read_rows(tmp_path / "out")
    assert (row["status"], row["category"], row["training_cost"]) == ("ok", "trained", "64 steps")
