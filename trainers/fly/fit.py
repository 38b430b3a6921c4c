"""Fits the automaton to emit a gait, by gradient descent without physics."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from creaturegym.agents.fly import automaton
from creaturegym.agents.fly.automaton import CHANNELS, get_parameter_shapes
from creaturegym.agents.fly.sensors import GRID_SIZE
from creaturegym.agents.parametric import count_parameters, unflatten_parameters
from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.trainers.fly.gait import (
    GAIT_SIZE,
    LAUNCH_ACTIONS,
    GaitDecoder,
    build_action_sequence,
)

UNROLLED_CYCLES = 4  # after the launch
INITIAL_STD = 0.1
LEARNING_RATE = 0.02
MAX_GRAD_NORM = 0.3
PERTURBATION_STD = 0.03

LAUNCH_WEIGHT = 0.3
RECOVERY_WEIGHT = 0.5
PERIODICITY_WEIGHT = 0.3
TURN_WEIGHT = 5.0  # a turn is small relative to the gait, and would otherwise be underfitted

DRIVE_STDS = (0.3, 1.25, 3.0)
MAX_DRIVE = 6.0
DRIVE_RAMP_STEPS = 4


def unroll_automaton(
    parameters: Tensor, gain: float, grids: Tensor, steps: int, drives: Tensor | None = None
) -> Tensor:
    """Step a batch of automata differentiably, and return the grids after each step.

    Args:
        parameters: The flat weights, with one sensor channel if `drives` is given.
        gain: The factor on the first layer's pre-activations.
        grids: The initial grids, shape (batch_size, CHANNELS, SIDE, SIDE).
        steps: The number of steps.
        drives: The value that fills the sensor channel, shape (steps, batch_size).

    Returns:
        Shape (steps, batch_size, CHANNELS, SIDE, SIDE).
    """
    sensor_count = 0 if drives is None else 1
    weights = unflatten_parameters(parameters, get_parameter_shapes(sensor_count))
    kernels = gain * weights["conv1_w"]
    first_layer = kernels[:, :CHANNELS].contiguous(), gain * weights["conv1_b"]
    second_layer = weights["conv2_w"][..., None, None], weights["conv2_b"]
    if drives is not None:
        drive_response = conv2d(
            torch.ones(1, 1, GRID_SIZE, GRID_SIZE), kernels[:, CHANNELS:], padding=1
        )
    history = []
    for step in range(steps):
        sums = conv2d(grids, *first_layer, padding=1)
        if drives is not None:
            sums = sums.addcmul(drive_response, drives[step, :, None, None, None])
        grids = conv2d(sums.tanh(), *second_layer).clamp(-1, 1)
        history.append(grids)
    return torch.stack(history)


class GaitObjective:
    """The loss for going from any initial grid through the launch into a cycle, and staying on it.

    The first half of the batch starts from random grids. The second half continues from the
    previous iteration's final grids, perturbed, so that the cycle is learned as an attractor rather
    than as a transient.
    """

    half_batch_size = 3
    sensor_count = 0

    def __init__(self, decoder: GaitDecoder, gait: Float64Array, rng: np.random.Generator) -> None:
        self._period = decoder.period
        self._rng = rng
        self._steps = len(LAUNCH_ACTIONS) + UNROLLED_CYCLES * decoder.period
        self._targets = self._build_targets(decoder.decode_cycle(gait))
        self._loss_weights = torch.ones(self._steps, 2 * self.half_batch_size, 1)
        self._loss_weights[: len(LAUNCH_ACTIONS), : self.half_batch_size] = LAUNCH_WEIGHT
        self._loss_weights[:, self.half_batch_size :] = RECOVERY_WEIGHT
        self._final_grids = np.zeros((self.half_batch_size, *automaton.GRID_SHAPE), np.float32)

    def compute_loss(self, parameters: Tensor, gain: float) -> Tensor:
        """Return the scalar loss of the flat `parameters` on a new batch."""
        period = self._period
        grids = self._unroll_batch(parameters, gain)
        actions: Tensor = automaton.get_motor_outputs(grids)
        error = (self._loss_weights * (actions - self._targets) ** 2).mean()
        disagreement = actions[:, : self.half_batch_size].var(dim=1).mean()
        aperiodicity = ((grids[-period:] - grids[-2 * period : -period]) ** 2).mean()
        return error + disagreement + PERIODICITY_WEIGHT * aperiodicity

    def _build_targets(self, cycle: Float32Array) -> Tensor:
        """Return the target actions, shape (steps, batch_size, ACTION_SIZE)."""
        launched = build_action_sequence(cycle, self._steps)
        continued = np.resize(cycle, (self._steps, cycle.shape[1]))
        sequences = [launched] * self.half_batch_size + [continued] * self.half_batch_size
        return torch.tensor(np.stack(sequences, axis=1))

    def _unroll_batch(
        self, parameters: Tensor, gain: float, drives: Tensor | None = None
    ) -> Tensor:
        """Unroll a new batch, and keep the final grids of its first half for the next call."""
        noise = self._rng.standard_normal(self._final_grids.shape, np.float32)
        perturbed_grids = self._final_grids + PERTURBATION_STD * noise
        new_grids = automaton.sample_grids(self._rng, self.half_batch_size)
        initial_grids = torch.tensor(np.concatenate([new_grids, perturbed_grids]))
        grids = unroll_automaton(parameters, gain, initial_grids, self._steps, drives)
        self._final_grids = grids[-1, : self.half_batch_size].detach().numpy()
        return grids


class SteeringObjective(GaitObjective):
    """A loss whose targets blend in the left or right turn, by tanh of the previous step's drive.

    The batch consists of pairs with opposite drives, so the difference within a pair is the turn.
    """

    half_batch_size = 4
    sensor_count = 1

    def __init__(self, decoder: GaitDecoder, gait: Float64Array, rng: np.random.Generator) -> None:
        super().__init__(decoder, gait, rng)
        self._left_targets = self._build_targets(decoder.decode_cycle(gait, 1))
        self._right_targets = self._build_targets(decoder.decode_cycle(gait, -1))
        self._final_drives = np.zeros(self.half_batch_size // 2)

    def compute_loss(self, parameters: Tensor, gain: float) -> Tensor:
        drives = self._draw_drives()
        steer = drives[:-1, :, None].tanh()
        turn_targets = torch.where(steer > 0, self._left_targets, self._right_targets)
        targets = self._targets.lerp(turn_targets, steer.abs())
        grids = self._unroll_batch(parameters, gain, drives[1:])
        errors: Tensor = automaton.get_motor_outputs(grids) - targets
        turn_errors = (errors[:, ::2] - errors[:, 1::2]) / 2
        turn_loss = (self._loss_weights[:, ::2] * turn_errors**2).mean()
        return (self._loss_weights * errors**2).mean() + TURN_WEIGHT * turn_loss

    def _draw_drives(self) -> Tensor:
        """Draw drives (steps + 1, batch_size). Each ramps between two levels at a random step."""
        pair_count = self.half_batch_size
        stds = self._rng.choice(DRIVE_STDS, (2, pair_count))
        start_levels, end_levels = self._rng.normal(0, stds).clip(-MAX_DRIVE, MAX_DRIVE)
        start_levels[pair_count // 2 :] = self._final_drives
        ramp_starts = self._rng.integers(self._steps, size=pair_count)
        elapsed_steps = np.arange(-1, self._steps)[:, None] - ramp_starts
        ramp = (elapsed_steps / DRIVE_RAMP_STEPS).clip(0, 1)
        drives = start_levels + (end_levels - start_levels) * ramp
        self._final_drives = drives[-1, : pair_count // 2]
        return torch.tensor(np.kron(drives, [1, -1]), dtype=torch.float32)


def fit_automaton(
    decoder: GaitDecoder, gait: Float64Array, gain: float, steps: int, rng: np.random.Generator
) -> tuple[float, Float32Array]:
    """Fit an automaton to `gait` in `steps` gradient steps.

    Returns:
        The mean loss over the last 5% of the steps, and the flat weights. If `gait` has a turn,
        they have one sensor channel, for the drive.
    """
    torch.set_num_threads(1)  # rounding depends on the thread count
    objective_class = SteeringObjective if len(gait) > GAIT_SIZE else GaitObjective
    objective = objective_class(decoder, gait, rng)
    parameter_count = count_parameters(get_parameter_shapes(objective.sensor_count))
    initial_values = rng.normal(0, INITIAL_STD, parameter_count)
    parameters = torch.tensor(initial_values, dtype=torch.float32, requires_grad=True)
    optimizer = torch.optim.Adam([parameters], betas=(0.9, 0.99))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, steps, pct_start=0.05, final_div_factor=4, cycle_momentum=False
    )
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = objective.compute_loss(parameters, gain)
        loss.backward()  # type: ignore[no-untyped-call]
        losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_([parameters], MAX_GRAD_NORM)
        optimizer.step()
        scheduler.step()
    return fmean(losses[-steps // 20 :]), parameters.detach().numpy()
