"""The agents to rank, and the names of their rows."""

import inspect
import os
import pickle
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from creaturegym.agents.protocols import AgentSource
from creaturegym.agents.specs import BUILT_IN_PREFIX, is_agent_name, list_shipped_names, parse_spec
from creaturegym.benchmarks.object_digest import compute_object_digest
from creaturegym.core.errors import InputError, MisfitError
from creaturegym.core.files import expand_user_path
from creaturegym.core.plugins import AGENTS
from creaturegym.trainers.sweep_directory import list_recipe_runs, split_factory_prefix

AgentSources = Iterable[AgentSource] | Mapping[str, AgentSource]


class Submission(NamedTuple):
    """An agent to rank, in a form that can be sent to a worker."""

    name: str
    """The name of its rows."""
    specs: tuple[str | bytes, ...]
    """For each training run, the agent's spec, or a pickle of the object that the user passed."""
    cli_spec: str
    """The value of `--agent` that selects it. Empty for an object."""
    is_named: bool = True
    """Whether the user requested it, as opposed to it being found among the installed agents."""
    is_exclusive: bool = False
    """Whether it holds a resource, such as a port, that only one instance can have."""
    object_digest: str = ""
    """Identifies an agent that was passed as an object or a class."""

    @property
    def is_first_party(self) -> bool:
        """Whether it is a built-in or shipped agent."""
        return is_first_party(self.cli_spec)


def is_first_party(name: str) -> bool:
    """Return whether a row's name is that of a built-in or shipped agent."""
    return AGENTS.is_built_in(name) or name in list_shipped_names()


def is_or_was_first_party(name: str) -> bool:
    """Return `is_first_party(name)`, ignoring any "(earlier N)" suffix."""
    return is_first_party(name.partition(" (earlier ")[0])


def list_installed_submissions(env_id: str) -> list[Submission]:
    """List every registered agent, whether or not it fits the env, and the env's shipped agents."""
    names = dict.fromkeys((*AGENTS.list_names(), *list_shipped_names(env_id)))
    return [Submission(name, (BUILT_IN_PREFIX + name,), name, is_named=False) for name in names]


def create_submissions(agents: AgentSources, existing_names: Iterable[str]) -> list[Submission]:
    """Create the submissions for the user's agents.

    Args:
        agents: One agent source, several, or a mapping from row names to them.
        existing_names: The leaderboard's row names. Another spelling of a path among them resolves
            to that name.
    """
    if isinstance(agents, str | PathLike) or not isinstance(agents, Iterable):
        agents = [agents]
    items = agents.items() if isinstance(agents, Mapping) else (("", agent) for agent in agents)
    submissions: dict[str, Submission] = {}
    for custom_name, agent in items:
        if is_agent_name(custom_name) or not isinstance(custom_name, str):
            raise InputError(
                f"a row name must be a string that is not an agent's name, got {custom_name!r}"
            )
        if isinstance(agent, str | PathLike):
            for spec in _expand_spec(agent):
                cli_spec = resolve_row_name(spec, [*existing_names, *submissions])
                # Use the row's spelling of the path, so that the agent's files keep their names.
                run_specs = _list_run_specs(cli_spec)
                if custom_name and custom_name in submissions:
                    raise InputError(
                        f"{agent} has several recipes, which cannot share the name {custom_name!r}"
                    )
                name = custom_name or cli_spec
                submissions[name] = Submission(name, run_specs, cli_spec)
        else:
            name = _make_unique_name(custom_name or _get_object_name(agent), submissions)
            pickled_agent = _pickle_agent(name, agent)
            object_digest = compute_object_digest(agent)
            submissions[name] = Submission(name, (pickled_agent,), "", object_digest=object_digest)
    return list(submissions.values())


def resolve_row_name(spec: str, existing_names: Iterable[str]) -> str:
    """Return the row name for `spec`, which is the same for `a`, `a/`, `./a` and `a/agent.npz`."""
    if spec.startswith(BUILT_IN_PREFIX) or is_agent_name(spec):
        return spec.removeprefix(BUILT_IN_PREFIX)
    factory, path = split_factory_prefix(spec)
    if not expand_user_path(path).exists():
        return spec
    for name in existing_names:
        if not is_agent_name(name) and _resolve_location(name) == _resolve_location(spec):
            return name
    path = os.path.normpath(_strip_agent_file_name(Path(path)))
    if is_agent_name(path):
        path = f"./{path}"
    return factory + path


def _strip_agent_file_name(path: Path) -> Path:
    return path.parent if path.name == "agent.npz" else path


def _resolve_location(spec: str) -> tuple[str, str]:
    """Return the factory prefix of `spec`, and the real path of its file or run directory."""
    factory, path = split_factory_prefix(spec)
    expanded_path = Path(os.path.expanduser(path))  # noqa: PTH111
    return factory, os.path.realpath(_strip_agent_file_name(expanded_path))


def _expand_spec(agent: str | PathLike[str]) -> list[str]:
    """Return the spec of each recipe if `agent` is a sweep, or else its own validated spec."""
    spec = fspath(agent)
    if isinstance(agent, PathLike) and not Path(spec).is_absolute() and not spec.startswith("~"):
        spec = f"./{spec}"
    if not is_agent_name(spec):
        recipes = list_recipe_runs(spec)
        if recipes:
            return list(recipes)
    with suppress(MisfitError):  # means only that a shipped agent depends on the env
        parse_spec(spec, "")  # raises for a mistyped name or path
    return [spec]


def _list_run_specs(spec: str) -> tuple[str, ...]:
    """Return the spec of each training run of a recipe, or the single spec of any other agent."""
    if is_agent_name(spec):
        return (BUILT_IN_PREFIX + spec,)
    return next(iter(list_recipe_runs(spec).values()), (spec,))


def _get_object_name(agent: AgentSource) -> str:
    if inspect.isclass(agent) or inspect.isfunction(agent):
        return agent.__name__
    return type(agent).__name__


def _make_unique_name(base_name: str, used_names: Container[str]) -> str:
    """Return `base_name`, or "`base_name` (N)" if it is used or is a registered agent's name."""
    name = base_name
    number = 1
    while name in used_names or is_agent_name(name):
        number += 1
        name = f"{base_name} ({number})"
    return name


def _pickle_agent(name: str, agent: AgentSource) -> bytes:
    try:
        return bytes(cloudpickle.dumps(agent))
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise InputError(f"{name} cannot be copied to a worker: {error}") from error
