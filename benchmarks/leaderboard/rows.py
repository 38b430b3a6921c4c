"""The schema of a row of `results.json`: one agent's result on one benchmark."""

from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt

from creaturegym.benchmarks.evaluation import collect_columns
from creaturegym.benchmarks.leaderboard.protocol import Benchmark
from creaturegym.core.arrays import Float64Array

_SCORE_KEYS = {"category", "training_cost", "episodes", "metrics", "iqm", "interval", "normalised"}


class Row(TypedDict):
    """One agent's scores on one benchmark, or the reason for its failure."""

    task: str  # the benchmark's name
    agent: str
    status: str  # "ok" or "failed"
    versions: dict[str, str]
    processor: str
    reason: NotRequired[str]
    category: NotRequired[str]
    training_cost: NotRequired[str]
    episodes: NotRequired[list[dict[str, FiniteFloat]]]  # ordered by run, then by seed
    metrics: NotRequired[dict[str, float]]  # the mean of each measure
    iqm: NotRequired[FiniteFloat]
    interval: NotRequired[Annotated[list[float], Field(min_length=2, max_length=2)]]
    normalised: NotRequired[float | None]
    # Version 1 lacks the remaining keys.
    seed: NotRequired[int]  # the seed of a failure
    where: NotRequired[str]  # the "file:line" of a failure
    spec: NotRequired[str]  # the `--agent` value that scores it again; empty if there is none
    description: NotRequired[str]
    runs: NotRequired[PositiveInt]
    trained_with: NotRequired[dict[str, Any]]
    sources: NotRequired[dict[str, str]]
    earlier_form_of: NotRequired[str]


def extract_scores(benchmark: Benchmark, row: Row) -> Float64Array:
    """Return the ranking measure of each episode, shape (num_runs, num_seeds)."""
    values = [episode[benchmark.measure] for episode in row["episodes"]]
    return np.reshape(np.array(values, float), (-1, benchmark.episodes))


def is_complete_row(row: Row, benchmark: Benchmark) -> bool:
    """Return whether a stored row has the keys that its status requires, and every episode."""
    if row["status"] != "ok":
        return "reason" in row and "iqm" not in row
    scores = collect_columns(row.get("episodes", [])).get(benchmark.measure, [])
    expected_count = benchmark.episodes * row.get("runs", 1)
    return row.keys() >= _SCORE_KEYS and len(scores) == len(row["episodes"]) == expected_count
