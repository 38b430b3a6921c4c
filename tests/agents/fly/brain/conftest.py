import os
from pathlib import Path

import pytest

from creaturegym.agents.fly.brain import download, read_connectome, reader


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    """Hide the user's cached brain from every test, and make downloads fail."""
    monkeypatch.setattr(reader, "WIRING_CACHE_DIRECTORY", tmp_path / "cache" / "wiring")
    monkeypatch.setattr(download, "DATA_DIRECTORY", tmp_path / "cache" / "flywire")
    monkeypatch.setenv(download.SOURCE_VARIABLE, "nowhere:")


@pytest.fixture
def extract_directory():
    """Return the directory of FlyWire's real escape circuit, which is third-party data."""
    directory = os.environ.get("CREATUREGYM_FLYWIRE_EXTRACT")
    if not directory:
        pytest.skip("CREATUREGYM_FLYWIRE_EXTRACT is not set")
    return Path(directory)


@pytest.fixture
def extract(extract_directory):
    return read_connectome(extract_directory)
