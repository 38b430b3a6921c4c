"""Reads the neurons' cell types and sides from FlyWire's tab-separated annotation file."""

from pathlib import Path
from typing import Any

import numpy as np

from creaturegym.agents.fly.brain.connectome import Int64Array, normalize_label
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError

REQUIRED_COLUMNS = ("root_id", "cell_type", "side")
COLUMNS = (*REQUIRED_COLUMNS, "hemibrain_type")
MAX_EXACT_FLOAT = 2**53
ROUNDING_HINT = "A spreadsheet keeps only 15 digits of a number, so import the ids as text"


def read_labels(path: Path, ids: Int64Array) -> tuple[Array, Array]:
    """Return the cell type and the side of each of `ids`, or "" where the file has none."""
    import pyarrow
    from pyarrow import compute

    table = _read_columns(path)
    root_ids = parse_ids(table["root_id"], "root_id")
    cell_types = compute.coalesce(table["cell_type"], table["hemibrain_type"], "")
    sides = compute.utf8_lower(table["side"].fill_null(""))
    _validate_repeated_ids(root_ids, cell_types, sides)
    _validate_root_ids(root_ids, ids)
    rows = compute.index_in(ids, pyarrow.array(root_ids))
    return cell_types.take(rows).fill_null("").to_numpy(), sides.take(rows).fill_null("").to_numpy()


def parse_ids(cells: Any, column_name: str) -> Int64Array:
    """Convert a pyarrow column of text to ids, without passing through floats."""
    try:
        ids: Int64Array = cells.fill_null("").cast("int64").to_numpy()
    except ValueError as error:
        raise InputError(f"{column_name} must hold integers: {error}. {ROUNDING_HINT}") from None
    return ids


def _read_columns(path: Path) -> Any:
    """Return a pyarrow table of `COLUMNS`, stripped, with no blank rows. A blank cell is null."""
    import pyarrow
    from pyarrow import compute, csv

    tab_separated = csv.ParseOptions(delimiter="\t")
    with csv.open_csv(path, parse_options=tab_separated) as reader:
        names = [normalize_label(name) for name in reader.schema.names]
    for name in COLUMNS:
        if name in REQUIRED_COLUMNS and name not in names:
            raise InputError(f"the column {name!r} is missing from the first, tab-separated line")
        if names.count(name) > 1:
            raise InputError(f"the column {name!r} appears {names.count(name)} times")
    table = csv.read_csv(
        path,
        csv.ReadOptions(column_names=names, skip_rows_after_names=1),
        tab_separated,
        csv.ConvertOptions(
            column_types=dict.fromkeys(COLUMNS, "string"),
            include_columns=COLUMNS,
            include_missing_columns=True,
            strings_can_be_null=True,
        ),
    )
    columns = {}
    for name in COLUMNS:
        cells = compute.utf8_trim_whitespace(table[name])
        columns[name] = compute.if_else(compute.equal(cells, ""), None, cells)
    return pyarrow.table(columns).filter(compute.coalesce(*columns.values()).is_valid())


def _validate_repeated_ids(root_ids: Int64Array, cell_types: Any, sides: Any) -> None:
    """Reject an id whose rows disagree."""
    _, first_rows, inverse = np.unique(root_ids, return_index=True, return_inverse=True)
    first_row_by_row = first_rows[inverse]
    for row in np.flatnonzero(first_row_by_row != np.arange(len(root_ids))):
        for labels in cell_types, sides:
            expected = labels[first_row_by_row[row]].as_py()
            actual = labels[row].as_py()
            if normalize_label(actual) != normalize_label(expected):
                raise InputError(
                    f"root_id {root_ids[row]} is labelled both {expected!r} and {actual!r}"
                )


def _validate_root_ids(root_ids: Int64Array, neuron_ids: Int64Array) -> None:
    """Reject ids that would leave neurons unlabelled. The published file has extra ids too."""
    unmatched_ids = root_ids[~np.isin(root_ids, neuron_ids)].tolist()
    if not unmatched_ids:
        return
    if all(map(_is_rounded, unmatched_ids)) and not np.isin(neuron_ids, root_ids).all():
        raise InputError(f"root_id {unmatched_ids[0]} was rounded. {ROUNDING_HINT}")
    if len(unmatched_ids) == len(root_ids):
        raise InputError(f"no root_id, such as {unmatched_ids[0]}, is the id of a listed neuron")


def _is_rounded(root_id: int) -> bool:
    """Return whether `root_id` looks like a float64, printed exactly or with trailing zeros."""
    return root_id > MAX_EXACT_FLOAT and (root_id % 100 == 0 or float(root_id) == root_id)
