"""Hardware faults that can be injected into a virtual board."""

from dataclasses import dataclass
from typing import Annotated, Literal

from creaturegym.core.settings import within


@dataclass(frozen=True)
class Faults:
    """The settings of `board virtual --fault`. The defaults describe a fault-free board."""

    swap_panels: bool = False
    """Whether each panel is wired to the other's pin."""
    swap_motors: bool = False
    """Whether each motor is wired to the other's bridge."""
    reverse_left: bool = False
    """Whether the left motor's two wires are crossed."""
    reverse_right: bool = False
    """Whether the right motor's two wires are crossed."""
    left_panel_gain: Annotated[float, within(0, 10)] = 1.0
    """The left panel's voltage, as a multiple of its nominal value."""
    right_panel_gain: Annotated[float, within(0, 10)] = 1.0
    """The right panel's voltage, as a multiple of its nominal value."""
    panel_offset: Annotated[float, within(0, 1)] = 0.0
    """The voltage on both panel pins in the dark, as a fraction of 3 V."""
    meter_gain: Annotated[float, within(-100, 100)] = 1.0
    """The shunt's voltage, as a multiple of its nominal value. Negative is a reversed shunt."""
    meter_noise: Annotated[float, within(0, 1)] = 0.0
    """The meter's noise, in the units of the env setting `meter_noise`."""
    card: Literal["sound", "fails-once", "stalls", "full"] = "sound"
    """The SD card's fault: none, one failed write, one 5 s write, or all later writes failing."""
    card_fault_at: Annotated[int, within(0, 2**32)] = 20
    """The number of writes that succeed before the `card` fault."""
    board_draw: Annotated[float, within(0, 1000)] = 0.0
    """The board's metered draw in addition to the simulated drain, in mA."""
    motor_draw: Annotated[float, within(0, 1000)] = 0.0
    """Each motor's metered draw at full duty in addition to the simulated cost, in mA."""
    usb_power: bool = False
    """Whether USB powers the board, so that the meter reads neither the drain nor `board_draw`."""
    camera: Literal["ov2640", "ov3660", "absent", "no-frames"] = "ov2640"
    """The camera's sensor. "no-frames" is an OV2640 that delivers no frame."""
    mirror_camera: bool = False
    """Whether the camera's image is mirrored horizontally."""
    panic_at: Annotated[int, within(1, 2**62)] | None = None
    """The number of motor commands with a nonzero duty after which the board panics, once."""
