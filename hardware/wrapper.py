"""`HardwareInTheLoop`: an env that uses a board's sensors and motors, for an agent on the host."""

import time
from dataclasses import asdict
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from creaturegym.core.arrays import Float32Array
from creaturegym.core.errors import InputError, MisfitError
from creaturegym.core.intake import take
from creaturegym.core.settings import NoSettings
from creaturegym.envs.base import Info, strip_standard_wrappers
from creaturegym.envs.being0.config import DT
from creaturegym.envs.being0.env import Being0World
from creaturegym.envs.randomization import parse_reset_options
from creaturegym.hardware.board import COMMAND_TIMEOUT, Board, Port
from creaturegym.hardware.power import check_battery_power
from creaturegym.hardware.protocol import Flag
from creaturegym.hardware.sensors import SensorSettings
from creaturegym.hardware.snapshots import restore_snapshot
from creaturegym.layouts import being0 as slot


class HardwareInTheLoop(gym.Wrapper[Float32Array, Float32Array, Float32Array, Float32Array]):
    """Replaces a being.0 env's simulated body with a board's. The spaces and time limit are kept.

    The reward is twice the current (index 5 of the observation), and `info` has only `charge`.
    A real board is paced at 10 Hz, and `overruns` counts the steps for which the agent was late.
    A virtual board runs in lockstep, and `reset` resets its simulation with the wrapped env's
    settings. Only a virtual board can be rendered.

    Args:
        env: A being.0 env, directly from `gym.make`.
        port: A device such as /dev/ttyACM0, or a pyserial URL.
        timeout: The time allowed for each reply, in seconds.
    """

    def __init__(self, env: gym.Env[Any, Any], port: Port, timeout: float = 2.0) -> None:
        super().__init__(env)
        base_env, self._time_limit = strip_standard_wrappers(env)
        if not isinstance(base_env, Being0World):
            raise InputError(
                f"env must be a being.0 env directly from gym.make, got {env}: "
                "apply other wrappers outside HardwareInTheLoop"
            )
        self._base_env = base_env
        self._env_settings = asdict(base_env.options)
        self._flags = Flag.RECORDING | SensorSettings.from_options(base_env.options).to_flags()
        self._action = np.zeros(slot.ACTION_SIZE, np.float32)
        self._step_count: int | None = None  # None outside an episode
        self._step_end_time = 0.0
        self.overruns = 0
        self.board = Board(port, timeout)
        if env.render_mode is not None and not self.board.info.is_virtual:
            self.board.close()
            raise InputError(
                f"only a virtual board can be rendered, got render_mode={env.render_mode!r}: omit "
                "it, and plot a real episode with `creaturegym board records --out life.png`"
            )

    @property
    def privileged_state(self) -> NoReturn:
        raise MisfitError("a board has no privileged state, so no oracle can run on it")

    def body_pose(self) -> dict[str, Any]:
        """Return no pose: a board cannot measure it, and the wrapped env is not stepped."""
        return {}

    def body_parameters(self) -> dict[str, float]:
        """Return no parameters, because a board cannot measure them."""
        return {}

    def draw(self) -> NoReturn:
        raise InputError('to draw a virtual board, make its env with render_mode="rgb_array"')

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Float32Array, Info]:
        parse_reset_options(NoSettings, options)  # warns that a board takes no options
        self.env.reset(seed=seed)  # seeds `np_random`
        episode_seed = int(self.np_random.integers(2**63)) if seed is None else seed
        check_battery_power(self.board)
        observation = self.board.reset_body(self._flags, episode_seed, self._env_settings)
        self._step_count = 0
        self._step_end_time = time.monotonic()
        self.overruns = 0
        if self.render_mode == "human":
            self.render()
        return observation, {"charge": float(observation[slot.CHARGE])}

    def step(self, action: Float32Array) -> tuple[Float32Array, float, bool, bool, Info]:
        if self._step_count is None:
            raise gym.error.ResetNeeded("call reset before step, and again after an episode ends")
        take(action, self._action)
        observation = self.board.apply_action(self._action, COMMAND_TIMEOUT)
        if observation is None:
            self._wait_for_step_end()
            observation = self.board.read_observation()
        self._step_count += 1
        charge = float(observation[slot.CHARGE])
        terminated = charge <= 0
        truncated = self._step_count >= self._time_limit
        if terminated or truncated:
            self._step_count = None
            self.board.stop()
        if self.render_mode == "human":
            self.render()
        reward = slot.REWARD_PER_CURRENT * float(observation[slot.CURRENT])
        return observation, reward, terminated, truncated, {"charge": charge}

    def render(self) -> Any:
        if self.render_mode is not None:
            restore_snapshot(self.board.read_snapshot(), self._base_env.states)
        return self.env.render()

    def close(self) -> None:
        self.board.stop_and_close()
        super().close()

    def _wait_for_step_end(self) -> None:
        now = time.monotonic()
        # With less than half a step left, the observation would barely reflect the action.
        if now > self._step_end_time + DT / 2:
            self.overruns += 1
            self._step_end_time = now
        self._step_end_time += DT
        time.sleep(self._step_end_time - now)
