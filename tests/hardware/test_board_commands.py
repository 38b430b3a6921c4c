"""The `board` commands, and other commands that use a board."""

import json
import os

import gymnasium as gym
import numpy as np
import pytest
from boards import PolledBoard
from command_line import run_command
from PIL import Image

from creaturegym import make_agent
from creaturegym.core.errors import InputError
from creaturegym.hardware import Board, BoardError, HardwareInTheLoop
from creaturegym.hardware.protocol import Flag
from creaturegym.hardware.virtual.faults import Faults
from creaturegym.hardware.virtual.server import SocketEndpoint
from creaturegym.hardware.weights import pack_weights

ENV_ID = "Being0World-v2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kalman --agent-set shuffle_reward=true", "shuffle_reward"),
        ("mlp --agent-set units=400", "limit is 393,216"),
        ("braitenberg", "got Braitenberg"),
        ("mlp --env WormCrossing-v0", "being.0 env, got 'WormCrossing-v0'"),
    ],
)
def test_unsupported_agent_is_rejected_before_writing(tmp_path, arguments, message):
    for line in (
        f"virtual --storage {tmp_path}/card",
        "flash --port none",
        f"header --out {tmp_path}/creature.h",
    ):
        assert message in run_command(f"board {line} --agent {arguments}", fails=True).message
    assert not list(tmp_path.iterdir())


def test_board_agent_rejects_multi_agent_env(virtual_board, serve_in_thread):
    result = run_command(
        f"eval Being0Glow-v0 --agent board:{serve_in_thread(virtual_board)}", fails=True
    )
    assert "holds a board's port" in result.message


@pytest.mark.slow
def test_socket_server_applies_agent_settings_and_faults(serve_in_subprocess):
    options = "--socket", "--agent-set", "learning=false", "--fault", "card=full"
    port = serve_in_subprocess(*options)[1]
    assert port.startswith("socket://127.0.0.1:")
    scores = json.loads(
        run_command(f"eval {ENV_ID} --agent board:{port} --episodes 1 --json").output
    )
    assert scores["metrics"]["final_charge"] < 0.3  # with learning, it reaches 0.8
    status = json.loads(run_command(f"board status --port {port} --json").output)
    assert status["creature"] == "kalman"
    assert status["records_written"] == 20
    assert status["records_lost"] == 3730


def test_socket_accepts_one_host_at_a_time(virtual_board, serve_in_thread):
    port = serve_in_thread(virtual_board, SocketEndpoint())
    with Board(port) as first_board:
        with pytest.raises(BoardError, match="no other program is using it"):
            Board(port)
        assert first_board.get_status().ticks == 0
    results = json.loads(run_command(f"board check --port {port} --ticks 20 --json").output)
    assert results["learned_the_same"]


@pytest.mark.slow
def test_leaderboard_scores_board_with_default_workers(world, serve_in_thread, tmp_path):
    port = serve_in_thread(PolledBoard(pack_weights(make_agent("kalman", world, units=8))))
    run_command(
        f"leaderboard --out {tmp_path} --env Being0World-v1 --agent board:{port} --only --quick"
    )
    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert row["category"] == "learns within its life"


def test_records_command_selects_and_plots_episodes(kalman_weights, serve_in_thread, tmp_path):
    virtual_board = PolledBoard(kalman_weights, faults=Faults(card="full", card_fault_at=70))
    port = serve_in_thread(virtual_board)
    records = f"board records --port {port} --out {tmp_path}{os.sep}"
    assert "0 episodes" in run_command(f"{records}life.png", fails=True).message
    with Board(port) as board:
        for step_count in (30, 50):
            board.start_standalone_episode(Flag.RECORDING, step_count)
    assert "Saved 30 records" in run_command(f"{records}first.csv --life 1").output
    assert "2 episodes" in run_command(f"{records}third.csv --life 3", fails=True).message
    saved_line, lost_line = run_command(f"{records}life.png").output.splitlines()
    assert saved_line.startswith("Saved 40 records")
    assert lost_line.startswith("The SD card has lost 10 records")
    assert Image.open(tmp_path / "life.png").format == "PNG"


def test_render_shows_virtual_body_and_rejects_real_board(kalman_weights, monkeypatch):
    def render_last_frame(env, action):
        env.reset(seed=1)
        for _ in range(30):
            env.step(action)
        return env.render()

    def make_rendering_env():
        return gym.make("Being0Forage-v0", render_mode="rgb_array")

    turn = 256 / 511.5  # exactly representable as a duty
    miswired = HardwareInTheLoop(
        make_rendering_env(), PolledBoard(kalman_weights, faults=Faults(swap_motors=True))
    )
    frame = render_last_frame(miswired, [turn, 0])
    np.testing.assert_array_equal(frame, render_last_frame(make_rendering_env(), [-turn, 0]))
    assert (frame != render_last_frame(make_rendering_env(), [turn, 0])).any()
    connect = Board._connect
    monkeypatch.setattr(Board, "_connect", lambda board: connect(board)._replace(is_virtual=False))
    with pytest.raises(InputError, match="only a virtual board can be rendered"):
        HardwareInTheLoop(make_rendering_env(), PolledBoard(kalman_weights))


def test_render_command_accepts_port(virtual_board, serve_in_thread, tmp_path):
    port = serve_in_thread(virtual_board)
    video = tmp_path / "life.gif"
    options = f"--env-set max_episode_steps=40 --out {video}"
    run_command(f"render {ENV_ID} --agent braitenberg --port {port} {options}")
    assert virtual_board.body.step_count == 40
    assert Image.open(video).n_frames == 5
