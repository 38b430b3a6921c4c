"""Workarounds for other libraries. Each names the library, the version and when it can go."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from creaturegym.core.files import flush_to_disk


def write_netcdf(dataset: Any, path: Path) -> None:
    """Write an `xarray.Dataset` as netCDF, building the file in memory first.

    The HDF5 library in h5py 3.16 crashes the process after a failed write to disk. Once it raises
    `OSError` instead, use `dataset.to_netcdf(path)`.
    """
    _write_buffer(dataset.to_netcdf(engine="h5netcdf"), path)


def write_minari_episodes(storage: Any, episodes: Iterable[Any]) -> None:
    """Write `EpisodeBuffer`s to a new `MinariStorage`, building its HDF5 file in memory first.

    This avoids the same crash as `write_netcdf`. Minari 0.6.0 has no public way to take a file
    object, so the private `_file_path` is replaced by one. Once either library changes, call
    `storage.update_episodes` directly.
    """
    path = storage._file_path
    file = io.BytesIO()
    storage._file_path = file
    storage.update_episodes(episodes)
    _write_buffer(file.getbuffer(), path)
    flush_to_disk(path)


def _write_buffer(buffer: memoryview, path: Path) -> None:
    """Write and release `buffer`. A traceback that kept a view of it would cause `BufferError`."""
    with buffer, path.open("wb") as file:
        file.write(buffer)
