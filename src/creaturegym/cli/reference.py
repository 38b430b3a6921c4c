"""Generates docs/reference.md from the docstrings and the `Task` definitions."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import creaturegym
from creaturegym.benchmarks.contract.checker import CHECKS
from creaturegym.cli.listing import (
    ListedSettings,
    PluginDescription,
    describe_agent,
    describe_task,
    describe_trainer,
    format_cross_reference,
)
from creaturegym.core.intake import take
from creaturegym.core.introspection import REQUIRED, Field, get_signature, list_fields
from creaturegym.core.plugins import AGENTS, TASKS, TRAINERS, PluginRegistry
from creaturegym.core.settings import configure, within
from creaturegym.envs.registry import load_task
from creaturegym.envs.task import Extra, SpeedJobs, Task
from creaturegym.envs.threaded import ThreadedVectorEnv
from creaturegym.layouts.parts import Part, compute_part_slices, named_box

INTRODUCTION = """# Reference

This page is made from the source by `python -m creaturegym.cli.reference > docs/reference.md`.
It has the [tasks](#tasks), [agents](#agents) and [trainers](#trainers) with their settings, the
[Python interface](#python-interface) and [the contract](#the-contract)."""
# The documented names that are not at the top level of the package.
TASK_AUTHOR_API = (Extra, SpeedJobs, ThreadedVectorEnv, named_box, take, configure, within)


def list_public_names() -> dict[str, Any]:
    """Return each documented function and class, by its import path."""
    members = {f"creaturegym.{name}": getattr(creaturegym, name) for name in creaturegym.__all__}
    for member in TASK_AUTHOR_API:
        members[f"{member.__module__}.{member.__name__}"] = member
    return members


def has_fields(member: object) -> bool:
    """Return whether `member` is a dataclass or a named tuple class."""
    is_named_tuple = inspect.isclass(member) and issubclass(member, tuple)
    return is_named_tuple or dataclasses.is_dataclass(member)


def list_built_in_names(registry: PluginRegistry) -> list[str]:
    """List the names of the plugins in `registry` that belong to creaturegym itself."""
    return [name for name in registry.list_names() if registry.is_built_in(name)]


def format_reference() -> str:
    """Format the reference page as Markdown."""
    blocks = [
        INTRODUCTION,
        "## Tasks",
        *_document_tasks([load_task(env_id) for env_id in list_built_in_names(TASKS)]),
        "## Agents",
        *_document_plugins(AGENTS, describe_agent),
        "## Trainers",
        *_document_plugins(TRAINERS, describe_trainer),
        "## Python interface",
        *_document_public_names(),
        "## The contract",
        "These are the rules that `creaturegym.check_task` checks.",
        _format_rule_table(),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def format_markdown_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Format a Markdown table. Return an empty string if there are no rows."""
    header, *body = [[str(cell).replace("|", "\\|") for cell in row] for row in (headings, *rows)]
    if not body:
        return ""
    separator = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, separator, *body))


def _document_tasks(tasks: list[Task]) -> Iterator[str]:
    """Yield an overview and a section for each task. A repeated table becomes a cross-reference."""
    yield _format_task_overview(tasks)
    listed_settings: ListedSettings = {}
    first_env_ids: dict[str, str] = {}  # by the text of a table
    for task in tasks:
        description = describe_task(task.id)
        yield from _document_plugin(task.id, description, listed_settings)
        repeated_titles: dict[str, list[str]] = {}  # by the env whose section has the tables
        for title, table in _format_task_tables(task, description).items():
            first_env_id = first_env_ids.setdefault(table, task.id)
            if first_env_id == task.id:
                yield table
            elif table:
                repeated_titles.setdefault(first_env_id, []).append(title)
        yield " ".join(
            f"As for {env_id}: {', '.join(titles)}." for env_id, titles in repeated_titles.items()
        )


def _format_task_overview(tasks: list[Task]) -> str:
    rows = []
    for task in tasks:
        labels = dict.fromkeys(task.get_measure(ranking.measure).label for ranking in task.rankings)
        rows.append(
            (
                f"[`{task.id}`](#{task.id.lower()})",
                task.summary,
                sum(part.size for part in task.observation),
                sum(part.size for part in task.action),
                task.time_limit,
                ", ".join(labels),
                f"`[{task.extra.name}]`" if task.extra else "",
            )
        )
    headings = ("Id", "Asks", "Observations", "Actions", "Steps", "Ranked by", "Extra")
    return format_markdown_table(headings, rows)


def _format_task_tables(task: Task, description: PluginDescription) -> dict[str, str]:
    """Format the tables of a task's section, by title."""
    info_rows = [(f"`{key}`", meaning) for key, meaning in task.info.items()]
    measure_rows = [(f"`{name}`", measure.label) for name, measure in task.measures.items()]
    return {
        "observation": _format_part_table("Observation", task.observation),
        "action": _format_part_table("Action", task.action),
        "`info`": format_markdown_table(("`info`", "Meaning"), info_rows),
        "options of `reset`": _format_field_table("Option of `reset`", description.reset_options),
        "measures": format_markdown_table(("Measure", "Label"), measure_rows),
    }


def _format_part_table(heading: str, parts: tuple[Part, ...]) -> str:
    rows = []
    for part, span in zip(parts, compute_part_slices(parts).values(), strict=True):
        indices = span.start if part.size == 1 else f"{span.start}-{span.stop - 1}"
        rows.append((indices, f"`{part.name}`", part.unit, part.meaning))
    return format_markdown_table((heading, "Name", "Unit", "Meaning"), rows)


def _document_plugins(
    registry: PluginRegistry, describe_plugin: Callable[[str], PluginDescription]
) -> Iterator[str]:
    listed_settings: ListedSettings = {}
    for name in list_built_in_names(registry):
        yield from _document_plugin(name, describe_plugin(name), listed_settings)


def _document_plugin(
    name: str, description: PluginDescription, listed_settings: ListedSettings
) -> Iterator[str]:
    """Yield a plugin's section. If it has a table of settings, add them to `listed_settings`."""
    yield f"### {name}"
    cross_reference = format_cross_reference(description.settings, listed_settings)
    yield " ".join([description.summary, *description.notes, cross_reference]).strip()
    if not cross_reference:
        listed_settings[name] = description.settings
        yield _format_field_table("Setting", description.settings)


def _format_field_table(heading: str, fields: Iterable[Field]) -> str:
    rows = [
        (f"`{field.name}`", _format_default(field.default), field.description) for field in fields
    ]
    return format_markdown_table((heading, "Default", "Meaning"), rows)


def _format_default(default: object) -> str:
    """Format a default value. A dataclass is shown by its name, since it has a separate table."""
    if default is REQUIRED:
        return ""
    first_item = default[0] if isinstance(default, tuple) and default else default
    if dataclasses.is_dataclass(first_item):
        return f"The default `{type(first_item).__name__}`"
    return f"`{default!r}`"


def _document_public_names() -> Iterator[str]:
    for import_path, member in list_public_names().items():
        yield f"### {import_path.rpartition('.')[2]}"
        if inspect.isfunction(member) or "Args:" in (member.__doc__ or ""):
            yield f"`{import_path}{_format_signature(member)}`"
        else:
            yield f"`{import_path}`"
        yield from _convert_docstring(member.__doc__)
        if has_fields(member):
            yield _format_field_table("Field", list_fields(member))
        elif inspect.isclass(member):
            yield _format_method_table(member)


def _format_method_table(cls: type) -> str:
    """Format the signature and the first paragraph of each public, documented method of `cls`."""
    rows = []
    for name, method in vars(cls).items():
        if name.startswith("_") or not inspect.isfunction(method) or not method.__doc__:
            continue
        signature = _format_signature(method).replace("self, ", "").replace("self", "")
        first_paragraph = inspect.cleandoc(method.__doc__).partition("\n\n")[0]
        rows.append((f"`{name}{signature}`", _collapse_whitespace(first_paragraph)))
    return format_markdown_table(("Method", "Meaning"), rows)


def _format_signature(function: Callable[..., Any]) -> str:
    """Format a signature without its annotations, which Python versions print differently."""
    signature = get_signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def _convert_docstring(docstring: str) -> Iterator[str]:
    """Yield the paragraphs of a Google-style docstring as Markdown, with `Args:` as a table."""
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        title, _, body = paragraph.partition(":\n    ")
        if title == "Args":
            rows = []
            for item in re.split(r"\n {4}\b", body):
                name, _, meaning = _collapse_whitespace(item).partition(": ")
                rows.append((f"`{name}`", meaning))
            yield format_markdown_table(("Argument", "Meaning"), rows)
        elif title in ("Returns", "Yields", "Raises"):
            yield f"**{title}:** {_collapse_whitespace(body)}"
        else:
            yield paragraph


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _format_rule_table() -> str:
    rows = [
        (f"`{rule.name}`", rule.description, "no" if rule.is_slow else "yes")
        for rule in CHECKS.values()
    ]
    return format_markdown_table(("Rule", "Holds that", "With `quick`"), rows)


if __name__ == "__main__":
    sys.stdout.buffer.write(format_reference().encode())
