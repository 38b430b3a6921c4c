"""Subprocesses that run agents, so that a hang or an exit fails only that agent's row.

A sandbox protects against accidents, not against malicious code. Each worker, local or on a
cluster, keeps one sandbox process.
"""

import faulthandler
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

from creaturegym.rollouts.executors import SINGLE_THREAD_ENVIRON, exit_with_parent, kill_processes

# The result of a job. See `jobs.Job.run` for its keys.
Reply = dict[str, Any]

_IS_POSIX = os.name == "posix"  # Windows has no process groups, and cannot poll a pipe
_POLL_INTERVAL = 0.25  # seconds
_worker_state = threading.local()
# Set inside a sandbox. It holds the watchdog's latest note, then the stack dump of any crash.
_crash_log: IO[str]


class SandboxConfig(NamedTuple):
    """Calls with equal configs may share a process."""

    isolation_key: str
    working_directory: str
    import_path: tuple[str, ...]


class CrashError(Exception):
    """The sandbox process exited without replying.

    Attributes:
        note: The `note` of the last call to `reset_watchdog`.
        stack: The output of `faulthandler`, if any.
        timed_out: Whether the watchdog ended the process.
    """

    def __init__(self, exit_code: int, crash_log: str) -> None:
        self.note, _, self.stack = crash_log.partition("\n")
        self.timed_out = self.stack.startswith("Timeout")
        if exit_code >= 0:
            super().__init__(f"exited with code {exit_code}")
        else:
            super().__init__(f"killed by signal {-exit_code}")


class _Sandbox:
    """A subprocess that runs `serve_requests`. `close` kills it and its descendants."""

    def __init__(self, config: SandboxConfig) -> None:
        self.config = config
        self._crash_log = tempfile.NamedTemporaryFile("w+", errors="replace", delete=False)  # noqa: SIM115
        self._descendants: set[psutil.Process] = set()
        command = f"from {__name__} import serve_requests; serve_requests()"
        arguments = str(os.getpid()), self._crash_log.name, *config.import_path
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", command, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=config.working_directory if os.access(config.working_directory, os.X_OK) else None,
            env=os.environ | SINGLE_THREAD_ENVIRON,
            start_new_session=True,  # so that an agent's subprocesses can be killed with it
        )
        self.close = weakref.finalize(
            self, _kill_sandbox, self._process, self._descendants, self._crash_log
        )

    def call(self, function: Callable[..., Reply], arguments: tuple[Any, ...]) -> Reply:
        """Return `function(*arguments)` from the subprocess, or raise `CrashError`."""
        request_pipe = self._process.stdin
        reply_pipe = self._process.stdout
        assert request_pipe
        assert reply_pipe
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            pickle.dump((function, arguments), request_pipe)
            request_pipe.flush()
            # Poll, because a child that the agent forked keeps the pipe open after a crash.
            while self._process.poll() is None:
                if not _IS_POSIX or select.select([reply_pipe], [], [], _POLL_INTERVAL)[0]:
                    reply: Reply = pickle.load(reply_pipe)
                    return reply
                self._descendants.update(_list_descendants(self._process))
        exit_code = self._process.wait()
        self._crash_log.seek(0)
        crash_log = self._crash_log.read()
        self.close()
        raise CrashError(exit_code, crash_log)


def _list_descendants(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        if process.returncode is None:
            return psutil.Process(process.pid).children(recursive=True)
    return []


def _kill_sandbox(
    process: subprocess.Popen[bytes], known_descendants: set[psutil.Process], crash_log: IO[str]
) -> None:
    # Some descendants may have left the process group.
    kill_processes([*known_descendants, *_list_descendants(process)])
    with suppress(OSError), crash_log, process:
        _kill_process_group(process.pid)
    Path(crash_log.name).unlink(missing_ok=True)


def _kill_process_group(leader_pid: int) -> None:
    if _IS_POSIX:
        os.killpg(leader_pid, signal.SIGKILL)
    else:
        os.kill(leader_pid, signal.SIGTERM)


def call_in_sandbox(
    config: SandboxConfig, function: Callable[..., Reply], *arguments: Any
) -> Reply:
    """Call `function(*arguments)` in a process that no other config has used.

    Raises:
        CrashError: The process exited or timed out.
    """
    sandbox: _Sandbox | None = getattr(_worker_state, "sandbox", None)
    if sandbox is None or not sandbox.close.alive or sandbox.config != config:
        close_sandbox()
        sandbox = _Sandbox(config)
        _worker_state.sandbox = sandbox
    return sandbox.call(function, arguments)


def close_sandbox() -> None:
    """Kill this worker's sandbox and its descendants."""
    if sandbox := vars(_worker_state).pop("sandbox", None):
        sandbox.close()


def reset_watchdog(timeout: float, note: str = "") -> None:
    """Make the calling sandbox exit unless it replies, or calls this again, in `timeout` seconds.

    The watchdog fires even while the GIL is held. After a crash, `note` is `CrashError.note`.
    """
    _crash_log.seek(0)
    _crash_log.truncate()
    print(note, file=_crash_log, flush=True)
    faulthandler.dump_traceback_later(timeout, exit=True, file=_crash_log)


def serve_requests() -> None:
    """Run the sandbox's main loop, which answers pickled calls until its worker exits."""
    global _crash_log
    parent_pid, crash_log_path, *import_path = sys.argv[1:]
    del sys.argv[1:]
    sys.path += [directory for directory in import_path if directory not in sys.path]
    exit_with_parent(int(parent_pid))
    _crash_log = Path(crash_log_path).open("w")  # noqa: SIM115
    with suppress(OSError):  # both processes have it open, so a kill now leaves no file behind
        Path(crash_log_path).unlink()
    faulthandler.enable(_crash_log)
    with _open_duplicate(0, "rb") as request_pipe, _open_duplicate(1, "wb") as reply_pipe:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # redirect an agent's stdout to stderr
        with suppress(EOFError, BrokenPipeError):
            while True:
                function, arguments = pickle.load(request_pipe)
                reply = function(*arguments)
                faulthandler.cancel_dump_traceback_later()
                sys.stdout.flush()
                pickle.dump(reply, reply_pipe)
                reply_pipe.flush()
        _kill_process_group(os.getpid())  # also ends any thread or process that an agent started


def _open_duplicate(descriptor: int, mode: str) -> IO[Any]:
    return os.fdopen(os.dup(descriptor), mode)
