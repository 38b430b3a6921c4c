"""Loads the plugins of `ppo` on first use, and skips a third-party plugin that is broken."""

import warnings
from dataclasses import make_dataclass
from functools import cache

from creaturegym.core.errors import InputError
from creaturegym.core.plugins import PPO_PLUGINS
from creaturegym.trainers.ppo.interface import PpoPlugin, PpoSettings


@cache
def load_plugins() -> tuple[PpoPlugin, ...]:
    """Load the installed plugins in order of name, with a warning for each that is skipped."""
    plugins = []
    for name in PPO_PLUGINS.list_names():
        try:
            plugins.append(_load_plugin(name))
        except InputError as error:
            # Without a built-in plugin, a built-in task would train to different weights.
            if PPO_PLUGINS.is_built_in(name):
                raise
            warnings.warn(f"{error}; ppo continues without it", RuntimeWarning, stacklevel=2)
    return tuple(plugins)


def _load_plugin(name: str) -> PpoPlugin:
    """Load one plugin. Raise `InputError` if it cannot be imported or is invalid."""
    plugin = PPO_PLUGINS.load(name)
    if not isinstance(plugin, PpoPlugin):
        raise InputError(f"ppo plugin {name!r} must be a PpoPlugin, got {type(plugin).__name__}")
    if plugin.settings_type:
        try:
            make_dataclass("Settings", [], bases=(plugin.settings_type, PpoSettings), frozen=True)
        except TypeError as error:
            raise InputError(
                f"settings_type of ppo plugin {name!r} must be a frozen dataclass with defaults, "
                f"got {plugin.settings_type!r} ({error})"
            ) from error
    return plugin
