"""Writes an agent to the board's weights partition, using esptool."""

import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from creaturegym.core.errors import InputError, format_unknown_name, require_extra
from creaturegym.hardware.errors import BoardError
from creaturegym.hardware.weights import read_kind_name

PARTITION_TABLE_OFFSET = 0x8000
PARTITION_TABLE_BYTES = 0xC00
WEIGHTS_PARTITION_TYPE = 0x40
APP_PARTITION_TYPE = 0
# esptool's reset modes, for entering the bootloader and for leaving it.
BEFORE_RESET_MODES = ("default-reset", "usb-reset", "no-reset")
AFTER_RESET_MODES = ("hard-reset", "watchdog-reset", "no-reset")

# An app image has 32 bytes of headers, ESP-IDF's app descriptor, and then `firmware_kinds`.
_DESCRIPTOR_OFFSET = 32
_DESCRIPTOR_MAGIC = struct.pack("<I", 0xABCD5432)
_KINDS_OFFSET = _DESCRIPTOR_OFFSET + 256
_KINDS_BYTES = 128
_KINDS_MAGIC = "BE3K"
_TABLE_ENTRY = struct.Struct("<2sBBII16sI")
_TABLE_ENTRY_MAGIC = b"\xaa\x50"
_FLASH_FIRMWARE_ADVICE = "build and flash the firmware from `creaturegym board project` first"


class Partition(NamedTuple):
    """A range of flash memory, in bytes."""

    offset: int
    size: int


def find_partition(table: bytes, name: str, partition_type: int) -> Partition:
    """Look up a partition in ESP-IDF's binary partition table, or raise `BoardError`."""
    for magic, entry_type, _, offset, size, entry_name, _ in _TABLE_ENTRY.iter_unpack(table):
        if magic != _TABLE_ENTRY_MAGIC:
            break
        if entry_name.rstrip(b"\0") == name.encode() and entry_type == partition_type:
            return Partition(offset, size)
    raise BoardError(f"the board has no `{name}` partition: {_FLASH_FIRMWARE_ADVICE}")


def _check_firmware_supports(image: bytes, kind_name: str) -> None:
    """Raise `BoardError` if the app `image` cannot run `kind_name`. A blank chip passes."""
    if not image.startswith(_DESCRIPTOR_MAGIC, _DESCRIPTOR_OFFSET):
        return
    description = image[_KINDS_OFFSET:].partition(b"\0")[0].decode(errors="replace")
    magic, *kind_names = description.split(" ")
    if magic == _KINDS_MAGIC and kind_name in kind_names:
        return
    reason = f"runs only {', '.join(kind_names)}" if magic == _KINDS_MAGIC else "is too old"
    raise BoardError(
        f"the board's firmware {reason}, so it cannot load this {kind_name}: "
        f"{_FLASH_FIRMWARE_ADVICE}"
    )


def _find_target_partition(weights: bytes, read_flash: Callable[[int, int], bytes]) -> Partition:
    """Return the weights partition, after checking that the board can store and run `weights`."""
    table = read_flash(PARTITION_TABLE_OFFSET, PARTITION_TABLE_BYTES)
    partition = find_partition(table, "weights", WEIGHTS_PARTITION_TYPE)
    if len(weights) > partition.size:
        raise BoardError(
            f"the weights take {len(weights):,} bytes, and their partition has "
            f"{partition.size:,}: train with fewer units"
        )
    app_partition = find_partition(table, "factory", APP_PARTITION_TYPE)
    image = read_flash(app_partition.offset, _KINDS_OFFSET + _KINDS_BYTES)
    _check_firmware_supports(image, read_kind_name(weights))
    return partition


def flash_weights(
    port: str,
    weights: bytes,
    before: str = BEFORE_RESET_MODES[0],
    after: str = AFTER_RESET_MODES[0],
) -> Partition:
    """Write and verify `weights`, and return their partition.

    Nothing is written unless the chip is an ESP32-S3 whose partition is large enough, and whose
    firmware supports the agent's kind.

    Args:
        port: A device such as /dev/ttyACM0, or a pyserial URL.
        weights: The result of `pack_weights`.
        before: One of `BEFORE_RESET_MODES`.
        after: One of `AFTER_RESET_MODES`.
    """
    if before not in BEFORE_RESET_MODES:
        raise InputError(format_unknown_name("reset", before, BEFORE_RESET_MODES))
    if after not in AFTER_RESET_MODES:
        raise InputError(format_unknown_name("reset", after, AFTER_RESET_MODES))
    require_extra("flash", "esptool")
    from esptool import FatalError, cmds
    from esptool.logger import log

    log.set_verbosity("silent")
    try:
        # With `chip` set, esptool rejects any other. At this size, the ROM loader needs no stub.
        with cmds.connect_esp(port, chip="esp32s3", before=before) as chip:
            cmds.attach_flash(chip)
            try:
                partition = _find_target_partition(weights, partial(cmds.read_flash, chip))
                cmds.write_flash(chip, [(partition.offset, weights)])
                cmds.verify_flash(chip, [(partition.offset, weights)])
            finally:
                cmds.reset_chip(chip, after)
    except FatalError as error:
        raise BoardError(f"cannot flash {port}: {error}") from error
    return partition
