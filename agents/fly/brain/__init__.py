"""A connectome, run as a spiking brain: the simulator, its data and the agents that use it."""

from creaturegym.agents.fly.brain.circuit import giant_fibre_circuit
from creaturegym.agents.fly.brain.connectome import Connectome
from creaturegym.agents.fly.brain.download import download_flywire
from creaturegym.agents.fly.brain.reader import read_connectome
from creaturegym.agents.fly.brain.trials import Spikes, replay, run_trials

__all__ = [
    "Connectome",
    "Spikes",
    "download_flywire",
    "giant_fibre_circuit",
    "read_connectome",
    "replay",
    "run_trials",
]
