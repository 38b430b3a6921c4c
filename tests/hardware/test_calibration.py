"""`board calibrate`, on virtual boards with wiring and scale faults."""

import itertools
import json
import time

import gymnasium as gym
import numpy as np
import pytest
from boards import PolledBoard, run_calibration
from command_line import run_command

from creaturegym import evaluate, make_agent
from creaturegym.hardware import Board, BoardError, HardwareInTheLoop
from creaturegym.hardware.protocol import Flag
from creaturegym.hardware.virtual.faults import Faults
from creaturegym.hardware.weights import pack_weights

SCALE_FAULTS = {
    "left_panel_gain": 0.5,
    "right_panel_gain": 0.8,
    "panel_offset": 0.05,
    "meter_gain": -0.3,
}
COMBINED_FAULTS = Faults(
    swap_panels=True, swap_motors=True, reverse_left=True, meter_noise=0.01, **SCALE_FAULTS
)


def collect_observations(virtual_board):
    env = HardwareInTheLoop(gym.make("Being0World-v2"), virtual_board)
    return np.array([env.reset(seed=3)[0], *(env.step([0.8, 0.6])[0] for _ in range(80))])


@pytest.mark.parametrize("switches", list(itertools.product([False, True], repeat=4)))
def test_calibration_corrects_any_wiring(switches):
    virtual_board = PolledBoard(b"", faults=Faults(*switches, **SCALE_FAULTS))
    run_calibration(virtual_board)
    virtual_board.reboot()
    np.testing.assert_allclose(
        collect_observations(virtual_board), collect_observations(PolledBoard(b"")), atol=0.004
    )


@pytest.mark.slow
@pytest.mark.parametrize(("spec", "episode_count"), [("best", 5), ("kalman", 30)])
def test_calibration_restores_simulated_score(world, spec, episode_count):
    def measure_charge(env, episode_count=episode_count):
        return evaluate(env, spec, episode_count)["metrics"]["final_charge"]

    virtual_board = PolledBoard(b"", faults=COMBINED_FAULTS)
    before = measure_charge(HardwareInTheLoop(world, virtual_board), 5)
    noise = run_calibration(virtual_board).env_settings["meter_noise"]
    after = measure_charge(HardwareInTheLoop(world, virtual_board))
    simulated = measure_charge(gym.make("Being0World-v2", meter_noise=noise))
    print(spec, f"before {before:.3f}, after {after:.3f}, simulated {simulated:.3f}")
    assert after == pytest.approx(simulated, abs=0.03)
    assert before < simulated - 0.03


def test_calibrate_command_is_repeatable_and_prints_settings(world, serve_in_thread):
    port = serve_in_thread(
        PolledBoard(pack_weights(make_agent("mlp", world)), faults=COMBINED_FAULTS)
    )
    assert not json.loads(run_command(f"board status --port {port} --json").output)["calibrated"]
    settings_line = run_command(f"board calibrate --port {port}").output.splitlines()[-1]
    results = json.loads(run_command(f"board calibrate --port {port} --json").output)
    assert results["miswiring"] == ["panels_swapped", "motors_swapped", "left_reversed"]
    gains = [results[f"{part}_gain"] for part in ("left_panel", "right_panel", "meter")]
    assert gains == pytest.approx([1 / 0.5, 1 / 0.8, 1 / -0.3], rel=0.01)
    noise = results["env_settings"]["meter_noise"]
    assert noise == pytest.approx(0.01, rel=0.25)
    assert settings_line == f"--env-set meter_noise={noise} --env-set camera=true"
    run_command(f"eval Being0World-v2 --agent still --episodes 1 {settings_line}")
    assert json.loads(run_command(f"board status --port {port} --json").output)["calibrated"]


def test_interactive_calibration_in_real_time(kalman_weights, monkeypatch):
    """Make the board report itself as real, so that calibration prompts the operator."""
    virtual_board = PolledBoard(kalman_weights, lockstep=False, faults=COMBINED_FAULTS)
    prompts = []
    answers = iter([*[""] * 7, "both", "r", "FORWARD", "", "left", "b"])
    connect = Board._connect
    monkeypatch.setattr(Board, "_connect", lambda board: connect(board)._replace(is_virtual=False))
    monkeypatch.setattr("creaturegym.hardware.board.SerialTransport", lambda _: virtual_board)
    monkeypatch.setattr(time, "sleep", lambda _: virtual_board.body.step())

    def mock_prompt(text, **_):
        prompts.append(text)
        return next(answers)

    monkeypatch.setattr("typer.prompt", mock_prompt)
    run_command("board calibrate --port real")
    assert next(answers, None) is None
    assert prompts[0].startswith("Cover both panels")
    assert not any(virtual_board.body.duties)
    lockstep_board = PolledBoard(kalman_weights, virtual_board.storage, faults=COMBINED_FAULTS)
    np.testing.assert_allclose(
        collect_observations(lockstep_board)[:, :5],
        collect_observations(PolledBoard(b""))[:, :5],
        atol=0.004,
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"left_panel_gain": 0}, "check the panels' wires"),
        ({"right_panel_gain": 1.5}, "use a stronger divider"),
        ({"meter_gain": 0}, "does not detect the lamp"),
        ({"meter_gain": 9}, "use a smaller shunt"),
    ],
)
def test_failed_calibration_names_fault_and_keeps_old_values(fault, message):
    virtual_board = PolledBoard(b"", faults=COMBINED_FAULTS)
    run_calibration(virtual_board)
    faulty_board = PolledBoard(b"", virtual_board.storage.copy(), faults=Faults(**fault))
    with pytest.raises(BoardError, match=message):
        run_calibration(faulty_board)
    assert faulty_board.storage.tobytes() == virtual_board.storage.tobytes()


def test_calibration_reports_dead_motor():
    class DeadMotorBoard(PolledBoard):
        def _set_motors(self, duties):
            self.body.duties = [*duties[:2], 0, 0]

    with pytest.raises(BoardError, match="bridge B"):
        run_calibration(DeadMotorBoard(b""))


def test_calibration_and_policy_slots_are_independent(kalman_weights):
    virtual_board = PolledBoard(kalman_weights, faults=COMBINED_FAULTS)
    run_calibration(virtual_board)
    Board(virtual_board).start_standalone_episode(Flag.RECORDING, 40, 20)
    run_calibration(virtual_board)
    virtual_board.reboot()
    status = Board(virtual_board).get_status()
    assert status.generation == 2
    assert status.records_written == 40
    assert status.calibrated is True
