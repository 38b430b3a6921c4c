"""Build and compare run configs: the JSON that identifies a run, stored as "recipe" in run.json."""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields, is_dataclass
from typing import Any

from creaturegym.core.files import to_json_value
from creaturegym.trainers.interface import Trainer

_SEEDED_SECTIONS = ("agent_settings", "agent_arguments")


def get_trainer_settings(trainer: Trainer) -> dict[str, Any]:
    """Return the value of each of the trainer's settings."""
    assert is_dataclass(trainer)
    return asdict(trainer)


def get_default_settings(trainer: Trainer) -> dict[str, Any]:
    """Return the default of each of the trainer's settings that has one."""
    assert is_dataclass(trainer)
    return {field.name: field.default for field in fields(trainer) if field.default is not MISSING}


def remove_seed(run_config: Mapping[str, Any], keep_initial_seed: bool = False) -> dict[str, Any]:
    """Return `run_config` without its seed, and without an `initial_seed` that equals that seed."""
    unseeded = {**run_config, "seed": None}
    for section in _SEEDED_SECTIONS:
        settings = dict(run_config.get(section, {}))
        if settings.get("initial_seed") == run_config["seed"] and not keep_initial_seed:
            del settings["initial_seed"]
        unseeded[section] = settings
    return unseeded


def has_initial_seed(run_config: Mapping[str, Any]) -> bool:
    """Return whether `run_config` specifies the seed of the agent's initial weights."""
    return any("initial_seed" in run_config.get(section, {}) for section in _SEEDED_SECTIONS)


def describe_first_difference(
    actual: Mapping[str, Any], expected: Mapping[str, Any], budget_key: str = ""
) -> str:
    """Describe the first difference between two run configs, or return "" if there is none.

    Args:
        actual: The config of an existing run.
        expected: The config that it must match.
        budget_key: A key such as "settings.steps", whose value may be greater in `expected`.
    """
    actual_values = _flatten_sections(to_json_value(actual))
    expected_values = _flatten_sections(to_json_value(expected))
    keys = actual_values.keys() | expected_values.keys()
    # A changed setting explains a changed digest, so settings are reported first.
    for key in sorted(keys, key=lambda key: (key.startswith("dependencies"), key)):
        actual_value = actual_values.get(key)
        expected_value = expected_values.get(key)
        if actual_value == expected_value:
            continue
        if key.startswith("dependencies."):
            return (
                f"the content that its {key.removeprefix('dependencies.')} names has changed "
                f"(digest {actual_value}, not {expected_value})"
            )
        is_budget_increase = (
            key == budget_key
            and isinstance(actual_value, int | float)
            and actual_value < (expected_value or 0)
        )
        if not is_budget_increase:
            return f"its {key} is {actual_value!r}, not {expected_value!r}"
    return ""


def _flatten_sections(run_config: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten one level of nested dicts, into keys such as "settings.sigma"."""
    values: dict[str, Any] = {}
    for section, content in run_config.items():
        if isinstance(content, dict):
            values |= {f"{section}.{name}": value for name, value in content.items()}
        else:
            values[section] = content
    return values
