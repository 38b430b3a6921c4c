"""Helpers that several test files share."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from creaturegym.core.errors import MissingExtraError
from creaturegym.core.plugins import TASKS

SINGLE_CREATURE_ENV_IDS = [
    env_id for env_id in TASKS.list_names() if env_id != "Being0Glow-v0"
]  # of one creature
ROOT = Path(__file__).parents[1]
CLI_PATH = str(Path(sys.executable).with_name("creaturegym"))


def skip_or_fail(reason):
    """Skip for want of a system program, except in CI, which installs them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    return shutil.which(name) or skip_or_fail(f"{name} is not installed")


def require_uv():
    uv = Path(sys.executable).with_name("uv")
    return uv if uv.exists() else skip_or_fail("uv is not installed; `make test` installs it")


def require_renderer(env):
    try:
        env.unwrapped.draw()
    except MissingExtraError as error:
        skip_or_fail(str(error))


def run_process(*command, check=True, timeout=600, **options):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=timeout, **options
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def run_python(code, under=(), **options):
    return run_process(*under, sys.executable, "-c", code, **options)


def run_cli(*arguments, **options):
    return run_process(CLI_PATH, *arguments, **options)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@contextmanager
def limit_file_size(max_bytes):
    """Make writes past `max_bytes` fail, as on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
