"""The overhead of recording and of domain randomization, and the speed-up from a second core."""

from functools import partial

import numpy as np

from creaturegym.benchmarks.recording import record
from creaturegym.benchmarks.speed.timer import Comparison
from creaturegym.benchmarks.speed.workloads import (
    make_evaluation_workload,
    make_vector_step_workload,
)
from creaturegym.envs.registry import load_task

# (env_id, agent_name, num_episodes)
RECORDING_CASES = (
    ("Being0World-v2", "cfc-best", 10),
    ("Being0World-v2", "cfc-best", 100),
    ("Being0World-v2", "kalman", 16),
    ("WormCrossing-v0", "nmap-cma-es", 100),
    ("FlyJoystick-v0", "best", 16),
)
# (env_id, num_envs, parameter_name, parameter_range)
RANDOMIZATION_CASES = (
    ("Being0World-v2", 1024, "speed", (0.02, 0.04)),
    ("WormCrossing-v0", 1024, "strength", (0.8, 1.2)),
    ("FlyJoystick-v0", 256, "mass", (0.8, 1.2)),
)
# (env_id, num_envs)
THREADING_CASES = (
    ("Being0World-v2", 16384),
    ("Being0World-v2", 131072),
    ("WormCrossing-v0", 1024),
    ("WormCrossing-v0", 16384),
)


def _get_required_modules(env_id: str) -> tuple[str, ...]:
    extra = load_task(env_id).extra
    return (extra.module,) if extra else ()


COMPARISONS = [
    *(
        Comparison(
            f"record {label}, {env_id} with {agent_name}, {num_episodes} episodes",
            partial(make_evaluation_workload, env_id, agent_name, num_episodes, function),
            "evaluate",
            partial(make_evaluation_workload, env_id, agent_name, num_episodes),
            target_ratio,
            required_modules=("xarray", *_get_required_modules(env_id)),
        )
        for label, function, target_ratio in (
            ("observations and actions", partial(record, include=()), 1 / 1.3),
            ("everything", record, None),
        )
        for env_id, agent_name, num_episodes in RECORDING_CASES
    ),
    *(
        Comparison(
            f"{label}, {env_id}, {num_envs} envs",
            partial(make_vector_step_workload, env_id, num_envs, **env_settings),
            "the default body",
            partial(make_vector_step_workload, env_id, num_envs),
            target_ratio=1 / 1.1,
            required_modules=_get_required_modules(env_id),
        )
        for env_id, num_envs, parameter_name, parameter_range in RANDOMIZATION_CASES
        for label, env_settings in (
            ("a body for each env", {parameter_name: np.linspace(*parameter_range, num_envs)}),
            ("randomized bodies", {"randomize": {parameter_name: parameter_range}}),
        )
    ),
    *(
        Comparison(
            f"two cores, {env_id}, {num_envs} envs",
            partial(make_vector_step_workload, env_id, num_envs, num_steps=5, threads=2),
            "one thread",
            partial(make_vector_step_workload, env_id, num_envs, num_steps=5, threads=1),
            target_ratio=1.7,
            num_cores=2,
        )
        for env_id, num_envs in THREADING_CASES
    ),
]
