"""`BoardAgent`: an agent that runs on the board, and acts in an env on the host."""

import warnings
import zlib
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
import numpy as np

from creaturegym.agents.base import OBSERVATION_LIMIT
from creaturegym.core.arrays import Float32Array
from creaturegym.core.errors import MisfitError
from creaturegym.core.intake import take
from creaturegym.core.seeding import create_agent_rng
from creaturegym.core.splitmix import draw_state
from creaturegym.envs.being0.config import WorldOptions
from creaturegym.hardware.board import Board, InferenceResult, Port
from creaturegym.hardware.protocol import Flag, Region, Trait
from creaturegym.hardware.sensors import SensorSettings, describe_sensor_mismatch
from creaturegym.layouts import being0 as slot


class BoardAgent:
    """The agent that was flashed to a board. The board's motors stay off.

    Each episode starts from the board's stored policy, and is bit-exact with the same agent's
    episode on the host.

    Args:
        port: A device such as /dev/ttyACM0, or a pyserial URL.
        learning: Whether an agent that can learn online does so.
        recording: Whether each step appends a record to the ring buffer, for `board sleep`.
        timeout: The time allowed for each reply, in seconds.
    """

    expects_env_units = True

    def __init__(
        self, port: Port, learning: bool = True, recording: bool = True, timeout: float = 2.0
    ) -> None:
        self.board = Board(port, timeout)
        try:
            self.board.require_agent()
            self.board.run_self_test()
        except BaseException:
            self.board.close()
            raise
        self._flags = Flag(0)
        if learning:
            self._flags |= Flag.LEARNING
        if recording:
            self._flags |= Flag.RECORDING
        self._rng = create_agent_rng(0)
        self._observation = np.zeros(slot.OBSERVATION_SIZE, np.float32)
        self.last_result: InferenceResult | None = None

    @property
    def category(self) -> str:
        """The agent's leaderboard category."""
        traits = self.board.info.traits
        is_trained = Trait.TRAINED in traits or self.board.get_status().generation > 0
        if Trait.LEARNS in traits and Flag.LEARNING in self._flags:
            return "trained, and learns within its life" if is_trained else "learns within its life"
        return "trained" if is_trained else "untrained"

    @property
    def fingerprint(self) -> str:
        """A string that changes when the board is reflashed, or a replay updates its policy."""
        info = self.board.info
        policy_crc = zlib.crc32(self.board.read_region(Region.POLICY, info.policy_bytes))
        return f"{info.kind}-{info.traits:d}-{info.weights_crc:08x}-{policy_crc:08x}"

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._rng = create_agent_rng(seed)
        self.board.reset_agent(int(draw_state(self._rng)), self._flags)

    def act(self, observation: Float32Array) -> Float32Array:
        take(observation, self._observation, "observation", OBSERVATION_LIMIT)
        self.last_result = self.board.compute_action(self._observation)
        return self.last_result.action

    def close(self) -> None:
        self.board.stop_and_close()


def load_board_agent(port: str, env: gym.Env[Any, Any]) -> BoardAgent:
    """Build the agent for the spec `board:PORT`, and warn if its sensors differ from `env`'s."""
    creature = env.metadata.get("creature")
    if creature != "being0":
        raise MisfitError(f"a board's agent needs a being.0 env, got creature={creature!r}")
    options = getattr(env.unwrapped, "options", None)
    with ExitStack() as stack:  # closes the port if a filter turns the warning into an error
        agent = stack.enter_context(closing(BoardAgent(port)))
        if isinstance(options, WorldOptions):
            sensors = SensorSettings.from_options(options)
            if mismatch := describe_sensor_mismatch(agent.board.info, sensors):
                warnings.warn(mismatch, stacklevel=2)
        stack.pop_all()
    return agent
