"""The `being0` and `glow` studies."""

import json
import shlex

import numpy as np
import pytest
from command_line import run_command

from creaturegym.benchmarks.studies.being0_claims import judge_claims
from creaturegym.benchmarks.studies.being0_episodes import compute_true_gradient


def run_quick_study(study, directory):
    """Return the study's results and its report."""
    run_command(f"reproduce {study} --quick --workers 1 --out {shlex.quote(str(directory))}")
    results = json.loads((directory / "results.json").read_text())
    return results, (directory / "report.md").read_text()


def collect_verdicts(conditions):
    return {verdict.claim: verdict.holds for verdict in judge_claims(conditions)}


def test_true_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(50, 4))
    weights = rng.normal(size=4)
    bearings = rng.uniform(-3, 3, 50)

    def compute_next_bearings(weights):
        return bearings - 0.1 * np.tanh(features @ weights)

    def compute_objective(weights):
        return np.cos(compute_next_bearings(weights)).sum()

    differences = [
        compute_objective(weights + step) - compute_objective(weights - step)
        for step in 1e-6 * np.eye(4)
    ]
    actual = 0.1 * compute_true_gradient(features, weights, compute_next_bearings(weights))
    assert actual == pytest.approx(np.divide(differences, 2e-6), rel=1e-5)


def test_being0_study_judges_claims_from_results(tmp_path):
    results, report = run_quick_study("being0", tmp_path)
    conditions = results["conditions"]
    verdicts = collect_verdicts(conditions)
    sections = {claim[:3] for claim in verdicts}
    assert sections == {"4.1", "4.2", "4.3", "4.4", "4.5", "4.6", "4.8", "4.9"}
    assert all(claim in report for claim in verdicts)
    assert report.count("does not hold |") == list(verdicts.values()).count(False)
    assert len(list(tmp_path.glob("*.png"))) == 2

    claim = "4.8 Untrained, travel opens a gap in v2"
    assert verdicts[claim] is False
    conditions["v2, may advance"]["final_charge"] = [0.319]
    assert collect_verdicts(conditions)[claim] is True


def test_glow_study_reports_meeting_rate_and_controls(tmp_path):
    results, report = run_quick_study("glow", tmp_path)
    kalman = results["episodes"]["kalman"]
    assert sum(kalman["lamp off"]["met"]) > sum(kalman["lamp off, blind"]["met"])
    assert "slot 8 zeroed" in report
    assert (tmp_path / "paths.png").stat().st_size > 10_000
