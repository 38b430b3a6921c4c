"""The single env and the tasks `WormMixedSubstrate-v0` and `WormCrossing-v0`."""

from dataclasses import asdict, replace
from typing import Any, ClassVar

import numpy as np

from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.jit import kernel
from creaturegym.core.settings import configure
from creaturegym.envs.array_vector_env import SingleEnv, StepReturn
from creaturegym.envs.base import Trace
from creaturegym.envs.task import Measure, Ranking, SpeedJobs, Task
from creaturegym.envs.worm import chain, dynamics
from creaturegym.envs.worm.config import METADATA, PondOptions, ResetOptions, WormOptions
from creaturegym.envs.worm.vector_env import INFO_FIELDS, LANES, WormVectorEnv
from creaturegym.layouts import worm as layout

# The reward, then `on_land`, `distance`, `forward_speed` and `blew_up`. It is a plain tuple because
# numba returns that faster than a named one.
KernelResult = tuple[float, bool, float, float, bool]


@kernel
def step_single_env(states: Array, action: Float32Array, observation: Float32Array) -> KernelResult:
    """Step the worm of a one-lane block, and fill `observation`."""
    state = states[0]
    dynamics.apply_action(state, 0, action)
    chain.step_physics(state, 1)
    dynamics.finish_step(state)
    dynamics.write_observation(state, 0, observation)
    speed = dynamics.get_forward_speed(state, 0)
    return state.reward[0], state.on_land[0] > 0, state.distance[0], speed, state.blew_up[0] > 0


def build_step_return(observation: Float32Array, result: KernelResult) -> StepReturn:
    """Convert the outputs of `step_single_env` to the return value of `step`."""
    reward, on_land, distance, speed, blew_up = result
    info = {"on_land": on_land, "distance": distance, "forward_speed": speed, "blew_up": blew_up}
    return observation, reward, blew_up, False, info


class Worm(SingleEnv[WormVectorEnv]):
    """A six-link swimmer, after *C. elegans*, that must cross water and land by proprioception.

    ## Description

    The body is dm_control's swimmer6, 0.6 m long, in the plane. The terrain under its head sets
    the medium of the whole body. Fast strokes suit water, and slow ones land. A step is 0.03 s.

    In `WormMixedSubstrate-v0` the land is round islands, placed by the seed, in a pond that repeats
    every 6 m. In `WormCrossing-v0` it is rings round the start, which no outward path avoids.

    ## Action

    The five joints' torques, within ±1, from head to tail.

    ## Observation

    | Index | Quantity                                                                        |
    |-------|---------------------------------------------------------------------------------|
    | 0-4   | Joint angles (rad); the soft limit is ±60°                                      |
    | 5-9   | Joint velocities (rad/s)                                                        |
    | 10-27 | For each link, in its own frame: lateral, tailward and angular velocity         |

    Nothing in it names the medium. `info` holds `on_land`, `distance` (of the center of mass from
    the start), the head's `forward_speed`, and `blew_up`.

    ## Reward

    `WormMixedSubstrate-v0`: the head's forward speed over 0.3 m/s, clipped to [0, 1].
    `WormCrossing-v0`: the signed gain in `distance`.

    ## Start and end

    At rest in water, with any heading and any joint angles. The time limit is 1000 steps. If the
    physics blows up, the reward is zero and the episode terminates with `blew_up` set.

    ## Arguments

    | Argument           | Default  | Effect                                          |
    |--------------------|----------|-------------------------------------------------|
    | `islands`          | 4        | 0, 1, 2 or 4 islands or rings                   |
    | `anisotropic_drag` | True     | False leaves land with viscosity alone          |
    | `body`             | "strong" | "stock" has dm_control's own motors and limits  |
    | `physics`          | "chain"  | "dm_control" steps MuJoCo, through shimmy       |
    | `water_viscosity`  | 0.001    | MuJoCo's viscosity in water                     |
    | `land_viscosity`   | 0.05     | The same on land                                |
    | `tangential_drag`  | 0.1      | On land, along each link (N·s/m)                |
    | `normal_drag`      | 3        | On land, across each link (N·s/m)               |
    | `strength`         | 1        | A factor on the motors' torque                  |

    The last five are its physical parameters. The options of `reset` are `heading` and
    `joint_angles`. A lesion names the joints `joint0` to `joint4`, from the head.

    ## Differences from the paper

    The motors are 12 times stronger, the joint limits stiffer and the land's drag our own: all were
    chosen to favor the paper's two periods. On the stock body one gait does nearly as well as
    two. The islands' positions, the reward's 0.3 m/s and `WormCrossing-v0` are ours too.
    """

    metadata = METADATA
    dt = layout.DT
    options_type: ClassVar[type[PondOptions]] = WormOptions
    vector_env_type: ClassVar[type[WormVectorEnv]] = WormVectorEnv
    reset_options_type: ClassVar[type] = ResetOptions

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self.options = configure(self.options_type, options, "env")
        super().__init__(self.vector_env_type(**options), render_mode)
        self.states = self.vector_env.states
        self.swimmer = self.vector_env.swimmer
        self.most_lanes = 1 if self.swimmer else 2 * LANES
        if self.swimmer:
            self._can_step_directly = False

    @property
    def has_distance_reward(self) -> bool:
        """Whether the reward is a distance in meters, rather than a fraction of full speed."""
        return self.options.has_rings

    def step_directly(self) -> StepReturn:
        observation = np.empty(layout.OBSERVATION_SIZE, np.float32)
        result = step_single_env(self.states, self._action, observation)
        return build_step_return(observation, result)

    def measure(self, trace: Trace) -> dict[str, float]:
        """Return the measures. A medium's speed is omitted if the worm never entered it."""
        on_land = trace["on_land"]
        measures = {"distance_m": float(trace["distance"][-1]), "land_share": float(on_land.mean())}
        for name, step_mask in (("water_speed", ~on_land), ("land_speed", on_land)):
            if step_mask.any():
                measures[name] = float(trace["forward_speed"][step_mask].mean())
        return measures

    def privileged_state(self) -> dict[str, float]:
        """Return the state that only a privileged agent may read."""
        return {"on_land": float(self.states["on_land"][0, 0])}

    def batch(self, lanes: int) -> WormVectorEnv:
        vector_env = self.vector_env_type(num_envs=lanes, **asdict(self.options))
        for name in self.states.dtype.names or ():
            vector_env.states[name] = self.states[name]
        return vector_env


MIXED_SUBSTRATE = Task(
    id="WormMixedSubstrate-v0",
    summary="A six-link worm among islands, rewarded for its head's forward speed.",
    creature="worm",
    paper="Neuro-Modulating Architecture Priors (NMAP)",
    entry_point=f"{__name__}:Worm",
    vector_entry_point="creaturegym.envs.worm.vector_env:WormVectorEnv",
    arguments={"task": "mixed"},
    time_limit=1000,
    observation=layout.OBSERVATION,
    action=layout.ACTION,
    info=INFO_FIELDS.descriptions,
    measures={
        "distance_m": Measure("metres crossed"),
        "land_share": Measure("on land"),
        "water_speed": Measure("in water (m/s)"),
        "land_speed": Measure("on land (m/s)"),
    },
    rankings=(
        Ranking(
            anchors=(150, 750),
            beside=("distance_m", "water_speed", "land_speed"),
            group="papers",
            reported="NMAP faster in water than on land by 0.007 to 0.020 m/s, on a weaker body",
        ),
    ),
    speed_jobs=SpeedJobs(training="--agent nmap --set steps={}", budget=128_000),
)

CROSSING = replace(
    MIXED_SUBSTRATE,
    id="WormCrossing-v0",
    summary="The worm must cross rings of land and water, and is rewarded for distance.",
    arguments={"task": "crossing"},
    rankings=(Ranking("distance_m", (0, 6), beside=("water_speed", "land_speed"), group="papers"),),
    trainer_defaults={
        # creaturegym sweep WormCrossing-v0 --agent linear --seeds 3 --out DIR
        #   --grid sigma=0.03,0.1,0.3 --grid population=32,64
        "cma-es": {"population": 64, "sigma": 0.1, "generations": 150},
        # Without these, an mlp's return falls in the curriculum's last phase. From:
        #   creaturegym sweep WormCrossing-v0 --agent mlp --seeds 3 --out DIR
        #     --grid symmetric=false,true --grid gae_lambda=0.95,0.99
        "ppo with mlp": {"symmetric": True, "gae_lambda": 0.99},
        # creaturegym sweep WormCrossing-v0 --agent nmap --seeds 2 --out DIR
        #   --grid learning_rate=0.001,0.004 --grid gamma=0.97,0.99
        "ppo with nmap": {"learning_rate": 0.001, "gamma": 0.99},
    },
)
