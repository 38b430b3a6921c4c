"""`FlyChemotaxis-v0`: find the source of an odour."""

import cmath
import math
from functools import partial

import numpy as np

from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.jit import kernel
from creaturegym.envs.base import Trace
from creaturegym.envs.fly.config import ARRIVAL_DISTANCE, ChemotaxisResetOptions, CuedOptions
from creaturegym.envs.fly.task import (
    FlyTask,
    InfoField,
    Marker,
    Overlay,
    compute_progress_reward,
    index_info_rows,
)
from creaturegym.envs.fly.vector_env import FlyEnv, FlyVectorEnv, make_fly_task
from creaturegym.envs.task import Measure, Ranking
from creaturegym.layouts import fly as layout

SOURCE_DISTANCE = 18.0  # mm
DECAY_LENGTH = 12.0  # mm
ANTENNA_OFFSETS = (1 + 2j, 1 - 2j)  # mm ahead of the thorax, and to its left
ARRIVAL_BONUS = 10.0
SOURCE_COLOR = (0.2, 0.9, 0.3, 0.55)

STATE_DTYPE = np.dtype(
    [("progress", "f8"), ("source", "c16"), ("distance", "f8"), ("reached", "?")], align=True
)
INFO_FIELDS = {
    "source_x": InfoField(float, "The source's x (mm)"),
    "source_y": InfoField(float, "The source's y (mm)"),
    "distance": InfoField(float, "From the thorax to the source (mm)"),
    "reached": InfoField(bool, "Whether the fly has come within 3 mm"),
}
INFO_ROWS = index_info_rows(INFO_FIELDS)


@kernel
def _compute_rewards(flies: Array, states: Array, rewards: Float64Array) -> None:
    for env_index, fly in enumerate(flies):
        if fly["stepped"]:
            state = states[env_index]
            state["distance"] = abs(state["source"] - fly["position"])
            state["reached"] |= state["distance"] <= ARRIVAL_DISTANCE
            progress = ARRIVAL_BONUS * state["reached"] - state["distance"]
            rewards[env_index] = compute_progress_reward(fly, state["progress"], progress)
            state["progress"] = progress


@kernel
def _write_observations(
    flies: Array, states: Array, cues: Float32Array, info: Float64Array
) -> None:
    for env_index, state in enumerate(states):
        fly = flies[env_index]
        source_offset = (state["source"] - fly["position"]) / fly["heading"]  # in the fly's frame
        for side, antenna_offset in enumerate(ANTENNA_OFFSETS):
            cues[env_index, side] = math.exp(-abs(source_offset - antenna_offset) / DECAY_LENGTH)
        info[INFO_ROWS.source_x, env_index] = state["source"].real
        info[INFO_ROWS.source_y, env_index] = state["source"].imag
        info[INFO_ROWS.distance, env_index] = state["distance"]
        info[INFO_ROWS.reached, env_index] = state["reached"]


class ChemotaxisTask(FlyTask):
    """Rewards approaching a source. The cues are its odour at the two antennae."""

    options_type = CuedOptions
    reset_options_type = ChemotaxisResetOptions
    state_dtype = STATE_DTYPE
    observation_part = layout.CUE_PART
    info_fields = INFO_FIELDS

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        offset = cmath.rect(SOURCE_DISTANCE, rng.uniform(0, math.tau))
        self._set_source(env_index, offset, SOURCE_DISTANCE)

    def apply_reset_options(self, env_index: int, reset_options: ChemotaxisResetOptions) -> None:
        fly = self.body.flies[env_index]
        distance = reset_options.source_distance or SOURCE_DISTANCE
        if reset_options.source_bearing is None:
            direction = (self.states[env_index]["source"] - fly["position"]) / SOURCE_DISTANCE
        else:
            direction = fly["heading"] * cmath.rect(1, reset_options.source_bearing)
        self._set_source(env_index, distance * direction, distance)

    def compute_reward(self, rewards: Float64Array) -> None:
        _compute_rewards(self.body.flies, self.states, rewards)

    def get_terminated(self) -> BoolArray:
        return self.states["reached"]

    def write_observations(self, observations: Float32Array, info: Float64Array) -> None:
        _write_observations(self.body.flies, self.states, observations, info)

    def get_overlay(self, env_index: int) -> Overlay:
        source = self.states[env_index]["source"]
        return Overlay((Marker(source, ARRIVAL_DISTANCE, SOURCE_COLOR),), target=source)

    def _set_source(self, env_index: int, offset: complex, distance: float) -> None:
        """Put the source at `offset` from the fly. `distance` is the offset's length in mm."""
        state = self.states[env_index]
        state["source"] = self.body.flies[env_index]["position"] + offset
        state["distance"] = distance
        state["progress"] = -distance


class FlyChemotaxis(FlyEnv):
    """The fly must find the source of an odour, which may lie in any direction.

    ## Description

    The source is 18 mm away, and its odour at a distance d is exp(-d / 12). In video, it is a
    green ball whose radius is the arrival distance.

    ## Action

    As in `FlyWalk-v0`.

    ## Observation

    That of `FlyWalk-v0`, then the odour at the left and the right antenna. They are 1 mm ahead of
    the thorax, and 2 mm to each side.

    `info` adds `source_x`, `source_y`, `distance` (mm) and `reached`.

    ## Reward

    The millimetres by which the fly came closer, plus 10 on arrival, less 0.05 if it is below half
    its standing height.

    ## Start and end

    The episode terminates when the thorax comes within 3 mm of the source. The rest is as in
    `FlyWalk-v0`.

    ## Arguments

    | Argument      | Default | Effect             |
    |---------------|---------|--------------------|
    | `blind`       | False   | Both cues are zero |

    The others are as in `FlyWalk-v0`. `reset` also takes `source_bearing` and `source_distance`.

    ## Differences from the paper

    The author trains on three azimuths; here the seed picks any. The reward is ours.
    """

    task_type = ChemotaxisTask

    def measure(self, trace: Trace) -> dict[str, float]:
        measures = {"reached": float(trace["reached"][-1])}
        if trace["reached"][-1]:
            measures["seconds"] = len(trace["reward"]) * self.dt
        return measures | super().measure(trace)


make_flies = partial(FlyVectorEnv, ChemotaxisTask)

TASK = make_fly_task(
    FlyChemotaxis,
    id="FlyChemotaxis-v0",
    summary="The fly must find the source of an odour with its two antennae.",
    time_limit=750,
    measures={
        "reached": Measure("share reached", is_rate=True),
        "seconds": Measure("seconds to it", lower_is_better=True),
    },
    rankings=(
        Ranking(
            "reached",
            (0, 1),
            20,
            ("seconds", "upright_share"),
            group="papers",
            reported="3 of the 3 azimuths that it was trained on, and 0 of 3 others",
        ),
    ),
    clip=range(150),
)
