"""The virtual board: a Python implementation of the firmware's port layer, `b0_port`."""

import ctypes
import hashlib
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.files import CACHE_ROOT, atomic_create
from creaturegym.envs.being0.config import DT
from creaturegym.hardware.protocol import SUPPORTED_CAMERA_ID, ResetReason
from creaturegym.hardware.records import RING_BYTES, parse_valid_records
from creaturegym.hardware.snapshots import take_snapshot
from creaturegym.hardware.virtual.body import SimulatedBody
from creaturegym.hardware.virtual.faults import Faults
from creaturegym.hardware.virtual.library import CALLBACK_TYPES, CPort, load_core

STORAGE_BYTES = RING_BYTES + 2 * 8192
# The two policy slots follow the ring. The calibration's slot is in the gap between them.
SLOT_OFFSETS = RING_BYTES, RING_BYTES + 8192, RING_BYTES + 8064
SLOT_MAGICS = b"BE0P", b"BE0C"
TIMER_INTERVAL = 0.01  # s
STALL_DURATION = 5.0  # s
CAMERA_IDS = {
    "ov2640": SUPPORTED_CAMERA_ID,
    "no-frames": SUPPORTED_CAMERA_ID,
    "ov3660": 0x3660,
    "absent": 0,
}
_WEIGHTS_STORAGE_ID = 0  # B0_WEIGHTS


@contextmanager
def open_storage(path: Path, overwrite: bool = False) -> Iterator[Array]:
    """Lock and memory-map the file that emulates the SD card and NVS.

    Args:
        path: An existing storage file, or where to create an empty one.
        overwrite: Whether to replace any file at `path` with empty storage.

    Raises:
        InputError: If `path` is another kind of file, or another virtual board is using it.
    """
    path_digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    lock = filelock.FileLock(CACHE_ROOT / f"storage-{path_digest[:16]}.lock", blocking=False)
    try:
        held_lock = lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another virtual board is using --storage {path}") from None
    with held_lock:
        if overwrite or not path.exists():
            with atomic_create(path, overwrite) as temporary_path:
                temporary_path.write_bytes(bytes(STORAGE_BYTES))
        if path.stat().st_size != STORAGE_BYTES or not _is_storage(path.read_bytes()):
            raise InputError(
                f"{path} is not a virtual board's storage: choose another name, or pass --overwrite"
            )
        yield np.memmap(path, np.uint8, "r+")


def _is_storage(content: bytes) -> bool:
    """Return whether `content` is all zeros, or has a slot's magic number or a valid record."""
    has_slot = any(content.startswith(SLOT_MAGICS, offset) for offset in SLOT_OFFSETS)
    return has_slot or not any(content) or len(parse_valid_records(content[:RING_BYTES])) > 0


class VirtualBoard:
    """A booted virtual board. It is a `Transport`, so a `Board` can connect to it in-process.

    Args:
        weights: The contents of the weights partition.
        storage: The SD card and NVS, as `STORAGE_BYTES` of uint8. By default they are empty.
        lockstep: Whether the simulation advances on each action. Otherwise it runs at 10 Hz.
        core: The result of `load_core`.
        faults: The faults to inject.
    """

    def __init__(
        self,
        weights: bytes,
        storage: Array | None = None,
        lockstep: bool = True,
        core: ctypes.CDLL | None = None,
        faults: Faults | None = None,
    ) -> None:
        self.core = core or load_core()
        self.weights = weights
        self.storage = np.zeros(STORAGE_BYTES, np.uint8) if storage is None else storage
        self._storage_view = self.storage.data
        self.faults = faults or Faults()
        self._is_lockstep = lockstep
        self.body = SimulatedBody(self.core.b0_find_lamp, self.faults)
        self._card_write_count = 0
        self._next_step_micros = 0
        callbacks = {
            name: callback_type(getattr(self, f"_{name}"))
            for name, callback_type in CALLBACK_TYPES.items()
        }
        if not lockstep:
            del callbacks["step_simulation"]
        self._port = CPort(**callbacks)
        self._port.camera_id = CAMERA_IDS[self.faults.camera]
        self._port.reset_reason = ResetReason.POWER_ON
        self._commands_until_panic = self.faults.panic_at or math.inf
        self._jumper_seed: int | None = None  # None while the jumper is open
        self.reboot()

    def reboot(self) -> None:
        """Boot the core again, keeping the storage and the simulation."""
        self._heap: list[Array] = []
        self._output = b""
        self._card_has_failed = False
        self._board_pointer = self.core.b0_boot(self._port)

    def start_standalone(self, noise_seed: int) -> None:
        """Start a standalone episode, as a boot with the jumper closed does."""
        self._jumper_seed = noise_seed
        self.core.b0_start_standalone(self._board_pointer, noise_seed)

    def poll(self) -> bool:
        """Run a slice of the core's pending work, and return whether more is pending."""
        has_pending_work = bool(self.core.b0_poll(self._board_pointer))
        self._panic_if_due()
        return has_pending_work

    def run_timers(self) -> None:
        """Run what is asynchronous to the core: the motor timeout, and a real-time simulation."""
        self.core.b0_check_motor_timeout(self._board_pointer)
        if self._next_step_micros == 0:
            self._next_step_micros = self._get_micros()
        while not self._is_lockstep and self._get_micros() >= self._next_step_micros:
            self.body.step()
            self._next_step_micros += round(1e6 * DT)

    def write(self, data: bytes) -> None:
        self.core.b0_receive(self._board_pointer, data, len(data))
        self._panic_if_due()

    def read(self) -> bytes:
        output = self._output
        self._output = b""
        return output

    def close(self) -> None:
        pass

    def _panic_if_due(self) -> None:
        """Reboot if `panic_at` is reached. As on the chip, the PWM duties survive the reboot."""
        if self._commands_until_panic > 0:
            return
        self._commands_until_panic = math.inf
        self._port.reset_reason = ResetReason.PANIC
        self.reboot()
        if self._jumper_seed is not None:
            self.start_standalone(self._jumper_seed)

    # The callbacks of `b0_port`. `__init__` finds them by name, and `being0.h` documents them.

    def _allocate(self, count: int) -> int:
        self._heap.append(np.zeros(count, np.uint8))
        return int(self._heap[-1].ctypes.data)

    def _get_micros(self) -> int:
        return time.monotonic_ns() // 1000

    def _send(self, address: int, count: int) -> None:
        self._output += ctypes.string_at(address, count)

    def _read_sensors(self, readings: Any) -> None:
        self.body.read_sensors(readings.contents)

    def _set_motors(self, duties: Any) -> None:
        self.body.duties = duties[:4]
        if any(self.body.duties):
            self._commands_until_panic -= 1

    def _read_storage(self, storage: int, offset: int, address: int, count: int) -> bool:
        if storage == _WEIGHTS_STORAGE_ID:
            return _copy_to_address(self.weights, offset, address, count)
        if self._card_has_failed:
            return False
        return _copy_to_address(self._storage_view, offset, address, count)

    def _write_storage(self, offset: int, data: bytes) -> bool:
        self._storage_view[offset : offset + len(data)] = data
        return True

    def _write_ring(self, offset: int, address: int, count: int) -> bool:
        fault = self.faults.card
        writes_since_fault = self._card_write_count - self.faults.card_fault_at
        self._card_write_count += 1
        if fault == "stalls" and writes_since_fault == 0:
            end_micros = self._get_micros() + 1e6 * STALL_DURATION
            while self._get_micros() < end_micros:
                time.sleep(TIMER_INTERVAL)
                self.run_timers()
        is_transient_error = fault == "fails-once" and writes_since_fault == 0
        is_full = fault == "full" and writes_since_fault >= 0
        if is_transient_error or is_full:
            self._card_has_failed = True  # as in FatFs, until the file is reopened
        if self._card_has_failed:
            return False
        return self._write_storage(offset, ctypes.string_at(address, count))

    def _reopen_ring(self) -> bool:
        self._card_has_failed = False
        return True

    def _load_slot(self, slot: int, address: int, count: int) -> bool:
        return _copy_to_address(self._storage_view, SLOT_OFFSETS[slot], address, count)

    def _store_slot(self, slot: int, address: int, count: int) -> bool:
        return self._write_storage(SLOT_OFFSETS[slot], ctypes.string_at(address, count))

    def _reset_simulation(self, seed: int, address: int, count: int) -> bool:
        try:
            self.body.reset_episode(seed, json.loads(ctypes.string_at(address, count)))
        except ValueError, TypeError, KeyError:
            return False
        return True

    def _get_snapshot(self, address: int, capacity: int) -> int:
        snapshot = take_snapshot(self.body.env.states)[:capacity]
        ctypes.memmove(address, snapshot, len(snapshot))
        return len(snapshot)

    def _step_simulation(self) -> None:
        self.body.step()


def _copy_to_address(source: bytes | memoryview, offset: int, address: int, count: int) -> bool:
    """Copy up to `count` bytes from `offset`, and return whether that many were available."""
    data = bytes(source[offset : offset + count])
    ctypes.memmove(address, data, len(data))
    return len(data) == count
