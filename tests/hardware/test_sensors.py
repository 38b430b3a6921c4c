"""An agent on the board gets the sensors that it was trained with, or an error says why not."""

import json

import gymnasium as gym
import numpy as np
import pytest
from boards import PolledBoard, run_calibration
from command_line import run_command

from creaturegym import make_agent, save_agent
from creaturegym.hardware import Board, BoardError, HardwareInTheLoop
from creaturegym.hardware.protocol import Miswiring
from creaturegym.hardware.records import RING_BYTES, parse_valid_records
from creaturegym.hardware.virtual.faults import Faults
from creaturegym.hardware.weights import pack_weights

ENV_ID = "Being0World-v2"


@pytest.fixture
def save_trained(world, tmp_path):
    """Return a function that saves `best` as if it had been trained with `env_settings`."""

    def save(**env_settings):
        path = tmp_path / "agent.npz"
        training = {"env_id": ENV_ID, "env_settings": env_settings}
        save_agent(make_agent("best", world), path, world, training)
        return path

    return save


@pytest.fixture
def start_virtual(monkeypatch):
    """Return a function that runs `board virtual`, and connects every port to its board."""
    virtual_boards = []
    monkeypatch.setattr(
        "creaturegym.hardware.virtual.server.serve_forever",
        lambda virtual_board, _: virtual_boards.append(virtual_board),
    )
    monkeypatch.setattr("creaturegym.hardware.board.SerialTransport", lambda _: virtual_boards[-1])

    def start(options):
        run_command(f"board virtual {options}")
        return virtual_boards[-1]

    return start


def detect_sensors(virtual_board):
    """Run 100 steps, and return the sensor settings that the records show."""
    for _ in range(100):
        virtual_board.poll()
    observations = parse_valid_records(virtual_board.storage[:RING_BYTES].tobytes())["percept"]
    assert len(observations) == 100
    return {"camera": observations[:, 6:8].any(), "dim_panels": not observations[:, :4].any()}


@pytest.mark.parametrize("env_settings", [{}, {"camera": True}, {"dim_panels": True}])
@pytest.mark.parametrize("use_jumper", [True, False])
def test_jumper_and_live_use_training_sensors(
    save_trained, start_virtual, capsys, env_settings, use_jumper
):
    options = f"--agent {save_trained(**env_settings)}"
    virtual_board = start_virtual(f"{options} --sovereign" if use_jumper else options)
    if not use_jumper:
        run_command("board live --port mock")
    assert detect_sensors(virtual_board) == {"camera": False, "dim_panels": False} | env_settings
    assert not capsys.readouterr().err


def test_explicit_setting_overrides_training_with_note(start_virtual, capsys):
    assert detect_sensors(start_virtual("--agent best --sovereign --env-set camera=true"))["camera"]
    assert "trained with other env settings: camera=False" in capsys.readouterr().err
    virtual_board = start_virtual("--agent best")
    run_command("board live --port mock --env-set camera=true")
    assert detect_sensors(virtual_board)["camera"]
    assert "was flashed with camera=False" in capsys.readouterr().err


def test_board_agent_warns_about_env_with_other_sensors(world, start_virtual, save_trained):
    start_virtual(f"--agent {save_trained(camera=True)}")
    make_agent("board:mock", gym.make(ENV_ID, camera=True))
    with pytest.warns(UserWarning, match="flashed with camera=True.* env has camera=False"):
        make_agent("board:mock", world)


def test_unsupported_env_settings_are_rejected(save_trained, tmp_path):
    header = f"board header --out {tmp_path}/creature.h --agent"
    assert (
        "blank='charge'"
        in run_command(f"{header} {save_trained(blank='charge')}", fails=True).message
    )
    assert "got ['drift']" in run_command(f"{header} best --env-set drift=true", fails=True).message


def test_dim_panels_zeroes_real_panel_readings():
    env = HardwareInTheLoop(
        gym.make(ENV_ID, dim_panels=True), PolledBoard(b"", faults=Faults(panel_offset=0.2))
    )
    assert not env.reset(seed=0)[0][:4].any()


@pytest.mark.parametrize(
    ("camera", "description", "message"),
    [
        ("ov3660", "unsupported (product id 0x3660)", "needs an OV2640.* unsupported"),
        ("absent", "not detected", "needs an OV2640.* not detected"),
        ("no-frames", "OV2640", "cannot read its camera"),
    ],
)
def test_unusable_camera_is_reported(world, start_virtual, camera, description, message):
    virtual_board = start_virtual(
        f"--agent best --env-set camera=true --sovereign --fault camera={camera}"
    )
    for _ in range(5):
        virtual_board.poll()
    status = json.loads(run_command("board status --port mock --json").output)
    assert status["camera"] == description
    assert status["uses_camera"] is True
    assert status["ticks"] == 0
    with pytest.raises(BoardError, match=message):
        HardwareInTheLoop(gym.make(ENV_ID, camera=True), virtual_board).reset(seed=0)
    HardwareInTheLoop(world, virtual_board).reset(seed=0)


def test_calibration_skips_unsupported_camera(start_virtual):
    start_virtual("--agent best --fault camera=ov3660")
    result = json.loads(run_command("board calibrate --port mock --json").output)
    assert result["camera"] == "unsupported (product id 0x3660)"
    assert result["env_settings"]["camera"] is False


@pytest.mark.parametrize("mirror_camera", [False, True])
def test_calibration_corrects_bearing_sign(mirror_camera):
    def read_sines(virtual_board):
        env = HardwareInTheLoop(gym.make(ENV_ID, camera=True), virtual_board)
        env.reset(seed=0)
        return np.array([env.step([1, 0])[0][6] for _ in range(70)])

    expected = read_sines(PolledBoard(b""))
    assert abs(expected).max() > 0.2
    virtual_board = PolledBoard(b"", faults=Faults(mirror_camera=mirror_camera))
    for _ in range(2):  # the second calibration must ignore the first
        wiring = run_calibration(virtual_board).calibration.miswiring
        assert (Miswiring.CAMERA_MIRRORED in wiring) == mirror_camera
    virtual_board.reboot()
    np.testing.assert_allclose(read_sines(virtual_board), expected, atol=0.01)


def test_calibration_fails_if_camera_tracks_fixed_spot(virtual_board):
    find_lamp = virtual_board.body._find_lamp
    frame = bytes([255]).ljust(160 * 120, b"\0")
    virtual_board.body._find_lamp = lambda _, *size: find_lamp(frame, *size)
    with pytest.raises(BoardError, match="does not track the lamp"):
        run_calibration(virtual_board)
    assert not Board(virtual_board).get_status().calibrated


@pytest.mark.slow
def test_standalone_score_is_kept_without_camera(world):
    virtual_board = PolledBoard(pack_weights(make_agent("mlp-ppo", world)))
    virtual_board.start_standalone(0)
    for _ in range(3750):
        virtual_board.poll()
    print(f"final charge {virtual_board.body.info['charge']:.3f}")
    assert virtual_board.body.info["charge"] > 0.8
