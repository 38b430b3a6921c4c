"""Agents in which the threat reaches the legs only through spikes.

cues → Poisson input to each eye's cells → the connectome → each side's steering neurons
     → their smoothed rate → the cue that would give that rate → the shipped escape automaton
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np

from creaturegym.agents.base import BatchAgent, BatchShape
from creaturegym.agents.fly.automaton import Automaton
from creaturegym.agents.fly.brain import neurons
from creaturegym.agents.fly.brain.circuit import EYE_TYPES, SIDES, giant_fibre_circuit
from creaturegym.agents.fly.brain.connectome import Connectome, Int64Array, Wiring, normalize_label
from creaturegym.agents.fly.brain.download import download_flywire
from creaturegym.agents.fly.brain.neurons import LOG_LENGTH, ROW, STEP, BrainState, NeuronConfig
from creaturegym.agents.fly.brain.reader import read_connectome
from creaturegym.agents.fly.brain.trials import run_trials
from creaturegym.agents.lesion import LesionSettings
from creaturegym.agents.parametric import InitialSeed
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.agents.specs import SHIPPED_DIRECTORY
from creaturegym.core.arrays import BoolArray, Float32Array, Float64Array
from creaturegym.core.jit import nogil_kernel
from creaturegym.core.lesions import Selection, split_selection
from creaturegym.core.quantity import Quantity
from creaturegym.core.splitmix import RngStates, draw_state
from creaturegym.layouts import fly as layout

WALKER_PATH = SHIPPED_DIRECTORY / "FlyEscape-v0" / "best.npz"
# Not the giant fibre, DNp01: it also fires for a threat on the other side.
STEERING_TYPES = ("DNp02", "DNp04", "DNp11")
FULL_CUE_RATE = 100.0  # Hz, into each cell of an eye
SMOOTHING_SECONDS = 0.02
SMOOTHING_RATE = -math.expm1(-layout.DT / SMOOTHING_SECONDS)
# A fly that turns while the threat is distant has stopped turning when the threat commits, and is
# hit. So the walker receives only the part of a decoded cue above CUE_THRESHOLD.
CUE_THRESHOLD = 0.12
CUE_GAIN = 1.5
BRAIN_STEPS = round(layout.DT / neurons.DT)  # per env step
CALIBRATION_CUES = np.array([0, 0.06, 0.12, 0.2, 0.3, 0.45, 0.7, 1])
CALIBRATION_SECONDS = 2
NO_SIDE = -1


@lru_cache(maxsize=2)
def compute_calibration_curves(connectome: Connectome) -> Float64Array:
    """Measure each side's summed steering rate with each of `CALIBRATION_CUES` in both eyes.

    Decoding rates with these curves needs no tuning to a connectome's strength or asymmetry.

    Returns:
        Rates in Hz, shape (2, len(CALIBRATION_CUES)).
    """
    eye_ids = connectome.select(EYE_TYPES)
    steering_ids = [connectome.select(STEERING_TYPES, side) for side in SIDES]
    rates = []
    for cue in CALIBRATION_CUES:
        drive = [(eye_ids, FULL_CUE_RATE * cue)]
        spikes = run_trials(connectome, drive, seconds=CALIBRATION_SECONDS, trials=1, workers=1)
        rates.append([spikes.rates(ids).sum() for ids in steering_ids])
    # Inverting a curve requires it to increase strictly, so add a slope of 1 Hz per unit of cue.
    curves: Float64Array = np.maximum.accumulate(rates).T + CALIBRATION_CUES
    return curves


@nogil_kernel
def _step_brains(
    brain: tuple[Wiring, NeuronConfig, NeuronConfig, BrainState],
    is_lesioned: BoolArray,
    input_sides: Int64Array,
    steering_sides: Int64Array,
    rng_states: RngStates,
    input_rates: Float64Array,
    input_spikes: BoolArray,
    cues: Float32Array,
    log_starts: Int64Array,
    counts: Float64Array,
) -> None:
    """Simulate each agent's brain for one env step, and count each side's steering spikes.

    Args:
        brain: The wiring, the intact config, the lesioned config, and the state.
        is_lesioned: Which config each agent uses, shape (num_agents,).
        input_sides: Each driven neuron's side, shape (num_driven,).
        steering_sides: Each steering neuron's side, or `NO_SIDE`, shape (num_neurons,).
        rng_states: Shape (num_agents,).
        input_rates: A buffer of shape (num_driven,).
        input_spikes: A buffer of shape (BRAIN_STEPS, num_driven).
        cues: Shape (num_agents, 2), within 0 and 1.
        log_starts: Output: the log index of each agent's first new spike, shape (num_agents,).
        counts: Output, shape (num_agents, 2).
    """
    wiring, intact_config, lesioned_config, state = brain
    for agent_index in range(len(cues)):
        config = lesioned_config if is_lesioned[agent_index] else intact_config
        for index in range(len(input_rates)):
            input_rates[index] = FULL_CUE_RATE * cues[agent_index, input_sides[index]]
        neurons.sample_inputs(rng_states, agent_index, input_rates, input_spikes)
        log_starts[agent_index] = neurons.simulate_steps(
            wiring, config, state, agent_index, input_spikes
        )
        counts[agent_index, 0] = 0
        counts[agent_index, 1] = 0
        for entry in range(log_starts[agent_index], state.counters[agent_index, LOG_LENGTH]):
            row = state.spike_log[agent_index, entry, ROW]
            if steering_sides[row] != NO_SIDE and not config.is_silenced[row]:
                counts[agent_index, steering_sides[row]] += 1


def _split_selection(connectome: Connectome, texts: Iterable[str]) -> list[str]:
    """Split each text at its commas, unless it is one cell type, as FlyWire's "PS164,PS165" is."""
    cell_types = {normalize_label(label) for label in set(connectome.cell_types)}
    items = []
    for text in texts:
        name, _, side = text.partition("[")
        if normalize_label(name) in cell_types and "," not in side:
            items.append(text.strip())
        else:
            items.extend(split_selection(text))
    return [item for item in items if item]


def _resolve_neurons(connectome: Connectome, item: str) -> Int64Array:
    """Return the ids that `item` selects: an id, a cell type, or a type and side, "LC4[left]"."""
    if re.fullmatch(r"\d{1,18}", item):
        return np.array([int(item)])
    cell_type, _, side = item.removesuffix("]").partition("[")
    return connectome.select(cell_type.strip(), side.strip() or None)


@dataclass(frozen=True)
class BrainSettings(LesionSettings):
    """The settings of the `giant-fibre` agent."""

    shuffle: bool = False
    """The control: permute the connections' targets at random, keeping every neuron's degrees."""
    shuffle_seed: InitialSeed = 0
    """The seed of that permutation."""
    silence: Selection | int | tuple[int, ...] = ()  # type: ignore[assignment]
    """Neurons whose spikes reach nothing, the legs included: types or ids, as LC4,DNp02[left]."""


@dataclass(frozen=True)
class FlyWireSettings(BrainSettings):
    """The settings of the `flywire` agent."""

    connectome: Path | None = None
    """A directory with the three files of a connectome, to use instead of the download."""


class GiantFibre(BatchAgent):
    """A spiking summary of the fly's escape circuit, which steers the shipped automaton."""

    settings_type: ClassVar[type] = BrainSettings
    category = "trained"  # its automaton is trained
    meant_for: tuple[str, ...] = ("FlyEscape-v0",)  # the other tasks' cues do not signal a threat
    observation_parts = layout.CUED_OBSERVATION
    action_parts = layout.ACTION

    def last_spikes(self, lane: int = 0) -> tuple[Float64Array, Int64Array]:
        """Return the spikes of the last `act`.

        Args:
            lane: In a batch, the env's index.

        Returns:
            Their times in seconds since the reset, and their neurons' ids.
        """
        log = neurons.copy_spike_log(self._brain_state, lane, self._log_starts[lane])
        return log[:, STEP].astype(np.float64) * neurons.DT, self.connectome.ids[log[:, ROW]]

    def internal_state(self) -> dict[str, Quantity]:
        """Return each neuron's spike count in the last step, the steering rates and the grid."""
        spikes = np.zeros((self.batch_shape.num_agents, len(self.connectome)), np.float32)
        for agent_index, log_start in enumerate(self._log_starts.tolist()):
            log = neurons.copy_spike_log(self._brain_state, agent_index, log_start)
            np.add.at(spikes[agent_index], log[:, ROW], 1)
        grid = self._walker.internal_state()["grid"]
        return {
            "spikes": Quantity(
                self._unflatten_batch(spikes), "", ("neuron",), {"neuron": self.connectome.ids}
            ),
            "steering_rate": Quantity(
                self._unflatten_batch(self._rates), "Hz", ("side",), {"side": SIDES}
            ),
            "grid": grid._replace(values=self._unflatten_batch(grid.values)),
        }

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        brain = (
            self.connectome.wiring,
            self._intact_config,
            self._lesioned_config,
            self._brain_state,
        )
        cues = observations[:, layout.CUES].copy()
        counts = np.empty_like(self._rates)
        _step_brains(
            brain,
            self._is_lesioned,
            self._input_sides,
            self._steering_sides,
            self._input_rng_states,
            self._input_rates,
            self._input_spikes,
            cues,
            self._log_starts,
            counts,
        )
        self._rates += (counts / layout.DT - self._rates) * SMOOTHING_RATE
        walker_observations = observations.copy()
        for side, curve in enumerate(self._calibration_curves):
            decoded_cues = np.interp(self._rates[:, side], curve, CALIBRATION_CUES)
            walker_cues = (CUE_GAIN * (decoded_cues - CUE_THRESHOLD)).clip(0, 1)
            walker_observations[:, layout.CUES.start + side] = walker_cues
        self._walker.compute_actions(walker_observations, actions)

    def _load_connectome(self) -> Connectome:
        return giant_fibre_circuit()

    def setup_model(self) -> None:
        header, arrays = AGENT_FILE.read(WALKER_PATH)
        self._walker = Automaton(self.observation_space, self.action_space, **header["settings"])
        self._walker.restore(arrays)
        connectome = self._load_connectome()
        if self.settings.shuffle:
            connectome = connectome.shuffled(self.settings.shuffle_seed)
        self.connectome = connectome
        eye_ids = [connectome.select(EYE_TYPES, side) for side in SIDES]
        self._input_sides = np.repeat(range(len(SIDES)), [len(ids) for ids in eye_ids])
        self._steering_sides = np.full(len(connectome), NO_SIDE)
        for index, side in enumerate(SIDES):
            self._steering_sides[connectome.rows(connectome.select(STEERING_TYPES, side))] = index
        self._calibration_curves = compute_calibration_curves(connectome)
        self._intact_config = neurons.make_neuron_config(connectome, np.concatenate(eye_ids), [])
        self._lesioned_config = self._intact_config
        num_driven = len(self._intact_config.driven_rows)
        self._input_rates = np.zeros(num_driven)
        self._input_spikes = np.zeros((BRAIN_STEPS, num_driven), bool)

    def build_lesion_masks(self) -> dict[str, BoolArray]:
        items = _split_selection(self.connectome, map(str, np.atleast_1d(self.settings.silence)))
        is_silenced = np.zeros(len(self.connectome), np.bool_)
        for item in items:
            is_silenced[self.connectome.rows(_resolve_neurons(self.connectome, item))] = True
        self._lesioned_config = self._intact_config._replace(is_silenced=is_silenced)
        return {"neurons": is_silenced}

    def apply_lesion(self, agent_indices: list[int]) -> None:
        self._is_lesioned[agent_indices] = True

    def allocate_state(self, num_agents: int) -> None:
        self._walker = self._walker.with_batch_shape(BatchShape(num_agents))
        self._brain_state = neurons.allocate_state(self._intact_config, num_agents, BRAIN_STEPS)
        self._input_rng_states = np.zeros(num_agents, np.uint64)
        self._log_starts = np.zeros(num_agents, np.int64)
        self._rates = np.zeros((num_agents, len(SIDES)))  # smoothed steering rates, in Hz
        self._is_lesioned = np.zeros(num_agents, np.bool_)

    def reset_state(self, agent_indices: list[int]) -> None:
        seeds: list[int | None] = [None] * self.batch_shape.num_agents
        for agent_index in agent_indices:
            neurons.reset_state(self._brain_state, agent_index)
            self._input_rng_states[agent_index] = draw_state(self._get_rng(agent_index))
            seeds[agent_index] = int(draw_state(self._get_rng(agent_index)))
        self._rates[agent_indices] = 0
        self._log_starts[agent_indices] = 0
        self._is_lesioned[agent_indices] = False
        self._walker.reset(seeds, [seed is not None for seed in seeds])


class FlyWire(GiantFibre):
    """FlyWire's whole spiking brain steers the automaton. Downloads 136 MB; needs [brain]."""

    settings_type = FlyWireSettings
    meant_for = ()  # construction may start the download, so it is ranked only on request
    most_lanes = 16

    def _load_connectome(self) -> Connectome:
        return read_connectome(self.settings.connectome or download_flywire())
