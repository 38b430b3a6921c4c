"""Figures and Markdown tables for reports."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from tabulate import tabulate

from creaturegym.core.output_directory import write_output

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # labels may be users' file names
}


@contextmanager
def open_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches, and save it to `path` when the block ends."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        with write_output(path) as temporary_path:
            figure.savefig(temporary_path, dpi=110)


def escape_markdown(text: str) -> str:
    """Collapse whitespace and escape `text`, so that Markdown renders it literally."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def format_markdown_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a GitHub-style table. The cells are escaped, and the headers are not."""
    cells = [[escape_markdown(cell) for cell in row] for row in rows]
    return tabulate(cells, headers, "github", disable_numparse=True)


class Report(NamedTuple):
    """The output of a study."""

    sections: list[str]  # Markdown text
    results: dict[str, Any]  # the raw numbers that the sections report
