"""Reads a connectome from the three files in which FlyWire's whole brain is published."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from os import PathLike
from pathlib import Path

import numpy as np

from creaturegym.agents.fly.brain.annotations import parse_ids, read_labels
from creaturegym.agents.fly.brain.connections import read_connections
from creaturegym.agents.fly.brain.connectome import (
    Connectome,
    Int64Array,
    Wiring,
    validate_unique_ids,
)
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.files import CACHE_ROOT, atomic_write, expand_user_path

CONNECTIONS_FILE = "Connectivity_783.parquet"
NEURONS_FILE = "Completeness_783.csv"
ANNOTATIONS_FILE = "Supplemental_file1_neuron_annotations.tsv"
FILE_NAMES = CONNECTIONS_FILE, NEURONS_FILE, ANNOTATIONS_FILE
WIRING_CACHE_DIRECTORY = CACHE_ROOT / "wiring-2"  # the number is the version of its files' layout


def read_connectome(folder: str | PathLike[str]) -> Connectome:
    """Read a connectome in FlyWire's layout. This never downloads anything.

    The files are joined by neuron id, so their rows may be in any order. The sorted connections
    are stored in the cache directory, and every process memory-maps that one file.

    Args:
        folder: Holds Connectivity_783.parquet, Completeness_783.csv and
            Supplemental_file1_neuron_annotations.tsv.

    Returns:
        The connectome. Where a neuron has no `cell_type`, its `hemibrain_type` is used.
    """
    require_extra("brain", "pyarrow")
    directory = expand_user_path(folder).resolve()
    for name in FILE_NAMES:
        if not (directory / name).is_file():
            raise InputError(
                f"{directory} has no {name}: expected a directory with {', '.join(FILE_NAMES)}"
            )
    stats = [(directory / name).stat() for name in FILE_NAMES]
    # `cp -p` and `rsync -t` preserve `st_mtime_ns`, but no tool can preserve `st_ctime_ns`.
    versions = tuple((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats)
    return _read_directory(directory, versions)


@lru_cache(maxsize=1)  # a worker unpickles the same connectome for each task
def _read_directory(directory: Path, versions: tuple[tuple[int, int, int], ...]) -> Connectome:
    """Read the three files. `versions` only keys the cache, so that an edited file is reread."""
    digests = tuple(_hash_file(directory / name) for name in FILE_NAMES)
    with _report_file_errors(directory / NEURONS_FILE):
        ids = _read_ids(directory / NEURONS_FILE)
    with _report_file_errors(directory / ANNOTATIONS_FILE):
        cell_types, sides = read_labels(directory / ANNOTATIONS_FILE, ids)
    with _report_file_errors(directory / CONNECTIONS_FILE):
        cache_path = WIRING_CACHE_DIRECTORY / f"{digests[0]}-{digests[1]}.bin"
        order, wiring = _load_wiring(directory / CONNECTIONS_FILE, ids, cache_path)
    reduce_value = (_read_unchanged, (directory, digests))
    return Connectome(ids[order], cell_types[order], sides[order], wiring, reduce_value)


def _read_unchanged(directory: Path, digests: tuple[str, ...]) -> Connectome:
    """Unpickle a connectome, whose pickle holds only its directory and its files' digests."""
    connectome = read_connectome(directory)
    if connectome.reduce_value != (_read_unchanged, (directory, digests)):
        raise InputError(f"the files in {directory} changed after this connectome was read")
    return connectome


def _hash_file(path: Path) -> str:
    with _report_file_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def _report_file_errors(path: Path) -> Iterator[None]:
    """Convert a parsing or I/O error to a one-line `InputError` that names `path`."""
    import pyarrow

    try:
        yield
    except (ValueError, OSError, pyarrow.ArrowException) as error:
        reason = "".join(c if c.isprintable() else " " for c in str(error)[:300]).strip(" .")
        raise InputError(f"{path}: {reason}. Repair the file, or get a new copy") from None


def _read_ids(path: Path) -> Int64Array:
    """Read the neuron ids from the first column of a CSV file."""
    from pyarrow import compute, csv

    # The first column has no name. It is read as text, so that no id is ever taken for a float.
    read_options = csv.ReadOptions(autogenerate_column_names=True)
    convert_options = csv.ConvertOptions(column_types={"f0": "string"}, include_columns=["f0"])
    table = csv.read_csv(path, read_options, convert_options=convert_options)
    cells = compute.utf8_trim_whitespace(table["f0"])
    header = cells[0].as_py()
    if header.isdecimal() and header != "0":  # "0" is pandas' default column name
        raise InputError(f"the first line must be a header, got the id {header}")
    if len(cells) == 1:
        raise InputError("there are no neurons after the header")
    return validate_unique_ids(parse_ids(cells[1:], "the first column"))


def _load_wiring(path: Path, ids: Int64Array, cache_path: Path) -> tuple[Array, Wiring]:
    """Return `(order, wiring)` as `read_connections` does, through the file `cache_path`."""
    if cached := _map_cached_wiring(cache_path, len(ids)):
        return cached
    order, wiring = read_connections(path, ids)
    # If the cache is not writable, the wiring stays in memory.
    with suppress(OSError), atomic_write(cache_path) as temporary_path:
        words = np.concatenate([np.zeros(1, np.int32), order, *wiring])
        words[0] = _compute_checksum(words[1:])
        temporary_path.write_bytes(words.data)
    return _map_cached_wiring(cache_path, len(ids)) or (order, wiring)


def _compute_checksum(words: Array) -> int:
    return zlib.crc32(words.data) >> 1


def _map_cached_wiring(cache_path: Path, num_neurons: int) -> tuple[Array, Wiring] | None:
    """Memory-map a cached `(order, wiring)`, or return None if the file is missing or corrupt.

    The checksum is essential, since the kernels do not check the bounds of its rows.
    """
    with suppress(OSError, ValueError):
        words = np.asarray(np.memmap(cache_path, np.int32, "r"))
        if words.size > num_neurons and words[0] == _compute_checksum(words[1:]):
            order, starts, connections = np.split(words[1:], [num_neurons, 2 * num_neurons + 1])
            return order, Wiring(starts, *np.split(connections, 2))
    return None
