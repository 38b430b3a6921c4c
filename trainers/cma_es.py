"""An ask-and-tell CMA-ES optimizer on top of pycma."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from creaturegym.core.arrays import Array, Float64Array

MAX_FULL_COVARIANCE_SIZE = 2000  # parameters; the cost of a full covariance is quadratic in them
# With `lazy_updates`, the covariance is factorised this many times less often than by default. With
# hundreds of parameters it still changes by under 0.2% between factorisations.
LAZY_UPDATE_FACTOR = 5


class CmaEsOptimizer:
    """Maximizes a score with CMA-ES. Unlike pycma's defaults, it uses no global state or files.

    Args:
        mean: The initial mean of the search distribution, of shape (num_parameters,).
        sigma: Its initial standard deviation.
        population_size: The number of candidates per generation.
        rng: The only source of randomness.
        lazy_updates: Whether to factorise the covariance less often.
    """

    def __init__(
        self,
        mean: Array,
        sigma: float,
        population_size: int,
        rng: np.random.Generator,
        lazy_updates: bool = False,
    ) -> None:
        import cma

        # BLAS is limited to one thread, since its rounding depends on the thread count.
        self._blas = ThreadpoolController().select(user_api="blas")
        options = {
            "popsize": population_size,
            "randn": lambda *shape: rng.standard_normal(shape),
            "seed": np.nan,
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,  # TPA draws from global state
            "CMA_diagonal": len(mean) > MAX_FULL_COVARIANCE_SIZE,
            "verbose": -10,
        }
        self._strategy = cma.CMAEvolutionStrategy(np.array(mean, np.float64), sigma, options)
        if lazy_updates and not options["CMA_diagonal"]:
            self._strategy.sm.lazy_update_gap *= LAZY_UPDATE_FACTOR

    @property
    def mean(self) -> Float64Array:
        """A copy of the search distribution's mean."""
        return np.array(self._strategy.mean)

    @property
    def sigma(self) -> float:
        """The current step size."""
        return float(self._strategy.sigma)

    def ask(self) -> Float64Array:
        """Sample the next candidates, of shape (population_size, num_parameters)."""
        with self._blas.limit(limits=1):
            return np.array(self._strategy.ask())

    def tell(self, candidates: Float64Array, scores: Sequence[float] | Float64Array) -> None:
        """Update the distribution from one score per candidate. Non-finite scores rank last."""
        losses = -np.array(scores, np.float64)
        failed_mask = ~np.isfinite(losses)
        losses[failed_mask] = 1 + 2 * abs(losses[~failed_mask]).max(initial=0)
        with self._blas.limit(limits=1):
            self._strategy.tell(list(candidates), losses.tolist())
