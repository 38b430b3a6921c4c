"""The fly's three tasks with cues: each shipped automaton, compared with its blind control."""

from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec
from matplotlib.axes import Axes

from creaturegym.agents.factory import make_agent
from creaturegym.agents.protocols import Agent
from creaturegym.benchmarks.evaluation import collect_columns
from creaturegym.benchmarks.report import format_markdown_table, open_figure
from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.base import Trace
from creaturegym.envs.factory import make_env
from creaturegym.envs.registry import load_task
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.rollouts.runner import compute_measures, run_episode

SHOVE = "FlyShove-v0"
CHEMOTAXIS = "FlyChemotaxis-v0"
ESCAPE = "FlyEscape-v0"
# For each task, the table heading of each measure.
COLUMNS = {
    SHOVE: {"heading_error_deg": "heading error (°)", "distance_mm": "mm walked"},
    CHEMOTAXIS: {"reached": "reached", "seconds": "seconds, if it did"},
    ESCAPE: {"escaped": "escaped", "moved_away": "moved away from a threat at the side"},
}
BINARY_MEASURES = ("reached", "escaped", "moved_away", "stayed_upright")
CUE_CONDITIONS: dict[str, dict[str, Any]] = {"with its cues": {}, "blind": {"blind": True}}
FORCE_CONDITIONS: dict[str, dict[str, Any]] = {
    "with its cues, at the author's force of 6": {"force": 6},
    "blind, at that force": {"force": 6, "blind": True},
    "blind, with no shove": {"force": 0, "blind": True},
}
CHEMOTAXIS_PLOT_RANGE = 26  # mm to each side of the start


class EpisodeResult(NamedTuple):
    scores: dict[str, float]
    trace: Trace


TaskResults = Mapping[str, Mapping[str, list[EpisodeResult]]]  # by env id, then by condition


def run_tasks(seed_count: int, quick: bool, executor: Executor) -> TaskResults:
    """Run each task's shipped `best` in each condition, on seeds 0 to `seed_count - 1`."""
    episodes: dict[str, dict[str, list[EpisodeResult]]] = {}
    for env_id in create_progress_bar(COLUMNS, unit="task"):
        conditions = CUE_CONDITIONS
        if env_id == SHOVE and not quick:
            conditions = CUE_CONDITIONS | FORCE_CONDITIONS
        for name, settings in conditions.items():
            with make_env(env_id, **settings) as env:
                assert env.spec
                run_job = partial(_run_scored_episode, env.spec, make_agent("builtin:best", env))
            episodes.setdefault(env_id, {})[name] = list(executor.map(run_job, range(seed_count)))
    return episodes


def _run_scored_episode(env_spec: EnvSpec, agent: Agent, seed: int) -> EpisodeResult:
    env = get_worker_env(env_spec)
    trace = run_episode(env, agent, seed)
    return EpisodeResult(compute_measures(env, trace), trace)


def collect_scores(episodes: TaskResults) -> dict[str, dict[str, list[dict[str, float]]]]:
    """Return the scores of `episodes` without their traces, in the same nesting."""
    return {
        env_id: {
            name: [episode.scores for episode in results] for name, results in conditions.items()
        }
        for env_id, conditions in episodes.items()
    }


def format_sections(episodes: TaskResults, seed_count: int) -> list[str]:
    """Format the report's Markdown sections, with a table for each task."""
    sections = [
        f"## The closed loop, on seeds 0 to {seed_count - 1}",
        "Each task's shipped `best`. Blind is the same automaton with both cues zeroed.",
        "![Paths from above](paths.png)",
    ]
    for env_id, conditions in collect_scores(episodes).items():
        headings = COLUMNS[env_id] | {"stayed_upright": "never tipped"}
        rows = [
            (name, *(_format_cell(key, collect_columns(scores).get(key, [])) for key in headings))
            for name, scores in conditions.items()
        ]
        sections += [f"### {env_id}", format_markdown_table(("", *headings.values()), rows)]
        sections.append(f"The author reports {load_task(env_id).rankings[0].reported}.")
    return sections


def _format_cell(measure: str, values: list[float]) -> str:
    if measure in BINARY_MEASURES:
        return f"{sum(values):.0f} of {len(values)}"
    if not values:
        return ""
    decimal_places = 2 if measure == "seconds" else 1
    return f"{fmean(values):.{decimal_places}f}"


def draw_paths(episodes: TaskResults, path: Path) -> None:
    """Draw the paths from above: a column for each task, with the blind control underneath."""
    with open_figure(path, 12, 7.5) as figure:
        panels = figure.subplots(len(CUE_CONDITIONS), len(episodes), sharex="col", sharey="col")
        for column, (env_id, conditions) in zip(panels.T, episodes.items(), strict=True):
            for axes, name in zip(column, CUE_CONDITIONS, strict=True):
                for episode in conditions[name]:
                    legend = _DRAW_FUNCTIONS[env_id](axes, episode.trace)
                axes.set(title=f"{env_id}, {name}\n{legend}", xlabel="x (mm)", ylabel="y (mm)")
                axes.set_aspect("equal")


def _draw_shove(axes: Axes, trace: Trace) -> str:
    x = trace["x_position"]
    y = trace["y_position"]
    onset = trace["shoved"].argmax()
    axes.plot(x, y, color="tab:blue", lw=0.7, alpha=0.6)
    axes.plot(x[onset], y[onset], ".", color="tab:red", zorder=3)
    return "red: where it is shoved"


def _draw_chemotaxis(axes: Axes, trace: Trace) -> str:
    color = "tab:green" if trace["reached"][-1] else "0.6"
    axes.plot(trace["x_position"], trace["y_position"], color=color, lw=0.8)
    axes.plot(trace["source_x"][0], trace["source_y"][0], "o", color=color)
    axes.set(
        xlim=(-CHEMOTAXIS_PLOT_RANGE, CHEMOTAXIS_PLOT_RANGE),
        ylim=(-CHEMOTAXIS_PLOT_RANGE, CHEMOTAXIS_PLOT_RANGE),
    )
    return "dots: sources, green if reached"


def _draw_escape(axes: Axes, trace: Trace) -> str:
    onset = trace["threat_present"].argmax()
    origin_x = trace["x_position"][onset]
    origin_y = trace["y_position"][onset]
    x = trace["x_position"][onset:] - origin_x
    y = trace["y_position"][onset:] - origin_y
    color = "tab:purple" if np.sin(trace["threat_bearing"][onset]) > 0 else "tab:orange"
    axes.plot(x, y, color=color, lw=0.8)
    axes.plot(
        trace["threat_x"][onset] - origin_x, trace["threat_y"][onset] - origin_y, ".", color=color
    )
    if trace["hit"][-1]:
        axes.plot(x[-1], y[-1], "x", color="black", zorder=3)
    return "dots: threats, as they appear; ×: hit"


# Each draws one episode's path, and returns the panel's legend.
_DRAW_FUNCTIONS = {SHOVE: _draw_shove, CHEMOTAXIS: _draw_chemotaxis, ESCAPE: _draw_escape}
