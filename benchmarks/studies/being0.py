"""The `being0` study: every simulated experiment of the being.0 paper."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from creaturegym.benchmarks.evaluation import collect_columns
from creaturegym.benchmarks.report import Report, format_markdown_table, open_figure
from creaturegym.benchmarks.studies import being0_episodes as episodes
from creaturegym.benchmarks.studies.being0_claims import CHARGE, ERROR, Results, judge_claims
from creaturegym.core.errors import InputError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.being0.config import EPOCH_STEPS
from creaturegym.rollouts.executors import Workers, open_executor

EpisodeFunction = Callable[[int], dict[str, Any]]  # from a seed to its scores

WIDTHS = (32, 128, 256)
LAMP_SETTINGS: dict[str, dict[str, Any]] = {"static": {}, "drifting": {"drift": True}}
SENSOR_SETTINGS = {
    "": {},
    ", camera": {"camera": True},
    ", camera alone": {"camera": True, "dim_panels": True},
}


def _build_v1_condition(epochs: int = 15, **agent_settings: Any) -> EpisodeFunction:
    """Build a condition of sections 4.1 to 4.6, which are in v1, with 32 units by default."""
    return partial(
        episodes.run_learner_episode,
        version="v1",
        env_settings={"max_episode_steps": epochs * EPOCH_STEPS},
        agent_settings={"units": 32} | agent_settings,
    )


CONDITIONS: dict[str, EpisodeFunction] = {
    "normalising": partial(episodes.run_normalization_episode, units=32),
    "gradient": partial(episodes.run_gradient_episode, units=32),
    "policy gradient": _build_v1_condition(self_model=False, charge_gate=False, candidates=1),
    "self-model": _build_v1_condition(charge_gate=False, candidates=1),
    "charge gate": _build_v1_condition(candidates=1),
    **{f"{factor}× life": _build_v1_condition(15 * factor, candidates=1) for factor in (2, 4, 8)},
    **{f"{units} units": _build_v1_condition(units=units) for units in WIDTHS},
    **{f"oracles, {units}": partial(episodes.run_oracle_episodes, units=units) for units in WIDTHS},
    **{
        f"{version}, {name}": partial(
            episodes.run_untrained_episode, version=version, may_advance=may_advance
        )
        for version in ("v1", "v2")
        for name, may_advance in (("held", False), ("may advance", True))
    },
    **{
        lamp + sensors: partial(
            episodes.run_learner_episode,
            version="v2",
            env_settings=lamp_settings | sensor_settings,
            agent_settings={},
        )
        for lamp, lamp_settings in LAMP_SETTINGS.items()
        for sensors, sensor_settings in SENSOR_SETTINGS.items()
    },
}

_ABLATION_CONDITIONS = ("policy gradient", "self-model", "charge gate", "32 units")
_CAMERA_CONDITIONS = [lamp + sensors for lamp in LAMP_SETTINGS for sensors in SENSOR_SETTINGS]
_ORACLE_CONDITIONS = [f"oracles, {units}" for units in WIDTHS]
# The title, the measure and the conditions of each panel of conditions.png.
PANELS = (
    ("4.2, 4.3, 4.5: the rungs (the last adds candidates)", CHARGE, _ABLATION_CONDITIONS),
    ("The same", ERROR, _ABLATION_CONDITIONS),
    ("4.4: longer lives", ERROR, ("charge gate", "2× life", "4× life", "8× life")),
    ("4.6: living at each width", ERROR, [f"{units} units" for units in WIDTHS]),
    ("4.6: the linear oracle", "linear_error_deg", _ORACLE_CONDITIONS),
    ("4.6: the nonlinear oracle", "nonlinear_error_deg", _ORACLE_CONDITIONS),
    ("4.8: untrained", CHARGE, ("v1, held", "v1, may advance", "v2, held", "v2, may advance")),
    ("4.9: the camera, in v2", CHARGE, _CAMERA_CONDITIONS),
    ("The same", ERROR, _CAMERA_CONDITIONS),
    ("The same, frozen", "probe_final_charge", _CAMERA_CONDITIONS),
)


def reproduce(
    output_directory: Path, quick: bool, workers: Workers, agents: Sequence[str]
) -> Report:
    """Run every condition on the same seeds, and judge the paper's claims."""
    if agents:
        raise InputError(
            f"the being0 study uses the paper's learner and takes no --agent, got {list(agents)}"
        )
    seeds = range(4 if quick else 100)
    with open_executor(workers) as executor:
        pending_rows = {
            name: executor.map(function, seeds) for name, function in CONDITIONS.items()
        }
        results = {
            name: collect_columns(rows)
            for name, rows in create_progress_bar(pending_rows.items(), unit="condition")
        }
    _draw_mechanisms(results, output_directory / "mechanisms.png")
    _draw_conditions(results, output_directory / "conditions.png")
    rows = [
        (*verdict[:-1], "holds" if verdict.holds else "does not hold")
        for verdict in judge_claims(results)
    ]
    sections = [
        "# being.0",
        f"Seeds 0 to {seeds[-1]} in each condition. The world and learner are our reconstruction, "
        "so a claim that does not hold here may still hold in the paper's own.",
        format_markdown_table(("Claim", "Reported", "Ours", "Test", "Verdict"), rows),
        "![Sections 4.1 and 4.2](mechanisms.png)",
        "![The other sections](conditions.png)",
    ]
    return Report(sections, {"conditions": results})


def _plot_quartiles(axes: Axes, series: list[list[float]], first_epoch: int, label: str) -> None:
    """Plot each epoch's median and quartiles, over the episodes in `series` that reach it."""
    epochs = [[value for value in epoch if value is not None] for epoch in zip_longest(*series)]
    low, median, high = np.transpose([np.percentile(epoch, (25, 50, 75)) for epoch in epochs])
    epoch_numbers = np.arange(len(epochs)) + first_epoch
    axes.plot(epoch_numbers, median, marker=".", label=label)
    axes.fill_between(epoch_numbers, low, high, alpha=0.2)


def _draw_mechanisms(results: Results, path: Path) -> None:
    with open_figure(path, 10, 3.8) as figure:
        variance_axes, cosine_axes = figure.subplots(1, 2)
        _plot_quartiles(variance_axes, results["normalising"]["variances"], 0, "")
        variance_axes.set(yscale="log", xlabel="epoch", ylabel="running variance of h", title="4.1")
        variance_axes.yaxis.set_major_formatter("{x:g}")
        variance_axes.minorticks_off()
        _plot_quartiles(cosine_axes, results["normalising"]["cosines"], 1, "running normalisation")
        _plot_quartiles(cosine_axes, results["gradient"]["cosines"], 1, "policy gradient")
        cosine_axes.set(
            xlabel="epoch", ylabel="cosine to the true gradient", ylim=(-1, 1), title="4.1, 4.2"
        )
        cosine_axes.legend()


def _draw_conditions(results: Results, path: Path) -> None:
    with open_figure(path, 12, 12) as figure:
        panels = figure.subplots(len(PANELS) // 2, 2).ravel()
        for axes, (title, measure, names) in zip(panels, PANELS, strict=True):
            for row, name in enumerate(names):
                values = results[name][measure]
                axes.plot(values, [row] * len(values), "|", color="0.7")
                axes.plot(np.mean(values), row, "o", color="tab:blue")
            axes.set_yticks(range(len(names)), names)
            axes.set(xlabel=measure.replace("_", " "), ylim=(len(names) - 0.5, -0.5))
            axes.set_title(title, loc="left", fontsize=11)
        figure.suptitle("Each seed, and the mean")
