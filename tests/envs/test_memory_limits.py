"""A batch or an experiment that cannot fit in memory raises before it is allocated."""

import tracemalloc

import gymnasium as gym
import numpy as np
import psutil
import pytest

from creaturegym.agents.fly.brain import Connectome, giant_fibre_circuit, neurons, run_trials
from creaturegym.core import memory
from creaturegym.core.errors import InputError
from creaturegym.envs import threaded
from creaturegym.envs.being0.env import Being0World
from creaturegym.envs.fly.model import FlyModel
from creaturegym.envs.fly.paper_body import PaperBody

RANDOM_MASS = {"randomize": {"mass": (1, 2)}}


@pytest.fixture
def set_free_bytes(monkeypatch):
    def set_free_bytes(free_bytes):
        usage = psutil.virtual_memory()._replace(available=free_bytes)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: usage)

    return set_free_bytes


@pytest.mark.parametrize(
    ("env_id", "num_envs", "settings"),
    [
        ("FlyWalk-v0", 16_000, RANDOM_MASS),
        ("FlyEscape-v0", 1000, {}),
        ("FlyWalk-v0", 30, {"mass": np.linspace(1, 2, 30)}),
        ("FlyJoystick-v0", 30, {"body": "flygym", **RANDOM_MASS}),
        ("FlyTerrain-v0", 4000, RANDOM_MASS),
        ("FlyJoystick-v0", 2**17, {}),
        ("WormChemotaxis-v0", 2**18, {}),
        ("Being0Forage-v0", 2**19, {}),
        ("Being0Glow-v0", 2**16, {"creatures": 64}),
    ],
)
def test_oversized_batch_raises_before_allocation(
    set_free_bytes, monkeypatch, env_id, num_envs, settings
):
    body_settings = {"body": settings["body"]} if "body" in settings else {}
    gym.make_vec(env_id, **body_settings)  # loads what all envs share
    monkeypatch.delattr(PaperBody, "_make_data")  # MuJoCo's allocations are not traced
    monkeypatch.delattr(FlyModel, "make_scaled_model")
    set_free_bytes(5 * 10**8)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"GB of memory, and 0\.5 GB is free: lower num_envs"):
            gym.make_vec(env_id, num_envs, **settings)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 6e7


def test_identical_flies_reuse_one_model(set_free_bytes):
    set_free_bytes(2 * 10**8)
    envs = gym.make_vec("FlyJoystick-v0", 40, body="flygym", friction=[1.5, 2] * 20)
    assert len({id(model) for model in envs.body._variant_models.values()}) == 2


def test_threaded_vector_env_extrapolates_from_first_envs(set_free_bytes, monkeypatch):
    buffers = []

    def make_large_env():
        buffers.append(np.ones(2**26, np.uint8))
        return Being0World()

    monkeypatch.setattr(threaded, "SAMPLE_BYTES", 2**25)
    set_free_bytes(5 * 10**8)
    with pytest.raises(InputError, match="more envs would need"):
        threaded.ThreadedVectorEnv(make_large_env, num_envs=20)
    assert len(buffers) <= 3


def test_oversized_render_raises(set_free_bytes):
    envs = gym.make_vec("Being0World-v2", 200, render_mode="rgb_array")
    envs.reset(seed=0)
    set_free_bytes(10**7)
    with pytest.raises(InputError, match="200 frames would need"):
        envs.render()


def test_oversized_brain_batch_raises(set_free_bytes):
    roles = neurons.make_neuron_config(giant_fibre_circuit(), [], [])
    activity = neurons.allocate_state(roles, 100, 40)
    actual_bytes = sum(array.nbytes for array in activity)
    set_free_bytes(1.01 * actual_bytes)
    neurons.allocate_state(roles, 100, 40)
    with pytest.raises(InputError, match="102 brains of 322 neurons"):
        neurons.allocate_state(roles, 102, 40)


def test_oversized_trials_raise(set_free_bytes):
    circuit = giant_fibre_circuit()
    set_free_bytes(10**9)
    with pytest.raises(InputError, match=r"spikes would need.*lower seconds, trials"):
        run_trials(circuit, [(circuit.ids, 100)], seconds=10**4, trials=10**5)


def test_amplifying_trials_raise_early(set_free_bytes):
    targets = np.arange(1, 1001)
    fan_out = Connectome.from_connections(range(1001), 0 * targets, targets, 0 * targets + 500)
    set_free_bytes(10**8)
    with pytest.raises(InputError, match="spikes would need"):
        run_trials(fan_out, [([0], 100)], seconds=10, trials=10, workers=1)


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage_key"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_cgroup_limit_counts(tmp_path, monkeypatch, membership, directory, limit_file, usage_key):
    (tmp_path / "cgroup").write_text(f"3:cpuset:/\n{membership}\n")
    (tmp_path / directory / "step").mkdir(parents=True)
    (tmp_path / directory / "step" / limit_file).write_text("max\n")
    (tmp_path / directory / limit_file).write_text("300000000\n")
    (tmp_path / directory / "memory.stat").write_text(f"file 9000\n{usage_key} 100000000\n")
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    memory.require_memory(1.9e8, "this", "lower it")
    with pytest.raises(InputError, match=r"0\.2 GB is free"):
        memory.require_memory(2.1e8, "this", "lower it")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="psutil reads no rlimit here")
def test_address_space_limit_counts_reserved_bytes(monkeypatch):
    limit = psutil.Process().memory_info().vms + 10**9
    monkeypatch.setattr(psutil.Process, "rlimit", lambda self, resource: (limit, limit))
    with pytest.raises(InputError, match="100 flies"):
        gym.make_vec("FlyWalk-v0", 100)
