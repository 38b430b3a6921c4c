"""A short course that scores how well a gait runs straight, turns and recovers from a push."""

from dataclasses import fields
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from creaturegym.core.arrays import Float64Array
from creaturegym.envs.fly.config import FlyOptions, ShoveOptions
from creaturegym.envs.fly.walk import FlyWalk
from creaturegym.layouts import fly as layout
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.rollouts.runner import iterate_steps
from creaturegym.trainers.fly.gait import (
    FALL_SCORE,
    LAUNCH_ACTIONS,
    TILT_PENALTY,
    GaitDecoder,
    ReplayAgent,
    has_fallen,
)

STAGE_COUNT = 4
FIT_ERROR_STD = 0.015  # more than for a straight gait, since the same weights also fit the turns
DEFAULT_PUSH_FORCE = 6.0  # a task that has a `force` option is trained on that instead
PUSH_STEPS = 12
# The score saturates at these. Faster gaits are only harder to fit and less stable.
MAX_SCORED_SPEED = 90.0  # mm/s
MAX_SCORED_TURN_RATE = 18.0  # rad/s
TURN_REWARD = 6.0  # mm/s for each rad/s
DRIFT_PENALTY = 2.0  # mm/s for each rad/s
TURN_L2_PENALTY = 10.0  # on the turn's coefficients, so that only those that matter remain


def score_agility(
    env_spec: EnvSpec, decoder: GaitDecoder, steps: int, seed: int, gait: Float64Array
) -> float:
    """Score a gait on four stages: straight, a full turn each way, and straight under a push.

    Args:
        env_spec: The task, which provides the body.
        decoder: Converts `gait` to actions.
        steps: The number of scored steps, over all stages.
        seed: Determines the initial state, the side of the first turn and the simulated fit error.
        gait: The straight gait's and the turn's coefficients, shape (2 * GAIT_SIZE,).

    Returns:
        A score in mm/s or, after a fall, `FALL_SCORE` plus the steps survived.
    """
    task_env: Any = get_worker_env(env_spec).unwrapped
    task_env.reset(seed=seed)  # so that the side and the fit error are drawn after the reset noise
    rng = task_env.np_random
    side = rng.choice([-1, 1])
    options = task_env.options
    force = options.force if isinstance(options, ShoveOptions) else DEFAULT_PUSH_FORCE
    stage_steps = steps // STAGE_COUNT + decoder.period
    course_steps = STAGE_COUNT * stage_steps

    actions = [LAUNCH_ACTIONS]
    for stage, steer in enumerate((0, side, -side, 0)):
        cycle = decoder.decode_cycle(gait, steer)
        cycle += rng.normal(0, FIT_ERROR_STD, cycle.shape)
        step_indices = np.arange(stage * stage_steps, (stage + 1) * stage_steps)
        actions.append(cycle[step_indices % decoder.period])

    # The same body without the task's stimulus, which might end the episode.
    course = FlyWalk(**{field.name: getattr(options, field.name) for field in fields(FlyOptions)})
    course.body.model = task_env.body.model
    fly = course.body.flies[0]
    poses = []
    runners = iterate_steps(course, ReplayAgent(np.vstack(actions)), seed)
    launch_steps = len(LAUNCH_ACTIONS)
    push_start = (STAGE_COUNT - 1) * stage_steps
    for step, runner in enumerate(islice(runners, launch_steps, launch_steps + course_steps + 1)):
        if step and has_fallen(runner):
            return FALL_SCORE + step - 1
        poses.append((fly["position"], fly["heading"], fly["uprightness"]))
        is_pushed = push_start <= step < push_start + PUSH_STEPS
        fly["push"] = 1j * side * force * fly["heading"] * is_pushed
    if len(poses) <= course_steps:  # the physics diverged during the launch
        return FALL_SCORE

    # Positions and headings are complex numbers in the ground plane.
    positions, headings, uprightness = np.transpose(poses)
    speeds = (np.diff(positions) / headings[:-1]).real / layout.DT
    turn_rates = np.angle(headings[1:] / headings[:-1]) / layout.DT
    tilts = 1 - uprightness[1:].real
    by_stage = np.reshape([speeds, turn_rates, tilts], (3, STAGE_COUNT, -1))
    # Each stage's first stride is left out, since the previous stage still affects it.
    speed, turn_rate, tilt = by_stage[..., decoder.period :].mean(axis=2)
    commanded_turn_rates = [side * turn_rate[1], -side * turn_rate[2]]
    turning = np.minimum(commanded_turn_rates, MAX_SCORED_TURN_RATE).mean()
    reward = min(speed.mean(), MAX_SCORED_SPEED) + TURN_REWARD * turning
    penalty = DRIFT_PENALTY * abs(turn_rate[0]) + TILT_PENALTY * tilt.mean()
    return float(reward - penalty - TURN_L2_PENALTY * np.square(decoder.get_turn(gait)).sum())
