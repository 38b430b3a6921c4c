"""SD card faults: a transient error, a stall and a full card."""

import time

import numpy as np
import pytest
from boards import ManualClockBoard, PolledBoard

from creaturegym.hardware import Board, BoardError
from creaturegym.hardware.protocol import Flag, Region
from creaturegym.hardware.records import RECORD_DTYPE, RING_BYTES, parse_valid_records
from creaturegym.hardware.virtual.faults import Faults


def run_episode(virtual_board, step_count=100):
    board = Board(virtual_board)
    board.start_standalone_episode(Flag.RECORDING, step_count)
    return board


def get_record_counts(board):
    status = board.get_status()
    return status.records_written, status.records_lost, status.card_errors


def test_transient_card_error_loses_no_records(kalman_weights):
    healthy_board = PolledBoard(kalman_weights)
    failing_board = PolledBoard(kalman_weights, faults=Faults(card="fails-once"))
    assert get_record_counts(run_episode(healthy_board)) == (100, 0, 0)
    assert get_record_counts(run_episode(failing_board)) == (100, 0, 1)
    assert failing_board.storage.tobytes() == healthy_board.storage.tobytes()


def test_full_card_counts_lost_records_and_replay_skips_gap(kalman_weights):
    class RecoveringCardBoard(PolledBoard):
        def _step_simulation(self):
            super()._step_simulation()
            if self.body.step_count == 30:
                self.faults = Faults()

    virtual_board = RecoveringCardBoard(kalman_weights, faults=Faults(card="full"))
    board = run_episode(virtual_board)
    # The first write after recovery also fails once.
    assert get_record_counts(board) == (90, 10, 11)
    records = parse_valid_records(virtual_board.storage[:RING_BYTES].tobytes())
    assert records["sequence"].tolist() == list(range(90))
    assert (records["milliseconds"] // 100).tolist() == [*range(20), *range(30, 100)]
    assert board.run_replay().records_learned == 19 + (70 - 32 - 1)


def test_replay_retries_unreadable_records(kalman_weights):
    class UnreadableCardBoard(PolledBoard):
        failures = 0

        def _read_storage(self, storage, offset, address, count):
            if storage and offset == 50 * RECORD_DTYPE.itemsize and self.failures:
                self.failures -= 1
                self._card_has_failed = True
            return super()._read_storage(storage, offset, address, count)

    virtual_board = UnreadableCardBoard(kalman_weights)
    board = run_episode(virtual_board)
    policy = board.read_region(Region.POLICY, 500)
    virtual_board.failures = 3
    with pytest.raises(BoardError, match="could not read its SD card"):
        board.run_replay(job_id=7)
    assert board.get_status().generation == 0
    assert board.read_region(Region.POLICY, 500) == policy
    assert board.run_replay(job_id=7).records_learned == 99

    virtual_board.failures = 1
    virtual_board.reboot()
    assert get_record_counts(Board(virtual_board)) == (100, 0, 1)
    virtual_board.failures = 2
    virtual_board.reboot()
    board = run_episode(virtual_board, 5)
    assert board.get_status().records_lost == 5
    with pytest.raises(BoardError, match="missing, full, unreadable"):
        board.run_replay()


@pytest.mark.parametrize("driver", ["host", "standalone"])
def test_motors_time_out_while_card_stalls(kalman_weights, monkeypatch, driver):
    virtual_board = ManualClockBoard(
        kalman_weights, lockstep=False, faults=Faults(card="stalls", card_fault_at=0)
    )
    board = Board(virtual_board)
    running_times = [0]

    def mock_sleep(seconds):
        virtual_board.now_micros += round(1e6 * seconds)
        if any(virtual_board.body.duties):
            running_times.append(virtual_board.now_micros)

    monkeypatch.setattr(time, "sleep", mock_sleep)
    start = 2**32 - 200_000  # the 32-bit deadline wraps around during the test
    virtual_board.now_micros = start
    if driver == "host":
        board.reset_body(Flag.RECORDING, 0, {})
        board.apply_action(np.float32([0, 1]), 0.5)
    else:
        virtual_board.start_standalone(0)
        virtual_board.poll()
    assert virtual_board.now_micros - start == 5_000_000
    print(f"stopped after {(running_times[-1] - start) / 1e6} s")
    assert 400_000 < running_times[-1] - start <= 500_000
