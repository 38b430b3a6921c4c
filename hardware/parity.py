"""`board check`: compares the board's agent with the same agent on the host, step by step."""

import zlib
from dataclasses import asdict
from statistics import median
from typing import Any

import numpy as np

from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.factory import make_env
from creaturegym.hardware.agent import BoardAgent
from creaturegym.hardware.kinds import KINDS
from creaturegym.hardware.protocol import Region
from creaturegym.hardware.sensors import SensorSettings
from creaturegym.hardware.weights import download_agent, to_float32_bytes


def check_parity(board_agent: BoardAgent, step_count: int, seed: int = 0) -> dict[str, Any]:
    """Run a copy of the board's agent on the host, and send the board the same observations.

    Args:
        board_agent: The agent to check, with learning enabled.
        step_count: The episode's length.
        seed: The seed of the env and of the agent's exploration noise.

    Returns:
        The differences between the two, and the board's compute time and memory use. The keys
        are those of `board check --json`.
    """
    board = board_agent.board
    info = board.info
    env = make_env("Being0World-v2", **asdict(SensorSettings.from_traits(info.traits)))
    host_agent = download_agent(board)
    kind = KINDS[info.kind]
    observation, _ = env.reset(seed=seed)
    host_agent.reset(seed)
    board_agent.reset(seed)
    mismatch_count = 0
    max_deviation = 0.0
    step_microseconds = []
    for _ in create_progress_bar(range(step_count), unit="step"):
        action = host_agent.act(observation)
        host_state = kind.get_hidden_state(host_agent)
        is_action_equal = board_agent.act(observation).tobytes() == action.tobytes()
        result = board_agent.last_result
        assert result is not None
        if not is_action_equal or result.state_crc != zlib.crc32(host_state.tobytes()):
            board_state = np.frombuffer(
                board.read_region(Region.STATE, host_state.nbytes), np.float32
            )
            mismatch_count += 1
            max_deviation = float(abs(board_state - host_state).max(initial=max_deviation))
        step_microseconds.append(result.microseconds)
        observation, *_ = env.step(action)
    host_policy = to_float32_bytes(kind.export_agent(host_agent).policy)
    return {
        "board": "virtual" if info.is_virtual else info.mac.hex(":"),
        "kind": info.kind,
        "units": info.sizes[0],
        "ticks": step_count,
        "ticks_that_differ": mismatch_count,
        "largest_state_deviation": max_deviation,
        "learned_the_same": board.read_region(Region.LEARNED, len(host_policy)) == host_policy,
        "median_tick_microseconds": median(step_microseconds),
        "longest_tick_microseconds": max(step_microseconds),
        "allocated_bytes": info.allocated_bytes,
        "uses_psram": info.uses_psram,
    }
