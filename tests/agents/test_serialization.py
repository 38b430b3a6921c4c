"""The saved-agent file: round trips, and errors for invalid or corrupt files."""

import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import run_python

from creaturegym import evaluate, make_agent, save_agent
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.core import formats
from creaturegym.core.errors import InputError
from creaturegym.rollouts.runner import run_episode

reuse_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def agent_path(world, tmp_path):
    path = tmp_path / "creature.npz"
    agent = make_agent("kalman", world, units=4)
    run_episode(world, agent, 0)
    save_agent(agent, path, world)
    return path


@pytest.mark.parametrize("name", ["kalman", pytest.param("being0", marks=pytest.mark.slow)])
def test_saved_agent_scores_identically_without_torch(world, tmp_path, name):
    agent = make_agent(name, world)
    run_episode(world, agent, 0)
    agent.freeze()
    save_agent(agent, tmp_path / "creature.npz", world)
    code = """
import sys, creaturegym
print(creaturegym.evaluate("Being0World-v2", "creature.npz", 3)["returns"])
assert "torch" not in sys.modules
"""
    assert json.loads(run_python(code, cwd=tmp_path).stdout) == evaluate(world, agent, 3)["returns"]


def test_loaded_learner_learns_and_resets_to_saved_state(world, agent_path):
    agent = make_agent(agent_path, world)
    _, saved_arrays = AGENT_FILE.read(agent_path)
    run_episode(world, agent, 5)
    assert (agent.arrays()["weights"] != saved_arrays["weights"]).any()
    agent.reset(seed=6)
    np.testing.assert_equal(agent.arrays(), saved_arrays)


def test_saved_agent_loads_only_for_same_creature(agent_path):
    assert make_agent(agent_path, gym.make("Being0World-v1")).settings.units == 4
    message = r"creature\.npz was saved for Being0World-v2, not for Pend"
    with pytest.raises(InputError, match=message):
        make_agent(agent_path, gym.make("Pendulum-v1"))


@pytest.mark.parametrize(
    ("header_overrides", "array_overrides", "message"),
    [
        ({"version": 3}, {}, "format version 3"),
        ({"format": "other"}, {}, "not a creaturegym agent file"),
        ({"kind": "os:system"}, {}, "imports custom code"),
        ({"kind": "still", "settings": {}}, {}, "cannot be saved"),
        ({"settings": {"units": 5}}, {}, "4 units"),
        ({}, {"weights": np.zeros(3)}, r"'weights' has shape \(3,\)"),
        ({}, {"weights": np.full(35, np.nan)}, "'weights' must hold finite"),
        ({}, {"weights": np.full(35, "1")}, "'weights' must hold finite"),
        ({}, {"interior.ff2.bias": np.full(4, 1e300)}, "'ff2.bias' must hold finite"),
    ],
)
def test_invalid_file_error_names_file(
    world, agent_path, header_overrides, array_overrides, message
):
    header, arrays = AGENT_FILE.read(agent_path)
    AGENT_FILE.write(agent_path, header | header_overrides, arrays | array_overrides)
    with pytest.raises(InputError, match=rf"creature\.npz.*{message}"):
        make_agent(agent_path, world)


def test_load_rejects_unrelated_pickled_and_oversized_files(world, tmp_path, monkeypatch):
    np.savez(tmp_path / "plain.npz", weights=np.zeros(3))
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], object))
    np.save(tmp_path / "array.npy", np.zeros(3))
    (tmp_path / "text.npz").write_text("weights")
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("header", "{}")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name} is not a"):
            make_agent(path, world)
    monkeypatch.setattr(formats, "MAX_ARCHIVE_BYTES", 2**20)
    np.savez_compressed(tmp_path / "huge.npz", header=np.zeros(2**18))
    with pytest.raises(InputError, match="more than 1 MiB"):
        make_agent(tmp_path / "huge.npz", world)


@settings(reuse_fixtures, max_examples=300)
@given(fraction=st.floats(0, 1, exclude_max=True), xor_mask=st.integers(0, 255))
def test_corrupt_file_raises_or_loads_intact(world, agent_path, fraction, xor_mask):
    content = bytearray(agent_path.read_bytes())
    index = int(fraction * len(content))
    if xor_mask:
        content[index] ^= xor_mask
    else:
        del content[index:]
    corrupt_path = agent_path.with_name("corrupt.npz")
    corrupt_path.write_bytes(content)
    try:
        result = make_agent(corrupt_path, world).arrays()
    except InputError as error:
        result = str(error)
    if isinstance(result, str):
        assert "corrupt.npz" in result
    else:
        np.testing.assert_equal(result, AGENT_FILE.read(agent_path)[1])


@reuse_fixtures
@given(
    field=st.sampled_from(["kind", "settings", "env_id", "creature", "training", "version"]),
    value=st.none() | st.integers(3) | st.lists(st.text()) | st.floats(3),
)
def test_load_rejects_header_field_of_wrong_type(world, agent_path, field, value):
    header, arrays = AGENT_FILE.read(agent_path)
    invalid_path = agent_path.with_name("invalid.npz")
    AGENT_FILE.write(invalid_path, header | {field: value}, arrays)
    with pytest.raises(InputError, match=field):
        make_agent(invalid_path, world)


def test_failed_save_preserves_existing_file(world, agent_path, monkeypatch):
    def fail_partway(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    original_content = agent_path.read_bytes()
    monkeypatch.setattr(np, "savez", fail_partway)
    with pytest.raises(OSError, match="No space"):
        save_agent(make_agent("kalman", world), agent_path, world)
    assert [path.read_bytes() for path in agent_path.parent.iterdir()] == [original_content]
