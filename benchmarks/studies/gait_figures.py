"""The figures and the video of the fly's gait studies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw

from creaturegym.agents.factory import make_agent
from creaturegym.agents.fly import sensors
from creaturegym.agents.fly.automaton import Automaton
from creaturegym.benchmarks.report import open_figure
from creaturegym.benchmarks.video import MAX_FPS, add_caption, iterate_frames, write_video
from creaturegym.core.arrays import Float32Array
from creaturegym.envs.base import Frame, Trace
from creaturegym.envs.factory import make_env
from creaturegym.envs.fly.gait_metrics import get_footfalls
from creaturegym.layouts import fly as layout

FOOTFALL_STEPS = 60


def draw_evolution(metrics_path: Path, reported_return: float, path: Path) -> None:
    """Plot the returns of each generation in `metrics_path`, and the paper's, in mm."""
    log = np.genfromtxt(metrics_path, delimiter=",", names=True)
    with open_figure(path, 7, 4) as figure:
        axes = figure.subplots()
        for column in ("best_so_far", "best", "median"):
            axes.plot(log["generation"], log[column], label=column.replace("_", " "))
        axes.axhline(reported_return, color="0.4", ls="--", label="the paper's best, as reported")
        axes.set(xlabel="generation", ylabel="F (mm)")
        figure.legend(loc="outside upper center", ncols=4)


def draw_gain_sweep(sweeps: Mapping[str, list[dict[str, Any]]], path: Path) -> None:
    """Plot each automaton's return, Lyapunov exponent and change rate against its gain."""
    labels = {"returns": "F (mm)", "lyapunov": "λ (per tick)", "change_rate": "state-change rate"}
    with open_figure(path, 11, 3.7) as figure:
        panels = figure.subplots(1, len(labels))
        for axes, (key, label) in zip(panels, labels.items(), strict=True):
            for points in sweeps.values():
                values = np.array([point[key] for point in points])
                gains = [point["gain"] for point in points]
                axes.errorbar(gains, values.mean(axis=1), values.std(axis=1), marker="o")
            axes.axhline(0, color="0.8", zorder=0)
            axes.set(xlabel="gain", ylabel=label)
        figure.legend(panels[0].containers, list(sweeps), loc="outside upper center", ncols=3)


def draw_footfalls(traces: Mapping[str, Trace], path: Path) -> None:
    """Draw the last steps of each episode, in black where a leg touches the ground."""
    with open_figure(path, 9, 0.3 + 1.7 * len(traces)) as figure:
        for position, (name, trace) in enumerate(traces.items(), start=1):
            contacts = get_footfalls(trace)[-FOOTFALL_STEPS:]
            end_step = len(trace["reward"])
            start_step = end_step - len(contacts)
            extent = (start_step * layout.DT, end_step * layout.DT, len(layout.LEGS) - 0.5, -0.5)
            axes = figure.add_subplot(len(traces), 1, position)
            axes.imshow(contacts.T, "Greys", vmin=0, vmax=1, aspect="auto", extent=extent)
            axes.set_yticks(range(len(layout.LEGS)), [leg.upper() for leg in layout.LEGS])
            axes.set_title(name, loc="left")
        axes.set_xlabel("time (s); black is contact with the ground")


def write_grid_video(spec: str, steps: int, path: Path) -> None:
    """Write a video of the fly beside its automaton's grid.

    Every step is a frame, since skipping any would alias a cycle of two or four steps.
    """
    with make_env("FlyWalk-v0", max_episode_steps=steps, render_mode="rgb_array") as env:
        agent = make_agent(spec, env)
        assert isinstance(agent, Automaton)
        caption = f"{1 / (MAX_FPS * layout.DT):g} times slower"
        frames = (
            np.hstack([add_caption(frame, caption), _render_grid(agent.grid, len(frame))])
            for frame in iterate_frames(env, agent, seed=0, stride=1)
        )
        write_video(path, frames, MAX_FPS)


def _render_grid(grid: Float32Array, size: int) -> Frame:
    """Render the four channels from -1 (blue) to 1 (red), in a square of `size` pixels.

    The motor cells are outlined.
    """
    image = Image.new("RGB", (size, size), "white")
    canvas = ImageDraw.Draw(image)
    panel_size = size // 2
    cell_size = (panel_size - 32) // sensors.GRID_SIZE
    for channel, values in enumerate(grid):
        left = channel % 2 * panel_size + 16
        top = channel // 2 * panel_size + 24
        colors = Image.fromarray(matplotlib.colormaps["RdBu_r"]((values + 1) / 2, bytes=True))
        panel = colors.resize([cell_size * sensors.GRID_SIZE] * 2, Image.Resampling.NEAREST)
        image.paste(panel, (left, top))
        canvas.text((left, top - 5), f"channel {channel}", "black", anchor="ls", font_size=14)
        if channel == 0:
            right = left + cell_size * sensors.MOTOR_COLUMNS
            bottom = top + cell_size * sensors.MOTOR_ROWS
            canvas.rectangle((left, top, right, bottom), outline="black", width=3)
            canvas.text((right, top - 5), "motors", "black", anchor="rs", font_size=14)
    return np.asarray(image)
