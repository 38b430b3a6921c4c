"""The ring buffer, replay and the stored policy, including power loss during a write."""

import csv
import time

import gymnasium as gym
import numpy as np
import pytest
from boards import ManualClockBoard, PolledBoard
from command_line import run_command

from creaturegym import make_agent
from creaturegym.hardware import Board, BoardAgent, BoardError
from creaturegym.hardware.protocol import Flag, Region
from creaturegym.hardware.records import RECORD_DTYPE, RING_BYTES, parse_valid_records
from creaturegym.hardware.weights import pack_weights

POLICY_BYTES = 4 * (35 + 35 * 35 + 2)
ONLINE_FLAGS = Flag.LEARNING | Flag.RECORDING


class PowerLossBoard(PolledBoard):
    """A board that loses power after `write_budget` more bytes have been written."""

    write_budget = None
    readable_record_count = 5000

    def _write_storage(self, offset, data):
        if self.write_budget is None:
            return super()._write_storage(offset, data)
        super()._write_storage(offset, data[: self.write_budget])
        is_complete = self.write_budget >= len(data)
        self.write_budget = max(0, self.write_budget - len(data))
        return is_complete

    def _read_storage(self, storage, offset, address, count):
        is_unreadable = (
            storage and self.readable_record_count * RECORD_DTYPE.itemsize <= offset < RING_BYTES
        )
        return not is_unreadable and super()._read_storage(storage, offset, address, count)


def read_policy(board):
    return board.get_status().generation, board.read_region(Region.POLICY, POLICY_BYTES)


def test_replay_uses_each_record_and_job_once(world, virtual_board):
    board = Board(virtual_board)
    board.start_standalone_episode(ONLINE_FLAGS, 300)
    assert board.run_replay(job_id=5).records_learned == 299
    learned_policy = read_policy(board)
    virtual_board.reboot()
    board = Board(virtual_board)
    board.start_standalone_episode(ONLINE_FLAGS, 100)
    board.run_replay(job_id=5)
    assert read_policy(board) == learned_policy
    assert [board.run_replay().records_learned for _ in range(2)] == [99, 0]
    reflashed_board = PolledBoard(
        pack_weights(make_agent("kalman", world, units=8)), virtual_board.storage
    )
    assert Board(reflashed_board).get_status().generation == 0


def test_replay_does_not_affect_running_episode(kalman_weights):
    def generate_actions(replay_step):
        agent = BoardAgent(PolledBoard(kalman_weights))
        observations = np.random.default_rng(0).random((99, 12))
        agent.reset(0)
        for step, observation in enumerate(observations):
            if step == replay_step:
                assert agent.board.run_replay().records_learned
            yield agent.act(observation).tolist()

    assert list(generate_actions(50)) == list(generate_actions(None))


@pytest.mark.parametrize("cause", ["sensor_failure", "late_step"])
def test_replay_skips_transition_across_pause(kalman_weights, cause):
    class SensorFailureBoard(ManualClockBoard):
        has_sensor_failure = False

        def _read_sensors(self, readings):
            super()._read_sensors(readings)
            if self.has_sensor_failure:
                readings.contents.valid = 0

    virtual_board = SensorFailureBoard(kalman_weights, lockstep=False)
    virtual_board.start_standalone(0)
    for step in range(61):
        virtual_board.has_sensor_failure = step == 30 and cause == "sensor_failure"
        if step != 30 or virtual_board.has_sensor_failure:
            virtual_board.poll()
        virtual_board.body.step()
        virtual_board.now_micros += 100_000
    board = Board(virtual_board)
    board.stop()
    record_count = board.get_status().records_written
    assert board.run_replay().records_learned == record_count - 2 > 50
    assert board.read_region(Region.POLICY, POLICY_BYTES) == board.read_region(
        Region.LEARNED, POLICY_BYTES
    )


@pytest.mark.slow
def test_power_loss_during_record_loses_only_that_record(kalman_weights):
    virtual_board = PowerLossBoard(kalman_weights)
    Board(virtual_board).start_standalone_episode(
        ONLINE_FLAGS, 5010
    )  # so that each write replaces an old record
    before = virtual_board.storage.copy()
    surviving_records = parse_valid_records(before[:RING_BYTES].tobytes())[1:]
    assert surviving_records["sequence"].tolist() == list(range(11, 5010))
    for written_bytes in range(RECORD_DTYPE.itemsize + 1):
        virtual_board.storage[:] = before
        virtual_board.write_budget = written_bytes
        virtual_board.reboot()
        Board(virtual_board).start_standalone_episode(ONLINE_FLAGS, 1)
        virtual_board.reboot()
        records = parse_valid_records(virtual_board.storage[:RING_BYTES].tobytes())
        is_surviving = np.isin(records["sequence"], surviving_records["sequence"])
        assert records[is_surviving].tobytes() == surviving_records.tobytes()
        is_complete = written_bytes == RECORD_DTYPE.itemsize
        expected_count = 5011 if is_complete else 5010
        assert Board(virtual_board).get_status().records_written == expected_count
        assert records["sequence"][-1] + 1 == expected_count


@pytest.mark.slow
def test_power_loss_during_policy_write_keeps_old_policy(world):
    virtual_board = PowerLossBoard(pack_weights(make_agent("kalman", world, units=2)))
    board = Board(virtual_board)
    stages = []
    for _ in range(3):
        board.start_standalone_episode(ONLINE_FLAGS, 50)
        board.run_replay()
        stages.append((virtual_board.storage.copy(), read_policy(board)))
    (before, old), (after, new) = stages[1:]
    start = RING_BYTES + 8192
    length = 24 + POLICY_BYTES + 4
    virtual_board.readable_record_count = 0  # skips the scan of the ring in each of 5000 boots
    for written_bytes in range(length + 1):
        virtual_board.storage[:] = after
        virtual_board.storage[start + written_bytes :] = before[start + written_bytes :]
        virtual_board.reboot()
        is_complete = (virtual_board.storage[start:] == after[start:]).all()
        assert read_policy(Board(virtual_board)) == (new if is_complete else old)

    virtual_board.storage[:] = before
    virtual_board.readable_record_count = 5000
    virtual_board.write_budget = 1000
    virtual_board.reboot()
    board = Board(virtual_board)
    with pytest.raises(BoardError, match="has kept the old one"):
        board.run_replay()
    assert read_policy(board) == old


def wait_for_steps(port, step_count):
    """Poll until the episode reaches `step_count`, since `board live` returns at its start."""
    deadline = time.monotonic() + 60
    with Board(port) as board:
        while board.get_status().ticks < step_count:
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.mark.slow
def test_records_and_policy_survive_process_restart(serve_in_subprocess, tmp_path):
    process, port = serve_in_subprocess("--storage", tmp_path / "card", "--agent-set", "units=16")
    run_command(f"board live --port {port} --ticks 400 --seed 2")
    wait_for_steps(port, 400)
    assert "399 records" in run_command(f"board sleep --port {port}").output
    process.kill()
    process.wait()

    _, port = serve_in_subprocess(
        "--storage", tmp_path / "card", "--agent-set", "units=16", "--real-time"
    )
    assert '"generation": 1' in run_command(f"board status --port {port} --json").output
    run_command(f"board records --port {port} --out {tmp_path}/life.csv")
    rows = list(csv.DictReader((tmp_path / "life.csv").read_text().splitlines()))
    assert [row["starts_life"] for row in rows] == ["1"] + ["0"] * 399
    assert rows[-1]["sequence"] == "399"
    assert rows[-1]["milliseconds"] == "39900"
    initial_observation = gym.make("Being0World-v2").reset(seed=2)[0]
    assert float(rows[0]["current"]) == pytest.approx(initial_observation[5], abs=1e-4)

    run_command(f"board live --port {port} --ticks 0")
    wait_for_steps(port, 3)
    run_command(f"board stop --port {port}")
    with Board(port) as board:
        assert board.get_status().ticks >= 3
        assert board.get_status()[-2:] == (0, 0)
