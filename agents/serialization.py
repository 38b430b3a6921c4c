"""Save and load agents. A saved agent is one `.npz` file of arrays with a JSON header.

The header holds how to rebuild the agent (`AgentMetadata`), and the spaces of the env that it was
saved for (`SavedSpaces`).
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from gymnasium.spaces import Box, Space
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from creaturegym.agents.base import BaseAgent
from creaturegym.agents.protocols import Agent, Evolvable, Savable, reads_observation
from creaturegym.agents.vectorize import (
    AnyEnv,
    get_agent_spaces,
    get_unwrapped_spaces,
    unwrap_agent,
)
from creaturegym.agents.wrapper_state import NormalizerState, read_normalizers
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError, MisfitError
from creaturegym.core.files import expand_user_path, to_json_value
from creaturegym.core.formats import FileFormat, validate_array
from creaturegym.core.introspection import get_signature
from creaturegym.core.plugins import AGENT_FILES, AGENTS, TASKS
from creaturegym.core.wrappers import (
    get_effective_action_space,
    get_replica,
    get_single_spaces,
    list_layers,
)
from creaturegym.layouts.parts import named_box, names_in

Bounds = list[list[float]]  # low, then high; empty for a space that is not a Box
BOUNDS_TOLERANCE = 1e-3  # relative; covers a cast to float16
_FLOAT32_MAX = float(np.finfo(np.float32).max)  # stored in place of infinity, which JSON lacks
_METADATA_ATTRIBUTE = "_creaturegym_metadata"


class SavedSpaces(TypedDict):
    """One agent's observation and action space, in JSON values."""

    observation_shape: list[int]
    observation_parts: dict[str, list[int]]  # [start, stop] of each named part
    # None unless a wrapper changed the bounds. The agent then expects the same change.
    observation_bounds: Bounds | None
    action_bounds: Bounds
    normalizers: NotRequired[list[NormalizerState]]  # absent where the file's writer stored none


AGENT_FILE = FileFormat(
    "creaturegym agent",
    version=2,  # version 1 had no spaces
    fields={
        "kind": str,
        "settings": dict,
        "env_id": str,
        "creature": str,
        "training": dict,
        "spaces": SavedSpaces | None,
    },
)


class AgentMetadata(NamedTuple):
    """How to construct an agent before its arrays are loaded. All but `path` are header keys."""

    kind: str  # a plugin name, or module:factory
    settings: dict[str, Any] | None  # None if unknown
    # The other fields describe the file that the agent was last loaded from or saved to, if any.
    training: dict[str, Any]
    env_id: str = ""
    spaces: SavedSpaces | None = None
    path: Path | None = None

    @property
    def is_trained(self) -> bool:
        """Whether the weights came from a file or from training."""
        return self.path is not None or bool(self.training)


# Saving and loading


def save_agent(
    agent: Agent,
    path: str | PathLike[str],
    env: AnyEnv,
    training: Mapping[str, Any] | None = None,
    blueprint: AgentMetadata | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Save an agent's current state, so that `make_agent` can load it.

    Args:
        agent: An agent with `get_parameters` and `set_parameters`, or with `settings`, `arrays`
            and `restore`. An agent for a vector env or a multi-agent env is saved as a single one.
        path: The `.npz` file, which is written atomically.
        env: The env that the agent acts in, which may be a vector env or a multi-agent env.
        training: How the agent was trained, in JSON values. By default, its `training_record`.
        blueprint: The metadata from which it is rebuilt. By default, that from `make_agent`.
        settings: For an agent that you constructed directly, the keyword arguments that its class
            was given after the two spaces.
    """
    agent = unwrap_agent(agent)
    arrays = get_arrays(agent)
    metadata = blueprint or get_metadata(agent)
    if settings is not None:
        metadata = metadata._replace(kind=get_agent_type_name(agent), settings=dict(settings))
    factory_name, factory_settings = _get_constructor_call(agent, metadata)
    saved_metadata = AgentMetadata(
        kind=factory_name,
        settings=factory_settings,
        training=to_json_value(metadata.training if training is None else training),
        env_id=get_env_id(env),
        spaces=_serialize_env_spaces(env),
    )
    header = saved_metadata._asdict()
    del header["path"]
    header["creature"] = _get_embodiment_id(env)
    AGENT_FILE.write(expand_user_path(path), header, arrays)
    attach_metadata(agent, saved_metadata)


def read_agent(path: Path, env: AnyEnv) -> tuple[AgentMetadata, dict[str, Array]]:
    """Return the file's `(metadata, arrays)`. It must have been saved for the creature of `env`."""
    suffix = path.suffix.lower().removeprefix(".")
    if suffix in AGENT_FILES.list_names():
        read_file = AGENT_FILES.load(suffix)
        factory_name, settings, arrays = read_file(path)
        unwrapped_spaces = _serialize_env_spaces(list_layers(env)[-1])
        return AgentMetadata(factory_name, settings, {}, spaces=unwrapped_spaces, path=path), arrays
    header, arrays = AGENT_FILE.read(path)
    if header["creature"] != _get_embodiment_id(env):
        raise MisfitError(
            f"{path} was saved for {header['env_id']}, not for {get_env_id(env)}: its creature is "
            f"{header['creature']!r}, and this env's is {_get_embodiment_id(env)!r}"
        )
    spaces = header.get("spaces") if header["version"] > 1 else _infer_version_1_spaces(header, env)
    fields = {name: header[name] for name in ("kind", "settings", "training", "env_id")}
    return AgentMetadata(**fields, spaces=spaces, path=path), arrays


def get_arrays(agent: Agent) -> dict[str, Array]:
    """Return the arrays to save for a `Savable` or `Evolvable` agent."""
    if isinstance(agent, Savable):
        return agent.arrays()
    return {"parameters": np.asarray(_require_evolvable(agent).get_parameters())}


def load_arrays(agent: Agent, arrays: Mapping[str, Array]) -> None:
    """Load the output of `get_arrays` into `agent`."""
    if isinstance(agent, Savable):
        agent.restore(arrays)
    else:
        shape = get_arrays(agent)["parameters"].shape
        _require_evolvable(agent).set_parameters(validate_array(arrays, "parameters", shape))


def validate_savable(agent: Agent) -> None:
    """Raise the `InputError` that `save_agent` would raise, without writing a file."""
    get_arrays(agent)
    _get_constructor_call(agent, get_metadata(agent))


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Re-raise any `ValueError` as an `InputError` or `MisfitError` that starts with `path`."""
    try:
        yield
    except ValueError as error:
        error_type = MisfitError if isinstance(error, MisfitError) else InputError
        raise error_type(f"{path}: {error}") from error


def _require_evolvable(agent: Agent) -> Evolvable:
    if not isinstance(agent, Evolvable):
        raise InputError(
            f"{type(agent).__name__} cannot be saved: that needs `get_parameters` and "
            "`set_parameters`, or `settings`, `arrays` and `restore`"
        )
    return agent


def _get_constructor_call(agent: Agent, metadata: AgentMetadata) -> tuple[str, dict[str, Any]]:
    """Return the `(factory_name, settings)` that rebuild `agent`."""
    factory_name = metadata.kind
    settings = metadata.settings
    type_name = get_agent_type_name(agent)
    is_built_by_type = type_name == factory_name
    if isinstance(agent, Savable) and (
        settings is None or is_built_by_type or type_name in AGENTS.list_names()
    ):
        # A subclass may take arguments that are not fields of `agent.settings`.
        arguments = settings if settings and is_built_by_type else {}
        factory_name = type_name
        settings = arguments | asdict(agent.settings)
    if settings is None:
        _validate_takes_only_spaces(type(agent))
        settings = {}
    for name, value in settings.items():
        if not _is_json_serializable(value):
            raise InputError(
                f"agent setting {name}={value!r:.60} cannot be saved: use numbers, strings, lists, "
                "and dicts with string keys"
            )
    return factory_name, settings


def _validate_takes_only_spaces(agent_type: type) -> None:
    """Raise `InputError` if the constructor can take arguments other than the two spaces."""
    parameters = get_signature(agent_type).parameters.values()
    has_variadic_or_keyword_only = any(
        parameter.kind > parameter.POSITIONAL_OR_KEYWORD for parameter in parameters
    )
    if len(parameters) > 2 or has_variadic_or_keyword_only:
        name = agent_type.__name__
        raise InputError(
            f"this {name} cannot be saved, since its constructor's arguments are not known: "
            f"build it with make_agent({name}, env, **settings), or give save_agent `settings`"
        )


def _is_json_serializable(value: object) -> bool:
    """Return whether `value` round-trips, except that tuples become lists and paths strings."""
    if isinstance(value, dict):
        return all(
            isinstance(key, str) and _is_json_serializable(item) for key, item in value.items()
        )
    if isinstance(value, list | tuple):
        return all(map(_is_json_serializable, value))
    return isinstance(value, str | int | float | np.number | np.bool_ | PathLike | None)


# Metadata


def attach_metadata(agent: Agent, metadata: AgentMetadata) -> None:
    """Store `metadata` on the agent itself, so that its copies and pickles have it too."""
    with suppress(TypeError):  # an object with `__slots__` is treated as constructed directly
        vars(agent)[_METADATA_ATTRIBUTE] = metadata


def get_metadata(agent: Agent) -> AgentMetadata:
    """Return the attached metadata. For an agent constructed directly, only `kind` is known."""
    agent = unwrap_agent(agent)
    with suppress(TypeError, KeyError):
        metadata: AgentMetadata = vars(agent)[_METADATA_ATTRIBUTE]
        return metadata
    return AgentMetadata(get_agent_type_name(agent), None, {})


def training_record(agent: Agent) -> dict[str, Any]:
    """Return how an agent was trained.

    Args:
        agent: An agent that `make_agent` or `train` returned.

    Returns:
        The `training` of the file that it was last loaded from or saved to. After `train` that
        holds `env_id`, `env_settings`, `trainer`, `settings`, `seed`, `summary` and the record
        that it `started_from`. It is empty for an agent with no such file.
    """
    return dict(to_json_value(get_metadata(agent).training))


def get_factory_name(factory: Any) -> str:
    """Return the plugin name of a class or a function, or else its `module:name`."""
    return AGENTS.get_name(factory) or f"{factory.__module__}:{factory.__qualname__}"


def get_agent_type_name(agent: Agent) -> str:
    """Return the plugin name of the class of `agent`, or else its `module:name`."""
    return get_factory_name(type(agent))


def get_env_id(env: AnyEnv) -> str:
    """Return the id of `env`, or its class name. Differing sub-env ids are joined with "+"."""
    unwrapped = env.unwrapped
    if isinstance(unwrapped, AsyncVectorEnv):
        replica = get_replica(unwrapped)
        if replica:  # a remote spec holds wrapper arguments, which may not be picklable
            return get_env_id(replica)
    if isinstance(unwrapped, SyncVectorEnv | AsyncVectorEnv):
        specs = list(unwrapped.get_attr("spec"))  # each sub-env may have a different constructor
    else:
        specs = [unwrapped.spec]
    return "+".join(sorted({spec.id if spec else type(unwrapped).__name__ for spec in specs}))


def _get_embodiment_id(env: AnyEnv) -> str:
    """Return the identifier shared by all envs between which a saved agent can be transferred."""
    return str(env.metadata.get("creature") or get_env_id(env))


# Spaces


def compare_saved_spaces(agent: Agent, expected: SavedSpaces, env: AnyEnv) -> str:
    """Describe how the spaces of `env` differ from `expected`. Return "" if `agent` can act."""
    observation_space, action_space = get_agent_spaces(env)
    actual = _serialize_spaces(observation_space, action_space)
    # A file may hold the infinite bounds that `ClipAction` declares.
    is_clipped = get_single_spaces(env)[1] != get_effective_action_space(env)
    if expected["action_bounds"] != actual["action_bounds"] and not (
        is_clipped and _has_unbounded_actions(expected)
    ):
        return f"its actions had other bounds than this env's {format_space(action_space)}"
    if expected["observation_bounds"] not in (None, _serialize_bounds(observation_space)):
        return (
            "a wrapper changed the bounds of its observations, and this env's are "
            f"{format_space(observation_space)}: wrap it in the same way"
        )
    finds_parts_by_name = isinstance(agent, BaseAgent) and agent.observation_parts
    if not finds_parts_by_name:
        mismatch = _compare_layouts(expected, actual, observation_space)
        if mismatch:
            return mismatch
    is_rescaling_new = expected["observation_bounds"] is None and are_observations_rescaled(env)
    if is_rescaling_new and reads_observation(agent):
        return (
            "it expects the unwrapped env's observations, got "
            f"{format_space(observation_space)}: remove the wrapper that rescales them"
        )
    return ""


def have_different_bounds(first: Space[Any], second: Space[Any]) -> bool:
    """Return whether two `Box`es of one shape have different bounds."""
    if not (isinstance(first, Box) and isinstance(second, Box)) or first.shape != second.shape:
        return False
    return not np.allclose(
        _serialize_bounds(first), _serialize_bounds(second), rtol=BOUNDS_TOLERANCE
    )


def are_observations_rescaled(env: AnyEnv) -> bool:
    """Return whether a wrapper changes the observations' bounds or rounds them to integers."""
    wrapped_space, _ = get_agent_spaces(env)
    unwrapped_space, _ = get_unwrapped_spaces(env)
    is_rounded = _is_floating(unwrapped_space) and not _is_floating(wrapped_space)
    return is_rounded or have_different_bounds(wrapped_space, unwrapped_space)


def format_space(space: Space[Any]) -> str:
    """Return `str(space)` on one line."""
    return " ".join(str(space).split())


def _serialize_bounds(space: Space[Any]) -> Bounds:
    if not isinstance(space, Box):
        return []
    low_and_high = np.array([space.low.ravel(), space.high.ravel()], float)
    bounds: Bounds = low_and_high.clip(-_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32).tolist()
    return bounds


def _serialize_spaces(observation_space: Space[Any], action_space: Space[Any]) -> SavedSpaces:
    """Serialize two spaces as those of an unwrapped env."""
    part_slices = names_in(observation_space)
    return {
        "observation_shape": list(observation_space.shape or ()),
        "observation_parts": {name: [part.start, part.stop] for name, part in part_slices.items()},
        "observation_bounds": None,
        "action_bounds": _serialize_bounds(action_space),
    }


def _serialize_env_spaces(env: AnyEnv) -> SavedSpaces:
    """Serialize one agent's spaces in `env`, with the effects of its wrappers."""
    observation_space, action_space = get_agent_spaces(env)
    unwrapped_space, _ = get_unwrapped_spaces(env)
    spaces = _serialize_spaces(observation_space, action_space)
    bounds = _serialize_bounds(observation_space)
    if are_observations_rescaled(env) or bounds != _serialize_bounds(unwrapped_space):
        spaces["observation_bounds"] = bounds
    spaces["normalizers"] = read_normalizers(env)
    return spaces


def _compare_layouts(
    expected: SavedSpaces, actual: SavedSpaces, observation_space: Space[Any]
) -> str:
    if expected["observation_shape"] != actual["observation_shape"]:
        shape = tuple(expected["observation_shape"])
        return f"its observations had shape {shape}, not this env's {observation_space.shape}"
    expected_parts = expected["observation_parts"]
    actual_parts = actual["observation_parts"]
    if expected_parts and actual_parts and expected_parts != actual_parts:
        moved_names = [
            name
            for name in expected_parts | actual_parts
            if expected_parts.get(name) != actual_parts.get(name)
        ]
        return f"this env lays out its observation differently: {', '.join(moved_names)}"
    return ""


def _is_floating(space: Space[Any]) -> bool:
    return isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)


def _has_unbounded_actions(spaces: SavedSpaces) -> bool:
    return bool(np.all(np.abs(spaces["action_bounds"]) == _FLOAT32_MAX))


# Migrations


def _infer_version_1_spaces(header: dict[str, Any], env: AnyEnv) -> SavedSpaces | None:
    """Infer the spaces of a version 1 file, from when `train` took only unwrapped envs.

    Returns:
        None for a file that `train` did not write, since its spaces cannot be known.
    """
    if "trainer" not in header["training"]:
        return None
    if not TASKS.is_built_in(header["env_id"]):
        return _serialize_env_spaces(list_layers(env)[-1])
    task = TASKS.load(header["env_id"])
    return _serialize_spaces(named_box(-1, 1, task.observation), named_box(-1, 1, task.action))
