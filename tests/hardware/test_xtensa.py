"""The core as Xtensa FPU code, under QEMU. That is an emulated LX6-class core, not the chip."""

import os
import re
import select
import struct
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from boards import (
    FULL_SIZE_SETTINGS,
    assert_episode_parity,
    assert_replay_matches_online_learning,
    make_fixed_agent,
)
from support import require_program, run_process

from creaturegym.agents.being0.learner import Learner
from creaturegym.hardware import BoardAgent
from creaturegym.hardware.project import CORE_DIRECTORY
from creaturegym.hardware.weights import pack_weights

C_DIRECTORY = Path(__file__).parent / "c"
pytestmark = pytest.mark.slow


def build_firmware(directory, optimization_flag):
    clang, llc, assembler = (require_program(f"{tool}-22") for tool in ("clang", "llc", "llvm-mc"))
    flags = (
        "--target=xtensa-esp-elf",
        "-std=c99",
        optimization_flag,
        "-ffreestanding",
        "-ffp-contract=off",
    )
    listings = [C_DIRECTORY / "xtensa_start.s"]
    # In three steps: clang's driver refuses this CPU, and its assembler misaligns literals.
    for source in (*CORE_DIRECTORY.glob("*.c"), C_DIRECTORY / "xtensa.c"):
        listings.append(directory / f"{source.stem}.s")
        run_process(
            clang,
            *flags,
            f"-I{CORE_DIRECTORY / 'include'}",
            "-S",
            "-emit-llvm",
            source,
            "-o",
            directory / "unit.ll",
        )
        # QEMU's core lacks the chip's high integer multiply, which the random generator would use.
        run_process(
            llc, "-mcpu=esp32", "-mattr=-mul32high", directory / "unit.ll", "-o", listings[-1]
        )
    for listing in listings:
        options = "-triple=xtensa", "-mcpu=esp32", "-filetype=obj"
        run_process(assembler, *options, listing, "-o", directory / f"{listing.stem}.o")
    assert "mul.s" in (directory / "kalman.s").read_text()  # the FPU, not software floats
    linker = require_program("xtensa-lx106-elf-ld"), "--no-relax", "-z", "noexecstack"
    run_process(
        *linker,
        "-T",
        C_DIRECTORY / "xtensa.ld",
        *sorted(directory.glob("*.o")),
        "-o",
        directory / "core.elf",
    )
    return directory / "core.elf"


class PipeTransport:
    def __init__(self, process):
        self.write = process.stdin.write
        self.close = process.kill
        self._output = process.stdout

    def read(self):
        ready, _, _ = select.select([self._output], [], [], 1)
        return os.read(self._output.fileno(), 4096) if ready else b""


@pytest.fixture(scope="module")
def counter_plugin(tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin") / "instruction_counter.so"
    major = int(
        re.search(r"\d+", run_process(require_program("qemu-xtensa"), "--version").stdout)[0]
    )
    version = f"-DPLUGIN_VERSION={1 if major < 9 else 2}"
    run_process(
        require_program("cc"),
        "-O2",
        "-shared",
        "-fPIC",
        version,
        C_DIRECTORY / "instruction_counter.c",
        "-o",
        plugin,
    )
    return plugin


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    return build_firmware(
        tmp_path_factory.mktemp("xtensa"), "-O2"
    )  # as the project's CMakeLists.txt says


@pytest.mark.parametrize(("spec", "settings"), FULL_SIZE_SETTINGS.items())
def test_xtensa_episode_and_replay_are_bit_exact(
    firmware, counter_plugin, tmp_path, spec, settings
):
    env = gym.make("Being0World-v2", rewire=True)
    host_agent = make_fixed_agent(env, spec, **settings)
    weights = pack_weights(host_agent)
    command = [
        require_program("qemu-xtensa"),
        "-cpu",
        "de233_fpu",
        "-plugin",
        counter_plugin,
        firmware,
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        (tmp_path / "counts").open("w") as log,
        subprocess.Popen(command, 0, **pipes, stderr=log, cwd=tmp_path) as qemu,
    ):
        qemu.stdin.write(struct.pack("<I", len(weights)) + weights)
        board_agent = BoardAgent(PipeTransport(qemu), timeout=120)
        assert_episode_parity(env, host_agent, board_agent, seed=0)
        if isinstance(host_agent, Learner):
            assert_replay_matches_online_learning(host_agent, board_agent.board)
    instruction_count = np.median(np.loadtxt(tmp_path / "counts"))  # nearly all requests are TICK
    print(f"{spec}: {instruction_count:,.0f} instructions from a step's request to its reply")
    assert 0 < instruction_count < 1_000_000  # the chip has 24 million cycles per step
