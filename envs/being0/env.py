"""The single env and the tasks `Being0World-v1` and `Being0World-v2`."""

from dataclasses import asdict, replace
from typing import Any, ClassVar

import numpy as np

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.jit import kernel
from creaturegym.core.settings import configure
from creaturegym.envs.array_vector_env import SingleEnv, StepReturn
from creaturegym.envs.base import Trace
from creaturegym.envs.being0 import dynamics
from creaturegym.envs.being0.config import (
    DT,
    EPISODE_STEPS,
    EPOCH_STEPS,
    METADATA,
    SURVIVAL_CHARGE,
    ResetOptions,
    WorldOptions,
)
from creaturegym.envs.being0.vector_env import INFO_FIELDS, Being0VectorEnv
from creaturegym.envs.task import Measure, Ranking, SpeedJobs, Task
from creaturegym.layouts import being0 as layout


def compute_epoch_means(values: Array) -> Float64Array:
    """Average `values` (num_steps,) over each complete epoch, or all of a shorter episode."""
    epoch_length = min(EPOCH_STEPS, len(values))
    complete_length = len(values) // epoch_length * epoch_length
    means: Float64Array = values[:complete_length].reshape(-1, epoch_length).mean(axis=1)
    return means


def compute_orientation_errors(trace: Trace) -> Float64Array:
    """Return each epoch's mean angle between the heading and the lamp, in degrees."""
    return np.degrees(compute_epoch_means(np.abs(trace["bearing"])))


def measure_episode(trace: Trace) -> dict[str, float]:
    """Return the measures of a simulated or a hardware episode."""
    measures = {
        "final_charge": float(trace["charge"][-1]),
        "survived": float(trace["charge"].min() > SURVIVAL_CHARGE),
    }
    if "bearing" in trace:  # real hardware does not report the lamp's position
        measures["orientation_error_deg"] = float(compute_orientation_errors(trace)[-1])
        measures["final_distance"] = float(trace["distance"][-1])
    return measures


@kernel
def _step_single_env(
    states: Array, action: Float32Array, observation: Float32Array
) -> tuple[float, float, float, float]:
    """Step lane 0, fill `observation`, and return `(reward, charge, bearing, distance)`."""
    state = states[0]
    dynamics.step_block(state, action.reshape(1, layout.ACTION_SIZE))
    dynamics.write_observation(state, 0, observation)
    return state.reward[0], state.charge[0], state.bearing[0], state.distance[0]


class Being0World(SingleEnv[Being0VectorEnv]):
    """A palm-sized robot that is powered by the light on its two solar panels.

    ## Description

    One lamp stands on an endless floor. The panels face 45° left and right, and are both the
    power source and the light sensors. In v1 the light hardly fades with distance, so facing the
    lamp is enough. In v2 it fades steeply, and the creature must approach. A step is 0.1 s.

    ## Action

    Turn (left is positive; 1 rad/s at full power) and forward (0.03 m/s), each within ±1.

    ## Observation

    | Slot   | Observation                                                                  |
    |--------|------------------------------------------------------------------------------|
    | 0, 1   | Left and right panel voltage, logarithmic in the light, with a little noise  |
    | 2, 3   | Their difference and their mean                                              |
    | 4, 5   | Battery charge, and net current, which is half the reward                    |
    | 6, 7   | With `camera`: sine and cosine of the lamp's bearing within ±30°, else 0, 0  |
    | 8, 9   | Neighbors' glow and sound: 0 for a single creature                           |
    | 10, 11 | The turn and forward last applied, after any lag                             |

    `info` holds `charge`, and the lamp's `bearing` (rad) and `distance` (m).

    ## Reward

    1000 × the net charge per second: harvest, less a basal drain and the motors' cost.

    ## Start and end

    The creature starts half charged, 5 m from the lamp, facing any way. It dies at zero charge,
    and stays dead until `reset`. The time limit is 3750 steps: 15 epochs of 250.

    ## Arguments

    | Argument            | Default | Effect                                                     |
    |---------------------|---------|------------------------------------------------------------|
    | `camera`            | False   | Fills slots 6 and 7                                        |
    | `drift`             | False   | The lamp drifts at 0.01 m/s                                |
    | `dim_panels`        | False   | Zeroes slots 0 to 3; the panels still harvest              |
    | `meter_noise`       | 0       | Deviation (up to 1) of noise on the reward and slot 5      |
    | `motor_lag`         | False   | Applied action = 0.7 × the last + 0.3 × the command        |
    | `reverse_motors_at` | None    | From this step both motors run backwards, unseen in 10, 11 |
    | `rewire`            | False   | The wiring changes, as in `Being0Forage-v0`                |
    | `lamp_jumps`        | False   | The lamp jumps, as in `Being0Forage-v0`                    |

    Its physical parameters are `start_distance`, `speed`, `turn_rate`, `lamp_intensity`, `falloff`
    and `drain`. The options of `reset` are `charge`, and the lamp's `bearing` and `distance`. A
    lesion names the motors `turn` and `forward`.

    ## Differences from the paper

    This is a reconstruction. The paper gives v2's falloff, lamp intensity, start distance and start
    charge, the camera's field and the observation's parts. Every other constant is ours, so
    charges here cannot be compared with the paper's. The drift model is ours, and meter noise,
    lag, reversal, rewiring and jumps are additions.
    """

    metadata = METADATA
    dt = DT
    options_type: ClassVar[type[WorldOptions]] = WorldOptions
    reset_options_type = ResetOptions
    vector_env_type: ClassVar[type[Being0VectorEnv]] = Being0VectorEnv
    most_lanes = 2 * dynamics.LANES

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self.options = configure(self.options_type, options, "env")
        super().__init__(self.vector_env_type(**options), render_mode)
        self.states = self.vector_env.states

    def step_directly(self) -> StepReturn:
        observation = np.empty(layout.OBSERVATION_SIZE, np.float32)
        reward, charge, bearing, distance = _step_single_env(self.states, self._action, observation)
        info = {"charge": charge, "bearing": bearing, "distance": distance}
        return observation, reward, charge <= 0, False, info

    def measure(self, trace: Trace) -> dict[str, float]:
        return measure_episode(trace)

    def privileged_state(self) -> dict[str, float]:
        """Return the state that only a privileged agent may read.

        Returns:
            The lamp's `bearing` and `distance`, its light's `falloff`, a `motor_sign` of -1 once
            `reverse_motors_at` has passed, and the `wiring`, as `layouts.being0` numbers it.
        """
        return dict(
            zip(
                dynamics.PRIVILEGED_KEYS, dynamics.get_privileged_state(self.states, 0), strict=True
            )
        )

    def batch(self, lanes: int) -> Being0VectorEnv:
        vector_env = self.vector_env_type(num_envs=lanes, **asdict(self.options))
        vector_env.states[:] = self.states
        return vector_env


_RANKING = Ranking("final_charge", anchors=(0.1, 0.83), beside=("survived", "probe_final_charge"))

STEEP_LIGHT = Task(
    id="Being0World-v2",
    summary="being.0 in a light that fades steeply: it must find the lamp and go there.",
    creature="being.0",
    paper="being.0: ontogenetic phototaxis on commodity silicon",
    entry_point=f"{__name__}:Being0World",
    vector_entry_point="creaturegym.envs.being0.vector_env:Being0VectorEnv",
    arguments={"world": "v2"},
    time_limit=EPISODE_STEPS,
    observation=layout.OBSERVATION,
    action=layout.ACTION,
    info=INFO_FIELDS.descriptions,
    measures={
        "final_charge": Measure("final charge"),
        "survived": Measure("survival", is_rate=True),
        "orientation_error_deg": Measure("angle off the lamp (°)", lower_is_better=True),
        "final_distance": Measure("distance to the lamp (m)", lower_is_better=True),
        "probe_final_charge": Measure("frozen probe"),
    },
    rankings=(
        replace(
            _RANKING,
            group="papers",
            reported="final charge 0.636 and 9 of 10 surviving, in the paper's own world",
        ),
        replace(_RANKING, variant="noisy meter", env_settings={"meter_noise": 0.03}),
        replace(_RANKING, variant="drifting lamp", env_settings={"drift": True}),
        replace(
            _RANKING,
            variant="motors reversed in mid-life",
            env_settings={"reverse_motors_at": EPISODE_STEPS // 2},
        ),
    ),
    # Moving forward is rewarded over the rest of the episode, and per-step noise barely moves a
    # slow robot. So each action is repeated for 1 s, and each rollout is a full episode. From:
    #   creaturegym sweep Being0World-v2 --agent mlp --seeds 2 --out DIR
    #     --grid action_repeat=5,10,25
    trainer_defaults={
        "ppo": {"steps": 6_000_000, "envs": 16, "rollout_steps": 375, "action_repeat": 10}
    },
    speed_jobs=SpeedJobs(training="--agent kalman --set lives={}", budget=500),
)

FLAT_LIGHT = replace(
    STEEP_LIGHT,
    id="Being0World-v1",
    summary="being.0 in a flat light: facing the lamp is enough to live.",
    arguments={"world": "v1"},
    rankings=(replace(_RANKING, anchors=(0.15, 0.69), group="papers"),),
)
