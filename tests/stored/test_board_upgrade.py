"""A board that release 0.1.0 flashed and filled goes on under today's firmware."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from boards import PolledBoard
from command_line import run_command
from support import require_program

from creaturegym.hardware import BoardAgent, HardwareInTheLoop
from creaturegym.hardware.parity import check_parity
from creaturegym.hardware.protocol import Flag
from creaturegym.hardware.records import RING_BYTES, parse_valid_records
from creaturegym.hardware.virtual.board import VirtualBoard, open_storage
from creaturegym.hardware.virtual.faults import Faults

V1 = Path(__file__).parent / "v1"
V2 = Path(__file__).parent / "v2"


def test_sleep_learns_from_mixed_record_versions():
    require_program("cc")
    storage = np.frombuffer(gzip.decompress((V1 / "board-storage.gz").read_bytes()), np.uint8)
    weights = (V1 / "board-weights.bin").read_bytes()
    agent = BoardAgent(machine := PolledBoard(weights, storage.copy()), recording=False)
    assert check_parity(agent, 50)["ticks_that_differ"] == 0
    agent.board.start_standalone_episode(Flag.RECORDING, 10, 0, 0, 0, {})
    status = agent.board.run_replay()
    assert (status.generation, status.records_learned, status.calibrated) == (2, 9, False)
    records = parse_valid_records(machine.storage[:RING_BYTES].tobytes())
    assert records["version"].tolist() == [1] * 20 + [2] * 10

    machine.storage[RING_BYTES:] = 0  # with no policy, the old records are new to it
    machine.reboot()
    assert BoardAgent(machine).board.run_replay().records_learned == 19 + 9


def load_machine(fixture_directory, tmp_path, faults=None):
    require_program("cc")
    path = tmp_path / "storage"
    path.write_bytes(gzip.decompress((fixture_directory / "board-storage.gz").read_bytes()))
    weights = (fixture_directory / "board-weights.bin").read_bytes()
    with open_storage(path) as storage:
        return VirtualBoard(weights, np.array(storage), faults=faults)


@pytest.mark.parametrize("fixture_directory", [V1, V2])
def test_weights_without_sensor_traits_boot_with_camera_off(fixture_directory, tmp_path):
    machine = load_machine(fixture_directory, tmp_path)
    machine.body.reset_episode(0, {"pose": "facing"})
    machine.start_standalone(0)
    machine.poll()
    record = parse_valid_records(machine.storage[:RING_BYTES].tobytes())[-1]
    assert record["flags"] & 1
    assert not record["percept"][6:8].any()


def test_version_1_calibration_applies_until_replaced(world, tmp_path, monkeypatch, capsys):
    expected = json.loads((V2 / "board-calibration.json").read_text())
    machine = load_machine(V2, tmp_path, Faults(**expected["faults"]))
    env = HardwareInTheLoop(world, machine)
    actual = [env.reset(seed=3)[0]]
    actual += [env.step([0.8, 0.6])[0] for _ in expected["observations"][1:]]
    np.testing.assert_array_equal(actual, expected["observations"])

    monkeypatch.setattr("creaturegym.hardware.board.SerialTransport", lambda _: machine)
    for is_draw_calibrated in (False, True):
        status = json.loads(run_command("board status --port mock --json").output)
        assert (status["calibrated"], status["draw_calibrated"]) == (True, is_draw_calibrated)
        run_command("board live --port mock")
        assert ("run `board calibrate`" in capsys.readouterr().err) != is_draw_calibrated
        run_command("board calibrate --port mock")
