"""`FlyShove-v0`: regain the course after a lateral push."""

import cmath
import math
from functools import partial

import numpy as np

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.jit import kernel
from creaturegym.envs.base import Trace
from creaturegym.envs.fly.config import ShoveOptions, ShoveResetOptions
from creaturegym.envs.fly.task import InfoField, compute_lateral_cues, index_info_rows
from creaturegym.envs.fly.vector_env import FlyEnv, FlyVectorEnv, make_fly_task
from creaturegym.envs.fly.walk import WalkTask
from creaturegym.envs.task import Measure, Ranking
from creaturegym.layouts import fly as layout

PUSH_STEPS = 0.05 / layout.DT  # 12.5, so the last step has half the force
MIN_ONSET_STEP = 300
MAX_ONSET_STEP = 450
RECOVERY_STEP = 465  # every push has ended by this step
PUSH_DIRECTIONS = {"left": 1j, "right": -1j}

STATE_DTYPE = np.dtype(
    [
        ("progress", "f8"),
        ("onset", "i8"),
        ("direction", "c16"),  # of the push, in the fly's frame
        ("force", "c16"),  # µN, in the world's frame
        ("force_fraction", "f8"),  # of `force` that acts in the next step
    ]
)
INFO_FIELDS = {
    "heading_error": InfoField(float, "The angle between the heading and +x (rad)"),
    "shoved": InfoField(bool, "Whether the push acts in the next step"),
}
INFO_ROWS = index_info_rows(INFO_FIELDS)


@kernel
def _update_pushes(flies: Array, states: Array, force: float) -> None:
    """Set each fly's push for the next step. `force` is its full magnitude, in µN."""
    for env_index, fly in enumerate(flies):
        state = states[env_index]
        if fly["stepped"] and fly["steps"] >= state["onset"]:
            if fly["steps"] == state["onset"]:
                state["force"] = force * state["direction"] * fly["heading"]
            remaining_steps = state["onset"] + PUSH_STEPS - fly["steps"]
            state["force_fraction"] = min(1.0, max(0.0, remaining_steps))
            fly["push"] = state["force_fraction"] * state["force"]


@kernel
def _write_observations(
    flies: Array, states: Array, cues: Float32Array, info: Float64Array
) -> None:
    for env_index, fly in enumerate(flies):
        left_cue, right_cue = compute_lateral_cues(1.0, fly["heading"].conjugate())
        cues[env_index, 0] = left_cue
        cues[env_index, 1] = right_cue
        info[INFO_ROWS.heading_error, env_index] = abs(cmath.phase(fly["heading"]))
        info[INFO_ROWS.shoved, env_index] = states[env_index]["force_fraction"] > 0


class ShoveTask(WalkTask):
    """The walk task, with a lateral push and a compass cue."""

    options_type = ShoveOptions
    reset_options_type = ShoveResetOptions
    state_dtype = STATE_DTYPE
    observation_part = layout.CUE_PART
    info_fields = INFO_FIELDS

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        super().initialize_episode(env_index, rng)
        state = self.states[env_index]
        state["onset"] = rng.integers(MIN_ONSET_STEP, MAX_ONSET_STEP, endpoint=True)
        state["direction"] = PUSH_DIRECTIONS["left" if rng.random() < 0.5 else "right"]

    def apply_reset_options(self, env_index: int, reset_options: ShoveResetOptions) -> None:
        state = self.states[env_index]
        if reset_options.onset is not None:
            state["onset"] = reset_options.onset
        if reset_options.toward is not None:
            state["direction"] = PUSH_DIRECTIONS[reset_options.toward]

    def compute_reward(self, rewards: Float64Array) -> None:
        _update_pushes(self.body.flies, self.states, self.options.force)
        super().compute_reward(rewards)

    def write_observations(self, observations: Float32Array, info: Float64Array) -> None:
        _write_observations(self.body.flies, self.states, observations, info)


class FlyShove(FlyEnv):
    """The walking fly is pushed from the side, and has a compass to regain its course.

    ## Description

    For 0.05 s, a force presses on the thorax at right angles to the fly's heading. The seed picks
    the side, and the start between steps 300 and 450. In video, the push is a red arrow.

    ## Action

    As in `FlyWalk-v0`.

    ## Observation

    That of `FlyWalk-v0`, then a left and a right cue: (1 ± sin b) / 2, where b is the bearing of
    +x, positive to the fly's left.

    `info` adds `heading_error` (rad, from 0 to π) and `shoved`. `eval` gives the mean error from
    step 465 on, in degrees; a fly whose physics blew up counts as 180.

    ## Reward

    As in `FlyWalk-v0`, and so are the start and the end.

    ## Arguments

    | Argument      | Default | Effect                                              |
    |---------------|---------|-----------------------------------------------------|
    | `force`       | 12.0    | In µN. The fly weighs about 10                      |
    | `blind`       | False   | Both cues are zero                                  |

    The others are as in `FlyWalk-v0`. `reset` also takes the push's `onset`, and `toward`.

    ## Differences from the paper

    The compass is ours: the paper's fly has only its joint angles and foot contacts. The
    author's force is 6, from which a well-trained fly recovers its heading even when blind.
    """

    task_type = ShoveTask

    def measure(self, trace: Trace) -> dict[str, float]:
        errors = [math.pi] if trace["blew_up"][-1] else trace["heading_error"][RECOVERY_STEP:]
        measures = {}
        if len(errors) > 0:
            measures["heading_error_deg"] = math.degrees(np.mean(errors))
        measures["distance_mm"] = self.compute_distance(trace)
        return measures | super().measure(trace)


make_flies = partial(FlyVectorEnv, ShoveTask)

TASK = make_fly_task(
    FlyShove,
    id="FlyShove-v0",
    summary="The fly is pushed off its course, and has a compass to regain it.",
    time_limit=750,
    measures={
        "distance_mm": Measure("mm walked"),
        "heading_error_deg": Measure("heading error (°)", lower_is_better=True),
    },
    rankings=(
        Ranking(
            "distance_mm",
            (0, 350),
            20,
            ("heading_error_deg", "upright_share"),
            group="papers",
            reported="26.5° off course (56.6° with no feedback) and 69 mm, at half the force",
        ),
    ),
    clip=range(295, 495, 2),
)
