"""Each export format is read back with the library that users would use."""

import csv

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from command_line import run_command
from support import run_python

from creaturegym import record
from creaturegym.core.errors import InputError

FORMULA = '=HYPERLINK("x"), "y"\nz'


@pytest.fixture
def draining_env():
    """An env in which some episodes terminate and others are truncated."""
    return gym.make("Being0World-v2", randomize={"drain": (0.01, 0.2)}, max_episode_steps=60)


class FormulaInfoWrapper(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"=note/": FORMULA, "step": -1}


def test_netcdf_round_trip_is_identical(draining_env, tmp_path):
    data = record(
        FormulaInfoWrapper(draining_env),
        "cfc-best",
        episodes=4,
        out=tmp_path / "new" / "episodes.nc",
    )
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "new" / "episodes.nc"), data)
    assert data.info__note_.values[0, 0] == FORMULA


def test_csv_has_one_exact_row_per_step(draining_env, tmp_path):
    data = record(draining_env, "cfc-best", episodes=4, out=tmp_path / "episodes.csv")
    table = pd.read_csv(tmp_path / "episodes.csv")
    is_valid_step = (data.step < data.length).transpose("episode", "step").values
    assert table.groupby("episode").size().tolist() == data.length.values.tolist()
    assert np.array_equal(table["reward"], data.reward.values[is_valid_step])
    actions = table[["action.turn (rad/s)", "action.forward (0.03 m/s)"]].to_numpy(np.float32)
    assert np.array_equal(actions, data.action.values[is_valid_step])
    assert np.array_equal(table["pose_x (m)"], data.pose_x.values[is_valid_step])


def test_csv_escapes_formulas(draining_env, tmp_path):
    record(FormulaInfoWrapper(draining_env), "still", out=tmp_path / "notes.csv")
    with (tmp_path / "notes.csv").open(newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["info__note_"], row["info_step"], row["step"]) == ("'" + FORMULA, "-1.0", "0")


def test_minari_replay_is_bit_exact(tmp_path):
    run_command(
        "record Being0World-v2 --agent best --episodes 5"
        """ --env-set "randomize={'drain':(0.01,0.15)}" --env-set max_episode_steps=60"""
        f" --env-set weaken=turn=0.5 --minari robot/best-v0 --out {tmp_path / 'best.nc'}"
    )
    # A new process, which has not imported creaturegym.
    terminations = run_python(
        """
import minari, numpy as np
dataset = minari.load_dataset("robot/best-v0")
env = dataset.recover_environment()
for episode, metadata in zip(dataset, dataset.storage.get_episode_metadata(range(5)), strict=True):
    observation, info = env.reset(seed=metadata["seed"])
    steps = [env.step(action) for action in episode.actions]
    observations, rewards, terminated, truncated, infos = zip(*steps)
    assert np.array_equal([observation, *observations], episode.observations)
    assert np.array_equal(rewards, episode.rewards)
    assert np.array_equal([terminated, truncated], [episode.terminations, episode.truncations])
    assert [item["charge"] for item in (info, *infos)] == episode.infos["charge"].tolist()
    print(terminated[-1])
"""
    ).stdout.split()
    assert set(terminations) == {"True", "False"}
    assert list(minari.list_local_datasets()) == ["robot/best-v0"]
    total_steps = xr.load_dataset(tmp_path / "best.nc").length.sum()
    assert minari.load_dataset("robot/best-v0").total_steps == total_steps


def test_minari_rejects_unrecoverable_env_and_invalid_id(draining_env, world):
    with pytest.raises(InputError, match="cannot recreate env"):
        record(FormulaInfoWrapper(draining_env), "still", minari="wrapped-v0")
    world.unwrapped.states["lamp_intensity"] = 2
    with pytest.raises(InputError, match="different observation"):
        record(world, "braitenberg", minari="changed-v0")
    for name in ("../up-v0", "unversioned", "/root-v0"):
        with pytest.raises(InputError, match="NAME-vN"):
            record(draining_env, "still", minari=name)
    assert not minari.list_local_datasets()


def test_export_rejects_existing_output_and_unknown_suffix(draining_env, tmp_path):
    record(draining_env, "still", minari="first-v0")
    with pytest.raises(InputError, match="already exists"):
        record(draining_env, "still", episodes=2, minari="first-v0")
    assert minari.load_dataset("first-v0").total_episodes == 1
    for name in ("old.nc", "old.csv"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(InputError, match="already exists"):
            record(draining_env, "still", out=tmp_path / name)
        assert (tmp_path / name).read_text() == "mine"
    with pytest.raises(InputError, match=r"must end in \.nc or \.csv"):
        record(draining_env, "still", out=tmp_path / "episodes.txt")
