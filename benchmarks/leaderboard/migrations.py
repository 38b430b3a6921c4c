"""Migration of older versions of `results.json`.

Version 1 differs from version 2 in two ways. It lacks some fields of `Row` and `Benchmark`, which
are optional for that reason. Its rates have bootstrap intervals instead of exact binomial ones.
"""

from creaturegym.benchmarks.leaderboard.protocol import Benchmark
from creaturegym.benchmarks.leaderboard.rows import Row, extract_scores
from creaturegym.benchmarks.statistics import compute_estimate


def migrate_row(row: Row, benchmark: Benchmark, version: int) -> None:
    """Update in place a row that was read from a file of `version`."""
    if version == 1 and row["status"] == "ok" and benchmark.is_rate:
        _, *interval = compute_estimate(extract_scores(benchmark, row), is_rate=True)
        row["interval"] = interval
