"""Output files of the `board` commands, the virtual board's storage, and its cached library."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from threading import Barrier

import pytest
from command_line import run_command
from support import limit_file_size

from creaturegym.core.errors import InputError
from creaturegym.core.files import flush_to_disk, read_checksummed
from creaturegym.hardware import Board
from creaturegym.hardware.project import CORE_DIRECTORY, FIRMWARE_DIRECTORY, write_project
from creaturegym.hardware.protocol import Flag
from creaturegym.hardware.virtual import library
from creaturegym.hardware.virtual.board import STORAGE_BYTES, VirtualBoard, open_storage

USER_DATA = b"user data"
# Each command line, and the file that it writes.
OUTPUTS = [
    ("records --port mock --out life.csv", "life.csv"),
    ("records --port mock --out life.svg", "life.svg"),
    ("header --agent mlp --out creature.h", "creature.h"),
    ("project --out idf", "idf/main/creature.h"),
    ("virtual --agent linear --storage card", "card"),
]


@pytest.fixture(autouse=True)
def mock_board(virtual_board, monkeypatch, tmp_path):
    """Run in `tmp_path`, with every port connected to a board that holds 100 records."""
    Board(virtual_board).start_standalone_episode(Flag.RECORDING, 100)
    monkeypatch.setattr("creaturegym.hardware.board.SerialTransport", lambda _: virtual_board)
    monkeypatch.setattr("creaturegym.hardware.virtual.server.serve_forever", lambda *_: None)
    monkeypatch.chdir(tmp_path)


def read_files(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("arguments", "name"), OUTPUTS)
def test_existing_file_is_replaced_only_with_overwrite(tmp_path, arguments, name):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(USER_DATA)
    assert "--overwrite" in run_command(f"board {arguments}", fails=True).message
    assert read_files(tmp_path) == {path: USER_DATA}
    run_command(f"board {arguments} --overwrite")
    assert path.read_bytes() != USER_DATA


@pytest.mark.parametrize(("arguments", "name"), OUTPUTS)
def test_full_disk_reports_error_and_leaves_no_files(tmp_path, arguments, name):
    run_command(f"board {arguments}")  # fills the caches, which must not hit the limit
    output_directory = tmp_path / "full"
    output_directory.mkdir()
    with chdir(output_directory), limit_file_size(4096):
        message = run_command(f"board {arguments}", fails=True).message
    assert f"File too large: '{Path(name).parts[0]}" in message
    assert not list(output_directory.iterdir())


@pytest.mark.parametrize("name", ["agent.npz", "life", "life.jpg"])
def test_records_rejects_unknown_suffix_even_with_overwrite(name):
    Path(name).write_bytes(USER_DATA)
    message = run_command(f"board records --port mock --out {name} --overwrite", fails=True).message
    assert f"must end in .csv or .png or .svg or .pdf, got '{name}'" in message
    assert Path(name).read_bytes() == USER_DATA


@pytest.mark.parametrize("name", ["life.csv", "life.svg"])
def test_file_created_during_download_is_kept(monkeypatch, name):
    original_read = Board.read_region

    def create_file_and_read(*arguments):
        Path(name).write_bytes(USER_DATA)
        return original_read(*arguments)

    monkeypatch.setattr(Board, "read_region", create_file_and_read)
    message = run_command(f"board records --port mock --out {name}", fails=True).message
    assert "already exists" in message
    assert Path(name).read_bytes() == USER_DATA


def test_concurrent_project_exports_have_one_winner(monkeypatch, tmp_path):
    barrier = Barrier(2, timeout=30)
    directory = tmp_path / "idf"

    def synchronize_and_flush(path):
        barrier.wait()
        flush_to_disk(path)

    def list_sources(pattern):
        barrier.wait()  # both calls have found `directory` empty
        return FIRMWARE_DIRECTORY.rglob(pattern)

    class SynchronizedPath(Path):
        rglob = staticmethod(list_sources)

    monkeypatch.setattr(
        "creaturegym.hardware.project.FIRMWARE_DIRECTORY", SynchronizedPath(FIRMWARE_DIRECTORY)
    )
    monkeypatch.setattr("creaturegym.hardware.project.flush_to_disk", synchronize_and_flush)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(write_project, directory) for _ in range(2)]
    assert {type(future.exception()) for future in futures} == {type(None), InputError}
    assert read_files(directory) == read_files(FIRMWARE_DIRECTORY)


def test_foreign_file_of_storage_size_is_rejected():
    content = USER_DATA.ljust(STORAGE_BYTES, b"\0")
    Path("card").write_bytes(content)
    message = run_command("board virtual --agent linear --storage card", fails=True).message
    assert "not a virtual board's storage" in message
    assert Path("card").read_bytes() == content


def test_storage_is_locked_and_reopens_with_records_only(virtual_board):
    Path("card").write_bytes(virtual_board.storage.tobytes())
    with open_storage(Path("card")):
        message = run_command(
            "board virtual --agent linear --storage card --overwrite", fails=True
        ).message
    assert "another virtual board is using" in message
    with open_storage(Path("card")) as storage:
        assert Board(VirtualBoard(b"", storage)).get_status().records_written == 100


def test_corrupt_cached_library_is_rebuilt(virtual_board, monkeypatch, tmp_path):
    valid_path = Path(virtual_board.core._name)
    content = valid_path.read_bytes()

    def mock_compiler(arguments, **_):
        Path(arguments[-1]).write_bytes(read_checksummed(valid_path))

    monkeypatch.setattr("subprocess.run", mock_compiler)
    bit_flipped = bytearray(content)
    bit_flipped[len(content) // 2] ^= 1
    # Each case has its own directory, because `dlopen` reuses a library by path.
    for name, corrupt in {"truncated": content[:5000], "empty": b"", "flip": bit_flipped}.items():
        path = tmp_path / name / valid_path.name
        path.parent.mkdir()
        path.write_bytes(corrupt)
        monkeypatch.setattr(library, "CACHE_ROOT", path.parent)
        Board(VirtualBoard(b"", core=library.load_core())).run_self_test()
        assert path.read_bytes() == content
        assert list(path.parent.iterdir()) == [path]


def test_cmake_excludes_only_obsolete_sources():
    cmake_source = (CORE_DIRECTORY / "CMakeLists.txt").read_text()
    excluded_names = set(re.search(r"set\(obsolete_sources (.*)\)", cmake_source)[1].split())
    assert "ladder.c" in excluded_names
    assert excluded_names.isdisjoint(path.name for path in CORE_DIRECTORY.glob("*.c"))
