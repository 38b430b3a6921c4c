"""`Board`: a client with one method for each request of the serial protocol."""

import json
import os
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from creaturegym.core.arrays import Float32Array
from creaturegym.core.errors import InputError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.hardware.errors import BoardError
from creaturegym.hardware.protocol import (
    ERROR_MESSAGES,
    MAX_PAYLOAD_BYTES,
    NO_AGENT,
    PROTOCOL_VERSION,
    SUPPORTED_CAMERA_ID,
    Flag,
    Link,
    Miswiring,
    Mode,
    Region,
    ReplayResult,
    Request,
    Sensor,
    Trait,
    generate_id,
)
from creaturegym.hardware.self_test import compute_self_test_crc
from creaturegym.hardware.transport import SerialTransport, Transport
from creaturegym.layouts import being0 as slot

Port = str | os.PathLike[str] | Transport

COMMAND_TIMEOUT = 0.5  # s without a command, after which the motors coast
POLL_INTERVAL = 0.01  # s
_OBSERVATION_BYTES = 4 * slot.OBSERVATION_SIZE
_REPLAY_ERRORS = {
    ReplayResult.NOT_STORED: "the board could not store its new policy, and has kept the old one",
    ReplayResult.CARD_FAILED: "the board could not read its SD card, and has kept its old policy",
}


class BoardInfo(NamedTuple):
    """The reply to HELLO."""

    protocol_version: int
    reset_reason: int
    is_lockstep: bool  # whether its simulation advances only on DRIVE
    is_virtual: bool
    has_agent: bool
    has_ring: bool
    uses_psram: bool
    mac: bytes
    kind: str
    traits: Trait
    weights_crc: int
    frozen_bytes: int
    policy_bytes: int
    allocated_bytes: int
    sizes: list[int]  # from the weights header; their meaning depends on `kind`
    weights_version: int
    calibration_version: int  # 0 if it has no calibration
    camera_id: int  # the sensor's product id, or 0 if the driver found none
    meter_offset: float  # of its calibration

    @property
    def has_supported_camera(self) -> bool:
        return self.camera_id == SUPPORTED_CAMERA_ID

    def describe_camera(self) -> str:
        if self.has_supported_camera:
            return "OV2640"
        return f"unsupported (product id {self.camera_id:#x})" if self.camera_id else "not detected"


class Calibration(NamedTuple):
    """Corrections that make a robot's sensors and motors match the simulation.

    The field names are keys of `board calibrate --json`.
    """

    left_panel_gain: float
    right_panel_gain: float
    left_panel_offset: float
    right_panel_offset: float
    meter_gain: float
    miswiring: Miswiring
    # These are added to the current, after `meter_gain`.
    meter_offset: float = 0.0  # the board's draw, minus the simulated drain
    left_motor_offset: float = 0.0  # the motor's draw at full duty, minus its simulated cost
    right_motor_offset: float = 0.0


class Status(NamedTuple):
    """The reply to STATUS. The field names are keys of `board status --json`."""

    mode: Mode
    last_sleep: ReplayResult
    asleep: bool  # whether a replay is in progress
    calibrated: bool
    generation: int  # the number of times that the policy has been stored
    records_learned: int  # in the last replay
    records_written: int
    records_lost: int  # since boot, because the SD card was missing or failed
    card_errors: int  # since boot, including those whose retry succeeded
    ticks: int  # steps in the current episode
    charge: float
    left_duty: int
    right_duty: int


class InferenceResult(NamedTuple):
    """The reply to TICK."""

    action: Float32Array
    state_crc: int  # CRC-32 of the hidden state
    microseconds: int  # the board's compute time


class Board:
    """A connection to a board. Closing it does not stop a standalone episode.

    Args:
        port: A device such as /dev/ttyACM0, or a pyserial URL.
        timeout: The time allowed for each reply, in seconds.
    """

    def __init__(self, port: Port, timeout: float = 2.0) -> None:
        transport = (
            SerialTransport(os.fspath(port)) if isinstance(port, str | os.PathLike) else port
        )
        self._link = Link(transport, timeout)
        self._flags = Flag(0)  # of the last `reset_body`
        try:
            self.info = self._connect()
        except BaseException:
            transport.close()
            raise

    def __reduce__(self) -> NoReturn:
        raise TypeError("this object holds a board's port, so it cannot be copied or pickled")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the port."""
        self._link.transport.close()

    def stop(self) -> None:
        """Stop the motors, and end the episode."""
        self._link.send_stop()

    def try_stop(self) -> None:
        """Call `stop`, ignoring errors. An unreachable board stops after `COMMAND_TIMEOUT`."""
        with suppress(BoardError):
            self.stop()

    def stop_and_close(self) -> None:
        self.try_stop()
        self.close()

    def require_agent(self) -> None:
        """Raise `BoardError` if no agent has been flashed."""
        if not self.info.has_agent:
            raise BoardError(f"the board is not ready: {ERROR_MESSAGES[NO_AGENT]}")

    def get_status(self) -> Status:
        """Return the board's mode, counters, charge and motor duties."""
        reply = self._link.request(Request.STATUS)
        mode, replay_result, *fields = struct.unpack("<2B2?6If2i", reply)
        return Status._make((Mode(mode), ReplayResult(replay_result), *fields))

    def run_self_test(self) -> None:
        """Raise `BoardError` unless the board's arithmetic is bit-exact with the host's."""
        if self._link.request(Request.SELFTEST) != struct.pack("<I", compute_self_test_crc()):
            raise BoardError(
                "the board failed its self-test: its arithmetic differs from the host's. Build the "
                "firmware of this release, with -ffp-contract=off"
            )

    def reset_agent(self, noise_seed: int, flags: Flag) -> None:
        """Start an episode of the board's agent from its stored policy, with the motors off."""
        self._start_episode(Request.RESET, struct.pack("<IQ", flags, noise_seed), flags)

    def compute_action(self, observation: Float32Array) -> InferenceResult:
        """Run one step of the board's agent on `observation`, of shape (12,)."""
        reply = self._link.request(Request.TICK, observation.tobytes())
        action = np.frombuffer(reply, np.float32, slot.ACTION_SIZE).copy()
        return InferenceResult(action, *struct.unpack_from("<II", reply, action.nbytes))

    def reset_body(self, flags: Flag, seed: int, env_settings: Mapping[str, Any]) -> Float32Array:
        """Start an episode in which the host drives the motors, and return its first observation.

        Only a virtual board uses `seed` and `env_settings`, to reset its simulation.
        """
        payload = struct.pack("<I", flags) + _encode_env_reset(seed, env_settings)
        self._flags = flags
        return _decode_observation(self._start_episode(Request.ARM, payload, flags), flags)

    def apply_action(self, action: Float32Array, timeout: float) -> Float32Array | None:
        """Drive the motors.

        Args:
            action: Turn and forward, of shape (2,), each in [-1, 1].
            timeout: The time after which the motors coast, in seconds.

        Returns:
            The next observation in lockstep mode, or None in real-time mode.
        """
        payload = struct.pack("<H", round(1000 * timeout)) + action.tobytes()
        reply = self._link.request(Request.DRIVE, payload)
        return _decode_observation(reply, self._flags) if reply else None

    def read_observation(self) -> Float32Array:
        """Read the sensors, and return an observation of shape (12,)."""
        return _decode_observation(self._link.request(Request.SENSE), self._flags)

    def start_standalone_episode(
        self,
        flags: Flag,
        max_steps: int,
        replay_interval: int = 0,
        noise_seed: int = 0,
        seed: int = 0,
        env_settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Start a standalone episode, which continues without the host.

        Args:
            flags: Whether to learn and to record, and which sensors to use.
            max_steps: The episode's length, or 0 for no limit.
            replay_interval: The number of steps between replays, or 0 for no replay.
            noise_seed: The state of the agent's RNG.
            seed: The seed of a virtual board's env.
            env_settings: The settings of a virtual board's env.
        """
        payload = struct.pack("<IIIQ", flags, max_steps, replay_interval, noise_seed)
        payload += _encode_env_reset(seed, env_settings or {})
        self._start_episode(Request.LIVE, payload, flags)

    def run_replay(self, job_id: int | None = None) -> Status:
        """Learn from the new records, store the policy, and return the final status.

        Repeating the last completed `job_id` has no effect. By default the id is random.
        """
        self._link.request(Request.SLEEP, struct.pack("<I", job_id or generate_id()))
        status = self.get_status()
        while status.asleep:
            time.sleep(POLL_INTERVAL)
            status = self.get_status()
        if status.last_sleep in _REPLAY_ERRORS:
            raise BoardError(_REPLAY_ERRORS[status.last_sleep])
        return status

    def store_calibration(self, calibration: Calibration) -> None:
        """Stop the motors, apply `calibration`, and write it to non-volatile storage."""
        self._link.request(Request.CALIBRATE, struct.pack("<5fI3f", *calibration))
        self.info = self._connect()

    def read_snapshot(self) -> bytes:
        """Return a virtual board's simulation state, for `restore_snapshot`."""
        return self._link.request(Request.LOOK)

    def read_region(self, region: Region, size: int) -> bytes:
        """Download the first `size` bytes of `region`."""
        chunks = []
        for offset in create_progress_bar(range(0, size, MAX_PAYLOAD_BYTES), unit="kB"):
            payload = struct.pack("<3I", region, offset, min(MAX_PAYLOAD_BYTES, size - offset))
            chunks.append(self._link.request(Request.READ, payload))
        return b"".join(chunks)

    def _connect(self) -> BoardInfo:
        reply = self._link.connect()
        if reply[:1] != bytes([PROTOCOL_VERSION]):
            raise BoardError(
                f"the board uses protocol version {int.from_bytes(reply[:1])}, expected "
                f"{PROTOCOL_VERSION}: flash the firmware from `creaturegym board project`"
            )
        fields = struct.unpack("<BB5?6s12s5I20H3If", reply)
        kind = fields[8].rstrip(b"\0").decode(errors="replace")
        traits = Trait(fields[9])
        sizes = list(fields[14:34])
        return BoardInfo._make((*fields[:8], kind, traits, *fields[10:14], sizes, *fields[34:]))

    def _start_episode(self, request_type: Request, payload: bytes, flags: Flag) -> bytes:
        """Send the request on a new link, so that a reset recovers from any earlier failure."""
        self.info = self._connect()
        if Flag.CAMERA in flags and not self.info.has_supported_camera:
            raise BoardError(
                "camera=true needs an OV2640, and the board's camera is "
                f"{self.info.describe_camera()}"
            )
        return self._link.request(request_type, payload)


def _encode_env_reset(seed: int, env_settings: Mapping[str, Any]) -> bytes:
    for name in ("freeze", "weaken", "blank"):
        if env_settings.get(name):
            raise InputError(
                f"a board's body cannot be lesioned, got {name}={env_settings[name]!r}: "
                "use the simulated env"
            )
    return struct.pack("<Q", seed % 2**64) + json.dumps(env_settings).encode()


def _decode_observation(reply: bytes, flags: Flag) -> Float32Array:
    """Return the observation in `reply`, or raise `BoardError` if a required sensor failed."""
    failed_sensors = ~Sensor(reply[-1])
    if Flag.CAMERA not in flags:
        failed_sensors &= ~Sensor.CAMERA
    if failed_sensors:
        names = " or ".join(str(sensor.name).lower() for sensor in failed_sensors)
        raise BoardError(f"the board cannot read its {names}")
    return np.frombuffer(reply[:_OBSERVATION_BYTES], np.float32).copy()
