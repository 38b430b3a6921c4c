"""A random connectome of FlyWire's size that embeds a real circuit, for benchmarks and tests."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from creaturegym.agents.fly.brain.circuit import EYE_TYPES, SIDES
from creaturegym.agents.fly.brain.connections import ID_COLUMNS, INDEX_COLUMNS, SYNAPSE_COLUMN
from creaturegym.agents.fly.brain.connectome import Connectome
from creaturegym.agents.fly.brain.reader import ANNOTATIONS_FILE, CONNECTIONS_FILE, NEURONS_FILE
from creaturegym.agents.fly.brain.sugar import MN9, SUGAR_NEURONS
from creaturegym.core.arrays import Array
from creaturegym.core.files import atomic_write, write_text

NUM_NEURONS = 138_639
NUM_CONNECTIONS = 15_091_983
NUM_CELL_TYPES = 8000
FIRST_ID = 720_575_941_000_000_001  # above FlyWire's ids, with as many digits
EXCITATORY_FRACTION = 0.6
MEAN_SYNAPSES = 3.6  # per connection
NUM_PADDING_COLUMNS = 25  # they make the annotation file as large as the real one


class _TargetPool(NamedTuple):
    """The neurons that one sensory population excites.

    Random wiring propagates little activity, so these pools set the spike count of an experiment.
    """

    num_neurons: int
    connections_per_source: int
    synapses_per_connection: int


SUGAR_POOL = _TargetPool(num_neurons=400, connections_per_source=200, synapses_per_connection=8)
EYE_POOL = _TargetPool(num_neurons=1000, connections_per_source=50, synapses_per_connection=7)


def build_synthetic_brain(
    circuit: Connectome, num_neurons: int = NUM_NEURONS, num_connections: int = NUM_CONNECTIONS
) -> Connectome:
    """Connect `circuit`, the sugar experiment's neurons and synthetic neurons at random.

    Args:
        circuit: Its neurons and connections are preserved. It must include the eyes' cell types.
        num_neurons: The total number of neurons.
        num_connections: The total number of connections.

    Returns:
        The connectome, which depends only on the arguments.
    """
    rng = np.random.default_rng(0)
    real_ids = np.r_[circuit.ids, SUGAR_NEURONS, MN9]
    ids = np.r_[real_ids, FIRST_ID + np.arange(num_neurons - len(real_ids))]
    sugar_indices = len(circuit) + np.arange(len(SUGAR_NEURONS))
    eye_indices = circuit.rows(circuit.select(EYE_TYPES))

    # Each block is (sources, targets, signed synapse counts).
    row_offsets, targets, synapses = circuit.wiring
    sources: Array = np.arange(len(circuit)).repeat(np.diff(row_offsets))
    blocks: list[tuple[Array, ...]] = [(sources, targets, synapses)]

    pool_start = len(real_ids) - 1  # MN9 is the first neuron of the sugar pool
    for sensory_indices, pool in (sugar_indices, SUGAR_POOL), (eye_indices, EYE_POOL):
        sources = np.repeat(sensory_indices, pool.connections_per_source)
        pool_targets = pool_start + rng.integers(pool.num_neurons, size=len(sources))
        blocks.append((sources, pool_targets, np.full(len(sources), pool.synapses_per_connection)))
        pool_start += pool.num_neurons

    num_remaining = num_connections - sum(len(block[0]) for block in blocks)
    degree_weights = rng.lognormal(size=num_neurons)
    out_degrees = rng.multinomial(num_remaining, degree_weights / degree_weights.sum())
    sources = np.repeat(np.arange(num_neurons), out_degrees)
    signs = np.where(rng.random(num_neurons) < EXCITATORY_FRACTION, 1, -1)
    signs[eye_indices] = 1
    signs[sugar_indices] = 1
    synapse_counts = rng.geometric(1 / MEAN_SYNAPSES, num_remaining)
    blocks.append(
        (sources, rng.integers(num_neurons, size=num_remaining), signs[sources] * synapse_counts)
    )

    num_added = num_neurons - len(circuit)
    added_types = [f"made-up {index}" for index in rng.integers(NUM_CELL_TYPES, size=num_added)]
    added_sides = rng.choice(SIDES, num_added).tolist()
    sources, targets, synapses = map(np.concatenate, zip(*blocks, strict=True))
    cell_types = [*circuit.cell_types, *added_types]
    sides = [*circuit.sides, *added_sides]
    return Connectome.from_connections(ids, sources, targets, synapses, cell_types, sides)


def write_connectome(connectome: Connectome, directory: Path) -> None:
    """Write `connectome` to `directory` as FlyWire's three files, for `read_connectome`."""
    neuron_lines = "".join(f"{neuron_id},True\n" for neuron_id in connectome.ids)
    write_text(directory / NEURONS_FILE, ",Completed\n" + neuron_lines)
    _write_annotations(connectome, directory / ANNOTATIONS_FILE)
    _write_connections(connectome, directory / CONNECTIONS_FILE)


def _write_annotations(connectome: Connectome, path: Path) -> None:
    """Write the cell types and sides, in a different order from the neuron file's."""
    padding = "".join(f"\tother {index:02}" for index in range(NUM_PADDING_COLUMNS))
    labels = list(zip(connectome.ids, connectome.cell_types, connectome.sides, strict=True))
    rows = [("root_id", "cell_type", "side"), *reversed(labels)]
    lines = (f"{neuron_id}\t{cell_type}\t{side}{padding}\n" for neuron_id, cell_type, side in rows)
    write_text(path, "".join(lines))


def _write_connections(connectome: Connectome, path: Path) -> None:
    """Write a Parquet table with one row for each connected pair of neurons."""
    import pyarrow
    from pyarrow import parquet

    ids = connectome.ids
    row_offsets, targets, synapses = connectome.wiring
    sources = np.repeat(np.arange(len(ids)), np.diff(row_offsets))
    pairs, pair_indices = np.unique(sources * len(ids) + targets, return_inverse=True)
    endpoints = np.divmod(pairs, len(ids))
    synapses = np.bincount(pair_indices, synapses).astype(np.int32)
    columns = {
        **dict(zip(ID_COLUMNS, (ids[indices] for indices in endpoints), strict=True)),
        **dict(zip(INDEX_COLUMNS, endpoints, strict=True)),
        SYNAPSE_COLUMN: synapses,
        "Connectivity": abs(synapses),
        "Excitatory": np.sign(synapses),
    }
    table = pyarrow.table({name: np.asarray(values, np.int64) for name, values in columns.items()})
    with atomic_write(path) as temporary_path:
        parquet.write_table(table, temporary_path)
