"""`board flash`, with the real esptool and a mock ROM loader."""

import csv
import struct
from contextlib import closing

import pytest
from boards import MockRomLoader, PolledBoard
from command_line import run_command

from creaturegym import make_agent
from creaturegym.hardware import Board
from creaturegym.hardware.project import FIRMWARE_DIRECTORY
from creaturegym.hardware.weights import pack_weights

WEIGHTS_OFFSET = 0x1A0000


def build_partition_table(excluded_name=None):
    """Encode the project's partitions in ESP-IDF's binary format."""
    entries = b""
    for row in csv.reader((FIRMWARE_DIRECTORY / "partitions.csv").read_text().splitlines()[1:]):
        name, partition_type, _, offset, size = map(str.strip, row)
        if name != excluded_name:
            fields = (
                {"app": 0, "data": 1, "0x40": 0x40}[partition_type],
                0,
                int(offset, 0),
                int(size, 0),
            )
            entries += struct.pack("<2sBBII16sI", b"\xaa\x50", *fields, name.encode(), 0)
    return entries


def build_app_image(description):
    """Return an app image's headers and ESP-IDF descriptor, followed by `description`."""
    return bytes(32) + struct.pack("<I252x", 0xABCD5432) + description + b"\0"


def run_flash(loader, arguments, fails=False):
    return run_command(f"board flash --port {loader.port} --agent {arguments}", fails)


@pytest.mark.usefixtures("kalman_weights")
@pytest.mark.parametrize("firmware", [b"", build_app_image(b"BE3K kalman homing mlp")])
def test_flash_writes_only_bootable_weights_partition(world, firmware):
    with closing(MockRomLoader(build_partition_table(), firmware=firmware)) as loader:
        before = bytes(loader.flash)
        run_flash(loader, "best")
    weights = pack_weights(make_agent("best", world))
    end = WEIGHTS_OFFSET + 0x60000
    assert loader.flash[WEIGHTS_OFFSET:].startswith(weights)
    assert loader.flash[:WEIGHTS_OFFSET] == before[:WEIGHTS_OFFSET]
    assert loader.flash[end:] == before[end:]
    assert Board(PolledBoard(bytes(loader.flash[WEIGHTS_OFFSET:end]))).info.has_agent


@pytest.mark.parametrize(
    ("loader_options", "arguments", "message"),
    [
        ({"table": build_partition_table(), "chip_id": 5}, "best", "ESP32-C3"),
        (
            {"table": build_partition_table(excluded_name="weights")},
            "best",
            "no `weights` partition",
        ),
        ({"table": b""}, "best", "no `weights` partition"),
        (
            {"table": build_partition_table().replace(b"\0\0\6\0", b"\0\0\1\0")},
            "kalman",
            "partition has 65,536",
        ),
        (
            {"table": build_partition_table(), "firmware": build_app_image(b"BE3K kalman cfc")},
            "mlp",
            "only kalman, cfc, so",
        ),
        (
            {"table": build_partition_table(), "firmware": build_app_image(b"\xff\xfe")},
            "mlp",
            "firmware is too old",
        ),
        (
            {"table": build_partition_table(), "firmware": build_app_image(b"BE0K mlp")},
            "mlp",
            "firmware is too old",
        ),
    ],
)
def test_flash_rejects_incompatible_board_before_writing(loader_options, arguments, message):
    with closing(MockRomLoader(**loader_options)) as loader:
        before = bytes(loader.flash)
        result = run_flash(loader, arguments, fails=True)
    assert message in result.message
    assert loader.flash == before


def test_flash_reports_failed_verification():
    with closing(MockRomLoader(build_partition_table(), stuck_byte=WEIGHTS_OFFSET + 1)) as loader:
        assert "MD5" in run_flash(loader, "best", fails=True).message
