"""The `Connectome`: neurons, their labels, and the synapses between them."""

import dataclasses
import difflib
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from creaturegym.core.arrays import Array, BoolArray
from creaturegym.core.errors import InputError, format_unknown_name

Int64Array = NDArray[np.int64]
MAX_SYNAPSES = 2**31 - 1


class Wiring(NamedTuple):
    """Connections in compressed sparse row form: row i has those in `starts[i]:starts[i + 1]`."""

    starts: NDArray[np.int32]
    targets: NDArray[np.int32]
    synapses: NDArray[np.int32]  # the count, negative for inhibition


def validate_integers(values: ArrayLike, name: str) -> Array:
    """Return `values` flattened. Floats raise `InputError`, since they round an 18-digit id."""
    array = np.ravel(values)
    if array.size and (array.dtype.kind not in "iu" or array.max() >= 2**63):
        raise InputError(f"{name} must be 64-bit integers with none missing, got {array.dtype}")
    return array


def normalize_label(label: object) -> str:
    """Return the form in which labels are compared: no case, outer whitespace or final period."""
    return unicodedata.normalize("NFKC", str(label)).strip().rstrip(".").casefold()


def validate_unique_ids(values: ArrayLike) -> Int64Array:
    """Return `values` as int64 ids. A repeated id raises `InputError`."""
    ids = validate_integers(values, "neuron ids").astype(np.int64)
    sorted_ids = np.sort(ids)
    repeated_ids = sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]]
    if repeated_ids.size:
        raise InputError(f"neuron {repeated_ids[0]} is listed twice")
    return ids


def build_wiring(
    num_neurons: int, sources: ArrayLike, targets: ArrayLike, synapses: ArrayLike
) -> Wiring:
    """Validate connections between rows, and sort them by source.

    `sources`, `targets` and `synapses` each have shape (num_connections,).
    """
    sources = _validate_range(sources, "presynaptic rows", 0, num_neurons - 1)
    targets = _validate_range(targets, "postsynaptic rows", 0, num_neurons - 1)
    synapses = _validate_range(synapses, "synapse counts", -MAX_SYNAPSES, MAX_SYNAPSES)
    if not len(sources) == len(targets) == len(synapses):
        raise InputError(
            "sources, targets and synapses must have equal lengths, "
            f"got {len(sources)}, {len(targets)} and {len(synapses)}"
        )
    starts = np.r_[0, np.bincount(sources, minlength=num_neurons).cumsum()].astype(np.int32)
    order = np.argsort(sources, kind="stable")
    return Wiring(starts, targets[order], synapses[order])


def _validate_range(values: ArrayLike, name: str, low: int, high: int) -> Array:
    """Return `values` as int32, or raise `InputError` if one is outside [low, high]."""
    array = validate_integers(values, name)
    invalid_values = array[(array < low) | (array > high)]
    if invalid_values.size:
        raise InputError(f"{name} must be from {low} to {high}, got {invalid_values[0]}")
    return array.astype(np.int32, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class Connectome:
    """An immutable wiring diagram. A deep copy is the same object.

    Make one with `read_connectome`, `giant_fibre_circuit` or `Connectome.from_connections`.
    """

    ids: Int64Array
    """Each neuron's id. Its index here is its row."""
    cell_types: Array
    """Each neuron's type, or an empty string."""
    sides: Array
    """Each neuron's side, such as "left", or an empty string."""
    wiring: Wiring
    """The connections, by row."""
    reduce_value: tuple[Callable[..., Connectome], tuple[Any, ...]] | None = None
    """A function and arguments that rebuild it, which are pickled instead of the arrays."""

    def __post_init__(self) -> None:
        if not 0 < len(self.ids) == len(self.cell_types) == len(self.sides):
            raise InputError(
                "ids, cell_types and sides must have the same nonzero length, "
                f"got {len(self.ids)}, {len(self.cell_types)} and {len(self.sides)}"
            )
        for array in self.ids, self.cell_types, self.sides, *self.wiring:
            array.setflags(write=False)

    @classmethod
    def from_connections(
        cls,
        ids: ArrayLike,
        sources: ArrayLike,
        targets: ArrayLike,
        synapses: ArrayLike,
        cell_types: ArrayLike | None = None,
        sides: ArrayLike | None = None,
    ) -> Connectome:
        """Build a connectome from arrays.

        Args:
            ids: A unique integer for each neuron, shape (num_neurons,).
            sources: Each presynaptic neuron's index in `ids`, shape (num_connections,).
            targets: Each postsynaptic neuron's index in `ids`, shape (num_connections,).
            synapses: Each connection's synapse count, negative for inhibition.
            cell_types: A name for each neuron, for `select`.
            sides: A side for each neuron, for `select`.

        Returns:
            The connectome, which shares no memory with the arguments.
        """
        neuron_ids = validate_unique_ids(ids)
        blank_labels = [""] * len(neuron_ids)
        return cls(
            neuron_ids,
            np.array(blank_labels if cell_types is None else cell_types, object),
            np.array(blank_labels if sides is None else sides, object),
            build_wiring(len(neuron_ids), sources, targets, synapses),
        )

    def select(self, cell_type: str | Iterable[str] = (), side: str | None = None) -> Int64Array:
        """Select neurons by label, ignoring case and surrounding whitespace.

        Args:
            cell_type: One type or several. With none, every type matches.
            side: Such as "left" or "right". With None, both.

        Returns:
            Their ids, in the order of `ids`.
        """
        names = [cell_type] if isinstance(cell_type, str) else list(cell_type)
        is_selected: BoolArray = np.full(len(self), not names)
        for name in names:
            is_selected |= _match_label(self.cell_types, self._type_keys, name, "cell type")
        if side is not None:
            is_selected &= _match_label(self.sides, self._side_keys, side, "side")
        if not is_selected.any():
            raise InputError(f"no {' or '.join(names)} neuron has the side {side!r}")
        return self.ids[is_selected]

    def rows(self, ids: ArrayLike) -> Int64Array:
        """Find neurons by id.

        Args:
            ids: Integers. An unknown id raises `InputError`.

        Returns:
            The index of each in `self.ids`.
        """
        query_ids = validate_integers(ids, "neuron ids").astype(np.int64)
        ranks = np.searchsorted(self.ids, query_ids, sorter=self._id_order)
        rows: Int64Array = self._id_order[np.minimum(ranks, len(self) - 1)]
        unknown_ids = query_ids[self.ids[rows] != query_ids]
        if unknown_ids.size:
            raise InputError(
                f"no neuron has the id {unknown_ids[0]}: ids change between FlyWire's releases, "
                "so look it up in this one, or pick neurons with select"
            )
        return rows

    def shuffled(self, seed: int = 0) -> Connectome:
        """Return a control connectome, in which the connections' targets are randomly permuted.

        Every neuron keeps its number of inputs, and its outputs' number, sizes and signs.

        Args:
            seed: The seed of the permutation.

        Returns:
            A new connectome with the same neurons.
        """
        return _shuffle_connectome(self, seed)

    @cached_property
    def _id_order(self) -> Int64Array:
        return np.argsort(self.ids)

    @cached_property
    def _type_keys(self) -> Array:
        return np.array([normalize_label(label) for label in self.cell_types], object)

    @cached_property
    def _side_keys(self) -> Array:
        return np.array([normalize_label(label) for label in self.sides], object)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Connectome: {len(self):,} neurons, {len(self.wiring.targets):,} connections>"

    def __deepcopy__(self, memo: object) -> Connectome:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduce_value or (
            Connectome,
            (self.ids, self.cell_types, self.sides, self.wiring),
        )


def _match_label(labels: Array, keys: Array, name: str, label_type: str) -> Array:
    """Return the mask of `keys`, the normalized `labels`, that equal `name`. One must match."""
    matches: Array = keys == normalize_label(name)
    if not matches.any():
        # The whole brain has thousands of types, too many to list.
        labels_by_key = {label.lower(): label for label in set(labels) - {""}}
        nearest_keys = difflib.get_close_matches(str(name).lower(), labels_by_key, n=8, cutoff=0)
        suggestions = [labels_by_key[key] for key in nearest_keys]
        raise InputError(format_unknown_name(label_type, str(name), suggestions))
    return matches


@lru_cache(maxsize=1)  # a worker unpickles the same one for each task
def _shuffle_connectome(original: Connectome, seed: int) -> Connectome:
    targets = np.random.default_rng(seed).permutation(original.wiring.targets)
    wiring = original.wiring._replace(targets=targets)
    return dataclasses.replace(
        original, wiring=wiring, reduce_value=(_shuffle_connectome, (original, seed))
    )
