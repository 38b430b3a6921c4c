"""Run jobs on threads, processes or a cluster, behind one `concurrent.futures.Executor`."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from numbers import Integral
from typing import Any

import gymnasium as gym
import loky
import psutil
from gymnasium.envs.registration import EnvSpec

from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.rollouts.compat import (
    LOKY_LEAK_LIMIT_ENVIRON,
    CancelSafeProcessPoolExecutor,
    allow_child_processes,
    get_max_workers,
)
from creaturegym.rollouts.dask_executor import (
    DaskClient,
    open_client_executor,
    open_cluster_executor,
)

# The number of local workers (None is one per core), a Dask scheduler's address, a Dask client, or
# an executor.
Workers = int | str | DaskClient | Executor | None

MAX_WORKERS = 1024
MAX_CHUNKS = 256
SINGLE_THREAD_ENVIRON = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_IDLE_TIMEOUT = 120  # seconds, after which an idle worker exits and frees its memory
_PARENT_POLL_INTERVAL = 0.2  # seconds
_worker_state = threading.local()


class InProcessExecutor(ThreadPoolExecutor):
    """One thread in an otherwise idle process, whose CPU time therefore measures the jobs."""

    def __init__(self) -> None:
        super().__init__(1)


def resolve_worker_count(workers: object) -> int:
    """Validate `workers` as a count. None means one per core that this process may use."""
    count = loky.cpu_count() if workers is None else workers
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_WORKERS:
        raise InputError(f"workers must be an integer from 1 to {MAX_WORKERS}, got {count!r}")
    return int(count)


def is_local(workers: Workers) -> bool:
    """Return whether only this process and its children run the jobs of `workers`."""
    if isinstance(workers, InProcessExecutor):
        return True
    return not isinstance(workers, str | DaskClient | Executor)


@contextmanager
def open_executor(
    workers: Workers, use_threads: bool = False, max_workers: int = MAX_WORKERS
) -> Iterator[Executor]:
    """Yield the executor that `workers` specifies.

    Args:
        workers: A worker count, a Dask address or client, or an executor, which is left open.
        use_threads: Whether local workers are threads rather than processes.
        max_workers: An upper bound on the number of local workers.
    """
    if isinstance(workers, Executor):
        yield workers
    elif isinstance(workers, DaskClient):
        with open_client_executor(workers) as executor:
            yield executor
    elif isinstance(workers, str):
        with open_cluster_executor(workers) as executor:
            yield executor
    else:
        worker_count = min(resolve_worker_count(workers), max_workers)
        with open_local_executor(worker_count, use_threads) as executor:
            yield executor


@contextmanager
def open_local_executor(
    workers: int | None = None, use_threads: bool = False
) -> Iterator[Executor]:
    """Yield a pool of processes with one BLAS thread each, or a pool of threads.

    A worker's exception or crash is raised in the caller. An exception cancels unfinished jobs.

    Args:
        workers: The size of the pool. None is one worker per core.
        use_threads: Whether to use threads, which suits jobs that release the GIL.
    """
    if use_threads:
        thread_pool = ThreadPoolExecutor(resolve_worker_count(workers))
        try:
            yield thread_pool
        finally:
            thread_pool.shutdown(cancel_futures=True)
    else:
        allow_child_processes()
        process_pool = CancelSafeProcessPoolExecutor(
            resolve_worker_count(workers),
            env=SINGLE_THREAD_ENVIRON | LOKY_LEAK_LIMIT_ENVIRON,
            timeout=_IDLE_TIMEOUT,
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
        )
        try:
            yield process_pool
        except BaseException:
            process_pool.shutdown(kill_workers=True)
            raise
        process_pool.shutdown()


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    exit_with_parent(parent_pid)


def exit_with_parent(parent_pid: int) -> None:
    """Start a thread that kills this process and its descendants when `parent_pid` exits."""

    def monitor_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PARENT_POLL_INTERVAL)
        process = psutil.Process()
        kill_processes([*process.children(recursive=True), process])

    threading.Thread(target=monitor_parent, daemon=True).start()


def kill_processes(processes: Iterable[psutil.Process]) -> None:
    """Kill `processes`, ignoring any that have already exited."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def get_worker_env(spec: EnvSpec) -> gym.Env[Any, Any]:
    """Return this thread's env for `spec`, which is cached until a job asks for another spec."""
    if getattr(_worker_state, "spec", None) != spec:
        _worker_state.env = gym.make(spec)
        _worker_state.spec = spec
    env: gym.Env[Any, Any] = _worker_state.env
    return env


def split_into_chunks(
    items: Sequence[Any] | Array, batch_size: int, executor: Executor
) -> Iterator[Any]:
    """Split `items` into consecutive slices, one per job.

    A slice has `batch_size` items, or fewer if a worker would otherwise be idle, or more if there
    would otherwise be over `MAX_CHUNKS` slices.
    """
    worker_count = get_max_workers(executor) or resolve_worker_count(None)
    items_per_worker = math.ceil(len(items) / worker_count)
    min_chunk_size = max(1, math.ceil(len(items) / MAX_CHUNKS))
    chunk_size = max(min_chunk_size, min(batch_size, items_per_worker))
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))
