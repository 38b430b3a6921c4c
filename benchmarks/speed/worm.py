"""Speed comparisons for the worm."""

import warnings
from functools import partial

import gymnasium as gym
from gymnasium.wrappers import FlattenObservation

from creaturegym.agents.factory import make_agent
from creaturegym.benchmarks.speed import workloads
from creaturegym.benchmarks.speed.timer import Comparison, Workload
from creaturegym.trainers.ppo.segment import Segment
from creaturegym.trainers.ppo.trainer import Ppo, find_adapter

ENV_ID = "WormMixedSubstrate-v0"
CHEMOTAXIS_ID = "WormChemotaxis-v0"
SHIMMY_ID = "shimmy:dm_control/swimmer-swimmer6-v0"


def make_shimmy_workload() -> Workload:
    """Build a workload that steps dm_control's six-link swimmer through Shimmy."""
    with warnings.catch_warnings(action="ignore"):  # about a missing display
        return workloads.make_step_workload(SHIMMY_ID, num_steps=100)


def make_ppo_workload(agent_name: str) -> Workload:
    """Build a workload that runs one segment of `ppo` with its default settings."""
    env = gym.make(ENV_ID)
    assert env.spec
    settings = Ppo()
    adapter = find_adapter(make_agent(f"builtin:{agent_name}", env))
    num_steps = 1000 * settings.envs
    segment = Segment(adapter, env.spec, {}, settings, steps_done=0, steps=num_steps, seed=0)

    def run_steps() -> int:
        segment.run(make_agent(f"builtin:{agent_name}", env), {})
        return num_steps

    return run_steps


def make_matched_sb3_workload() -> Workload:
    """Build a workload that runs SB3's PPO with the networks, settings and vector env of `ppo`."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    from creaturegym.envs.sb3_vec_env import SB3VecEnv

    workloads.limit_torch_threads()
    settings = Ppo()
    model = PPO(
        "MlpPolicy",
        VecNormalize(SB3VecEnv(gym.make_vec(ENV_ID, settings.envs, autoreset_mode="SameStep"))),
        n_steps=settings.rollout_steps,
        batch_size=settings.rollout_size // settings.minibatches,
        n_epochs=settings.epochs,
        device="cpu",
    )
    return lambda: model.learn(settings.rollout_size).num_timesteps


def make_default_sb3_workload() -> Workload:
    """Build a workload that runs SB3's PPO with its defaults, on dm_control's swimmer."""
    from stable_baselines3 import PPO

    workloads.limit_torch_threads()
    with warnings.catch_warnings(action="ignore"):
        model = PPO("MlpPolicy", FlattenObservation(gym.make(SHIMMY_ID)), device="cpu")
    return lambda: model.learn(model.n_steps).num_timesteps


COMPARISONS = [
    Comparison(
        "worm gym.make step",
        partial(workloads.make_step_workload, ENV_ID),
        "dm_control with shimmy",
        make_shimmy_workload,
        target_ratio=20,
        peer_modules=("dm_control", "shimmy"),
    ),
    *(
        Comparison(
            f"worm make_vec, {num_envs} envs",
            partial(workloads.make_vector_step_workload, ENV_ID, num_envs),
            "EnvPool swimmer6",
            partial(workloads.make_envpool_workload, "SwimmerSwimmer6-v1", num_envs, num_steps=2),
            target_ratio=40 if num_envs == 1024 else None,
            peer_modules=("envpool",),
        )
        for num_envs in (16, 1024)
    ),
    Comparison(
        "worm chemotaxis, gym.make step",
        partial(workloads.make_step_workload, CHEMOTAXIS_ID),
        ENV_ID,
        partial(workloads.make_step_workload, ENV_ID),
        target_ratio=0.8,
    ),
    Comparison(
        "worm chemotaxis, make_vec, 1024 envs",
        partial(workloads.make_vector_step_workload, CHEMOTAXIS_ID, 1024),
        ENV_ID,
        partial(workloads.make_vector_step_workload, ENV_ID, 1024),
        target_ratio=0.8,
    ),
    *workloads.make_rollout_comparisons(ENV_ID, "nmap-ppo", "worm with nmap,", target_ratio=6),
    Comparison(
        "worm training, nmap",
        partial(make_ppo_workload, "nmap"),
        "default SB3 PPO on shimmy",
        make_default_sb3_workload,
        target_ratio=8,
        peer_modules=("dm_control", "shimmy"),
        required_modules=("stable_baselines3",),
    ),
    *(
        Comparison(
            f"worm training, mlp, {label}",
            partial(make_ppo_workload, "mlp"),
            "SB3 PPO, same env and settings",
            make_matched_sb3_workload,
            target_ratio=target_ratio,
            required_modules=("stable_baselines3",),
            num_cores=num_cores,
        )
        for num_cores, label, target_ratio in ((1, "one core", None), (2, "two cores", 3))
    ),
]
