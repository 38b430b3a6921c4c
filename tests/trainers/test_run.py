"""The checkpoints and tables of `Run`."""

import csv

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from creaturegym.trainers.run import Run

ROW_LISTS = st.lists(
    st.dictionaries(st.sampled_from(["a", "b", "c,\n"]), st.integers(0, 9), min_size=1), max_size=4
)


def test_checkpoint_preserves_numpy_scalar_types(tmp_path):
    Run(tmp_path, 0).checkpoint(rate=np.float32(0.1), done=np.int64(2), best={"at": np.bool_(True)})
    restored = dict(sorted(Run(tmp_path, 0).restored.items()))
    expected = {"best": {"at": True}, "done": np.int64(2), "rate": np.float32(0.1)}
    assert repr(restored) == repr(expected)


@given(saved_rows=ROW_LISTS, lost_rows=ROW_LISTS, resumed_rows=ROW_LISTS)
def test_log_keeps_columns_aligned_across_resume(
    tmp_path_factory, saved_rows, lost_rows, resumed_rows
):
    run_directory = tmp_path_factory.mktemp("run")
    run = Run(run_directory, 0)
    for row in saved_rows:
        run.log({name: np.int64(value) for name, value in row.items()})
    run.checkpoint()
    for row in lost_rows:
        run.log(row)

    resumed_rows = [*resumed_rows, {"a": 1}]  # so that the table is never empty
    run = Run(run_directory, 0)
    for row in resumed_rows:
        run.log(row)

    with (run_directory / "metrics.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    expected_rows = saved_rows + resumed_rows
    assert header == list(dict.fromkeys(name for row in expected_rows for name in row))
    assert rows == [[str(row.get(name, "")) for name in header] for row in expected_rows]
