"""The reference page, `help` and `list`, which are all generated from the source."""

import inspect
import re
from importlib.metadata import EntryPoint

import gymnasium as gym
import pytest
from support import ROOT, run_python

import creaturegym
from creaturegym.cli.listing import describe_agent, describe_task, describe_trainer, format_listing
from creaturegym.cli.readme import update_task_tables
from creaturegym.cli.reference import (
    format_reference,
    has_fields,
    list_built_in_names,
    list_public_names,
)
from creaturegym.core import plugins
from creaturegym.core.introspection import list_fields
from creaturegym.core.plugins import AGENTS, TASKS, TRAINERS


def test_reference_page_is_current():
    is_current = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == format_reference()
    assert is_current, "run: python -m creaturegym.cli.reference > docs/reference.md"


def test_readme_task_tables_are_current():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert readme == update_task_tables(readme), "run: make reference"
    assert [
        env_id for env_id in list_built_in_names(TASKS) if f"| [`{env_id}`]" not in readme
    ] == []


def test_update_task_tables_preserves_surrounding_text():
    text = update_task_tables("Before\n<!-- tasks: open -->\nstale\n<!-- end -->\nAfter")
    assert re.fullmatch(r"Before\n.*\n\n(\|.*\|\n)+\n<!-- end -->\nAfter", text)
    assert "FlyTerrain-v0" in text
    assert "FlyWalk-v0" not in text


def find_undocumented(member):
    """List the fields, arguments and sections that are missing from a docstring, or are stale."""
    if has_fields(member):
        return [field.name for field in list_fields(member) if not field.description]
    docstring = inspect.cleandoc(member.__doc__ or "")
    if inspect.isclass(member):
        constructor = vars(member).get("__init__")
        if not constructor or constructor.__module__ == "typing":
            return [] if docstring else ["docstring"]
    signature = inspect.signature(member)
    args_section = docstring.partition("Args:\n")[2].split("\n\n")[0]
    documented_names = re.findall(r"^    (\w+): \S", args_section, re.M)
    omissions = sorted(signature.parameters.keys() ^ set(documented_names))
    returns_value = inspect.isfunction(member) and signature.return_annotation is not None
    if returns_value and "Returns:\n" not in docstring:
        omissions.append("Returns")
    return omissions


def test_public_names_document_arguments_and_results():
    omissions = {name: find_undocumented(member) for name, member in list_public_names().items()}
    assert {name: items for name, items in omissions.items() if items} == {}


def test_docstring_check_detects_omissions():
    def feed(creature, *, amount) -> int:
        """Feed it.

        Args:
            creature: Who eats.
            food: What it eats.
        """

    assert find_undocumented(feed) == ["amount", "food", "Returns"]


@pytest.mark.parametrize(
    ("registry", "describe_plugin"),
    [(TASKS, describe_task), (AGENTS, describe_agent), (TRAINERS, describe_trainer)],
    ids=["tasks", "agents", "trainers"],
)
def test_plugin_settings_have_descriptions(registry, describe_plugin):
    for name in list_built_in_names(registry):
        description = describe_plugin(name)
        assert description.summary, name
        assert [field.name for field in description.settings if not field.description] == [], name


@pytest.mark.parametrize("env_id", list_built_in_names(TASKS))
def test_listed_task_settings_match_env_options(env_id):
    defaults = {field.name: field.default for field in describe_task(env_id).settings}
    assert defaults == vars(gym.make(env_id).unwrapped.options)


def test_listing_handles_broken_plugins_and_missing_extra(tmp_path, monkeypatch):
    (tmp_path / "raises.py").write_text("1 / 0")
    (tmp_path / "heavy.py").write_text("""
from creaturegym.envs.task import Extra, Task
TASK = Task(id="Heavy-v0", summary="Lifts.", entry_point="builtins:object", time_limit=1,
            extra=Extra("weights", "no_such_module"))
def lifter(observation_space, action_space, load=2): "Lifts more."
""")
    monkeypatch.syspath_prepend(tmp_path)
    extra_entry_points = {
        TASKS.group: {"Heavy-v0": "heavy:TASK", "Odd-v0": "heavy:lifter", "Bad-v0": "raises:TASK"},
        AGENTS.group: {"lifter": "heavy:lifter", "bad": "raises:Agent"},
        TRAINERS.group: {"absent": "no_such_module:Trainer"},
    }
    for group, targets in extra_entry_points.items():
        for name, target in targets.items():
            monkeypatch.setitem(
                plugins._get_entry_points(group), name, EntryPoint(name, target, group)
            )
    listing = " ".join(format_listing().split())
    for expected in (
        "Heavy-v0 Lifts. Not available, since no_such_module is missing",
        "Odd-v0 BROKEN: the entry point of task 'Odd-v0' must be a Task",
        "Bad-v0 BROKEN: task 'Bad-v0' cannot be loaded: ZeroDivisionError",
        "bad BROKEN:",
        "absent BROKEN:",
        "lifter Lifts more. load=2",
        "oracle (privileged)",
        "Shipped, trained agents: best",
        "steps=3000000 The number of env steps to train for",
        "action_noise=0.3 For `ncap` and `nmap`",
        "Settings as for WormCrossing-v0, but task=mixed.",
    ):
        assert expected in listing


@pytest.mark.slow
def test_help_and_listing_need_no_extra():
    code = """
import pydoc, sys, scipy.stats  # which would take the None below for torch
sys.modules |= dict.fromkeys(["torch", "stable_baselines3", "mujoco", "flygym", "dm_control"])
import creaturegym
from creaturegym import *
from creaturegym.cli.listing import format_listing
print(pydoc.render_doc(creaturegym, renderer=pydoc.plaintext), format_listing())
"""
    text = run_python(code).stdout
    for name in ("make_agent(", "evaluate(", "train(", "check_task(", "class Task", "SB3VecEnv"):
        assert name in text
    assert "Not available, since flygym is missing" in text
    assert "BROKEN" not in text


def test_help_lists_public_names_without_importing_torch():
    code = "import sys, creaturegym; help(creaturegym); print(*sys.modules)"
    text = run_python(code).stdout
    assert all(name in text for name in creaturegym.__all__)
    assert not {"torch", "mujoco"} & set(text.splitlines()[-1].split())
