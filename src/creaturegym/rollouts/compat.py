"""Workarounds for other libraries, and every use of their private members.

Each one names the release that it was checked against, and the change that would make it needless.
"""

import copyreg
import logging
import multiprocessing
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, InvalidStateError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import cloudpickle
import gymnasium as gym
import loky
from gymnasium.utils import EzPickle

# loky 3.7 replaces a worker that has grown by 300 MB, so importing torch counts as a memory leak.
# Remove this when the limit is an argument of the executor.
LOKY_LEAK_LIMIT_ENVIRON = {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}


class CancelSafeProcessPoolExecutor(loky.ProcessPoolExecutor):  # type: ignore[misc]
    """A process pool that can be killed while it holds cancelled futures.

    loky 3.7 calls `set_exception` on them in `shutdown(kill_workers=True)`, and logs a traceback.
    Remove this when loky skips them there, as it does for a broken pool.
    """

    def submit(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        future = super().submit(fn, *args, **kwargs)
        future.__class__ = _CancelSafeFuture
        return future


class _CancelSafeFuture(loky.Future):  # type: ignore[misc]
    def set_exception(self, exception: BaseException) -> None:
        with suppress(InvalidStateError):
            super().set_exception(exception)


def allow_child_processes() -> None:
    """Let this process start children, even if it is a daemonic worker of a user's pool.

    Python 3.14's multiprocessing forbids that because the children could be orphaned, but ours
    exit with their parent. Remove this when loky starts its workers without that check.
    """
    multiprocessing.current_process().daemon = False


def get_max_workers(executor: Executor) -> int | None:
    """Return the size of a local pool, or None for an executor that has none, such as Dask's.

    It is private in Python 3.14 and loky 3.7. Remove this when `Executor` makes it public.
    """
    return vars(executor).get("_max_workers")


def check_dask_connection(address: str, timeout: float) -> None:
    """Raise `OSError` or `ValueError` unless `address` accepts a connection in `timeout` seconds.

    The client of distributed 2027.1 retries any address for a long time, and logs as it gives up.
    Remove this when it can fail at once.
    """
    from distributed.comm import get_address_host_port

    socket.create_connection(get_address_host_port(address), timeout).close()


@contextmanager
def disable_dask_logging() -> Iterator[None]:
    """Disable the Dask client's loggers within the block.

    distributed 2027.1 logs tracebacks for a lost scheduler, besides raising an exception. Remove
    this when it only raises.
    """
    with ExitStack() as stack:
        for name in ("distributed", "distributed.client"):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield


class StatePreservingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that stores the attributes of an `EzPickle` object.

    Gymnasium 1.4 rebuilds such an object from its constructor arguments, which loses any later
    change. Remove this when `EzPickle` preserves attributes.
    """

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, EzPickle):
            create_instance = copyreg.__newobj__  # type: ignore[attr-defined]
            return create_instance, (type(value),), vars(value), None, None, _set_attributes
        return super().reducer_override(value)


def _set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    vars(instance).update(attributes)


def get_max_episode_steps(wrapper: gym.wrappers.TimeLimit[Any, Any]) -> int:
    """Return the limit of `wrapper`. Gymnasium 1.4 keeps it private; remove this when public."""
    return wrapper._max_episode_steps


def get_saved_kwargs(wrapper: gym.Env[Any, Any]) -> dict[str, Any]:
    """Return the arguments that `RecordConstructorArgs` stored in `wrapper`, if any.

    Gymnasium 1.4 keeps them private. Remove this when they are public.
    """
    saved_kwargs: dict[str, Any] = vars(wrapper).get("_saved_kwargs", {})
    return saved_kwargs


def get_action_repeat_range(wrapper: gym.Env[Any, Any]) -> tuple[int, int]:
    """Return the minimum and maximum number of inner steps that `wrapper` takes per action.

    The frame-skipping wrappers of Gymnasium 1.4 and SuperSuit 3.11 each store this differently, and
    one of them privately. Remove this when they share a public attribute.
    """
    if isinstance(wrapper, gym.wrappers.RepeatAction):
        return wrapper.num_repeats, wrapper.num_repeats
    if isinstance(wrapper, gym.wrappers.MaxAndSkipObservation):
        return wrapper._skip, wrapper._skip
    if type(wrapper).__name__ == "frame_skip_gym":  # SuperSuit's frame_skip_v0
        frame_range = vars(wrapper)["num_frames"]
        return frame_range[0], frame_range[1]
    return 1, 1
