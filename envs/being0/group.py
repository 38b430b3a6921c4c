"""`Being0Glow-v0` as one Gymnasium env, with a row for each creature."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.jit import kernel
from creaturegym.core.settings import configure
from creaturegym.envs.array_vector_env import SingleEnv, StepReturn
from creaturegym.envs.base import Trace
from creaturegym.envs.being0 import glow_dynamics
from creaturegym.envs.being0.config import (
    DT,
    EPISODE_STEPS,
    MEETING_SEPARATION,
    METADATA,
    GlowOptions,
    GlowResetOptions,
)
from creaturegym.envs.being0.dynamics import LANES
from creaturegym.envs.being0.env import compute_epoch_means
from creaturegym.envs.being0.glow_vector_env import INFO_FIELDS, GlowVectorEnv
from creaturegym.envs.task import Measure, Ranking, SpeedJobs, Task
from creaturegym.layouts import being0 as layout


@kernel
def step_group(
    states: Array, actions: Float32Array, blind: bool, glow_slot: bool, observations: Float32Array
) -> tuple[float, bool, float, float]:
    """Step the first group with `actions` (num_agents, 2), and return `observe_group`'s result."""
    glow_dynamics.step_block(states[0], actions, len(actions), blind, glow_slot)
    return glow_dynamics.observe_group(states[0], 0, observations)


class Group(SingleEnv[GlowVectorEnv]):
    """Several being.0 creatures in one world, each of which glows with its own charge.

    ## Description

    This is the PettingZoo env of the same id as one Gymnasium env. The commands use this form, and
    give each creature its own copy of the agent.

    ## Action

    A row for each creature, as in `Being0World-v2`. A dead creature's row is ignored.

    ## Observation

    A row for each creature, as in `Being0World-v2`, with the others' glow in slot 8. `info` holds
    the creatures' mean `charge`, and their mean `separation` from the nearest other (m).

    ## Reward

    The mean of the creatures' rewards. The episode terminates when all have reached zero charge.

    ## Arguments

    Those of `Being0World-v2`, and `creatures`, `lamp`, `blind` and `glow_slot`. With
    `rewire` each creature has a wiring of its own. With `lamp_jumps` the lamp follows the first.

    ## Differences from the paper

    The paper only proposes this world. We let the glow be harvested as well as observed.
    """

    metadata = METADATA
    dt = DT
    options_type = GlowOptions
    reset_options_type = GlowResetOptions
    most_lanes = 64

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self.options = configure(GlowOptions, options, "env")
        super().__init__(GlowVectorEnv(**options), render_mode)
        self.creatures = self.options.creatures
        self.metadata["creatures"] = self.creatures
        self.states = self.vector_env.states

    def step_directly(self) -> StepReturn:
        observations = np.empty((self.creatures, layout.OBSERVATION_SIZE), np.float32)
        options = self.options
        reward, terminated, charge, separation = step_group(
            self.states, self._action, options.blind, options.glow_slot, observations
        )
        return observations, reward, terminated, False, {"charge": charge, "separation": separation}

    def measure(self, trace: Trace) -> dict[str, float]:
        separation = float(compute_epoch_means(trace["separation"])[-1])
        return {
            "met": float(separation < MEETING_SEPARATION),
            "separation": separation,
            "final_charge": float(trace["charge"][-1]),
        }

    def batch(self, lanes: int) -> GlowVectorEnv:
        vector_env = GlowVectorEnv(num_envs=lanes, **asdict(self.options))
        source_lanes = np.arange(LANES) % self.creatures  # tiles this group across a block
        for name in self.states.dtype.names or ():
            field = self.states[name]
            is_per_lane = field.shape[-1] == LANES
            vector_env.states[name] = field[..., source_lanes] if is_per_lane else field
        return vector_env


_RANKING = Ranking("met", (0, 1), beside=("separation",))

GLOW = Task(
    id="Being0Glow-v0",
    summary="Two to 64 being.0 creatures must find each other by their glow.",
    creature="being.0",
    paper="being.0: ontogenetic phototaxis on commodity silicon",
    entry_point=f"{__name__}:Group",
    vector_entry_point="creaturegym.envs.being0.glow_vector_env:GlowVectorEnv",
    time_limit=EPISODE_STEPS,
    observation=layout.OBSERVATION,
    action=layout.ACTION,
    info=INFO_FIELDS.descriptions,
    measures={
        "met": Measure("meeting rate", is_rate=True),
        "separation": Measure("separation (m)", lower_is_better=True),
        "final_charge": Measure("final charge"),
    },
    rankings=(
        replace(_RANKING, env_settings={"lamp": False}, group="papers"),
        replace(
            _RANKING,
            variant="rewired motors",
            env_settings={"lamp": False, "rewire": True},
            group="open",
        ),
    ),
    shipped_agents_of="Being0World-v2",
    speed_jobs=SpeedJobs(episodes=10),
)
