"""The motors stop on a panic or any other reboot."""

import json
from pathlib import Path

import numpy as np
import pytest
from boards import PolledBoard
from command_line import run_command
from support import require_program, run_process

from creaturegym.hardware import Board, BoardRebootedError, HardwareInTheLoop
from creaturegym.hardware.project import CORE_DIRECTORY, FIRMWARE_DIRECTORY
from creaturegym.hardware.virtual.board import VirtualBoard
from creaturegym.hardware.virtual.faults import Faults

IDF_HEADERS = (
    "driver/ledc.h",
    "esp_attr.h",
    "esp_rom_gpio.h",
    "esp_system.h",
    "esp_timer.h",
    "hal/gpio_ll.h",
    "soc/gpio_sig_map.h",
)


def test_motor_pins_go_low_on_any_reset(tmp_path):
    for name in IDF_HEADERS:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    includes = [
        f"-I{path}" for path in (tmp_path, FIRMWARE_DIRECTORY / "main", CORE_DIRECTORY / "include")
    ]
    source = Path(__file__).parent / "c" / "motors_mock.c"
    run_process(require_program("cc"), *includes, source, "-o", tmp_path / "motors")
    for event in ("panic", "restart", "cpu-reset"):
        assert run_process(tmp_path / "motors", event).stdout == "1024 300 400 1024\n0 0 0 0\n", (
            event
        )


def test_panic_stops_motors_before_storage_is_read(world, kalman_weights, serve_in_thread):
    duties_at_reads = []

    class ReadLogger(PolledBoard):
        def _read_storage(self, *arguments):
            duties_at_reads.append(self.body.duties)
            return super()._read_storage(*arguments)

    virtual_board = ReadLogger(kalman_weights, faults=Faults(panic_at=3))
    env = HardwareInTheLoop(world, virtual_board)
    env.reset(seed=0)
    env.step([0, 1])
    env.step([0, 1])
    assert any(virtual_board.body.duties)
    duties_at_reads.clear()
    with pytest.raises(BoardRebootedError):
        env.step([0, 1])
    assert duties_at_reads
    assert not np.any(duties_at_reads)
    assert not any(virtual_board.body.duties)
    status = json.loads(
        run_command(f"board status --port {serve_in_thread(virtual_board)} --json").output
    )
    assert status["reset_reason"] == "panic"
    assert status["mode"] == "idle"


def test_closed_jumper_starts_new_episode_after_panic(kalman_weights):
    virtual_board = VirtualBoard(kalman_weights, faults=Faults(panic_at=5))
    virtual_board.start_standalone(0)
    for _ in range(20):
        virtual_board.poll()
    status = Board(virtual_board).get_status()
    assert 0 < status.ticks <= 15
    assert status.records_written == 20
