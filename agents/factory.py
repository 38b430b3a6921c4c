"""`make_agent`, which builds or loads an agent from any `AgentSource`."""

import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector import VectorEnv

from creaturegym.agents.compat import make_env_spec
from creaturegym.agents.env_validation import get_expected_normalizers, validate_agent
from creaturegym.agents.predictor import Predictor
from creaturegym.agents.protocols import Agent, AgentSource, PredictingModel, close_on_exit
from creaturegym.agents.sb3 import is_sb3_object, make_sb3_agent
from creaturegym.agents.serialization import (
    AgentMetadata,
    attach_metadata,
    compare_saved_spaces,
    get_env_id,
    get_factory_name,
    get_metadata,
    load_arrays,
    prefix_errors,
    read_agent,
)
from creaturegym.agents.specs import FACTORY_PATTERN, AgentSpec, parse_spec
from creaturegym.agents.vectorize import AnyEnv, get_agent_spaces, get_batch_shape, vectorize_agent
from creaturegym.agents.wrapper_state import write_normalizers
from creaturegym.core.compat import patch_cloudpickle
from creaturegym.core.errors import (
    InputError,
    MisfitError,
    UnknownSettingError,
    format_unknown_name,
)
from creaturegym.core.introspection import get_signature
from creaturegym.core.plugins import AGENT_PREFIXES, AGENTS, add_cwd_to_sys_path

patch_cloudpickle()  # any agent may be sent to a worker

type PettingZooEnv = Any  # PettingZoo is untyped, and optional


def make_agent(spec: AgentSource, env: AnyEnv | PettingZooEnv, /, **settings: Any) -> Agent:
    """Build or load an agent for an env.

    Args:
        spec: A built-in or plugin name, a shipped agent such as "best", the path of a saved agent
            or of its run directory, "module:factory", "module:factory@path", "sb3:model.zip+none",
            a factory, an agent, or a model with Stable-Baselines3's `predict`. If a string is both
            a name and a path, use "builtin:NAME" or "./NAME".
        env: A Gymnasium env or vector env, which may be wrapped, or a PettingZoo env.
        settings: The agent's keyword arguments. A factory is called with one agent's observation
            space and action space, and these.

    Returns:
        An agent with `reset(seed)` and `act(observation)`. For a vector env or a multi-agent env it
        acts on the whole batch, and `reset(seed, mask=done)` resets only the selected envs. For a
        PettingZoo env it is a single agent.
    """
    if not isinstance(env, gym.Env | VectorEnv):
        env = _make_pettingzoo_stub(env)
    agent, _ = build_agent(spec, env, settings, for_training=False)
    return vectorize_agent(agent, env)


def restore_wrappers(agent: AgentSource, env: AnyEnv) -> None:
    """Give an env's `NormalizeObservation` the statistics that an agent was trained under.

    `evaluate`, `record` and `render` do this themselves, for the duration of the call.

    Args:
        agent: A saved agent's spec, an agent that `train` or `make_agent` returned, or a live
            Stable-Baselines3 model.
        env: A Gymnasium env or vector env, wrapped as in training. Its wrappers are modified.
    """
    with open_agent(agent, env) as (instance, metadata):
        states = get_expected_normalizers(instance, metadata)
    if states is None:
        raise InputError(f"agent must hold its wrappers' statistics, got {agent!r:.80}")
    write_normalizers(states, env)


@contextmanager
def open_agent(source: AgentSource, env: AnyEnv) -> Iterator[tuple[Agent, AgentMetadata]]:
    """Yield `(agent, metadata)` without validation, and close the agent unless it is `source`."""
    agent, metadata = _create_agent(source, env, {})
    with nullcontext() if agent is source else close_on_exit(agent):
        yield agent, metadata


def build_agent(
    source: AgentSource, env: AnyEnv, settings: dict[str, Any], *, for_training: bool = True
) -> tuple[Agent, AgentMetadata]:
    """Return `(agent, metadata)`, validated against `env` but not vectorized.

    If `source` is already an agent, that same object is returned.
    """
    agent, metadata = _create_agent(source, env, settings)
    with ExitStack() as on_error:
        if agent is not source:
            on_error.enter_context(close_on_exit(agent))
        validate_agent(agent, metadata, env, for_training)
        on_error.pop_all()
    return agent, metadata


def _create_agent(
    source: object, env: AnyEnv, settings: dict[str, Any]
) -> tuple[Agent, AgentMetadata]:
    """Dispatch on the type of `source`, and attach metadata to an agent that is created here."""
    settings = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in settings.items()
    }
    if isinstance(source, str | PathLike):
        agent, metadata = _create_from_spec(parse_spec(source, get_env_id(env)), env, settings)
    elif _is_factory(source):
        agent, metadata = _create_from_factory(source, env, settings)
    elif settings:
        raise InputError(f"settings must be empty for an existing agent, got {sorted(settings)}")
    else:
        agent = _convert_to_agent(source, source, env)
        metadata = get_metadata(agent)
    if agent is not source:
        attach_metadata(agent, metadata)
    return agent, metadata


def _is_factory(source: object) -> TypeGuard[Callable[..., object]]:
    if inspect.isclass(source):
        return True
    return callable(source) and not isinstance(source, Agent | PredictingModel)


def _convert_to_agent(instance: object, source: object, env: AnyEnv) -> Agent:
    """Return `instance` if it is an agent, or wrap it if it is a model. Errors name `source`."""
    if not isinstance(instance, Agent | PredictingModel) or inspect.isclass(instance):
        raise InputError(
            f"{source!r} must give an agent, got a {type(instance).__name__}, "
            "which lacks `reset` or `act`"
        )
    if isinstance(instance, Agent):
        return instance
    if is_sb3_object(instance):
        return make_sb3_agent(instance, env)
    return Predictor(instance)


def _create_from_factory(
    factory: Callable[..., object], env: AnyEnv, settings: dict[str, Any]
) -> tuple[Agent, AgentMetadata]:
    while isinstance(factory, partial) and not factory.args:
        settings = factory.keywords | settings
        factory = factory.func
    agent = _call_factory(factory, env, settings)
    metadata = get_metadata(agent)  # the factory may have loaded the agent from a file
    # A lambda or a nested function may capture values, and has no importable name.
    is_importable_function = inspect.isfunction(factory) and "<" not in factory.__qualname__
    if inspect.isclass(factory) or is_importable_function:
        metadata = metadata._replace(kind=get_factory_name(factory), settings=settings)
    return agent, metadata


def _create_from_spec(
    spec: AgentSpec, env: AnyEnv, settings: dict[str, Any]
) -> tuple[Agent, AgentMetadata]:
    if spec.prefix:
        if settings:
            name = next(iter(settings))
            raise UnknownSettingError(format_unknown_name(f"{spec.prefix} setting", name, ()))
        load_agent = AGENT_PREFIXES.load(spec.prefix)
        instance = load_agent(spec.argument, _get_single_agent_env(env))
        return _convert_to_agent(instance, spec.prefix, env), AgentMetadata(spec.prefix, {}, {})
    if spec.path is not None:
        return _load_saved_agent(spec.path, spec.name, env, settings)
    agent, metadata = _create_agent(_import_factory(spec.name), env, settings)
    return agent, metadata._replace(kind=spec.name, settings=settings)


def _load_saved_agent(
    path: Path, factory_name: str, env: AnyEnv, overrides: dict[str, Any]
) -> tuple[Agent, AgentMetadata]:
    """Load the file at `path`. If `factory_name` is empty, use the plugin that the file names."""
    metadata, arrays = read_agent(path, env)
    settings = (metadata.settings or {}) | overrides
    with prefix_errors(path):
        if not factory_name and ":" in metadata.kind:  # a file must not select code to import
            raise InputError(
                f"loading it imports custom code; if you trust that, use {metadata.kind}@{path}"
            )
        factory_name = factory_name or metadata.kind
        agent = _call_factory(_import_factory(factory_name), env, settings)
        try:
            load_arrays(agent, arrays)
        except InputError as error:
            if metadata.env_id not in ("", get_env_id(env)):
                raise MisfitError(f"it was saved for {metadata.env_id}, and {error}") from error
            mismatch = compare_saved_spaces(agent, metadata.spaces, env) if metadata.spaces else ""
            if mismatch:
                raise MisfitError(mismatch) from error
            raise
    return agent, metadata._replace(kind=factory_name, settings=settings)


def _import_factory(name: str) -> object:
    """Return the object that a plugin name or a "module:factory" string refers to."""
    if not FACTORY_PATTERN.fullmatch(name):
        return AGENTS.load(name)
    add_cwd_to_sys_path()
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load agent {name!r}: {error}") from error


def _call_factory(factory: object, env: AnyEnv, settings: dict[str, Any]) -> Agent:
    """Call `factory(observation_space, action_space, **settings)`, after checking its signature."""
    if not callable(factory):
        raise InputError(
            f"an agent with settings or saved weights needs a callable factory, got {factory!r}"
        )
    spaces = get_agent_spaces(env)
    signature = get_signature(factory)
    parameters = list(signature.parameters.values())
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
        valid_names = [parameter.name for parameter in parameters[len(spaces) :]]
        unknown_names = [name for name in settings if name not in valid_names]
        if unknown_names:
            message = format_unknown_name("agent setting", unknown_names[0], valid_names)
            raise UnknownSettingError(message)
    try:
        signature.bind(*spaces, **settings)
    except TypeError as error:
        raise InputError(
            "an agent factory is called with (observation_space, action_space), but "
            f"{factory!r} takes {signature}: {error}"
        ) from None
    return _convert_to_agent(factory(*spaces, **settings), factory, env)


class _SingleAgentEnvStub(gym.Env[Any, Any]):
    """The spaces, metadata and id that one agent of a batch sees. It cannot be stepped."""

    def __init__(
        self, spaces: tuple[Space[Any], Space[Any]], metadata: Mapping[str, Any], env_id: str
    ) -> None:
        self.observation_space, self.action_space = spaces
        self.metadata = {key: value for key, value in metadata.items() if key != "creatures"}
        self.spec = make_env_spec(env_id)


def _get_single_agent_env(env: AnyEnv) -> AnyEnv:
    """Return `env` if it has one agent, or else a stub with the spaces of one of its agents."""
    if not get_batch_shape(env).shape:
        return env
    return _SingleAgentEnvStub(get_agent_spaces(env), env.metadata, get_env_id(env))


def _make_pettingzoo_stub(env: PettingZooEnv) -> gym.Env[Any, Any]:
    """Return a Gymnasium stub with the spaces of the first agent of a PettingZoo env."""
    try:
        agent_id = env.possible_agents[0]
    except AttributeError:
        raise InputError(f"env must be a Gymnasium or PettingZoo env, got {env!r:.60}") from None
    unwrapped: PettingZooEnv = getattr(env, "unwrapped", env)
    spaces = unwrapped.observation_space(agent_id), unwrapped.action_space(agent_id)
    env_id = env.metadata.get("name", type(env).__name__)
    # One wrapper represents all of PettingZoo's, so that a change of spaces is detected.
    wrapper = gym.Wrapper[Any, Any, Any, Any](_SingleAgentEnvStub(spaces, env.metadata, env_id))
    wrapper.observation_space = env.observation_space(agent_id)
    wrapper.action_space = env.action_space(agent_id)
    return wrapper
