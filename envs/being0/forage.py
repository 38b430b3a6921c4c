"""The task `Being0Forage-v0`: being.0 with a jumping lamp and changing motor wiring."""

from dataclasses import dataclass, replace

from creaturegym.envs.being0.config import WorldOptions
from creaturegym.envs.being0.env import STEEP_LIGHT, Being0World
from creaturegym.envs.being0.vector_env import Being0VectorEnv
from creaturegym.envs.task import Ranking


@dataclass(frozen=True)
class ForageOptions(WorldOptions):
    """The arguments of `Being0Forage`."""

    rewire: bool = True
    """Whether the wiring changes. Without that, one fixed reflex is enough."""
    lamp_jumps: bool = True
    """Whether the lamp jumps. Without that, it stands 5 m away and the creature can stay there."""


class ForageVectorEnv(Being0VectorEnv):
    """The vector env of `Being0Forage`."""

    options_type = ForageOptions


class Being0Forage(Being0World):
    """being.0 with a lamp that jumps repeatedly, and motors that are repeatedly rewired.

    ## Description

    The body, light and energy model are those of `Being0World-v2`. The lamp appears 2.5 m from the
    creature, in any direction, at reset and then every 800 to 1400 steps, so the creature
    must keep moving.

    ## Action

    Two commands, each within ±1. They reach the motors through one of eight wirings: swapped or
    not, and each reversed or not. It is sampled at reset and again every 1200 to 2200 steps, when
    it may by chance stay the same. So no command has a fixed effect.

    ## Observation

    As in `Being0World-v2`. Slots 10 and 11 show the commands, not their effect, and nothing shows
    the wiring. `info` holds `charge`, and the lamp's `bearing` (rad) and `distance` (m).

    ## Reward

    1000 × the net charge per second. The task is ranked by the final charge.

    ## Start and end

    The creature starts half charged, and dies at zero charge. The time limit is 5000 steps.

    ## Arguments

    Those of `Being0World-v2`, with `rewire` and `lamp_jumps` true by default.

    ## Differences from the paper

    This task is ours. The paper has nothing like it.
    """

    options_type = ForageOptions
    vector_env_type = ForageVectorEnv


FORAGE = replace(
    STEEP_LIGHT,
    id="Being0Forage-v0",
    summary="being.0 must keep finding a lamp that jumps, with motors that keep being rewired.",
    paper="",
    entry_point=f"{__name__}:Being0Forage",
    vector_entry_point=f"{__name__}:ForageVectorEnv",
    time_limit=5000,
    rankings=(Ranking("final_charge", (0.15, 0.92), beside=("survived",), group="open"),),
    trainer_defaults={
        # creaturegym sweep Being0Forage-v0 --agent mlp --seeds 1 --out DIR
        #   --grid action_repeat=2,4,10
        "ppo": {
            "steps": 6_000_000,
            "envs": 32,
            "action_repeat": 4,
            "gamma": 0.98,
            "gae_lambda": 0.9,
        },
        # One episode's return depends mostly on its random wirings. From:
        # creaturegym sweep Being0Forage-v0 --agent linear --seeds 1 --grid episodes=1,8 --out DIR
        "cma-es": {"episodes": 8},
    },
)
