"""A `Network` that is written in torch, and differentiated by torch's autograd."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from creaturegym.core.arrays import Float32Array
from creaturegym.trainers.ppo.interface import Backward, Weights

ForwardFunction = Callable[[Mapping[str, Tensor], Tensor], tuple[Tensor, Tensor | float]]


class Autograd:
    """A `Network` for `Adapter.build_network` to return.

    Args:
        function: Maps the weights and inputs (batch_size, input_size) to `(outputs, penalty)`.
            The outputs have shape (batch_size, action_size). The scalar penalty is added to the
            loss.
        weights: The arrays that training updates in place.
    """

    def __init__(self, function: ForwardFunction, weights: Weights) -> None:
        torch.set_num_threads(1)  # rounding depends on the thread count
        self._function = function
        self._tensors = {name: torch.from_numpy(weights[name]).requires_grad_() for name in weights}

    def compute_outputs(self, inputs: Float32Array) -> Float32Array:
        with torch.inference_mode():
            outputs, _ = self._function(self._tensors, torch.from_numpy(inputs))
            return outputs.contiguous().numpy()

    def compute_vjp(self, inputs: Float32Array) -> tuple[Float32Array, Backward]:
        outputs, penalty = self._function(self._tensors, torch.from_numpy(inputs))

        def backward(grad_outputs: Float32Array) -> Weights:
            loss = (outputs * torch.from_numpy(grad_outputs)).sum() + penalty
            tensors = list(self._tensors.values())
            gradients = torch.autograd.grad(loss, tensors, materialize_grads=True)
            return {
                name: gradient.detach().numpy()
                for name, gradient in zip(self._tensors, gradients, strict=True)
            }

        return outputs.detach().contiguous().numpy(), backward
