"""`Run`, through which a trainer gets seeds, logs metrics and writes checkpoints."""

import csv
import io
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from pydantic import NonNegativeInt

from creaturegym.core.errors import InputError
from creaturegym.core.files import atomic_write, flush_to_disk, to_json_value
from creaturegym.core.formats import FileFormat
from creaturegym.core.formatting import create_progress_bar
from creaturegym.core.seeding import create_trainer_rng, derive_training_seed

CHECKPOINT_FILE = FileFormat(
    "creaturegym checkpoint",
    version=2,
    fields={
        "state": dict,
        "table_sizes": dict[str, NonNegativeInt],
        "cpu_seconds": float,
        # Version 1 lacks these.
        "table_widths": dict[str, NonNegativeInt] | None,
        "numpy_scalars": list[str] | None,
        "checksums": dict[str, int] | None,
    },
)


class Run:
    """A trainer's interface to its run directory, which is rolled back to its last checkpoint.

    Args:
        folder: The run directory.
        seed: The run's seed, from which all episode seeds and generators are derived.
        verify_inputs: Called before each checkpoint, to raise if an input file has changed.

    Attributes:
        restored: The state that was passed to the last `checkpoint`. Empty in a new run.
        summary: JSON values that the trainer sets, and that `train` prints and saves.
        is_checkpoint_verified: False while the last checkpoint is one without checksums.
    """

    progress = staticmethod(create_progress_bar)

    def __init__(
        self, folder: Path, seed: int, verify_inputs: Callable[[], None] = lambda: None
    ) -> None:
        self.folder = folder
        self.seed = seed
        self.restored: dict[str, Any] = {}
        self.summary: dict[str, Any] = {}
        self.checkpoint_path = folder / "checkpoint.npz"
        self.is_checkpoint_verified = True
        self._verify_inputs = verify_inputs
        self._table_sizes: dict[str, int] = {}  # in bytes
        self._table_columns: dict[str, list[str]] = {}
        self._cpu_seconds_offset = -_measure_cpu_seconds()
        if self.checkpoint_path.exists():
            self._restore_checkpoint()

    @property
    def cpu_seconds(self) -> float:
        """The local CPU time that this run has used, summed over resumes."""
        return self._cpu_seconds_offset + _measure_cpu_seconds()

    def episode_seed(self, index: int) -> int:
        """Return the seed of training episode `index`, which no evaluation uses."""
        return derive_training_seed(self.seed, index)

    def random(self, *keys: int) -> np.random.Generator:
        """Return a new generator that depends only on the run's seed and `keys`."""
        return create_trainer_rng(self.seed, *keys)

    def log(self, row: Mapping[str, float], table: str = "metrics") -> None:
        """Append `row` to `<table>.csv`.

        A missing key leaves its cell empty, and a new key adds a column. The learning curve plots
        the table "metrics" against its first column.
        """
        path = self.folder / f"{table}.csv"
        cells = {str(key): row[key] for key in row}
        columns = self._table_columns.setdefault(table, [])
        is_new_table = not columns
        new_columns = [name for name in cells if name not in columns]
        if new_columns and not is_new_table:
            with atomic_write(path) as temporary_path:
                temporary_path.write_bytes(_read_resized_table(path, new_columns=new_columns))
        columns.extend(new_columns)
        with path.open("w" if is_new_table else "a", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns)
            if is_new_table:
                writer.writeheader()
            writer.writerow(cells)
            self._table_sizes[table] = file.tell()

    def checkpoint(self, **state: Any) -> None:
        """Atomically store arrays, NumPy scalars and JSON values, as a resumed run's `restored`."""
        self._verify_inputs()
        scalar_names = [name for name, value in state.items() if isinstance(value, np.generic)]
        arrays = {
            name: np.asarray(value)
            for name, value in state.items()
            if isinstance(value, np.ndarray | np.generic)
        }
        json_values = to_json_value({name: state[name] for name in state if name not in arrays})
        stored_values = json_values | arrays
        header = {
            "state": json_values,
            "table_sizes": self._table_sizes,
            "cpu_seconds": self.cpu_seconds,
            "table_widths": {table: len(columns) for table, columns in self._table_columns.items()},
            "numpy_scalars": scalar_names,
            "checksums": {name: _compute_checksum(value) for name, value in stored_values.items()},
        }
        # Flush the tables first, or a power failure could lose rows that the checkpoint counts.
        for table in self._table_sizes:
            flush_to_disk(self.folder / f"{table}.csv")
        CHECKPOINT_FILE.write(self.checkpoint_path, header, arrays)
        self.is_checkpoint_verified = True

    def _restore_checkpoint(self) -> None:
        header, arrays = CHECKPOINT_FILE.read(self.checkpoint_path)
        self.restored = _CheckpointState(self.checkpoint_path, header["state"] | arrays)

        checksums = header.get("checksums")
        self.is_checkpoint_verified = checksums is not None
        for name, expected_checksum in (checksums or {}).items():
            if _compute_checksum(self.restored[name]) != expected_checksum:
                raise InputError(
                    f"{self.checkpoint_path} is damaged: {name!r} does not match its checksum"
                )
        for name in arrays.keys() & (header.get("numpy_scalars") or ()):
            self.restored[name] = arrays[name][()]

        self._cpu_seconds_offset += header["cpu_seconds"]
        self._table_sizes = header["table_sizes"]
        column_counts = header.get("table_widths") or {}
        for table in self._table_sizes:
            self._restore_table(table, column_counts.get(table))

    def _restore_table(self, table: str, column_count: int | None) -> None:
        """Drop the rows and columns that were added after the checkpoint, to be logged again."""
        path = self.folder / Path(f"{table}.csv").name
        expected_size = self._table_sizes[table]
        content = b""
        if path.is_file() and path.stat().st_size >= expected_size:
            content = _read_resized_table(path, column_count)[:expected_size]
        if len(content) < expected_size:
            raise InputError(
                f"{path} has lost rows since the checkpoint, so the run cannot resume: "
                f"expected at least {expected_size} bytes"
            )
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(content)
        reader = csv.reader(io.StringIO(content.decode(errors="replace")))
        self._table_columns[table] = next(reader, [])


class _CheckpointState(dict[str, Any]):
    """A restored state, in which a missing key raises an `InputError` that names the file."""

    def __init__(self, path: Path, state: Mapping[str, Any]) -> None:
        super().__init__(state)
        self._path = path

    def __missing__(self, name: str) -> Any:
        raise InputError(f"{self._path} has no {name!r}: it is damaged, or from another trainer")


def _measure_cpu_seconds() -> float:
    """Return the CPU time of this process and its descendants, including those that have exited."""
    current_process = psutil.Process()
    total_seconds = 0.0
    for process in (current_process, *current_process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            # user, system, children_user and children_system
            total_seconds += sum(process.cpu_times()[:4])
    return total_seconds


def _compute_checksum(value: object) -> int:
    if isinstance(value, np.ndarray):
        return zlib.crc32(f"{value.dtype.str}{value.shape}".encode() + value.tobytes())
    return zlib.crc32(json.dumps(value).encode())


def _read_resized_table(
    path: Path, column_count: int | None = None, new_columns: Sequence[str] = ()
) -> bytes:
    """Return a CSV file's first `column_count` columns, followed by empty `new_columns`."""
    output = io.StringIO()
    writer = csv.writer(output)
    empty_cells = [""] * len(new_columns)
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        for row_index, row in enumerate(csv.reader(file)):
            new_cells = new_columns if row_index == 0 else empty_cells
            writer.writerow([*row[:column_count], *new_cells])
    return output.getvalue().encode()
