"""Serves a virtual board on a pseudo-terminal or on a loopback socket."""

import os
import select
import socket
from contextlib import suppress
from typing import NoReturn, Protocol

from creaturegym.hardware.transport import MAX_READ_BYTES
from creaturegym.hardware.virtual.board import VirtualBoard

IDLE_TIMEOUT = 0.005  # s
BOOT_TEXT = b"creaturegym virtual board\r\n"  # a real board also prints at boot


class Endpoint(Protocol):
    """The board's end of a port, to which successive hosts connect."""

    port: str  # the device path or URL that a host opens

    def receive(self, timeout: float) -> bytes: ...

    def send(self, data: bytes) -> None:
        """Send `data` without blocking. As with USB, it is dropped if no host reads it."""


class PtyEndpoint:
    """A pseudo-terminal."""

    def __init__(self) -> None:
        import tty  # unavailable on Windows

        # The slave stays open, so that the terminal outlives each host's connection.
        self._master_fd, slave_fd = os.openpty()
        tty.setraw(slave_fd)
        os.set_blocking(self._master_fd, False)
        self.port = os.ttyname(slave_fd)
        self.send(BOOT_TEXT)

    def receive(self, timeout: float) -> bytes:
        ready, _, _ = select.select([self._master_fd], [], [], timeout)
        return os.read(self._master_fd, MAX_READ_BYTES) if ready else b""

    def send(self, data: bytes) -> None:
        with suppress(BlockingIOError):
            os.write(self._master_fd, data)


class SocketEndpoint:
    """A loopback TCP server that accepts one connection at a time, and closes any other."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._connection: socket.socket | None = None
        self.port = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"

    def receive(self, timeout: float) -> bytes:
        sockets = [self._listener, self._connection] if self._connection else [self._listener]
        ready, _, _ = select.select(sockets, [], [], timeout)
        data = b""
        if self._connection and self._connection in ready:
            with suppress(ConnectionError):
                data = self._connection.recv(MAX_READ_BYTES)
            if not data:
                self._connection.close()
                self._connection = None
        elif ready:
            with suppress(ConnectionError):
                self._accept_connection(self._listener.accept()[0])
        return data

    def send(self, data: bytes) -> None:
        if self._connection:
            with suppress(BlockingIOError, ConnectionError):
                self._connection.send(data)

    def _accept_connection(self, connection: socket.socket) -> None:
        if self._connection:
            connection.close()
            return
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._connection = connection


def serve_forever(virtual_board: VirtualBoard, endpoint: Endpoint) -> NoReturn:
    """Run `virtual_board`, with `endpoint` as its USB port, until interrupted."""
    while True:
        timeout = 0 if virtual_board.poll() else IDLE_TIMEOUT
        if data := endpoint.receive(timeout):
            virtual_board.write(data)
            endpoint.send(virtual_board.read())
        virtual_board.run_timers()
