"""Validate and lock a run directory, and write its `run.json`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from creaturegym.agents.run_status import (
    RUN_FILE,
    is_agent_current,
    read_agent_settings,
    read_run_config,
)
from creaturegym.core.errors import InputError
from creaturegym.core.files import lock_directory, read_json, write_json
from creaturegym.core.formats import FileFormat
from creaturegym.core.provenance import get_provenance
from creaturegym.trainers.interface import HasBudget, Trainer
from creaturegym.trainers.migrations import upgrade_run_config
from creaturegym.trainers.run_config import describe_first_difference, get_default_settings

SUMMARY_FILE = FileFormat(RUN_FILE.name, RUN_FILE.version)


@contextmanager
def lock_run_directory(
    run_directory: Path, run_config: dict[str, Any], resume: bool, trainer: Trainer
) -> Iterator[None]:
    """Lock `run_directory` for the duration of the block, and write `run_config` to it.

    Raises:
        InputError: If the directory is not empty, unless `resume` is set and it holds this run.
    """
    # Also validate before locking, so that a rejected directory gains no lock file.
    _validate_run_directory(run_directory, run_config, resume, trainer)
    with lock_directory(run_directory):
        _validate_run_directory(run_directory, run_config, resume, trainer)
        content = {"recipe": run_config} | get_provenance()
        write_json(run_directory / "run.json", RUN_FILE.add_version(content))
        if (run_directory / "agent.npz").exists() and not is_agent_current(run_directory):
            # The summary describes the run before its budget was increased.
            (run_directory / "summary.json").unlink(missing_ok=True)
        yield


def _validate_run_directory(
    run_directory: Path, run_config: dict[str, Any], resume: bool, trainer: Trainer
) -> None:
    if run_directory.is_file():
        raise InputError(f"{run_directory} is a file, not a directory")
    stored_config = read_run_config(run_directory)
    if not stored_config:
        if any(run_directory.glob("[!.]*")):
            raise InputError(
                f"{run_directory} is not empty and holds no run: choose another directory"
            )
        return
    if not resume:
        raise InputError(
            f"{run_directory} already holds a run: choose another directory, or pass --resume"
        )

    stored_config = upgrade_run_config(stored_config, run_config)
    # A run from before the trainer gained a setting used that setting's default.
    stored_config["settings"] = get_default_settings(trainer) | stored_config["settings"]
    budget_key = f"settings.{trainer.budget}" if isinstance(trainer, HasBudget) else ""
    if difference := describe_first_difference(stored_config, run_config, budget_key):
        raise InputError(f"cannot resume {run_directory}: {difference}")
    _check_results_are_replaceable(run_directory, stored_config)


def _check_results_are_replaceable(run_directory: Path, run_config: dict[str, Any]) -> None:
    """Raise `InputError` if the end of the run would replace a file that it did not write."""
    summary_path = run_directory / "summary.json"
    curve_path = run_directory / "curve.png"
    if summary_path.exists():
        SUMMARY_FILE.validate_header(summary_path, read_json(summary_path))
    if (run_directory / "agent.npz").exists():
        read_agent_settings(run_directory, run_config)
    elif curve_path.exists() and not summary_path.exists():  # `train` plots it after saving
        raise InputError(f"{curve_path} is not from this run: move it elsewhere, then resume")
