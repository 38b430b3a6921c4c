"""Fingerprints of whole episodes of the released envs, under fixed actions.

`python fingerprints.py > v1/dynamics.json` was run once, with release 0.1.0 installed.
"""

import hashlib
import json

import gymnasium as gym
import numpy as np
import pettingzoo

import creaturegym  # noqa: F401
from creaturegym.core.provenance import get_processor_name, get_versions

EVERYTHING = {"camera": True, "drift": True, "meter_noise": 0.03, "motor_lag": True}
CASES = {
    "Being0World-v1": ({}, EVERYTHING),
    "Being0World-v2": ({}, {"reverse_motors_at": 50, "dim_panels": True}),
    "Being0Glow-v0": ({}, {"creatures": 5, "world": "v1"} | EVERYTHING, {"lamp": False}),
    "WormMixedSubstrate-v0": ({}, {"body": "stock", "islands": 2}),
    "WormCrossing-v0": ({}, {"anisotropic_drag": False}),
    "FlyWalk-v0": ({"max_episode_steps": 100},),
    "FlyShove-v0": ({"max_episode_steps": 470},),
    "FlyChemotaxis-v0": ({"max_episode_steps": 100},),
    "FlyEscape-v0": ({},),
}


def generate_actions(size):
    """A wave that moves each creature, in arithmetic that is the same on every machine."""
    random = np.random.default_rng(0)
    phases = random.random(size)
    scale = 0.08 if size == 42 else 1.5
    for step in range(10**6):
        wave = 4 * abs((step / 20 - phases) % 1 - 0.5) - 1
        yield (scale * (wave + random.uniform(-0.3, 0.3, size))).astype(np.float32)


def iterate_step_results(env_id, options, seed):
    if "Glow" in env_id:
        env = pettingzoo.make("parallel", env_id, **options)
        source = generate_actions(2)
        yield env.reset(seed=seed)
        while env.agents:
            yield env.step({name: next(source) for name in env.agents})
    else:
        env = gym.make(env_id, **options)
        yield env.reset(seed=seed)
        for action in generate_actions(*env.action_space.shape):
            yield (result := env.step(action))
            if result[2] or result[3]:
                break


def compute_fingerprint(env_id):
    digest = hashlib.sha256()
    for seed, options in enumerate(CASES[env_id]):
        for result in iterate_step_results(env_id, options, seed):
            digest.update(json.dumps(result, default=np.ndarray.tolist, sort_keys=True).encode())
    return digest.hexdigest()


if __name__ == "__main__":
    setup = {"processor": get_processor_name(), "mujoco": get_versions()["mujoco"]}
    print(json.dumps(setup | {i: compute_fingerprint(i) for i in CASES}, indent=2))
