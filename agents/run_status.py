"""Read a run directory's `run.json`, and check that its `agent.npz` is that run's result."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict

from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.agents.wrapper_state import NormalizerState
from creaturegym.core.errors import InputError
from creaturegym.core.files import read_json
from creaturegym.core.formats import FileFormat


class RunConfig(TypedDict):
    """What a run trains, as stored under the key "recipe" of `run.json`."""

    env_id: str
    env_settings: dict[str, Any]
    agent: str
    agent_settings: dict[str, Any]
    trainer: str
    settings: dict[str, Any]
    seed: int
    # These are absent from files of release 0.2.0 or earlier.
    agent_arguments: NotRequired[dict[str, Any]]
    dependencies: NotRequired[dict[str, str]]
    normalizers: NotRequired[list[NormalizerState]]


RUN_FILE = FileFormat("creaturegym run", version=1, fields={"recipe": RunConfig})


def read_run_config(run_directory: Path) -> dict[str, Any]:
    """Return the `RunConfig` in `run_directory`, or an empty dict if no run has started there."""
    path = run_directory / "run.json"
    if not path.exists():
        return {}
    run_config = dict(RUN_FILE.validate_header(path, read_json(path))["recipe"])
    _migrate_run_config(run_config)
    return run_config


def read_agent_settings(run_directory: Path, run_config: dict[str, Any]) -> dict[str, Any]:
    """Return the trainer settings that produced `agent.npz`, which must be from this run."""
    path = run_directory / "agent.npz"
    header, _ = AGENT_FILE.read(path)
    training = header["training"]
    for name in ("env_id", "agent", "trainer", "seed"):
        if training.get(name) != run_config[name]:
            raise InputError(
                f"{path} is not from this run: its {name} is {training.get(name)!r}, and run.json "
                f"has {run_config[name]!r}. Move it elsewhere, then resume the run"
            )
    return dict(training.get("settings", {}))


def is_agent_current(run_directory: Path) -> bool:
    """Return whether `agent.npz` exists and was trained with the run's current budget."""
    if not (run_directory / "agent.npz").exists():
        return False
    run_config = read_run_config(run_directory)
    if not run_config:
        return False
    settings = read_agent_settings(run_directory, run_config)
    return all(run_config["settings"].get(name, value) == value for name, value in settings.items())


def validate_run_finished(run_directory: Path) -> None:
    """Raise `InputError` if `agent.npz` predates an increase in the run's budget."""
    try:
        is_outdated = bool(read_run_config(run_directory)) and not is_agent_current(run_directory)
    except InputError:  # the user wrote `agent.npz` or `run.json`, so the two are unrelated
        return
    if is_outdated:
        raise InputError(
            f"{run_directory} is not finished: resume it. Its agent.npz was trained with a lower "
            "budget, so to use that agent, copy the file and name the copy"
        )


def _migrate_run_config(run_config: dict[str, Any]) -> None:
    """Add, in place, the settings that a file from an earlier release lacks."""
    if run_config["trainer"] == "ppo":  # release 0.2.0 always saved the last policy
        run_config["settings"].setdefault("validation_episodes", 0)
