"""A plot of one being.0 episode, from the records that the board stored."""

from pathlib import Path

import numpy as np

from creaturegym.benchmarks.report import open_figure
from creaturegym.core.arrays import Array
from creaturegym.core.files import atomic_create
from creaturegym.envs.being0.config import DT
from creaturegym.layouts import being0 as layout

SUFFIXES = (".png", ".svg", ".pdf")
# The observation indices in each panel, by axis label.
_PANELS = {
    "charge": (layout.CHARGE,),
    "net current": (layout.CURRENT,),
    "panel voltage": (layout.PANEL_LEFT, layout.PANEL_RIGHT),
    "motors": (layout.APPLIED_TURN, layout.APPLIED_FORWARD),
}


def plot_episode(records: Array, path: Path, title: str, overwrite: bool = False) -> None:
    """Plot an episode's observations and applied actions. Lines break where records were lost.

    Args:
        records: Structured array (num_steps,) of one episode's records, oldest first.
        path: The output file, with one of `SUFFIXES`.
        title: The figure's title.
        overwrite: Whether to replace an existing file at `path`.
    """
    seconds = records["milliseconds"] / 1000
    gap_indices = np.flatnonzero(np.diff(seconds) > 1.5 * DT) + 1
    seconds = np.insert(seconds, gap_indices, np.nan)
    observations = np.insert(records["percept"], gap_indices, np.nan, axis=0)
    with (
        atomic_create(path, overwrite) as temporary_path,
        open_figure(temporary_path, 8, 7) as figure,
    ):
        panels = figure.subplots(len(_PANELS), sharex=True)
        for axes, (label, indices) in zip(panels, _PANELS.items(), strict=True):
            for index in indices:
                line_label = layout.OBSERVATION_NAMES[index].split("_")[-1]
                axes.plot(seconds, observations[:, index], lw=1, label=line_label)
            axes.set_ylabel(label)
            if len(indices) > 1:
                axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        panels[0].set(title=title, ylim=(0, 1))
        panels[-1].set_xlabel("time since birth (s)")
