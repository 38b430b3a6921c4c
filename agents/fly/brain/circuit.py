"""A summary of the fly's escape circuit, which needs no download.

It has FlyWire's numbers of cells. Its numbers of direct synapses, from each type of the eyes' cells
to each descending neuron, are from an extract that omits pairs with fewer than five synapses. So
they are lower than FlyWire's: 293 against 458 from the left LPLC2 cells to DNp01. Which cells make
them is our choice, and there is no inhibition or feedback.
"""

from functools import cache

import numpy as np

from creaturegym.agents.fly.brain.connectome import Connectome

SIDES = ("left", "right")
EYE_TYPES = ("LC4", "LPLC2")
DESCENDING_TYPES = ("DNp01", "DNp02", "DNp04", "DNp11")
# By side and eye type: the number of cells, then for each descending neuron of that side,
# (synapses onto it, presynaptic cells). From the extract of FlyWire v783
# (Dorkenwald et al., 2024) in the PyPI package flywire-coding-cortex 0.1.1.
COUNTS = {
    ("left", "LC4"): (54, ((329, 40), (499, 44), (1063, 54), (544, 35))),
    ("left", "LPLC2"): (108, ((293, 37), (0, 0), (498, 63), (0, 0))),
    ("right", "LC4"): (50, ((426, 49), (463, 46), (786, 49), (316, 28))),
    ("right", "LPLC2"): (102, ((517, 62), (0, 0), (491, 56), (0, 0))),
}


@cache
def giant_fibre_circuit() -> Connectome:
    """Build the circuit: both eyes' LC4 and LPLC2 cells, and four descending neurons a side.

    Returns:
        A connectome of 322 neurons. Its ids count from 1, and are not FlyWire's.
    """
    labels = [(side, name) for side in SIDES for name in DESCENDING_TYPES]
    connections = []
    for (side, eye_type), (num_cells, outputs) in COUNTS.items():
        for name, (num_synapses, num_sources) in zip(DESCENDING_TYPES, outputs, strict=True):
            target = labels.index((side, name))
            # Spread the sources evenly over the cells, and the synapses evenly over the sources.
            for index in range(num_sources):
                source = len(labels) + index * num_cells // num_sources
                connections.append((source, target, (num_synapses + index) // num_sources))
        labels += [(side, eye_type)] * num_cells
    sources, targets, counts = np.transpose(connections)
    sides, types = zip(*labels, strict=True)
    ids = np.arange(len(labels)) + 1
    return Connectome.from_connections(ids, sources, targets, counts, types, sides)
