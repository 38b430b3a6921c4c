"""The rows that `run_comparison` returns."""

from creaturegym.benchmarks.speed.timer import Comparison, Timing, run_comparison


def make_mock_factory(seconds):
    """Return a factory of a workload that reports 100 steps in `seconds`."""

    def run_steps():
        return Timing(100, seconds)

    return lambda: run_steps


def test_comparison_ratio_is_rate_over_peer_rate():
    comparison = Comparison(
        "subject", make_mock_factory(0.5), "peer", make_mock_factory(2.0), target_ratio=3
    )
    row = run_comparison(comparison, seconds=3)
    assert list(row.values()) == ["subject", 200, "peer", 50, 4, 3]


def test_comparison_names_missing_peer_module():
    comparison = Comparison(
        "subject", make_mock_factory(0.5), "peer", None, peer_modules=("absent",)
    )
    row = run_comparison(comparison, seconds=1)
    assert list(row.values()) == ["subject", 200, "peer (needs absent)", None, None, None]
