"""Speed comparisons for a host that drives a virtual board in another process."""

import subprocess
import sys
import weakref
from functools import partial

import gymnasium as gym

from creaturegym.agents.factory import make_agent
from creaturegym.benchmarks.speed.timer import Comparison, Workload
from creaturegym.benchmarks.speed.workloads import make_act_step_workload, make_user_loop_workload
from creaturegym.hardware import BoardAgent, HardwareInTheLoop

ENV_ID = "Being0World-v2"


def make_board_workload(is_body_on_board: bool) -> Workload:
    """Build a workload that runs one episode, with either the body or the agent on the board."""
    command = [sys.executable, "-m", "creaturegym", "board", "virtual"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout
    port = process.stdout.readline().strip()
    env = gym.make(ENV_ID, max_episode_steps=500)
    if is_body_on_board:
        board_env = HardwareInTheLoop(env, port)
        workload = make_act_step_workload(board_env, make_agent("builtin:kalman", env))
    else:
        workload = make_act_step_workload(env, BoardAgent(port))
    weakref.finalize(workload, process.kill)
    return workload


COMPARISONS = [
    Comparison(
        f"virtual board, with the {part} on it",
        partial(make_board_workload, is_body_on_board=part == "body"),
        "the same life in simulation",
        partial(make_user_loop_workload, ENV_ID, "kalman"),
        required_modules=("termios",),
    )
    for part in ("brain", "body")
]
