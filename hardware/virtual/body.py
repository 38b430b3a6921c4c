"""Connects the simulated env to the firmware, as raw sensor readings and PWM duties."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from creaturegym.envs.being0.config import CAMERA_HALF_ANGLE, DT, REWARD_SCALE
from creaturegym.envs.being0.env import Being0World
from creaturegym.hardware.poses import POSES, apply_pose
from creaturegym.hardware.power import MILLIAMPS_PER_CURRENT
from creaturegym.hardware.project import CORE_DIRECTORY
from creaturegym.hardware.protocol import Sensor
from creaturegym.hardware.virtual.faults import Faults
from creaturegym.hardware.virtual.library import Bearing, Readings
from creaturegym.layouts import being0 as slot

FULL_DUTY = 1023
MAX_ADC_MILLIVOLTS = 3100
FRAME_WIDTH = 160
FRAME_HEIGHT = 120
STEPS_PER_FRAME = 5
ROOM_LUMA = 60
LAMP_LUMA = 255
LAMP_HALF_WIDTH = 2

_HEADER_CONSTANTS = {
    name: int(value)
    for name, value in re.findall(
        r"#define B0_(\w+) (\d+)", (CORE_DIRECTORY / "calibration.h").read_text()
    )
}
_PANEL_FULL_MILLIVOLTS = _HEADER_CONSTANTS["PANEL_FULL_MILLIVOLTS"]
_SHUNT_PER_CURRENT = _HEADER_CONSTANTS["SHUNT_PER_CURRENT"]
_BATTERY_EMPTY = _HEADER_CONSTANTS["BATTERY_EMPTY"]
_BATTERY_FULL = _HEADER_CONSTANTS["BATTERY_FULL"]
_ALL_SENSORS = int(Sensor.PANELS | Sensor.BATTERY | Sensor.CAMERA)


def render_camera_frame(bearing: float) -> bytes:
    """Render a pinhole camera's grayscale image of the lamp at `bearing`, in radians."""
    frame = np.full((FRAME_HEIGHT, FRAME_WIDTH), ROOM_LUMA, np.uint8)
    half_angle = math.radians(CAMERA_HALF_ANGLE)
    if abs(bearing) <= half_angle:
        column = round(FRAME_WIDTH / 2 * (1 - math.tan(bearing) / math.tan(half_angle)))
        rows = slice(FRAME_HEIGHT // 2 - LAMP_HALF_WIDTH, FRAME_HEIGHT // 2 + LAMP_HALF_WIDTH)
        frame[rows, max(0, column - LAMP_HALF_WIDTH) : column + LAMP_HALF_WIDTH] = LAMP_LUMA
    return frame.tobytes()


class SimulatedBody:
    """The robot's sensors and motors, with `faults` applied."""

    def __init__(self, find_lamp: Callable[[bytes, int, int], Bearing], faults: Faults) -> None:
        self._find_lamp = find_lamp
        self._faults = faults
        self._action = np.zeros(slot.ACTION_SIZE, np.float32)
        self.duties: Sequence[int] = (0, 0, 0, 0)
        self.reset_episode(0, {})

    def reset_episode(self, seed: int, env_settings: dict[str, Any]) -> None:
        """Create and reset an env. The extra setting `pose` names one of `POSES` to start in."""
        env_settings = dict(env_settings)
        pose = POSES[env_settings.pop("pose")] if "pose" in env_settings else None
        self.env = Being0World(None, **env_settings)
        self._observation, self.info = self.env.reset(seed=seed)
        if pose:
            apply_pose(self.env, pose)
            self._observation, *_, self.info = self.env.step(np.zeros_like(self._action))
        self.step_count = 0
        self._meter_rng = np.random.default_rng([seed, 1])
        self._total_duty = 0.0  # of both wheels in the last step, from 0 to 2
        self._capture_frame()

    def step(self) -> None:
        """Advance the env by one step, with the action that `duties` produce."""
        faults = self._faults
        # In slow decay, a bridge drives for as long as its two inputs differ.
        left = self.duties[0] - self.duties[1]
        right = self.duties[2] - self.duties[3]
        if faults.swap_motors:
            left, right = right, left
        if faults.reverse_left:
            left = -left
        if faults.reverse_right:
            right = -right
        self._total_duty = (abs(left) + abs(right)) / FULL_DUTY
        self._action[slot.TURN] = (right - left) / FULL_DUTY
        self._action[slot.FORWARD] = (right + left) / FULL_DUTY
        self._observation, *_, self.info = self.env.step(self._action)
        self.step_count += 1
        if self.step_count % STEPS_PER_FRAME == 0:
            self._capture_frame()

    def read_sensors(self, readings: Readings) -> None:
        """Fill `readings` with the quantized sensor values."""
        observation = self._observation.tolist()
        faults = self._faults
        left = faults.left_panel_gain * observation[slot.PANEL_LEFT]
        right = faults.right_panel_gain * observation[slot.PANEL_RIGHT]
        if faults.swap_panels:
            left, right = right, left
        readings.panel_millivolts[:] = [
            min(round(_PANEL_FULL_MILLIVOLTS * (voltage + faults.panel_offset)), MAX_ADC_MILLIVOLTS)
            for voltage in (left, right)
        ]
        # Rounded up, so that the battery reads as empty only when the episode has terminated.
        readings.battery_bus = _BATTERY_EMPTY + math.ceil(
            (_BATTERY_FULL - _BATTERY_EMPTY) * self.info["charge"]
        )
        noise = self._meter_rng.normal(0, faults.meter_noise / slot.REWARD_PER_CURRENT)
        raw_current = self._compute_raw_current(observation[slot.CURRENT] + noise)
        shunt = round(_SHUNT_PER_CURRENT * raw_current)
        readings.battery_shunt = min(max(shunt, -(2**15)), 2**15 - 1)
        readings.bearing = self._bearing
        readings.bearing_age_millis = round(1000 * DT * (self.step_count % STEPS_PER_FRAME))
        readings.valid = _ALL_SENSORS
        if faults.camera in ("absent", "no-frames"):
            readings.valid &= ~Sensor.CAMERA

    def _compute_raw_current(self, simulated_current: float) -> float:
        """Apply the meter's and the power supply's faults to `simulated_current`."""
        faults = self._faults
        draw_milliamps = faults.motor_draw * self._total_duty
        if faults.usb_power:
            drain = float(self.env.states["drain"][0, 0])
            simulated_current += REWARD_SCALE * drain / slot.REWARD_PER_CURRENT
        else:
            draw_milliamps += faults.board_draw
        draw = math.copysign(draw_milliamps / MILLIAMPS_PER_CURRENT, faults.meter_gain)
        return faults.meter_gain * simulated_current - draw

    def _capture_frame(self) -> None:
        bearing = -self.info["bearing"] if self._faults.mirror_camera else self.info["bearing"]
        self._bearing = self._find_lamp(render_camera_frame(bearing), FRAME_WIDTH, FRAME_HEIGHT)
