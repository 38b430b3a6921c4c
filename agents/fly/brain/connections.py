"""Reads the Parquet file of connections, and joins it to the neurons by id."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from creaturegym.agents.fly.brain.annotations import ROUNDING_HINT
from creaturegym.agents.fly.brain.connectome import (
    Int64Array,
    Wiring,
    build_wiring,
    validate_integers,
)
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError

ID_COLUMNS = ("Presynaptic_ID", "Postsynaptic_ID")
INDEX_COLUMNS = ("Presynaptic_Index", "Postsynaptic_Index")
SYNAPSE_COLUMN = "Excitatory x Connectivity"
BATCH_SIZE = 2**20
NO_INDEX = -1


def read_connections(path: Path, ids: Int64Array) -> tuple[Array, Wiring]:
    """Return `(order, wiring)`, where the rows of `wiring` are the neurons `ids[order]`.

    The id columns identify the neurons and the index columns order them, so the result depends on
    the order of neither `ids` nor the file's rows. Without id columns, an index refers to `ids`.
    """
    from pyarrow import parquet

    with parquet.ParquetFile(path, pre_buffer=False) as file:
        names = set(file.schema_arrow.names)
        has_ids = not names.isdisjoint(ID_COLUMNS)
        for name in (*(ID_COLUMNS if has_ids else INDEX_COLUMNS), SYNAPSE_COLUMN):
            if name not in names:
                raise InputError(f"the column {name!r} is missing")
        order = np.arange(len(ids), dtype=np.int32)
        if has_ids:
            endpoints = [_find_rows(file, name, ids) for name in ID_COLUMNS]
        else:
            endpoints = [_read_column(file, name) for name in INDEX_COLUMNS]
        if has_ids and names.issuperset(INDEX_COLUMNS):
            order = _order_by_index(file, endpoints, ids)
            new_rows = np.argsort(order).astype(np.int32)
            endpoints = [new_rows[rows] for rows in endpoints]
        wiring = build_wiring(
            len(ids), endpoints[0], endpoints[1], _read_column(file, SYNAPSE_COLUMN)
        )
    del endpoints  # 120 MB for the whole brain
    return order, _sort_targets(wiring, ids[order])


def _iterate_batches(file: Any, name: str, dtype: str) -> Iterator[Array]:
    """Yield one column in batches, which bounds the memory. A cast that may lose digits fails."""
    for batch in file.iter_batches(BATCH_SIZE, columns=[name]):
        try:
            values = batch[name].cast(dtype)
        except ValueError as error:
            raise InputError(
                f"{name} must hold integers, got {batch[name].type}: {error}"
            ) from None
        yield validate_integers(np.asarray(values), name)


def _read_column(file: Any, name: str) -> Array:
    return np.concatenate([np.zeros(0, np.int32), *_iterate_batches(file, name, "int32")])


def _find_rows(file: Any, name: str, ids: Int64Array) -> Array:
    """Return the index in `ids` of each value of the id column `name`."""
    import pyarrow
    from pyarrow import compute

    batches = [np.zeros(0, np.int32)]
    for values in _iterate_batches(file, name, "int64"):
        rows = np.asarray(compute.index_in(values, pyarrow.array(ids)).fill_null(NO_INDEX))
        if rows.min(initial=0) == NO_INDEX:
            raise InputError(
                f"{name} {values[rows.argmin()]} is not in the CSV file of neurons: was its row "
                f"deleted, or its id rounded? {ROUNDING_HINT}"
            )
        batches.append(rows)
    return np.concatenate(batches)


def _order_by_index(file: Any, endpoints: list[Array], ids: Int64Array) -> Array:
    """Return the permutation of `ids` that the index columns give."""
    indices = np.full(len(ids), NO_INDEX, np.int32)
    for name, rows in zip(INDEX_COLUMNS, endpoints, strict=True):
        column = _read_column(file, name)
        previous = indices.copy()
        indices[rows] = column
        np.copyto(indices, previous, where=previous != NO_INDEX)
        mismatches = np.flatnonzero(indices[rows] != column)
        if mismatches.size:
            row = rows[mismatches[0]]
            raise InputError(
                f"neuron {ids[row]} has both the index {indices[row]} and, in {name}, "
                f"{column[mismatches[0]]}: drop either the index columns or the id columns"
            )
    is_unconnected = indices == NO_INDEX
    unused_indices = np.setdiff1d(np.arange(len(ids)), indices)
    indices[is_unconnected] = unused_indices[: is_unconnected.sum()]
    return np.lexsort((ids, indices)).astype(np.int32)


def _sort_targets(wiring: Wiring, ids: Int64Array) -> Wiring:
    """Sort each neuron's connections by target in place, and reject a repeated pair."""
    is_out_of_order = np.r_[False, wiring.targets[1:] <= wiring.targets[:-1], False]
    is_out_of_order[wiring.starts.clip(max=len(is_out_of_order) - 1)] = False
    sources = wiring.starts.searchsorted(np.flatnonzero(is_out_of_order), side="right") - 1
    for source in np.unique(sources).tolist():
        start, stop = wiring.starts[source : source + 2]
        targets = wiring.targets[start:stop]
        order = targets.argsort()
        targets[:] = targets[order]
        wiring.synapses[start:stop] = wiring.synapses[start:stop][order]
        repeated = targets[1:][targets[1:] == targets[:-1]]
        if repeated.size:
            raise InputError(
                f"the connection from {ids[source]} to {ids[repeated[0]]} has several rows, "
                "expected one: drop duplicated rows, or sum the synapses of each pair"
            )
    return wiring
