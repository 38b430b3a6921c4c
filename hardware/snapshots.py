"""Serializes a virtual board's simulation state, so that the host can render or inspect it."""

import numpy as np

from creaturegym.core.arrays import Array
from creaturegym.envs.being0.dynamics import LANES, STATE_DTYPE
from creaturegym.hardware.errors import BoardError

# One lane of each per-lane field of the env's state.
SNAPSHOT_DTYPE = np.dtype(
    [
        (name, STATE_DTYPE[name].base)
        for name in STATE_DTYPE.names or ()
        if STATE_DTYPE[name].shape == (LANES,)
    ]
)


def take_snapshot(state: Array) -> bytes:
    """Serialize the first env of `state`, an array of `STATE_DTYPE` blocks."""
    values = tuple(state[name][0, 0] for name in SNAPSHOT_DTYPE.names or ())
    return np.array(values, SNAPSHOT_DTYPE).tobytes()


def restore_snapshot(snapshot: bytes, state: Array) -> None:
    """Overwrite the first env of `state` with the result of `take_snapshot`."""
    if len(snapshot) != SNAPSHOT_DTYPE.itemsize:
        raise BoardError(
            f"the virtual board's snapshot has {len(snapshot)} bytes, expected "
            f"{SNAPSHOT_DTYPE.itemsize}: restart the board with this release of creaturegym"
        )
    (values,) = np.frombuffer(snapshot, SNAPSHOT_DTYPE)
    for name in SNAPSHOT_DTYPE.names or ():
        state[name][0, 0] = values[name]
