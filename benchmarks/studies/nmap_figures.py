"""The NMAP paper's figures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from creaturegym.benchmarks.report import open_figure
from creaturegym.benchmarks.studies.worm_kinematics import (
    REPORTED_GAP_HZ,
    WormRecording,
    detect_strokes,
)
from creaturegym.layouts import worm as layout
from creaturegym.trainers.worm.plugin import CURRICULUM

# For each substrate, its value of `on_land` and its colour.
SUBSTRATES = {"water": (False, "tab:blue"), "land": (True, "tab:orange")}
KYMOGRAPH_STEPS = 400


def draw_strokes(recordings: Mapping[str, WormRecording], path: Path) -> None:
    """Plot each stroke's amplitude against its frequency, with a panel for each condition."""
    with open_figure(path, 12, 6) as figure:
        panels = figure.subplots(2, len(recordings) // 2, sharex=True, sharey=True).ravel()
        for axes, (name, recording) in zip(panels, recordings.items(), strict=True):
            strokes = detect_strokes(recording)
            axes.axvspan(*REPORTED_GAP_HZ, color="0.9", label="the paper's gap")
            for substrate, (on_land, color) in SUBSTRATES.items():
                mask = strokes.on_land == on_land
                points = strokes.frequencies[mask], strokes.amplitudes[mask]
                axes.scatter(*points, s=8, color=color, alpha=0.4, linewidths=0, label=substrate)
            axes.set(title=name, xlim=(0, 3.5))
        figure.supxlabel("frequency of a stroke (Hz)")
        figure.supylabel("its amplitude (rad)")
        figure.legend(
            *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, markerscale=3
        )


def draw_phase_speeds(phases: Mapping[str, list[list[dict[str, float]]]], path: Path) -> None:
    """Plot each substrate's speed. `phases` has a summary by agent, training seed and phase."""
    with open_figure(path, 9, 3.7) as figure:
        panels = figure.subplots(1, len(phases), sharey=True)
        for axes, (name, seeds) in zip(panels, phases.items(), strict=True):
            for substrate, (_, color) in SUBSTRATES.items():
                speeds = np.array(
                    [[phase[f"{substrate}_speed"] for phase in seed] for seed in seeds]
                )
                means = speeds.mean(axis=0)
                stds = speeds.std(axis=0)
                axes.errorbar(
                    range(len(CURRICULUM)), means, stds, marker="o", color=color, label=substrate
                )
            axes.set_xticks(range(len(CURRICULUM)), [str(islands) for islands, _ in CURRICULUM])
            axes.set(title=name, xlabel="phase, by its islands")
        panels[0].set(ylabel="forward speed (m/s)", ylim=(0, None))
        panels[0].legend()


def draw_kymographs(recordings: Mapping[str, WormRecording], path: Path) -> None:
    """Draw the joint angles at the start of the episode whose time on land is nearest to half."""
    with open_figure(path, 11, 2.4 * len(recordings)) as figure:
        panels = figure.subplots(len(recordings), sharex=True)
        for axes, (name, recording) in zip(panels, recordings.items(), strict=True):
            land_fractions = recording.on_land[:, :KYMOGRAPH_STEPS].mean(axis=1)
            episode = abs(land_fractions - 0.5).argmin()
            angles = recording.angles[episode, :KYMOGRAPH_STEPS]
            seconds = layout.DT * np.arange(len(angles))
            joints = np.arange(1, layout.NUM_JOINTS + 1)
            mesh = axes.pcolormesh(seconds, joints, angles.T, cmap="PRGn", vmin=-1.2, vmax=1.2)
            for substrate, (on_land, color) in SUBSTRATES.items():
                mask = recording.on_land[episode, :KYMOGRAPH_STEPS] == on_land
                axes.fill_between(seconds, 0, 0.45, mask, color=color, label=substrate)
            axes.set(title=name, ylabel="joint, from the head", ylim=(5.5, 0), yticks=joints)
        axes.set_xlabel("time (s)")
        figure.colorbar(mesh, ax=panels, label="angle (rad)")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)


def draw_period_histograms(recordings: Mapping[str, WormRecording], path: Path) -> None:
    """Draw the distribution of the oscillator's period, with a panel for each condition."""
    with open_figure(path, 12, 5.5) as figure:
        panels = figure.subplots(2, len(recordings) // 2, sharex=True, sharey=True).ravel()
        for axes, (name, recording) in zip(panels, recordings.items(), strict=True):
            periods = [
                recording.periods[recording.on_land == on_land]
                for on_land, _ in SUBSTRATES.values()
            ]
            weights = [np.full(len(values), 1 / recording.periods.size) for values in periods]
            colors = [color for _, color in SUBSTRATES.values()]
            bins = np.arange(9, 72, 2)
            axes.hist(
                periods, bins, weights=weights, stacked=True, color=colors, label=list(SUBSTRATES)
            )
            axes.set_title(name)
        figure.supxlabel("the oscillator's period (steps)")
        figure.supylabel("share of steps")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
