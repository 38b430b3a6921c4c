"""The ability that a task needs: that of the simplest baseline that nearly matches its leader."""

from creaturegym.benchmarks.leaderboard.protocol import QUICK_PROTOCOL, Benchmark
from creaturegym.benchmarks.leaderboard.results import Results
from creaturegym.benchmarks.leaderboard.tables import list_competitors

# The shipped baselines, simplest first, and the ability that each adds.
BASELINES = {
    "constant-best": "nothing",
    "open-loop-best": "rhythm",
    "linear-best": "feedback",
    "mlp-best": "non-linear feedback",
    "cfc-best": "memory",
}
MIN_LEADER_FRACTION = 0.9  # of the leader's normalized score, for a baseline to suffice
MIN_LEADER_SCORE = 0.1  # a lower normalized score says nothing about the task


def describe_needs(results: Results, benchmark: Benchmark) -> str:
    """Return "ability: evidence", or "" if the rows do not show what the task needs.

    A quick leaderboard has as few as two episodes per row, so it always gives "".
    """
    if results.protocol == QUICK_PROTOCOL or not benchmark.anchors:
        return ""
    rows = {row["agent"]: row for row in list_competitors(results, benchmark)}
    scores = {name: benchmark.normalize_score(row["iqm"]) for name, row in rows.items()}
    leader_score = max(scores.values(), default=0)
    if leader_score < MIN_LEADER_SCORE:
        return ""
    threshold = MIN_LEADER_FRACTION * leader_score
    for baseline, ability in BASELINES.items():
        if baseline not in scores:
            return ""
        if scores[baseline] >= threshold:
            fraction = scores[baseline] / leader_score
            return f"{ability}: {baseline} has {fraction:.0%} of the leader's score"
        if (
            max(benchmark.normalize_score(bound) for bound in rows[baseline]["interval"])
            >= threshold
        ):
            return ""  # its interval does not rule out this simpler baseline
    best_baseline = max(BASELINES, key=scores.__getitem__)
    fraction = scores[best_baseline] / leader_score
    return (
        f"more than the baselines have: the best, {best_baseline}, "
        f"has {fraction:.0%} of the leader's score"
    )
