"""Runs of `ppo` that 0.1.0 left unfinished, with Stable-Baselines3's state in their checkpoints."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from creaturegym import train
from creaturegym.trainers.run import CHECKPOINT_FILE

RUNS = Path(__file__).parent / "v1" / "runs"


@pytest.mark.parametrize(
    ("name", "critic"),
    [("ppo", "mlp_extractor.critic"), ("ppo-unfinished", "mlp_extractor.value_net")],
)
def test_ppo_resumes_from_sb3_checkpoint(tmp_path, name, critic):
    shutil.copytree(RUNS / name, directory := tmp_path / "run")
    header, old = CHECKPOINT_FILE.read(directory / "checkpoint.npz")
    content = json.loads((directory / "run.json").read_text())
    done = header["state"]["steps"]
    recipe = content["recipe"]
    # One more segment, which learns too slowly to hide where it began.
    recipe["settings"] |= {"steps": 2 * done, "learning_rate": 1e-6}
    (directory / "run.json").write_text(json.dumps(content))
    with ThreadPoolExecutor(1) as executor:
        train(recipe["env_id"], recipe["agent"], directory, workers=executor, resume=True)

    _, new = CHECKPOINT_FILE.read(directory / "checkpoint.npz")
    first_layer = old[f"model/policy.{critic}.0.weight"].T.ravel()
    np.testing.assert_allclose(new["learner/critic"][: first_layer.size], first_layer, atol=1e-3)
    np.testing.assert_allclose(new["learner/log_noise"], old["model/policy.log_std"], atol=1e-3)
    for array in (each for each in old if each.startswith("agent/") and "normaliser" not in each):
        np.testing.assert_allclose(new[array], old[array], atol=1e-3)
    assert new["learner/actor_steps"] == new["learner/critic_steps"] == 2 * old["model/adam.1.step"]
    assert new["learner/return"][2, 0] == pytest.approx(old["model/return.count"] + done)
    rows = (directory / "metrics.csv").read_text().split()
    assert [row.partition(",")[0] for row in rows] == ["steps", str(done), str(2 * done)]
