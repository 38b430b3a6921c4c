"""Checks that a job fits in memory, before anything is allocated."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from creaturegym.core.errors import InputError

CGROUP_MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller (cgroup v2 names none): the limit's file, and the key of the usage in memory.stat.
CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
NEGLIGIBLE_BYTES = 2**20  # below this, the limits are not read, to save time


def require_memory(
    required_bytes: float, description: str, remedy: str, reserved_bytes: float = 0
) -> None:
    """Raise `InputError` if this process has too little memory free.

    Args:
        required_bytes: The estimated memory use.
        description: The job that needs the memory, as the subject of a sentence.
        remedy: The change that the user can make, such as "lower population".
        reserved_bytes: Further address space that is never touched. Only `ulimit -v` counts it.
    """
    if required_bytes + reserved_bytes < NEGLIGIBLE_BYTES:
        return
    free_bytes = min([psutil.virtual_memory().available, *_iterate_cgroup_free_bytes()])
    for required, available in (
        (required_bytes, free_bytes),
        (required_bytes + reserved_bytes, _get_free_address_space()),
    ):
        if required > available:
            raise InputError(
                f"{description} would need about {required / 1e9:,.1f} GB of memory, "
                f"and {max(available, 0) / 1e9:,.1f} GB is free: {remedy}"
            )


def _iterate_cgroup_free_bytes() -> Iterator[int]:
    """Yield the free bytes under each cgroup limit, which psutil ignores."""
    memberships = CGROUP_MEMBERSHIPS.read_text() if CGROUP_MEMBERSHIPS.exists() else ""
    for line in memberships.splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit_file, usage_key = CGROUP_FILES[controller]
        group = PurePosixPath(name.lstrip("/"))
        for ancestor in group, *group.parents:
            directory = CGROUP_ROOT / controller / ancestor
            with suppress(OSError, ValueError):  # not mounted, or "max"
                limit = int((directory / limit_file).read_text())
                stat_tokens = (directory / "memory.stat").read_text().split()
                yield limit - int(stat_tokens[stat_tokens.index(usage_key) + 1])


def _get_free_address_space() -> float:
    """Return the bytes that are left under `ulimit -v`."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            return float(limit - process.memory_info().vms)
    return float("inf")
