"""`FlyTerrain-v0`: walk along +x over rough ground."""

import cmath
from functools import partial

from creaturegym.core.arrays import Array
from creaturegym.core.jit import kernel
from creaturegym.envs.base import Trace
from creaturegym.envs.fly.config import FlyResetOptions, TerrainOptions
from creaturegym.envs.fly.joystick import (
    COST_WEIGHTS,
    FELL_MEASURE,
    MAX_TURN,
    PPO_DEFAULTS,
    SPEED,
    TURN,
    JoystickTask,
)
from creaturegym.envs.fly.vector_env import FlyEnv, FlyVectorEnv, make_fly_task
from creaturegym.envs.task import Measure, Ranking

SPEED_COMMAND = 20.0  # mm/s
STEERING_GAIN = 5.0  # rad/s of commanded turn per rad of heading error
# Stumbles are unavoidable on rough ground, so they must cost less than standing still does.
TERRAIN_COST_WEIGHTS = COST_WEIGHTS._replace(
    turn=0.08, sideways=0.01, short_swing=0.25, slide=0.01, hover=0.5
)


@kernel
def _steer_along_x(flies: Array, states: Array) -> None:
    for env_index, state in enumerate(states):
        turn = -STEERING_GAIN * cmath.phase(flies[env_index]["heading"])
        state["command"][SPEED] = SPEED_COMMAND
        state["command"][TURN] = min(max(turn, -MAX_TURN), MAX_TURN)


class TerrainTask(JoystickTask):
    """The joystick task on rough ground, with commands that steer towards +x."""

    options_type = TerrainOptions
    reset_options_type = FlyResetOptions
    cost_weights = tuple(TERRAIN_COST_WEIGHTS)
    min_height = 0.0  # the fly may stand in a hollow

    def update_commands(self, flies: Array, states: Array) -> None:
        _steer_along_x(flies, states)


class FlyTerrain(FlyEnv):
    """The lean fly must keep going along +x over gaps and blocks, which it cannot see.

    ## Description

    This is `FlyJoystick-v0` on FlyGym's rough grounds, each repeated for ever. The seed picks which
    part of the pattern the fly starts on. The command is 20 mm/s, and a turn towards +x of 5 rad/s
    for each radian off course, up to 5.

    | `terrain` | Ground                                                                  |
    |-----------|-------------------------------------------------------------------------|
    | "gapped"  | Strips 1 mm wide, across the way, between gaps 0.3 mm wide and 2 deep   |
    | "blocks"  | A chequerboard of 1.3 mm squares, in which half are 0.35 mm lower       |
    | "mixed"   | In every 9 mm: three rows of blocks, two gaps 1 mm deep, and 3 mm flat  |

    ## Action

    As in `FlyJoystick-v0`.

    ## Observation

    As in `FlyJoystick-v0`, and so is `info`. The height is above the highest ground.

    ## Reward

    As in `FlyJoystick-v0`, but with lighter weights on `turn` (0.08), `sideways` (0.01),
    `short_swing` (0.25), `slide` (0.01) and `hover` (0.5). Agents are ranked by the distance
    along x.

    ## Start and end

    The fly starts in its stance, level with the highest ground, so some feet may hang. The time
    limit is 500 steps. The episode terminates if the fly tilts past 60°, if its thorax sinks below
    the highest ground, or if the physics blows up.

    ## Arguments

    | Argument  | Default | Effect                                                     |
    |-----------|---------|------------------------------------------------------------|
    | `terrain` | "mixed" | See above                                                  |
    | `depth`   | 2.0     | No hollow or gap is deeper than this (mm), for a curriculum |

    `reset_noise`, `substeps`, the physical parameters and lesions are as in `FlyWalk-v0`.
    """

    task_type = TerrainTask

    def measure(self, trace: Trace) -> dict[str, float]:
        fell = float(trace["fell"][-1] or trace["blew_up"][-1])
        return {"distance_mm": self.compute_distance(trace), "fell": fell} | super().measure(trace)


make_flies = partial(FlyVectorEnv, TerrainTask)

TASK = make_fly_task(
    FlyTerrain,
    id="FlyTerrain-v0",
    summary="The lean fly must keep going straight over gaps and blocks.",
    time_limit=500,
    measures={"distance_mm": Measure("mm walked"), "fell": FELL_MEASURE},
    rankings=(Ranking("distance_mm", (0, 40), 100, ("return", "fell", "stride_hz"), group="open"),),
    clip=range(0, 300, 2),
    trainer_defaults={"ppo": PPO_DEFAULTS | {"steps": 3 * 2**20}},
)
