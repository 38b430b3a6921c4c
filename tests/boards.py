"""Virtual boards, mocks and assertions that the hardware tests share."""

import hashlib
import os
import select
import struct
import threading
import tty
import zlib
from contextlib import suppress

import numpy as np

from creaturegym import make_agent
from creaturegym.agents.being0.learner import Learner
from creaturegym.hardware import Board
from creaturegym.hardware.calibration import VirtualOperator, calibrate_board
from creaturegym.hardware.kinds import KINDS
from creaturegym.hardware.protocol import Region
from creaturegym.hardware.virtual.board import VirtualBoard
from creaturegym.hardware.weights import to_float32_bytes

# Settings for each built-in kind.
SMALL_SETTINGS = {name: {"units": 3} for name in ("kalman", "being0", "forager", "cfc", "mlp")}
SMALL_SETTINGS |= {"homing": {}, "linear": {}}
FULL_SIZE_SETTINGS = {name: {} for name in SMALL_SETTINGS} | {"cfc": {"normalise": True}}


class PolledBoard(VirtualBoard):
    """An in-process virtual board that finishes all pending work after each write."""

    def write(self, data):
        super().write(data)
        while self.poll():
            pass


class ManualClockBoard(PolledBoard):
    """A board whose clock is `now_micros`, which the test sets."""

    now_micros = 0

    def _get_micros(self):
        return self.now_micros


def make_fixed_agent(env, spec, **settings):
    """Build an agent with nonzero weights that, as on a board, `reset` does not redraw."""
    agent = make_agent(spec, env, **settings)
    rng = np.random.default_rng(0)
    arrays = agent.arrays()
    if spec in KINDS and not isinstance(agent, Learner):
        arrays = {name: array + rng.normal(0, 0.1, array.shape) for name, array in arrays.items()}
    agent.restore(arrays)
    return agent


def run_calibration(virtual_board):
    board = Board(virtual_board)
    return calibrate_board(board, VirtualOperator(board, print))


def export_policy_bytes(host_agent, board):
    return to_float32_bytes(KINDS[board.info.kind].export_agent(host_agent).policy)


def assert_episode_parity(env, host_agent, board_agent, seed):
    """Assert that all actions and hidden states, and the final policy, are bit-exact."""
    board = board_agent.board
    observation, _ = env.reset(seed=seed)
    done = False
    host_agent.reset(seed)
    board_agent.reset(seed)
    while not done:
        action = host_agent.act(observation)
        assert board_agent.act(observation).tobytes() == action.tobytes()
        state = KINDS[board.info.kind].get_hidden_state(host_agent)
        assert board_agent.last_result.state_crc == zlib.crc32(state.tobytes())
        observation, _, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
    assert board.read_region(Region.LEARNED, board.info.policy_bytes) == export_policy_bytes(
        host_agent, board
    )


def assert_replay_matches_online_learning(host_agent, board):
    old_policy = board.read_region(Region.POLICY, board.info.policy_bytes)
    board.run_replay()
    new_policy = board.read_region(Region.POLICY, len(old_policy))
    assert new_policy != old_policy
    assert new_policy == export_policy_bytes(host_agent, board)


class MockRomLoader:
    """A mock of an ESP32's ROM loader on a pseudo-terminal, following esptool's documentation."""

    def __init__(self, table, chip_id=9, stuck_byte=None, firmware=b""):
        self.flash = bytearray(b"\xff" * 2**23)
        self.flash[0x8000 : 0x8000 + len(table)] = table
        self.flash[0x20000 : 0x20000 + len(firmware)] = firmware
        self._chip_id = chip_id
        self._stuck_byte = stuck_byte
        self._master_fd, self._slave_fd = os.openpty()
        tty.setraw(self._slave_fd)
        self.port = os.ttyname(self._slave_fd)
        self._is_closing = False
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def close(self):
        self._is_closing = True
        self._thread.join()
        os.close(self._slave_fd)
        os.close(self._master_fd)

    def _serve(self):
        buffer = b""
        with suppress(OSError):
            while not self._is_closing:
                ready = select.select([self._master_fd], [], [], 0.05)[0]
                data = os.read(self._master_fd, 4096) if ready else b""
                *packets, buffer = (buffer + data).split(b"\xc0")
                for packet in filter(None, packets):
                    packet = packet.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")
                    value, body = self._handle_command(packet[1], packet[8:])
                    reply = (
                        struct.pack("<BBHI", 1, packet[1], len(body) + 4, value) + body + bytes(4)
                    )
                    reply = reply.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc")
                    os.write(
                        self._master_fd, b"\xc0%b\xc0" % reply * (8 if packet[1] == 0x08 else 1)
                    )

    def _handle_command(self, command, data):
        words = struct.unpack_from(f"<{min(len(data) // 4, 4)}I", data)
        if command == 0x08:  # sync
            return 0x20120707, b""
        if command == 0x0A:  # read a register: only the flash chip's 8 MB id is not zero
            return 0x1740EF if words[0] == 0x60002058 else 0, b""
        if command == 0x14:  # security info
            return 0, bytes(12) + struct.pack("<II", self._chip_id, 0)
        if command == 0x0E:  # read flash
            return 0, bytes(self.flash[words[0] : words[0] + 64])
        if command == 0x13:  # MD5
            return 0, hashlib.md5(self.flash[words[0] : words[0] + words[1]]).hexdigest().encode()
        if command in (0x02, 0x10):  # begin a plain or a compressed write
            self._write_offset = words[3]
            self._decompressor = zlib.decompressobj()
        if command in (0x03, 0x11):
            block = data[16:] if command == 0x03 else self._decompressor.decompress(data[16:])
            self.flash[self._write_offset : self._write_offset + len(block)] = block
            self._write_offset += len(block)
            if self._stuck_byte:
                self.flash[self._stuck_byte] = 0x55
        return 0, b""
