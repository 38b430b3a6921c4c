"""Behaviour that the paper body and the lean body share: model edits, batches and caches."""

import copy
import os
import pickle
import signal

import gymnasium as gym
import numpy as np
import pytest
from support import run_python

from creaturegym import MisfitError, make_agent, save_agent
from creaturegym.envs.fly import model as models
from creaturegym.rollouts.runner import run_episode, run_episodes

parametrize_body = pytest.mark.parametrize("body", ["paper", "lean"])


def measure_final_x(env, steps=30):
    with gym.wrappers.TimeLimit(env, steps) as limited_env:
        return run_episode(limited_env, make_agent("tripod", env), 0)["x_position"][-1]


def halve_friction(model):
    model.geom_friction[:] /= 2
    model.pair_friction[:] /= 2


@parametrize_body
def test_edited_model_is_private_and_copied(body):
    edited_env = gym.make("FlyWalk-v0", body=body)
    default_env = gym.make("FlyWalk-v0", body=body)
    before = measure_final_x(edited_env)
    halve_friction(edited_env.unwrapped.body.model.mujoco)
    after = measure_final_x(edited_env)
    assert after != before
    assert (
        measure_final_x(default_env) == measure_final_x(gym.make("FlyWalk-v0", body=body)) == before
    )
    env_copy = copy.deepcopy(edited_env)
    assert (
        measure_final_x(env_copy)
        == measure_final_x(pickle.loads(pickle.dumps(edited_env)))
        == after
    )
    halve_friction(env_copy.unwrapped.body.model.mujoco)
    assert measure_final_x(edited_env) == after
    assert len(pickle.dumps(default_env)) < 10**5


def test_data_does_not_expose_shared_model():
    edited_env = gym.make("FlyWalk-v0")
    default_env = gym.make("FlyWalk-v0")
    before = measure_final_x(default_env)
    halve_friction(edited_env.unwrapped.body.data.model)
    assert measure_final_x(default_env) == before != measure_final_x(edited_env)


@parametrize_body
def test_batch_inherits_edits_and_skips_inactive_envs(body):
    env = gym.make("FlyWalk-v0", body=body).unwrapped
    halve_friction(env.body.model.mujoco)
    vector_env = env.batch(2)
    action = np.full(42, 0.1, np.float32)
    vector_env.reset(seed=4)
    initial_observation, _ = env.reset(seed=5)
    vector_env.active_mask[0] = False
    for _ in range(5):
        observations = vector_env.step([action, action])[0]
        expected = env.step(action)[0]
    np.testing.assert_array_equal(observations[1], expected)
    np.testing.assert_array_equal(observations[0], env.reset(seed=4)[0])
    assert (initial_observation != expected).any()


@pytest.mark.parametrize("env_id", ["FlyShove-v0", "FlyChemotaxis-v0", "FlyEscape-v0"])
def test_lean_batch_matches_single_env(env_id):
    env = gym.make(env_id, body="lean")
    agent = make_agent("tripod", env)
    batched_traces = list(run_episodes(env, agent, range(3)))
    np.testing.assert_equal(batched_traces, [run_episode(env, agent, seed) for seed in range(3)])


def test_shove_displaces_lean_fly():
    final_offsets = []
    for force in (0, 40):
        env = gym.make("FlyShove-v0", 500, body="lean", force=force)
        trace = run_episode(env, make_agent("still", env), 0)
        final_offsets.append(abs(trace["y_position"][-1]))
    assert final_offsets[0] < 0.1 < 1 < final_offsets[1]


@parametrize_body
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_vector_env_steps_in_forked_child(body):
    vector_env = gym.make_vec("FlyWalk-v0", 3, body=body, threads=2)
    actions = np.full((3, 42), 0.1)
    vector_env.reset(seed=0)
    vector_env.step(actions)
    expected = copy.deepcopy(vector_env).step(actions)[0]
    child_pid = os.fork()
    if child_pid == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(int((vector_env.step(actions)[0] != expected).any()))
        finally:
            os._exit(1)
    assert os.waitpid(child_pid, 0)[1] == 0


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:9000] + bytes([content[9000] ^ 1]) + content[9001:],
    ],
    ids=["empty", "truncated", "flipped"],
)
def test_corrupt_model_cache_is_rebuilt(corrupt, tmp_path, monkeypatch):
    key = models.ModelKey("lean", 2)
    compiled_keys = []
    valid_model = models.FlyModel("lean").mujoco

    def compile_model(key):
        compiled_keys.append(key)
        return valid_model

    monkeypatch.setattr(models, "CACHE_ROOT", tmp_path)
    monkeypatch.setattr(models, "_compile_model", compile_model)
    models._load_model(key)
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    path.write_bytes(corrupt(content))
    for _ in range(2):
        np.testing.assert_array_equal(models._load_model(key).body_mass, valid_model.body_mass)
    assert path.read_bytes() == content
    assert len(compiled_keys) == 2


def test_agent_for_other_body_raises(fly, tmp_path):
    lean = gym.make("FlyWalk-v0", body="lean")
    save_agent(make_agent("mlp", lean), tmp_path / "lean.npz", lean)
    with pytest.raises(MisfitError, match=r"lean\.npz.*lean fly"):
        make_agent(tmp_path / "lean.npz", fly)
    with pytest.raises(MisfitError, match=r"best\.npz.*lean fly"):
        make_agent("best", lean)
    with pytest.raises(MisfitError, match="joint_"):
        make_agent("nca", lean)


@pytest.mark.slow
def test_tasks_load_without_mujoco():
    code = """
import sys
sys.modules["mujoco"] = sys.modules["flygym"] = None
import creaturegym, gymnasium as gym
from creaturegym.envs.registry import load_task
for env_id in [name for name in gym.registry if name.startswith("Fly")]:
    assert load_task(env_id).info["legs_down"]
    try:
        gym.make(env_id)
    except ImportError as error:
        print(error)
"""
    lines = run_python(code).stdout.splitlines()
    assert len(lines) >= 4
    assert all("[fly] extra" in line for line in lines)
