"""Fixtures that create and serve virtual boards."""

import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import gymnasium as gym
import pytest
from boards import PolledBoard
from support import CLI_PATH, require_program

from creaturegym import make_agent
from creaturegym.hardware.virtual import server
from creaturegym.hardware.weights import pack_weights


@pytest.fixture(scope="session")
def kalman_weights():
    """Pack an untrained `kalman`. Its users need a C compiler."""
    require_program("cc")
    return pack_weights(make_agent("kalman", gym.make("Being0World-v2")))


@pytest.fixture
def virtual_board(kalman_weights):
    return PolledBoard(kalman_weights)


@pytest.fixture
def serve_in_thread():
    """Return a function that serves a virtual board from a thread, and returns its port."""
    threads = []
    stop_event = threading.Event()

    def run_server(virtual_board, endpoint):
        receive = endpoint.receive
        endpoint.receive = lambda timeout: sys.exit() if stop_event.is_set() else receive(timeout)
        with suppress(SystemExit):
            server.serve_forever(virtual_board, endpoint)

    def start_server(virtual_board, endpoint=None):
        endpoint = endpoint or server.PtyEndpoint()
        threads.append(threading.Thread(target=run_server, args=(virtual_board, endpoint)))
        threads[-1].start()
        return endpoint.port

    yield start_server
    stop_event.set()
    for thread in threads:
        thread.join()


@pytest.fixture
def serve_in_subprocess(kalman_weights):
    """Return a function that starts `creaturegym board virtual`, and returns (process, port)."""
    with ExitStack() as stack:

        def start_server(*options):
            command = [CLI_PATH, "board", "virtual", *map(str, options)]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            return process, process.stdout.readline().strip()

        yield start_server
