"""The brain study's figures, and its video."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from creaturegym.agents.fly.brain.agent import GiantFibre
from creaturegym.agents.fly.brain.circuit import DESCENDING_TYPES, EYE_TYPES, SIDES
from creaturegym.benchmarks.report import open_figure
from creaturegym.benchmarks.video import MAX_FPS, write_video
from creaturegym.envs.base import Frame
from creaturegym.envs.registry import get_task
from creaturegym.layouts.fly import CUES, DT
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.runner import iterate_steps
from creaturegym.rollouts.trajectories import record_trajectories

SEED = 0
SIDE_COLORS = {"left": "tab:purple", "right": "tab:orange"}


class Raster(NamedTuple):
    """A saved spike raster, and the position of its time axis as fractions of the image's width."""

    path: Path
    axis_start: float
    step_width: float


def draw_dose_response(
    curves: Mapping[str, Mapping[int, float]], reported: Mapping[int, float], path: Path
) -> None:
    """Plot DNp01's rate against the input rate, both in Hz, for each brain and as reported."""
    with open_figure(path, 6, 4) as figure:
        axes = figure.subplots()
        for name, curve in curves.items():
            axes.plot(list(curve), list(curve.values()), "o-", label=name)
        axes.plot(list(reported), list(reported.values()), "kx", label="the author, whole brain")
        axes.set(xlabel="input to each cell of both eyes (Hz)", ylabel="DNp01 (Hz)")
        axes.legend()


def draw_spikes(env: Env, agent: GiantFibre, path: Path) -> Raster:
    """Run an episode, and draw its cues above the steps in which each neuron spiked."""
    data = record_trajectories(env, agent, [SEED], include=["state"])
    cues = data["observation"][0, :, CUES]
    spike_steps, neuron_indices = data["state_spikes"][0].nonzero()
    times = (spike_steps + 0.5) * DT
    ids = agent.connectome.ids[neuron_indices]
    with open_figure(path, 6, 4.5) as figure:
        panels: Any = figure.subplots(3, sharex=True, height_ratios=(1, 2, 2))
        cue_axes, eye_axes, descending_axes = panels
        first_row = 0
        for side, cue in zip(SIDES, np.transpose(cues), strict=True):
            style: dict[str, Any] = {"color": SIDE_COLORS[side], "linewidth": 0.8}
            cue_axes.plot(np.arange(len(cue)) * DT, cue, label=side, **style)
            cell_ids = np.sort(agent.connectome.select(EYE_TYPES, side))
            is_on_side = np.isin(ids, cell_ids)
            rows = first_row + cell_ids.searchsorted(ids[is_on_side])
            eye_axes.plot(times[is_on_side], rows, ".", ms=1, **style)
            first_row += len(cell_ids)
        labels = [(name, side) for side in SIDES for name in DESCENDING_TYPES]
        spike_trains = [times[np.isin(ids, agent.connectome.select(*label))] for label in labels]
        colors = [SIDE_COLORS[side] for _, side in labels]
        descending_axes.eventplot(spike_trains, colors=colors, linelengths=0.7, linewidths=0.8)
        descending_axes.set_yticks(
            range(len(labels)), [" ".join(label) for label in labels], fontsize=8
        )
        descending_axes.set(xlabel="seconds", xlim=(0, len(cues) * DT), ylim=(len(labels), -1))
        eye_axes.set(ylabel="LC4, LPLC2", yticks=[], ylim=(first_row, 0))
        cue_axes.set(ylabel="cues", ylim=(0, 1))
        cue_axes.legend(loc="upper right", fontsize=8)
    box = cue_axes.get_position()
    return Raster(path, box.x0, box.width / len(cues))


def save_video(env: Env, agent: GiantFibre, raster: Raster, path: Path) -> None:
    """Run the same episode again, and write it beside its raster, whose future steps are faded."""
    clip = get_task(env.unwrapped.spec).clip
    assert clip
    with Image.open(raster.path) as file:
        raster_image = file.convert("RGB")

    def render_frames() -> Iterator[Frame]:
        for runner in iterate_steps(env, agent, SEED):
            if runner.steps not in clip:
                continue
            fly_frame: Any = env.render()
            height = len(fly_frame)
            width = raster_image.width * height // raster_image.height
            panel = np.array(raster_image.resize((width, height), Image.Resampling.LANCZOS))
            current_column = round((raster.axis_start + runner.steps * raster.step_width) * width)
            future = panel[:, current_column:]
            future[:] = 255 - (255 - future) // 5
            yield np.hstack([fly_frame, panel])

    write_video(path, render_frames(), MAX_FPS)
