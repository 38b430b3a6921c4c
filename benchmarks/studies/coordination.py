"""Measures how a fly's six legs are coordinated, from their ground contact at each step."""

from collections.abc import Sequence

import numpy as np

from creaturegym.core.arrays import BoolArray, Float64Array
from creaturegym.envs.fly.gait_metrics import compute_stride_frequency
from creaturegym.layouts.fly import DT

# Indices into `LEGS`: legs that are adjacent along one side, or opposite each other.
NEIGHBOR_PAIRS = np.array([(0, 1), (1, 2), (3, 4), (4, 5), (0, 3), (1, 4), (2, 5)])


def compute_leg_phases(episodes: Sequence[BoolArray]) -> Float64Array:
    """Return each leg's lag behind the left front one, in cycles from 0 to 1.

    An ideal tripod gait gives 0, 0.5, 0, 0.5, 0, 0.5. Each episode has shape (steps, legs).
    """
    cross_spectra = []
    for is_down in episodes:
        cycles = compute_stride_frequency(is_down) * DT * np.arange(len(is_down))
        amplitudes = np.exp(2j * np.pi * cycles) @ (is_down - is_down.mean(axis=0))
        cross_spectra.append(amplitudes * amplitudes[0].conjugate())
    phases: Float64Array = np.angle(np.sum(cross_spectra, axis=0)) / (2 * np.pi)
    return phases.round(9) % 1


def compute_neighbor_overlap(episodes: Sequence[BoolArray]) -> float:
    """Return the fraction of steps in which two neighbouring legs are both up. A tripod has 0."""
    is_up = ~np.vstack(episodes)
    return float(is_up[:, NEIGHBOR_PAIRS].all(axis=2).any(axis=1).mean())
