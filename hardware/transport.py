"""Byte transports between the host and a board."""

import sys
from contextlib import suppress
from typing import Protocol

import serial

from creaturegym.hardware.errors import BoardDisconnectedError, BoardError

BAUD_RATE = 115_200  # ignored by the chip's native USB port, and valid for any pseudo-terminal
READ_TIMEOUT = 0.05  # s; a request is retransmitted after this much silence
WRITE_TIMEOUT = 1  # s
MAX_READ_BYTES = 4096

if sys.platform == "win32":
    _PORT_ERRORS = (OSError, ValueError)
else:
    import termios

    _PORT_ERRORS = (OSError, ValueError, termios.error)  # pyserial does not wrap termios.error


class Transport(Protocol):
    """A bidirectional byte stream that may lose or corrupt data."""

    def write(self, data: bytes) -> None: ...

    def read(self) -> bytes:
        """Return the bytes received so far, or `b""` after `READ_TIMEOUT`."""

    def close(self) -> None: ...


class SerialTransport:
    """An exclusively locked device or pyserial URL. After a disconnect, `write` reopens it."""

    def __init__(self, port: str) -> None:
        self._port = port
        self._is_disconnected = False
        self._open()

    def write(self, data: bytes) -> None:
        if self._is_disconnected:
            self._open()
        try:
            self._serial.write(data)
        except _PORT_ERRORS as error:
            raise self._handle_disconnect(error) from error

    def read(self) -> bytes:
        try:
            first_byte = self._serial.read(1)
            return first_byte + self._read_buffered() if first_byte else b""
        except _PORT_ERRORS as error:
            raise self._handle_disconnect(error) from error

    def close(self) -> None:
        self._is_disconnected = False
        with suppress(*_PORT_ERRORS):
            self._serial.close()

    def _read_buffered(self) -> bytes:
        """Return the bytes in the input buffer, without blocking."""
        if not self._port.startswith("socket:"):
            return self._serial.read(self._serial.in_waiting)
        self._serial.timeout = 0  # a socket's `in_waiting` is at most 1
        data = self._serial.read(MAX_READ_BYTES)
        self._serial.timeout = READ_TIMEOUT
        return data

    def _open(self) -> None:
        # An RFC 2217 port does not support a write timeout.
        write_timeout = None if self._port.startswith("rfc2217:") else WRITE_TIMEOUT
        try:
            self._serial = serial.serial_for_url(
                self._port,
                BAUD_RATE,
                timeout=READ_TIMEOUT,
                write_timeout=write_timeout,
                exclusive=True,
            )
        except _PORT_ERRORS as error:
            reason = "another program is using it" if "exclusively lock" in str(error) else error
            error_type = BoardDisconnectedError if self._is_disconnected else BoardError
            raise error_type(f"cannot open the board's port {self._port}: {reason}") from error
        self._is_disconnected = False
        # RTS without DTR resets the chip, so RTS is released first. A pseudo-terminal has neither.
        with suppress(*_PORT_ERRORS):
            self._serial.rts = False
            self._serial.dtr = False

    def _handle_disconnect(self, error: Exception) -> BoardDisconnectedError:
        """Close the port, and return the error to raise."""
        self.close()  # while it is open, the OS gives a reconnected board another device name
        self._is_disconnected = True
        return BoardDisconnectedError(f"lost the connection to the board on {self._port}: {error}")
