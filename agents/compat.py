"""Workarounds for other libraries. Each names the library, the version and when it can go."""

import pickle
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec

from creaturegym.core.introspection import get_signature


def make_env_spec(env_id: str) -> EnvSpec:
    """Return an `EnvSpec` whose `id` is any string, such as "A-v0+B-v0" for mixed sub-envs.

    Gymnasium 1.4's constructor raises on an id that it could not register. Remove this when the
    constructor no longer parses the id.
    """
    spec = EnvSpec("unnamed")
    spec.id = env_id
    return spec


def serialize_policy_state(state: object) -> bytes:
    """Pickle `state`, which holds a Stable-Baselines3 policy, with cloudpickle.

    A policy of Stable-Baselines3 2.9 may hold local classes, which `pickle` rejects, and tensors
    that torch 2.16's `deepcopy` rejects. Remove this when every policy supports both.
    """
    return bytes(cloudpickle.dumps(state))


def copy_policy(policy: Any) -> Any:
    """Return a deep copy of a Stable-Baselines3 policy. Remove with `serialize_policy_state`."""
    return pickle.loads(serialize_policy_state(policy))


def takes_lr_schedule(policy_class: Any) -> bool:
    """Return whether the constructor of a Stable-Baselines3 policy takes `lr_schedule`.

    The ARS policies of sb3-contrib 2.9 have no optimizer, and so no such parameter. Remove this
    when all policies share one signature.
    """
    return any(
        "lr_schedule" in get_signature(base.__init__).parameters for base in policy_class.__mro__
    )
