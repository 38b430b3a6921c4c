"""Workarounds for Typer."""

import copy
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from typer.core import TyperGroup, TyperOption

from creaturegym.core.errors import InputError


class StrictGroup(TyperGroup):
    """A command group that reports the errors that Typer would hide."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Reject an option that is repeated with different values, then resolve the command.

        Typer 0.37 silently uses the last value. Remove this when it has an option to raise.
        """
        _check_repeated_options(self, ctx, args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Run the command, and report an `EOFError` or a `BrokenPipeError`.

        Typer 0.37 attributes both to the terminal and hides them, although an agent may have
        raised them. Remove this when it hides only the errors of the standard streams.
        """
        try:
            return super().invoke(ctx)
        except EOFError:
            sys.exit(traceback.format_exc().rstrip())
        except BrokenPipeError as error:
            sys.exit(f"error: {error}")


def _check_repeated_options(command: Any, context: Any, arguments: Sequence[str]) -> None:
    """Raise `InputError` if `arguments` give a single-valued option two different values."""
    if isinstance(command, TyperGroup):
        if arguments and arguments[0] in command.commands:
            _check_repeated_options(command.commands[arguments[0]], context, arguments[1:])
        return
    options = [
        option
        for option in command.params
        if isinstance(option, TyperOption) and not option.multiple
    ]
    # Usage errors are left to the real parse, which shows them with this command's usage.
    parser = command.make_parser(command.context_class(command, context, resilient_parsing=True))
    for option in options:
        repeatable_option = copy.copy(option)
        repeatable_option.multiple = True
        repeatable_option.add_to_parser(parser, context)
    values_by_name, _, _ = parser.parse_args(list(arguments))
    for option in options:
        values = list(dict.fromkeys(values_by_name.get(option.name, ())))
        if len(values) > 1:
            flags = "/".join(option.opts + option.secondary_opts)
            raise InputError(f"{flags} takes one value, got {' and '.join(map(repr, values))}")
