"""Downloads FlyWire's whole brain, whose licence keeps it out of the package."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import filelock

from creaturegym.agents.fly.brain.reader import ANNOTATIONS_FILE, CONNECTIONS_FILE, NEURONS_FILE
from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.files import CACHE_ROOT
from creaturegym.core.formatting import create_progress_bar

DATA_DIRECTORY = CACHE_ROOT / "flywire-783"
DEFAULT_SOURCE = "https://raw.githubusercontent.com"
SOURCE_VARIABLE = "CREATUREGYM_FLYWIRE_SOURCE"
LICENSE_NOTICE = (
    "The data is the FlyWire Consortium's (Dorkenwald et al., 2024; Schlegel et al., 2024), as "
    "prepared by Shiu et al. (2024). Its licence is CC BY-NC 4.0: non-commercial use, with credit."
)


class PublishedFile(NamedTuple):
    """A file to download, with its expected size and checksum."""

    name: str
    directory: str  # under the source
    size: int  # bytes
    sha256: str


_MODEL_COMMIT = "philshiu/Drosophila_brain_model/91bdd1e7dcf193f3e7ca5a8933497fcef63b7960"
_ANNOTATIONS_COMMIT = "flyconnectome/flywire_annotations/a83b2776d60d5764cef36b927f5f9679c16c47a2"
PUBLISHED_FILES = (
    PublishedFile(
        NEURONS_FILE,
        _MODEL_COMMIT,
        3_327_347,
        "bbb847a4cc2caaa7a16349722d220c087317b946d148d4d592d94d250617a311",
    ),
    PublishedFile(
        ANNOTATIONS_FILE,
        f"{_ANNOTATIONS_COMMIT}/supplemental_files",
        31_720_298,
        "b214970b55d2fbe0853bba536fdcb9e28730f4eb7ab06f600491df795da683cd",
    ),
    PublishedFile(
        CONNECTIONS_FILE,
        _MODEL_COMMIT,
        100_804_642,
        "efeb23fb99098e9c390f6869969b2a121a2ee92c833cfc45ecb2c1d8e1af0347",
    ),
)


def download_flywire() -> Path:
    """Download FlyWire v783 (136 MB), unless the cache already holds valid copies of its files.

    The source and the licence are shown first. `CREATUREGYM_FLYWIRE_SOURCE` can name a mirror.

    Returns:
        The directory, for `read_connectome`.
    """
    for module in "pooch", "pyarrow":
        require_extra("brain", module)
    source = os.environ.get(SOURCE_VARIABLE, DEFAULT_SOURCE).rstrip("/")
    DATA_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(DATA_DIRECTORY / ".lock"):  # workers wait for one download
        missing_files = [file for file in PUBLISHED_FILES if not _is_cached(file)]
        if missing_files:
            megabytes = sum(file.size for file in missing_files) / 1e6
            notice = (
                f"Downloading {megabytes:.0f} MB of FlyWire's brain from {source} to "
                f"{DATA_DIRECTORY}."
            )
            print(notice, LICENSE_NOTICE, sep="\n", file=sys.stderr)
        for file in missing_files:
            _download_file(f"{source}/{file.directory}/{file.name}", file)
    return DATA_DIRECTORY


def _is_cached(file: PublishedFile) -> bool:
    import pooch

    path = DATA_DIRECTORY / file.name
    return path.exists() and pooch.file_hash(path) == file.sha256


def _download_file(url: str, file: PublishedFile) -> None:
    """Download `file` atomically: pooch renames it only after it has verified the checksum."""
    import pooch
    from requests import exceptions

    with create_progress_bar(total=file.size, desc=file.name, unit="B", unit_scale=True) as bar:
        # Uncompressed, so that the bar's total is the file's size.
        downloader = pooch.HTTPDownloader(bar, 2**16, headers={"Accept-Encoding": "identity"})
        try:
            pooch.retrieve(url, file.sha256, file.name, DATA_DIRECTORY, downloader=downloader)
            return
        except exceptions.ConnectionError, exceptions.Timeout:
            cause = "there is no connection"
        except exceptions.ChunkedEncodingError:
            cause = "the transfer was truncated"
        except OSError as error:
            cause = str(error).partition(" for url")[0]
        except ValueError:
            cause = "it has the wrong checksum"
    raise InputError(
        f"cannot download {url}: {cause}. No partial file was kept, so try again, or put the three "
        "files in a directory and give the agent setting connectome=DIRECTORY"
    )
