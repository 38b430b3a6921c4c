"""Atomic writes, checksums, JSON files and directory locks."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from creaturegym.core.errors import InputError
from creaturegym.core.settings import to_builtin

CACHE_ROOT = platformdirs.user_cache_path("creaturegym")  # holds only files that can be rebuilt
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~` in a path from the user. Raise `InputError` if the path is invalid."""
    if "\0" in os.fspath(path):
        raise InputError(f"a path must not contain a null character, got {os.fspath(path)!r}")
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"{path}: there is no home directory for {Path(path).parts[0]}") from None


def to_json_value(value: Any) -> Any:
    """Convert `value` as a JSON round trip would: NumPy numbers to Python ones, tuples to lists."""
    match value:
        case np.generic() | np.ndarray():
            return to_json_value(value.tolist())
        case None | str() | int() | float():
            return value
        case Mapping():
            return {to_json_value(key): to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(to_json_value, value))
        case os.PathLike():
            return os.fspath(value)
    converted = to_builtin(value)
    if converted is not value:
        return to_json_value(converted)
    raise InputError(f"{value!r:.80} cannot be stored: use numbers, text, lists and dicts")


def append_checksum(content: bytes) -> bytes:
    """Append the SHA-256 of `content`, so that `read_checksummed` can detect corruption."""
    return content + hashlib.sha256(content).digest()


def read_checksummed(path: str | Path) -> bytes | None:
    """Return a file's content without its checksum, or None if it is missing or corrupt."""
    with suppress(OSError):
        data = Path(path).read_bytes()
        content = data[:-_CHECKSUM_BYTES]
        if hashlib.sha256(content).digest() == data[-_CHECKSUM_BYTES:]:
            return content
    return None


def flush_to_disk(path: Path) -> None:
    """Call `fsync` on the file at `path`."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def create_parent_directories(path: Path) -> Iterator[None]:
    """Create the missing parents of `path`. If the block raises, remove those that are empty."""
    missing_directories = list(takewhile(lambda parent: not parent.exists(), path.parents))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for directory in missing_directories:
            with suppress(OSError):
                directory.rmdir()
        raise


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block raises no error."""
    temporary_path = path.parent / f".{uuid.uuid4().hex}{path.suffix}"
    with create_parent_directories(path):
        try:
            yield temporary_path
            flush_to_disk(temporary_path)
            temporary_path.replace(path)
        except OSError as error:
            if error.errno and error.filename in (None, str(temporary_path)):
                # Report the destination, because the temporary name means nothing to the user.
                raise OSError(error.errno, error.strerror, str(path)) from error
            raise
        finally:
            temporary_path.unlink(missing_ok=True)


def make_exists_error(path: Path) -> InputError:
    """Build the error for an output that exists, for both the commands and Python callers."""
    return InputError(
        f"{path} already exists: choose another name, or pass --overwrite "
        "(overwrite=True in Python)"
    )


def raise_if_exists(path: Path) -> None:
    """Raise `InputError` if `path` exists, even as a broken link."""
    if os.path.lexists(path):
        raise make_exists_error(path)


def check_output_file(path: Path, overwrite: bool) -> None:
    """Raise `InputError`, before any work is done, if `atomic_create` would fail."""
    if path.is_dir():
        raise InputError(f"the output {path} must be a file, but it already exists as a directory")
    if not overwrite:
        raise_if_exists(path)
    ancestor = next(parent for parent in path.absolute().parents if parent.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write {path}: {ancestor} is not a writable directory")


@contextmanager
def atomic_create(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path that atomically becomes `path` if the block raises no error.

    Raises:
        InputError: If `overwrite` is false and `path` exists, before or after the block. Of two
            processes that create the same `path`, exactly one succeeds.
    """
    check_output_file(path, overwrite)
    with atomic_write(path) as temporary_path:
        yield temporary_path
        if not overwrite:
            flush_to_disk(temporary_path)  # a full disk must fail before `path` is reserved
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                raise make_exists_error(path) from None


def read_json(path: Path, max_mebibytes: int = 4) -> Any:
    """Parse a JSON file. Raise `InputError` if it is invalid or exceeds the size limit."""
    if path.stat().st_size > max_mebibytes << 20:
        raise InputError(f"{path} is larger than {max_mebibytes} MiB")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 2) -> None:
    """Write `content` atomically, as JSON."""
    write_text(path, json.dumps(content, indent=indent, default=to_json_value) + "\n")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it exclusively. The lock is released if this process dies."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another run is using {directory}") from None
    with lock:
        yield
