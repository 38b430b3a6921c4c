"""The leaderboard's pages: `index.html` and `leaderboard.md`."""

from functools import partial
from typing import Any, NamedTuple

import jinja2
import numpy as np

from creaturegym.benchmarks import report
from creaturegym.benchmarks.leaderboard import tables
from creaturegym.benchmarks.leaderboard.needs import describe_needs
from creaturegym.benchmarks.leaderboard.protocol import QUICK_PROTOCOL, Benchmark
from creaturegym.benchmarks.leaderboard.results import Clip, Results
from creaturegym.benchmarks.leaderboard.rows import Row, extract_scores
from creaturegym.benchmarks.leaderboard.submissions import is_or_was_first_party
from creaturegym.benchmarks.leaderboard.tables import Table
from creaturegym.core.files import write_text
from creaturegym.core.formatting import (
    compute_decimal_places,
    format_key_values,
    pluralize,
    slugify,
)

PLOT_WIDTH = 140  # pixels


class Plot(NamedTuple):
    """One row's scores, as x coordinates from 0 to `PLOT_WIDTH`."""

    episodes: list[int]
    center: int
    low: int
    high: int


class Section(NamedTuple):
    """The values that the templates show for one benchmark."""

    benchmark: Benchmark
    html_id: str
    table: Table
    plots: dict[str, Plot]  # by agent name
    axis_label: str
    clip: Clip | None
    needs: str
    leader_summary: str
    is_current: bool  # whether this version of the task is loaded


def write_pages(results: Results) -> None:
    """Write `results.json` with its overall scores, and both pages."""
    overall_scores = results.compute_overall_scores()
    results.save(overall_scores)
    known_benchmarks = results.known_benchmarks
    names = [benchmark.name for benchmark in results.benchmarks]
    context = {
        "protocol": results.protocol,
        "is_quick": results.protocol == QUICK_PROTOCOL,
        "missing_names": [
            benchmark.name for benchmark in known_benchmarks if benchmark.name not in names
        ],
        "sections": [
            _build_section(results, benchmark, html_id)
            for benchmark, html_id in zip(results.benchmarks, _make_html_ids(names), strict=True)
        ],
        "user_table": tables.build_user_agent_table(results),
        "matrix": tables.build_score_matrix(results),
        "group_tables": {
            group: tables.build_overall_table(results, scores)
            for group, scores in overall_scores.items()
        },
        "group_members": {
            group: [
                benchmark.name
                for benchmark in known_benchmarks
                if benchmark.group == group and benchmark.anchors
            ]
            for group in overall_scores
        },
        "descriptions": _collect_descriptions(results),
        "setups": tables.list_setups(results),
        "format_command": partial(tables.format_command, results),
    }
    for name in ("index.html", "leaderboard.md"):
        write_text(results.path.parent / name, _render_template(name, context))


def _make_html_ids(names: list[str]) -> list[str]:
    """Slugify `names`, and append its index to each slug that repeats an earlier one."""
    slugs = [slugify(name) for name in names]
    return [
        f"{slug}-{index}" if slug in slugs[:index] else slug for index, slug in enumerate(slugs)
    ]


def _build_section(results: Results, benchmark: Benchmark, html_id: str) -> Section:
    rows = [row for row in results.list_ranked_rows(benchmark) if row["status"] == "ok"]
    values: list[float] = []
    for row in rows:
        values.extend(extract_scores(benchmark, row).flat)
        values.extend(row["interval"])
    limits = min(values, default=0), max(values, default=1)
    digit_count = compute_decimal_places(limits)
    limit_labels = [tables.make_number_cell(limit, digit_count).text for limit in limits]
    return Section(
        benchmark=benchmark,
        html_id=html_id,
        table=tables.build_task_table(results, benchmark),
        plots={row["agent"]: _build_plot(benchmark, row, limits) for row in rows},
        axis_label=" to ".join(limit_labels),
        clip=results.clips.get(benchmark.name),
        needs=describe_needs(results, benchmark),
        leader_summary=tables.describe_leader(results, benchmark),
        is_current=benchmark in results.known_benchmarks,
    )


def _build_plot(benchmark: Benchmark, row: Row, limits: tuple[float, float]) -> Plot:
    scores = [row["iqm"], *row["interval"], *extract_scores(benchmark, row).flat]
    coordinates = np.interp(scores, limits, (0, PLOT_WIDTH)).astype(int).tolist()
    center, low, high, *episodes = coordinates
    return Plot(sorted(set(episodes)), center, low, high)


def _collect_descriptions(results: Results) -> dict[str, dict[str, list[str]]]:
    """Map each scored agent to its descriptions, and each of those to the env ids that have it."""
    env_id_by_name = {benchmark.name: benchmark.env_id for benchmark in results.benchmarks}
    descriptions: dict[str, dict[str, list[str]]] = {name: {} for name in results.agent_names}
    for row in results.list_rows():
        if row["status"] == "ok":
            text = row.get("description") or f"No description; its kind is: {row['category']}."
            env_ids = descriptions[row["agent"]].setdefault(text, [])
            env_id = env_id_by_name[row["task"]]
            if env_id not in env_ids:
                env_ids.append(env_id)
    return {name: texts for name, texts in descriptions.items() if texts}


def _format_markdown_table(table: Table) -> str:
    titles, cells = table.to_strings()
    return report.format_markdown_table(titles, cells)


def _render_template(name: str, context: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html"]),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "escape_markdown": report.escape_markdown,
        "format_markdown_table": _format_markdown_table,
        "format_failure": tables.format_failure,
        "format_setup": tables.format_setup,
        "format_key_values": format_key_values,
        "pluralize": pluralize,
    }
    environment.tests["first_party"] = is_or_was_first_party
    return environment.get_template(name).render(context, plot_width=PLOT_WIDTH)
