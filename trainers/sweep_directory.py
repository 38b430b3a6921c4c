"""Read a sweep directory: `sweep.json`, and one directory per recipe with one run per seed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from creaturegym.agents.run_status import is_agent_current, read_run_config
from creaturegym.agents.serialization import prefix_errors
from creaturegym.agents.specs import FACTORY_PATTERN
from creaturegym.core.errors import InputError
from creaturegym.core.files import expand_user_path, read_json
from creaturegym.core.formats import FileFormat
from creaturegym.trainers.migrations import align_run_configs
from creaturegym.trainers.run_config import describe_first_difference, has_initial_seed, remove_seed

SWEEP_FILE = FileFormat(
    "creaturegym sweep",
    version=1,
    fields={
        # The run config before the grid's values are applied, and the grid's keys.
        "shared": dict[str, Any],
        # The number of seeds of each recipe, by its directory name.
        "recipes": dict[Annotated[str, Field(pattern=r"^\w[\w.,=+-]*$")], PositiveInt],
        # The trainer settings that the user gave, as opposed to defaults. Older sweeps lack it.
        "explicit_settings": list[str] | None,
    },
)


def read_sweep(directory: Path) -> dict[str, Any]:
    """Return the content of `sweep.json`, or an empty dict if `directory` has none."""
    path = directory / "sweep.json"
    return SWEEP_FILE.validate_header(path, read_json(path)) if path.is_file() else {}


def get_run_directory(recipe_directory: Path, seed: int) -> Path:
    """Return the directory of a recipe's run with `seed`."""
    return recipe_directory / f"seed-{seed}"


def is_run_finished(run_directory: Path) -> bool:
    """Return whether a run has its summary, which is written last, and an up-to-date agent."""
    return (run_directory / "summary.json").exists() and is_agent_current(run_directory)


def validate_replicate(
    base_config: Mapping[str, Any], seed: int, run_config: Mapping[str, Any]
) -> None:
    """Raise `InputError` unless `run_config` is `base_config`, that of seed 0, but with `seed`."""
    keep_initial_seed = has_initial_seed(base_config)
    actual = remove_seed(run_config, keep_initial_seed) | {"seed": run_config["seed"]}
    expected = remove_seed(base_config, keep_initial_seed) | {"seed": seed}
    actual, expected = align_run_configs(actual, expected)
    if difference := describe_first_difference(actual, expected):
        raise InputError(f"the runs of a recipe may differ only by their seeds, but {difference}")


def split_factory_prefix(spec: str) -> tuple[str, str]:
    """Split an agent spec into its "module:factory@" prefix, which may be empty, and its path."""
    factory, separator, path = spec.partition("@")
    if separator and FACTORY_PATTERN.fullmatch(factory):
        return factory + separator, path
    return "", spec


def list_recipe_runs(spec: str) -> dict[str, tuple[str, ...]]:
    """List the runs of each recipe in a sweep directory or a recipe directory.

    Returns:
        The run specs by recipe spec, or an empty dict if `spec` names neither kind of directory.
        All of them start with `spec` as written, including any "module:factory@" prefix.

    Raises:
        InputError: If a run is unfinished, or differs from the others by more than its seed.
    """
    factory_prefix, path = split_factory_prefix(spec)
    directory = expand_user_path(path)
    if not directory.is_dir():
        return {}
    if stored_sweep := read_sweep(directory):
        seed_counts = {Path(path, name): count for name, count in stored_sweep["recipes"].items()}
    else:
        directory = directory.resolve()
        seed_count = read_sweep(directory.parent).get("recipes", {}).get(directory.name)
        seed_counts = {Path(path): seed_count} if seed_count else {}

    runs_by_recipe = {}
    for recipe_directory, seed_count in seed_counts.items():
        run_directories = [get_run_directory(recipe_directory, seed) for seed in range(seed_count)]
        _validate_finished_runs(run_directories)
        run_specs = tuple(f"{factory_prefix}{run_directory}" for run_directory in run_directories)
        runs_by_recipe[f"{factory_prefix}{recipe_directory}"] = run_specs
    return runs_by_recipe


def _validate_finished_runs(run_directories: Sequence[Path]) -> None:
    """Raise `InputError` unless the runs are finished, and differ only by their seeds."""
    for run_directory in run_directories:
        if not is_run_finished(expand_user_path(run_directory)):
            raise InputError(f"{run_directory} is not finished: run its sweep command again")
    base_config = read_run_config(expand_user_path(run_directories[0]))
    for seed, run_directory in enumerate(run_directories):
        with prefix_errors(run_directory):
            validate_replicate(base_config, seed, read_run_config(expand_user_path(run_directory)))
