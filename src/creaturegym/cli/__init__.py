"""The `creaturegym` command."""

import signal
import sys
from concurrent.futures import BrokenExecutor

from creaturegym.cli.commands import app
from creaturegym.core.errors import InputError, MissingExtraError


def main() -> None:
    """Run the command line, and print an error that the user can correct as one line."""
    # SIGTERM raises KeyboardInterrupt, so that it triggers the same cleanup as Ctrl-C.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="creaturegym")
    except (InputError, MissingExtraError, OSError, BrokenExecutor) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
