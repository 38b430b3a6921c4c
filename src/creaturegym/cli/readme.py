"""Regenerates the README's task tables from the `Task` definitions. `make reference` runs it."""

import re
import sys
from pathlib import Path

from creaturegym.cli.reference import format_markdown_table, list_built_in_names
from creaturegym.core.files import write_text
from creaturegym.core.plugins import TASKS
from creaturegym.envs.registry import load_task

_TABLE_PATTERN = re.compile(r"(<!-- tasks: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def format_task_table(group: str) -> str:
    """Format a table with a row for each ranking that counts in the overall score of `group`."""
    rows = []
    for task in map(load_task, list_built_in_names(TASKS)):
        link = f"[`{task.id}`](docs/reference.md#{task.id.lower()})"
        for ranking in task.rankings:
            if ranking.group == group:
                title = f"{link}, {ranking.variant}" if ranking.variant else link
                rows.append((title, task.summary, task.get_measure(ranking.measure).label))
    return format_markdown_table(("Task", "What it asks", "Ranked by"), rows)


def update_task_tables(text: str) -> str:
    """Replace the text between each `<!-- tasks: GROUP -->` and `<!-- end -->` by its table."""

    def replace_table(match: re.Match[str]) -> str:
        start_marker, group, end_marker = match.groups()
        return f"{start_marker}\n{format_task_table(group)}\n\n{end_marker}"

    return _TABLE_PATTERN.sub(replace_table, text)


if __name__ == "__main__":
    readme_path = Path(sys.argv[1])
    write_text(readme_path, update_task_tables(readme_path.read_text(encoding="utf-8")))
