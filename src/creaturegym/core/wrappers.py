"""Inspection of the wrappers of a Gymnasium env or vector env, including those of its sub-envs."""

import re
from contextlib import closing
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym
from gymnasium.spaces import Box, Space
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import ClipAction

STANDARD_WRAPPER_NAMES = frozenset({"TimeLimit", "OrderEnforcing", "PassiveEnvChecker"})
_REPLICAS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

type SingleOrVectorEnv = gym.Env[Any, Any] | VectorEnv[Any, Any, Any]


def list_layers(env: SingleOrVectorEnv) -> list[Any]:
    """List `env` and every layer inside it, outermost first, through the first sub-env."""
    if isinstance(env, gym.Wrapper | VectorWrapper):
        return [env, *list_layers(env.env)]
    if isinstance(env, SyncVectorEnv):
        return [env, *list_layers(env.envs[0])]
    if isinstance(env, AsyncVectorEnv):
        replica = get_replica(env)
        if replica:
            return [env, *list_layers(replica)]
    return [env]


def parse_wrapper_names(description: str) -> list[str]:
    """Return the wrappers' class names in `description`, which is `str(env)`."""
    return re.findall(r"<(\w+)(?=<\w+[< ])", description)


def get_replica(vector_env: Any) -> Any:
    """Return a closed local copy of an `AsyncVectorEnv`'s first sub-env, to inspect its wrappers.

    Return None if that sub-env has only the wrappers that `gym.make` adds.
    """
    if vector_env not in _REPLICAS:
        replica = None
        if set(parse_wrapper_names(vector_env.call("__str__")[0])) - STANDARD_WRAPPER_NAMES:
            with closing(vector_env.env_fns[0]()) as sub_env:
                replica = sub_env
        _REPLICAS[vector_env] = replica
    return _REPLICAS[vector_env]


def get_single_spaces(env: SingleOrVectorEnv) -> tuple[Any, Any]:
    """Return the observation space and the action space of one sub-env, as `env` declares them."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def get_effective_action_space(env: SingleOrVectorEnv) -> Space[Any]:
    """Return one sub-env's action space, with the inner bounds if `ClipAction` removed them."""
    declared_space: Space[Any] = get_single_spaces(env)[1]
    if not isinstance(declared_space, Box) or declared_space.is_bounded():
        return declared_space
    effective_space: Space[Any] = declared_space
    for layer in list_layers(env):
        if get_single_spaces(layer)[1] != declared_space:
            break
        # A vectorised transform holds its single-env wrapper as `wrapper`.
        if isinstance(vars(layer).get("wrapper", layer), ClipAction):
            effective_space = get_single_spaces(layer.env)[1]
    return effective_space
