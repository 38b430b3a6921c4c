"""The NMAP paper's claims, each with the criterion by which it is judged."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

Summary = Mapping[str, float]


class Claim(NamedTuple):
    text: str
    reported: str
    condition: str
    # A format string over the condition's summary.
    measured_format: str
    criterion: str
    # Given the condition's summary, and that of the full NMAP from the same seed.
    holds: Callable[[Summary, Summary], bool]


def _has_two_periods(summary: Summary, _: Summary) -> bool:
    """Return whether the periods on land and in water form two separate clusters."""
    return summary["land_period"] > 2 * summary["water_period"] and summary["between_share"] < 0.15


_TWO_PERIODS_CRITERION = (
    "land's period is over twice water's, with under 15% of steps in the middle half"
)
_PERIODS_FORMAT = "{water_period:.1f} and {land_period:.1f} steps, {between_share:.0%} between"
_SPEEDS_FORMAT = "{water_speed:.3f} and {land_speed:.3f} m/s"
_AMPLITUDES_FORMAT = "{water_amplitude:.2f} and {land_amplitude:.2f} rad"

CLAIMS = (
    Claim(
        "NMAP has two separate periods",
        "yes",
        "nmap",
        _PERIODS_FORMAT,
        _TWO_PERIODS_CRITERION,
        _has_two_periods,
    ),
    Claim(
        "They are short in water and long on land",
        "10-15 and 55-65 steps",
        "nmap",
        _PERIODS_FORMAT,
        "both medians round to within those ranges",
        lambda summary, _: (
            9.5 <= summary["water_period"] < 15.5 and 54.5 <= summary["land_period"] < 65.5
        ),
    ),
    Claim(
        "NMAP's strokes leave a gap at 1.1-1.5 Hz",
        "yes",
        "nmap",
        "{gap_share:.1%} of strokes",
        "under 5%",
        lambda summary, _: summary["gap_share"] < 0.05,
    ),
    Claim(
        "The crawl has the larger amplitude",
        "yes",
        "nmap",
        _AMPLITUDES_FORMAT,
        "land's is larger",
        lambda summary, _: summary["land_amplitude"] > summary["water_amplitude"],
    ),
    Claim(
        "NMAP is faster in water than on land",
        "by 0.007-0.020 m/s",
        "nmap",
        _SPEEDS_FORMAT,
        "by at least 0.007",
        lambda summary, _: summary["water_speed"] - summary["land_speed"] >= 0.007,
    ),
    Claim(
        "NCAP in water keeps near its 60-step period",
        "58.9 steps",
        "ncap-water",
        "{stroke_steps:.1f} steps a stroke",
        "within 10% of 60",
        lambda summary, _: abs(summary["stroke_steps"] - 60) < 6,
    ),
    Claim(
        "On the curriculum, NCAP's period collapses",
        "19.8 steps",
        "ncap",
        "{stroke_steps:.1f} steps a stroke",
        "under 40",
        lambda summary, _: summary["stroke_steps"] < 40,
    ),
    Claim(
        "NCAP's rhythm is the same on both grounds",
        "yes",
        "ncap",
        "{water_hz:.2f} and {land_hz:.2f} Hz",
        "within 15%",
        lambda summary, _: (
            abs(summary["land_hz"] - summary["water_hz"]) < 0.15 * summary["water_hz"]
        ),
    ),
    Claim(
        "NCAP's two speeds converge",
        "yes",
        "ncap",
        _SPEEDS_FORMAT,
        "within 25%",
        lambda summary, _: summary["land_speed"] > 0.75 * summary["water_speed"],
    ),
    Claim(
        "Without neuromodulation, the crawl's period contracts",
        "yes",
        "no-neuromodulation",
        _PERIODS_FORMAT,
        "land's is 10% below NMAP's",
        lambda summary, baseline: summary["land_period"] < 0.9 * baseline["land_period"],
    ),
    Claim(
        "Without the bistability term, commitment collapses",
        "yes",
        "no-bistability",
        _PERIODS_FORMAT,
        "the first claim's test fails",
        lambda summary, baseline: not _has_two_periods(summary, baseline),
    ),
    Claim(
        "Without it, performance in water drops",
        "by 16%",
        "no-bistability",
        _SPEEDS_FORMAT,
        "water's speed is 8% below NMAP's",
        lambda summary, baseline: summary["water_speed"] < 0.92 * baseline["water_speed"],
    ),
    Claim(
        "Without anisotropic drag, switching persists",
        "yes",
        "no-anisotropy",
        _PERIODS_FORMAT,
        "as the first claim",
        _has_two_periods,
    ),
    Claim(
        "Without it, the crawl over-amplifies",
        "yes",
        "no-anisotropy",
        _AMPLITUDES_FORMAT,
        "land's is 10% above NMAP's",
        lambda summary, baseline: summary["land_amplitude"] > 1.1 * baseline["land_amplitude"],
    ),
    Claim(
        "Our control: NMAP switches on the stock body",
        "its own body",
        "stock-body",
        _PERIODS_FORMAT,
        "as the first claim",
        _has_two_periods,
    ),
    Claim(
        "Our control: NMAP switches with no bonus or penalty",
        "not tried",
        "no-shaping",
        _PERIODS_FORMAT,
        "as the first claim",
        _has_two_periods,
    ),
)
