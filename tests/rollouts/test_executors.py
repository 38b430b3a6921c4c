"""Local executors: the environment of their workers, and how failures reach the caller."""

import os
import time
from concurrent.futures import BrokenExecutor

import pytest

from creaturegym.rollouts.executors import open_local_executor


def test_blas_thread_limit_applies_only_to_workers():
    original_environ = dict(os.environ)
    with open_local_executor(2) as executor:
        assert executor.submit(os.getenv, "OPENBLAS_NUM_THREADS").result() == "1"
    assert dict(os.environ) == original_environ


@pytest.mark.parametrize("use_threads", [False, True])
def test_worker_exception_propagates(use_threads):
    with open_local_executor(2, use_threads) as executor, pytest.raises(ValueError, match="'nine'"):
        list(executor.map(int, ["1", "nine"]))


def test_cancelled_jobs_log_nothing(caplog):
    with pytest.raises(TypeError), open_local_executor(1) as executor:
        list(executor.map(time.sleep, ["invalid", *[100] * 20]))
    assert not caplog.text


def test_worker_crash_raises_broken_executor():
    with open_local_executor(2) as executor, pytest.raises(BrokenExecutor):
        executor.submit(os._exit, 1).result(timeout=60)
