"""Calibration measures the board's and the motors' draw, or fails."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from boards import PolledBoard, run_calibration
from command_line import run_command

from creaturegym import evaluate
from creaturegym.hardware import BoardError, HardwareInTheLoop
from creaturegym.hardware.virtual.faults import Faults

# The lamp supplies 28 mA, and the board draws 132 mA.
WEAK_LAMP = Faults(meter_gain=0.1, board_draw=120, motor_draw=60)


def make_calibrated_board(faults, weights=b""):
    virtual_board = PolledBoard(weights, faults=faults)
    run_calibration(virtual_board)
    virtual_board.reboot()
    return virtual_board


def read_currents(virtual_board):
    env = HardwareInTheLoop(gym.make("Being0World-v2"), virtual_board)
    env.reset(seed=3)
    actions = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    return [env.step(action)[0][5] for action in actions]


@pytest.mark.parametrize("meter_gain", [0.1, -0.1])
def test_calibrated_current_matches_simulation(meter_gain):
    faults = replace(WEAK_LAMP, meter_gain=meter_gain, swap_motors=True)
    actual = read_currents(make_calibrated_board(faults))
    np.testing.assert_allclose(actual, read_currents(PolledBoard(b"")), atol=0.01)


def test_command_reports_currents_and_energy_deficit(serve_in_thread, capsys):
    port = serve_in_thread(PolledBoard(b"", faults=WEAK_LAMP))
    result = json.loads(run_command(f"board calibrate --port {port} --json").output)
    assert result["board_draw_milliamps"] == pytest.approx(131.8, abs=0.1)
    assert result["lamp_current_milliamps"] == pytest.approx(28.2, abs=0.1)
    assert "discharges even at the lamp" in capsys.readouterr().err


@pytest.mark.parametrize("meter_noise", [0, 0.3])
def test_calibration_on_usb_power_fails_and_stores_nothing(meter_noise):
    virtual_board = PolledBoard(
        b"", faults=replace(WEAK_LAMP, usb_power=True, meter_noise=meter_noise)
    )
    with pytest.raises(BoardError, match=r"cannot measure the board's draw.* 5 V wire"):
        run_calibration(virtual_board)
    assert not virtual_board.storage.any()


@pytest.mark.parametrize("faults", [Faults(), WEAK_LAMP])
def test_calibrated_board_on_usb_power_is_rejected(kalman_weights, serve_in_thread, faults):
    storage = make_calibrated_board(faults).storage
    virtual_board = PolledBoard(kalman_weights, storage, faults=replace(faults, usb_power=True))
    with pytest.raises(BoardError, match="does not show the board's calibrated draw"):
        read_currents(virtual_board)
    message = run_command(f"board live --port {serve_in_thread(virtual_board)}", fails=True).message
    assert "does not show the board's calibrated draw" in message


@pytest.mark.slow
def test_kalman_keeps_its_score_with_weak_lamp(world):
    def measure_charge(env):
        return evaluate(env, "kalman", 5)["metrics"]["final_charge"]

    actual = measure_charge(HardwareInTheLoop(world, make_calibrated_board(WEAK_LAMP)))
    expected = measure_charge(world)
    print(f"calibrated {actual:.3f}, simulated {expected:.3f}")
    assert actual == pytest.approx(expected, abs=0.03)
