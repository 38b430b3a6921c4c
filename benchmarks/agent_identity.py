"""The spec and digest by which a recording identifies its agent."""

import copy
import inspect
import json
from contextlib import suppress
from dataclasses import asdict
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from creaturegym.agents.base import BaseAgent
from creaturegym.agents.protocols import (
    Agent,
    AgentSource,
    Evolvable,
    Freezable,
    HasFingerprint,
    Savable,
)
from creaturegym.agents.serialization import (
    AgentMetadata,
    get_agent_type_name,
    get_arrays,
    get_metadata,
)
from creaturegym.agents.specs import FACTORY_PATTERN, SHIPPED_DIRECTORY
from creaturegym.agents.vectorize import unwrap_agent
from creaturegym.benchmarks.object_digest import compute_object_digest, hash_bytes
from creaturegym.core.files import expand_user_path
from creaturegym.trainers.dependencies import compute_array_digest, compute_digests


def get_agent_spec(spec: AgentSource, agent: Agent) -> str:
    """Return `spec` if it is a string or a path, or else the spec from which `agent` was built."""
    if isinstance(spec, str | PathLike):
        return str(fspath(spec))
    metadata = get_metadata(agent)
    if metadata.path is None:
        return metadata.kind
    if metadata.path.is_relative_to(SHIPPED_DIRECTORY):
        return metadata.path.stem
    if FACTORY_PATTERN.fullmatch(metadata.kind):
        return f"{metadata.kind}@{metadata.path}"
    return str(metadata.path)


def compute_agent_digest(agent: Agent) -> str:
    """Hash the type, settings and weights of `agent`, wherever they were loaded from."""
    agent = unwrap_agent(agent)
    if isinstance(agent, HasFingerprint):
        content: object = agent.fingerprint
    elif isinstance(agent, BaseAgent) and _is_built_in(type(agent)):
        content = _describe_settings(agent), _hash_arrays(agent)
    else:
        content = _hash_code(agent), _hash_attributes(agent)
    return hash_bytes(json.dumps([get_agent_type_name(agent), content], default=repr).encode())


def _is_built_in(agent_type: type) -> bool:
    return agent_type.__module__.startswith("creaturegym.")


def _describe_settings(agent: BaseAgent) -> dict[str, Any]:
    """Return the settings, with each path replaced by a digest of its content."""
    settings = asdict(agent.settings)
    paths = {
        name: [expand_user_path(value)]
        for name, value in settings.items()
        if isinstance(value, Path)
    }
    return settings | compute_digests(paths)


def _hash_arrays(agent: BaseAgent) -> str | None:
    """Hash the agent's weights, or return None if it exposes none."""
    if not isinstance(agent, Savable | Evolvable):
        return None
    if isinstance(agent, Freezable):  # discard what it learned in its last episode
        agent = copy.deepcopy(agent)
        agent.reset(seed=0)
    return compute_array_digest(get_arrays(agent))


def _hash_code(agent: Agent) -> list[str]:
    """Hash the agent's class, and the source of each user module that it inherits from."""
    digests = [_hash_if_picklable(type(agent))]
    for agent_type in type(agent).__mro__:
        if not _is_built_in(agent_type) and agent_type.__module__ != "__main__":
            with suppress(OSError, TypeError):  # it has no Python source
                module: Any = inspect.getmodule(agent_type)
                digests.append(hash_bytes(inspect.getsource(module).encode()))
    return digests


def _hash_attributes(agent: Agent) -> dict[str, str]:
    """Hash each instance attribute separately, so that an unpicklable one hides no other."""
    if not hasattr(agent, "__dict__"):
        return {"__slots__": _hash_if_picklable(agent)}
    return {
        name: _hash_if_picklable(value)
        for name, value in sorted(vars(agent).items())
        if not isinstance(value, AgentMetadata)  # metadata holds the agent's path
    }


def _hash_if_picklable(value: object) -> str:
    """Hash `value`, or return only its type's name if it holds a handle such as a port."""
    try:
        return compute_object_digest(value)
    except Exception:  # a user's `__reduce__` may raise anything
        return type(value).__name__
