"""being.0 on an ESP32-S3: the serial protocol, the host's agent and wrapper, and the firmware."""

from creaturegym.hardware.agent import BoardAgent
from creaturegym.hardware.board import Board
from creaturegym.hardware.errors import (
    BoardDisconnectedError,
    BoardError,
    BoardRebootedError,
    BoardTimeoutError,
)
from creaturegym.hardware.wrapper import HardwareInTheLoop

__all__ = [
    "Board",
    "BoardAgent",
    "BoardDisconnectedError",
    "BoardError",
    "BoardRebootedError",
    "BoardTimeoutError",
    "HardwareInTheLoop",
]
