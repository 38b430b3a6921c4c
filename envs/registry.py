"""Looks up tasks by id, and registers them with Gymnasium and PettingZoo without an import."""

from types import ModuleType
from typing import Any

import gymnasium as gym
import wrapt
from gymnasium.envs.registration import EnvSpec

from creaturegym.core.errors import InputError
from creaturegym.core.plugins import PETTINGZOO_ENVS, TASKS
from creaturegym.envs.compat import patch_deprecation_logger
from creaturegym.envs.task import Task

_ID_FIELDS = ("id", "namespace", "name", "version")


def load_task(env_id: str) -> Task:
    """Import and return the installed task `env_id`."""
    task = TASKS.load(env_id)
    if not isinstance(task, Task) or task.id != env_id:
        raise InputError(f"the entry point of task {env_id!r} must be a Task with that id")
    return task


def get_task(spec: EnvSpec | None) -> Task:
    """Return the installed task of `spec`, or else a default `Task` that is ranked by return."""
    spec = spec or EnvSpec("unregistered")
    if spec.id in TASKS.list_names():
        return load_task(spec.id)
    return Task(
        id=spec.id,
        summary="A Gymnasium env, ranked by its return.",
        entry_point=str(spec.entry_point),
        time_limit=spec.max_episode_steps,
    )


class _LazyEnvSpec(EnvSpec):
    """A placeholder that loads its task, and becomes an `EnvSpec`, when a non-id field is read.

    Importing creaturegym therefore runs no plugin's code, and a plugin may import creaturegym.
    """

    def __getattribute__(self, name: str) -> Any:
        if name not in (*_ID_FIELDS, "__post_init__"):
            spec = load_task(self.id).to_env_spec()
            object.__getattribute__(self, "__dict__").update(vars(spec))
            self.__class__ = EnvSpec  # type: ignore[assignment]
        return object.__getattribute__(self, name)


def register_tasks() -> None:
    """Register every installed task with Gymnasium, and with PettingZoo once it is imported."""
    for env_id in TASKS.list_names():
        gym.registry.setdefault(env_id, _LazyEnvSpec(env_id))
    patch_deprecation_logger()
    # Importing PettingZoo sets environment variables, so that is left to the user.
    wrapt.register_post_import_hook(_register_with_pettingzoo, "pettingzoo")


def _register_with_pettingzoo(pettingzoo: ModuleType) -> None:
    for name in PETTINGZOO_ENVS.list_names():
        api, _, env_id = name.partition("/")
        pettingzoo.register(api, env_id, PETTINGZOO_ENVS.get_target(name))
