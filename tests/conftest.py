import os
import signal
import uuid

import gymnasium as gym
import pytest
from hypothesis import settings

import creaturegym  # noqa: F401

# A shell's background job ignores Ctrl-C, and would pass that on to the runs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may download the fly's brain. This address opens no connection.
os.environ["CREATUREGYM_FLYWIRE_SOURCE"] = "nowhere:"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def world():
    with gym.make("Being0World-v2") as env:
        yield env


@pytest.fixture
def fly():
    with gym.make("FlyWalk-v0") as env:
        yield env


@pytest.fixture
def rings():
    with gym.make("WormCrossing-v0") as env:
        yield env


@pytest.fixture(autouse=True)
def minari_directory(tmp_path_factory, monkeypatch):
    """No test may see or change the user's own datasets."""
    directory = tmp_path_factory.getbasetemp() / f"minari-{uuid.uuid4().hex}"
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(directory))
