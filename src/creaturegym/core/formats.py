"""Versioned file formats: a JSON header, alone or with arrays in an `.npz`."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pydantic

from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.files import atomic_write, to_json_value
from creaturegym.core.settings import get_validator

MAX_ARCHIVE_BYTES = 2**30
_HEADER_KEY = "header"
# The errors that a corrupt archive can raise, and those that a corrupt array in it can.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
_ARRAY_ERRORS = (KeyError, ValueError, TypeError, TokenError, SyntaxError, MemoryError, OSError)


@dataclass(frozen=True)
class FileFormat:
    """A file format whose JSON header holds its name and version.

    Attributes:
        name: The header's `format` value.
        version: The version that is written. Earlier versions are read too, and the caller
            migrates them.
        fields: The type of each required header field.
    """

    name: str
    version: int
    fields: Mapping[str, Any] = field(default_factory=dict)

    def add_version(self, header: Mapping[str, Any]) -> dict[str, Any]:
        """Return `header` with the format's name and version added."""
        return {"format": self.name, "version": self.version, **header}

    def validate_header(self, path: Path, header: Any) -> dict[str, Any]:
        """Return `header`, which was read from `path`. Raise `InputError` if it is invalid."""
        if not isinstance(header, dict) or header.get("format") != self.name:
            raise InputError(f"{path} is not a {self.name} file")
        if header.get("version") not in range(1, self.version + 1):
            raise InputError(
                f"{path} has format version {header.get('version')!r}, and this release reads "
                f"up to version {self.version}: upgrade creaturegym"
            )
        for name, field_type in self.fields.items():
            try:
                get_validator(field_type).validate_python(header.get(name), strict=True)
            except pydantic.ValidationError as error:
                detail = error.errors()[0]
                location = name + "".join(f"[{part!r}]" for part in detail["loc"])
                raise InputError(f"{path} has no valid {location}: {detail['msg']}") from None
        return header

    def write(self, path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Write `header` and `arrays` atomically, as one `.npz`."""
        header_json = json.dumps(to_json_value(self.add_version(header)))
        content = {_HEADER_KEY: np.array(header_json), **arrays}
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **content)

    def read(self, path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the header and the arrays of an `.npz`, without unpickling anything."""
        with path.open("rb") as file:
            try:
                num_bytes = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
                if num_bytes > MAX_ARCHIVE_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_ARCHIVE_BYTES >> 20} MiB")
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    header = json.loads(str(archive[_HEADER_KEY]))
                    arrays = {
                        name: np.asarray(archive[name]) for name in archive if name != _HEADER_KEY
                    }
            except _ZIP_ERRORS + _ARRAY_ERRORS as error:
                raise InputError(f"{path} is not a valid {self.name} file: {error}") from None
        return self.validate_header(path, header), arrays


def validate_array(arrays: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    """Return `arrays[name]`. Raise `InputError` unless it has `shape` and is finite as float32."""
    if name not in arrays:
        raise InputError(f"array {name!r} is missing")
    array = np.asarray(arrays[name])
    if array.shape != shape:
        raise InputError(f"array {name!r} has shape {array.shape}, expected {shape}")
    if array.dtype.kind not in "fiu" or not (abs(array) <= np.finfo(np.float32).max).all():
        raise InputError(f"array {name!r} must hold finite numbers")
    return array
