"""Measurements of the lean body: its agreement with FlyGym's fly, its stability and its memory."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

from creaturegym.agents.factory import make_agent
from creaturegym.agents.fly.tripod import RAMP_SECONDS, Tripod
from creaturegym.core.arrays import Array, Float64Array
from creaturegym.envs.factory import make_env
from creaturegym.envs.fly.compose import mujoco
from creaturegym.envs.fly.dynamics import QPOS
from creaturegym.envs.fly.lean_body import PHYSICS_STATE_SPEC
from creaturegym.envs.fly.model import FlyModel
from creaturegym.layouts import lean_fly
from creaturegym.layouts.fly import ACTION_SIZE, DT
from creaturegym.rollouts.runner import iterate_steps
from creaturegym.rollouts.trajectories import record_trajectories
from creaturegym.trainers.fly.gait import ReplayAgent

from mujoco.rollout import rollout  # isort: skip  (`compose` must import MuJoCo first)

SETTLING_STEPS = 50
_ALL_JOINTS = np.ones(ACTION_SIZE)
# Each maps the step indices (steps,) and a generator to actions (steps, ACTION_SIZE).
EXTREME_ACTIONS: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    "saturated": lambda steps, rng: np.outer(np.ones_like(steps), _ALL_JOINTS),
    "alternating": lambda steps, rng: np.outer((-1) ** steps, _ALL_JOINTS),
    "slowly alternating": lambda steps, rng: np.outer((-1) ** (steps // 8), _ALL_JOINTS),
    "random": lambda steps, rng: rng.uniform(-1, 1, (len(steps), ACTION_SIZE)),
}


def _compute_speed_and_height(positions: Float64Array) -> tuple[float, float]:
    """Return the mean speed (mm/s) and height (mm), from the thorax's `positions` (steps, 3)."""
    settled = positions[SETTLING_STEPS - 1 :]
    distance = np.hypot(*(settled[-1] - settled[0])[:2])
    return float(distance / (DT * (len(settled) - 1))), float(settled[:, 2].mean())


def measure_recorded_walk(body: str, hertz: float, steps: int) -> tuple[float, float]:
    """Return the speed (mm/s) and height (mm) with the recorded angles as the joints' targets."""
    fly = FlyModel(body)
    angles = lean_fly.load_recorded_steps()
    seconds = np.arange(1, steps * fly.substeps + 1) * DT / fly.substeps
    frame_indices = (seconds * hertz * len(angles)).astype(int) % len(angles)
    swings = (angles - angles.mean(axis=0))[frame_indices]
    targets = angles.mean(axis=0) + np.minimum(1, seconds / RAMP_SECONDS)[:, None] * swings
    initial_state = fly.settled_state[: mujoco.mj_stateSize(fly.active_model, PHYSICS_STATE_SPEC)]
    states = rollout(fly.active_model, mujoco.MjData(fly.active_model), initial_state, targets)[0][
        0
    ]
    return _compute_speed_and_height(states[fly.substeps - 1 :: fly.substeps, QPOS : QPOS + 3])


def measure_tripod_walk(hertz: float, steps: int) -> tuple[float, float]:
    """Return the speed (mm/s) and height (mm) of `tripod`, through the lean env's muscles."""
    with make_env("FlyWalk-v0", steps + 1, body="lean") as env:
        agent = make_agent(Tripod, env, frequency=hertz)
        data = record_trajectories(env, agent, [0], include=["pose"])
    positions = np.column_stack([data[f"pose_{axis}"][0, 1:] for axis in "xyz"])
    return _compute_speed_and_height(positions)


def measure_penetration(actions: str, terrain: str | None, steps: int) -> tuple[Float64Array, bool]:
    """Return the ground penetration after each step (mm), and whether the physics diverged.

    Args:
        actions: A name in `EXTREME_ACTIONS`.
        terrain: A terrain of `FlyTerrain-v0`, or None for a plane.
        steps: The number of steps. A fall does not stop them.
    """
    env = make_env("FlyTerrain-v0", terrain=terrain) if terrain else make_env("FlyJoystick-v0")
    fly: Any = env.unwrapped
    fly.vector_env.task.get_terminated = lambda: False
    model = fly.body.model.active_model
    data = mujoco.MjData(model)
    agent = ReplayAgent(EXTREME_ACTIONS[actions](np.arange(steps), np.random.default_rng(0)))
    depths = []
    for _ in iterate_steps(gym.wrappers.TimeLimit(fly, steps), agent, seed=0):
        data.qpos = fly.body.states[0, QPOS : QPOS + model.nq]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        depths.append(-data.contact.dist.min(initial=0))
    return np.array(depths), bool(fly.body.flies[0]["blew_up"])


def measure_memory_megabytes(num_envs: int) -> float:
    """Return the growth of this process's RSS in MB, from making and stepping `num_envs` flies."""
    gym.make("FlyJoystick-v0").close()
    initial_rss = psutil.Process().memory_info().rss
    vector_env = gym.make_vec("FlyJoystick-v0", num_envs)
    vector_env.reset(seed=0)
    vector_env.step(np.zeros((num_envs, ACTION_SIZE), np.float32))
    return float(psutil.Process().memory_info().rss - initial_rss) / 1e6
