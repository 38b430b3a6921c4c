"""The worm's `ppo` plugin: its settings, its curriculum and the adapter for its circuits."""

from dataclasses import dataclass
from typing import Annotated

from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.worm.ncap import Ncap
from creaturegym.agents.worm.nmap import Nmap
from creaturegym.core.settings import within
from creaturegym.envs.worm.env import CROSSING
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.trainers.ppo import Phase, PpoPlugin

# The number of islands in each phase, and the fraction of training at which the phase ends.
CURRICULUM = ((0, 0.3), (1, 0.6), (2, 0.8), (4, 1.0))


@dataclass(frozen=True)
class CircuitSettings:
    action_noise: Annotated[float, within(1e-3, 10)] = 0.3
    """For `ncap` and `nmap`, the standard deviation of the noise on each torque."""
    transition_bonus: Annotated[float, within(0, 1e3)] = 1.0
    """For `nmap`, the bonus for crossing a shore, in multiples of a full-speed step's reward."""
    mismatch_penalty: Annotated[float, within(0, 1e3)] = 0.4
    """For `nmap`, the penalty for a step with the other substrate's period, in the same unit."""
    bistability: Annotated[float, within(0, 1e3)] = 0.02
    """For `nmap`, the weight of the loss that pulls each context value toward -1 or 1."""


def build_island_curriculum(spec: EnvSpec) -> list[Phase]:
    """Return the phases for a crossing task, which end at the `islands` that `spec` asks for."""
    if spec.entry_point != CROSSING.entry_point:  # another entry point may not accept `islands`
        return []
    max_islands = get_worker_env(spec).get_wrapper_attr("options").islands
    return [Phase({"islands": min(islands, max_islands)}, end) for islands, end in CURRICULUM]


PLUGIN = PpoPlugin(
    adapters=dict.fromkeys((Ncap, Nmap), "creaturegym.trainers.worm.circuits:CircuitAdapter"),
    settings_type=CircuitSettings,
    curriculum=build_island_curriculum,
)
