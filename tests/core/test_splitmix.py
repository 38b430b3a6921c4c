"""The random generator of compiled code."""

import math

import numpy as np
from scipy import stats

from creaturegym.core import splitmix


def test_splitmix_matches_published_sequence():
    rng_states = np.array([1234567], np.uint64)
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [splitmix.draw_bits(rng_states, 0) for _ in expected] == expected


def test_splitmix_gaussians_are_normal_and_independent():
    rng_states = np.array([1], np.uint64)
    pairs = np.array([splitmix.draw_gaussian_pair(rng_states, 0) for _ in range(50_000)])
    for sample in (*pairs.T, pairs.sum(axis=1) / math.sqrt(2)):
        assert stats.kstest(sample, "norm").pvalue > 0.01
    assert abs(np.corrcoef(pairs[:-1, 0], pairs[1:, 0])[0, 1]) < 0.02
