"""Reading a connectome's three files, and the cache of its wiring."""

import csv
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from creaturegym.agents.fly.brain import read_connectome, reader, run_trials
from creaturegym.agents.fly.brain.reader import (
    ANNOTATIONS_FILE,
    CONNECTIONS_FILE,
    FILE_NAMES,
    NEURONS_FILE,
)
from creaturegym.core.errors import InputError

A, B, C = (720575940660219265 + offset for offset in range(3))  # all one number, as floats
COLUMNS = {
    "Presynaptic_Index": [2, 0, 2],
    "Postsynaptic_Index": [0, 1, 1],
    "Excitatory x Connectivity": [-5, 7, -9],
}


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "three"
    directory.mkdir()
    (directory / NEURONS_FILE).write_text(f",Completed\n{B},True\n{C},True\n{A},True\n")
    (directory / ANNOTATIONS_FILE).write_text(
        "side\troot_id\themibrain_type\tcell_type\n"
        f"left\t{A}\tLC4\t\nright\t{B}\told\tDNp01\nleft\t5\t\tabsent\n"
    )
    parquet.write_table(pa.table(COLUMNS), directory / CONNECTIONS_FILE)
    return directory


def reread_connectome(directory):
    reader._read_directory.cache_clear()
    return read_connectome(directory)


def list_connections(connectome):
    starts, targets, synapses = connectome.wiring
    sources = np.repeat(connectome.ids, np.diff(starts))
    return sorted(np.c_[sources, connectome.ids[targets], synapses].tolist())


def test_ids_are_exact_and_labels_join_by_id(directory):
    connectome = read_connectome(directory)
    assert connectome.ids.tolist() == [B, C, A]
    assert connectome.cell_types.tolist() == ["DNp01", "", "LC4"]
    assert connectome.sides.tolist() == ["right", "", "left"]
    assert list_connections(connectome) == [[A, B, -5], [A, C, -9], [B, C, 7]]


def test_extract_matches_its_id_columns(extract, extract_directory):
    names = "Presynaptic_ID", "Postsynaptic_ID", "Excitatory x Connectivity"
    table = parquet.read_table(extract_directory / CONNECTIONS_FILE).select(names)
    assert list_connections(extract) == sorted([*row.values()] for row in table.to_pylist())
    with (extract_directory / ANNOTATIONS_FILE).open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            assert int(row["root_id"]) in extract.select(row["cell_type"], row["side"])


def test_cache_is_mapped_and_pickle_is_small(directory, monkeypatch):
    expected = list_connections(read_connectome(directory))
    monkeypatch.delattr(reader, "read_connections")
    connectome = reread_connectome(directory)
    assert list_connections(connectome) == expected
    assert len(pickle.dumps(connectome)) < 600
    assert pickle.loads(pickle.dumps(connectome)) is connectome


def test_changed_file_is_reread(directory):
    read_connectome(directory)
    parquet.write_table(pa.table(COLUMNS).slice(1, 1), directory / CONNECTIONS_FILE)
    assert list_connections(read_connectome(directory)) == [[B, C, 7]]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:40],
        lambda content: content[:-4],
        lambda content: content[:-16] + b"\x7f" * 4 + content[-12:],  # a target far out of range
        lambda content: content[:4] + bytes([content[4] ^ 1]) + content[5:],  # the neurons' order
        lambda content: bytes(len(content)),
    ],
)
def test_corrupt_wiring_cache_is_rebuilt(directory, corrupt):
    expected = list_connections(read_connectome(directory))
    (cache_path,) = reader.WIRING_CACHE_DIRECTORY.iterdir()
    content = cache_path.read_bytes()
    cache_path.unlink()
    cache_path.write_bytes(corrupt(content))
    assert cache_path.read_bytes() != content
    assert list_connections(reread_connectome(directory)) == expected
    assert cache_path.read_bytes() == content


def test_unwritable_cache_is_skipped(directory, monkeypatch):
    monkeypatch.setattr(reader, "WIRING_CACHE_DIRECTORY", directory / NEURONS_FILE / "under a file")
    assert len(list_connections(read_connectome(directory))) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (NEURONS_FILE, None, f"has no {NEURONS_FILE}: expected a directory with"),
        (NEURONS_FILE, ",Completed\n7.205759e17,True\n", "7.205759e17"),
        (NEURONS_FILE, ",Completed\n1,True\n2,True\n1,True\n", "neuron 1 is listed twice"),
        (NEURONS_FILE, ",Completed\n1,True\n,True\n3,True\n", "must hold integers.*''"),
        (ANNOTATIONS_FILE, "root_id\tcell_type\n1\tLC4\n", "the column 'side' is missing"),
        (ANNOTATIONS_FILE, "root_id\tcell_type\tside\n7.2e17\tLC4\tleft\n", "7.2e17"),
        (CONNECTIONS_FILE, "not parquet", "[Pp]arquet"),
        (
            CONNECTIONS_FILE,
            {"Presynaptic_Index": [0]},
            "the column 'Postsynaptic_Index' is missing",
        ),
        (CONNECTIONS_FILE, COLUMNS | {"Presynaptic_Index": [0, 3, 1]}, "from 0 to 2, got 3"),
        (CONNECTIONS_FILE, COLUMNS | {"Presynaptic_Index": [0, None, 1]}, "none missing"),
    ],
)
def test_invalid_file_raises_one_line(directory, name, content, message):
    (directory / name).unlink()
    if isinstance(content, dict):
        parquet.write_table(pa.table(content), directory / name)
    elif content:
        (directory / name).write_text(content)
    with pytest.raises(InputError, match=message) as error:
        read_connectome(directory)
    assert name in str(error.value)
    assert "\n" not in str(error.value)
    assert not list(reader.WIRING_CACHE_DIRECTORY.glob("*"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(FILE_NAMES), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_fuzzed_file_raises_or_simulates(directory, name, fraction, junk, truncate):
    corrupt_directory = shutil.copytree(
        directory, directory.with_name("damaged"), dirs_exist_ok=True
    )
    content = (directory / name).read_bytes()
    offset = int(fraction * len(content))
    (corrupt_directory / name).write_bytes(
        content[:offset] + junk + (b"" if truncate else content[offset + len(junk) :])
    )
    try:
        connectome = reread_connectome(corrupt_directory)
    except InputError as error:
        assert str(error).isprintable()  # noqa: PT017
    else:
        spikes = run_trials(connectome, [(connectome.ids, 5000)], seconds=0.005, trials=1)
        assert spikes.rates().all()
