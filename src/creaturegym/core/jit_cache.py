"""A replacement for numba's function cache, in which a corrupt or stale file is a cache miss.

Numba 0.68 does not detect a change to a callee or a constant in another file. So each entry is
keyed by the source of its module and of every creaturegym module that it imports, transitively.
This uses private members of `numba.core.caching`. It can go when numba tracks those dependencies
and verifies its cache files.
"""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

from creaturegym.core.files import append_checksum, read_checksummed

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A regex is much faster than parsing each module at every start-up.
_IMPORT_PATTERN = re.compile(r"(?:from|import) creaturegym([\w.]*)(?: import (\([^)]*\)|.*))?")


@cache
def _scan_module(path: Path, package_directory: Path) -> tuple[bytes, set[Path]]:
    """Return the SHA-256 of a source file, and the package's files that it may import."""
    try:
        source = path.read_bytes()
    except OSError:  # an imported name that is not a module, or a notebook cell
        return b"", set()
    digest = hashlib.sha256(source).digest()
    if path == package_directory / "core/jit.py":
        return digest, set()  # its imports locate the cache, and do not affect compiled code
    imported_paths = set()
    for module, names in _IMPORT_PATTERN.findall(source.decode(errors="replace")):
        module_path = package_directory.joinpath(*module.split("."))
        if module and not module_path.is_dir():
            imported_paths.add(module_path.with_suffix(".py"))
        else:
            for name in re.findall(r"\w+", names):
                imported_paths |= {module_path / f"{name}.py", module_path / name / "__init__.py"}
            imported_paths.add(module_path / "__init__.py")
    return digest, imported_paths


@cache
def compute_source_digest(path: Path, package_directory: Path = _PACKAGE_DIRECTORY) -> str:
    """Hash all the source that can affect a module's kernels.

    Args:
        path: The module's source file.
        package_directory: The directory of the creaturegym package.

    Returns:
        The SHA-256 of that file and of each module of the package that it imports, transitively.
    """
    digests = {}
    pending_paths = {path}
    while pending_paths:
        current_path = pending_paths.pop()
        digests[current_path], imported_paths = _scan_module(current_path, package_directory)
        pending_paths |= imported_paths - digests.keys()
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()


class _ChecksummedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """Appends a checksum to each file, because corrupt machine code would load and then crash."""

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # on a full disk, the next process compiles again
            super().save(key, ((key, self._source_stamp), data))

    def load(self, key: Any) -> Any:
        # A rebuilt index renumbers the files, so a file may hold stale code or another signature.
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == (key, self._source_stamp) else None

    def _load_index(self) -> Any:
        return super()._load_index() if read_checksummed(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if read_checksummed(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        content = io.BytesIO()
        yield content
        with super()._open_for_write(filepath) as file:
            file.write(append_checksum(content.getvalue()))


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Replaces the cache that `enable_caching` would give a compiled function."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _ChecksummedCacheFile
        digest = compute_source_digest(Path(function.__code__.co_filename))
        self._cache_file._source_stamp = self._cache_file._source_stamp, digest
