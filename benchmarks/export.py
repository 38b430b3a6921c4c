"""Export of a recording as a netCDF file, a CSV table or a Minari dataset."""

import errno
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from creaturegym.benchmarks.compat import write_minari_episodes, write_netcdf
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.files import (
    check_output_file,
    create_parent_directories,
    make_exists_error,
    raise_if_exists,
)
from creaturegym.core.formatting import create_progress_bar
from creaturegym.core.memory import require_memory
from creaturegym.core.settings import to_builtin
from creaturegym.envs.registry import get_task
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.recorder import ActionConverter
from creaturegym.rollouts.trajectories import EPISODE_STEP_AXES, Trajectories

SUFFIXES = ".nc", ".csv"
_MINARI_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_CSV_ATTRIBUTES = "agent_spec", "agent_digest", "trained_with"
_MINARI_ARRAY_COUNT = 5  # per episode, excluding its infos
_HDF5_BYTES_PER_ARRAY = 4096  # its header and chunk index


def check_export_path(path: Path, overwrite: bool) -> None:
    """Raise before a long recording starts if `path` could not be written after it."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"out must end in {' or '.join(SUFFIXES)}, got {str(path)!r}")
    check_output_file(path, overwrite)


def write_dataset(dataset: Any, path: Path) -> None:
    """Save an `xarray.Dataset` from `record` as netCDF or CSV, by the suffix of `path`."""
    if path.suffix.lower() == ".nc":
        write_netcdf(dataset, path)
    else:
        _write_csv(dataset, path)


def _write_csv(dataset: Any, path: Path) -> None:
    """Write one row per step. Per-episode values are repeated in each of the episode's rows."""
    import pandas

    names = [name for name in ("episode", "seed", "step", "time") if name in dataset.coords]
    names += [name for name in dataset.data_vars if name != "final_observation"]
    headers = [_escape_formula(text) for name in names for text in _iterate_headers(dataset[name])]
    attributes = {name: _escape_formula(dataset.attrs[name]) for name in _CSV_ATTRIBUTES}
    headers.extend(attributes)
    with path.open("w", newline="", encoding="utf-8") as file:
        lengths = create_progress_bar(dataset["length"].values, unit="episode")
        for episode_index, length in enumerate(lengths):
            episode = dataset.isel(episode=episode_index, step=slice(length))
            blocks = [pandas.DataFrame(_flatten_variable(episode[name], length)) for name in names]
            table = pandas.concat(blocks, axis=1).assign(**attributes)
            table.to_csv(file, header=headers if episode_index == 0 else False, index=False)


def _iterate_headers(variable: Any) -> Iterator[str]:
    """Yield a header such as "action.turn (rad/s)" for each CSV column of an `xarray.DataArray`."""
    axes = [axis for axis in variable.dims if axis not in EPISODE_STEP_AXES]
    for indices in product(*(range(variable.sizes[axis]) for axis in axes)):
        labels = [variable.name]
        units = []
        for axis, index in zip(axes, indices, strict=True):
            labels.append(str(variable[axis].values[index]))
            if f"{axis}_unit" in variable.coords:
                units.append(variable[f"{axis}_unit"].values[index])
        header = ".".join(labels)
        unit = units[0] if units else variable.attrs.get("units")
        yield f"{header} ({unit})" if unit else header


def _flatten_variable(variable: Any, length: int) -> Array:
    """Return one episode's `xarray.DataArray` as CSV cells, of shape (length, num_columns)."""
    values = variable.values if "step" in variable.dims else np.full(length, variable.values)
    cells: Array = values.reshape(length, -1)
    if cells.dtype == object:
        cells = np.vectorize(_escape_formula, [object])(cells)
    return cells


def _escape_formula(text: str) -> str:
    """Prefix a quote to text that a spreadsheet would execute as a formula."""
    return "'" + text if text.startswith(_FORMULA_PREFIXES) else text


class MinariWriter:
    """Writes a recording as a new Minari dataset.

    Create it before any episode runs. It checks that `dataset_id` is available, that the dataset's
    index fits in memory, and that Minari can recreate `env` from its spec.
    """

    def __init__(self, dataset_id: str, env: Env, episode_count: int, overwrite: bool) -> None:
        require_extra("data", "minari")
        from minari.storage import get_dataset_path

        if not _MINARI_ID.fullmatch(dataset_id):
            raise InputError(
                "minari must be NAME-vN or NAMESPACE/NAME-vN, such as worm/best-v0, "
                f"got {dataset_id!r}"
            )
        self._dataset_id = dataset_id
        self._directory = get_dataset_path(dataset_id)
        self._overwrite = overwrite
        self._check_replaceable()
        array_count = _MINARI_ARRAY_COUNT + len(get_task(env.unwrapped.spec).info)
        index_bytes = episode_count * array_count * _HDF5_BYTES_PER_ARRAY
        require_memory(index_bytes, "this Minari dataset", "record fewer episodes")
        self._observation_space = env.observation_space
        self._action_space = env.action_space
        self._converter = ActionConverter(env)
        try:
            if env.spec is None:
                raise ValueError("env.spec is None")
            spec_json = replace(env.spec, kwargs=to_builtin(env.spec.kwargs)).to_json()
            self._spec = EnvSpec.from_json(spec_json)
            gym.make(self._spec).close()
        except (TypeError, ValueError) as error:
            raise InputError(f"Minari cannot recreate env from its spec: {error}") from error

    def _check_replaceable(self) -> None:
        """Raise unless the directory is absent, or is a dataset that may be overwritten."""
        metadata_path = self._directory / "data" / "metadata.json"
        if not self._overwrite:
            raise_if_exists(self._directory)
        elif self._directory.exists() and not metadata_path.is_file():
            raise InputError(f"{self._directory} is not a Minari dataset: choose another id")

    def _get_applied_actions(self, trajectories: Trajectories, episode_index: int) -> Array:
        """Return an episode's actions (length, ...), clipped and cast to the action space."""
        length = trajectories["length"][episode_index]
        return self._converter.convert(trajectories["action"][episode_index, :length])

    def _replay_actions(
        self, trajectories: Trajectories, episode_index: int, actions: Iterable[Any]
    ) -> dict[str, Any]:
        """Return the recreated env's observations, including the reset's, and its rewards."""
        with gym.make(self._spec) as env:
            first_observation, _ = env.reset(seed=_get_seed(trajectories, episode_index))
            step_results = [env.step(action) for action in actions]
        observations = [first_observation, *(observation for observation, *_ in step_results)]
        rewards = [reward for _, reward, *_ in step_results]
        return {"observation": observations, "reward": rewards}

    def check_replay(self, trajectories: Trajectories) -> None:
        """Raise `InputError` unless the recreated env reproduces the first episode.

        The spec omits any change that was made to the env after its creation.
        """
        length = trajectories["length"][0]
        actions = self._get_applied_actions(trajectories, 0)
        for name, values in self._replay_actions(trajectories, 0, actions).items():
            if not np.array_equal(values[:length], trajectories[name][0, :length], equal_nan=True):
                raise InputError(
                    f"the env that Minari would recreate returns a different {name} for the same "
                    "actions: pass every change to the env as an argument of gym.make"
                )
        self._check_clipping(trajectories)

    def _check_clipping(self, trajectories: Trajectories) -> None:
        """Raise `InputError` if clipping changes the effect of the most out-of-bounds action."""
        actions = trajectories["action"]
        excess = np.abs(np.subtract(actions, self._converter.clip(actions), dtype=np.float32))
        is_padding = np.arange(actions.shape[1]) >= trajectories["length"][:, None]
        excess[is_padding] = 0
        if not excess.any():
            return
        episode_index, step = map(int, np.unravel_index(excess.argmax(), excess.shape)[:2])
        raw_action = actions[episode_index, step]
        applied_actions = self._get_applied_actions(trajectories, episode_index)[: step + 1]
        unclipped_actions = [*applied_actions[:-1], raw_action]
        clipped = self._replay_actions(trajectories, episode_index, applied_actions)
        unclipped = self._replay_actions(trajectories, episode_index, unclipped_actions)
        for name in clipped:
            if not np.allclose(
                clipped[name][-1], unclipped[name][-1], rtol=1e-4, atol=1e-6, equal_nan=True
            ):
                raise InputError(
                    f"a Minari dataset's actions must be in {self._action_space}, but the agent "
                    f"returned {raw_action.tolist()} and the env does not clip it: "
                    "wrap the env in ClipAction"
                )

    def write(self, trajectories: Trajectories, attributes: Mapping[str, Any]) -> None:
        """Write the dataset atomically, with the recording's `attributes` in its metadata."""
        try:
            with (
                create_parent_directories(self._directory),
                # Minari skips hidden directories, so it never lists a partly written dataset.
                TemporaryDirectory(prefix=".", dir=self._directory.parent) as temporary_directory,
            ):
                staging_directory = Path(temporary_directory, "dataset")
                staging_directory.mkdir()
                self._write_storage(staging_directory / "data", trajectories, attributes)
                self._create_namespace()
                self._commit_directory(staging_directory)
        except OSError as error:  # name the dataset, not its temporary directory
            raise OSError(f"cannot write {self._directory}: {error.strerror or error}") from error

    def _write_storage(
        self, directory: Path, trajectories: Trajectories, attributes: Mapping[str, Any]
    ) -> None:
        import minari
        from minari.dataset.minari_storage import MinariStorage

        storage = MinariStorage.new(
            directory, self._observation_space, self._action_space, self._spec, jpeg_encoding=False
        )
        episodes = (
            _build_episode_buffer(
                trajectories, index, self._get_applied_actions(trajectories, index)
            )
            for index in create_progress_bar(range(len(trajectories["length"])), unit="episode")
        )
        write_minari_episodes(storage, episodes)
        # No "requirements": Minari would advise `pip install creaturegym`, a name that we do not
        # own on any index.
        storage.update_metadata(
            {
                "dataset_id": self._dataset_id,
                "dataset_size": storage.get_size(),
                "minari_version": minari.__version__,
                "algorithm_name": attributes["agent"],
                "description": f"Recorded with creaturegym {version('creaturegym')}.",
                **attributes,
            }
        )

    def _create_namespace(self) -> None:
        from minari.namespace import create_namespace

        if namespace := self._dataset_id.rpartition("/")[0]:
            with suppress(ValueError):  # the namespace exists
                create_namespace(namespace)

    def _commit_directory(self, directory: Path) -> None:
        """Rename `directory` to the dataset's path. A replaced dataset is moved beside it."""
        self._check_replaceable()
        replaced_directory = directory.with_name("replaced")
        try:
            if self._overwrite:
                with suppress(FileNotFoundError):
                    self._directory.rename(replaced_directory)
            directory.rename(self._directory)  # fails if another process has just created it
        except BaseException as error:
            with suppress(OSError):
                replaced_directory.rename(self._directory)
            if isinstance(error, OSError) and error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise make_exists_error(self._directory) from None
            raise


def _get_seed(trajectories: Trajectories, episode_index: int) -> int:
    return int(trajectories.labels["seed"].values[episode_index])


def _build_episode_buffer(trajectories: Trajectories, episode_index: int, actions: Array) -> Any:
    """Build Minari's `EpisodeBuffer`, with an observation and info for the reset and each step."""
    from minari.data_collector import EpisodeBuffer

    length = trajectories["length"][episode_index]
    terminated = trajectories["terminated"][episode_index]
    is_last_step = np.arange(length) == length - 1
    infos = {}
    for name, reset_values in trajectories.reset_infos.items():
        step_values = trajectories[name][episode_index, :length]
        is_numeric = step_values.dtype != object and reset_values.dtype != object
        if is_numeric and reset_values.shape[1:] == step_values.shape[1:]:
            values = np.concatenate([reset_values[episode_index, None], step_values])
            infos[name.removeprefix("info_")] = values
    observations = trajectories["observation"][episode_index, :length]
    final_observation = trajectories["final_observation"][episode_index, None]
    return EpisodeBuffer(
        seed=_get_seed(trajectories, episode_index),
        observations=np.concatenate([observations, final_observation]),
        actions=actions,
        rewards=trajectories["reward"][episode_index, :length],
        terminations=is_last_step & terminated,
        truncations=is_last_step & ~terminated,
        infos=infos or None,
    )
