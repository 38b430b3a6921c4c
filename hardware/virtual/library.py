"""Compiles the firmware's core for the host, and declares `being0.h` to ctypes."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence

from creaturegym.core.files import CACHE_ROOT, append_checksum, atomic_write, read_checksummed
from creaturegym.hardware.errors import BoardError
from creaturegym.hardware.project import CORE_DIRECTORY

COMPILER_FLAGS = ("-std=c99", "-O3", "-ffreestanding", "-ffp-contract=off")


class Bearing(ctypes.Structure):
    """`b0_bearing`."""

    _fields_ = (("sin", ctypes.c_float), ("cos", ctypes.c_float))


class Readings(ctypes.Structure):
    """`b0_readings`."""

    _fields_ = (
        ("panel_millivolts", ctypes.c_uint16 * 2),
        ("battery_bus", ctypes.c_uint16),
        ("battery_shunt", ctypes.c_int16),
        ("bearing", Bearing),
        ("bearing_age_millis", ctypes.c_uint16),
        ("valid", ctypes.c_uint8),
    )


# In the order of the fields of `b0_port`.
CALLBACK_TYPES = {
    "allocate": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32),
    "get_micros": ctypes.CFUNCTYPE(ctypes.c_uint64),
    "send": ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32),
    "read_sensors": ctypes.CFUNCTYPE(None, ctypes.POINTER(Readings)),
    "set_motors": ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint16)),
    "read_storage": ctypes.CFUNCTYPE(
        ctypes.c_bool, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32
    ),
    "write_ring": ctypes.CFUNCTYPE(
        ctypes.c_bool, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32
    ),
    "reopen_ring": ctypes.CFUNCTYPE(ctypes.c_bool),
    "load_slot": ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32),
    "store_slot": ctypes.CFUNCTYPE(
        ctypes.c_bool, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32
    ),
    "reset_simulation": ctypes.CFUNCTYPE(
        ctypes.c_bool, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint32
    ),
    "get_snapshot": ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32),
    "step_simulation": ctypes.CFUNCTYPE(None),
}


class CPort(ctypes.Structure):
    """`b0_port`."""

    _fields_ = (
        *CALLBACK_TYPES.items(),
        ("mac", ctypes.c_uint8 * 6),
        ("reset_reason", ctypes.c_uint8),
        ("uses_psram", ctypes.c_uint8),
        ("camera_id", ctypes.c_uint16),
    )


# The return type and the argument types of each function.
_SIGNATURES = {
    "b0_boot": (ctypes.c_void_p, [ctypes.POINTER(CPort)]),
    "b0_receive": (None, [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint32]),
    "b0_poll": (ctypes.c_bool, [ctypes.c_void_p]),
    "b0_check_motor_timeout": (None, [ctypes.c_void_p]),
    "b0_start_standalone": (ctypes.c_bool, [ctypes.c_void_p, ctypes.c_uint64]),
    "b0_find_lamp": (Bearing, [ctypes.c_char_p, ctypes.c_uint32, ctypes.c_uint32]),
}


def load_core(extra_flags: Sequence[str] = ()) -> ctypes.CDLL:
    """Load the core, compiling it with `$CC` or `cc` once for each version of the sources.

    The cached library ends with its SHA-256, which the loader ignores. It is verified before
    loading, and rebuilt on a mismatch, because `dlopen` of a corrupt file can raise SIGBUS.
    """
    command = [
        *shlex.split(os.environ.get("CC", "cc")),
        *COMPILER_FLAGS,
        *extra_flags,
        "-shared",
        "-fPIC",
    ]
    sources = b"".join(path.read_bytes() for path in sorted(CORE_DIRECTORY.rglob("*.[ch]")))
    digest = hashlib.sha256(sources + repr((command, platform.machine())).encode()).hexdigest()
    path = CACHE_ROOT / f"being0-{digest[:16]}.so"
    if read_checksummed(path) is None:
        with atomic_write(path) as temporary_path:
            arguments = [
                f"-I{CORE_DIRECTORY / 'include'}",
                *map(str, CORE_DIRECTORY.glob("*.c")),
                "-o",
                str(temporary_path),
            ]
            try:
                subprocess.run([*command, *arguments], check=True, capture_output=True, text=True)
            except (OSError, subprocess.CalledProcessError) as error:
                reason = getattr(error, "stderr", error)
                raise BoardError(
                    f"the virtual board needs a working C compiler: {reason}"
                ) from error
            temporary_path.write_bytes(append_checksum(temporary_path.read_bytes()))
    core = ctypes.CDLL(str(path))
    for name, (return_type, argument_types) in _SIGNATURES.items():
        function = getattr(core, name)
        function.restype = return_type
        function.argtypes = argument_types
    return core
