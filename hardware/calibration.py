"""`board calibrate`: measures how a robot differs from the simulation, and stores corrections."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from creaturegym.core.arrays import Float64Array
from creaturegym.envs.being0.config import DT
from creaturegym.envs.being0.env import Being0World
from creaturegym.hardware.board import COMMAND_TIMEOUT, Board, Calibration
from creaturegym.hardware.errors import BoardError
from creaturegym.hardware.poses import POSES, apply_pose
from creaturegym.hardware.power import MILLIAMPS_PER_CURRENT, POWER_ADVICE
from creaturegym.hardware.protocol import Flag, Miswiring
from creaturegym.hardware.snapshots import restore_snapshot
from creaturegym.layouts import being0 as slot

STEPS_PER_POSE = {"dark": 50, "left": 20, "right": 20, "facing": 100}
MOTOR_TEST_STEPS = 15
MOTOR_RAMP_STEPS = 5  # excluded from a motor's draw
MOTOR_TEST_DUTY = 0.5
CAMERA_TEST_STEPS = 15  # three frames
# On an uncalibrated board, each action runs one of the driver's bridges forward at half duty.
BRIDGE_ACTIONS = {"A": (-0.5, 0.5), "B": (0.5, 0.5)}
MIN_PANEL_CONTRAST = 0.05  # fraction of 3 V
MIN_LAMP_CURRENT = 0.005  # 40 counts
MIN_BOARD_DRAW_MILLIAMPS = 10  # less could be the charger's and the driver's quiescent current
MIN_BEARING_SINE = 0.05  # 3°
MAX_METER_READING = 3.999  # 32,767 counts
SIDES = ("left", "right")

# For each pose, observations of shape (step_count, 12).
type Samples = dict[str, Float64Array]


class Operator(Protocol):
    """Positions the robot, and observes its wheels."""

    def position_robot(self, instruction: str) -> None:
        """Return once `instruction` has been carried out."""

    def identify_wheel(self) -> tuple[str, bool]:
        """Return which wheel turned ("left", "right" or "neither"), and whether it ran forward."""


class InteractiveOperator:
    """Prompts a person.

    Args:
        prompt: Takes a question and its choices, which may be empty, and returns the answer.
    """

    def __init__(self, prompt: Callable[[str, Sequence[str]], str]) -> None:
        self._prompt = prompt

    def position_robot(self, instruction: str) -> None:
        self._prompt(f"{instruction} Then press Enter", ())

    def identify_wheel(self) -> tuple[str, bool]:
        side = self._prompt("Which of the robot's own wheels turned?", (*SIDES, "neither"))
        if side not in SIDES:
            return side, False
        direction = self._prompt("Which way would it roll?", ("forward", "backward"))
        return side, direction == "forward"


class VirtualOperator:
    """Infers the wheel from a virtual board's motion. The board applies each pose itself."""

    def __init__(self, board: Board, log: Callable[[str], None]) -> None:
        self._board = board
        self._log = log

    def position_robot(self, instruction: str) -> None:
        self._log(f"{instruction} (The virtual board does this itself.)")

    def identify_wheel(self) -> tuple[str, bool]:
        state = Being0World().states
        restore_snapshot(self._board.read_snapshot(), state)
        displacement = state["x"][0, 0] + POSES["lifted"].distance
        if displacement == 0:
            return "neither", False
        is_forward = bool(displacement > 0)
        has_turned_left = state["facing_y"][0, 0] > 0
        side = "right" if has_turned_left == is_forward else "left"
        return side, is_forward


class CalibrationResult(NamedTuple):
    calibration: Calibration
    env_settings: dict[str, Any]  # that make the simulation match the calibrated robot
    currents: dict[str, float]  # measured, in mA through a 0.1 Ω shunt


def calibrate_board(board: Board, operator: Operator) -> CalibrationResult:
    """Measure the panels, the meter, the camera and the motors, and store the result on the board.

    Args:
        board: Its earlier calibration is ignored, and is replaced only on success.
        operator: Puts the robot in each pose, and observes its wheels.

    Raises:
        BoardError: If a part is dead or saturated.
    """
    try:
        measured: Samples = {}
        for pose, step_count in STEPS_PER_POSE.items():
            measured[pose] = _sample_board(board, operator, pose, step_count)
            _check_saturation(measured[pose])
        simulated = {pose: _sample_simulation(pose, n) for pose, n in STEPS_PER_POSE.items()}
        panel_gains, panel_offsets, miswiring = _fit_panels(measured, simulated)
        meter_gain = _fit_meter_gain(measured, simulated)
        board_draw = _measure_board_draw(measured["dark"], meter_gain)
        if board.info.has_supported_camera:
            miswiring |= _detect_camera_mirroring(board, operator)
        motor_miswiring, motor_samples = _test_motors(board, operator)
    finally:
        board.try_stop()

    measured_dark_current = measured["dark"][:, slot.CURRENT].mean()
    simulated_dark_current = simulated["dark"][:, slot.CURRENT].mean()
    calibration = Calibration(
        left_panel_gain=panel_gains[0],
        right_panel_gain=panel_gains[1],
        left_panel_offset=panel_offsets[0],
        right_panel_offset=panel_offsets[1],
        meter_gain=meter_gain,
        miswiring=miswiring | motor_miswiring,
        meter_offset=float(simulated_dark_current - meter_gain * measured_dark_current),
        left_motor_offset=_fit_motor_offset(motor_samples["left"], measured["dark"], meter_gain),
        right_motor_offset=_fit_motor_offset(motor_samples["right"], measured["dark"], meter_gain),
    )
    board.store_calibration(calibration)

    env_settings = {
        "meter_noise": _estimate_meter_noise(measured["facing"], meter_gain),
        "camera": board.info.has_supported_camera,
    }
    lamp_current = abs(float(_compute_response(measured, "facing")[slot.CURRENT]))
    currents = {
        "board_draw_milliamps": board_draw,
        "lamp_current_milliamps": MILLIAMPS_PER_CURRENT * lamp_current,
    }
    return CalibrationResult(calibration, env_settings, currents)


def _sample_board(
    board: Board,
    operator: Operator,
    pose: str,
    step_count: int,
    action: Sequence[float] = (0, 0),
    flags: Flag = Flag.UNCALIBRATED,
) -> Float64Array:
    """Hold `action` in `pose`, and return uncalibrated observations of shape (step_count, 12)."""
    operator.position_robot(POSES[pose].instruction)
    board.reset_body(flags, 0, {"pose": pose})
    observations = []
    for _ in range(step_count):
        observation = board.apply_action(np.array(action, np.float32), COMMAND_TIMEOUT)
        if observation is None:
            time.sleep(DT)
            observation = board.read_observation()
        observations.append(observation)
    board.stop()
    return np.array(observations, float)


def _sample_simulation(
    pose: str, step_count: int, action: Sequence[float] = (0, 0)
) -> Float64Array:
    """Hold `action` in `pose`, and return simulated observations of shape (step_count, 12)."""
    env = Being0World()
    env.reset(seed=1)
    apply_pose(env, POSES[pose])
    return np.array([env.step(np.array(action, np.float32))[0] for _ in range(step_count)])


def _check_saturation(observations: Float64Array) -> None:
    if np.median(observations[:, [slot.PANEL_LEFT, slot.PANEL_RIGHT]], axis=0).max() >= 1:
        raise BoardError("a panel saturates the ADC, at 3 V or more: use a stronger divider")
    if abs(observations[:, slot.CURRENT]).max() >= MAX_METER_READING:
        raise BoardError("the meter is saturated, at 82 mV or more: use a smaller shunt")


def _compute_response(samples: Samples, pose: str) -> Float64Array:
    """Return the mean observation in `pose` minus that in the dark, of shape (12,)."""
    response: Float64Array = samples[pose].mean(0) - samples["dark"].mean(0)
    return response


def _compute_standard_error(values: Float64Array) -> float:
    return float(values.std()) / math.sqrt(len(values))


def _fit_panels(
    measured: Samples, simulated: Samples
) -> tuple[list[float], list[float], Miswiring]:
    """Return the gains and the offsets, each as [left, right], and any swap of the pins."""
    left_response = _compute_response(measured, "left")[: len(SIDES)]
    right_response = _compute_response(measured, "right")[: len(SIDES)]
    contrast = left_response - right_response  # positive for the left panel's pin
    if contrast.prod() >= 0 or abs(contrast).min() < MIN_PANEL_CONTRAST:
        raise BoardError(
            "expected each pin to respond to one panel, but with the light on the left they rose "
            f"by {left_response.round(2)} of 3 V, and on the right by {right_response.round(2)}: "
            "check the panels' wires and dividers"
        )
    is_swapped = contrast[0] < 0
    gains = []
    offsets = []
    for index, side in enumerate(SIDES):
        pin = 1 - index if is_swapped else index
        expected_response = _compute_response(simulated, side)[index]
        gain = float(expected_response / _compute_response(measured, side)[pin])
        offset = float(simulated[side][:, index].mean() - gain * measured[side][:, pin].mean())
        gains.append(gain)
        offsets.append(offset)
    return gains, offsets, Miswiring.PANELS_SWAPPED if is_swapped else Miswiring(0)


def _fit_meter_gain(measured: Samples, simulated: Samples) -> float:
    """Return the gain that scales the lamp's current to the simulated one."""
    lamp_current = _compute_response(measured, "facing")[slot.CURRENT]
    standard_error = _compute_standard_error(measured["dark"][:, slot.CURRENT])
    min_current = max(MIN_LAMP_CURRENT, 10 * standard_error)
    if abs(lamp_current) < min_current:
        raise BoardError(
            f"the meter does not detect the lamp: the current changes by {abs(lamp_current):.4f}, "
            f"expected at least {min_current:.4f}. Check that the panels charge the battery "
            "through the shunt, or use a larger shunt"
        )
    return float(_compute_response(simulated, "facing")[slot.CURRENT] / lamp_current)


def _estimate_meter_noise(observations: Float64Array, meter_gain: float) -> float:
    """Return the env setting `meter_noise`, from successive differences, which exclude drift."""
    current_std = np.diff(observations[:, slot.CURRENT]).std() / math.sqrt(2)
    return min(1.0, round(float(slot.REWARD_PER_CURRENT * abs(meter_gain) * current_std), 4))


def _measure_board_draw(dark_observations: Float64Array, meter_gain: float) -> float:
    """Return the battery's discharge current in the dark, in mA. On USB power, raise."""
    scale = -math.copysign(MILLIAMPS_PER_CURRENT, meter_gain)
    currents = scale * dark_observations[:, slot.CURRENT]
    draw = float(currents.mean())
    min_draw = max(MIN_BOARD_DRAW_MILLIAMPS, 4 * _compute_standard_error(currents))
    if draw < min_draw:
        raise BoardError(
            f"cannot measure the board's draw: in the dark the battery supplies {draw:z.1f} mA, "
            f"expected at least {min_draw:.0f} mA through a 0.1 Ω shunt. {POWER_ADVICE}"
        )
    return draw


def _fit_motor_offset(
    motor_observations: Float64Array, dark_observations: Float64Array, meter_gain: float
) -> float:
    """Return a motor's draw minus its simulated cost, extrapolated linearly to full duty."""
    motor_currents = meter_gain * motor_observations[MOTOR_RAMP_STEPS:, slot.CURRENT]
    dark_currents = meter_gain * dark_observations[:, slot.CURRENT]
    simulated_idle = _sample_simulation("dark", 1)
    simulated_cost = simulated_idle - _sample_simulation("lifted", 1, BRIDGE_ACTIONS["A"])
    excess = dark_currents.mean() - motor_currents.mean() - simulated_cost[0, slot.CURRENT]
    noise = dark_currents.std() * math.sqrt(1 / len(motor_currents) + 1 / len(dark_currents))
    return float(excess / MOTOR_TEST_DUTY) if abs(excess) > 3 * noise else 0.0


def _detect_camera_mirroring(board: Board, operator: Operator) -> Miswiring:
    flags = Flag.UNCALIBRATED | Flag.CAMERA
    sines = {}
    for side in SIDES:
        pose = f"camera-{side}"
        observations = _sample_board(board, operator, pose, CAMERA_TEST_STEPS, flags=flags)
        sines[side] = float(np.median(observations[:, slot.CAMERA_SIN]))
    if sines["left"] * sines["right"] >= 0 or min(map(abs, sines.values())) < MIN_BEARING_SINE:
        raise BoardError(
            "the camera does not track the lamp: expected camera_sin of about ±0.26, got "
            f"{sines['left']:.2f} with the lamp on the left and {sines['right']:.2f} on the right. "
            "Uncover it and remove other bright lights, or unplug it to calibrate without it"
        )
    return Miswiring.CAMERA_MIRRORED if sines["left"] < 0 else Miswiring(0)


def _test_motors(board: Board, operator: Operator) -> tuple[Miswiring, dict[str, Float64Array]]:
    """Return the motors' miswiring, and for each side the observations while its wheel turned."""
    miswiring = Miswiring(0)
    observations_by_side: dict[str, Float64Array] = {}
    for bridge, action in BRIDGE_ACTIONS.items():
        observations = _sample_board(board, operator, "lifted", MOTOR_TEST_STEPS, action)
        side, is_forward = operator.identify_wheel()
        if side not in SIDES or side in observations_by_side:
            raise BoardError(
                f"expected each bridge of the DRV8833 to turn a different wheel, got {side!r} for "
                f"bridge {bridge}: check its wires, its supply and nSLEEP"
            )
        _check_saturation(observations[MOTOR_RAMP_STEPS:])
        observations_by_side[side] = observations
        if not is_forward:
            miswiring |= Miswiring.LEFT_REVERSED if side == "left" else Miswiring.RIGHT_REVERSED
        if bridge == "A" and side == "right":
            miswiring |= Miswiring.MOTORS_SWAPPED
    return miswiring, observations_by_side
