"""`FlyJoystick-v0`: track a speed command and a turn command."""

import cmath
import math
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.jit import Struct, kernel
from creaturegym.core.splitmix import draw_state, draw_uniform
from creaturegym.envs.base import Trace
from creaturegym.envs.fly.config import (
    MIN_UPRIGHTNESS,
    FlyOptions,
    FlyResetOptions,
    JoystickOptions,
    JoystickResetOptions,
)
from creaturegym.envs.fly.dynamics import NUM_FEET
from creaturegym.envs.fly.task import FlyTask, InfoField, Marker, Overlay, index_info_rows
from creaturegym.envs.fly.vector_env import FlyEnv, FlyVectorEnv, make_fly_task
from creaturegym.envs.task import Measure, Ranking
from creaturegym.layouts import lean_fly

if TYPE_CHECKING:  # imports MuJoCo
    from creaturegym.envs.fly.lean_body import LeanBody

MAX_SPEED = 30.0  # mm/s
MAX_TURN = 5.0  # rad/s
STRAIGHT_PROBABILITY = 0.3  # that a turn command is zero
COMMAND_STEPS = 125
RESPONSE_STEPS = 50  # after each new command, which the error measures skip
MIN_SWING_SECONDS = 0.04
MAX_SWING_SECONDS = 0.08
FALL_MARGIN = 0.1  # mm below the standing height, for a body that stands under `min_height`
ALIVE_REWARD = 4.0  # large enough that a poor step scores better than a fall
PATH_COLOR = (0.1, 0.45, 1.0, 1.0)
PATH_SECONDS = 0.15
NUM_PATH_MARKERS = 8


class CostTerms(NamedTuple):
    """A value for each cost of the reward. Costs and weights share this type, so they align."""

    speed: float
    turn: float
    sideways: float
    tilt: float
    jerkiness: float
    short_swing: float
    slide: float
    hover: float
    flight: float


COST_WEIGHTS = CostTerms(
    speed=0.15,
    turn=0.25,
    sideways=0.03,
    tilt=2.0,
    jerkiness=0.05,
    short_swing=0.5,
    slide=0.05,
    hover=1.0,
    flight=0.5,
)
COST_DESCRIPTIONS = {
    "speed": "the speed error, in mm/s",
    "turn": "the turn error, in rad/s",
    "sideways": "the smoothed sideways speed, in mm/s",
    "tilt": "1 - cos tilt",
    "jerkiness": "the mean of (action - excitation)²",
    "short_swing": "the share by which each swing that ends is short of 40 ms",
    "slide": "the mean speed of the planted feet, in mm/s",
    "hover": "the share of the feet that have been up for over 80 ms",
    "flight": "1 while no foot is down",
}
NUM_REWARD_TERMS = 1 + len(CostTerms._fields)

SPEED, TURN = range(2)  # indices into a command
STATE_DTYPE = np.dtype(
    [
        ("rng_state", "u8", 1),
        ("command", "f8", 2),  # for the next step
        ("fixed_command", "f8", 2),  # from the reset options, or NaN
        # The remaining fields describe the last step.
        ("last_command", "f8", 2),
        ("errors", "f8", 2),
        ("reward_terms", "f8", NUM_REWARD_TERMS),  # the alive reward, then the weighted costs
        ("fell", "?"),
    ],
    align=True,
)
INFO_FIELDS = {
    "speed_command": InfoField(float, "The forward speed that this step was to have (mm/s)"),
    "turn_command": InfoField(float, "The turn that it was to have, to the left (rad/s)"),
    "speed": InfoField(float, "The forward speed, smoothed over 40 ms (mm/s)"),
    "turn": InfoField(float, "The turn rate, smoothed over 40 ms (rad/s)"),
    "speed_error": InfoField(float, "The distance of `speed` from its command (mm/s)"),
    "turn_error": InfoField(float, "The distance of `turn` from its command (rad/s)"),
    "fell": InfoField(bool, "Whether the fly has fallen, which ends the episode"),
    "reward_alive": InfoField(float, f"The reward's first term: {ALIVE_REWARD:g} for each step"),
    **{
        f"reward_{name}": InfoField(
            float, f"A term of the reward, which weighs {COST_DESCRIPTIONS[name]}"
        )
        for name in CostTerms._fields
    },
}
INFO_ROWS = index_info_rows(INFO_FIELDS)


def _get_fixed_command(options: JoystickOptions | JoystickResetOptions) -> list[float]:
    """Return [speed, turn] from `options`, with NaN for a value that is not set."""
    return [math.nan if value is None else float(value) for value in (options.speed, options.turn)]


@kernel
def _compute_costs(fly: Struct, leg_state: Struct, errors: Float64Array) -> CostTerms:
    """Return the unweighted costs of the last step. `errors` is (speed error, turn error)."""
    short_swing = 0.0
    slide = 0.0
    hover = 0.0
    for foot in range(NUM_FEET):
        if leg_state["swing_times"][foot] > 0:
            short_swing += max(0.0, 1 - leg_state["swing_times"][foot] / MIN_SWING_SECONDS)
        slide += leg_state["slide_speeds"][foot] / NUM_FEET
        hover += (leg_state["air_times"][foot] > MAX_SWING_SECONDS) / NUM_FEET
    return CostTerms(
        speed=errors[SPEED],
        turn=errors[TURN],
        sideways=abs(leg_state["smooth_velocity"].imag),
        tilt=1 - fly["uprightness"],
        jerkiness=leg_state["jerkiness"],
        short_swing=short_swing,
        slide=slide,
        hover=hover,
        flight=1.0 * fly["airborne"],
    )


@kernel
def _compute_rewards(
    flies: Array,
    leg_states: Array,
    states: Array,
    weights: tuple[float, ...],
    min_height: float,
    rewards: Float64Array,
) -> None:
    """Fill `rewards` (num_envs,), and update each state's errors, reward terms and `fell`."""
    for env_index, fly in enumerate(flies):
        leg_state = leg_states[env_index]
        state = states[env_index]
        for term in range(NUM_REWARD_TERMS):
            state["reward_terms"][term] = 0
        if fly["stepped"]:
            speed_command = state["command"][SPEED]
            turn_command = state["command"][TURN]
            state["last_command"][SPEED] = speed_command
            state["last_command"][TURN] = turn_command
            state["errors"][SPEED] = abs(leg_state["smooth_velocity"].real - speed_command)
            state["errors"][TURN] = abs(leg_state["smooth_turn"] - turn_command)
            fall_height = min(min_height, fly["standing_height"] - FALL_MARGIN)
            state["fell"] |= fly["uprightness"] < MIN_UPRIGHTNESS or fly["height"] < fall_height
            state["reward_terms"][0] = ALIVE_REWARD
            rewards[env_index] = ALIVE_REWARD
            for term, cost in enumerate(_compute_costs(fly, leg_state, state["errors"])):
                state["reward_terms"][1 + term] = -weights[term] * cost
                rewards[env_index] += state["reward_terms"][1 + term]


@kernel
def _sample_commands(flies: Array, states: Array, speed: float, turn: float) -> None:
    """Resample each command that is due.

    `speed` and `turn` override the sample, and `fixed_command` overrides both, except where NaN.
    """
    for env_index, state in enumerate(states):
        steps = flies[env_index]["steps"]
        rng_state = state["rng_state"]
        if steps == 0 or (flies[env_index]["stepped"] and steps % COMMAND_STEPS == 0):
            state["command"][SPEED] = MAX_SPEED * float(draw_uniform(rng_state, 0))
            state["command"][TURN] = MAX_TURN * (2 * float(draw_uniform(rng_state, 0)) - 1)
            if draw_uniform(rng_state, 0) < STRAIGHT_PROBABILITY:
                state["command"][TURN] = 0
        for index, env_override in enumerate((speed, turn)):
            for override in (env_override, state["fixed_command"][index]):
                if not math.isnan(override):
                    state["command"][index] = override


@kernel
def _write_observations(
    leg_states: Array, states: Array, commands: Float32Array, info: Float64Array
) -> None:
    for env_index, state in enumerate(states):
        commands[env_index, SPEED] = state["command"][SPEED] / lean_fly.SPEED_UNIT
        commands[env_index, TURN] = state["command"][TURN] / lean_fly.TURN_UNIT
        info[INFO_ROWS.speed_command, env_index] = state["last_command"][SPEED]
        info[INFO_ROWS.turn_command, env_index] = state["last_command"][TURN]
        info[INFO_ROWS.speed, env_index] = leg_states[env_index]["smooth_velocity"].real
        info[INFO_ROWS.turn, env_index] = leg_states[env_index]["smooth_turn"]
        info[INFO_ROWS.speed_error, env_index] = state["errors"][SPEED]
        info[INFO_ROWS.turn_error, env_index] = state["errors"][TURN]
        info[INFO_ROWS.fell, env_index] = state["fell"]
        for term in range(NUM_REWARD_TERMS):
            info[INFO_ROWS.reward_alive + term, env_index] = state["reward_terms"][term]


class JoystickTask(FlyTask):
    """Rewards command tracking, and penalizes short swings and sliding feet."""

    options_type: ClassVar[type[FlyOptions]] = JoystickOptions
    reset_options_type: ClassVar[type[FlyResetOptions]] = JoystickResetOptions
    state_dtype = STATE_DTYPE
    observation_part = lean_fly.COMMAND
    info_fields = INFO_FIELDS
    body: LeanBody
    cost_weights = tuple(COST_WEIGHTS)  # numba dispatches faster on a plain tuple
    min_height = 0.55  # mm; a thorax below this lies on the ground

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        self.states[env_index]["rng_state"] = draw_state(rng)
        self.states[env_index]["fixed_command"] = math.nan
        self._reset_command(env_index)

    def apply_reset_options(self, env_index: int, reset_options: FlyResetOptions) -> None:
        if isinstance(reset_options, JoystickResetOptions):
            self.states[env_index]["fixed_command"] = _get_fixed_command(reset_options)
        self._reset_command(env_index)

    def update_commands(self, flies: Array, states: Array) -> None:
        """Set the next command in each of `states`. Both arrays cover the same envs."""
        _sample_commands(flies, states, *_get_fixed_command(self.options))

    def compute_reward(self, rewards: Float64Array) -> None:
        body = self.body
        _compute_rewards(
            body.flies, body.leg_states, self.states, self.cost_weights, self.min_height, rewards
        )
        self.update_commands(body.flies, self.states)

    def get_terminated(self) -> BoolArray:
        return self.states["fell"]

    def write_observations(self, observations: Float32Array, info: Float64Array) -> None:
        _write_observations(self.body.leg_states, self.states, observations, info)

    def get_overlay(self, env_index: int) -> Overlay:
        fly = self.body.flies[env_index]
        leg_state = self.body.leg_states[env_index]
        speed, turn = self.states[env_index]["command"]
        interval = PATH_SECONDS / NUM_PATH_MARKERS
        position = fly["position"] + 1.0 * fly["heading"]  # the path starts 1 mm ahead
        markers = []
        for index in range(NUM_PATH_MARKERS):
            displacement = cmath.rect(speed * interval, turn * interval * (index + 0.5))
            position += fly["heading"] * displacement
            markers.append(Marker(position, 0.06, PATH_COLOR, height=0.06))
        actual_speed = leg_state["smooth_velocity"].real
        caption = (
            f"told  {speed:4.1f} mm/s  {turn:+.1f} rad/s\n"
            f"does  {actual_speed:4.1f} mm/s  {leg_state['smooth_turn']:+.1f} rad/s"
        )
        return Overlay(tuple(markers), caption=caption)

    def _reset_command(self, env_index: int) -> None:
        env_slice = slice(env_index, env_index + 1)
        self.update_commands(self.body.flies[env_slice], self.states[env_slice])
        state = self.states[env_index]
        state["last_command"] = state["command"]
        state["errors"] = abs(state["command"])


class FlyJoystick(FlyEnv):
    """The lean fly must walk at a commanded speed and rate of turn.

    ## Description

    The body is FlyGym's walking fly with rigid tarsi: 48 degrees of freedom, of which 42 are
    driven. A step is 4 ms, in two physics steps. Lengths are in mm.

    A command is a forward speed from 0 to 30 mm/s, and a turn within ±5 rad/s, which is zero three
    times in ten. It changes every 125 steps. In video, blue dots show the path that it asks for.

    ## Action

    42 muscle commands within ±1. The legs are left front, middle and hind, then right. Each has
    coxa yaw, pitch and roll, femur pitch and roll, tibia pitch and tarsus pitch. A command passes
    through two lags of 10 ms, and then moves its joint's target from the centre of a real fly's
    step by up to that step's whole swing (at least 0.4 rad). Action zero stands.

    ## Observation

    | Index   | Quantity                                                              |
    |---------|-----------------------------------------------------------------------|
    | 0-41    | Each joint's angle from its centre, as a fraction of its range        |
    | 42-125  | The action after the first lag, and after both                        |
    | 126-131 | Whether each foot is down: within 0.035 mm, until it is beyond 0.06   |
    | 132-137 | How long each foot has been up (50 ms)                                |
    | 138     | The thorax's height                                                   |
    | 139-141 | The direction of gravity, in its frame                                |
    | 142-144 | Its velocity over the last step: forward, left and up (20 mm/s)       |
    | 145-147 | Its angular velocity over the last step, in its frame (10 rad/s)      |
    | 148-150 | Forward and left speed (20 mm/s) and turn (5 rad/s), over 40 ms       |
    | 151-152 | The cosine and sine of a 12 Hz clock                                  |
    | 153-154 | The command: speed (20 mm/s) and left turn (5 rad/s)                  |

    `info` has what `FlyWalk-v0` gives; `speed`, `turn`, and for each a `_command` and an `_error`;
    `fell`; and each term of the reward as `reward_alive`, `reward_speed` and so on.

    ## Reward

    4 for each step, less these costs.

    | Term          | Weight | Cost                                                     |
    |---------------|--------|----------------------------------------------------------|
    | `speed`       | 0.15   | The smoothed speed's error (mm/s)                        |
    | `turn`        | 0.25   | The smoothed turn's error (rad/s)                        |
    | `sideways`    | 0.03   | The smoothed sideways speed (mm/s)                       |
    | `tilt`        | 2      | 1 - cos tilt                                             |
    | `jerkiness`   | 0.05   | The mean of (action - the action after one lag)²         |
    | `short_swing` | 0.5    | For each foot that lands, 1 - its time up / 40 ms, or 0  |
    | `slide`       | 0.05   | The speed of each planted foot (mm/s), over six          |
    | `hover`       | 1      | The fraction of the feet that have been up for over 80 ms |
    | `flight`      | 0.5    | 1 while no foot is down                                  |

    `eval` gives the mean errors from 0.2 s after each command.

    ## Start and end

    The fly starts standing, with noise on its joints. The time limit is 500 steps. The episode
    terminates if the fly tilts past 60°, if its thorax sinks below 0.55 mm, or if the physics
    blows up. A heavy or weak fly starts lower, and may always sink 0.1 mm below its start.

    ## Arguments

    | Argument      | Default | Effect                                                        |
    |---------------|---------|---------------------------------------------------------------|
    | `speed`       | None    | A steady speed to command, instead of random ones            |
    | `turn`        | None    | A steady turn to command, instead of random ones             |
    | `body`        | "lean"  | "flygym" puts the same muscles on FlyGym's own walking fly    |
    | `substeps`    | None    | Physics steps in a step, if not the body's own number         |
    | `reset_noise` | 0.01    | Each joint starts within ± this (rad; to 0.5)                 |

    Its physical parameters and lesions are those of `FlyWalk-v0`. The options of `reset` are
    `heading`, and a steady `speed` and `turn` for that episode.
    """

    task_type = JoystickTask

    def measure(self, trace: Trace) -> dict[str, float]:
        is_settled = np.arange(len(trace["reward"])) % COMMAND_STEPS >= RESPONSE_STEPS
        measures = {}
        if is_settled.any():
            for name in ("speed_error", "turn_error"):
                measures[name] = float(trace[name][is_settled].mean())
        measures["fell"] = float(trace["fell"][-1] or trace["blew_up"][-1])
        return measures | super().measure(trace)


make_flies = partial(FlyVectorEnv, JoystickTask)

# Tuned with:
# creaturegym sweep FlyJoystick-v0 --agent mlp --seeds 1 --set steps=1000000 --out DIR
#   --grid gamma=0.97,0.99 --grid symmetric=false,true
PPO_DEFAULTS = {
    "steps": 3_000_000,
    "envs": 128,
    "rollout_steps": 32,
    "minibatches": 4,
    "epochs": 4,
    "gamma": 0.97,
    "gae_lambda": 0.9,
    "symmetric": True,
}
FELL_MEASURE = Measure("fell", lower_is_better=True, is_rate=True)
TASK = make_fly_task(
    FlyJoystick,
    id="FlyJoystick-v0",
    summary="The lean fly must walk at a commanded speed and rate of turn.",
    time_limit=500,
    measures={
        "speed_error": Measure("speed error (mm/s)", lower_is_better=True),
        "turn_error": Measure("turn error (rad/s)", lower_is_better=True),
        "fell": FELL_MEASURE,
    },
    rankings=(
        Ranking(
            "return", (600, 2000), 100, ("speed_error", "turn_error", "stride_hz"), group="open"
        ),
    ),
    clip=range(50, 350, 2),
    trainer_defaults={"ppo": PPO_DEFAULTS},
)
