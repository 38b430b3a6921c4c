"""The being.0 paper's claims, each with the criterion by which it is judged."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

Results = Mapping[str, Mapping[str, list[Any]]]  # by condition, then by measure, a value per seed

ERROR = "orientation_error_deg"
CHARGE = "final_charge"


class Verdict(NamedTuple):
    claim: str
    reported: str
    measured: str
    criterion: str
    holds: bool


def judge_claims(results: Results) -> Iterator[Verdict]:
    """Yield a verdict for each claim, in the order of the paper's sections."""
    yield from _judge_gradient_claims(results)
    yield from _judge_learner_claims(results)
    yield from _judge_width_claims(results)
    yield from _judge_travel_claims(results)
    yield from _judge_camera_claims(results)


def _compute_mean(results: Results, condition: str, measure: str) -> float:
    return float(np.mean(results[condition][measure]))


def _compute_error_std(results: Results, condition: str) -> float:
    return float(np.std(results[condition][ERROR]))


def _compute_mean_cosine(results: Results, condition: str) -> float:
    return float(np.mean(np.concatenate(results[condition]["cosines"])))


def _compute_charge_gain(results: Results, condition: str, baseline: str) -> float:
    return _compute_mean(results, condition, CHARGE) - _compute_mean(results, baseline, CHARGE)


def _judge_gradient_claims(results: Results) -> Iterator[Verdict]:
    """Judge sections 4.1 and 4.2."""
    variance = np.median([by_epoch[2] for by_epoch in results["normalising"]["variances"]])
    yield Verdict(
        "4.1 The running variance collapses",
        "to about 4e-4 by tick 500",
        f"{variance:.1e}",
        "under 1e-3",
        bool(variance < 1e-3),
    )
    normalization_cosine = _compute_mean_cosine(results, "normalising")
    yield Verdict(
        "4.1 That adaptation is directionless",
        "yes",
        f"cosine {normalization_cosine:.3f}",
        "within ±0.2",
        abs(normalization_cosine) < 0.2,
    )
    gradient_cosine = _compute_mean_cosine(results, "gradient")
    yield Verdict(
        "4.2 The policy gradient is near-optimal",
        "cosine 0.998",
        f"cosine {gradient_cosine:.3f}",
        "over 0.9",
        gradient_cosine > 0.9,
    )
    error_std = _compute_error_std(results, "self-model")
    yield Verdict(
        "4.2 Orientation depends heavily on the seed",
        "44° std",
        f"{error_std:.1f}° std",
        "over 22°",
        error_std > 22,
    )


def _judge_learner_claims(results: Results) -> Iterator[Verdict]:
    """Judge sections 4.3 to 4.5."""
    ungated_survival = _compute_mean(results, "self-model", "survived")
    gated_survival = _compute_mean(results, "charge gate", "survived")
    charge_gain = _compute_charge_gain(results, "charge gate", "self-model")
    yield Verdict(
        "4.3 The charge gate resolves survival",
        "60% to 100%; charge +0.218",
        f"{ungated_survival:.0%} to {gated_survival:.0%}; charge {charge_gain:+.3f}",
        "up by 10 points, or by 0.1",
        gated_survival - ungated_survival > 0.1 or charge_gain > 0.1,
    )
    short_episode_std = _compute_error_std(results, "charge gate")
    long_episode_std = _compute_error_std(results, "8× life")
    yield Verdict(
        "4.4 A longer life does not shrink the spread",
        "44.06° to 44.89° std",
        f"{short_episode_std:.1f}° to {long_episode_std:.1f}° std",
        "it falls by under a fifth",
        long_episode_std > 0.8 * short_episode_std,
    )
    one_candidate_error = _compute_mean(results, "charge gate", ERROR)
    four_candidate_error = _compute_mean(results, "32 units", ERROR)
    yield Verdict(
        "4.5 Birth candidates improve orientation",
        "73.7° to 57.5°",
        f"{one_candidate_error:.1f}° to {four_candidate_error:.1f}°",
        "it falls by a tenth",
        four_candidate_error < 0.9 * one_candidate_error,
    )


def _judge_width_claims(results: Results) -> Iterator[Verdict]:
    """Judge section 4.6."""
    linear_errors = results["oracles, 32"]["linear_error_deg"]
    nonlinear_errors = results["oracles, 32"]["nonlinear_error_deg"]
    failed_fraction = np.mean(np.minimum(linear_errors, nonlinear_errors) > 45)
    yield Verdict(
        "4.6 Some 32-unit interiors hold no light signal",
        "1 seed in 5: 79° linear, 97° nonlinear",
        f"{failed_fraction:.0%} of seeds; "
        f"at worst {max(linear_errors):.1f}° and {max(nonlinear_errors):.1f}°",
        "both oracles over 45° in 5% of seeds",
        bool(failed_fraction >= 0.05),
    )
    oracle_error = _compute_mean(results, "oracles, 128", "linear_error_deg")
    yield Verdict(
        "4.6 At 128 units it is linearly present",
        "0.09°",
        f"{oracle_error:.2f}°",
        "under 5°",
        oracle_error < 5,
    )
    errors = {units: _compute_mean(results, f"{units} units", ERROR) for units in (32, 128, 256)}
    yield Verdict(
        "4.6 Living at 128 units beats 32",
        "57.5° to 44°",
        f"{errors[32]:.1f}° to {errors[128]:.1f}°",
        "it falls by a tenth",
        errors[128] < 0.9 * errors[32],
    )
    yield Verdict(
        "4.6 256 units regress",
        "yes",
        f"{errors[128]:.1f}° to {errors[256]:.1f}°",
        "it rises by a tenth",
        errors[256] > 1.1 * errors[128],
    )


def _judge_travel_claims(results: Results) -> Iterator[Verdict]:
    """Judge section 4.8."""
    v1_gain = _compute_charge_gain(results, "v1, may advance", "v1, held")
    yield Verdict(
        "4.8 Untrained, travel gains nothing in v1",
        "+0.0005",
        f"{v1_gain:+.4f}",
        "within ±0.02",
        abs(v1_gain) < 0.02,
    )
    v2_gain = _compute_charge_gain(results, "v2, may advance", "v2, held")
    yield Verdict(
        "4.8 Untrained, travel opens a gap in v2",
        "+0.193",
        f"{v2_gain:+.4f}",
        "over 0.1",
        v2_gain > 0.1,
    )
    survival = _compute_mean(results, "static", "survived")
    charge = _compute_mean(results, "static", CHARGE)
    distance = _compute_mean(results, "static", "final_distance")
    yield Verdict(
        "4.8 In v2 the learner approaches, and survives",
        "90%; charge 0.636; one goes from 5 m to 2 m",
        f"{survival:.0%}; charge {charge:.3f}; {distance:.1f} m",
        "80% survive, within 2 m",
        survival >= 0.8 and distance < 2,
    )


def _judge_camera_claims(results: Results) -> Iterator[Verdict]:
    """Judge section 4.9."""
    static_gain = _compute_charge_gain(results, "static, camera", "static")
    yield Verdict(
        "4.9 The camera helps substantially",
        "charge +0.20",
        f"charge {static_gain:+.3f}",
        "over 0.1",
        static_gain > 0.1,
    )
    drifting_gain = _compute_charge_gain(results, "drifting, camera", "drifting")
    yield Verdict(
        "4.9 It helps more with a static lamp than a drifting one",
        "yes",
        f"{static_gain:+.3f} and {drifting_gain:+.3f}",
        "by over 0.02",
        static_gain > drifting_gain + 0.02,
    )
    errors = np.array(results["static, camera alone"][ERROR])
    edge_fraction = np.mean(abs(errors - 30) < 10)
    yield Verdict(
        "4.9 With the camera alone, it holds the lamp at the frame's edge",
        "70% at about 30°",
        f"{edge_fraction:.0%} at 20-40°; the median is {np.median(errors):.1f}°",
        "over half",
        bool(edge_fraction > 0.5),
    )
