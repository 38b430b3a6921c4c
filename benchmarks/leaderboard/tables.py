"""The leaderboard's tables, which the page, the Markdown and the terminal all show."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from creaturegym.benchmarks.leaderboard.metadata import (
    CATEGORIES_WITHOUT_TRAINING,
    NOT_STATED,
    PRIVILEGED,
)
from creaturegym.benchmarks.leaderboard.protocol import QUICK_PROTOCOL, Benchmark
from creaturegym.benchmarks.leaderboard.results import ALL_CREATURES, Results
from creaturegym.benchmarks.leaderboard.rows import Row
from creaturegym.benchmarks.leaderboard.submissions import is_or_was_first_party
from creaturegym.core.formatting import compute_decimal_places, format_key_values, pluralize

OVERLAP_MARKER = "≈"


class Column(NamedTuple):
    """A column's header and sort direction."""

    title: str
    sign: int = 0
    """1 if the highest number is best, -1 if the lowest is, and 0 for text."""


class Cell(NamedTuple):
    """A cell's text, and the number that it sorts by."""

    text: str = ""
    sort_key: float | None = None
    suffix: str = ""  # secondary text, such as an interval

    def __str__(self) -> str:
        return f"{self.text} {self.suffix}".strip()


class Line(NamedTuple):
    """One displayed line of a table."""

    agent_name: str
    cells: list[Cell]
    row: Row | None = None  # set only in a benchmark's table


class Table(NamedTuple):
    """A table that is independent of the output format."""

    columns: list[Column]
    lines: list[Line]

    def to_strings(self, column_count: int | None = None) -> tuple[list[str], list[list[str]]]:
        """Return `(titles, cells)` as strings, for the first `column_count` columns or for all."""
        titles = [column.title for column in self.columns[:column_count]]
        cells = [[str(cell) for cell in line.cells[:column_count]] for line in self.lines]
        return titles, cells


def make_number_cell(value: float | None, digit_count: int, interval: Sequence[float] = ()) -> Cell:
    """Format `value` and any `interval` with `digit_count` decimals. None gives an empty cell."""
    if value is None:
        return Cell()
    bounds = ", ".join(f"{bound:z.{digit_count}f}" for bound in interval)
    suffix = f"[{bounds}]" if bounds else ""
    return Cell(f"{value:z.{digit_count}f}", value, suffix)


def format_setup(row: Row) -> str:
    """Format the processor and library versions with which a row was scored."""
    versions = [f"{name} {version}" for name, version in row["versions"].items()]
    return ", ".join([row["processor"], *versions])


def list_setups(results: Results) -> list[str]:
    """List each distinct combination of processor and library versions."""
    return list(dict.fromkeys(format_setup(row) for row in results.list_rows()))


def list_competitors(results: Results, benchmark: Benchmark) -> list[Row]:
    """List the rows that get a rank, best first: those that are scored and not privileged."""
    rows = results.list_ranked_rows(benchmark)
    return [row for row in rows if row["status"] == "ok" and row["category"] != PRIVILEGED]


def format_failure(row: Row) -> str:
    """Format a failed row, as in "failed on seed 3, at mine.py:12: KeyError: 'a'"."""
    details = []
    if "seed" in row:
        details.append(f" on seed {row['seed']}")
    if row.get("where"):
        details.append(f" at {row['where']}")
    return f"failed{','.join(details)}: {row['reason']}"


def format_command(results: Results, benchmark: Benchmark, row: Row) -> str:
    """Return the command that rescores `row`, or "" for an object, earlier form or old task."""
    spec = row.get("spec", row["agent"])
    if not spec or benchmark not in results.known_benchmarks:
        return ""
    command = ["creaturegym", "leaderboard", "--env", benchmark.env_id, "--agent", spec, "--only"]
    if results.protocol == QUICK_PROTOCOL:
        command.append("--quick")
    return shlex.join([*command, "--out", "again"])


def build_task_table(results: Results, benchmark: Benchmark) -> Table:
    """Build one benchmark's table, with a line for each of its rows, best first."""
    rows = results.list_ranked_rows(benchmark)
    columns = _make_task_columns(benchmark)
    score_digits = compute_decimal_places(row.get("iqm") for row in rows)
    measure_digits = {
        name: compute_decimal_places(row.get("metrics", {}).get(name) for row in rows)
        for name in benchmark.beside
    }
    rank_cells = _make_rank_cells(list_competitors(results, benchmark))
    lines = []
    for row in rows:
        cells = [rank_cells.get(row["agent"], Cell()), Cell(row["agent"])]
        if row["status"] == "ok":
            runs_cell, cost_cell = _make_training_cells(row)
            cells.append(make_number_cell(row["iqm"], score_digits, row["interval"]))
            cells.append(runs_cell)
            cells.append(Cell(_format_category(row)))
            if benchmark.anchors:
                cells.append(make_number_cell(row["normalised"], 2))
            for name, digit_count in measure_digits.items():
                cells.append(make_number_cell(row["metrics"].get(name), digit_count))
            cells.append(cost_cell)
        else:
            cells.append(Cell("failed"))
            cells += [Cell()] * (len(columns) - len(cells))
        lines.append(Line(row["agent"], cells, row))
    return Table(columns, lines)


def _make_task_columns(benchmark: Benchmark) -> list[Column]:
    score_title = f"{benchmark.get_label(benchmark.measure)}: {benchmark.statistic} [95%]"
    columns = [
        Column("rank", -1),
        Column("agent"),
        Column(score_title, benchmark.get_sign(benchmark.measure)),
        Column("training runs", 1),
        Column("kind"),
    ]
    if benchmark.anchors:
        columns.append(Column("normalised", 1))
    for name in benchmark.beside:
        columns.append(Column(benchmark.get_label(name), benchmark.get_sign(name)))
    columns.append(Column("training cost", -1))
    return columns


def _make_rank_cells(rows: Sequence[Row]) -> dict[str, Cell]:
    """Rank sorted rows by agent name, marking ties and overlaps with the rank above."""
    cells: dict[str, Cell] = {}
    for row in rows:
        tied_indices = [
            index for index, other in enumerate(rows) if math.isclose(other["iqm"], row["iqm"])
        ]
        first_index = tied_indices[0]
        rank = first_index + 1
        text = f"={rank}" if len(tied_indices) > 1 else str(rank)
        if first_index > 0 and _has_overlap(rows[first_index - 1], row):
            text += f" {OVERLAP_MARKER}"
        cells[row["agent"]] = Cell(text, rank)
    return cells


def _has_overlap(row: Row, other_row: Row) -> bool:
    low, high = row["interval"]
    other_low, other_high = other_row["interval"]
    return low <= other_high and other_low <= high


def _make_training_cells(row: Row) -> tuple[Cell, Cell]:
    """Return cells for the number of training runs and for their cost, which sorts by CPU time."""
    cost = row["training_cost"]
    if cost == "none" and row["category"] in CATEGORIES_WITHOUT_TRAINING:
        return Cell("0", 0), Cell(cost, 0)
    run_count = row.get("runs", 1)
    is_known = run_count > 1 or "trained" in row["category"] or cost != NOT_STATED
    runs_cell = Cell(str(run_count), run_count) if is_known else Cell("?")
    minutes = [float(match) for match in re.findall(r"(\d+(?:\.\d+)?) CPU-min", cost)]
    cost_cell = Cell(cost, sum(minutes) if minutes else None)
    return runs_cell, cost_cell


def _format_category(row: Row) -> str:
    """Format the category, with any env settings that differed in training.

    A first-party agent's settings are left to the manual and to the page's details.
    """
    if is_or_was_first_party(row["agent"]):
        return row["category"]
    differences = format_key_values(row.get("trained_with", {}))
    return f"{row['category']} (with {differences})" if differences else row["category"]


def _make_name_cells(results: Results) -> dict[str, Cell]:
    rows = results.list_rows()
    privileged_names = {row["agent"] for row in rows if row.get("category") == PRIVILEGED}
    return {
        name: Cell(f"{name} ({PRIVILEGED})" if name in privileged_names else name)
        for name in results.agent_names
    }


def build_score_matrix(results: Results) -> Table:
    """Build the agents-by-benchmarks table of normalized scores, or raw ones without anchors."""
    benchmarks = results.benchmarks
    name_cells = _make_name_cells(results)
    columns = [Column("agent"), Column("mean where it ran", 1), Column("tasks", 1)]
    score_cells: dict[str, list[Cell]] = {name: [] for name in name_cells}
    for benchmark in benchmarks:
        if benchmark.anchors:
            columns.append(Column(benchmark.name, 1))
        else:
            title = f"{benchmark.name}: {benchmark.get_label(benchmark.measure)}"
            columns.append(Column(title, benchmark.get_sign(benchmark.measure)))
        rows = {row["agent"]: row for row in results.list_ranked_rows(benchmark)}
        digit_count = compute_decimal_places(row.get("iqm") for row in rows.values())
        for name, cells in score_cells.items():
            cells.append(_make_matrix_cell(benchmark, rows.get(name), digit_count))

    lines = []
    for name, cells in score_cells.items():
        task_count = sum(cell.sort_key is not None for cell in cells)
        normalized_scores = [
            cell.sort_key
            for benchmark, cell in zip(benchmarks, cells, strict=True)
            if benchmark.anchors and cell.sort_key is not None
        ]
        mean_cell = make_number_cell(fmean(normalized_scores) if normalized_scores else None, 2)
        count_cell = Cell(str(task_count), task_count)
        lines.append(Line(name, [name_cells[name], mean_cell, count_cell, *cells]))

    def get_negated_mean(line: Line) -> float:
        mean = line.cells[1].sort_key
        return math.inf if mean is None else -mean

    return Table(columns, sorted(lines, key=get_negated_mean))


def _make_matrix_cell(benchmark: Benchmark, row: Row | None, digit_count: int) -> Cell:
    if row is None:
        return Cell()
    if row["status"] != "ok":
        return Cell("failed")
    if benchmark.anchors:
        return make_number_cell(row["normalised"], 2)
    return make_number_cell(row["iqm"], digit_count)


def build_overall_table(results: Results, scores: Mapping[str, Mapping[str, list[float]]]) -> Table:
    """Build one group's table from its `[score, low, high]` by agent and by creature.

    Agents are ordered by the mean of the scores that they have, however few those are.
    """
    creatures = sorted(
        {creature for agent_scores in scores.values() for creature in agent_scores},
        key=lambda creature: (creature != ALL_CREATURES, creature),
    )
    means = {
        name: fmean(score for score, *_ in agent_scores.values())
        for name, agent_scores in scores.items()
    }
    name_cells = _make_name_cells(results)
    lines = []
    for name in sorted(means, key=lambda name: -means[name]):
        cells = [name_cells[name]]
        for creature in creatures:
            estimate = scores[name].get(creature)
            cells.append(make_number_cell(estimate[0], 2, estimate[1:]) if estimate else Cell())
        lines.append(Line(name, cells))
    columns = [Column("agent"), *(Column(creature, 1) for creature in creatures)]
    return Table(columns, lines)


def build_user_agent_table(results: Results) -> Table:
    """Build a table of the rank and score of each user's agent, beside its best competitor."""
    columns = [
        Column("agent"),
        Column("task"),
        Column("rank", -1),
        Column("its score [95%]", 1),
        Column("the best other"),
        Column("that one's score [95%]", 1),
    ]
    lines = []
    for benchmark in results.benchmarks:
        table = build_task_table(results, benchmark)
        competitor_names = [row["agent"] for row in list_competitors(results, benchmark)]
        score_cells = {line.agent_name: line.cells[2] for line in table.lines}
        for line in table.lines:
            if is_or_was_first_party(line.agent_name):
                continue
            rank_cell, name_cell, score_cell, *_ = line.cells
            if rank_cell.text:
                rank_cell = rank_cell._replace(suffix=f"of {len(competitor_names)}")
            best_name = next((name for name in competitor_names if name != line.agent_name), "")
            cells = [name_cell, Cell(benchmark.name), rank_cell, score_cell]
            cells += [Cell(best_name), score_cells.get(best_name, Cell())]
            lines.append(Line(line.agent_name, cells))
    return Table(columns, sorted(lines, key=lambda line: line.agent_name))


def describe_leader(results: Results, benchmark: Benchmark) -> str:
    """Say which agent leads, and whether its interval overlaps another's. Needs two competitors."""
    rows = list_competitors(results, benchmark)
    if len(rows) < 2:
        return ""
    leader = rows[0]
    tied_names = [row["agent"] for row in rows if math.isclose(row["iqm"], leader["iqm"])]
    if len(tied_names) > 1:
        return f"{', '.join(tied_names[:-1])} and {tied_names[-1]} share the lead."
    overlapping_names = [row["agent"] for row in rows[1:] if _has_overlap(leader, row)]
    if not overlapping_names:
        return f"{leader['agent']} leads, and its interval is clear of all the others."
    count = len(overlapping_names)
    others = overlapping_names[0] if count == 1 else pluralize(count, "other")
    return f"{leader['agent']} leads, but its interval overlaps with {others}."
