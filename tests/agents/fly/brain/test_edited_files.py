"""A connectome's files after a user's edits give the same connectome, or an error."""

import os
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from creaturegym import make_agent
from creaturegym.agents.fly.brain import Connectome, giant_fibre_circuit, read_connectome
from creaturegym.agents.fly.brain.reader import ANNOTATIONS_FILE, CONNECTIONS_FILE, NEURONS_FILE
from creaturegym.benchmarks.speed.synthetic_brain import write_connectome
from creaturegym.core.errors import InputError

IDS = [720575940603989421, 720575940660219265, 720575940607845251, 720575940621754367]
NEW_ID = 720575940600000007
ORIGINAL = Connectome.from_connections(
    IDS,
    sources=[0, 0, 1, 2, 3],
    targets=[1, 3, 2, 0, 1],
    synapses=[5, 6, -7, 8, 9],
    cell_types=["LC4", "DNp01", "LC4", "LPLC2"],
    sides=["left", "left", "right", "right"],
)


@pytest.fixture
def directory(tmp_path):
    write_connectome(ORIGINAL, tmp_path / "brain")
    return tmp_path / "brain"


def edit_rows(path, edit):
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([header, *edit(rows)]) + "\n")


def edit_table(directory, edit):
    path = directory / CONNECTIONS_FILE
    parquet.write_table(edit(parquet.read_table(path)), path)


def replace_column(table, name, values):
    return table.drop_columns(name).append_column(name, pa.array(values))


def to_lists(connectome):
    arrays = connectome.ids, connectome.cell_types, connectome.sides, *connectome.wiring
    return [array.tolist() for array in arrays]


def list_connections(connectome):
    starts, targets, synapses = connectome.wiring
    sources = np.repeat(connectome.ids, np.diff(starts))
    return sorted(np.c_[sources, connectome.ids[targets], synapses].tolist())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.permutations(range(4)), st.permutations(range(4)), st.permutations(range(5)))
def test_row_order_does_not_change_any_array(directory, neuron_order, label_order, pair_order):
    read_connectome(directory)
    edit_rows(directory / NEURONS_FILE, lambda rows: [rows[index] for index in neuron_order])
    edit_rows(directory / ANNOTATIONS_FILE, lambda rows: [rows[index] for index in label_order])
    edit_table(directory, lambda table: table.take(pair_order))
    assert to_lists(read_connectome(directory)) == to_lists(ORIGINAL)


def test_sorted_extract_equals_original(extract, extract_directory, tmp_path):
    directory = shutil.copytree(
        extract_directory, tmp_path / "sorted", copy_function=shutil.copyfile
    )
    edit_rows(directory / NEURONS_FILE, sorted)
    assert to_lists(read_connectome(directory)) == to_lists(extract)


def test_inserted_neuron_is_unconnected(directory):
    edit_rows(directory / NEURONS_FILE, lambda rows: [f"{NEW_ID},True", *rows])
    connectome = read_connectome(directory)
    assert connectome.ids.tolist() == [*IDS, NEW_ID]
    assert list_connections(connectome) == list_connections(ORIGINAL)


def test_unconnected_neurons_keep_their_rows(tmp_path):
    circuit = giant_fibre_circuit()
    write_connectome(circuit, tmp_path)
    assert to_lists(read_connectome(tmp_path)) == to_lists(circuit)


def test_index_columns_are_optional(directory):
    edit_table(
        directory, lambda table: table.drop_columns(["Presynaptic_Index", "Postsynaptic_Index"])
    )
    edit_rows(directory / NEURONS_FILE, sorted)
    assert list_connections(read_connectome(directory)) == list_connections(ORIGINAL)


def test_labels_match_in_any_case_and_with_whitespace(directory):
    (directory / ANNOTATIONS_FILE).write_text(
        " Root_ID\tCell_Type \tSIDE\themibrain_type\n"
        f" {IDS[0]} \tlc4 \t Left\t\n"
        f"{IDS[1]}\t \tLEFT.\tDNp01\n"
        f"{IDS[2]}\t\N{NO-BREAK SPACE}LC4\tright \t\n"
        f"{IDS[2]}\tLc4\tRight\t\n"
        "\t\t\t\n",
        encoding="utf-8",
    )
    connectome = read_connectome(directory)
    assert connectome.select("LC4").tolist() == [IDS[0], IDS[2]]
    assert connectome.select([" lc4", "dnp01"], "left").tolist() == IDS[:2]


def test_silence_accepts_cell_type_with_comma(tmp_path):
    circuit = giant_fibre_circuit()
    cell_types = np.where(circuit.cell_types == "DNp01", "LC4,other", circuit.cell_types)
    write_connectome(Connectome(circuit.ids, cell_types, circuit.sides, circuit.wiring), tmp_path)
    env = gym.make("FlyEscape-v0")
    agent = make_agent("flywire", env, connectome=tmp_path, silence=["LC4,other[left]", "dnp02"])
    assert agent.lesion_masks["neurons"].sum() == 3


def replace_id(neuron_id, text):
    return lambda rows: [row.replace(str(neuron_id), text) for row in rows]


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        (NEURONS_FILE, lambda rows: rows[1:], f"Presynaptic_ID {IDS[0]} is not in the CSV"),
        (NEURONS_FILE, lambda rows: [*rows, rows[0]], f"{IDS[0]} is listed twice"),
        (NEURONS_FILE, replace_id(IDS[1], "720575940660219000"), f"{IDS[1]} is not in.*15 digits"),
        (NEURONS_FILE, replace_id(IDS[1], "7.20576E+17"), r"7.20576E\+17.*15 digits"),
        (ANNOTATIONS_FILE, replace_id(IDS[1], "720575940660219000"), "219000 was rounded"),
        (ANNOTATIONS_FILE, replace_id(IDS[1], f"{float(IDS[1]):.0f}"), "219264 was rounded"),
        (ANNOTATIONS_FILE, replace_id(IDS[1], "7.20576E+17"), r"'7.20576E\+17'.*15 digits"),
        (ANNOTATIONS_FILE, lambda rows: [row[9:] for row in rows], "no root_id, such as"),
        (ANNOTATIONS_FILE, lambda rows: [*rows, rows[0].replace("right", "left")], "labelled both"),
    ],
)
def test_ambiguous_text_file_raises(directory, name, edit, message):
    edit_rows(directory / name, edit)
    with pytest.raises(InputError, match=message):
        read_connectome(directory)


def test_missing_header_raises(directory):
    (directory / NEURONS_FILE).write_text("".join(f"{neuron_id},True\n" for neuron_id in IDS))
    with pytest.raises(InputError, match="first line must be a header"):
        read_connectome(directory)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.take([0, 1, 2, 3, 4, 1]), f"{IDS[0]} to {IDS[3]} has several rows"),
        (lambda table: table.drop_columns("Postsynaptic_ID"), "'Postsynaptic_ID' is missing"),
        (
            lambda table: replace_column(table, "Postsynaptic_Index", [3, 1, 2, 0, 1]),
            "has both the index",
        ),
        (
            lambda table: replace_column(
                table, "Presynaptic_ID", table["Presynaptic_ID"].to_numpy().astype(float)
            ),
            "Presynaptic_ID.*(integers|rounded)",
        ),
    ],
    ids=["duplicated row", "one id column", "edited index", "float ids"],
)
def test_ambiguous_parquet_file_raises(directory, edit, message):
    edit_table(directory, edit)
    with pytest.raises(InputError, match=message):
        read_connectome(directory)


def test_edit_that_preserves_size_and_mtime_is_read(directory):
    pickled = pickle.dumps(read_connectome(directory))
    stat = (directory / ANNOTATIONS_FILE).stat()
    edit_rows(
        directory / ANNOTATIONS_FILE, lambda rows: [row.replace("LC4", "LC6") for row in rows]
    )
    os.utime(directory / ANNOTATIONS_FILE, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read_connectome(directory).select("LC6").tolist() == [IDS[0], IDS[2]]
    with pytest.raises(InputError, match="changed after this connectome was read"):
        pickle.loads(pickled)
