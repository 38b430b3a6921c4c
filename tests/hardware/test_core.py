"""The firmware's C core: its arithmetic, its memory use and its integrity checks."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from boards import FULL_SIZE_SETTINGS, PolledBoard
from command_line import run_command
from support import require_program

from creaturegym import make_agent
from creaturegym.hardware import Board, BoardAgent, BoardError
from creaturegym.hardware.parity import check_parity
from creaturegym.hardware.project import CORE_DIRECTORY
from creaturegym.hardware.virtual.library import COMPILER_FLAGS, load_core
from creaturegym.hardware.weights import download_agent, pack_weights

FMA_FLAGS = ("-march=native", "-ffp-contract=fast", "-DB0_ALLOW_CONTRACTION")


@pytest.mark.slow
def test_self_test_detects_fused_multiply_add(kalman_weights):
    macros = subprocess.run(
        ["cc", "-march=native", "-dM", "-E", "-"], input=b"", capture_output=True
    )
    if not re.search(rb"__FMA__|__ARM_FEATURE_FMA", macros.stdout):
        pytest.skip("this processor has no fused multiply-add")
    with pytest.raises(BoardError, match="failed its self-test"):
        BoardAgent(PolledBoard(kalman_weights, core=load_core(FMA_FLAGS)))
    # Without -ffp-contract=off, as under ESP-IDF's defaults, a pragma still forbids fusing.
    BoardAgent(
        PolledBoard(
            kalman_weights, core=load_core([*FMA_FLAGS[:1], "-std=gnu17", "-ffp-contract=on"])
        )
    )


def test_check_parity_detects_modified_weights(virtual_board, monkeypatch):
    agent = BoardAgent(virtual_board)
    results = check_parity(agent, 200)
    assert results["ticks_that_differ"] == 0
    assert results["largest_state_deviation"] == 0
    assert results["learned_the_same"]

    def download_and_corrupt(board):
        host_agent = download_agent(board)
        virtual_board._heap[1].view(np.float32)[0] += 0.01
        return host_agent

    monkeypatch.setattr("creaturegym.hardware.parity.download_agent", download_and_corrupt)
    results = check_parity(agent, 200)
    assert results["ticks_that_differ"] == 200
    assert not results["learned_the_same"]
    assert 1e-4 < results["largest_state_deviation"] < 0.1


@pytest.mark.parametrize("offset", [0, 4, 8, 19, 20, 24, 27, 63, 64, 68, 72, 100_000, -1])
def test_corrupt_weights_are_rejected(kalman_weights, offset):
    corrupt_weights = bytearray(kalman_weights)
    corrupt_weights[offset] ^= 0x40
    with pytest.raises(BoardError, match="has no agent"):
        BoardAgent(PolledBoard(bytes(corrupt_weights))).reset(0)


@pytest.mark.slow
@pytest.mark.usefixtures("kalman_weights")
def test_core_is_freestanding_c99_and_fits_170_kib(world, tmp_path):
    warning_flags = (
        "-Wall",
        "-Wextra",
        "-Wconversion",
        "-Wdouble-promotion",
        "-Wvla",
        "-pedantic",
        "-Werror",
    )
    sources = f"-I{CORE_DIRECTORY / 'include'}", *CORE_DIRECTORY.glob("*.c")
    build = [
        "cc",
        *COMPILER_FLAGS,
        *warning_flags,
        "-fstack-usage",
        "-fno-stack-protector",
        "-fno-pic",
        "-c",
        *sources,
    ]
    subprocess.run(build, cwd=tmp_path, check=True)
    objects = list(tmp_path.glob("*.o"))
    symbols = subprocess.check_output([require_program("nm"), "-P", *objects], text=True)
    undefined_symbols = set(re.findall(r"^_?(\w+) U", symbols, re.MULTILINE))
    assert {name for name in undefined_symbols if not name.startswith("b0_")} <= {
        "memset",
        "memcpy",
        "memmove",
    }
    assert not re.findall(r"^\w+ [bBCdD] ", symbols, re.MULTILINE)  # no static data

    # Nothing recurses, so no call chain is deeper than every file's largest two frames together.
    frame_sizes = [
        sorted(int(line.split()[-2]) for line in path.read_text().splitlines())
        for path in tmp_path.glob("*.su")
    ]
    stack_bytes = sum(sum(sizes[-2:]) for sizes in frame_sizes)
    for spec, settings in FULL_SIZE_SETTINGS.items():
        virtual_board = PolledBoard(pack_weights(make_agent(spec, world, **settings)))
        heap_bytes = Board(virtual_board).info.allocated_bytes
        print(f"{spec}: {heap_bytes:,} bytes, and at most {stack_bytes:,} of stack")
        assert heap_bytes == sum(len(block) for block in virtual_board._heap)
        assert heap_bytes + stack_bytes <= 170 * 1024


def test_c_header_matches_packed_weights(world, tmp_path):
    run_command(f"board header --agent best --out {tmp_path}/creature.h")
    program = '#include <stdio.h>\n#include "creature.h"\n'
    program += "int main(void) { return !fwrite(b0_creature, sizeof b0_creature, 1, stdout); }"
    Path(tmp_path, "main.c").write_text(program)
    subprocess.run([require_program("cc"), "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == pack_weights(make_agent("best", world))
