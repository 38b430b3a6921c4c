"""A tripod gait: the scripted baseline of every fly task."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated

import numpy as np

from creaturegym.agents.base import BatchAgent
from creaturegym.core.arrays import Float32Array, Float64Array
from creaturegym.core.errors import MisfitError
from creaturegym.core.jit import kernel
from creaturegym.core.settings import within
from creaturegym.layouts import fly as layout
from creaturegym.layouts import lean_fly
from creaturegym.layouts.parts import names_in

DEFAULT_HZ = 12.0
RAMP_SECONDS = 0.1
STRIDE_LENGTH = 0.9  # mm
COMMAND_FREQUENCIES = (4.0, 6.0, 8.0, 10.0, 12.0, 14.0, 16.0, 18.0)  # Hz of the fitted cycles
MIN_HZ_PER_TURN = 1.5  # per rad/s, so that a turn on the spot takes small steps
MID_SWING_PHASE = 1.1  # rad into the recorded step
# The minimum-norm joint motion that rotates each left foot by one radian about the body.
SWEEP = np.ravel(
    [
        [0.3, 0.2, 0.7, 0.2, -0.5, -0.2, -0.1],
        [-0.2, 0.5, 0.3, 0.1, -0.5, -0.4, 0.0],
        [-0.3, 0.2, 0.5, 0.3, -0.6, -0.1, 0.0],
    ]
)
SLIP_FACTOR = 2.5  # the ratio of the feet's sweep to the body's rotation
FIT_BINS = 64
FIT_ITERATIONS = 30
EFFORT_COST = 0.03

STRAIGHT, LEFT, RIGHT = range(3)  # the cycles for each frequency
SECONDS, STRIDES = range(2)  # the columns of an agent's clock


@dataclass(frozen=True)
class TripodSettings:
    """The settings of the `tripod` agent."""

    frequency: Annotated[float, within(0, 125)] | None = None
    """Strides per second, ignoring any command; by default it follows the command, or uses 12."""


@cache
def _fit_muscle_commands(frequency: float, turn: float) -> Float64Array:
    """Fit the action cycle that best reproduces the recorded steps through the muscles' lags.

    Args:
        frequency: The stride frequency, in Hz.
        turn: The turn rate, in rad/s to the left.

    Returns:
        Actions within ±1, shape (FIT_BINS, 42).
    """
    centers, ranges = lean_fly.compute_joint_ranges()
    angles = lean_fly.load_recorded_steps()[:: lean_fly.NUM_PHASE_BINS // FIT_BINS]
    if turn:  # in each half period, the planted feet sweep back by the body's rotation
        phases = np.linspace(0, 2 * np.pi, FIT_BINS, endpoint=False)[:, None] - MID_SWING_PHASE
        waves = np.sin(phases + lean_fly.TRIPOD_PHASES.repeat(layout.JOINTS_PER_LEG))
        angles = angles + SLIP_FACTOR * turn / (4 * frequency) * waves * np.r_[SWEEP, -SWEEP]
    target = np.fft.rfft((angles - centers) / ranges, axis=0)
    harmonics = frequency * np.arange(len(target))[:, None]
    response = (1 + 2j * np.pi * harmonics * lean_fly.MUSCLE_LAG) ** -2
    # Projected gradient descent, with the largest stable step size.
    commands = np.zeros_like(angles)
    step_size = 1 / (abs(response[1]) ** 2 + EFFORT_COST)
    for _ in range(FIT_ITERATIONS):
        spectrum = np.fft.rfft(commands, axis=0)
        gradient = response.conj() * (response * spectrum - target) + EFFORT_COST * spectrum
        gradient[1:] *= step_size
        commands = (commands - np.fft.irfft(gradient, axis=0)).clip(-1, 1)
    return commands


@kernel
def _compute_actions(
    cycles: Float64Array,
    stance: Float64Array,
    fixed_frequency: float,
    commands: Float32Array,
    clocks: Float64Array,
    actions: Float32Array,
) -> None:
    """Advance each agent's clock, and fill its action.

    Args:
        cycles: Shape (num_frequencies, num_turns, num_phases, 42). With commands, the turns are
            `STRAIGHT`, and a full turn `LEFT` and `RIGHT`.
        stance: The action from which the gait ramps up, shape (42,).
        fixed_frequency: The stride frequency without commands, in Hz.
        commands: The observed (speed, turn), shape (num_agents, 2), or (num_agents, 0) for none.
        clocks: Elapsed seconds and strides, shape (num_agents, 2).
        actions: Output, shape (num_agents, 42).
    """
    for agent_index in range(len(actions)):
        clocks[agent_index, SECONDS] += layout.DT
        seconds = clocks[agent_index, SECONDS]
        strides = seconds * fixed_frequency
        frequency_index = 0
        turn = 0.0
        if commands.shape[1]:
            turn = min(max(commands[agent_index, 1], -1.0), 1.0)
            frequency = max(
                commands[agent_index, 0] * lean_fly.SPEED_UNIT / STRIDE_LENGTH,
                abs(turn) * lean_fly.TURN_UNIT * MIN_HZ_PER_TURN,
            )
            frequency = min(frequency, COMMAND_FREQUENCIES[-1])
            spacing = COMMAND_FREQUENCIES[1] - COMMAND_FREQUENCIES[0]
            frequency_index = max(0, round((frequency - COMMAND_FREQUENCIES[0]) / spacing))
            clocks[agent_index, STRIDES] += frequency * layout.DT
            strides = clocks[agent_index, STRIDES]
        phase = int(strides * cycles.shape[2]) % cycles.shape[2]
        for j in range(layout.ACTION_SIZE):
            target = cycles[frequency_index, STRAIGHT, phase, j]
            if turn:
                side = LEFT if turn > 0 else RIGHT
                target += abs(turn) * (cycles[frequency_index, side, phase, j] - target)
            action = stance[j] + min(1, seconds / RAMP_SECONDS) * (target - stance[j])
            actions[agent_index, j] = min(max(action, -1), 1)


class Tripod(BatchAgent):
    """Scripted: a real fly's steps, as FlyGym ships them, in two alternating tripods.

    Given a command, it sets its frequency by the speed, and sweeps its feet round to turn.
    """

    settings_type = TripodSettings
    expects_env_units = True

    def setup_model(self) -> None:
        action_parts = names_in(self.action_space)
        observation_parts = names_in(self.observation_space)
        frequency = self.settings.frequency
        command_slice = observation_parts.get(lean_fly.COMMAND.name)
        self.reads_observation = command_slice is not None and frequency is None
        self._command_slice = command_slice if self.reads_observation else slice(0)
        self._frequency = DEFAULT_HZ if frequency is None else frequency
        self._stance = np.zeros(layout.ACTION_SIZE)
        if layout.ACTION[0].name in action_parts:
            cycles = [[lean_fly.load_recorded_steps() / layout.ANGLE_PER_ACTION]]
            self._stance = cycles[0][0].mean(axis=0)
        elif lean_fly.ACTION[0].name not in action_parts:
            raise MisfitError(
                "Tripod needs a fly's 42 joint_targets or muscle_commands, got the action parts "
                f"{list(action_parts)}"
            )
        elif frequency is None and not observation_parts:
            raise MisfitError(
                "Tripod needs named observation parts to find a command, got an unnamed space of "
                f"shape {self.observation_space.shape}: remove the wrapper, or set frequency"
            )
        elif self.reads_observation:
            turns = 0, lean_fly.TURN_UNIT, -lean_fly.TURN_UNIT
            cycles = [
                [_fit_muscle_commands(hertz, turn) for turn in turns]
                for hertz in COMMAND_FREQUENCIES
            ]
        else:
            cycles = [[_fit_muscle_commands(self._frequency, 0)]]
        self._cycles = np.array(cycles)

    def allocate_state(self, num_agents: int) -> None:
        self._clocks = np.zeros((num_agents, 2))

    def reset_state(self, agent_indices: list[int]) -> None:
        self._clocks[agent_indices] = 0

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        commands = observations[:, self._command_slice]
        _compute_actions(
            self._cycles, self._stance, self._frequency, commands, self._clocks, actions
        )
