"""Exports the firmware's sources, which are shipped inside the package."""

from contextlib import ExitStack, suppress
from pathlib import Path

from creaturegym.core.errors import InputError
from creaturegym.core.files import atomic_create, flush_to_disk

FIRMWARE_DIRECTORY = Path(__file__).parent / "firmware"
CORE_DIRECTORY = FIRMWARE_DIRECTORY / "components" / "being0"


def write_project(directory: Path, overwrite: bool = False) -> None:
    """Copy the ESP-IDF project. After an error, no new file or directory remains.

    Args:
        directory: The output directory, which must be new or empty unless `overwrite` is true.
        overwrite: Whether to replace the project's files in it. Other files are kept.
    """
    if not overwrite and directory.exists() and any(directory.iterdir()):
        raise InputError(f"{directory} is not empty: choose another directory, or pass --overwrite")
    sources = sorted(path for path in FIRMWARE_DIRECTORY.rglob("*") if path.is_file())
    targets = [directory / source.relative_to(FIRMWARE_DIRECTORY) for source in sources]
    new_directories = {path for target in targets for path in target.parents if not path.exists()}
    try:
        # All files are staged before the first rename. Concurrent calls rename in the same order,
        # so only the call that reserves the first file continues.
        with ExitStack() as stack:
            for source, target in zip(sources, targets, strict=True):
                temporary_path = stack.enter_context(atomic_create(target, overwrite))
                # Not `copyfile`, whose errors name the source, or `copy`, which keeps its mode.
                temporary_path.write_bytes(source.read_bytes())
                flush_to_disk(temporary_path)
    except BaseException:
        for directory in sorted(new_directories, reverse=True):
            with suppress(OSError):  # it is not empty, or was never created
                directory.rmdir()
        raise
