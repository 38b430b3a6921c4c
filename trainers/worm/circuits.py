"""The differentiable forms of `ncap` and `nmap`, and their adapter for `ppo`.

Tensors here have shape (units, batch_size), which suits SIMD.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from creaturegym.agents.worm import nmap
from creaturegym.agents.worm.ncap import B_CELLS, Ncap
from creaturegym.core.arrays import Array, BoolArray, Float32Array
from creaturegym.core.errors import InputError
from creaturegym.envs.worm.env import Worm
from creaturegym.layouts import worm as layout
from creaturegym.trainers.ppo.autograd import Autograd
from creaturegym.trainers.ppo.interface import LOG_STD_KEY, Adapter, AnyVectorEnv, Weights
from creaturegym.trainers.worm.plugin import CircuitSettings
from creaturegym.trainers.worm.wrappers import CLOCK_SIZE, INPUT_SIZE, CircuitState, RewardShaping

Tensors = Mapping[str, Tensor]
Lesion = Mapping[str, BoolArray]

PERIOD_LOGIT_STD = 1.0
# The weight that drives each joint's B cells: the oscillator's at the head, then proprioception's.
_WEIGHT_INDICES = torch.tensor([[0]] + [[1]] * (layout.NUM_JOINTS - 1))
_INPUT_SIZES = [size for (size,) in nmap.INPUT_SHAPES.values()]
# Scales the critic's inputs to about one: the circuit's, then angles, joint and link velocities.
_CRITIC_INPUT_SCALE = np.array(
    [1.0] * (INPUT_SIZE + CLOCK_SIZE + layout.NUM_JOINTS)
    + [0.1] * layout.NUM_JOINTS
    + [3, 3, 0.1] * layout.NUM_LINKS,
    np.float32,
)


def _zero_silent_units(activations: Tensor, lesion: Lesion, *groups: str) -> Tensor:
    """Return the `activations` of the unit groups `groups`, with zero for each silent unit."""
    if not lesion:
        return activations
    silent_mask = torch.tensor(np.concatenate([lesion[group] for group in groups]))
    return activations.masked_fill(silent_mask.view(*activations.shape[:-1], 1), 0)


def _apply_linear(weights: Tensors, layer_name: str, inputs: Tensor) -> Tensor:
    bias = weights[f"{layer_name}_bias"]
    return torch.addmm(bias[:, None], weights[f"{layer_name}_weight"], inputs)


def compute_torques(
    weights: Tensor,
    inputs: Tensors,
    lesion: Lesion,
    gain: Tensor | float = 1,
    bias: Tensor | float = 0,
) -> Tensor:
    """Compute `ncap`'s torque at every joint, shape (JOINTS, batch_size).

    Args:
        weights: Shape (4,): the oscillator's, proprioception's, and the ipsilateral and
            contralateral muscle's.
        inputs: The circuit's inputs, by the names in `nmap.INPUT_SHAPES`.
        lesion: The silent units of each group.
        gain: The neuromodulatory factor on the B cells' input.
        bias: The neuromodulatory offset to the B cells' input.
    """
    wave = inputs["wave"]
    bends = inputs["angles"][:-1] / layout.JOINT_LIMIT
    # Shape (2, JOINTS, batch_size): the dorsal side, then the ventral.
    drives = torch.cat([wave, bends, 1 - wave, -bends]).clamp(0, 1).view(2, layout.NUM_JOINTS, -1)
    excitatory = weights[:3].clamp(min=0)
    inhibitory = weights[3].clamp(max=0)
    cells = (gain * excitatory[_WEIGHT_INDICES] * drives + bias).clamp(0, 1)
    cells = _zero_silent_units(cells, lesion, *B_CELLS)
    muscles: Tensor = (excitatory[2] * cells + inhibitory * cells.flip(0)).clamp(0, 1)
    dorsal, ventral = muscles.unbind()
    return dorsal - ventral


def compute_context(weights: Tensors, inputs: Tensors, lesion: Lesion) -> Tensor:
    """Compute `nmap`'s context, shape (context_size, batch_size).

    The GRU's previous state is an input, so backpropagation through time is truncated at one step.
    """
    manager = _apply_linear(weights, "manager", inputs["manager_input"]).tanh()
    manager = _zero_silent_units(manager, lesion, "manager")
    mode = _apply_linear(weights, "mode", manager).tanh()
    mode = _zero_silent_units(mode, lesion, "mode")

    split_sizes = [2 * nmap.HIDDEN_SIZE, nmap.HIDDEN_SIZE]
    input_terms = _apply_linear(weights, "input", torch.cat([inputs["lags"], mode]))
    input_gates, input_candidate = torch.split(input_terms, split_sizes)
    hidden_terms = _apply_linear(weights, "hidden", inputs["hidden"])
    hidden_gates, hidden_candidate = torch.split(hidden_terms, split_sizes)
    reset_gate, update_gate = (input_gates + hidden_gates).sigmoid().chunk(2)
    candidate = torch.addcmul(input_candidate, reset_gate, hidden_candidate).tanh()
    hidden = torch.lerp(candidate, inputs["hidden"], update_gate)
    hidden = _zero_silent_units(hidden, lesion, "hidden")

    return _zero_silent_units(_apply_linear(weights, "context", hidden), lesion, "context")


class CircuitAdapter(Adapter[Ncap | nmap.Nmap]):
    """Trains `ncap` and `nmap`. The reward is shaped for `nmap` only."""

    # A gait takes effect within two strokes, so a short horizon eases credit assignment.
    default_hyperparameters: ClassVar = {"learning_rate": 4e-3, "gamma": 0.97, "gae_lambda": 0.8}
    # The circuit's four weights must move further than a network's. `log_std` is frozen: if it
    # were learned, the noise would vanish before the first phase with an island.
    learning_rate_scales: ClassVar = {"circuit": 3.0, LOG_STD_KEY: 0.0}

    def wrap_env(self, vector_env: AnyVectorEnv, steps_done: int) -> AnyVectorEnv:
        if isinstance(self.agent, nmap.Nmap) and self.agent.has_steering:
            raise InputError("ppo cannot train nmap's steering: use cma-es, or set steering=false")
        circuit_env = CircuitState(vector_env, self.agent)
        worm = self.env.unwrapped
        if not isinstance(self.agent, nmap.Nmap) or not isinstance(worm, Worm):
            return circuit_env
        return RewardShaping(
            circuit_env,
            worm.has_distance_reward,
            transition_bonus=self._circuit_settings.transition_bonus,
            mismatch_penalty=self._circuit_settings.mismatch_penalty,
            steps_done=steps_done,
            total_steps=self.settings.steps,
        )

    def get_initial_log_std(self) -> Array:
        stds = [self._circuit_settings.action_noise] * layout.NUM_JOINTS
        if isinstance(self.agent, nmap.Nmap):
            stds.append(PERIOD_LOGIT_STD)
        return np.log(stds)

    def build_network(self, weights: Weights) -> Autograd:
        return Autograd(self._forward, weights)

    def compute_critic_inputs(self, inputs: Float32Array) -> Float32Array:
        return inputs * _CRITIC_INPUT_SCALE

    @property
    def _circuit_settings(self) -> CircuitSettings:
        assert isinstance(self.settings, CircuitSettings)  # `Ppo` inherits every plugin's settings
        return self.settings

    def _forward(self, weights: Tensors, observations: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the action means (batch_size, action_size), and the bistability loss."""
        parts = torch.split(observations[:, :INPUT_SIZE].T.contiguous(), _INPUT_SIZES)
        inputs = dict(zip(nmap.INPUT_SHAPES, parts, strict=True))
        lesion = self.agent.lesion_masks
        if isinstance(self.agent, Ncap):
            return compute_torques(weights["circuit"], inputs, lesion).T, 0.0

        context = compute_context(weights, inputs, lesion)
        modulation = {}
        if self.agent.settings.neuromodulation:
            modulation["gain"] = (1 + weights["gain_weight"] @ context).clamp(min=0)
            modulation["bias"] = weights["bias_weight"] @ context
        torques = compute_torques(weights["circuit"], inputs, lesion, **modulation)
        means = torch.cat([torques, _apply_linear(weights, "period", context)]).T
        if not torch.is_grad_enabled():
            return means, 0.0
        double_well = ((context**2 - 1) ** 2).mean()  # its minima are at -1 and 1
        return means, self._circuit_settings.bistability * double_well
