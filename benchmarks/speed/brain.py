"""Speed comparisons for the spiking brain, on a synthetic brain of FlyWire's size.

Run as a module, it prints the time and memory that loading such a brain takes.
"""

import tempfile
from functools import cache, partial
from pathlib import Path

import gymnasium as gym

from creaturegym.agents.factory import make_agent
from creaturegym.agents.fly.brain import Connectome, giant_fibre_circuit, run_trials
from creaturegym.agents.fly.brain.agent import WALKER_PATH, GiantFibre
from creaturegym.agents.fly.brain.circuit import EYE_TYPES
from creaturegym.agents.fly.brain.connectome import Int64Array
from creaturegym.agents.fly.brain.neurons import DT
from creaturegym.agents.fly.brain.sugar import SUGAR_NEURONS
from creaturegym.benchmarks.speed.survey import measure_command
from creaturegym.benchmarks.speed.synthetic_brain import build_synthetic_brain, write_connectome
from creaturegym.benchmarks.speed.timer import Comparison, Timing, Workload
from creaturegym.rollouts.runner import run_episode

ENV_ID = "FlyEscape-v0"
TRIAL_SECONDS = 1.0
TRIAL_STEPS = round(TRIAL_SECONDS / DT)
SUGAR_EXPERIMENT = "sugar-like input"
EYE_EXPERIMENT = "both eyes at 150 Hz"


@cache
def _get_connectome() -> Connectome:
    return build_synthetic_brain(giant_fibre_circuit())


class _SyntheticBrainAgent(GiantFibre):
    """The giant fibre agent, with its circuit embedded in the synthetic brain."""

    def _load(self) -> Connectome:
        return _get_connectome()


def _get_stimulus(experiment: str) -> tuple[Int64Array | tuple[int, ...], float]:
    """Return the ids of the stimulated neurons, and their Poisson rate in Hz."""
    if experiment == SUGAR_EXPERIMENT:
        return SUGAR_NEURONS, 200
    return _get_connectome().select(EYE_TYPES), 150


def make_trial_workload(experiment: str) -> Workload:
    """Build a workload that runs one trial of `experiment` on one thread."""
    stimuli = [_get_stimulus(experiment)]

    def run_steps() -> int:
        run_trials(_get_connectome(), stimuli, seconds=TRIAL_SECONDS, trials=1, workers=1)
        return TRIAL_STEPS

    return run_steps


def make_brian2_workload(experiment: str) -> Workload:
    """Time one trial in Brian2, and reuse that timing in every round, since start-up is slow."""
    from creaturegym.benchmarks.speed.brian2_model import time_standalone_run

    neuron_ids, rate = _get_stimulus(experiment)
    connectome = _get_connectome()
    seconds = time_standalone_run(connectome, connectome.rows(neuron_ids), rate, TRIAL_SECONDS)
    return lambda: Timing(TRIAL_STEPS, seconds)


def make_escape_workload(agent_source: Path | type) -> Workload:
    """Build a workload that runs one episode of the escape task."""
    env = gym.make(ENV_ID)
    agent = make_agent(agent_source, env)
    return lambda: len(run_episode(env, agent, seed=0)["reward"])


def measure_loading_costs() -> list[dict[str, float]]:
    """Measure a process that creates the env and `flywire`, with a cold cache and a warm one."""
    code = (
        "import creaturegym, gymnasium as gym;"
        f"creaturegym.make_agent('flywire', gym.make('{ENV_ID}'), connectome='.')"
    )
    with tempfile.TemporaryDirectory() as directory:
        write_connectome(_get_connectome(), Path(directory))
        return [
            measure_command(["-c", code], directory, XDG_CACHE_HOME=directory) for _ in range(2)
        ]


COMPARISONS = [
    *(
        Comparison(
            f"brain, 0.1 ms steps, {experiment}",
            partial(make_trial_workload, experiment),
            "Brian2, C++ standalone",
            partial(make_brian2_workload, experiment),
            target_ratio,
            peer_modules=("brian2",),
        )
        for experiment, target_ratio in ((SUGAR_EXPERIMENT, 20), (EYE_EXPERIMENT, 6))
    ),
    Comparison(
        f"brain of that size in {ENV_ID}",
        partial(make_escape_workload, _SyntheticBrainAgent),
        "the automaton alone",
        partial(make_escape_workload, WALKER_PATH),
        target_ratio=0.667,
        required_modules=("flygym",),
        num_rounds=3,
    ),
]

if __name__ == "__main__":
    for ordinal, cost in zip(("first", "second"), measure_loading_costs(), strict=True):
        print(f"The {ordinal} time: {cost['seconds']:.1f} s, {cost['megabytes']:.0f} MB")
