"""The result of `compare` as a table, whose width does not grow with the number of recipes."""

import os
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from creaturegym.core.formatting import (
    ResultTable,
    compute_decimal_places,
    format_key_values,
    pluralize,
)

MIN_RELIABLE_RUNS = 10  # with fewer, the bootstrap interval tends to be too narrow
MAX_MATRIX_RECIPES = 4  # with more, a row has only two columns of probabilities

Entry = Mapping[str, Any]  # one item of a comparison's "recipes"


def split_common_directory(names: Sequence[str]) -> tuple[str, list[str]]:
    """Return the directory that all `names` begin with, and each name without it."""
    prefix = os.path.commonprefix(names)  # noqa: RUF071 (it is cut at a separator)
    directory = prefix[: prefix.rfind(os.sep) + 1]
    short_names = [name.removeprefix(directory) for name in names]
    return (directory, short_names) if all(short_names) else ("", list(names))


def find_next_competitors(ranked_names: Sequence[Sequence[str]]) -> dict[str, str]:
    """Map each name to the one that follows it in its group."""
    return {name: next_name for names in ranked_names for name, next_name in pairwise(names)}


def group_by_env_settings(entries: Sequence[Entry]) -> list[list[str]]:
    """Group the names of the recipes that were scored with equal env settings, in order."""
    groups: dict[Hashable, list[str]] = {}
    for entry in entries:
        groups.setdefault(to_hashable(entry["env_settings"]), []).append(entry["name"])
    return list(groups.values())


def to_hashable(value: Any) -> Hashable:
    """Convert a JSON value to a key that is equal exactly if the values are."""
    if isinstance(value, Mapping):
        return frozenset((name, to_hashable(item)) for name, item in value.items())
    return tuple(map(to_hashable, value)) if isinstance(value, list) else value


def _list_opponents(entries: Sequence[Entry]) -> tuple[list[str], list[list[str | None]]]:
    """Return the titles of the probability columns, and each row's opponent in each column."""
    names = [entry["name"] for entry in entries]
    if len(names) <= MAX_MATRIX_RECIPES:
        titles = [f"P(beats {rank})" for rank in range(1, len(names) + 1)]
        return titles, [list(names) for _ in names]
    groups = group_by_env_settings(entries)
    best_names = {name: group[0] for group in groups for name in group}
    next_names = find_next_competitors(groups)
    opponents = [[best_names[name], next_names.get(name)] for name in names]
    return ["P(beats best)", "P(beats next)"], opponents


def _split_env_settings(entries: Sequence[Entry]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the env settings that all recipes share, and each recipe's other ones."""
    all_settings = [entry["env_settings"] for entry in entries]
    common = {
        name: value
        for name, value in all_settings[0].items()
        if all(name in settings and settings[name] == value for settings in all_settings)
    }
    other_settings = [
        {name: value for name, value in settings.items() if name not in common}
        for settings in all_settings
    ]
    return common, other_settings


def _format_scores(entry: Entry, digit_count: int) -> list[str]:
    """Format two cells: the score with its interval, and the range of the runs' scores."""
    spec = f".{digit_count}f"
    low, high = entry["interval"]
    run_iqms = entry["run_iqms"]
    return [
        f"{entry['iqm']:{spec}} [{low:{spec}}, {high:{spec}}]",
        f"{min(run_iqms):{spec}} to {max(run_iqms):{spec}}",
    ]


class Comparison(dict[str, Any]):
    """The dict that `compare` returns. A notebook displays it as a table."""

    def build_table(self) -> ResultTable:
        """Build a table with one row per recipe, best first."""
        entries = self["recipes"]
        directory, names = split_common_directory([entry["name"] for entry in entries])
        probability_titles, opponents = _list_opponents(entries)
        common_settings, other_settings = _split_env_settings(entries)
        has_several_envs = any(other_settings)
        digit_count = compute_decimal_places(entry["iqm"] for entry in entries)
        statistic = "mean" if self["measure"]["is_rate"] else "IQM"
        titles = ["", "recipe", "runs", f"{statistic} [95%]", "its runs", *probability_titles]
        if has_several_envs:
            titles.append("scored with")
        rows = []
        for index, entry in enumerate(entries):
            row = [index + 1, names[index], len(entry["run_iqms"])]
            row += _format_scores(entry, digit_count)
            for probability in map(entry["beats"].get, opponents[index]):
                row.append("-" if probability is None else f"{probability:.2f}")
            if has_several_envs:
                row.append(format_key_values(other_settings[index]) or "its default settings")
            rows.append(row)
        heading = self._format_heading()
        if common_settings or not has_several_envs:
            heading += f", with {format_key_values(common_settings) or 'its default settings'}"
        files_note = f"Saved {' and '.join(self['files'])}"
        return ResultTable(heading, titles, rows, [self._format_notes(directory), files_note])

    def _format_heading(self) -> str:
        direction = "lower" if self["measure"]["lower_is_better"] else "higher"
        return (
            f"{self['measure']['label']} ({direction} is better), on "
            f"{pluralize(len(self['seeds']), 'seed')} from {self['seeds'][0]} of {self['env']}"
        )

    def _format_notes(self, directory: str) -> str:
        notes = ["P is the probability that a run of one recipe beats a run of the other."]
        if min(len(entry["run_iqms"]) for entry in self["recipes"]) < MIN_RELIABLE_RUNS:
            notes.append(
                f"With fewer than {MIN_RELIABLE_RUNS} runs, an interval is likely to be too narrow."
            )
        if directory:
            notes.append(f"The recipes are in {directory}")
        return "\n".join(notes)

    def _repr_html_(self) -> str:
        return self.build_table().to_html()
