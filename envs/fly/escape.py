"""`FlyEscape-v0`: dodge a looming threat."""

import cmath
import math
from functools import partial

import numpy as np

from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.jit import Struct, kernel
from creaturegym.envs.base import Trace
from creaturegym.envs.fly.config import CuedOptions, EscapeResetOptions
from creaturegym.envs.fly.state import normalize_vector
from creaturegym.envs.fly.task import (
    FlyTask,
    InfoField,
    Marker,
    Overlay,
    compute_lateral_cues,
    compute_progress_reward,
    index_info_rows,
)
from creaturegym.envs.fly.vector_env import FlyEnv, FlyVectorEnv, make_fly_task
from creaturegym.envs.task import Measure, Ranking
from creaturegym.layouts import fly as layout

MIN_ONSET_STEP = 60
MAX_ONSET_STEP = 120
THREAT_RADIUS = 2.0  # mm
START_DISTANCE = 18.0  # mm
COMMIT_DISTANCE = 9.0  # mm, within which the threat keeps its velocity
HIT_DISTANCE = 3.0  # mm
CLOSING_SPEED = 45.0  # mm/s
SMOOTHING_SECONDS = 0.05
SATURATING_EXPANSION = 6.0  # rad/s, which alone saturates the cues
HIT_PENALTY = 10.0
MAX_REWARDED_SIDESTEP = 5.0  # mm
# `moved_away` tests for a sidestep over THREAT_RADIUS at the time when a blind fly would be hit.
STEPS_TO_IMPACT = round((START_DISTANCE - HIT_DISTANCE) / CLOSING_SPEED / layout.DT)
MIN_LATERAL_SINE = math.sin(math.radians(45))  # of the bearings that `moved_away` counts
THREAT_COLOR = (0.9, 0.1, 0.1, 1.0)

STATE_DTYPE = np.dtype(
    [
        ("progress", "f8"),
        ("onset", "i8"),
        ("threat_direction", "c16"),  # from the fly to the threat, at the onset
        ("threat_position", "c16"),
        ("threat_velocity", "c16"),
        ("fly_position", "c16"),
        ("fly_velocity", "c16"),  # smoothed
        ("course_position", "c16"),  # where the fly would be at a constant `course_velocity`
        ("course_velocity", "c16"),  # `fly_velocity` at the onset
        ("course_left", "c16"),  # the unit vector to the fly's left at the onset
        ("angular_size", "f8"),  # of the threat, in rad
        ("looming", "f8"),
        ("committed", "?"),
        ("hit", "?"),
    ],
    align=True,
)
INFO_FIELDS = {
    "hit": InfoField(bool, "Whether the threat has come within 3 mm"),
    "threat_present": InfoField(bool, "Whether the threat has appeared"),
    "threat_x": InfoField(float, "The threat's x (mm)"),
    "threat_y": InfoField(float, "The threat's y (mm)"),
    "threat_bearing": InfoField(float, "Its bearing, to the fly's left (rad)"),
    "sidestep": InfoField(float, "How far the fly has left its course, away from it (mm)"),
}
INFO_ROWS = index_info_rows(INFO_FIELDS)


@kernel
def _move_threat(fly: Struct, state: Struct) -> None:
    """Advance the threat by one step, and update its looming and `hit`."""
    position = fly["position"]
    displacement = position - state["fly_position"]
    state["fly_velocity"] += (displacement - state["fly_velocity"] * layout.DT) / SMOOTHING_SECONDS
    state["fly_position"] = position
    if fly["steps"] <= state["onset"]:
        state["threat_position"] = position + START_DISTANCE * state["threat_direction"]
        state["course_position"] = position
        state["course_velocity"] = state["fly_velocity"]
        state["course_left"] = 1j * fly["heading"]
    else:
        state["course_position"] += state["course_velocity"] * layout.DT
        state["threat_position"] += state["threat_velocity"] * layout.DT
    offset = position - state["threat_position"]
    if not state["committed"]:
        state["threat_velocity"] = state["fly_velocity"] + CLOSING_SPEED * normalize_vector(offset)
    state["committed"] |= abs(offset) <= COMMIT_DISTANCE
    state["hit"] |= abs(offset) <= HIT_DISTANCE
    angular_size = 2 * math.atan2(THREAT_RADIUS, abs(offset))
    expansion = max(0.0, angular_size - state["angular_size"]) / layout.DT
    state["angular_size"] = angular_size
    state["looming"] = min(1.0, angular_size / math.pi + expansion / SATURATING_EXPANSION)


@kernel
def _compute_sidestep(state: Struct) -> float:
    """Return the fly's lateral offset from its course in mm, positive away from the threat."""
    left_offset = ((state["fly_position"] - state["course_position"]) / state["course_left"]).real
    return float(-left_offset * (state["threat_direction"] / state["course_left"]).real)


@kernel
def _compute_rewards(flies: Array, states: Array, rewards: Float64Array) -> None:
    for env_index, fly in enumerate(flies):
        if fly["stepped"]:
            state = states[env_index]
            _move_threat(fly, state)
            sidestep = _compute_sidestep(state)
            clipped_sidestep = min(MAX_REWARDED_SIDESTEP, max(-MAX_REWARDED_SIDESTEP, sidestep))
            progress = clipped_sidestep - HIT_PENALTY * state["hit"]
            rewards[env_index] = compute_progress_reward(fly, state["progress"], progress)
            state["progress"] = progress


@kernel
def _write_observations(
    flies: Array, states: Array, cues: Float32Array, info: Float64Array
) -> None:
    for env_index, state in enumerate(states):
        fly = flies[env_index]
        is_present = fly["steps"] >= state["onset"]
        threat_offset = state["threat_position"] - state["fly_position"]
        bearing = normalize_vector(threat_offset) / fly["heading"]
        left_cue, right_cue = compute_lateral_cues(state["looming"] * is_present, bearing)
        cues[env_index, 0] = left_cue
        cues[env_index, 1] = right_cue
        info[INFO_ROWS.hit, env_index] = state["hit"]
        info[INFO_ROWS.threat_present, env_index] = is_present
        info[INFO_ROWS.threat_x, env_index] = state["threat_position"].real
        info[INFO_ROWS.threat_y, env_index] = state["threat_position"].imag
        info[INFO_ROWS.threat_bearing, env_index] = cmath.phase(bearing)
        info[INFO_ROWS.sidestep, env_index] = _compute_sidestep(state)


class EscapeTask(FlyTask):
    """Rewards a sidestep away from a threat. The cues are its looming in the two eyes."""

    options_type = CuedOptions
    reset_options_type = EscapeResetOptions
    state_dtype = STATE_DTYPE
    observation_part = layout.CUE_PART
    info_fields = INFO_FIELDS

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        onset = rng.integers(MIN_ONSET_STEP, MAX_ONSET_STEP, endpoint=True)
        direction = cmath.rect(1, rng.uniform(0, math.tau))
        self._schedule_threat(env_index, int(onset), direction)

    def apply_reset_options(self, env_index: int, reset_options: EscapeResetOptions) -> None:
        state = self.states[env_index]
        direction = state["threat_direction"]
        if reset_options.threat_bearing is not None:
            heading = self.body.flies[env_index]["heading"]
            direction = heading * cmath.rect(1, reset_options.threat_bearing)
        self._schedule_threat(env_index, reset_options.onset or state["onset"], direction)

    def compute_reward(self, rewards: Float64Array) -> None:
        _compute_rewards(self.body.flies, self.states, rewards)

    def get_terminated(self) -> BoolArray:
        return self.states["hit"]

    def write_observations(self, observations: Float32Array, info: Float64Array) -> None:
        _write_observations(self.body.flies, self.states, observations, info)

    def get_overlay(self, env_index: int) -> Overlay:
        state = self.states[env_index]
        position = state["threat_position"]
        is_present = self.body.flies[env_index]["steps"] >= state["onset"]
        markers = (Marker(position, THREAT_RADIUS, THREAT_COLOR),) if is_present else ()
        return Overlay(markers, target=position)  # the camera is wide before the onset too

    def _schedule_threat(self, env_index: int, onset: int, direction: complex) -> None:
        """Make the threat appear at step `onset`, along the unit vector `direction`."""
        state = self.states[env_index]
        position = self.body.flies[env_index]["position"]
        state["onset"] = onset
        state["threat_direction"] = direction
        state["threat_position"] = position + START_DISTANCE * direction
        state["fly_position"] = position
        state["course_position"] = position
        state["course_left"] = 1j
        state["progress"] = _compute_sidestep(state)


class FlyEscape(FlyEnv):
    """The fly must dodge a threat that looms up from any direction.

    ## Description

    Between steps 60 and 120, a threat of radius 2 mm appears 18 mm away. It heads for the fly at
    45 mm/s, on top of the fly's own velocity (smoothed over 0.05 s), so that neither standing nor
    running helps. At 9 mm it commits, and keeps its velocity. In video, it is a red ball.

    ## Action

    As in `FlyWalk-v0`.

    ## Observation

    That of `FlyWalk-v0`, then the left and the right eye: m (1 ± sin b) / 2, for a threat at the
    bearing b, positive to the left. With θ = 2 atan(2 / d) its angular size, the looming m is
    θ / π + max(0, θ') / 6, up to 1.

    `info` adds `hit`, `threat_present`, `threat_x`, `threat_y`, `threat_bearing` (rad) and
    `sidestep`: how far the fly has strayed sideways from the course that it was on when the
    threat appeared, counted along the line away from where that was.

    ## Reward

    The gain in `sidestep`, within ±5 mm, less 10 if the fly is hit, and less 0.05 if it is below
    half its standing height.

    ## Start and end

    The episode terminates when the threat comes within 3 mm of the thorax. The time limit is 300
    steps. The rest is as in `FlyWalk-v0`.

    `eval` counts a fly as `escaped` if it was never hit and the physics held. For a threat that
    appears within 45° of either side, it `moved_away` if its sidestep is over 2 mm after 0.33 s,
    when a blind fly would be hit.

    ## Arguments

    | Argument      | Default | Effect             |
    |---------------|---------|--------------------|
    | `blind`       | False   | Both cues are zero |

    The others are as in `FlyWalk-v0`. `reset` also takes the threat's `onset` and `threat_bearing`.

    ## Differences from the paper

    The author aims the threat at a point 15 mm ahead, which a fast fly outruns blind, and never
    from behind. The reward is ours.
    """

    task_type = EscapeTask

    def measure(self, trace: Trace) -> dict[str, float]:
        measures = {}
        has_appeared = trace["threat_present"].any()
        onset = int(trace["threat_present"].argmax())
        if has_appeared or trace["blew_up"][-1]:
            measures["escaped"] = float(not (trace["hit"][-1] or trace["blew_up"][-1]))
        if has_appeared and abs(math.sin(trace["threat_bearing"][onset])) > MIN_LATERAL_SINE:
            sidesteps = trace["sidestep"][: onset + STEPS_TO_IMPACT + 1]
            measures["moved_away"] = float(sidesteps[-1] > THREAT_RADIUS)
        return measures | super().measure(trace)


make_flies = partial(FlyVectorEnv, EscapeTask)

TASK = make_fly_task(
    FlyEscape,
    id="FlyEscape-v0",
    summary="The fly must dodge a threat that looms up.",
    time_limit=300,
    measures={
        "escaped": Measure("share escaped", is_rate=True),
        "moved_away": Measure("moved away", is_rate=True),
    },
    rankings=(
        Ranking(
            "escaped",
            (0, 1),
            20,
            ("moved_away", "upright_share"),
            group="papers",
            reported="6 of 6 azimuths, none from behind, of a threat that speed alone outruns",
        ),
    ),
    clip=range(55, 255, 2),
)
