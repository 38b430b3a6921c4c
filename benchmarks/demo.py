"""The demo: being.0's learners and baselines each run one episode of seeking the lamp."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from creaturegym.agents.factory import make_agent
from creaturegym.benchmarks.report import open_figure
from creaturegym.benchmarks.video import FrameRate, add_caption, iterate_frames, write_video
from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.base import Frame, Trace
from creaturegym.envs.being0 import config
from creaturegym.envs.factory import make_env
from creaturegym.rollouts.runner import compute_measures, run_episode, run_frozen_probe

ENV_ID = "Being0World-v2"
# Each agent's role, which its label shows.
AGENTS = {
    "kalman": "learns",
    "being0": "learns",
    "braitenberg": "scripted",
    "oracle": "privileged",
    "random": "floor",
    "still": "floor",
}
OUTPUT_FILES = ("life.png", "life.gif")
VIDEO_AGENTS = ("kalman", "being0", "random")
PLAYBACK_SPEED = 50  # simulated seconds per second of video
SMOOTHING_STEPS = 50


def run_and_plot_episodes(output_directory: Path, seed: int) -> dict[str, dict[str, float]]:
    """Run every agent on `seed`, write `life.png`, and return each agent's measures by label."""
    traces = {}
    scores = {}
    with make_env(ENV_ID) as env:
        for name in create_progress_bar(AGENTS, unit="episode"):
            agent = make_agent(f"builtin:{name}", env)
            label = _format_label(name)
            traces[label] = run_episode(env, agent, seed)
            measures = compute_measures(env, traces[label])
            scores[label] = measures | run_frozen_probe(env, agent, seed)
    with open_figure(output_directory / "life.png", 12, 3.9) as figure:
        _plot_traces(traces, figure)
    return scores


def write_animation(output_directory: Path, seed: int) -> None:
    """Write `life.gif`, which shows three of the agents' episodes side by side."""
    with make_env(ENV_ID) as env:
        frame_rate = FrameRate.from_env(env, PLAYBACK_SPEED)
    videos = [_iterate_captioned_frames(name, seed, frame_rate.stride) for name in VIDEO_AGENTS]
    frames = map(np.hstack, zip(*videos, strict=False))
    write_video(output_directory / "life.gif", frames, frame_rate.fps)


def _format_label(agent_name: str) -> str:
    return f"{agent_name} ({AGENTS[agent_name]})"


def _iterate_captioned_frames(agent_name: str, seed: int, stride: int) -> Iterator[Frame]:
    with make_env(ENV_ID, render_mode="rgb_array") as env:
        agent = make_agent(f"builtin:{agent_name}", env)
        for frame in iterate_frames(env, agent, seed, stride):
            yield add_caption(frame, _format_label(agent_name))


def _plot_traces(traces: dict[str, Trace], figure: Figure) -> None:
    """Plot each agent's charge, distance to the lamp and bearing error against time."""
    charge_axes, distance_axes, bearing_axes = figure.subplots(1, 3)
    window = np.full(SMOOTHING_STEPS, 1 / SMOOTHING_STEPS)
    for label, trace in traces.items():
        seconds = config.DT * np.arange(1, len(trace["charge"]) + 1)
        style = {"lw": 2.4, "zorder": 3} if "learns" in label else {"lw": 1.2, "ls": "--"}
        charge_axes.plot(seconds, trace["charge"], label=label, **style)
        distance_axes.plot(seconds, trace["distance"], **style)
        degrees = np.degrees(np.abs(trace["bearing"]))
        smoothed_degrees = np.convolve(degrees, window, "valid")
        bearing_axes.plot(seconds[SMOOTHING_STEPS - 1 :], smoothed_degrees, **style)
    charge_axes.axhspan(0, config.SURVIVAL_CHARGE, color="0.93", label="below survival")
    charge_axes.set(ylabel="charge", ylim=(0, 1))
    distance_axes.set(ylabel="distance to the lamp's centre (m)", ylim=(0, None))
    bearing_axes.set(ylabel="angle off the lamp (degrees)")
    for axes in (charge_axes, distance_axes, bearing_axes):
        axes.set(xlabel="age (s)")
    figure.legend(loc="outside upper center", ncols=len(traces) + 1, fontsize=9)
