"""Periodic, mirror-symmetric gaits, and the score of a short open-loop episode of one."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np
from gymnasium.envs.registration import EnvSpec

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.layouts import fly as layout
from creaturegym.rollouts.episodes import EpisodeRunner
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.rollouts.runner import iterate_steps

JOINTS_PER_SIDE = layout.ACTION_SIZE // 2
GAIT_SIZE = 3 * JOINTS_PER_SIDE  # an offset, a cosine and a sine for each joint of one side
OFFSET_SCALE = 0.3
TURN_SCALE = 0.5

# Positional information spreads from the grid's border by one cell a step, so no automaton can emit
# a pattern from the first step, and its transient output tends to flip the fly. It can, however,
# alternate all its cells between -1 and 1. That leaves the legs in position and, being saturated,
# is the same from every initial grid.
LAUNCH_ACTIONS = np.outer([-1, 1] * 3, np.ones(layout.ACTION_SIZE)).astype(np.float32)

FULL_EPISODE_STEPS = 750  # the length to which a short episode's return is extrapolated
FIT_ERROR_STD = 0.01  # the typical distance of a fitted automaton's outputs from the pattern
TILT_PENALTY = 600.0  # mm, times the mean of 1 - cos(tilt)
WOBBLE_PENALTY = 3.0  # mm for each rad/s by which angular velocity differs from one stride earlier
FALL_SCORE = -1e4


@dataclass(frozen=True)
class GaitDecoder:
    """Converts between a gait's Fourier coefficients and one period of actions.

    A gait has `GAIT_SIZE` coefficients. One that steers has `GAIT_SIZE` more for its turn, which
    are added on one side and subtracted on the other.
    """

    neutral_action: Float64Array  # shape (ACTION_SIZE,)
    period: int  # in steps
    alternate: bool  # whether the right side lags by half a period

    def decode_cycle(self, gait: Float64Array, steer: float = 0) -> Float32Array:
        """Return actions (period, ACTION_SIZE). `steer` is 1 for a full left turn, -1 for right."""
        straight = gait[:GAIT_SIZE]
        turn = steer * TURN_SCALE * self.get_turn(gait)
        left = self._decode_side(straight + turn)
        right = self._decode_side(straight - turn)
        right = np.roll(right, self.period // 2 if self.alternate else 0, axis=0)
        return np.hstack([left, right]).clip(-1, 1).astype(np.float32)

    def encode_cycle(self, cycle: Float32Array) -> Float64Array:
        """Fit a straight gait (GAIT_SIZE,) to the left side of `cycle` (period, ACTION_SIZE)."""
        displacements = cycle[:, :JOINTS_PER_SIDE] - self.neutral_action[:JOINTS_PER_SIDE]
        basis = np.hstack([np.full((self.period, 1), OFFSET_SCALE), *self._compute_harmonics()])
        return np.ravel(np.linalg.lstsq(basis, displacements, rcond=1e-9)[0])

    @staticmethod
    def get_turn(gait: Float64Array) -> Float64Array:
        """Return the turn's coefficients (GAIT_SIZE,), which are zero for a straight gait."""
        return gait[GAIT_SIZE:] if len(gait) > GAIT_SIZE else np.zeros(GAIT_SIZE)

    def _decode_side(self, coefficients: Float64Array) -> Float64Array:
        """Return one side's actions, shape (period, JOINTS_PER_SIDE)."""
        offsets, cos_weights, sin_weights = coefficients.reshape(3, JOINTS_PER_SIDE)
        cos, sin = self._compute_harmonics()
        centers = self.neutral_action[:JOINTS_PER_SIDE] + OFFSET_SCALE * offsets
        actions: Float64Array = centers + cos_weights * cos + sin_weights * sin
        return actions

    def _compute_harmonics(self) -> tuple[Float64Array, Float64Array]:
        """Return the cosine and the sine of each step's phase, each of shape (period, 1)."""
        phase = 2 * math.pi * np.arange(self.period)[:, None] / self.period
        return np.cos(phase), np.sin(phase)


def build_action_sequence(cycle: Float32Array, steps: int) -> Float32Array:
    """Return actions (steps, ACTION_SIZE): `LAUNCH_ACTIONS`, and then `cycle` repeated."""
    repeated = np.resize(cycle, (steps - len(LAUNCH_ACTIONS), layout.ACTION_SIZE))
    return np.vstack([LAUNCH_ACTIONS, repeated])


class ReplayAgent:
    """An agent that returns the rows of `actions` (steps, action_size) in order."""

    def __init__(self, actions: Float32Array) -> None:
        self.actions = actions

    def reset(self, seed: int | None = None) -> None:
        self._remaining_actions = iter(self.actions)

    def act(self, observation: Array) -> Float32Array:
        action: Float32Array = next(self._remaining_actions)
        return action


def has_fallen(runner: EpisodeRunner) -> bool:
    """Return whether the single fly of `runner` is upside down, or its physics has diverged."""
    infos = runner.infos
    return bool(infos["blew_up"][0] or infos["uprightness"][0] < 0)


def score_straight_walk(
    env_spec: EnvSpec, decoder: GaitDecoder, steps: int, seed: int, gait: Float64Array
) -> float:
    """Extrapolate the return F from a short episode, less penalties for tilt and wobble.

    Args:
        env_spec: The task.
        decoder: Converts `gait` to actions.
        steps: The number of steps after the launch.
        seed: Determines the initial state and the simulated fit error.
        gait: The coefficients, shape (GAIT_SIZE,).

    Returns:
        A score in mm or, after a fall, `FALL_SCORE` plus the steps survived.
    """
    env = get_worker_env(env_spec).unwrapped
    env.reset(seed=seed)  # so that the fit error is drawn after the reset noise
    cycle = decoder.decode_cycle(gait)
    cycle += env.np_random.normal(0, FIT_ERROR_STD, cycle.shape)
    actions = build_action_sequence(cycle, len(LAUNCH_ACTIONS) + steps)

    rows: list[tuple[float, ...]] = []
    for runner in islice(iterate_steps(env, ReplayAgent(actions), seed), 1, 1 + len(actions)):
        if has_fallen(runner):
            return FALL_SCORE + len(rows)
        infos = runner.infos
        angular_velocity = runner.observations[0, layout.ANGULAR_VELOCITY]
        rows.append(
            (*runner.rewards, *infos["y_position"], *infos["uprightness"], *angular_velocity)
        )

    trajectory = np.array(rows)
    tilt = 1 - trajectory[:, 2].mean()
    settled = trajectory[len(trajectory) // 3 :]  # so that an initial lunge is not rewarded
    rewards = settled[:, 0]
    lateral_drift = abs(settled[-1, 1] - settled[0, 1])
    angular_velocities = settled[:, 3:]
    progress = (rewards.sum() - lateral_drift) * FULL_EPISODE_STEPS / len(settled)
    # In open loop, only an exactly periodic gait keeps its heading.
    stride_changes = angular_velocities[decoder.period :] - angular_velocities[: -decoder.period]
    wobble = np.linalg.norm(stride_changes, axis=1).mean()
    return float(progress - TILT_PENALTY * tilt - WOBBLE_PENALTY * wobble)
