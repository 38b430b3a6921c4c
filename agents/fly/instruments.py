"""The paper's measures of an automaton's dynamics. They need no body."""

import math

import numpy as np

from creaturegym.agents.fly.automaton import GRID_SHAPE, Automaton, sample_grids
from creaturegym.core.arrays import Float32Array

NUM_STEPS = 750
WARMUP_STEPS = 12
SEPARATION = 1e-3
RESOLUTION = float(np.finfo(np.float32).eps)  # the smallest separation that float32 resolves


def _warm_up_grid(automaton: Automaton, rng: np.random.Generator) -> Float32Array:
    """Return a random grid after `WARMUP_STEPS` updates."""
    grid = sample_grids(rng)
    for _ in range(WARMUP_STEPS):
        automaton.step_grid(grid)
    return grid


def change_rate(automaton: Automaton, seed: int = 0) -> float:
    """Return the root mean square change of the grid's values per step, averaged over time."""
    grid = _warm_up_grid(automaton, np.random.default_rng(seed))
    rates = []
    for _ in range(NUM_STEPS):
        previous_grid = grid.copy()
        automaton.step_grid(grid)
        rates.append(np.sqrt(np.mean((grid - previous_grid) ** 2)))
    return float(np.mean(rates))


def lyapunov_exponent(automaton: Automaton, seed: int = 0) -> float:
    """Return the mean log growth per step of a perturbation that is rescaled to `SEPARATION`.

    A negative exponent is ordered, and a positive one is chaotic. Clipping can cancel the
    perturbation exactly. That step counts as a contraction to `RESOLUTION`, and a new direction
    is sampled, so the result is at least ln(RESOLUTION / SEPARATION), about -9.
    """
    rng = np.random.default_rng(seed)
    grid = sample_grids(rng)
    difference = np.zeros(GRID_SHAPE)
    log_growths = []
    for _ in range(WARMUP_STEPS + NUM_STEPS):
        direction = difference if difference.any() else rng.normal(size=GRID_SHAPE)
        perturbation = SEPARATION * direction / np.linalg.norm(direction)
        perturbed_grid = (grid + perturbation).astype(np.float32)
        automaton.step_grid(grid)
        automaton.step_grid(perturbed_grid)
        difference = perturbed_grid.astype(np.float64) - grid
        distance = max(float(np.linalg.norm(difference)), RESOLUTION)
        log_growths.append(math.log(distance / SEPARATION))
    return float(np.mean(log_growths[WARMUP_STEPS:]))
