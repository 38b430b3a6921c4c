"""`results.json`: every row of a leaderboard, with its raw scores."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any, TypedDict, cast

import numpy as np
import pydantic
from pydantic import Field

from creaturegym.benchmarks.evaluation import compute_column_means
from creaturegym.benchmarks.leaderboard.migrations import migrate_row
from creaturegym.benchmarks.leaderboard.protocol import Benchmark
from creaturegym.benchmarks.leaderboard.rows import Row, extract_scores, is_complete_row
from creaturegym.benchmarks.leaderboard.sources import find_changed_source
from creaturegym.benchmarks.leaderboard.submissions import is_first_party
from creaturegym.benchmarks.statistics import (
    INTERVAL_PERCENTILES,
    NUM_RESAMPLES,
    aggregate_scores,
    bootstrap_scores,
    compute_estimate,
)
from creaturegym.core.errors import InputError
from creaturegym.core.files import read_json, write_json
from creaturegym.core.formats import FileFormat
from creaturegym.core.settings import get_validator

ALL_CREATURES = "all"
# `[score, low, high]` by group, by agent, and by creature or `ALL_CREATURES`.
OverallScores = dict[str, dict[str, dict[str, list[float]]]]


class Clip(TypedDict):
    """A video of one episode, stored in the leaderboard's `clips` directory."""

    file: Annotated[str, Field(pattern=r"^[\w-]+\.mp4$")]
    agent: str
    seed: int
    speed: float  # simulated seconds per second of video


RESULTS_FILE = FileFormat(
    "creaturegym leaderboard",
    version=2,
    fields={"rows": list[Row], "tasks": list[dict[str, Any]], "clips": dict[str, Clip] | None},
)


class Results:
    """The rows and clips of one leaderboard, read from `results.json` if that exists.

    Args:
        directory: The leaderboard's directory.
        protocol: The protocol of every row. A file of another protocol raises `InputError`.
        known_benchmarks: The benchmarks of the tasks that are loaded. The file may have others.
    """

    def __init__(
        self, directory: Path, protocol: str, known_benchmarks: Sequence[Benchmark]
    ) -> None:
        self.path = directory / "results.json"
        self.protocol = protocol
        self.known_benchmarks = list(known_benchmarks)
        self.clips: dict[str, Clip] = {}
        self._benchmarks = {benchmark.name: benchmark for benchmark in known_benchmarks}
        self._rows: dict[tuple[str, str], Row] = {}  # by benchmark name and agent name
        if self.path.exists():
            self._load()

    @property
    def benchmarks(self) -> list[Benchmark]:
        """The benchmarks that have at least one row."""
        names = {name for name, _ in self._rows}
        return [benchmark for benchmark in self._benchmarks.values() if benchmark.name in names]

    @property
    def agent_names(self) -> list[str]:
        """The sorted names of the agents that have at least one row."""
        return sorted({agent_name for _, agent_name in self._rows})

    def get_scored_row(self, benchmark: Benchmark, agent_name: str) -> Row | None:
        """Return the agent's row, or None if it is missing or failed."""
        row = self._rows.get((benchmark.name, agent_name))
        return row if row and row["status"] == "ok" else None

    def list_ranked_rows(self, benchmark: Benchmark) -> list[Row]:
        """List the benchmark's rows, best first and failures last."""
        sign = benchmark.get_sign(benchmark.measure)

        def get_sort_key(row: Row) -> tuple[float, str]:
            cost = -sign * row["iqm"] if "iqm" in row else np.inf
            return cost, row["agent"]

        rows = [row for row in self._rows.values() if row["task"] == benchmark.name]
        return sorted(rows, key=get_sort_key)

    def list_rows(self) -> list[Row]:
        """List every row, by benchmark and then by rank."""
        return [row for benchmark in self.benchmarks for row in self.list_ranked_rows(benchmark)]

    def add_row(self, benchmark: Benchmark, agent_name: str, reply: Mapping[str, Any]) -> Row:
        """Build and store the row for a `Scorer`'s reply. A failure never replaces a score."""
        row = cast(Row, {"task": benchmark.name, "agent": agent_name, "status": "failed", **reply})
        if "episodes" in row:
            iqm, *interval = compute_estimate(extract_scores(benchmark, row), benchmark.is_rate)
            row["status"] = "ok"
            row["metrics"] = compute_column_means(row["episodes"])
            row["iqm"] = iqm
            row["interval"] = interval
            row["normalised"] = benchmark.normalize_score(iqm)
            self._supersede_rows(row)
        if row["status"] == "ok" or not self.get_scored_row(benchmark, agent_name):
            self._rows[benchmark.name, agent_name] = row
        return row

    def _supersede_rows(self, new_row: Row) -> None:
        """Rename the agent's rows if it has changed, and delete those that `new_row` replaces.

        A user's earlier row is deleted once the agent is rescored on that benchmark. A first-party
        agent's is deleted only if the episodes are equal.
        """
        name = new_row["agent"]
        old_rows = [row for row in self._rows.values() if row["agent"] == name and "iqm" in row]
        if changed_rows := [row for row in old_rows if _has_agent_changed(row, new_row)]:
            # A first-party agent has one file per task, so its other rows are still valid.
            self.mark_as_earlier(name, changed_rows if is_first_party(name) else old_rows)
        for key, row in list(self._rows.items()):
            is_rescored = row["task"] == new_row["task"] and row.get("earlier_form_of") == name
            if is_rescored and (not is_first_party(name) or row["episodes"] == new_row["episodes"]):
                del self._rows[key]

    def mark_as_earlier(self, agent_name: str, rows: Sequence[Row]) -> None:
        """Rename these rows of an agent to the first unused "AGENT (earlier N)"."""
        names = (f"{agent_name} (earlier {number})" for number in count(1))
        earlier_name = next(name for name in names if name not in self.agent_names)
        for row in rows:
            row.update({"agent": earlier_name, "earlier_form_of": agent_name, "spec": ""})
            self._rows[row["task"], earlier_name] = self._rows.pop((row["task"], agent_name))

    def remove_failure(self, benchmark: Benchmark, agent_name: str) -> bool:
        """Delete the agent's row if it records a crash, and return whether it did."""
        key = benchmark.name, agent_name
        if "where" not in self._rows.get(key, {}):
            return False
        del self._rows[key]
        return True

    def remove_rows(self, agent_name: str, env_ids: Sequence[str]) -> set[str]:
        """Delete an agent's rows on `env_ids`, or on all if empty. Return their benchmark names."""
        benchmark_names = set()
        for benchmark in self.benchmarks:
            key = benchmark.name, agent_name
            is_selected = not env_ids or benchmark.env_id in env_ids
            if is_selected and key in self._rows:
                del self._rows[key]
                benchmark_names.add(benchmark.name)
        return benchmark_names

    def compute_overall_scores(self) -> OverallScores:
        """Compute each group's scores, for the agents that finished every benchmark that counts."""
        subsets: dict[tuple[str, str], list[Benchmark]] = {}
        for benchmark in self.known_benchmarks:
            if benchmark.group and benchmark.anchors:
                for creature in (ALL_CREATURES, benchmark.creature):
                    subsets.setdefault((benchmark.group, creature), []).append(benchmark)
        overall_scores: OverallScores = {}
        for (group, creature), benchmarks in subsets.items():
            for name in self.agent_names:
                candidates = [self.get_scored_row(benchmark, name) for benchmark in benchmarks]
                rows = [row for row in candidates if row]
                if len(rows) == len(benchmarks):
                    agent_scores = overall_scores.setdefault(group, {}).setdefault(name, {})
                    agent_scores[creature] = _compute_overall_estimate(benchmarks, rows)
        return overall_scores

    def save(self, overall_scores: OverallScores | None = None) -> None:
        """Write `results.json` atomically."""
        content = {
            "protocol": self.protocol,
            "tasks": [
                asdict(benchmark) | {"seeds": list(benchmark.seeds)}
                for benchmark in self.benchmarks
            ],
            "rows": self.list_rows(),
            "clips": self.clips,
            "overall": overall_scores,
        }
        write_json(self.path, RESULTS_FILE.add_version(content), indent=None)

    def _load(self) -> None:
        content = RESULTS_FILE.validate_header(self.path, read_json(self.path, max_mebibytes=256))
        if content.get("protocol") != self.protocol:
            raise InputError(
                f"{self.path} has results of protocol {content.get('protocol')!r}, which cannot be "
                f"mixed with protocol {self.protocol!r}: match its --quick, or use another --out"
            )
        try:
            stored_benchmarks = get_validator(list[Benchmark]).validate_python(content["tasks"])
        except pydantic.ValidationError as error:
            message = error.errors()[0]["msg"]
            raise InputError(f"{self.path} has no valid tasks: {message}") from None
        stored_names = {stored.name for stored in stored_benchmarks}
        benchmarks = {
            stored.name: self._register_benchmark(stored, stored_names)
            for stored in stored_benchmarks
        }
        for row in content["rows"]:
            benchmark = benchmarks.get(row["task"])
            if benchmark is None or not is_complete_row(row, benchmark):
                raise InputError(
                    f"{self.path}: the row of {row['agent']} on {row['task']} is incomplete"
                )
            row["task"] = benchmark.name
            if row["status"] == "ok":
                row["normalised"] = benchmark.normalize_score(row["iqm"])
            migrate_row(row, benchmark, content["version"])
            self._rows[benchmark.name, row["agent"]] = row
        self.clips = content.get("clips") or {}

    def _register_benchmark(self, stored: Benchmark, stored_names: set[str]) -> Benchmark:
        """Return the current form of a stored benchmark, or rename it if its task has changed."""
        current = self._benchmarks.setdefault(stored.name, stored)
        if current.is_comparable_with(stored):
            return current
        name = f"{stored.name} (version {stored.task_version})"
        while name in stored_names:
            name += "+"
        return self._benchmarks.setdefault(name, replace(stored, name=name, group=None))


def _has_agent_changed(old_row: Row, new_row: Row) -> bool:
    """Return whether two rows may be of different agents. A row without sources always may."""
    old_sources = old_row.get("sources")
    if old_sources is None:
        return True
    if old_row.get("spec") != new_row["spec"] or old_row.get("runs") != new_row["runs"]:
        return True
    return find_changed_source(old_sources, new_row["sources"]) is not None


def _compute_overall_estimate(benchmarks: Sequence[Benchmark], rows: Sequence[Row]) -> list[float]:
    """Return the mean normalized score, in which each creature counts equally, and its interval."""
    creatures = [benchmark.creature for benchmark in benchmarks]
    mean = 0.0
    resampled_means = np.zeros(NUM_RESAMPLES)
    for stratum, (benchmark, row) in enumerate(zip(benchmarks, rows, strict=True)):
        scores = extract_scores(benchmark, row)
        weight = 1 / (creatures.count(benchmark.creature) * len(set(creatures)))
        mean += weight * benchmark.normalize_score(aggregate_scores(scores, benchmark.is_rate))
        resamples = bootstrap_scores(scores, benchmark.is_rate, stratum)
        resampled_means += weight * benchmark.normalize_score(resamples)
    return [float(mean), *np.percentile(resampled_means, INTERVAL_PERCENTILES).tolist()]
