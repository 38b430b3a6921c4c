"""Runs a command in this process, which is far quicker than starting one."""

import io
import shlex
import sys
from contextlib import redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from creaturegym.cli import main


class CommandResult(NamedTuple):
    output: str
    message: str  # what it exited with


def run_command(line, fails=False):
    with (
        patch.object(sys, "argv", ["creaturegym", *shlex.split(line)]),
        patch.object(sys, "path", list(sys.path)),
        redirect_stdout(io.StringIO()) as output,
        pytest.raises(SystemExit) as exit_,
    ):
        main()
    assert bool(exit_.value.code) == fails, exit_.value.code
    return CommandResult(output.getvalue(), str(exit_.value.code))
