"""Resolve the arguments of `train` into an env, an agent, a trainer and a run config."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from enum import Enum
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.protocols import AgentSource, HasDefaultTrainer, close_on_exit
from creaturegym.agents.serialization import get_env_id, validate_savable
from creaturegym.agents.wrapper_state import override_normalizers, read_normalizers
from creaturegym.core.errors import InputError
from creaturegym.core.files import to_json_value
from creaturegym.core.plugins import TRAINERS
from creaturegym.core.seeding import validate_seed
from creaturegym.core.settings import configure, get_validated_values, to_builtin
from creaturegym.envs.factory import make_env
from creaturegym.envs.registry import get_task
from creaturegym.rollouts.descriptions import describe_value, describe_wrapper_arguments
from creaturegym.rollouts.env_utils import (
    Env,
    get_env_arguments,
    get_env_options,
    list_added_wrappers,
    make_env_spec,
)
from creaturegym.trainers.dependencies import Dependencies, compute_digests, find_dependencies
from creaturegym.trainers.interface import AdaptsDefaults, ChecksCompatibility, Trainer
from creaturegym.trainers.migrations import is_legacy_run_config
from creaturegym.trainers.run_config import get_trainer_settings
from creaturegym.trainers.starting_agent import (
    SNAPSHOT_FILE_NAME,
    StartingAgent,
    build_starting_agent,
)


class RunArguments(NamedTuple):
    """The arguments of `train`, other than the env, that determine a run's result."""

    agent: AgentSource
    trainer: str | None
    seed: int | None
    settings: Mapping[str, Any]
    env_settings: Mapping[str, Any]
    agent_settings: Mapping[str, Any]
    stored_settings: Mapping[str, Any] | None = None
    """In a resumed sweep, the trainer settings that replace the task's defaults."""


class RunPlan(NamedTuple):
    """The validated objects that a run needs."""

    env: Env
    env_spec: EnvSpec
    """The spec from which each worker builds its copy of `env`."""
    starting_agent: StartingAgent
    trainer: Trainer
    run_config: dict[str, Any]
    dependencies: Dependencies


@contextmanager
def open_run_plan(
    env_source: str | Env,
    arguments: RunArguments,
    run_directory: Path,
    stored_config: dict[str, Any],
) -> Iterator[RunPlan]:
    """Build and validate everything that a run needs, without writing any file.

    An env that is built here is closed on exit. An agent that is built here is closed only if an
    exception is raised.

    Args:
        env_source: An env id, or a single env.
        arguments: The user's arguments, which override `stored_config`.
        run_directory: The directory that the run will write.
        stored_config: The config of the run that is resumed. Empty for a new run.
    """
    seed = validate_seed(stored_config.get("seed", 0) if arguments.seed is None else arguments.seed)
    with (
        _open_env(env_source, arguments, stored_config) as (env, env_spec, env_config),
        ExitStack() as error_cleanup,
    ):
        agent_settings = {**stored_config.get("agent_settings", {}), **arguments.agent_settings}
        # A user's factory may require enums and paths, so those are not converted.
        agent_settings = to_builtin(agent_settings, keep=(Enum, PathLike))
        start = build_starting_agent(
            arguments.agent, env, agent_settings, seed, run_directory, stored_config.get("agent")
        )
        if start.agent is not arguments.agent:
            error_cleanup.enter_context(close_on_exit(start.agent))

        trainer_name = (
            arguments.trainer or stored_config.get("trainer") or _get_default_trainer_name(start)
        )
        stored_settings = stored_config.get("settings", arguments.stored_settings)
        if stored_settings is None:
            defaults = _get_task_defaults(env_spec, trainer_name, start.label)
            trainer = _create_trainer(trainer_name, {**defaults, **arguments.settings})
            if isinstance(trainer, AdaptsDefaults):
                trainer = trainer.adapt_defaults(env, start.agent, list(arguments.settings.keys()))
        else:
            trainer = _create_trainer(trainer_name, {**stored_settings, **arguments.settings})
        if isinstance(trainer, ChecksCompatibility):
            trainer.check(env, start.agent)
        validate_savable(start.agent)  # fail now rather than after training

        run_config = env_config | {
            "agent": start.label,
            "agent_settings": start.get_validated_settings(),
            "agent_arguments": describe_value(start.get_other_arguments()),
            "trainer": trainer_name,
            "settings": get_trainer_settings(trainer),
            "seed": seed,
        }
        dependencies = _find_run_dependencies(run_config, env, start, run_directory)
        digests = compute_digests(dependencies)
        if start.digest:
            digests["agent"] = start.digest
        if not is_legacy_run_config(stored_config):
            # A file that did not exist at the start of the run is one of its outputs.
            stored_digests = stored_config["dependencies"]
            dependencies = {key: dependencies[key] for key in dependencies.keys() & stored_digests}
            digests = {key: digests.get(key, "missing") for key in stored_digests}
            if "agent" in digests and (run_directory / SNAPSHOT_FILE_NAME).exists():
                digests["agent"] = stored_digests["agent"]
        run_config = to_json_value(to_builtin(run_config | {"dependencies": digests}))
        yield RunPlan(env, env_spec, start, trainer, run_config, dependencies)
        error_cleanup.pop_all()


@contextmanager
def _open_env(
    env_source: str | Env, arguments: RunArguments, stored_config: dict[str, Any]
) -> Iterator[tuple[Env, EnvSpec, dict[str, Any]]]:
    """Yield the env, the spec for its copies, and its entries in the run config."""
    if isinstance(env_source, str):
        env_settings = {**stored_config.get("env_settings", {}), **arguments.env_settings}
        with make_env(env_source, **env_settings) as env:
            if options := get_env_options(env):
                env_settings = get_validated_values(options, env_settings)
            assert env.spec
            yield env, env.spec, {"env_id": env_source, "env_settings": env_settings}
        return

    if not isinstance(env_source, gym.Env):
        raise InputError(f"train takes an env id or a single Gymnasium env, got {env_source!r:.80}")
    if arguments.env_settings:
        raise InputError("env_settings cannot change an env that already exists")
    env_config = _describe_env(env_source)
    # A resumed run keeps the statistics that its `NormalizeObservation` began with.
    with override_normalizers(stored_config.get("normalizers"), env_source):
        if normalizers := read_normalizers(env_source):
            env_config["normalizers"] = normalizers
        yield env_source, make_env_spec(env_source), env_config


def _describe_env(env: Env) -> dict[str, Any]:
    """Return the id, the arguments and the wrappers of an env object, as JSON values."""
    wrappers = [
        [type(wrapper).__name__, describe_wrapper_arguments(wrapper)]
        for wrapper in list_added_wrappers(env)
    ]
    env_settings = describe_value(get_env_arguments(env))
    return {"env_id": get_env_id(env), "env_settings": env_settings, "wrappers": wrappers}


def _get_default_trainer_name(start: StartingAgent) -> str:
    if isinstance(start.agent, HasDefaultTrainer) and start.agent.default_trainer:
        return start.agent.default_trainer
    choices = ", ".join(TRAINERS.list_names())
    raise InputError(f"{start.label} has no default trainer: name one with --trainer ({choices})")


def _get_task_defaults(env_spec: EnvSpec, trainer_name: str, agent_label: str) -> dict[str, Any]:
    """Return the task's settings for the trainer, overridden by those for this agent."""
    defaults = get_task(env_spec).trainer_defaults
    general_defaults = defaults.get(trainer_name, {})
    agent_defaults = defaults.get(f"{trainer_name} with {agent_label}", {})
    return {**general_defaults, **agent_defaults}


def _create_trainer(name: str, settings: Mapping[str, Any]) -> Trainer:
    cls = TRAINERS.load(name)
    if not (isinstance(cls, type) and issubclass(cls, Trainer) and is_dataclass(cls)):
        raise InputError(f"trainer {name!r} must be a dataclass with a `train` method, got {cls!r}")
    return configure(cls, settings, name)


def _find_run_dependencies(
    run_config: dict[str, Any], env: Env, start: StartingAgent, run_directory: Path
) -> Dependencies:
    wrappers = run_config.get("wrappers", ())
    settings_by_section = {
        "env_settings": get_env_arguments(env),
        "wrappers": {str(index): arguments for index, (_, arguments) in enumerate(wrappers)},
        "agent_settings": start.get_other_arguments() | run_config["agent_settings"],
        "settings": run_config["settings"],
    }
    return find_dependencies(settings_by_section, get_env_id(env), run_directory)
