"""Digests of the files that a run's settings name, so that a change to one is detected."""

import ast
import hashlib
import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from creaturegym.agents.rl_zoo import read_zoo_config
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.agents.specs import FACTORY_PATTERN, parse_spec
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.files import expand_user_path
from creaturegym.rollouts.descriptions import compute_json_digest

MAX_FILES = 10_000  # in one directory that a setting names
_OUTPUT_SETTING = re.compile(
    r"(^|_)(logs?|out|output|save|cache|video|tensorboard)(dir|file)?(_|$)"
)
_PATH_SETTING = re.compile(r"(path|file|dir|directory|folder|data)s?$")
_PATH_CHARACTER = re.compile(r"[./\\:~]")

# The absolute paths that each setting names, by a key such as "settings.teacher".
Dependencies = dict[str, list[Path]]


def find_dependencies(
    settings_by_section: Mapping[str, Mapping[str, Any]], env_id: str, output_directory: Path
) -> Dependencies:
    """Find the existing files and directories that settings name, as paths or as agent specs.

    Args:
        settings_by_section: Validated settings, by their key in the run config.
        env_id: The env whose shipped agents a spec may name.
        output_directory: The run's or the sweep's own directory, which is not a dependency.
    """
    output_directory = output_directory.resolve()
    dependencies: Dependencies = {}
    for section, settings in settings_by_section.items():
        for name, value in settings.items():
            # Only a trainer takes an agent's name. Elsewhere, a word is a choice, like "lean".
            allow_agent_name = section == "settings"
            for text in _iterate_path_texts(name, value, allow_agent_name):
                for path in map(Path.absolute, _resolve_paths(text, env_id)):
                    if not _is_overlapping(path.resolve(), output_directory):
                        dependencies.setdefault(f"{section}.{name}", []).append(path)
    return dependencies


def compute_digests(dependencies: Dependencies) -> dict[str, str]:
    """Hash the content of each setting's files. An unmodified file is read only once."""
    return {
        key: compute_json_digest([_compute_path_digest(key, path) for path in paths])
        for key, paths in dependencies.items()
    }


def verify_digests(dependencies: Dependencies, expected_digests: Mapping[str, str]) -> None:
    """Raise `InputError` if a file has changed since `expected_digests` were computed."""
    for key, digest in compute_digests(dependencies).items():
        if digest != expected_digests[key]:
            paths = ", ".join(map(str, dependencies[key]))
            raise InputError(
                f"{paths}, which {key} names, changed during the run: restore it and pass --resume"
            )


def compute_array_digest(arrays: Mapping[str, Array]) -> str:
    """Hash the names, types, shapes and values of `arrays`."""
    return compute_json_digest(
        {
            name: [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
            for name, array in zip(arrays, map(np.asarray, arrays.values()), strict=True)
        }
    )


def _is_overlapping(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _iterate_path_texts(name: str, value: Any, allow_agent_name: bool) -> Iterator[str | Path]:
    """Yield the values in setting `name` that may name an input. A `Path` is certainly a path."""
    if _OUTPUT_SETTING.search(name):
        return
    if isinstance(value, os.PathLike):
        yield Path(value)
    elif isinstance(value, str) and value:
        if _PATH_CHARACTER.search(value) or _PATH_SETTING.search(name):
            yield Path(value)
        if _PATH_CHARACTER.search(value) or allow_agent_name:
            yield value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _iterate_path_texts(str(key), item, allow_agent_name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_path_texts(name, item, allow_agent_name)


def _resolve_paths(text: str | Path, env_id: str) -> list[Path]:
    """Return the existing paths that a `Path`, or an agent spec, refers to."""
    with suppress(InputError, OSError):  # most text is not a path
        if isinstance(text, Path):
            path = expand_user_path(text)
            if (path / "agent.npz").is_file():  # a run directory
                return [path / "agent.npz"]
            return [path] if path.is_file() or path.is_dir() else []
        spec = parse_spec(text, env_id)
        paths = [*_find_module_source(spec.name), *_split_loader_argument(spec.argument)]
        paths = [path for path in (spec.path, *paths) if path and path.is_file()]
        zoo_configs = [read_zoo_config(path) for path in paths if path.suffix == ".zip"]
        return paths + [config.path for config in zoo_configs if config]
    return []


def _find_module_source(factory: str) -> list[Path]:
    """Return the file of the module in a `module:factory`, unless it is the running script."""
    module_name = factory.partition(":")[0]
    package_name = module_name.partition(".")[0]
    if FACTORY_PATTERN.fullmatch(factory) and package_name not in ("__main__", "creaturegym"):
        with suppress(ImportError, ValueError):
            module_spec = importlib.util.find_spec(module_name)
            if module_spec and module_spec.origin:
                return [Path(module_spec.origin)]
    return []


def _split_loader_argument(argument: str) -> list[Path]:
    """List the candidate paths in `a.zip+b.pkl`. A path may contain a plus, or omit ".zip"."""
    parts = argument.split("+")
    texts = ("+".join(parts[start:stop]) for start, stop in combinations(range(len(parts) + 1), 2))
    return [expand_user_path(text + suffix) for text in texts if text for suffix in ("", ".zip")]


def _compute_path_digest(key: str, path: Path) -> Any:
    if not path.is_dir():
        return _compute_file_digest(path)
    files = []
    for directory, directory_names, file_names in path.walk(follow_symlinks=True):
        directory_names[:] = filter(_is_content, directory_names)
        files += [directory / name for name in filter(_is_content, file_names)]
        if len(files) > MAX_FILES:
            raise InputError(
                f"{key} must name a directory of at most {MAX_FILES} files, got {path}"
            )
    return {file.relative_to(path).as_posix(): _compute_file_digest(file) for file in files}


def _is_content(name: str) -> bool:
    """Return whether a directory entry counts towards the digest."""
    return not name.startswith(".") and name != "__pycache__"


def _compute_file_digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    status = path.stat()
    return _hash_file(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=2 * MAX_FILES)
def _hash_file(path: Path, file_version: tuple[int, ...]) -> str:
    """Hash a file, without a saved agent's training record or a module's comments."""
    if path.suffix == ".npz":
        with suppress(InputError):
            header, arrays = AGENT_FILE.read(path)
            weights = compute_array_digest(arrays)
            return compute_json_digest(
                [header["kind"], header["settings"], header.get("spaces"), weights]
            )
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            return compute_json_digest(ast.unparse(ast.parse(path.read_bytes())))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
