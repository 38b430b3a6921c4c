"""Shiu et al.'s model in Brian2, written from its equations, as a reference for speed and tests."""

import tempfile
from typing import Any

import brian2
import numpy as np
from brian2 import ms, mV

from creaturegym.agents.fly.brain.connectome import Connectome, Int64Array

EQUATIONS = """
dv/dt = (-52 * mV - v + g) / (20 * ms) : volt (unless refractory)
dg/dt = -g / (5 * ms) : volt (unless refractory)
refractory_period : second (constant)
"""


def build_network(
    connectome: Connectome,
    input_group: Any,
    driven_indices: Int64Array,
    silenced_indices: Int64Array,
) -> tuple[Any, Any]:
    """Build the Brian2 network, and return it with its spike monitor.

    Args:
        connectome: The neurons and their connections.
        input_group: A Brian2 group, whose source `i` drives the neuron `driven_indices[i]`.
        driven_indices: Shape (num_inputs,). These neurons have no refractory period.
        silenced_indices: The neurons whose outgoing weights are zero.
    """
    neurons = brian2.NeuronGroup(
        len(connectome),
        EQUATIONS,
        method="exact",
        threshold="v > -45 * mV",
        reset="v = -52 * mV; g = 0 * mV",
        refractory="refractory_period",
    )
    neurons.v = -52 * mV
    neurons.refractory_period = (
        np.where(np.isin(range(len(connectome)), driven_indices), 0, 2.2) * ms
    )
    row_offsets, targets, synapse_counts = connectome.wiring
    sources = np.repeat(np.arange(len(connectome), dtype=np.int32), np.diff(row_offsets))
    synapses = brian2.Synapses(neurons, neurons, "w : volt", on_pre="g_post += w", delay=1.8 * ms)
    synapses.connect(i=sources, j=targets)
    synapses.w = np.where(np.isin(sources, silenced_indices), 0, synapse_counts) * 0.275 * mV
    input_synapses = brian2.Synapses(input_group, neurons, on_pre="v_post += 68.75 * mV")
    input_synapses.connect(i=np.arange(len(driven_indices)), j=driven_indices)
    monitor = brian2.SpikeMonitor(neurons)
    return brian2.Network(neurons, synapses, input_group, input_synapses, monitor), monitor


def time_standalone_run(
    connectome: Connectome, driven_indices: Int64Array, rate: float, duration: float
) -> float:
    """Simulate Poisson input in Brian2's C++ standalone mode.

    Args:
        connectome: The neurons and their connections.
        driven_indices: The neurons that receive the input.
        rate: The input rate, in Hz.
        duration: The simulated time, in seconds.

    Returns:
        Brian2's measurement of the wall time, in seconds. It excludes compilation, and the loading
        and saving of the synapses.
    """
    brian2.set_device("cpp_standalone", build_on_run=False)
    try:
        input_group = brian2.PoissonGroup(len(driven_indices), rate * brian2.Hz)
        network, _ = build_network(connectome, input_group, driven_indices, driven_indices[:0])
        network.run(duration * brian2.second, namespace={})
        with tempfile.TemporaryDirectory() as directory:
            brian2.device.build(directory, with_output=False)
        return float(brian2.device._last_run_time)
    finally:
        brian2.device.reinit()
        brian2.set_device("runtime")
