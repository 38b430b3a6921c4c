"""An output directory in which a command replaces only the files that it wrote itself."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path

from creaturegym.core.files import (
    atomic_create,
    check_output_file,
    lock_directory,
    read_json,
    write_json,
)
from creaturegym.core.formats import FileFormat

MANIFEST_NAME = ".creaturegym-outputs.json"
MANIFEST_FILE = FileFormat(
    "creaturegym outputs", version=1, fields={"digests": dict[str, list[str]]}
)


class _OutputDirectory:
    """Tracks the SHA-256 of each file that it writes, in a manifest beside the files."""

    def __init__(
        self, directory: Path, overwrite: bool, untracked_outputs: Collection[str]
    ) -> None:
        self.directory = directory
        self._overwrite = overwrite
        self._manifest_path = directory / MANIFEST_NAME
        self._digests: dict[str, list[str]]
        if self._manifest_path.exists():
            manifest = MANIFEST_FILE.validate_header(
                self._manifest_path, read_json(self._manifest_path)
            )
            self._digests = manifest["digests"]
        else:
            paths = [directory / name for name in untracked_outputs]
            self._digests = {path.name: [_hash_file(path)] for path in paths if path.is_file()}

    def check_files(self, names: Collection[str]) -> None:
        """Raise `InputError` if one of `names` exists and may not be replaced."""
        for name in names:
            path = self.directory / name
            check_output_file(path, self._overwrite or bool(self._find_tracked_digests(path)))

    @contextmanager
    def write_file(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path that atomically becomes `path`, and track its digest."""
        tracked_digests = self._find_tracked_digests(path)
        with atomic_create(path, self._overwrite or bool(tracked_digests)) as temporary_path:
            yield temporary_path
            self.check_files([path.name])
            # Store both digests first, so that either version is recognised after a crash.
            self._digests[path.name] = [*tracked_digests, _hash_file(temporary_path)]
            write_json(self._manifest_path, MANIFEST_FILE.add_version({"digests": self._digests}))

    def _find_tracked_digests(self, path: Path) -> list[str]:
        """Return the digest of `path` if the manifest lists it, or else an empty list."""
        if path.name not in self._digests or not path.is_file():
            return []
        digest = _hash_file(path)
        return [digest] if digest in self._digests[path.name] else []


_claimed_directory: ContextVar[_OutputDirectory | None] = ContextVar("claimed", default=None)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def claim_output_directory(
    directory: Path,
    names: Collection[str],
    overwrite: bool,
    untracked_outputs: Collection[str] = (),
) -> Iterator[None]:
    """Lock `directory`, and make `write_output` replace only unmodified earlier outputs in it.

    Args:
        directory: The output directory, which is created if it is missing.
        names: The files that will be written. They are checked before any work is done.
        overwrite: Whether to replace any file.
        untracked_outputs: The files that count as earlier outputs if there is no manifest.
    """
    # Checked before the lock too, so that an error leaves no lock file.
    _OutputDirectory(directory, overwrite, untracked_outputs).check_files(names)
    with lock_directory(directory):
        token = _claimed_directory.set(_OutputDirectory(directory, overwrite, untracked_outputs))
        try:
            yield
        finally:
            _claimed_directory.reset(token)


def write_output(path: Path, overwrite: bool = True) -> AbstractContextManager[Path]:
    """Write `path` as `atomic_create` does.

    Inside `claim_output_directory`, the claim's `overwrite` takes precedence.
    """
    claimed_directory = _claimed_directory.get()
    if claimed_directory and path.parent == claimed_directory.directory:
        return claimed_directory.write_file(path)
    return atomic_create(path, overwrite)
