"""Detects USB power, which bypasses the meter and so invalidates the calibrated draw."""

import numpy as np

from creaturegym.envs.being0 import config
from creaturegym.hardware.board import Board, BoardInfo
from creaturegym.hardware.errors import BoardError
from creaturegym.hardware.protocol import Flag
from creaturegym.layouts import being0 as slot

MILLIAMPS_PER_CURRENT = 204.8  # a raw current of 1 is 8192 counts of 2.5 µV, across 0.1 Ω
POWER_ADVICE = (
    "The battery must power the board: use a USB cable whose 5 V wire is disconnected, and plug "
    "in the step-up converter"
)
FIRST_CALIBRATION_VERSION_WITH_DRAW = 2
SAMPLE_COUNT = 32
MAX_TOLERANCE = 2.0  # so that a current that is clipped at 5 exceeds it in any light
_CURRENT_PER_CHARGE_RATE = config.REWARD_SCALE / slot.REWARD_PER_CURRENT


def is_draw_calibrated(info: BoardInfo) -> bool:
    return info.calibration_version >= FIRST_CALIBRATION_VERSION_WITH_DRAW


def check_battery_power(board: Board) -> None:
    """Stop a calibrated board, and compare its current with the light on its panels.

    Raises:
        BoardError: If the current lacks the draw that calibration measured.
    """
    if not is_draw_calibrated(board.info):
        return
    board.reset_body(Flag(0), 0, {})
    observation = np.mean([board.read_observation() for _ in range(SAMPLE_COUNT)], axis=0)
    board.stop()
    voltages = observation[[slot.PANEL_LEFT, slot.PANEL_RIGHT]]
    light = config.PANEL_KNEE * ((1 + config.LAMP_INTENSITY / config.PANEL_KNEE) ** voltages - 1)
    harvest = _CURRENT_PER_CHARGE_RATE * config.HARVEST_RATE * light.sum()
    drain = _CURRENT_PER_CHARGE_RATE * config.ENERGY_MODELS["v2"].drain
    expected = harvest - drain
    board_draw = board.info.meter_offset + drain
    # Real panels only approximate the simulated curve, so `harvest` may be wrong by 100%.
    tolerance = min(board_draw / 2, MAX_TOLERANCE) + harvest
    current = observation[slot.CURRENT]
    if current > expected + tolerance:
        raise BoardError(
            f"the meter does not show the board's calibrated draw: the current is "
            f"{current:.2f}, expected {expected:.2f} in this light. {POWER_ADVICE}. "
            "If the circuit has changed, run `creaturegym board calibrate`"
        )
