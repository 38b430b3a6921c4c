"""The `nmap` study: the paper's three experiments and three ablations, and two added controls."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from creaturegym.agents.factory import make_agent
from creaturegym.benchmarks.report import Report, format_markdown_table
from creaturegym.benchmarks.studies import nmap_figures
from creaturegym.benchmarks.studies.nmap_claims import CLAIMS
from creaturegym.benchmarks.studies.worm_kinematics import (
    WormRecording,
    record_worm,
    summarize_recording,
)
from creaturegym.core.errors import InputError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.factory import make_env
from creaturegym.rollouts.executors import Workers, open_executor, open_local_executor
from creaturegym.trainers.train import train
from creaturegym.trainers.worm.plugin import CURRICULUM

ENV_ID = "WormMixedSubstrate-v0"
FIGURE_EPISODES = 20


@dataclass(frozen=True)
class Condition:
    agent: str = "nmap"
    env_settings: dict[str, Any] = field(default_factory=dict)
    agent_settings: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


CONDITIONS = {
    "ncap-water": Condition("ncap", env_settings={"islands": 0}),
    "ncap": Condition("ncap"),
    "nmap": Condition(),
    "no-neuromodulation": Condition(agent_settings={"neuromodulation": False}),
    "no-bistability": Condition(settings={"bistability": 0}),
    "no-anisotropy": Condition(env_settings={"anisotropic_drag": False}),
    "stock-body": Condition(env_settings={"body": "stock"}),
    "no-shaping": Condition(settings={"transition_bonus": 0, "mismatch_penalty": 0}),
}


class Scale(NamedTuple):
    """The size of the study."""

    note: str
    directory_name: str
    settings: dict[str, int]  # of the trainer
    seed_count: int
    episode_count: int


FULL = Scale("3 million steps of PPO for each run.", "runs", {}, seed_count=3, episode_count=100)
QUICK = Scale(
    "A quick look, with hardly any training: its verdicts mean nothing.",
    "runs-quick",
    {"steps": 20_000, "envs": 4, "rollout_steps": 1000, "epochs": 1},
    seed_count=1,
    episode_count=3,
)


class RunResult(NamedTuple):
    summary: dict[str, float]
    phases: list[dict[str, float]]  # the summary at the end of each phase, on that phase's islands
    recording: WormRecording


def reproduce(
    output_directory: Path, quick: bool, workers: Workers, agents: Sequence[str]
) -> Report:
    """Train every condition and judge the claims. A second call resumes."""
    if agents:
        raise InputError(
            f"the nmap study trains its own agents and takes no --agent, got {list(agents)}"
        )
    scale = QUICK if quick else FULL
    runs = list(product(CONDITIONS, range(scale.seed_count)))
    results: dict[str, list[RunResult]] = {name: [] for name in CONDITIONS}
    # Each run is coordinated by a thread of this process, and its segments run on the workers.
    with (
        open_local_executor(len(runs), use_threads=True) as threads,
        open_executor(workers) as executor,
    ):
        run_job = partial(_run_condition, output_directory, scale, executor)
        pending_results = threads.map(run_job, *zip(*runs, strict=True))
        progress_bar = create_progress_bar(pending_results, total=len(runs), unit="run")
        for (name, _), result in zip(runs, progress_bar, strict=True):
            results[name].append(result)

    summaries = {name: [result.summary for result in results[name]] for name in results}
    phases = {name: [result.phases for result in results[name]] for name in ("ncap", "nmap")}
    recordings = {name: results[name][0].recording for name in results}
    nmap_figures.draw_strokes(recordings, output_directory / "strokes.png")
    nmap_figures.draw_phase_speeds(phases, output_directory / "speeds.png")
    nmap_figures.draw_kymographs(
        {name: recordings[name] for name in phases}, output_directory / "kymographs.png"
    )
    nmap_figures.draw_period_histograms(recordings, output_directory / "periods.png")
    stored_results = _replace_nan({"summaries": summaries, "phases": phases})
    return Report(_format_sections(scale, summaries), stored_results)


def _run_condition(
    output_directory: Path, scale: Scale, executor: Executor, name: str, seed: int
) -> RunResult:
    """Train the condition `name` with `seed`, and record its policies."""
    condition = CONDITIONS[name]
    run_directory = output_directory / scale.directory_name / f"{name}-{seed}"
    seed_settings = {"initial_seed": seed} if condition.agent == "nmap" else {}
    train(
        ENV_ID,
        condition.agent,
        run_directory,
        seed=seed,
        workers=executor,
        resume=True,
        # The study analyses the policy at the end of each phase, so it needs the last one.
        settings=scale.settings | condition.settings | {"validation_episodes": 0},
        env_settings=condition.env_settings,
        agent_settings=condition.agent_settings | seed_settings,
    )

    def record_policy(path: Path, **env_settings: int) -> WormRecording:
        env = make_env(ENV_ID, **env_settings | condition.env_settings)
        return record_worm(env, make_agent(path, env), scale.episode_count)

    recording = record_policy(run_directory)
    summary = summarize_recording(recording)
    phase_summaries = []
    if name == condition.agent:  # an agent's default condition
        for phase, (islands, _) in enumerate(CURRICULUM[:-1], start=1):
            phase_path = run_directory / "phases" / f"{phase}.npz"
            phase_summaries.append(summarize_recording(record_policy(phase_path, islands=islands)))
    plotted_recording = WormRecording._make(array[:FIGURE_EPISODES] for array in recording)
    return RunResult(summary, [*phase_summaries, summary], plotted_recording)


def _replace_nan(value: Any) -> Any:
    """Replace each NaN in nested dicts and lists by None, since JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _replace_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _format_verdict(passed_count: int, seed_count: int) -> str:
    if passed_count == seed_count:
        return "holds"
    if passed_count == 0:
        return "does not hold"
    return f"in {passed_count} of {seed_count}"


def _format_sections(scale: Scale, summaries: dict[str, list[dict[str, float]]]) -> list[str]:
    means = {
        name: {key: np.mean([summary[key] for summary in by_seed]) for key in by_seed[0]}
        for name, by_seed in summaries.items()
    }
    claim_rows = []
    for claim in CLAIMS:
        passed_count = sum(
            map(claim.holds, summaries[claim.condition], summaries["nmap"], strict=True)
        )
        verdict = _format_verdict(passed_count, scale.seed_count)
        measured = claim.measured_format.format(**means[claim.condition])
        claim_rows.append((claim.text, claim.reported, measured, claim.criterion, verdict))
    condition_rows = [
        (
            name,
            ", ".join(f"{summary['return']:.0f}" for summary in summaries[name]),
            *(
                f"{mean[f'{substrate}_speed']:.3f}".replace("nan", "")
                for substrate in ("water", "land")
            ),
            f"{mean['land_share']:.0%}",
        )
        for name, mean in means.items()
    ]
    return [
        "# NMAP",
        f"{scale.note} Each condition has {scale.seed_count} training seeds, each scored on "
        f"{ENV_ID} seeds 0 to {scale.episode_count - 1}. "
        "Pairs are water, then land, as means over those. "
        "A claim holds if its test passes for every training seed.",
        format_markdown_table(("Claim", "Reported", "Ours", "Test", "Verdict"), claim_rows),
        format_markdown_table(
            ("Condition", "Return, by seed", "Water (m/s)", "Land (m/s)", "On land"), condition_rows
        ),
        "The speeds are over all training seeds; the other figures show the first.",
        *(f"![{name}]({name}.png)" for name in ("strokes", "speeds", "kymographs", "periods")),
    ]
