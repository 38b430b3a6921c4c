"""Inspect an env's wrappers and settings, and reuse or copy it without changing its state."""

import copy
import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.protocols import Agent
from creaturegym.agents.serialization import get_env_id, training_record
from creaturegym.core.errors import InputError
from creaturegym.core.settings import get_changed_values, get_validated_values
from creaturegym.core.wrappers import get_effective_action_space, list_layers
from creaturegym.envs.base import STANDARD_WRAPPERS, CreatureEnv
from creaturegym.rollouts.compat import StatePreservingPickler, get_max_episode_steps
from creaturegym.rollouts.descriptions import describe_value, describe_wrapper_arguments

Env = gym.Env[Any, Any]

# These wrappers affect no score, and the caller reads their state after the episodes.
RECORDING_WRAPPER_NAMES = (
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
    "Monitor",  # from Stable-Baselines3
)


def list_added_wrappers(env: Env) -> list[Env]:
    """List the wrappers of `env`, outermost first, except those that `gym.make` adds."""
    return [layer for layer in list_layers(env)[:-1] if type(layer) not in STANDARD_WRAPPERS]


@contextmanager
def preserve_wrapper_state(env: Env) -> Iterator[None]:
    """Restore the wrappers' state on exit, since a running mean would affect later scores."""
    layers = list_layers(env)
    original_states = []
    for wrapper in list_added_wrappers(env):
        if type(wrapper).__name__ in RECORDING_WRAPPER_NAMES:
            continue
        with suppress(TypeError):  # it holds a port or a file, which cannot be copied
            shared_objects = {id(layer): layer for layer in layers}
            temporary_state = copy.deepcopy(vars(wrapper), shared_objects)
            original_states.append((wrapper, vars(wrapper)))
            wrapper.__dict__ = temporary_state
    try:
        yield
    finally:
        for wrapper, original_state in original_states:
            wrapper.__dict__ = original_state


@dataclass(frozen=True)
class _PickledEnvFactory:
    """An entry point that returns a new copy of a pickled env on each call."""

    pickled_env: bytes = field(repr=False)

    def __call__(self, **arguments: Any) -> Env:
        if arguments:
            raise InputError(f"{sorted(arguments)} cannot change an env that already exists")
        env: Env = pickle.loads(self.pickled_env)
        action_space = get_effective_action_space(env)
        if action_space is not env.action_space:
            env.action_space = action_space  # a trainer needs the bounds inside `ClipAction`
        return env


def make_env_spec(env: Env) -> EnvSpec:
    """Return a spec from which `gym.make` builds a copy of `env`, with its wrappers and state."""
    spec = env.spec or env.unwrapped.spec
    buffer = io.BytesIO()
    try:
        StatePreservingPickler(buffer).dump(env)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise InputError(f"{env} cannot be copied to a worker: {error}") from error
    return EnvSpec(
        spec.id if spec else type(env.unwrapped).__name__,
        _PickledEnvFactory(buffer.getvalue()),
        max_episode_steps=spec.max_episode_steps if spec else None,
        order_enforce=False,
        disable_env_checker=True,
    )


def get_env_options(env: Env) -> Any:
    """Return the dataclass instance that holds the validated arguments of `env`, or None."""
    options = getattr(env.unwrapped, "options", None)
    return options if isinstance(env.unwrapped, CreatureEnv) and is_dataclass(options) else None


def get_env_arguments(env: Env) -> dict[str, Any]:
    """Return the arguments of `env` as validated, with its shortest time limit."""
    spec = env.unwrapped.spec
    arguments = dict(spec.kwargs) if spec else {}
    # The spec holds the caller's own containers, which may have been modified since.
    if options := get_env_options(env):
        arguments = get_validated_values(options, arguments) | get_changed_values(options)
    time_limits = [
        get_max_episode_steps(layer)
        for layer in list_layers(env)
        if isinstance(layer, gym.wrappers.TimeLimit)
    ]
    default_time_limit = spec.max_episode_steps if spec else None
    return arguments | {"max_episode_steps": min(time_limits, default=default_time_limit)}


def get_env_settings(env: Env) -> dict[str, Any]:
    """Return the arguments of `env`, as JSON values, that differ from those of its registration."""
    unregistered_spec = EnvSpec("unregistered")
    spec = env.unwrapped.spec or unregistered_spec
    arguments = describe_value(get_env_arguments(env))
    defaults = _describe_spec_arguments(gym.registry.get(spec.id, unregistered_spec))
    return {name: value for name, value in arguments.items() if value != defaults.get(name)}


def get_training_differences(agent: Agent, env: Env) -> dict[str, Any]:
    """Return the settings in which the training env of `agent` differs from `env`.

    The values are those of the training env. The key "env" holds a different env id, and
    "wrappers" describes different wrappers. The result is empty for an untrained agent.
    """
    record = training_record(agent)
    training_env_id = record.get("env_id")
    training_settings = record.get("env_settings")
    if not (isinstance(training_env_id, str) and isinstance(training_settings, dict)):
        return {}

    current_settings = get_env_settings(env)
    defaults = _describe_default_arguments(env.unwrapped)
    names = (training_settings.keys() | current_settings.keys()) - {"render_mode"}
    training_values = defaults | training_settings
    current_values = defaults | current_settings
    differences = {
        name: training_values.get(name)
        for name in sorted(names)
        if training_values.get(name) != current_values.get(name)
    }
    if changed_wrappers := _find_changed_wrappers(record.get("wrappers", []), env):
        differences["wrappers"] = changed_wrappers
    if training_env_id != get_env_id(env):
        return {"env": training_env_id} | differences
    return differences


def _describe_spec_arguments(spec: EnvSpec) -> dict[str, Any]:
    return dict(describe_value(spec.kwargs | {"max_episode_steps": spec.max_episode_steps}))


def _describe_default_arguments(unwrapped: Env) -> dict[str, Any]:
    """Return the defaults of the env's options, overridden by those of its registration."""
    defaults: dict[str, Any] = {}
    if isinstance(unwrapped, CreatureEnv) and unwrapped.options_type:
        option_fields = fields(unwrapped.options_type)
        defaults |= describe_value({option.name: option.default for option in option_fields})
    if unwrapped.spec and unwrapped.spec.id in gym.registry:
        defaults |= _describe_spec_arguments(gym.registry[unwrapped.spec.id])
    return defaults


def _find_changed_wrappers(stored_wrappers: list[Any], env: Env) -> list[str]:
    """Name the training wrappers if `env` has others, or those whose numeric arguments differ."""
    wrappers = list_added_wrappers(env)
    stored_names = [name for name, _ in stored_wrappers]
    if stored_names != [type(wrapper).__name__ for wrapper in wrappers]:
        return stored_names
    changes = []
    for (name, stored_arguments), wrapper in zip(stored_wrappers, wrappers, strict=True):
        arguments = describe_wrapper_arguments(wrapper)
        for key, value in stored_arguments.items():
            if isinstance(value, int | float) and value != arguments.get(key, value):
                changes.append(f"{name}({key}={value})")
    return changes
