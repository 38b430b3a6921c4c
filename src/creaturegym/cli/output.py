"""Formatting of the commands' results, and redirection of all other output."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import Any, TextIO

from tabulate import tabulate

from creaturegym.core.formatting import build_summary_table

NUM_LEADERBOARD_COLUMNS = 5


def redirect_stdout_to_stderr() -> AbstractContextManager[Any]:
    """Redirect what a user's agent prints to stderr, so that it cannot corrupt JSON output."""
    return redirect_stdout(sys.stderr)


@contextmanager
def reserve_stdout() -> Iterator[TextIO]:
    """Yield the only stream that reaches stdout, and redirect all other output to stderr.

    File descriptor 1 is redirected too, for C libraries and child processes. It is never restored,
    because C buffers and `atexit` handlers write after the command returns.
    """
    stdout = sys.stdout
    is_captured = stdout is None or stdout is not sys.__stdout__  # by a Python caller, or closed
    with redirect_stdout(sys.stderr):
        if is_captured:
            yield stdout
            return
        with os.fdopen(os.dup(1), "w", encoding=stdout.encoding, errors=stdout.errors) as results:
            os.dup2(2, 1)
            yield results


def format_summary(results: Mapping[str, Any]) -> str:
    """Format a nested dict as a table with one row for each leaf."""
    return build_summary_table(results).to_text()


def format_speed_results(results: Mapping[str, Any]) -> str:
    """Format the comparisons, the survey and the provenance of `creaturegym speed`."""
    sections = []
    if results["comparisons"]:
        headers = ("", "steps/s", "peer", "peer's steps/s", "ratio", "target")
        formats = ("", ",.0f", "", ",.0f", ".3f", "g")
        rows = [comparison.values() for comparison in results["comparisons"]]
        sections.append(tabulate(rows, headers, floatfmt=formats, missingval="-"))
    sections.append(_format_survey(results["envs"]))
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    sections.append(f"{results['processor']}; {versions}")
    return "\n\n".join(filter(None, sections))


def _format_survey(survey: Mapping[str, Mapping[str, Mapping[str, float]]]) -> str:
    """Format a table with a column for each env, and a row for each interface or command."""
    columns = survey.values()
    row_names = dict.fromkeys(name for column in columns for name in column)
    rows = [
        (name, *(_format_measurement(column.get(name)) for column in columns)) for name in row_names
    ]
    return tabulate(rows, ("", *survey)) if rows else ""


def _format_measurement(measurement: Mapping[str, float] | None) -> str:
    if not measurement:
        return "-"
    if "seconds" in measurement:
        return f"{measurement['seconds']:.1f} s, {measurement['megabytes']:.0f} MB"
    return f"{measurement['per_second']:,.0f}/s"


def format_demo_scores(scores: Mapping[str, Mapping[str, float]]) -> str:
    """Format a table with a row of measures for each agent of the demo."""
    columns = {
        "final_charge": "final charge",
        "final_distance": "distance (m)",
        "orientation_error_deg": "off the lamp (deg)",
        "probe_final_charge": "frozen probe",
    }
    rows = [(label, *map(measures.get, columns)) for label, measures in scores.items()]
    return tabulate(rows, ("", *columns.values()), floatfmt=".2f", missingval="-")


def format_leaderboard_tables(tables: Mapping[str, Any]) -> str:
    """Format the first columns of each leaderboard table that changed."""
    sections = []
    for name, table in tables.items():
        titles, cells = table.to_strings(NUM_LEADERBOARD_COLUMNS)
        sections.append(f"{name}\n{tabulate(cells, titles, disable_numparse=True)}")
    return "\n\n".join(sections) or "No table changed."
