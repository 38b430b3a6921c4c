"""Parse the string that names an agent, without importing any agent's code."""

import re
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from creaturegym.agents.run_status import validate_run_finished
from creaturegym.core.errors import InputError, MisfitError, format_unknown_name
from creaturegym.core.files import expand_user_path
from creaturegym.core.plugins import AGENT_PREFIXES, AGENTS, TASKS

SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"  # has one subdirectory per env id
FACTORY_PATTERN = re.compile(r"[\w.]+:[\w.]+")
BUILT_IN_PREFIX = "builtin:"  # marks a name, even if a path has the same spelling


class AgentSpec(NamedTuple):
    """A parsed spec. It has either `prefix` and `argument`, or a `name`, a `path` or both."""

    name: str = ""  # a plugin name, or module:factory
    path: Path | None = None  # a saved agent
    prefix: str = ""  # a loader's name, such as sb3
    argument: str = ""  # the text after the prefix and its colon


def list_shipped_names(env_id: str = "*") -> list[str]:
    """Return the names of the trained agents shipped for `env_id`, or by default for any env."""
    return sorted(_find_shipped_files(env_id))


def is_agent_name(text: str) -> bool:
    """Return whether `text` names an installed agent, or one that is shipped for any env."""
    return text in AGENTS.list_names() or text in list_shipped_names()


def parse_spec(spec: str | PathLike[str], env_id: str) -> AgentSpec:
    """Parse `spec`, resolving shipped names for `env_id`. A `PathLike` is always a path."""
    if not isinstance(spec, str):
        return AgentSpec(path=_resolve_agent_file(spec))
    may_be_path = not spec.startswith(BUILT_IN_PREFIX)
    text = spec.removeprefix(BUILT_IN_PREFIX)
    named_spec = _parse_name(text)
    if may_be_path and _is_agent_file_or_run(expand_user_path(spec)):
        if named_spec is not None:
            raise InputError(
                f"agent {spec!r} is ambiguous, since it is both a name and a path: "
                f"use {BUILT_IN_PREFIX}{spec} for the name, or ./{spec} for the path"
            )
        return AgentSpec(path=_resolve_agent_file(spec))
    if named_spec is None:
        if may_be_path and _has_path_syntax(spec):
            return AgentSpec(path=_resolve_agent_file(spec))
        valid_names = [*AGENTS.list_names(), *list_shipped_names()]
        raise InputError(format_unknown_name("agent", text, valid_names))
    if text in list_shipped_names():
        shipped_files = _find_shipped_files(env_id)
        if text not in shipped_files:
            raise MisfitError(f"no {text!r} agent is shipped for {env_id}")
        return AgentSpec(path=shipped_files[text])
    if named_spec.path:
        return named_spec._replace(path=_resolve_agent_file(named_spec.path))
    return named_spec


def _find_shipped_files(env_id: str) -> dict[str, Path]:
    """Return the shipped files by name. A task's own override those it inherits from another."""
    parent_env_id = TASKS.load(env_id).shipped_agents_of if env_id in TASKS.list_names() else ""
    paths = list(SHIPPED_DIRECTORY.glob("*/*.npz"))
    paths_by_name = {}
    for directory_name in (parent_env_id, env_id):
        for path in paths:
            if directory_name in ("*", path.parent.name):
                paths_by_name[path.stem] = path
    return paths_by_name


def _parse_name(text: str) -> AgentSpec | None:
    """Parse `text` as anything but a plain path. Return None if it is no such spec."""
    prefix, colon, argument = text.partition(":")
    if colon and prefix in AGENT_PREFIXES.list_names():
        return AgentSpec(prefix=prefix, argument=argument)
    if is_agent_name(text):
        return AgentSpec(name=text)
    factory_name, at_sign, path = text.partition("@")
    if FACTORY_PATTERN.fullmatch(factory_name) and not factory_name.startswith("."):
        return AgentSpec(factory_name, Path(path) if at_sign else None)
    return None


def _has_path_syntax(text: str) -> bool:
    path = Path(text)
    return bool(path.suffix) or len(path.parts) > 1 or text.startswith("./")


def _is_agent_file_or_run(path: Path) -> bool:
    """Return whether `path` is a file, or a directory that holds an agent or a run."""
    return any(candidate.is_file() for candidate in (path, path / "agent.npz", path / "run.json"))


def _resolve_agent_file(path: str | PathLike[str]) -> Path:
    """Return the saved-agent file that `path` names, either directly or as its run directory."""
    path = expand_user_path(path)
    file_path = path / "agent.npz" if path.is_dir() else path
    if not file_path.is_file():
        raise InputError(f"no saved agent at {file_path}")
    if path.is_dir():
        validate_run_finished(path)
    if file_path.suffix == ".zip":
        raise InputError(
            f"{file_path} is not a saved agent. If it is a Stable-Baselines3 model that you trust "
            f"(loading runs its pickled code), name it as sb3:{file_path}+vecnormalize.pkl, "
            f"or as sb3:{file_path}+none if it was trained without VecNormalize"
        )
    return file_path
