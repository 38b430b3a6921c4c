"""`sweep`, which trains one run for every seed and every combination of settings."""

import copy
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from dataclasses import asdict
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from creaturegym.agents.protocols import AgentSource, Savable
from creaturegym.agents.run_status import read_run_config
from creaturegym.agents.serialization import prefix_errors
from creaturegym.core.errors import InputError, format_unknown_name
from creaturegym.core.files import expand_user_path, lock_directory, to_json_value, write_json
from creaturegym.core.formatting import create_progress_bar, disable_progress_bars
from creaturegym.core.settings import to_builtin
from creaturegym.rollouts.descriptions import compute_json_digest
from creaturegym.rollouts.executors import (
    InProcessExecutor,
    Workers,
    is_local,
    open_executor,
    resolve_worker_count,
)
from creaturegym.trainers.migrations import (
    compute_legacy_start_digest,
    restore_sweep_defaults,
    upgrade_run_config,
)
from creaturegym.trainers.plan import RunArguments, RunPlan, open_run_plan
from creaturegym.trainers.run_config import (
    describe_first_difference,
    get_default_settings,
    get_trainer_settings,
)
from creaturegym.trainers.starting_agent import is_file_spec
from creaturegym.trainers.sweep_directory import (
    SWEEP_FILE,
    get_run_directory,
    is_run_finished,
    read_sweep,
    split_factory_prefix,
    validate_replicate,
)
from creaturegym.trainers.train import run_training

MAX_RUNS = 10_000
MAX_NAME_BYTES = 255  # of a directory's name, on common file systems
_SECTIONS_BY_PREFIX = {"trainer": "settings", "agent": "agent_settings", "env": "env_settings"}


class _GridSetting(NamedTuple):
    """The setting that a key of the grid refers to."""

    section: str
    """The argument of `train` that holds it: "settings", "agent_settings" or "env_settings"."""
    name: str


class _Recipe(NamedTuple):
    """One combination of the grid's values."""

    arguments: RunArguments
    run_config: dict[str, Any]
    """The config of its run with seed 0."""


def sweep(
    env_id: str,
    agent: AgentSource,
    out: str | PathLike[str],
    *,
    seeds: int,
    grid: Mapping[str, Sequence[Any]] | None = None,
    trainer: str | None = None,
    workers: Workers = None,
    settings: Mapping[str, Any] | None = None,
    env_settings: Mapping[str, Any] | None = None,
    agent_settings: Mapping[str, Any] | None = None,
) -> dict[str, list[Path]]:
    """Train each recipe, which is one combination of the grid's values, with several seeds.

    Each run equals the result of `train` with its seed. A repeated call resumes the sweep, and may
    add seeds or values.

    Args:
        env_id: An env id.
        agent: Anything that `make_agent` accepts.
        out: The sweep directory. A cluster's workers must share its file system.
        seeds: The number of runs per recipe. Their seeds count up from 0.
        grid: The values to try for each setting. A key names a setting of the trainer or the
            agent, or has a prefix, as in "env.camera", "agent.units" or "trainer.sigma".
        trainer: A trainer's name. By default, the agent's default trainer.
        workers: The number of local workers (None is one per core), a Dask scheduler's address or
            client, or an executor.
        settings: The trainer's settings, in every run.
        env_settings: Arguments of the env, in every run.
        agent_settings: Arguments of the agent, in every run.

    Returns:
        The run directories of each recipe, by its name.
    """
    sweep_directory = expand_user_path(out)
    grid_values = to_json_value(to_builtin(grid or {}))
    _validate_size(seeds, grid_values)
    base_arguments = RunArguments(
        agent, trainer, 0, settings or {}, env_settings or {}, agent_settings or {}
    )
    explicit_settings = sorted(to_builtin(base_arguments.settings))

    with open_run_plan(env_id, base_arguments, sweep_directory, {}) as plan:
        start = plan.starting_agent
        grid_settings = _resolve_grid_keys(grid_values, plan, base_arguments)
        shared_config = dict(plan.run_config)
        shared_config["grid"] = sorted(
            f"{section}.{name}" for section, name in grid_settings.values()
        )
        default_settings = get_default_settings(plan.trainer)
        stored_sweep = read_sweep(sweep_directory)
        if start.has_external_weights and start.metadata.path:
            shared_config |= compute_legacy_start_digest(stored_sweep, start.metadata.path)
            if isinstance(agent, str | PathLike) and is_file_spec(start.label):
                # A cluster's workers have another working directory, so they need an absolute path.
                factory_prefix, _ = split_factory_prefix(str(agent))
                agent_spec = f"{factory_prefix}{start.metadata.path.absolute()}"
                base_arguments = base_arguments._replace(agent=agent_spec)
        arguments_by_recipe = _expand_grid(base_arguments, start.label, grid_values, grid_settings)
    if arguments_by_recipe.keys() <= stored_sweep.get("recipes", {}).keys():
        shared_config["settings"] = restore_sweep_defaults(
            shared_config["settings"], explicit_settings, stored_sweep
        )
    # Plan every recipe now, so that an invalid value is rejected before any run starts.
    recipes = {
        name: _plan_recipe(env_id, arguments, sweep_directory / name, shared_config["trainer"])
        for name, arguments in arguments_by_recipe.items()
    }
    run_directories = {
        name: [get_run_directory(sweep_directory / name, seed) for seed in range(seeds)]
        for name in recipes
    }

    # Also validate before locking, so that a rejected directory gains no lock file.
    _validate_sweep_directory(sweep_directory, shared_config, default_settings)
    with open_executor(workers) as executor, lock_directory(sweep_directory):
        seed_counts = _validate_sweep_directory(sweep_directory, shared_config, default_settings)
        for name, recipe in recipes.items():
            seed_counts[name] = max(int(seeds), seed_counts.get(name, 0))
            _validate_started_runs(sweep_directory / name, seed_counts[name], recipe.run_config)
        content = {
            "shared": shared_config,
            "recipes": seed_counts,
            "explicit_settings": explicit_settings,
        }
        write_json(sweep_directory / "sweep.json", SWEEP_FILE.add_version(content))
        _train_unfinished_runs(env_id, recipes, run_directories, workers, executor)
    return run_directories


def _validate_size(seeds: int, grid: Mapping[str, Any]) -> None:
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"the grid needs a list of values for {key}, got {values!r}")
    if not isinstance(seeds, Integral) or seeds < 1:
        raise InputError(f"seeds must be a positive integer, got {seeds!r}")
    run_count = int(seeds) * math.prod(map(len, grid.values()))
    if run_count > MAX_RUNS:
        raise InputError(f"a sweep may have {MAX_RUNS} runs at most, got {run_count}")


def _resolve_grid_keys(
    grid: Mapping[str, Any], plan: RunPlan, base_arguments: RunArguments
) -> dict[str, _GridSetting]:
    """Map each key of `grid` to its setting, which no other key or argument may also give."""
    grid_settings = {key: _resolve_grid_key(key, plan) for key in grid}
    if len(set(grid_settings.values())) < len(grid_settings):
        raise InputError(f"the grid must name each setting once, got {sorted(grid_settings)}")
    for key, (section, name) in grid_settings.items():
        fixed_settings = getattr(base_arguments, section)
        if name in fixed_settings:
            raise InputError(
                f"{key} is given twice, in the grid and as {fixed_settings[name]!r} for "
                "every run: give it once"
            )
    return grid_settings


def _resolve_grid_key(key: str, plan: RunPlan) -> _GridSetting:
    """Find the setting for `key`, by its prefix or else among those of the trainer and agent."""
    prefix, separator, name = key.partition(".")
    if separator and prefix in _SECTIONS_BY_PREFIX:
        return _GridSetting(_SECTIONS_BY_PREFIX[prefix], name)

    agent = plan.starting_agent.agent
    trainer_settings = get_trainer_settings(plan.trainer)
    agent_settings = asdict(agent.settings) if isinstance(agent, Savable) else {}
    if key in trainer_settings and key in agent_settings:
        problem = f"both the trainer and the agent have {key!r}"
    elif key in trainer_settings:
        return _GridSetting("settings", key)
    elif key in agent_settings:
        return _GridSetting("agent_settings", key)
    else:
        problem = format_unknown_name("grid setting", key, trainer_settings | agent_settings)
    raise InputError(f"{problem}. Add a prefix: write env.{key}, agent.{key} or trainer.{key}")


def _expand_grid(
    base_arguments: RunArguments,
    agent_label: str,
    grid: Mapping[str, list[Any]],
    grid_settings: Mapping[str, _GridSetting],
) -> dict[str, RunArguments]:
    """Return the arguments for each combination of the grid's values, by directory name.

    The names do not depend on the order of the grid's keys, or on their prefixes.
    """
    keys = sorted(grid, key=lambda key: grid_settings[key])
    arguments_by_recipe = {}
    for values in itertools.product(*(grid[key] for key in keys)):
        arguments = base_arguments._asdict()
        name_parts = [Path(agent_label).stem or "agent"]
        for key, value in zip(keys, values, strict=True):
            section, setting_name = grid_settings[key]
            arguments[section] = {**arguments[section], setting_name: value}
            name_parts.append(f"{setting_name}={value}")
        name = re.sub(r"[^\w.,=+-]", "_", ",".join(name_parts)).lstrip(".,=+-")
        if len(name.encode()) > MAX_NAME_BYTES:
            name = f"{name[:50]}-{compute_json_digest(values)}"
        if name in arguments_by_recipe:
            raise InputError(f"the grid gives the recipe {name} twice")
        arguments_by_recipe[name] = RunArguments(**arguments)
    return arguments_by_recipe


def _plan_recipe(
    env_id: str, arguments: RunArguments, recipe_directory: Path, trainer_name: str
) -> _Recipe:
    """Validate a recipe. If its first run exists, that run's trainer settings are the defaults."""
    stored_config = read_run_config(get_run_directory(recipe_directory, 0))
    if stored_config.get("trainer") == trainer_name:
        arguments = arguments._replace(stored_settings=stored_config["settings"])
    with open_run_plan(env_id, arguments, recipe_directory, {}) as plan:
        return _Recipe(arguments, plan.run_config)


def _validate_sweep_directory(
    sweep_directory: Path, shared_config: dict[str, Any], default_settings: dict[str, Any]
) -> dict[str, int]:
    """Check that the directory is empty or holds this sweep, and return its seeds per recipe."""
    stored_sweep = read_sweep(sweep_directory)
    if not stored_sweep:
        if sweep_directory.is_file() or any(sweep_directory.glob("[!.]*")):
            raise InputError(
                f"{sweep_directory} is not empty and holds no sweep: choose another directory"
            )
        return {}
    stored_config = upgrade_run_config(stored_sweep["shared"], shared_config)
    stored_config["settings"] = default_settings | stored_config.get("settings", {})
    if difference := describe_first_difference(stored_config, shared_config):
        raise InputError(f"{sweep_directory} holds another sweep: {difference}")
    return dict(stored_sweep["recipes"])


def _validate_started_runs(
    recipe_directory: Path, seed_count: int, base_config: dict[str, Any]
) -> None:
    """Raise `InputError` if an existing run has other settings or inputs than `base_config`."""
    for seed in range(seed_count):
        run_directory = get_run_directory(recipe_directory, seed)
        if run_config := read_run_config(run_directory):
            with prefix_errors(run_directory):
                validate_replicate(base_config, seed, run_config)


def _train_unfinished_runs(
    env_id: str,
    recipes: Mapping[str, _Recipe],
    run_directories: Mapping[str, list[Path]],
    workers: Workers,
    executor: Executor,
) -> None:
    """Train each unfinished run as one job. A run's error is raised after all runs have ended."""
    pending_runs = [
        (recipe, seed, run_directory)
        for name, recipe in recipes.items()
        for seed, run_directory in enumerate(run_directories[name])
        if not is_run_finished(run_directory)
    ]
    cores_per_run = None
    if is_local(workers):
        cores_per_run = max(1, resolve_worker_count(workers) // max(1, len(pending_runs)))

    futures = {}
    for recipe, seed, run_directory in pending_runs:
        futures[run_directory] = executor.submit(
            _train_run, env_id, recipe, seed, run_directory.absolute(), cores_per_run
        )
    completed_futures = as_completed(futures.values())
    for future in create_progress_bar(completed_futures, total=len(futures), unit="run"):
        error = future.exception()
        if isinstance(error, BrokenExecutor):
            raise error
    for run_directory, future in futures.items():
        error = future.exception()
        if isinstance(error, InputError):
            raise InputError(f"{run_directory}: {error}") from error
        future.result()


def _train_run(
    env_id: str, recipe: _Recipe, seed: int, run_directory: Path, core_count: int | None
) -> None:
    """Train one run on a worker. `core_count` is None if other jobs may share the process."""
    sweep_directory = run_directory.parents[1]
    if not read_sweep(sweep_directory):
        raise InputError(f"the workers must share the file system that holds {sweep_directory}")
    arguments = recipe.arguments._replace(agent=copy.deepcopy(recipe.arguments.agent), seed=seed)
    # An input file may have changed since the sweep was planned.
    validate_config = partial(validate_replicate, recipe.run_config, seed)
    executor = ThreadPoolExecutor(1) if core_count is None else InProcessExecutor()
    workers = core_count if core_count is not None and core_count > 1 else executor
    with disable_progress_bars(), executor:
        run_training(
            env_id, arguments, run_directory, workers, resume=True, validate_config=validate_config
        )
