"""Run jobs on a Dask cluster, through the same executor interface as local workers."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import cloudpickle

from creaturegym.core.errors import InputError, require_extra
from creaturegym.rollouts.compat import check_dask_connection, disable_dask_logging

CONNECT_TIMEOUT = 10  # seconds


@runtime_checkable
class DaskClient(Protocol):
    """A `distributed.Client`, which `isinstance` recognises without importing Dask."""

    status: str

    def get_executor(self, **options: Any) -> Executor:
        """Return an executor that submits jobs through this client."""


class _DaskExecutor(Executor):
    """An executor that sends each job as bytes, so that the scheduler never imports an agent."""

    def __init__(self, client: DaskClient) -> None:
        self._executor = client.get_executor(pure=False)

    def submit[Result](
        self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Future[Result]:
        pickled_job = cloudpickle.dumps((fn, args, kwargs))
        return self._executor.submit(_run_pickled_job, str(Path.cwd()), pickled_job)


def _run_pickled_job(working_directory: str, pickled_job: bytes) -> Any:
    # On a shared file system, the worker can then import the modules beside the caller.
    if working_directory not in sys.path and os.access(working_directory, os.R_OK):
        sys.path.append(working_directory)
    function, args, kwargs = pickle.loads(pickled_job)
    return function(*args, **kwargs)


@contextmanager
def open_client_executor(client: DaskClient) -> Iterator[Executor]:
    """Yield an executor for `client`, which stays open afterwards.

    Dask reschedules the jobs of a lost worker, and delivers each result once.

    Raises:
        BrokenExecutor: If the scheduler is lost, or a job kills every worker that runs it.
    """
    from distributed import KilledWorker

    try:
        yield _DaskExecutor(client)
    except KilledWorker as error:
        raise BrokenExecutor("a job killed every Dask worker that ran it") from error
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise BrokenExecutor("the Dask scheduler disconnected before all jobs finished") from error


@contextmanager
def open_cluster_executor(address: str) -> Iterator[Executor]:
    """Connect to the Dask scheduler at `address`, and yield an executor for it."""
    require_extra("cluster", "distributed")
    import distributed

    try:
        check_dask_connection(address, CONNECT_TIMEOUT)
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address!r}: {error}") from error
    with disable_dask_logging(), client, open_client_executor(client) as executor:
        yield executor
