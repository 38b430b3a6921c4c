"""The installed tasks, agents and trainers with their settings, as `creaturegym list` prints."""

import inspect
import pkgutil
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from creaturegym.agents.base import BaseAgent
from creaturegym.agents.protocols import Privileged
from creaturegym.agents.specs import list_shipped_names
from creaturegym.core.errors import MissingExtraError, require_extra
from creaturegym.core.introspection import REQUIRED, Field, list_fields
from creaturegym.core.plugins import AGENTS, TASKS, TRAINERS
from creaturegym.envs.base import CreatureEnv
from creaturegym.envs.registry import load_task

LINE_WIDTH = 100
SUMMARY_INDENT = 20
SETTING_INDENT = 32
MIN_SHARED_SETTINGS = 3  # fewer settings are repeated, not cross-referenced

# The settings that are already listed, by the name of their plugin.
type ListedSettings = dict[str, list[Field]]


class PluginDescription(NamedTuple):
    """The documentation of a task, an agent or a trainer."""

    summary: str
    settings: list[Field]
    notes: tuple[str, ...] = ()
    reset_options: tuple[Field, ...] = ()


def describe_task(env_id: str) -> PluginDescription:
    """Describe the task `env_id`, with the default settings of its registration."""
    task = load_task(env_id)
    env_class = pkgutil.resolve_name(task.entry_point)
    settings = []
    reset_options = []
    if inspect.isclass(env_class) and issubclass(env_class, CreatureEnv):
        if env_class.options_type:
            settings = [
                field._replace(default=task.arguments.get(field.name, field.default))
                for field in list_fields(env_class.options_type)
            ]
        if env_class.reset_options_type:
            reset_options = list_fields(env_class.reset_options_type)

    notes = []
    shipped_names = list_shipped_names(env_id)
    if shipped_names:
        notes.append(f"Shipped, trained agents: {', '.join(shipped_names)}.")
    for trainer, defaults in task.trainer_defaults.items():
        values = " ".join(f"{name}={value}" for name, value in defaults.items())
        notes.append(f"Here {trainer} defaults to {values}.")
    if reset_options:
        option_names = ", ".join(option.name for option in reset_options)
        notes.append(f"Its reset takes the options {option_names}.")
    return PluginDescription(task.summary, settings, tuple(notes), tuple(reset_options))


def describe_agent(name: str) -> PluginDescription:
    """Describe the registered agent `name`."""
    factory = AGENTS.load(name)
    agent_class = factory if inspect.isclass(factory) else object
    if issubclass(agent_class, BaseAgent):
        settings = list_fields(agent_class.settings_type)
    else:
        settings = list_fields(factory)[2:]  # the first two parameters are the spaces
    summary = _get_summary_line(factory)
    if issubclass(agent_class, Privileged):
        summary = f"(privileged) {summary}"
    return PluginDescription(summary, settings)


def describe_trainer(name: str) -> PluginDescription:
    """Describe the registered trainer `name`."""
    trainer_class = TRAINERS.load(name)
    return PluginDescription(_get_summary_line(trainer_class), list_fields(trainer_class))


def _get_summary_line(plugin: object) -> str:
    return (inspect.getdoc(plugin) or "").partition("\n")[0]


def format_listing() -> str:
    """Format the output of `creaturegym list`."""
    sections = [
        _format_section("Envs (--env-set)", TASKS.list_names(), _describe_task_with_availability),
        _format_section("Agents (--agent-set)", AGENTS.list_names(), describe_agent),
        _format_section("Trainers (--set)", TRAINERS.list_names(), describe_trainer),
    ]
    return "\n\n".join(sections)


def _describe_task_with_availability(env_id: str) -> PluginDescription:
    """Describe the task `env_id`, with a note if its extra is not installed."""
    description = describe_task(env_id)
    extra = load_task(env_id).extra
    try:
        if extra:
            require_extra(*extra)
    except MissingExtraError as error:
        return description._replace(notes=(f"Not available, since {error}.", *description.notes))
    return description


def _format_section(
    title: str, names: list[str], describe_plugin: Callable[[str], PluginDescription]
) -> str:
    lines = [title, "=" * len(title)]
    listed_settings: ListedSettings = {}
    for name in names:
        try:
            description = describe_plugin(name)
        except Exception as error:  # one broken plugin must not hide the others
            description = PluginDescription(f"BROKEN: {error}", [])
        lines += ["", _wrap_text(name, description.summary, SUMMARY_INDENT)]
        for note in description.notes:
            lines.append(_wrap_text("", note, SUMMARY_INDENT))
        cross_reference = format_cross_reference(description.settings, listed_settings)
        if cross_reference:
            lines.append(_wrap_text("", cross_reference, SUMMARY_INDENT))
            continue
        listed_settings[name] = description.settings
        for field in description.settings:
            label = f"    {_format_default(field)}"
            lines.append(_wrap_text(label, field.description, SETTING_INDENT))
    return "\n".join(lines)


def format_cross_reference(settings: list[Field], listed_settings: ListedSettings) -> str:
    """Format a reference to a listed plugin whose settings differ only in their defaults.

    Return an empty string if there is no such plugin.
    """
    if len(settings) < MIN_SHARED_SETTINGS:
        return ""
    for name, other_settings in listed_settings.items():
        if _strip_defaults(settings) != _strip_defaults(other_settings):
            continue
        changed_defaults = [
            _format_default(field)
            for field, other_field in zip(settings, other_settings, strict=True)
            if _format_default(field) != _format_default(other_field)
        ]
        if changed_defaults:
            return f"Settings as for {name}, but {' '.join(changed_defaults)}."
        return f"Settings as for {name}."
    return ""


def _strip_defaults(fields: list[Field]) -> list[tuple[str, str]]:
    return [(field.name, field.description) for field in fields]


def _format_default(field: Field) -> str:
    return field.name if field.default is REQUIRED else f"{field.name}={field.default}"


def _wrap_text(label: str, text: str, indent: int) -> str:
    """Format `label`, followed by `text` wrapped with a hanging indent."""
    lines = textwrap.wrap(text, LINE_WIDTH - indent, break_on_hyphens=False, break_long_words=False)
    separator = "\n" + " " * indent
    return (f"{label}  ".ljust(indent) + separator.join(lines)).rstrip()
