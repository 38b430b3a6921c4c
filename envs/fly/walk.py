"""`FlyWalk-v0`: walk as far as possible along +x."""

from functools import partial

import numpy as np

from creaturegym.core.arrays import Array, Float64Array
from creaturegym.core.jit import kernel
from creaturegym.envs.base import Trace
from creaturegym.envs.fly.task import FlyTask, compute_progress_reward
from creaturegym.envs.fly.vector_env import FlyEnv, FlyVectorEnv, make_fly_task
from creaturegym.envs.task import Measure, Ranking


@kernel
def _compute_rewards(flies: Array, states: Array, rewards: Float64Array) -> None:
    for env_index, fly in enumerate(flies):
        if fly["stepped"]:
            state = states[env_index]
            progress = fly["position"].real
            rewards[env_index] = compute_progress_reward(fly, state["progress"], progress)
            state["progress"] = progress


class WalkTask(FlyTask):
    """Rewards each millimetre of progress along x."""

    state_dtype = np.dtype([("progress", "f8")])

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        self.states[env_index]["progress"] = self.body.flies[env_index]["position"].real

    def compute_reward(self, rewards: Float64Array) -> None:
        _compute_rewards(self.body.flies, self.states, rewards)


class FlyWalk(FlyEnv):
    """A fruit fly on flat ground, rewarded for travelling along +x.

    ## Description

    The body is FlyGym's NeuroMechFly with all its biological joints: 132 degrees of freedom, of
    which 42 are driven. A step is 4 ms, in 40 physics steps. Lengths are in mm.

    ## Action

    42 joint targets within ±1, times 3.14 rad. The legs are left front, middle and hind, then
    right. Each has coxa yaw, pitch and roll, femur pitch and roll, tibia pitch and tarsus pitch.

    ## Observation

    | Index  | Quantity                                                   |
    |--------|------------------------------------------------------------|
    | 0-41   | Angles of the driven joints (rad)                          |
    | 42-83  | Their velocities (rad/s)                                   |
    | 84-89  | Whether each leg touches the ground                        |
    | 90     | The thorax's height                                        |
    | 91-94  | Its orientation, as a quaternion (w, x, y, z)              |
    | 95-97  | Its velocity, in the world's frame (mm/s)                  |
    | 98-100 | Its angular velocity, in its own frame (rad/s)             |

    `info` holds `x_position`, `y_position`, `uprightness` (the cosine of the tilt), `legs_down`
    (a bit for each leg), `airborne` and `blew_up`.

    ## Reward

    The thorax's advance along x, less 0.05 if it is below half its standing height. An episode's
    rewards sum to the paper's F.

    ## Start and end

    The fly starts from its settled stance, with noise on the driven joints. The time limit is 750
    steps. If the physics blows up, that step is undone and earns nothing, and the episode
    terminates with `blew_up` set.

    ## Arguments

    | Argument      | Default | Effect                                                |
    |---------------|---------|-------------------------------------------------------|
    | `reset_noise` | 0.01    | Each driven joint starts within ± this (rad; to 0.5)  |
    | `body`        | "paper" | "lean" or "flygym": see below                         |
    | `substeps`    | None    | Physics steps in a step, if not the body's own number |

    With `body="lean"` the fly has the body, the action and the observation of `FlyJoystick-v0`,
    without the command. "flygym" is FlyGym's own walking fly, with the lean one's muscles and
    senses.

    Its physical parameters are the factors `mass`, `friction` and `strength`. `reset` takes the
    option `heading`. A lesion names a leg, such as `lf`, or a joint, such as `rh_tibia_pitch`.

    ## Differences from the paper

    The paper's start is fixed, which is `reset_noise=0`. Its controller is open-loop, so the
    observation is ours.
    """

    task_type = WalkTask

    def measure(self, trace: Trace) -> dict[str, float]:
        return {"distance_mm": self.compute_distance(trace), **super().measure(trace)}


make_flies = partial(FlyVectorEnv, WalkTask)

TASK = make_fly_task(
    FlyWalk,
    id="FlyWalk-v0",
    summary="A fruit fly with 42 driven joints, rewarded for distance.",
    time_limit=750,
    measures={"distance_mm": Measure("mm walked")},
    rankings=(
        Ranking(
            "distance_mm",
            (0, 600),
            20,
            ("return", "stride_hz", "airborne_share", "upright_share"),
            group="papers",
            reported="a return (F) of 86.6 mm, for the best evolved automaton",
        ),
    ),
    clip=range(100),
)
