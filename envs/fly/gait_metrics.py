"""Gait diagnostics: the return alone cannot distinguish walking from vibrating or tumbling."""

import numpy as np

from creaturegym.core.arrays import BoolArray
from creaturegym.envs.base import Trace
from creaturegym.envs.fly.config import MIN_UPRIGHTNESS
from creaturegym.layouts import fly as layout


def get_footfalls(trace: Trace) -> BoolArray:
    """Return whether each leg touches the ground at each step, shape (num_steps, 6)."""
    is_down: BoolArray = (trace["legs_down"][:, None] >> np.arange(len(layout.LEGS))) & 1 == 1
    return is_down


def compute_stride_frequency(is_down: BoolArray) -> float:
    """Return the fundamental frequency of the contacts in Hz, or 0 if no leg lifts or lands.

    Brief contacts spread their power over harmonics, so this is the lowest frequency with at
    least half the maximum power.

    Args:
        is_down: Whether each leg touches the ground, shape (num_steps, num_legs).
    """
    windowed = (is_down - is_down.mean(axis=0)) * np.hanning(len(is_down))[:, None]
    power = (abs(np.fft.rfft(windowed, axis=0)) ** 2).sum(axis=1)
    first_bin = np.flatnonzero(power >= power.max() / 2)[0]
    peak_bin = first_bin + power[first_bin : first_bin + 2].argmax()
    return float(np.fft.rfftfreq(len(is_down), layout.DT)[peak_bin])


def measure_gait(trace: Trace) -> dict[str, float]:
    """Compute the measures that every fly task reports for an episode."""
    is_upright = trace["uprightness"] > MIN_UPRIGHTNESS
    return {
        "stayed_upright": float(is_upright.all()),
        "upright_share": float(is_upright.mean()),
        "airborne_share": float(trace["airborne"].mean()),
        "stride_hz": compute_stride_frequency(get_footfalls(trace)),
        "blew_up": float(trace["blew_up"][-1]),
    }
