"""Independence of the derived seeds."""

import numpy as np

from creaturegym.core import seeding


def test_training_probe_and_evaluation_seeds_are_disjoint():
    training_seeds = {
        seeding.derive_training_seed(run, index) for run in range(30) for index in range(30)
    }
    probe_seeds = {seeding.derive_probe_seed(seed) for seed in range(900)}
    assert len(training_seeds | probe_seeds) == 1800
    assert min(training_seeds | probe_seeds) >= 2**32


def test_agent_rng_differs_from_env_rng():
    assert seeding.create_agent_rng(0).random() != np.random.default_rng(0).random()
