"""Parses the board's ring buffer, which holds one record per step."""

import csv
import zlib
from pathlib import Path

import numpy as np

from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.files import atomic_create
from creaturegym.layouts import being0 as slot

RING_RECORDS = 5000
MAGIC = 0xB0
FORMAT_VERSION = 2  # version 1 had zeros in place of `noise`, `candidate` and `wiring`
RECORD_DTYPE = np.dtype(
    [
        ("magic", "u1"),
        ("version", "u1"),
        ("sequence", "<u4"),
        ("milliseconds", "<u4"),  # since the start of the episode
        ("flags", "u1"),  # bit 0: starts an episode; bit 1: follows a pause
        ("percept", "<f4", slot.OBSERVATION_SIZE),
        ("action", "<f4", slot.ACTION_SIZE),
        ("noise", "<f4", slot.ACTION_SIZE),  # the exploration noise of `being0`
        ("candidate", "<u2"),
        ("wiring", "<u2"),
        ("reserved", "V15"),
        ("crc", "<u4"),
    ]
)
RING_BYTES = RING_RECORDS * RECORD_DTYPE.itemsize


def parse_valid_records(ring: bytes) -> Array:
    """Return the records in `ring` that are neither empty nor corrupt, oldest first."""
    records = np.frombuffer(ring, RECORD_DTYPE)
    crcs = np.array([zlib.crc32(record.tobytes()[:-4]) for record in records])
    records = records[(crcs == records["crc"]) & (records["magic"] == MAGIC)]
    unknown_versions = set(records["version"].tolist()) - {1, FORMAT_VERSION}
    if unknown_versions:
        raise InputError(
            f"the records have format version {min(unknown_versions)}, expected 1 or "
            f"{FORMAT_VERSION}: upgrade creaturegym"
        )
    sorted_records: Array = np.sort(records, order="sequence")
    return sorted_records


def split_episodes(records: Array) -> list[Array]:
    """Split `records` by episode, oldest first. Any episode may have lost its first records."""
    if len(records) == 0:
        return []
    timestamps = records["milliseconds"].astype(np.int64)
    return np.split(records, np.flatnonzero(np.diff(timestamps) <= 0) + 1)


def write_csv(records: Array, path: Path, overwrite: bool = False) -> None:
    """Write one row per record, atomically."""
    with (
        atomic_create(path, overwrite) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(
            ["sequence", "milliseconds", "starts_life", *slot.OBSERVATION_NAMES, "turn", "forward"]
        )
        for record in records:
            values = *record["percept"], *record["action"]
            writer.writerow(
                [record["sequence"], record["milliseconds"], record["flags"] & 1, *values]
            )
