"""Every installed task satisfies the contract, and the built-in ones satisfy stricter rules."""

import os
import subprocess

import gymnasium as gym
import numpy as np
import pytest
from support import require_program, run_python, skip_or_fail

from creaturegym import CreatureEnv, check_task
from creaturegym.benchmarks.contract.checker import CHECKS, NOT_APPLICABLE, SKIPPED_PREFIX
from creaturegym.core.plugins import TASKS
from creaturegym.envs.registry import load_task
from creaturegym.envs.vector_env import NativeVectorEnv

BUILT_IN_ENV_IDS = list(filter(TASKS.is_built_in, TASKS.list_names()))
ONE_ENV_ID_PER_CREATURE = sorted(
    {load_task(env_id).creature: env_id for env_id in BUILT_IN_ENV_IDS}.values()
)


def assert_all_rules_ran(env_id, statuses):
    """Require that every rule ran. Only `sb3_checker` does not apply, to a multi-agent env."""
    if env_id in BUILT_IN_ENV_IDS:
        inapplicable_rules = {name for name, status in statuses.items() if status == NOT_APPLICABLE}
        assert inapplicable_rules <= (
            {"sb3_checker"} if "creatures" in gym.make(env_id).metadata else set()
        )
    for status in statuses.values():
        if status.startswith(SKIPPED_PREFIX):
            skip_or_fail(status)


@pytest.mark.parametrize("env_id", TASKS.list_names())
def test_task_passes_quick_rules(env_id):
    assert_all_rules_ran(env_id, check_task(env_id, quick=True))


@pytest.mark.slow
@pytest.mark.parametrize("env_id", TASKS.list_names())
def test_task_passes_all_rules(env_id):
    """Skip `window` and `workers`, whose code is shared by all tasks of a creature."""
    assert_all_rules_ran(env_id, check_task(env_id, rules=CHECKS.keys() - {"window", "workers"}))


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ONE_ENV_ID_PER_CREATURE)
def test_task_runs_in_workers_and_window(env_id, monkeypatch):
    pytest.importorskip("tkinter")
    command = [require_program("Xvfb"), "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as x_server:
        try:
            monkeypatch.setenv("DISPLAY", f":{x_server.stdout.readline().strip()}")
            assert_all_rules_ran(env_id, check_task(env_id, rules=["workers", "window"]))
        finally:
            x_server.terminate()


@pytest.mark.parametrize("env_id", BUILT_IN_ENV_IDS)
def test_built_in_task_is_documented_and_validates_input(env_id):
    task = load_task(env_id)
    env = gym.make(env_id)
    vector_env = gym.make_vec(env_id, 2)
    assert all((task.creature, task.observation, task.action, task.info, task.measures))
    assert isinstance(env.unwrapped, CreatureEnv)
    assert isinstance(vector_env, NativeVectorEnv)
    headings = ["Action", "Observation", "Reward", "Arguments"]
    if task.paper:
        headings.append("Differences from the paper")
    for heading in headings:
        assert f"## {heading}" in type(env.unwrapped).__doc__

    assert not np.array_equal(env.reset(seed=0)[0], env.reset(seed=1)[0])
    vector_env.reset(seed=0)
    for tested_env in (env, vector_env):
        action = np.zeros(tested_env.action_space.shape)
        action.flat[-1] = np.inf
        index = ", ".join(str(size - 1) for size in action.shape)
        with pytest.raises(ValueError, match=rf"action\[{index}\] is inf"):
            tested_env.step(action)
    with pytest.raises(TypeError, match="unknown env setting 'colour'"):
        gym.make(env_id, colour="red")
    with pytest.raises(ValueError, match="num_envs"):
        gym.make_vec(env_id, 10**9)


@pytest.mark.slow
def test_built_in_tasks_need_no_torch_or_display():
    code = f"""
import os, sys
initial_environ = dict(os.environ)
import creaturegym, gymnasium as gym
assert not {{"numba", "torch", "mujoco"}} & set(sys.modules)
env_ids = [env_id for env_id in {BUILT_IN_ENV_IDS} if "creatures" not in gym.make(env_id).metadata]
assert "torch" not in sys.modules and dict(os.environ) == initial_environ
from stable_baselines3.common.env_util import make_vec_env
for vector_env in (make_vec_env(env_id, 2) for env_id in env_ids):
    vector_env.reset()
    vector_env.step([vector_env.action_space.sample()] * 2)
"""
    run_python(
        code, env={name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    )
