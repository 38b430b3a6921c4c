"""Speed comparisons for being.0."""

from functools import partial

import numpy as np
import pettingzoo

from creaturegym.agents.being0.interior import Interior
from creaturegym.benchmarks.speed import workloads
from creaturegym.benchmarks.speed.timer import Comparison, Workload

ENV_ID = "Being0World-v2"
FORAGE_ID = "Being0Forage-v0"
PENDULUM_ID = "Pendulum-v1"


def make_ncps_workload(num_steps: int = 200) -> Workload:
    """Build a workload that steps only ncps's 128-unit cell, at batch size 1 on one thread."""
    import torch

    workloads.limit_torch_threads()
    interior = Interior.draw(128, np.random.default_rng(0))
    cell = interior.to_ncps()
    observation = torch.rand(1, interior.inputs)

    def run_steps() -> int:
        with torch.inference_mode():
            state = torch.zeros(1, interior.units)
            for _ in range(num_steps):
                _, state = cell(observation, state, 1.0)
        return num_steps

    return run_steps


def make_parallel_step_workload(num_steps: int = 500) -> Workload:
    """Build a workload that steps the PettingZoo parallel env of two creatures."""
    env = pettingzoo.make("parallel", "Being0Glow-v0")
    env.reset(seed=0)
    action_batches = workloads.sample_actions(num_steps, len(env.agents), 2)
    action_dicts = [dict(zip(env.agents, batch, strict=True)) for batch in action_batches]

    def run_steps() -> int:
        for actions in action_dicts:
            env.step(actions)
            if len(env.agents) < len(actions):
                env.reset()
        return num_steps

    return run_steps


COMPARISONS = [
    Comparison(
        "being.0 gym.make step",
        partial(workloads.make_step_workload, ENV_ID),
        "Gymnasium Pendulum-v1",
        partial(workloads.make_step_workload, PENDULUM_ID),
        target_ratio=3,
    ),
    *(
        Comparison(
            f"being.0 make_vec, {num_envs} envs",
            partial(workloads.make_vector_step_workload, ENV_ID, num_envs),
            "EnvPool Pendulum-v1",
            partial(workloads.make_envpool_workload, PENDULUM_ID, num_envs),
            target_ratio=4 if num_envs == 1024 else None,
            peer_modules=("envpool",),
        )
        for num_envs in (16, 1024, 10240)
    ),
    *(
        Comparison(
            f"being.0 fused life, {agent_name}",
            partial(workloads.make_rollout_workload, ENV_ID, agent_name),
            "ncps cell alone",
            make_ncps_workload,
            target_ratio=15,
            peer_modules=("ncps",),
        )
        for agent_name in ("kalman", "being0", "forager")
    ),
    Comparison(
        "being.0 act and step, kalman",
        partial(workloads.make_user_loop_workload, ENV_ID, "kalman"),
        "ncps cell alone",
        make_ncps_workload,
        peer_modules=("ncps",),
    ),
    Comparison(
        "being.0 pair, parallel step",
        make_parallel_step_workload,
        "one creature's step",
        partial(workloads.make_step_workload, ENV_ID),
        target_ratio=0.333,
    ),
    Comparison(
        "being.0 harness, still",
        partial(workloads.make_rollout_workload, ENV_ID, "still"),
        "a bare loop of act and step",
        partial(workloads.make_user_loop_workload, ENV_ID, "still"),
        target_ratio=0.909,
    ),
    Comparison(
        "being.0 forage, gym.make step",
        partial(workloads.make_step_workload, FORAGE_ID),
        ENV_ID,
        partial(workloads.make_step_workload, ENV_ID),
        target_ratio=0.8,
    ),
    # With this many steps, lamps move and wirings change in every round.
    Comparison(
        "being.0 forage, 1024 envs",
        partial(workloads.make_vector_step_workload, FORAGE_ID, 1024, num_steps=2500),
        ENV_ID,
        partial(workloads.make_vector_step_workload, ENV_ID, 1024, num_steps=2500),
        target_ratio=0.8,
    ),
    *workloads.make_rollout_comparisons(ENV_ID, "cfc-cma-es", "being.0 with cfc,", target_ratio=12),
]
