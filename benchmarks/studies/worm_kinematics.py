"""Measures a worm's strokes, and the period of its circuit's oscillator."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from creaturegym.agents.protocols import Agent
from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.layouts import worm as layout
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.trajectories import record_trajectories

REPORTED_GAP_HZ = (1.1, 1.5)  # the range of stroke frequencies that the paper reports as empty


class WormRecording(NamedTuple):
    """Episodes of equal length. Each array has shape (episodes, steps), except for `angles`."""

    rewards: Float64Array
    on_land: BoolArray
    speeds: Float64Array  # m/s
    periods: Float64Array  # of the oscillator, in steps
    angles: Float32Array  # rad, shape (episodes, steps, JOINTS)


class Strokes(NamedTuple):
    """Cycles of the middle joint. Each array has shape (strokes,)."""

    frequencies: Float64Array  # Hz
    amplitudes: Float64Array  # rad: half the mean range of the joints within the stroke
    on_land: BoolArray


def record_worm(env: Env, agent: Agent, episode_count: int) -> WormRecording:
    """Record the episodes with seeds 0 to `episode_count - 1`."""
    data = record_trajectories(env, agent, range(episode_count), include=("info", "state"))
    next_observations = np.hstack([data["observation"][:, 1:], data["final_observation"][:, None]])
    return WormRecording(
        rewards=data["reward"],
        on_land=data["info_on_land"] == 1,
        speeds=data["info_forward_speed"],
        periods=data["state_period"],
        angles=next_observations[..., : layout.NUM_JOINTS],
    )


def detect_strokes(recording: WormRecording) -> Strokes:
    """Split each episode at the middle joint's upward zero crossings, and measure each stroke."""
    rows = []
    for angles, on_land in zip(recording.angles, recording.on_land, strict=True):
        middle = angles[:, layout.NUM_JOINTS // 2]
        steps = np.flatnonzero((middle[:-1] < 0) & (middle[1:] >= 0))
        crossings = steps + middle[steps] / (middle[steps] - middle[steps + 1])
        for start, end in pairwise(crossings):
            cycle = slice(int(start), int(end) + 1)
            frequency = 1 / ((end - start) * layout.DT)
            amplitude = np.ptp(angles[cycle], axis=0).mean() / 2
            rows.append((frequency, amplitude, on_land[cycle].mean() > 0.5))
    frequencies, amplitudes, land_flags = np.reshape(rows, (-1, 3)).T
    return Strokes(frequencies, amplitudes, land_flags.astype(np.bool_))


def summarize_recording(recording: WormRecording) -> dict[str, float]:
    """Compute the statistics for the claims. Those of a substrate that was not visited are NaN."""
    strokes = detect_strokes(recording)
    summary = {
        "return": recording.rewards.sum(axis=1).mean(),
        "land_share": recording.on_land.mean(),
    }
    for substrate, is_land in (("water", False), ("land", True)):
        step_mask = recording.on_land == is_land
        stroke_mask = strokes.on_land == is_land
        summary |= {
            f"{substrate}_speed": _reduce_or_nan(np.mean, recording.speeds[step_mask]),
            f"{substrate}_period": _reduce_or_nan(np.median, recording.periods[step_mask]),
            f"{substrate}_hz": _reduce_or_nan(np.median, strokes.frequencies[stroke_mask]),
            f"{substrate}_amplitude": _reduce_or_nan(np.median, strokes.amplitudes[stroke_mask]),
        }
    low, high = sorted((summary["water_period"], summary["land_period"]))
    is_between = abs(recording.periods - (low + high) / 2) <= (high - low) / 4
    gap_start, gap_end = REPORTED_GAP_HZ
    is_in_gap = (strokes.frequencies > gap_start) & (strokes.frequencies < gap_end)
    summary |= {
        "between_share": is_between.mean(),
        "gap_share": _reduce_or_nan(np.mean, is_in_gap),
        "stroke_steps": _reduce_or_nan(np.mean, 1 / (strokes.frequencies * layout.DT)),
    }
    return {name: float(value) for name, value in summary.items()}


def _reduce_or_nan(statistic: Callable[[Array], Any], values: Array) -> Any:
    """Return `statistic(values)`, or NaN if `values` is empty."""
    return statistic(values) if len(values) else np.nan
