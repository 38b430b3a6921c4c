"""`make_env`, which creates an env from an id and user-supplied settings."""

from dataclasses import dataclass
from typing import Annotated, Any

import gymnasium as gym

from creaturegym.core.errors import InputError, UnknownSettingError, format_unknown_name
from creaturegym.core.plugins import TASKS, add_cwd_to_sys_path
from creaturegym.core.settings import configure, within


@dataclass(frozen=True)
class _TimeLimit:
    max_episode_steps: Annotated[int, within(1, 10**6)] | None


def make_env(
    env_id: str, /, max_episode_steps: object = None, **settings: Any
) -> gym.Env[Any, Any]:
    """Call `gym.make`. Raise one-line errors that suggest the nearest valid id or setting."""
    if ":" in env_id:  # module:id
        add_cwd_to_sys_path()
    elif env_id not in gym.registry:
        raise InputError(format_unknown_name("env", env_id, TASKS.list_names()))
    time_limit = configure(_TimeLimit, {"max_episode_steps": max_episode_steps}, "env")
    if "max_cycles" in settings:
        raise InputError("set the time limit with max_episode_steps, not max_cycles")
    try:
        return gym.make(env_id, time_limit.max_episode_steps, **settings)
    except UnknownSettingError as error:  # Gymnasium appends every argument to the message
        raise error.__cause__ or error from None
    except (gym.error.Error, TypeError, ModuleNotFoundError) as error:
        raise InputError(f"cannot make {env_id}: {error}") from error
