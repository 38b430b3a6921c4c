"""The Adam optimizer, on a network's weights as one flat vector."""

import math
from collections.abc import Mapping

import numpy as np

from creaturegym.agents.parametric import Shapes, unflatten_parameters
from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.jit import nogil_kernel
from creaturegym.core.portable_math import f32, flush_to_zero
from creaturegym.layouts.mirror import Mirror
from creaturegym.trainers.ppo.interface import Weights
from creaturegym.trainers.ppo.symmetry import symmetrize

# These are Stable-Baselines3's defaults for PPO.
MAX_GRAD_NORM = 0.5
BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-5


@nogil_kernel
def _apply_adam_update(
    weights: Float32Array,
    moments: Float32Array,
    gradient: Float32Array,
    learning_rates: Float32Array,
    step_count: int,
) -> None:
    """Update `weights` (n,) and `moments` (2, n) in place. `step_count` includes this step."""
    exp_avg = moments[0]
    exp_avg_sq = moments[1]
    bias_correction1 = f32(1 / (1 - BETA1**step_count))
    bias_correction2 = f32(1 / (1 - BETA2**step_count))
    for i in range(len(weights)):
        exp_avg[i] = flush_to_zero(exp_avg[i] + f32(1 - BETA1) * (gradient[i] - exp_avg[i]))
        exp_avg_sq[i] += f32(1 - BETA2) * (gradient[i] * gradient[i] - exp_avg_sq[i])
        denominator = np.sqrt(bias_correction2 * exp_avg_sq[i]) + f32(EPSILON)
        weights[i] -= learning_rates[i] * bias_correction1 * exp_avg[i] / denominator


class Adam:
    """Holds and optimises the flat vector `weights`. `arrays` has views of it by name.

    Args:
        shapes: The shape of each array, in their order in `weights`.
        weights: The initial values, shape (num_weights,).
        learning_rate_scales: A factor on the learning rate, by array name. 0 freezes the array.
        mirror: If not None, the weights are kept equal to their mirror image.
    """

    def __init__(
        self,
        shapes: Shapes,
        weights: Array,
        learning_rate_scales: Mapping[str, float],
        mirror: Mirror | None,
    ) -> None:
        self.weights = np.array(symmetrize(weights, mirror), np.float32)
        self.arrays: dict[str, Float32Array] = unflatten_parameters(self.weights, shapes)
        # The exponential moving averages of the gradient and of its square.
        self.moments = np.zeros((2, len(weights)), np.float32)
        self.step_count = np.zeros((), np.int64)
        self._mirror = mirror
        scales = np.array([learning_rate_scales.get(name, 1) for name in shapes], np.float32)
        self._learning_rate_scales = scales.repeat([array.size for array in self.arrays.values()])

    def step(self, gradients: Weights, learning_rate: float, other_grad_norm: float = 0) -> float:
        """Take one gradient step, and return the gradient's L2 norm before clipping.

        Args:
            gradients: The gradient of each array in `arrays`.
            learning_rate: The step size, before each array's scale.
            other_grad_norm: The norm of another network's gradient, which counts toward
                `MAX_GRAD_NORM` as if the two gradients were concatenated.
        """
        gradient = np.concatenate([gradients[name] for name in self.arrays], axis=None)
        gradient = self._learning_rate_scales * symmetrize(gradient, self._mirror)
        grad_norm = math.sqrt(gradient @ gradient)
        gradient *= MAX_GRAD_NORM / max(math.hypot(grad_norm, other_grad_norm), MAX_GRAD_NORM)
        self.step_count += 1
        learning_rates = learning_rate * self._learning_rate_scales
        _apply_adam_update(
            self.weights, self.moments, gradient, learning_rates, int(self.step_count)
        )
        return grad_norm
