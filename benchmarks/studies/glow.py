"""The `glow` study: how often two being.0 agents meet, with controls for each sensor."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from creaturegym.agents.factory import make_agent
from creaturegym.benchmarks.evaluation import collect_columns, evaluate
from creaturegym.benchmarks.report import Report, format_markdown_table, open_figure
from creaturegym.benchmarks.statistics import compute_bootstrap_interval
from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.factory import make_env
from creaturegym.rollouts.executors import Workers, open_executor
from creaturegym.rollouts.trajectories import record_trajectories

ENV_ID = "Being0Glow-v0"
CONDITIONS: dict[str, dict[str, Any]] = {
    "lamp off": {"lamp": False},
    "lamp off, slot 8 zeroed": {"lamp": False, "glow_slot": False},
    "lamp off, blind": {"lamp": False, "blind": True},
    "lamp on": {},
    "lamp on, blind": {"blind": True},
}
PLOTTED_CONDITIONS = ("lamp off", "lamp off, blind")
PLOTTED_SEED_COUNT = 4


def reproduce(
    output_directory: Path, quick: bool, workers: Workers, agents: Sequence[str]
) -> Report:
    """Evaluate both learners and `agents`, on the same seeds in every condition."""
    episode_count = 6 if quick else 100
    specs = list(dict.fromkeys(("kalman", "being0", *agents)))
    for spec in specs:
        make_agent(spec, make_env(ENV_ID))  # raises for an invalid spec, before any episode runs
    results: dict[str, dict[str, Any]] = {spec: {} for spec in specs}
    rows = []
    with open_executor(workers) as executor:
        for spec, condition in create_progress_bar(list(product(specs, CONDITIONS))):
            env = make_env(ENV_ID, **CONDITIONS[condition])
            scores = evaluate(env, spec, episode_count, workers=executor)
            columns = collect_columns(scores["episodes"])
            results[spec][condition] = columns
            meeting_rate = _format_meeting_rate(int(sum(columns["met"])), episode_count)
            rows.append((spec, condition, meeting_rate, _format_separation(columns["separation"])))
    _draw_paths(specs[0], output_directory / "paths.png")
    sections = [
        "# Two creatures",
        f"Seeds 0 to {episode_count - 1}. A pair has met if its mean separation over the last "
        "epoch is under 0.5 m. "
        "Intervals are 95%: Wilson's for the rate, a bootstrap for the median.",
        format_markdown_table(("Agent", "Condition", "Met", "Median separation (m)"), rows),
        "![Paths](paths.png)",
    ]
    return Report(sections, {"episodes": results})


def _format_meeting_rate(met_count: int, episode_count: int) -> str:
    """Format the rate with its 95% Wilson interval."""
    result = stats.binomtest(met_count, episode_count)
    low, high = result.proportion_ci(method="wilson")
    return f"{result.statistic:.0%} [{low:.0%}, {high:.0%}]"


def _format_separation(separations: list[float]) -> str:
    """Format the median of `separations`, in metres, with its 95% bootstrap interval."""
    median, low, high = compute_bootstrap_interval(np.median, [separations])
    return f"{median:.2f} [{low:.2f}, {high:.2f}]"


def _draw_paths(spec: str, path: Path) -> None:
    """Draw both agents' paths, with a row for each plotted condition and a column for each seed."""
    with open_figure(path, 11, 6) as figure:
        panel_rows = figure.subplots(len(PLOTTED_CONDITIONS), PLOTTED_SEED_COUNT)
        for panels, condition in zip(panel_rows, PLOTTED_CONDITIONS, strict=True):
            env = make_env(ENV_ID, **CONDITIONS[condition])
            agent = make_agent(spec, env)
            data = record_trajectories(env, agent, range(PLOTTED_SEED_COUNT), include=["pose"])
            for seed, axes in enumerate(panels):
                length = data["length"][seed]
                x = data["pose_x"][seed, :length, :2]
                y = data["pose_y"][seed, :length, :2]
                axes.plot(x, y, marker="o", markevery=[-1], lw=1)
                axes.plot(x[0], y[0], "k+")
                axes.set_title(f"{condition}, seed {seed}", fontsize=10)
                axes.set_aspect("equal", "datalim")
        figure.suptitle(f"Two {spec} creatures, from birth (+) to the end (●), in metres")
