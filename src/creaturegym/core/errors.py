"""Errors that the user can correct. The commands print them as one line, with no traceback."""

import difflib
import importlib.util
from collections.abc import Iterable

MIN_SUGGESTION_SIMILARITY = 0.72  # difflib's ratio
# For the extras that pip cannot install by name.
_INSTALL_HINTS = {"dm-control": ", by the commands in docs/installing.md"}


class InputError(ValueError):
    """Report an invalid name, setting, value or file. The message names it and says why.

    It is a `ValueError`, and the base class of `MisfitError`. The commands print it as one line on
    stderr, and exit with status 1.
    """


class MisfitError(InputError):
    """Report a valid agent that is incompatible with the env."""


class UnknownSettingError(InputError, TypeError):
    """Report an unknown setting. It is a `TypeError`, as for any unexpected keyword argument."""


class MissingExtraError(ImportError):
    """Report an optional dependency that is not installed."""


def format_unknown_name(noun: str, name: str, valid_names: Iterable[str]) -> str:
    """Format the message for an unknown name. Suggest a valid name only if it is similar.

    Args:
        noun: The type of thing that was named, such as "agent".
        name: The unknown name.
        valid_names: The names to list in the message.
    """
    names_by_lowercase = {valid_name.lower(): valid_name for valid_name in sorted(valid_names)}
    if not names_by_lowercase:
        return f"unknown {noun} {name!r}: there are none"
    choices = ", ".join(names_by_lowercase.values())
    matches = difflib.get_close_matches(
        name.lower(), names_by_lowercase, n=1, cutoff=MIN_SUGGESTION_SIMILARITY
    )
    if not matches:
        return f"unknown {noun} {name!r}; valid names include {choices}"
    return f"unknown {noun} {name!r}; did you mean {names_by_lowercase[matches[0]]!r}? ({choices})"


def require_extra(extra: str, module: str) -> None:
    """Raise a `MissingExtraError` that says what to install, if `module` is missing.

    Args:
        extra: The extra of creaturegym that installs the module.
        module: The name under which the module is imported.
    """
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f"{module} is missing: install creaturegym with its [{extra}] extra"
            + _INSTALL_HINTS.get(extra, "")
        )
