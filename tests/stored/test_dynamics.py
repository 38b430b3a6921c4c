"""The released envs give the bits that they gave when they were released."""

import json
from pathlib import Path

import pytest
from stored.fingerprints import CASES, compute_fingerprint

from creaturegym.core.provenance import get_processor_name, get_versions

RELEASED = json.loads((Path(__file__).parent / "v1" / "dynamics.json").read_text())


@pytest.mark.parametrize("env_id", CASES)
def test_dynamics_are_bit_exact_with_release(env_id):
    if "Fly" in env_id and (get_processor_name(), get_versions()["mujoco"]) != (
        RELEASED["processor"],
        RELEASED["mujoco"],
    ):
        pytest.skip("MuJoCo's last bits depend on its version and on the processor")
    assert compute_fingerprint(env_id) == RELEASED[env_id]
