"""Behaviour cloning by gradient descent, on torch implementations of the general agents."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from creaturegym.agents.baselines import OpenLoop
from creaturegym.agents.cfc import Cfc
from creaturegym.agents.mlp import FeedForward
from creaturegym.agents.parametric import MAX_Z_SCORE, unflatten_parameters
from creaturegym.core.arrays import Array

BATCH_SIZE = 256  # sequences of length 1; a batch of length n has 1 / sqrt(n) as many
# A recurrent agent starts each sequence from a zero state, so its first steps are not in the loss.
SEQUENCE_LENGTH = 12
BURN_IN_STEPS = 4

Weights = dict[str, Tensor]


def fit_to_examples(
    agent: OpenLoop | FeedForward | Cfc,
    examples: Mapping[str, Array],
    update_count: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> float:
    """Update the agent's weights to minimize the squared error of its actions on `examples`.

    Args:
        agent: An `open-loop`, `linear`, `mlp` or `cfc` agent.
        examples: Concatenated episodes, as "observations" (count, observation_size), "actions"
            (count, action_size) and "steps" (count,), which holds each index within its episode.
        update_count: The number of Adam steps.
        learning_rate: The initial learning rate, which is annealed to zero.
        rng: The generator that samples the minibatches.

    Returns:
        The root mean square action error in the last minibatch.
    """
    torch.set_num_threads(1)  # rounding depends on the thread count
    is_recurrent = isinstance(agent, Cfc)
    sequence_length = SEQUENCE_LENGTH if is_recurrent else 1
    burn_in_steps = BURN_IN_STEPS if is_recurrent else 0
    batch_size = BATCH_SIZE // math.isqrt(sequence_length)
    observations = torch.tensor(examples["observations"])
    actions = torch.tensor(examples["actions"])
    steps = torch.tensor(examples["steps"])
    low = torch.tensor(agent.action_space.low)
    high = torch.tensor(agent.action_space.high)

    parameters = torch.tensor(agent.get_parameters(), requires_grad=True)
    optimizer = torch.optim.Adam([parameters], learning_rate)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, update_count)
    for _ in range(update_count):
        start_indices = rng.integers(len(steps), size=batch_size)
        indices = torch.tensor((start_indices + np.arange(sequence_length)[:, None]) % len(steps))
        outputs = compute_unclipped_actions(
            agent, parameters, observations[indices], steps[indices]
        )
        predictions = outputs[burn_in_steps:]
        targets = actions[indices[burn_in_steps:]]
        # If the target is at a bound, a prediction beyond that bound is correct after clipping.
        saturated_high = (predictions > high) & (targets >= high)
        saturated_low = (predictions < low) & (targets <= low)
        loss = ((predictions - targets) * ~(saturated_high | saturated_low)).square().mean()
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        scheduler.step()
    agent.set_parameters(parameters.detach().numpy())
    return math.sqrt(loss.item())


def compute_unclipped_actions(
    agent: OpenLoop | FeedForward | Cfc, parameters: Tensor, observations: Tensor, steps: Tensor
) -> Tensor:
    """Compute the actions of `agent` before clipping, differentiably in `parameters`.

    Args:
        agent: An `open-loop`, `linear`, `mlp` or `cfc` agent.
        parameters: The weights to use, (num_parameters,).
        observations: The inputs, (sequence_length, batch_size, observation_size).
        steps: The index of each step within its episode, (sequence_length, batch_size).

    Returns:
        The actions, (sequence_length, batch_size, action_size).
    """
    weights = unflatten_parameters(parameters, agent.shapes)
    if isinstance(agent, OpenLoop):
        return _forward_open_loop(agent, weights, steps)
    if agent.normalizer.size:
        mean, scale = torch.tensor(agent.normalizer)
        observations = ((observations - mean) * scale).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
    if isinstance(agent, Cfc):
        return _forward_cfc(agent, weights, observations, steps)
    return _forward_mlp(agent, weights, observations, steps)


def _forward_open_loop(agent: OpenLoop, weights: Weights, steps: Tensor) -> Tensor:
    harmonics = torch.arange(1, agent.settings.harmonics + 1)
    angles = 2 * math.pi * (steps[..., None] % agent.period) * harmonics / agent.period
    fourier_features = torch.stack([angles.cos(), angles.sin()], -1).flatten(-2)
    return weights["mean"] + fourier_features @ weights["amplitudes"]


def _forward_mlp(agent: FeedForward, weights: Weights, inputs: Tensor, steps: Tensor) -> Tensor:
    outputs = inputs @ weights["weight0"] + weights["bias0"]
    for index in range(len(agent.hidden_sizes)):
        activations = _apply_lesion(agent, f"layer{index}", outputs.tanh(), steps)
        outputs = activations @ weights[f"weight{index + 1}"] + weights[f"bias{index + 1}"]
    return outputs


def _forward_cfc(agent: Cfc, weights: Weights, inputs: Tensor, steps: Tensor) -> Tensor:
    def apply_linear(name: str, values: Tensor) -> Tensor:
        return weights[name][0] + values @ weights[name][1:]  # row 0 is the bias

    states = [torch.zeros(inputs.shape[1], agent.settings.units)]
    for step_inputs, step in zip(inputs, steps, strict=True):
        state = _apply_lesion(agent, "units", states[-1], step)
        preactivations = apply_linear("backbone", torch.cat([step_inputs, state], 1))
        backbone = 1.7159 * (0.666 * preactivations).tanh()  # LeCun's tanh
        first_head, second_head, gate = apply_linear("heads", backbone).chunk(3, 1)
        next_state = torch.lerp(first_head.tanh(), second_head.tanh(), gate.sigmoid())
        states.append(_apply_lesion(agent, "units", next_state, step))
    low = torch.tensor(agent.action_space.low)
    high = torch.tensor(agent.action_space.high)
    readout = apply_linear("readout", torch.stack(states[1:])).tanh()
    return low + (high - low) * (1 + readout) / 2


def _apply_lesion(
    agent: FeedForward | Cfc, group: str, activations: Tensor, steps: Tensor
) -> Tensor:
    """Zero the `activations` of the silenced units in `group`, from the lesion's onset step."""
    if not agent.lesion_masks:
        return activations
    onset_mask = steps[..., None] >= agent.settings.lesion_step
    return activations.masked_fill(onset_mask & torch.tensor(agent.lesion_masks[group]), 0)
