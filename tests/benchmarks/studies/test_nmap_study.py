"""The `nmap` study: its kinematics, its claims and its report."""

import json

import numpy as np
import pytest
from support import run_cli

from creaturegym.benchmarks.studies import nmap
from creaturegym.benchmarks.studies.nmap_claims import CLAIMS
from creaturegym.benchmarks.studies.worm_kinematics import WormRecording, summarize_recording

# Overrides that make a summary's gait the same on land as in water.
SINGLE_GAIT = {"land_period": 13, "land_amplitude": 0.4, "land_speed": 0.3, "gap_share": 1}


@pytest.fixture
def two_gait_summary():
    """Summarise a synthetic wave, which swims for 500 steps and then crawls for 500."""
    on_land = np.arange(1000) >= 500
    periods = np.where(on_land, 60.0, 12.5)
    amplitudes = np.where(on_land, 1.0, 0.5)
    speeds = np.where(on_land, 0.1, 0.3)
    angles = amplitudes[:, None] * np.sin(np.cumsum(2 * np.pi / periods)[:, None] - np.arange(5))
    arrays = np.ones(1000), on_land, speeds, periods, angles
    return summarize_recording(WormRecording(*(array[None] for array in arrays)))


def parse_claims(report):
    """Return the measured value and the verdict of each claim in the report's table."""
    claims = {}
    for line in report.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if len(cells) == 5 and cells[-1].startswith(("holds", "does not hold", "in ")):
            text, _, measured, _, verdict = cells
            claims[text] = measured, verdict
    return claims


def test_kinematics_measure_known_wave(two_gait_summary):
    expected = {
        "water_hz": 1 / 0.375,
        "land_hz": 1 / 1.8,
        "water_amplitude": 0.5,
        "land_amplitude": 1,
        "land_speed": 0.1,
        "water_period": 12.5,
        "between_share": 0,
    }
    actual = {name: two_gait_summary[name] for name in expected}
    assert actual == pytest.approx(expected, rel=0.03)


def test_nmap_claims_distinguish_two_gaits_from_one(two_gait_summary):
    single_gait_summary = two_gait_summary | SINGLE_GAIT
    assert [claim.holds(two_gait_summary, two_gait_summary) for claim in CLAIMS[:5]] == [True] * 5
    verdicts = [claim.holds(single_gait_summary, two_gait_summary) for claim in CLAIMS[:5]]
    assert verdicts == [False] * 5


def test_nmap_report_judges_each_condition_by_seed(two_gait_summary):
    single_gait_summary = two_gait_summary | SINGLE_GAIT
    summaries = {name: [two_gait_summary] * 3 for name in nmap.CONDITIONS}
    summaries["stock-body"] = [single_gait_summary] * 3
    summaries["no-shaping"] = [two_gait_summary, two_gait_summary, single_gait_summary]
    claims = parse_claims("\n\n".join(nmap._format_sections(nmap.FULL, summaries)))
    assert len(claims) == 16
    assert claims["NMAP has two separate periods"] == ("12.5 and 60.0 steps, 0% between", "holds")
    assert claims["Our control: NMAP switches on the stock body"] == (
        "12.5 and 13.0 steps, 0% between",
        "does not hold",
    )
    assert claims["Our control: NMAP switches with no bonus or penalty"] == (
        "12.5 and 44.3 steps, 0% between",
        "in 2 of 3",
    )


@pytest.mark.slow
def test_nmap_study_trains_conditions_and_reports_results(tmp_path):
    run_cli("reproduce", "nmap", "--quick", "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert len(results["summaries"]) == 8
    assert len(list(tmp_path.glob("*.png"))) == 4
    [water_summary] = results["summaries"]["ncap-water"]
    assert water_summary["land_speed"] is None

    claims = parse_claims((tmp_path / "report.md").read_text())
    assert len(claims) == 16
    stroke_steps = water_summary["stroke_steps"]
    assert claims["NCAP in water keeps near its 60-step period"] == (
        f"{stroke_steps:.1f} steps a stroke",
        "holds" if 54 < stroke_steps < 66 else "does not hold",
    )
