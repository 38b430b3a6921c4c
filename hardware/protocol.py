"""The host's side of the serial protocol: message types, framing and retransmission.

The board's side is in the firmware's `frames.c` and `requests.c`.
"""

import secrets
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum, IntFlag
from typing import NamedTuple

from cobs import cobs

from creaturegym.hardware.errors import (
    BoardDisconnectedError,
    BoardError,
    BoardRebootedError,
    BoardTimeoutError,
)
from creaturegym.hardware.transport import READ_TIMEOUT, Transport

PROTOCOL_VERSION = 3
MAX_PAYLOAD_BYTES = 980
REPLY = 0x80  # set in the type of a successful reply
ERROR = 0xFF  # the type of an error reply, whose payload is an error code
SUPPORTED_CAMERA_ID = 0x26  # the OV2640's product id
HELLO_TIMEOUT = 6.0  # s; opening the port may reboot the board
STOP_TIMEOUT = 0.5  # s

_HEADER = struct.Struct("<BII")
_CRC = struct.Struct("<I")
_MAX_BUFFER_BYTES = 2 * MAX_PAYLOAD_BYTES

# The values of these enums are part of the protocol, and their names appear in the CLI's output.
Request = IntEnum(
    "Request",
    "HELLO SELFTEST STATUS STOP RESET TICK ARM DRIVE SENSE LIVE SLEEP READ CALIBRATE LOOK",
)
Mode = IntEnum("Mode", "IDLE BRAIN_ON_BOARD BODY_ON_BOARD SOVEREIGN", start=0)
Region = IntEnum("Region", "FROZEN POLICY STATE LEARNED RECORDS", start=0)
Flag = IntFlag("Flag", "LEARNING RECORDING CAMERA UNCALIBRATED DIM_PANELS")
Trait = IntFlag("Trait", "LEARNS TRAINED CAMERA DIM_PANELS")
ReplayResult = IntEnum("ReplayResult", "SLEPT NOT_STORED CARD_FAILED", start=0)
Miswiring = IntFlag(
    "Miswiring", "PANELS_SWAPPED MOTORS_SWAPPED LEFT_REVERSED RIGHT_REVERSED CAMERA_MIRRORED"
)
Sensor = IntFlag("Sensor", "PANELS BATTERY CAMERA")
# ESP-IDF's `esp_reset_reason_t`.
ResetReason = IntEnum(
    "ResetReason",
    "UNKNOWN POWER_ON EXTERNAL_PIN SOFTWARE PANIC INTERRUPT_WATCHDOG TASK_WATCHDOG WATCHDOG "
    "DEEP_SLEEP BROWNOUT SDIO USB JTAG EFUSE POWER_GLITCH CPU_LOCKUP",
    start=0,
)

# Error codes: `status_code` in `requests.c`.
NO_LINK = 1
NO_AGENT = 4
ERROR_MESSAGES = {
    2: "the request is malformed",
    3: "it is in another mode: call reset first",
    NO_AGENT: "it has no agent: write one with `creaturegym board flash`",
    5: "its SD card is missing, full, unreadable or not FAT32",
    6: "a sleep (replay of its records) is in progress",
    7: "it has received a different request with the same sequence number",
    8: "it cannot simulate these env settings",
    9: "its agent does not learn",
    10: "it could not write to its flash memory",
    11: "only a virtual board has a simulation state",
}


def generate_id() -> int:
    """Return a random nonzero uint32, for a link or a replay job."""
    return 1 + secrets.randbelow(2**32 - 1)


class Frame(NamedTuple):
    """One request or reply."""

    type: int
    link_id: int
    sequence: int
    payload: bytes

    def encode(self) -> bytes:
        """Append a CRC-32, apply COBS, and delimit the result with zero bytes.

        The leading zero terminates any log text that precedes the frame.
        """
        body = _HEADER.pack(self.type, self.link_id, self.sequence) + self.payload
        return b"\0%b\0" % cobs.encode(body + _CRC.pack(zlib.crc32(body)))


class FrameParser:
    """Extracts the valid frames from a byte stream, and discards everything else."""

    def __init__(self) -> None:
        self._buffer = b""

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Yield each frame that `data` completes."""
        *chunks, remainder = (self._buffer + data).split(b"\0")
        self._buffer = remainder[-_MAX_BUFFER_BYTES:]
        for chunk in chunks:
            if len(chunk) <= _HEADER.size + _CRC.size:
                continue
            try:
                decoded = cobs.decode(chunk)
            except cobs.DecodeError:
                continue
            body = decoded[: -_CRC.size]
            if len(body) >= _HEADER.size and decoded[-_CRC.size :] == _CRC.pack(zlib.crc32(body)):
                yield Frame._make((*_HEADER.unpack_from(body), body[_HEADER.size :]))


class Link:
    """A stop-and-wait session, in which the board runs each request exactly once.

    Args:
        transport: The byte stream to the board.
        timeout: The time allowed for each reply, including retransmissions, in seconds.
    """

    def __init__(self, transport: Transport, timeout: float) -> None:
        self.transport = transport
        self.timeout = timeout
        # False from a request until its reply, so that no request follows a failed one.
        self.is_synchronized = False
        self._parser = FrameParser()
        self._link_id = 0
        self._sequence = 0

    def connect(self) -> bytes:
        """Start a session with a new link id, and return the payload of the reply to HELLO.

        The new id distinguishes its replies from late replies of an earlier session.
        """
        self._link_id = generate_id()
        self._sequence = 0
        self.is_synchronized = False
        hello = Frame(Request.HELLO, self._link_id, 0, b"")
        timeout = max(self.timeout, HELLO_TIMEOUT)
        try:
            # If the board was reconnected, the second attempt reopens the port.
            with suppress(BoardDisconnectedError):
                return self._exchange(hello, timeout)
            return self._exchange(hello, timeout)
        except BoardDisconnectedError as error:
            raise BoardDisconnectedError(
                f"{error}. Check its cable, and that no other program is using it"
            ) from error
        except BoardTimeoutError as error:
            raise BoardTimeoutError(
                f"{error}. If it is in its bootloader, as after the BOOT button or flashing, press "
                "RST. Use its USB socket, not its UART one, and the firmware from "
                "`creaturegym board project`"
            ) from error

    def request(self, request_type: Request, payload: bytes = b"") -> bytes:
        """Send a request, and return the payload of its reply."""
        if not self.is_synchronized:
            raise BoardError("the previous request to the board failed: call reset to reconnect")
        self._sequence = (self._sequence + 1) % 2**32
        self.is_synchronized = False
        frame = Frame(request_type, self._link_id, self._sequence, payload)
        return self._exchange(frame, self.timeout)

    def send_stop(self) -> None:
        """Stop the motors, even if the link is not synchronized."""
        if self.is_synchronized:
            self.request(Request.STOP)
        else:
            self._exchange(Frame(Request.STOP, 0, 0, b""), STOP_TIMEOUT)
            self.is_synchronized = False

    def _exchange(self, request: Frame, timeout: float) -> bytes:
        """Retransmit `request` until its reply arrives, or `timeout` seconds have passed."""
        encoded = request.encode()
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            retransmit_time = time.monotonic() + READ_TIMEOUT
            self.transport.write(encoded)
            while data := self.transport.read():
                for reply in list(self._parser.feed(data)):
                    if (
                        reply.link_id == request.link_id
                        and reply.sequence == request.sequence
                        and reply.type in (request.type | REPLY, ERROR)
                    ):
                        return self._handle_reply(request, reply)
                if time.monotonic() > retransmit_time:
                    break
        name = Request(request.type).name
        raise BoardTimeoutError(f"the board did not reply to {name} within {timeout:g} s")

    def _handle_reply(self, request: Frame, reply: Frame) -> bytes:
        error_code = int.from_bytes(reply.payload[:1])
        if reply.type == ERROR and error_code == NO_LINK:
            raise BoardRebootedError("the board has rebooted, which ended its episode: call reset")
        self.is_synchronized = True
        if reply.type == ERROR:
            reason = ERROR_MESSAGES.get(error_code, f"error {error_code}")
            raise BoardError(f"the board rejected {Request(request.type).name}: {reason}")
        return reply.payload
