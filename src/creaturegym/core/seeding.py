"""Derivation of independent seeds and random generators.

Evaluation gives the env small seeds: `seed`, `seed + 1` and so on. Training seeds start at
2^32, so an evaluation never uses a seed that training has used.
"""

from enum import IntEnum

import numpy as np

from creaturegym.core.errors import InputError
from creaturegym.core.settings import to_builtin

FIRST_TRAINING_SEED = 2**32


class _Stream(IntEnum):
    """The spawn key of each independent random stream."""

    AGENT_SEED = 1
    AGENT_NOISE = 2
    PROBE = 3
    TRAINING = 4
    TRAINER_NOISE = 5
    REPLICA = 6


def _spawn_sequence(seed: int, *spawn_key: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=spawn_key)


def derive_agent_seed(episode_seed: int) -> int:
    """Derive the agent's seed for the episode in which the env gets `episode_seed`."""
    return int(_spawn_sequence(episode_seed, _Stream.AGENT_SEED).generate_state(1)[0])


def derive_replica_seed(batch_seed: int, index: int) -> int:
    """Derive the seed of replica `index` of an agent."""
    return int(_spawn_sequence(batch_seed, _Stream.REPLICA, index).generate_state(1)[0])


def create_agent_rng(seed: int) -> np.random.Generator:
    """Create an agent's generator, which is independent of that of an env with the same seed."""
    return np.random.default_rng(_spawn_sequence(seed, _Stream.AGENT_NOISE))


def derive_probe_seed(episode_seed: int) -> int:
    """Derive the seed of the frozen probe that follows an episode."""
    word = int(_spawn_sequence(episode_seed, _Stream.PROBE).generate_state(1, np.uint64)[0])
    return 2**62 + word // 4


def derive_training_seed(run_seed: int, index: int) -> int:
    """Derive the seed of episode `index` of a run. Its 15 digits are exact in a spreadsheet."""
    word = int(_spawn_sequence(run_seed, _Stream.TRAINING, index).generate_state(1, np.uint64)[0])
    return FIRST_TRAINING_SEED + (word >> 15)


def create_trainer_rng(run_seed: int, *spawn_key: int) -> np.random.Generator:
    """Create a trainer's generator. Each `spawn_key` gives an independent stream."""
    return np.random.default_rng(_spawn_sequence(run_seed, _Stream.TRAINER_NOISE, *spawn_key))


def validate_seed(seed: int) -> int:
    """Validate a seed from the user.

    Args:
        seed: An integer of any type. It must be below half of `FIRST_TRAINING_SEED`, which leaves
            room for the consecutive seeds after it.

    Returns:
        The seed as a Python integer, which cannot overflow when it is incremented.
    """
    seed = to_builtin(seed)
    if type(seed) is not int or not 0 <= seed < FIRST_TRAINING_SEED // 2:
        raise InputError(f"seed must be from 0 to {FIRST_TRAINING_SEED // 2 - 1}, got {seed!r}")
    return seed
