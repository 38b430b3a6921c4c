"""Speed comparisons for the fly. Each peer applies the same actions for the same simulated time."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from creaturegym.agents.factory import make_agent
from creaturegym.agents.fly.tripod import DEFAULT_HZ, Tripod
from creaturegym.agents.specs import SHIPPED_DIRECTORY
from creaturegym.benchmarks.speed.timer import Comparison, Workload
from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.layouts.fly import ANGLE_PER_ACTION, DT
from creaturegym.layouts.lean_fly import load_recorded_steps
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.runner import run_episode

ENV_ID = "FlyWalk-v0"
JOYSTICK_ID = "FlyJoystick-v0"
NUM_STEPS = 40
NUM_ENVS = 16
NUM_LEAN_ENVS = 256
NUM_TRIPOD_STEPS = 63  # three strides


def _make_env_and_actions() -> tuple[Env, list[Float32Array]]:
    """Return an env with no reset noise, and the shipped walker's first `NUM_STEPS` actions."""
    env = gym.make(ENV_ID, reset_noise=0)
    walker = make_agent("builtin:best", env)
    return env, [walker.act(None) for _ in range(NUM_STEPS)]


def _compute_joint_targets() -> Float64Array:
    """Return the shipped walker's joint targets, of shape (NUM_STEPS, 42), in rad."""
    _, actions = _make_env_and_actions()
    return ANGLE_PER_ACTION * np.array(actions, np.float64)


def make_step_workload() -> Workload:
    """Build a workload that replays the shipped walker's actions in an env from `gym.make`."""
    env, actions = _make_env_and_actions()

    def run_steps() -> int:
        env.reset()
        for action in actions:
            env.step(action)
        return NUM_STEPS

    return run_steps


def make_rollout_workload(env_id: str) -> Workload:
    """Build a workload that runs an episode of the shipped walker.

    In an env with cues, the walker's inputs are widened, so its gait does not change.
    """
    env = gym.make(env_id, NUM_STEPS, reset_noise=0)
    walker = make_agent(SHIPPED_DIRECTORY / ENV_ID / "best.npz", env)
    return lambda: len(run_episode(env, walker, seed=0)["reward"])


def make_reset_workload() -> Workload:
    """Build a workload in which each reset counts as a step."""
    env = gym.make(ENV_ID)
    return lambda: len([env.reset() for _ in range(NUM_STEPS)])


def make_automaton_workload() -> Workload:
    """Build a workload that calls only the shipped walker's `act`."""
    walker = make_agent("builtin:best", gym.make(ENV_ID))
    return lambda: len([walker.act(None) for _ in range(NUM_STEPS)])


def make_mujoco_workload() -> Workload:
    """Build a workload that makes only the `mj_step` calls of `make_step_workload`."""
    from creaturegym.envs.fly.compose import mujoco
    from creaturegym.envs.fly.model import FULL_STATE_SPEC, FlyModel

    fly = FlyModel()
    targets = _compute_joint_targets()
    data = mujoco.MjData(fly.mujoco)

    def run_steps() -> int:
        mujoco.mj_setState(fly.mujoco, data, fly.settled_state, FULL_STATE_SPEC)
        for target in targets:
            data.ctrl = target
            mujoco.mj_step(fly.mujoco, data, fly.substeps)
        return NUM_STEPS

    return run_steps


def make_flygym_workload() -> Workload:
    """Build a workload that steps FlyGym's `Simulation`, and reads the env's observed values.

    FlyGym's warm-up is not timed.
    """
    import flygym

    from creaturegym.envs.fly.compose import FLY_NAME, build_paper_world, mujoco
    from creaturegym.envs.fly.model import FULL_STATE_SPEC, FlyModel

    fly = FlyModel()
    targets = _compute_joint_targets()
    simulation = flygym.Simulation(build_paper_world())

    def run_steps() -> int:
        mujoco.mj_setState(
            simulation.mj_model, simulation.mj_data, fly.settled_state, FULL_STATE_SPEC
        )
        for target in targets:
            simulation.set_actuator_inputs(FLY_NAME, flygym.compose.ActuatorType.POSITION, target)
            for _ in range(fly.substeps):
                simulation.step()
            simulation.get_joint_angles(FLY_NAME)
            simulation.get_joint_velocities(FLY_NAME)
            simulation.get_ground_contact_info(FLY_NAME)
            simulation.get_body_positions(FLY_NAME)
        return NUM_STEPS

    return run_steps


def make_tripod_workload(env_id: str, num_envs: int | None = None, **env_settings: Any) -> Workload:
    """Build a workload that replays the tripod gait at 12 Hz. `num_envs` selects a vector env."""
    env: Any
    if num_envs is None:
        env = gym.make(env_id, **env_settings)
    else:
        env = gym.make_vec(env_id, num_envs, **env_settings)
    tripod = make_agent(Tripod, env, frequency=DEFAULT_HZ)
    actions = [tripod.act(None) for _ in range(NUM_TRIPOD_STEPS)]

    def run_steps() -> int:
        env.reset(seed=0)
        for action in actions:
            env.step(action)
        return (num_envs or 1) * len(actions)

    return run_steps


def make_flygym_tripod_workload(terrain: str | None = None) -> Workload:
    """Build a workload that replays the tripod gait in FlyGym, on a minimal patch of terrain."""
    import flygym

    from creaturegym.envs.fly.compose import FLY_NAME, build_flygym_world, mujoco
    from creaturegym.envs.fly.model import DEFAULT_SUBSTEPS, FULL_STATE_SPEC, get_physics_state

    extent = {"x_range": (-4, 6), "y_range": (-4, 4)}
    world_factories = {
        None: flygym.compose.FlatGroundWorld,
        "gapped": partial(flygym.compose.GappedTerrainWorld, **extent),
        "blocks": partial(flygym.compose.BlocksTerrainWorld, **extent),
    }
    simulation = flygym.Simulation(build_flygym_world(world_factories[terrain]()))
    simulation.warmup(0.05)
    initial_state = get_physics_state(simulation.mj_model, simulation.mj_data)
    joint_angles = load_recorded_steps()
    num_bins = len(joint_angles)
    phase_indices = (np.arange(NUM_TRIPOD_STEPS) * DT * DEFAULT_HZ * num_bins).astype(
        int
    ) % num_bins

    def run_steps() -> int:
        mujoco.mj_setState(simulation.mj_model, simulation.mj_data, initial_state, FULL_STATE_SPEC)
        for target in joint_angles[phase_indices]:
            simulation.set_actuator_inputs(FLY_NAME, flygym.compose.ActuatorType.POSITION, target)
            for _ in range(DEFAULT_SUBSTEPS["flygym"]):
                simulation.step()
        return NUM_TRIPOD_STEPS

    return run_steps


def make_vector_step_workload(num_threads: int) -> Workload:
    """Build a workload that replays the shipped walker's first 10 actions in a vector env."""
    vector_env = gym.make_vec(ENV_ID, NUM_ENVS, threads=num_threads, reset_noise=0)
    _, walker_actions = _make_env_and_actions()
    action_batches = [np.tile(action, (NUM_ENVS, 1)) for action in walker_actions[:10]]

    def run_steps() -> int:
        vector_env.reset()
        for actions in action_batches:
            vector_env.step(actions)
        return NUM_ENVS * len(action_batches)

    return run_steps


_make_comparison = partial(Comparison, required_modules=("flygym",))
_FLYGYM_PEER_NAME = "FlyGym's walking fly"
COMPARISONS = [
    _make_comparison(
        "fly gym.make step",
        make_step_workload,
        "its bare mj_step calls",
        make_mujoco_workload,
        target_ratio=0.952,
    ),
    _make_comparison(
        "fly gym.make step",
        make_step_workload,
        "FlyGym's own loop",
        make_flygym_workload,
        target_ratio=1,
    ),
    _make_comparison(
        "fly reset", make_reset_workload, "fly step", make_step_workload, target_ratio=1
    ),
    _make_comparison(
        "fly automaton tick",
        make_automaton_workload,
        "fly step",
        make_step_workload,
        target_ratio=49,
    ),
    *(
        _make_comparison(
            f"{env_id} with nca",
            partial(make_rollout_workload, env_id),
            "FlyWalk-v0 with nca",
            partial(make_rollout_workload, ENV_ID),
            target_ratio=0.952,
        )
        for env_id in ("FlyShove-v0", "FlyChemotaxis-v0", "FlyEscape-v0")
    ),
    _make_comparison(
        f"fly make_vec, {NUM_ENVS} envs, 2 cores",
        partial(make_vector_step_workload, 2),
        "the same on 1 thread",
        partial(make_vector_step_workload, 1),
        target_ratio=1.8,
        num_cores=2,
    ),
    _make_comparison(
        "lean fly gym.make step",
        partial(make_tripod_workload, JOYSTICK_ID),
        _FLYGYM_PEER_NAME,
        make_flygym_tripod_workload,
        target_ratio=30,
    ),
    _make_comparison(
        f"lean fly make_vec, {NUM_LEAN_ENVS} envs",
        partial(make_tripod_workload, JOYSTICK_ID, NUM_LEAN_ENVS, threads=1),
        _FLYGYM_PEER_NAME,
        make_flygym_tripod_workload,
        target_ratio=45,
    ),
    *(
        _make_comparison(
            f"lean fly gym.make step, {terrain}",
            partial(make_tripod_workload, "FlyTerrain-v0", terrain=terrain),
            f"{_FLYGYM_PEER_NAME} on that ground",
            partial(make_flygym_tripod_workload, terrain),
            target_ratio=20,
        )
        for terrain in ("gapped", "blocks")
    ),
    _make_comparison(
        f"lean fly make_vec, {NUM_LEAN_ENVS} envs, 2 cores",
        partial(make_tripod_workload, JOYSTICK_ID, NUM_LEAN_ENVS, threads=2),
        "the same on 1 thread",
        partial(make_tripod_workload, JOYSTICK_ID, NUM_LEAN_ENVS, threads=1),
        target_ratio=1.8,
        num_cores=2,
    ),
]
