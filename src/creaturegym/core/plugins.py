"""Registries of the entry-point groups, which hold built-in and third-party plugins alike."""

import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from creaturegym.core.errors import InputError, format_unknown_name


def add_cwd_to_sys_path() -> None:
    """Append the working directory, which a console script lacks. It shadows no package."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _is_built_in(entry_point: EntryPoint) -> bool:
    return entry_point.module.startswith("creaturegym.")


@cache
def _get_entry_points(group: str) -> dict[str, EntryPoint]:
    # Built-in entry points sort last, so that another package cannot override their names.
    sorted_entry_points = sorted(entry_points(group=group), key=_is_built_in)
    return {entry_point.name: entry_point for entry_point in sorted_entry_points}


@dataclass(frozen=True)
class PluginRegistry:
    """The plugins of one entry-point group.

    Attributes:
        noun: The name of a plugin in error messages, such as "agent".
        group: The name of the entry-point group.
    """

    noun: str
    group: str

    def list_names(self) -> list[str]:
        """List the names of the installed plugins, in alphabetical order."""
        return sorted(_get_entry_points(self.group))

    def load(self, name: str) -> Any:
        """Import the plugin `name`. Raise `InputError` if it is unknown or its import fails."""
        if name not in self.list_names():
            raise InputError(format_unknown_name(self.noun, name, self.list_names()))
        try:
            return _get_entry_points(self.group)[name].load()
        except Exception as error:  # importing another package runs its code
            reason = f"{type(error).__name__}: {error}"
            raise InputError(f"{self.noun} {name!r} cannot be loaded: {reason}") from error

    def get_target(self, name: str) -> str:
        """Return the target of a plugin's entry point, as `module:attribute`."""
        return _get_entry_points(self.group)[name].value

    def is_built_in(self, name: str) -> bool:
        """Return whether `name` is a plugin of creaturegym itself."""
        return name in self.list_names() and _is_built_in(_get_entry_points(self.group)[name])

    def get_name(self, plugin: type) -> str | None:
        """Return the name under which the class `plugin` is registered, or None."""
        package = plugin.__module__.split(".")[0]
        for name, entry_point in _get_entry_points(self.group).items():
            if (
                entry_point.module.split(".")[0] == package
                and entry_point.attr == plugin.__qualname__
                and entry_point.load() is plugin
            ):
                return name
        return None


AGENTS = PluginRegistry("agent", "creaturegym.agents")
AGENT_PREFIXES = PluginRegistry("agent prefix", "creaturegym.agent_prefixes")
TRAINERS = PluginRegistry("trainer", "creaturegym.trainers")
TASKS = PluginRegistry("task", "creaturegym.tasks")
PETTINGZOO_ENVS = PluginRegistry("PettingZoo env", "creaturegym.pettingzoo")  # named form/id
PPO_PLUGINS = PluginRegistry("ppo plugin", "creaturegym.ppo")
AGENT_FILES = PluginRegistry("agent file reader", "creaturegym.agent_files")  # named after a suffix
FAST_PATHS = PluginRegistry("fast path", "creaturegym.fast_paths")  # named after a creature
