"""Text formatting, result tables and progress bars."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from html import escape
from typing import Any, NamedTuple

from tabulate import tabulate

from creaturegym.core.compat import get_progress_bar_class

_progress_bars_disabled = ContextVar("progress_bars_disabled", default=False)


def format_key_values(settings: Mapping[str, Any]) -> str:
    """Format `settings` as `KEY=VALUE` pairs, as on the command line."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def compute_decimal_places(values: Iterable[float | None]) -> int:
    """Return the decimal places that give the largest value three significant figures, or 1."""
    max_magnitude = max((abs(value) for value in values if value), default=1)
    return max(1, 2 - math.floor(math.log10(max_magnitude)))


def slugify(text: str) -> str:
    """Make `text` safe for use in a file name or a link."""
    return re.sub(r"\W+", "-", text)


def pluralize(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 seed" or "2 seeds"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


class ResultTable(NamedTuple):
    """A table of results, for the terminal or a notebook."""

    heading: str
    column_titles: Sequence[str]
    rows: Sequence[Sequence[Any]]  # strings are shown unchanged, and floats with three decimals
    notes: Sequence[str] = ()

    def to_text(self) -> str:
        """Format the heading, the rows and the notes as plain text."""
        body = self._format_rows("simple" if self.column_titles else "plain")
        return "\n\n".join(filter(None, [self.heading, body, *self.notes]))

    def to_html(self) -> str:
        """Format the heading, the rows and the notes as HTML."""
        heading = f"<p>{escape(self.heading)}</p>"
        notes = [f"<p>{escape(note)}</p>" for note in self.notes]
        return "".join([heading, self._format_rows("html"), *notes])

    def _format_rows(self, table_format: str) -> str:
        first_row = self.rows[0] if self.rows else ()
        text_columns = [index for index, cell in enumerate(first_row) if isinstance(cell, str)]
        return tabulate(
            self.rows,
            self.column_titles,
            table_format,
            floatfmt=".3f",
            disable_numparse=text_columns,
        )


def build_summary_table(summary: Mapping[str, Any]) -> ResultTable:
    """Build a table with one row for each leaf of the nested dict `summary`."""
    return ResultTable("", (), list(_flatten_summary(summary)))


def _flatten_summary(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in summary.items():
        if isinstance(value, Mapping):
            yield from _flatten_summary(value, f"{prefix}{name} ")
        else:
            yield prefix + name, str(round(value, 3) if isinstance(value, float) else value)


def create_progress_bar(*args: Any, **kwargs: Any) -> Any:
    """Create a `tqdm` progress bar. The arguments are those of `tqdm`."""
    defaults = {
        "delay": 0.5,
        "leave": False,
        "dynamic_ncols": True,
        "disable": _progress_bars_disabled.get() or None,  # None shows it only on a terminal
    }
    return get_progress_bar_class()(*args, **(defaults | kwargs))


@contextmanager
def disable_progress_bars() -> Iterator[None]:
    """Disable progress bars in the block, for parallel jobs that would overwrite each other's."""
    token = _progress_bars_disabled.set(True)
    try:
        yield
    finally:
        _progress_bars_disabled.reset(token)
