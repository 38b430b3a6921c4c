"""Shiu et al.'s leaky integrate-and-fire neurons, with Brian2's order of events in a step.

With u the voltage above rest, du/dt = (g - u) / 20 ms and dg/dt = -g / 5 ms. So between inputs

    u = slow · exp(-t / 20 ms) - fast · exp(-t / 5 ms),    g = 3 · fast · exp(-t / 5 ms).

Each neuron keeps `slow` and `fast`, which only an input changes. A step therefore visits only the
neurons that a spike reaches, and those on a watch list: the refractory ones, and those that could
still reach the threshold with no more input.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from creaturegym.agents.fly.brain.connectome import Connectome, Int64Array, Wiring
from creaturegym.core.arrays import BoolArray, Float64Array
from creaturegym.core.jit import inline_kernel, nogil_kernel
from creaturegym.core.memory import require_memory
from creaturegym.core.splitmix import RngStates, draw_bits

DT = 1e-4  # s
MEMBRANE_STEPS = 200  # the membrane's time constant
SYNAPSE_STEPS = 50  # the synapse's time constant
DELAY_STEPS = 18
REFRACTORY_STEPS = 22
THRESHOLD = 7.0  # mV above rest
SYNAPSE_WEIGHT = 0.275  # mV added to g by each synapse
INPUT_WEIGHT = 68.75  # mV added to u by an input spike
G_PER_FAST = MEMBRANE_STEPS / SYNAPSE_STEPS - 1
PEAK_PER_G = 0.1575  # the maximum that g alone can add to u, rounded up
EPOCH_STEPS = 8192  # t restarts from zero at this interval, long before exp(t / 5 ms) overflows
MIN_MAGNITUDE = 1e-30  # mV; smaller modes are zeroed, since subnormal arithmetic is slow

# Indices into the last axis of `BrainState`'s arrays.
SLOW, FAST = range(2)
ROW, STEP = range(2)
CURRENT_STEP, WATCH_LENGTH, LOG_LENGTH, NUM_DELIVERED = range(4)


class NeuronConfig(NamedTuple):
    """Which neurons an experiment drives and silences. A row is a neuron's index."""

    driven_rows: Int64Array  # (num_driven,): the neurons that receive input spikes
    refractory_steps: Int64Array  # (num_neurons,): from a spike until input is accepted again
    is_silenced: BoolArray  # (num_neurons,): its spikes are not delivered


class BrainState(NamedTuple):
    """The state of a batch of brains."""

    modes: Float64Array  # (num_brains, num_neurons, 2): slow and fast, in mV
    is_watched: BoolArray  # (num_brains, num_neurons)
    watch_list: Int64Array  # (num_brains, num_neurons, 2): a row, and its last refractory step
    spike_log: Int64Array  # (num_brains, max_spikes, 2): a row, and the step of its spike
    counters: Int64Array  # (num_brains, 4)


def make_neuron_config(
    connectome: Connectome, driven_ids: ArrayLike, silenced_ids: ArrayLike
) -> NeuronConfig:
    """Build a config from neuron ids. As in Shiu et al., driven neurons are not refractory."""
    driven_rows = connectome.rows(driven_ids)
    refractory_steps = np.full(len(connectome), REFRACTORY_STEPS)
    refractory_steps[driven_rows] = 1
    is_silenced = np.zeros(len(connectome), bool)
    is_silenced[connectome.rows(silenced_ids)] = True
    return NeuronConfig(driven_rows, refractory_steps, is_silenced)


def allocate_state(config: NeuronConfig, num_brains: int, max_steps: int) -> BrainState:
    """Allocate brains at rest, for up to `max_steps` in each call of `simulate_steps`."""
    num_neurons = len(config.refractory_steps)
    max_spikes = int(((max_steps + DELAY_STEPS) // config.refractory_steps + 1).sum())
    bytes_per_brain = 33 * num_neurons + 16 * max_spikes  # of the arrays below
    require_memory(
        num_brains * bytes_per_brain,
        f"{num_brains:,} brains of {num_neurons:,} neurons",
        "use fewer envs or workers",
    )
    return BrainState(
        modes=np.zeros((num_brains, num_neurons, 2)),
        is_watched=np.zeros((num_brains, num_neurons), bool),
        watch_list=np.zeros((num_brains, num_neurons, 2), np.int64),
        spike_log=np.zeros((num_brains, max_spikes, 2), np.int64),
        counters=np.zeros((num_brains, 4), np.int64),
    )


def reset_state(state: BrainState, brain_index: int) -> None:
    """Return one brain to rest."""
    state.modes[brain_index] = 0
    state.is_watched[brain_index] = False
    state.counters[brain_index] = 0


def copy_spike_log(state: BrainState, brain_index: int, start: int) -> Int64Array:
    """Return one brain's log from index `start` on, shape (num_spikes, 2)."""
    return state.spike_log[brain_index, start : state.counters[brain_index, LOG_LENGTH]].copy()


@nogil_kernel
def sample_inputs(
    rng_states: RngStates, brain_index: int, rates: Float64Array, inputs: BoolArray
) -> None:
    """Fill `inputs` (num_steps, num_driven) with Poisson spikes at `rates` (num_driven,) Hz."""
    for step in range(len(inputs)):
        for index in range(len(rates)):
            draw = np.int64(draw_bits(rng_states, brain_index) >> np.uint64(11))
            inputs[step, index] = draw < rates[index] * (DT * 2.0**53)


@inline_kernel
def _can_reach_threshold(slow: float, fast: float) -> bool:
    """Return whether a neuron with these decayed modes (mV) can spike with no further input."""
    g = G_PER_FAST * fast
    return g > THRESHOLD and max(slow - fast, 0.0) + PEAK_PER_G * g > THRESHOLD


@inline_kernel
def _add_to_watch_list(
    row: int, is_watched: BoolArray, watch_list: Int64Array, counters: Int64Array
) -> None:
    if not is_watched[row]:
        is_watched[row] = True
        watch_list[counters[WATCH_LENGTH], ROW] = row
        watch_list[counters[WATCH_LENGTH], STEP] = -1  # not refractory
        counters[WATCH_LENGTH] += 1


@inline_kernel
def _rescale_modes(modes: Float64Array) -> None:
    """Apply one epoch's decay to `modes` (num_neurons, 2), so that t can restart from zero."""
    for mode, time_constant in (SLOW, MEMBRANE_STEPS), (FAST, SYNAPSE_STEPS):
        decay = math.exp(-EPOCH_STEPS / time_constant)
        for row in range(len(modes)):
            value = modes[row, mode] * decay
            modes[row, mode] = value if abs(value) > MIN_MAGNITUDE else 0.0


@inline_kernel
def _drop_delivered_spikes(log: Int64Array, counters: Int64Array) -> None:
    num_delivered = counters[NUM_DELIVERED]
    for entry in range(num_delivered, counters[LOG_LENGTH]):
        log[entry - num_delivered, ROW] = log[entry, ROW]
        log[entry - num_delivered, STEP] = log[entry, STEP]
    counters[LOG_LENGTH] -= num_delivered
    counters[NUM_DELIVERED] = 0


@nogil_kernel
def simulate_steps(
    wiring: Wiring, config: NeuronConfig, state: BrainState, brain_index: int, inputs: BoolArray
) -> int:
    """Advance one brain by a step of `DT` for each row of `inputs` (num_steps, num_driven).

    Returns:
        The index in the spike log of the first new spike.
    """
    modes = state.modes[brain_index]
    is_watched = state.is_watched[brain_index]
    watch_list = state.watch_list[brain_index]
    log = state.spike_log[brain_index]
    counters = state.counters[brain_index]
    _drop_delivered_spikes(log, counters)
    log_start = counters[LOG_LENGTH]
    for input_step in range(len(inputs)):
        step = counters[CURRENT_STEP]
        counters[CURRENT_STEP] += 1
        if step and step % EPOCH_STEPS == 0:
            _rescale_modes(modes)
        slow_decay = math.exp(-(step % EPOCH_STEPS) / MEMBRANE_STEPS)
        fast_decay = math.exp(-(step % EPOCH_STEPS) / SYNAPSE_STEPS)

        # Detect spikes, and compact the watch list.
        watch_length = 0
        for entry in range(counters[WATCH_LENGTH]):
            row = watch_list[entry, ROW]
            refractory_end = watch_list[entry, STEP]
            keep_watching = step < refractory_end
            if step == refractory_end:  # this late reset discards the refractory period's input
                modes[row, SLOW] = 0.0
                modes[row, FAST] = 0.0
            elif not keep_watching:
                slow = modes[row, SLOW] * slow_decay
                fast = modes[row, FAST] * fast_decay
                keep_watching = _can_reach_threshold(slow, fast)
                if slow - fast > THRESHOLD:
                    log[counters[LOG_LENGTH], ROW] = row
                    log[counters[LOG_LENGTH], STEP] = step
                    counters[LOG_LENGTH] += 1
                    keep_watching = True
                    refractory_end = step + config.refractory_steps[row]
            if keep_watching:
                watch_list[watch_length, ROW] = row
                watch_list[watch_length, STEP] = refractory_end
                watch_length += 1
            else:
                is_watched[row] = False
        counters[WATCH_LENGTH] = watch_length

        # Deliver the spikes whose synaptic delay has elapsed.
        slow_per_synapse = SYNAPSE_WEIGHT / G_PER_FAST / slow_decay
        fast_per_synapse = SYNAPSE_WEIGHT / G_PER_FAST / fast_decay
        min_slow = THRESHOLD / slow_decay  # with less, a neuron cannot spike
        for entry in range(counters[NUM_DELIVERED], counters[LOG_LENGTH]):
            if log[entry, STEP] > step - DELAY_STEPS:
                break
            counters[NUM_DELIVERED] += 1
            source = log[entry, ROW]
            if config.is_silenced[source]:
                continue
            for connection in range(wiring.starts[source], wiring.starts[source + 1]):
                row = wiring.targets[connection]
                synapses = wiring.synapses[connection]
                slow = modes[row, SLOW] + synapses * slow_per_synapse
                fast = modes[row, FAST] + synapses * fast_per_synapse
                modes[row, SLOW] = slow
                modes[row, FAST] = fast
                if slow > min_slow and _can_reach_threshold(slow * slow_decay, fast * fast_decay):
                    _add_to_watch_list(row, is_watched, watch_list, counters)

        # Apply the external input.
        for index in range(len(config.driven_rows)):
            if inputs[input_step, index]:
                row = config.driven_rows[index]
                modes[row, SLOW] += INPUT_WEIGHT / slow_decay
                _add_to_watch_list(row, is_watched, watch_list, counters)
    return int(log_start)
