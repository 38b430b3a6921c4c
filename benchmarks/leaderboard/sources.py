"""Digests of the files that an agent reads, so that two agents never share a row or a name."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

import platformdirs

import creaturegym
from creaturegym.benchmarks.object_digest import hash_bytes

Sources = dict[str, str]  # a digest of each file, by its name

_PACKAGE_DIRECTORY = Path(creaturegym.__file__).parent
_EXCLUDED_DIRECTORIES = tuple(
    directory.resolve()
    for directory in (
        _PACKAGE_DIRECTORY,
        *_PACKAGE_DIRECTORY.iterdir(),  # in an editable install, some are symbolic links
        Path(sysconfig.get_path("stdlib")),
        platformdirs.user_cache_path(),
        *map(Path, ("/dev", "/proc", "/sys")),
    )
)
_INSTALL_SUFFIXES = "site-packages", "dist-packages", ".dist-info", ".egg-info", "__pycache__"


@cache
def is_user_file(file: str) -> bool:
    """Return whether `file` is outside Python, installed packages, caches and the system."""
    path = Path(file).resolve()
    is_virtual = file.startswith("<")  # such as "<string>"
    is_installed = any(part.endswith(_INSTALL_SUFFIXES) for part in path.parts)
    is_excluded = any(path.is_relative_to(directory) for directory in _EXCLUDED_DIRECTORIES)
    return not (is_virtual or is_installed or is_excluded)


def find_changed_source(before: Mapping[str, str], after: Mapping[str, str]) -> str | None:
    """Return the first name that both mappings have with different digests, or None."""
    for name, digest in after.items():
        if name in before and before[name] != digest:
            return name
    return None


def is_same_agent(stored: Mapping[str, str], current: Mapping[str, str]) -> bool:
    """Return whether a row's sources still describe the agent.

    Args:
        stored: The sources of the row.
        current: What the agent reads now, in one episode of the row's task in a new process.
    """
    if not current.items() <= stored.items():
        return False
    unread_paths = {name: Path(name) for name in stored.keys() - current.keys()}
    return all(
        path.is_file() and hash_bytes(path.read_bytes()) == stored[name]
        for name, path in unread_paths.items()
    )


def find_user_location(frames: Iterable[tuple[str, int | str | None]]) -> str:
    """Return "file:line" for the first `(file, line)` that is in a user's file, or else ""."""
    for file, line in frames:
        if is_user_file(file):
            return f"{_strip_working_directory(file)}:{line}"
    return ""


def _strip_working_directory(file: str) -> str:
    return file.removeprefix(f"{Path.cwd()}{os.sep}")


class SourceRecorder:
    """Hashes each user file that this process opens for reading: code, weights or anything else.

    It installs an audit hook, which cannot be removed, so create one per process.
    """

    def __init__(self) -> None:
        self.opened_data_files: set[str] = set()  # other than code, since the caller cleared it
        self._digests: Sources = {}
        self._written_files: set[str] = set()
        self._is_enabled = False
        sys.addaudithook(self._handle_audit_event)

    @property
    def sources(self) -> Sources:
        """Each file's digest at its last read, excluding files that the agent writes."""
        names = sorted(self._digests.keys() - self._written_files)
        return {name: self._digests[name] for name in names}

    @contextmanager
    def record_reads(self, enabled: bool = True) -> Iterator[None]:
        """Enable or disable recording within the block."""
        was_enabled = self._is_enabled
        self._is_enabled = enabled
        try:
            yield
        finally:
            self._is_enabled = was_enabled

    def add_module(self, name: str) -> None:
        """Record the agent's module, even if it is installed or its env has already imported it."""
        file = vars(sys.modules[name]).get("__file__") if name in sys.modules else None
        if file and name.partition(".")[0] != "creaturegym" and name not in self._digests:
            self._add_file(name, file)

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self._is_enabled:
            return
        path, _, flags = arguments
        if isinstance(path, int):  # a file descriptor
            return
        file = os.path.normpath(os.fsdecode(path))
        with suppress(ValueError):  # it is not a bytecode cache
            file = source_from_cache(file)
        is_code = file.endswith(".py")
        name = _strip_working_directory(file) if is_code else file
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written_files.add(name)
        elif is_user_file(file):
            self._add_file(name, file)
            if not is_code:
                self.opened_data_files.add(name)

    def _add_file(self, name: str, file: str) -> None:
        # Recording is disabled, because reading the file raises another audit event.
        with self.record_reads(enabled=False), suppress(OSError):
            if Path(file).is_file():
                self._digests[name] = hash_bytes(Path(file).read_bytes())
