"""The table of `speed --wide`: step rates and command costs for every env, with no peer."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym
import psutil

from creaturegym.agents.specs import list_shipped_names
from creaturegym.benchmarks.speed import workloads
from creaturegym.benchmarks.speed.timer import Workload, WorkloadFactory, measure_step_rate
from creaturegym.core.errors import MissingExtraError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.core.jit import KERNEL_CACHE_DIRECTORY
from creaturegym.core.plugins import TASKS
from creaturegym.envs.factory import make_env
from creaturegym.envs.registry import load_task
from creaturegym.envs.task import Task

BATCH_SIZES = (1, 16, 1024, 10240)
SB3_BATCH_SIZES = (16, 1024)
NUM_ROUNDS = 3
POLL_INTERVAL = 0.02  # s

# An interface's `per_second`, or a command's `seconds` and peak `megabytes`.
type Measurement = dict[str, float]


def run_survey(env_ids: Sequence[str], seconds: float) -> dict[str, dict[str, Measurement]]:
    """Measure every interface and command.

    Args:
        env_ids: The envs to measure. If it is empty, all envs whose extra is installed.
        seconds: The minimum duration of each timed round.

    Returns:
        The measurements by env id, then by the name of the interface or command.
    """
    results = {}
    tasks = [load_task(env_id) for env_id in env_ids or TASKS.list_names()]
    for task in create_progress_bar(tasks, unit="env"):
        try:
            make_env(task.id).close()
        except MissingExtraError:
            if env_ids:
                raise
            continue
        results[task.id] = _measure_interfaces(task, seconds) | _measure_commands(task)
    return results


def _measure_interfaces(task: Task, seconds: float) -> dict[str, Measurement]:
    measurements = {}
    for name, make_workload in _iterate_workload_factories(task):
        with suppress(MissingExtraError):
            workload = make_workload()
            workload()  # warm-up: compile, and fill the caches
            rates = [measure_step_rate(workload, seconds) for _ in range(NUM_ROUNDS)]
            measurements[name] = {"per_second": median(rates)}
    return measurements


def _iterate_workload_factories(task: Task) -> Iterator[tuple[str, WorkloadFactory]]:
    num_steps = 1 if task.slow else 20
    max_batch_size = task.speed_jobs.largest_batch
    yield "make, step", partial(workloads.make_step_workload, task.id, 25 * num_steps)
    for num_envs in BATCH_SIZES:
        if num_envs <= max_batch_size:
            factory = partial(workloads.make_vector_step_workload, task.id, num_envs, num_steps)
            yield f"make_vec, {num_envs}", factory
    for num_envs in SB3_BATCH_SIZES:
        if num_envs <= max_batch_size:
            factory = partial(make_sb3_step_workload, task.id, num_envs, num_steps)
            yield f"SB3VecEnv, {num_envs}", factory
    yield "render, frames", partial(make_render_workload, task.id)


def make_sb3_step_workload(env_id: str, num_envs: int, num_steps: int) -> Workload:
    """Build a workload that steps an `SB3VecEnv` with random actions."""
    from creaturegym.envs.sb3_vec_env import SB3VecEnv

    vector_env: Any = SB3VecEnv(gym.make_vec(env_id, num_envs, autoreset_mode="SameStep"))
    action_shape = vector_env.action_space.shape
    return workloads.make_batch_step_workload(vector_env, num_envs, action_shape, num_steps)


def make_render_workload(env_id: str) -> Workload:
    """Build a workload in which each rendered frame counts as a step."""
    env = make_env(env_id, render_mode="rgb_array")
    env.reset(seed=0)

    def render_frame() -> int:
        env.render()
        return 1

    return render_frame


def _measure_commands(task: Task) -> dict[str, Measurement]:
    """Measure each command on `task`, in order. A command that fails is omitted."""
    env_id = task.id
    jobs = task.speed_jobs
    agent_name = "best" if "best" in list_shipped_names(env_id) else "cfc"
    eval_prefix = f"eval {env_id} --agent {agent_name} --episodes"
    record_prefix = f"record {env_id} --agent {agent_name} --episodes"
    train_options = jobs.training.format(jobs.budget)
    # These share a new cache directory, so that the first one compiles every kernel.
    new_cache_commands = {
        "first eval, 1 episode": f"{eval_prefix} 1",
        "the same again": f"{eval_prefix} 1",
    }
    warm_cache_commands = {
        "eval": f"{eval_prefix} {jobs.episodes}",
        "eval, 10×": f"{eval_prefix} {10 * jobs.episodes}",
        "train": f"train {env_id} {train_options} --out once",
        "train, 10×": f"train {env_id} {jobs.training.format(10 * jobs.budget)} --out tenfold",
        "sweep, 2 seeds": f"sweep {env_id} {train_options} --seeds 2 --out sweep",
        "compare": f"compare sweep --episodes {jobs.episodes}",
        "record": f"{record_prefix} {jobs.episodes} --out once.nc",
        "record, 10×": f"{record_prefix} {10 * jobs.episodes} --out tenfold.nc",
        "render": f"render {env_id} --agent {agent_name} --out episode.mp4",
        "leaderboard --quick": f"leaderboard --env {env_id} --quick --out board",
    }
    with tempfile.TemporaryDirectory() as directory:
        costs = {"import creaturegym": measure_command(["-c", "import creaturegym"], directory)}
        for name, command in new_cache_commands.items():
            arguments = ["-m", "creaturegym", *command.split()]
            costs[name] = measure_command(arguments, directory, XDG_CACHE_HOME=directory)
        for name, command in warm_cache_commands.items():
            arguments = ["-m", "creaturegym", *command.split()]
            costs[name] = _measure_with_warm_cache(arguments, Path(directory))
    return {name: cost for name, cost in costs.items() if cost}


def _measure_with_warm_cache(arguments: list[str], directory: Path) -> Measurement:
    """Measure a command. If it compiled a kernel, delete its outputs and measure it again."""
    initial_paths = set(directory.iterdir())
    initial_mtimes = _get_kernel_cache_mtimes()
    cost = measure_command(arguments, str(directory))
    if _get_kernel_cache_mtimes() == initial_mtimes:
        return cost
    for path in set(directory.iterdir()) - initial_paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return measure_command(arguments, str(directory))


def _get_kernel_cache_mtimes() -> set[int]:
    return {path.stat().st_mtime_ns for path in KERNEL_CACHE_DIRECTORY.glob("*/*")}


def measure_command(arguments: list[str], directory: str, **variables: str) -> Measurement:
    """Measure the wall time and the peak memory of a Python process, including its workers.

    Args:
        arguments: The arguments of the Python interpreter.
        directory: The working directory.
        variables: Extra environment variables.

    Returns:
        `seconds` and `megabytes`, or an empty dict if the process fails.
    """
    command = [sys.executable, *arguments]
    environ = os.environ | variables
    peak_bytes = 0
    start_time = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=directory, env=environ) as parent:
        while parent.poll() is None:
            with suppress(psutil.Error):
                processes = [parent, *parent.children(recursive=True)]
                total_bytes = sum(process.memory_info().rss for process in processes)
                peak_bytes = max(peak_bytes, total_bytes)
            time.sleep(POLL_INTERVAL)
    cost = {"seconds": time.perf_counter() - start_time, "megabytes": peak_bytes / 1e6}
    return {} if parent.returncode else cost
