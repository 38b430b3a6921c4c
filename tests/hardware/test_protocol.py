"""The serial protocol: framing, retransmission, timeouts and connection errors."""

import copy
import math
import os
import pickle
import random
import signal
import struct
import termios
import time

import gymnasium as gym
import numpy as np
import pytest
import serial
from boards import ManualClockBoard, PolledBoard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from creaturegym import make_agent
from creaturegym.hardware import (
    Board,
    BoardAgent,
    BoardDisconnectedError,
    BoardError,
    BoardRebootedError,
    BoardTimeoutError,
    HardwareInTheLoop,
)
from creaturegym.hardware.protocol import ERROR, REPLY, Flag, Frame, FrameParser, Request
from creaturegym.hardware.virtual.board import VirtualBoard
from creaturegym.hardware.virtual.server import PtyEndpoint

FULL_FORWARD = np.float32([0, 1])


class LossyChannel:
    """One direction of a link, in which 10% of frames are dropped or otherwise damaged."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.delayed = b""
        self.fault_count = 0

    def __call__(self, frame):
        if not frame:
            return b""
        delayed = self.delayed
        self.delayed = b""
        if self.rng.random() < 0.1:
            self.fault_count += 1
            frame = self._apply_fault(frame)
        return frame + delayed if self.rng.random() < 0.5 else delayed + frame

    def _apply_fault(self, frame):
        index = self.rng.randrange(len(frame))
        match self.rng.choice(["drop", "flip", "truncate", "duplicate", "prefix", "delay"]):
            case "flip":
                return frame[:index] + bytes([frame[index] ^ 1 << index % 8]) + frame[index + 1 :]
            case "truncate":
                return frame[:index]
            case "duplicate":
                return 2 * frame
            case "prefix":
                return b"rst:0x1 (POWERON)\r\n" + frame
            case "delay":
                self.delayed = frame
        return b""


class LossyTransport:
    def __init__(self, virtual_board):
        self.virtual_board = virtual_board
        self.uplink = LossyChannel(1)
        self.downlink = LossyChannel(2)
        self.received = b""

    def write(self, data):
        self.virtual_board.write(self.uplink(data))
        self.received += self.downlink(self.virtual_board.read())

    def read(self):
        count = self.downlink.rng.randrange(1, 60)  # frames are split, too
        data = self.received[:count]
        self.received = self.received[count:]
        return data


@pytest.mark.slow
def test_lossy_transport_runs_each_request_exactly_once(virtual_board):
    env = gym.make("Being0World-v2", max_episode_steps=50_000)
    transport = LossyTransport(virtual_board)
    host_agent = make_agent("kalman", env)
    board_agent = BoardAgent(transport)
    host_agent.restore(host_agent.arrays())
    observation, _ = env.reset(seed=0)
    host_agent.reset(0)
    board_agent.reset(0)
    for _ in range(50_000):
        action = board_agent.act(observation)
        assert action.tobytes() == host_agent.act(observation).tobytes()
        observation, *_ = env.step(action)
    status = board_agent.board.get_status()
    assert status.ticks == status.records_written == 50_000
    assert min(transport.uplink.fault_count, transport.downlink.fault_count) > 5000


def test_lossy_transport_preserves_body_episode(kalman_weights):
    def run_episode(transport):
        env = HardwareInTheLoop(gym.make("Being0World-v2"), transport)
        actions = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
        return [env.reset(seed=0), *map(env.step, actions)]

    np.testing.assert_equal(
        run_episode(LossyTransport(VirtualBoard(kalman_weights))),
        run_episode(VirtualBoard(kalman_weights)),
    )


def test_reboot_raises_until_reset(world, virtual_board):
    env = HardwareInTheLoop(world, virtual_board)
    expected = env.reset(seed=0), env.step(FULL_FORWARD)
    virtual_board.reboot()
    assert not any(virtual_board.body.duties)
    with pytest.raises(BoardRebootedError):
        env.step(FULL_FORWARD)
    with pytest.raises(BoardError, match="call reset to reconnect"):
        env.step(FULL_FORWARD)
    np.testing.assert_equal((env.reset(seed=0), env.step(FULL_FORWARD)), expected)


@pytest.mark.slow
def test_port_lock_timeout_and_disconnect_raise_distinct_errors(world, serve_in_subprocess):
    process, port = serve_in_subprocess()
    env = HardwareInTheLoop(world, port, timeout=0.3)
    with pytest.raises(BoardError, match="another program is using it"):
        Board(port)
    for duplicate in (copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="holds a board's port"):
            duplicate(env)

    expected = env.reset(seed=0), env.step(FULL_FORWARD)
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(BoardTimeoutError):
        env.step(-FULL_FORWARD)
    process.send_signal(signal.SIGCONT)  # its late replies must not be mistaken for new ones
    np.testing.assert_equal((env.reset(seed=0), env.step(FULL_FORWARD)), expected)

    process.kill()
    process.wait()
    with pytest.raises(BoardDisconnectedError):
        env.step(FULL_FORWARD)
    env.close()
    with pytest.raises(BoardError, match="cannot open"):
        Board(port)


@pytest.mark.parametrize("is_detected", [False, True])
def test_reset_reopens_port_after_reconnect(
    world, kalman_weights, serve_in_thread, tmp_path, is_detected
):
    class UnpluggableEndpoint(PtyEndpoint):
        is_unplugged = False

        def receive(self, timeout):
            if self.is_unplugged:
                os.close(self._master_fd)
                raise SystemExit
            return super().receive(timeout)

    endpoint = UnpluggableEndpoint()
    port = tmp_path / "ttyACM0"
    port.symlink_to(serve_in_thread(PolledBoard(kalman_weights), endpoint))
    env = HardwareInTheLoop(world, port)
    expected = env.reset(seed=0), env.step(FULL_FORWARD)
    endpoint.is_unplugged = True
    while port.exists():
        time.sleep(0.01)
    port.unlink()
    if is_detected:
        for operation in (lambda: env.step(FULL_FORWARD), env.reset):
            with pytest.raises(BoardDisconnectedError):
                operation()
    port.symlink_to(serve_in_thread(PolledBoard(kalman_weights)))
    np.testing.assert_equal((env.reset(seed=0), env.step(FULL_FORWARD)), expected)
    env.close()


def test_connection_errors_give_advice(monkeypatch):
    monkeypatch.setattr("creaturegym.hardware.protocol.HELLO_TIMEOUT", 0.1)
    port = PtyEndpoint().port
    with pytest.raises(BoardTimeoutError, match="If it is in its bootloader"):
        Board(port, timeout=0.1)
    with pytest.raises(BoardError, match="protocol 'nonesuch' not known"):
        Board("nonesuch://")

    def raise_termios_error(*_):
        raise termios.error(22, "Invalid argument")

    monkeypatch.setattr(serial.serialposix.termios, "tcflush", raise_termios_error)
    with pytest.raises(BoardError, match=r"cannot open .*Invalid argument"):
        Board(port)


def test_duplicate_request_does_not_extend_motor_timeout(kalman_weights):
    virtual_board = ManualClockBoard(kalman_weights, lockstep=False)
    arm = Frame(Request.ARM, 7, 1, bytes(12) + b"{}")
    drive = Frame(Request.DRIVE, 7, 2, struct.pack("<H2f", 500, 0, 1)).encode()
    virtual_board.write(Frame(Request.HELLO, 7, 0, b"").encode() + arm.encode() + drive)
    virtual_board.now_micros = 499_000
    virtual_board.write(drive)
    assert virtual_board.body.duties == [1023, 639, 1023, 639]
    virtual_board.now_micros = 500_000
    virtual_board.poll()
    assert not any(virtual_board.body.duties)


@pytest.mark.parametrize("is_broken", [False, True])
def test_close_stops_motors_on_unsynchronized_link(world, virtual_board, is_broken):
    env = HardwareInTheLoop(world, virtual_board)
    env.reset(seed=0)
    env.step(FULL_FORWARD)
    env.board._link.is_synchronized = not is_broken
    assert any(virtual_board.body.duties)
    env.close()
    assert not any(virtual_board.body.duties)


def test_repeated_hello_keeps_sequence_and_conflicts_fail(virtual_board):
    def send_frame(*fields):
        virtual_board.write(Frame(*fields).encode())
        return [
            (reply.type, reply.payload[:1]) for reply in FrameParser().feed(virtual_board.read())
        ]

    send_frame(Request.HELLO, 7, 0, b"")
    send_frame(Request.STOP, 7, 1, b"")
    send_frame(Request.STOP, 7, 2, b"")
    send_frame(Request.HELLO, 7, 0, b"")
    assert send_frame(Request.STOP, 7, 1, b"") == send_frame(Request.STOP, 7, 4, b"") == []
    assert send_frame(Request.STATUS, 7, 2, b"") == [(ERROR, b"\7")]
    assert send_frame(Request.TICK, 7, 3, struct.pack("<12f", *[math.nan] * 12)) == [(ERROR, b"\2")]
    assert send_frame(Request.DRIVE, 7, 4, bytes(10)) == [(ERROR, b"\3")]  # motors boot disarmed


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    payload=st.binary(max_size=80) | st.integers(230, 980).map(lambda size: b"\1" * size),
    junk=st.binary(max_size=50) | st.just(b"x" * 5000),
    link_id=st.integers(1, 2**32 - 1),
    chunk_size=st.integers(1, 70),
)
def test_parsers_find_frame_after_junk_in_any_chunks(
    virtual_board, payload, junk, link_id, chunk_size
):
    frame = Frame(Request.HELLO, link_id, 0, payload)
    stream = junk + frame.encode()
    parser = FrameParser()
    frames = []
    for start in range(0, len(stream), chunk_size):
        frames += parser.feed(stream[start : start + chunk_size])
        virtual_board.write(stream[start : start + chunk_size])
    assert frames == [frame]
    assert [reply[:2] for reply in FrameParser().feed(virtual_board.read())] == [
        (Request.HELLO | REPLY, link_id)
    ]


def test_step_frames_total_under_140_bytes(kalman_weights):
    class ByteCountingBoard(VirtualBoard):
        count = 0

        def write(self, data):
            super().write(data)
            self.count += len(data) + len(self._output)

    virtual_board = ByteCountingBoard(kalman_weights, lockstep=False)
    board = Board(virtual_board)
    for reset, step in (
        (
            lambda: board.reset_agent(0, Flag(0)),
            lambda: board.compute_action(np.ones(12, np.float32)),
        ),
        (
            lambda: board.reset_body(Flag(0), 0, {}),
            lambda: (board.apply_action(FULL_FORWARD, 1), board.read_observation()),
        ),
    ):
        reset()
        virtual_board.count = 0
        step()
        assert 0 < virtual_board.count < 140


def test_real_time_body_is_paced_and_counts_overruns(world, kalman_weights, monkeypatch):
    env = HardwareInTheLoop(world, VirtualBoard(kalman_weights, lockstep=False))
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    env.reset(seed=0)
    for compute_time in (0.01, 0.03, 0, 0.25, 0.01):
        clock[0] += compute_time
        env.step(FULL_FORWARD)
    assert clock[0] == pytest.approx(0.75)
    assert env.overruns == 1
