"""The `gaits` study of Cellular Gaits: the paper's evolution, a gain sweep and the closed loop."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from creaturegym.agents.factory import make_agent
from creaturegym.agents.fly.automaton import Automaton
from creaturegym.agents.fly.instruments import change_rate, lyapunov_exponent
from creaturegym.agents.fly.tripod import Tripod
from creaturegym.agents.protocols import Agent, AgentSource
from creaturegym.benchmarks.evaluation import collect_columns, evaluate
from creaturegym.benchmarks.report import Report, format_markdown_table
from creaturegym.benchmarks.studies import closed_loop, gait_figures
from creaturegym.core.errors import InputError, MissingExtraError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.factory import make_env
from creaturegym.layouts.fly import DT
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.executors import Workers, open_executor
from creaturegym.rollouts.runner import run_episode
from creaturegym.trainers.train import train

ENV_ID = "FlyWalk-v0"
BEST = "builtin:best"
CONVERGENCE_FRACTION = 1 / 6  # of an episode, for the convergence check
REPORTED_RETURN = 86.6  # mm
GAINS = (0.25, 0.5, 1.0, 1.3, 1.5, 2.0)


@dataclass(frozen=True)
class Scale:
    """The size of the study."""

    note: str
    evolution_settings: dict[str, int]
    steps: int
    seed_count: int
    sweep_seed_count: int
    closed_loop_seed_count: int
    video_steps: int
    substeps: tuple[int, ...]  # of the convergence check


FULL = Scale(
    "The paper's recipe: population 32, σ₀ 0.3, 50 generations.",
    {},
    steps=750,
    seed_count=20,
    sweep_seed_count=6,
    closed_loop_seed_count=40,
    video_steps=250,
    substeps=(20, 40, 80, 160, 400),
)
QUICK = Scale(
    "A quick look, with a token evolution and short episodes: not comparable with the paper.",
    {"population": 6, "generations": 3},
    steps=75,
    seed_count=2,
    sweep_seed_count=1,
    closed_loop_seed_count=2,
    video_steps=25,
    substeps=(40, 80),
)


def reproduce(
    output_directory: Path, quick: bool, workers: Workers, agents: Sequence[str]
) -> Report:
    """Study the evolved automaton, the shipped one and `agents`. A second call resumes."""
    scale = QUICK if quick else FULL
    env_settings = {"max_episode_steps": scale.steps} if quick else {}
    with make_env(ENV_ID, **env_settings) as env:
        specs: dict[str, AgentSource] = {"best": BEST}
        specs |= {spec: spec for spec in agents}
        walkers = {name: make_agent(spec, env) for name, spec in specs.items()}
        for spec, walker in walkers.items():
            if not isinstance(walker, Automaton):
                raise InputError(f"--agent must be an automaton, for the gain sweep, got {spec!r}")
        run_directory = output_directory / ("evolution-quick" if quick else "evolution")
        evolved = train(
            ENV_ID,
            "builtin:nca",
            run_directory,
            trainer="cma-es",
            workers=workers,
            resume=True,
            settings=scale.evolution_settings,
            env_settings=env_settings,
        )
        specs = {"evolved": run_directory / "agent.npz"} | specs
        walkers = {"evolved": evolved.agent, **walkers, "tripod": make_agent(Tripod, env)}

        with open_executor(workers) as executor:
            episodes = {
                name: evaluate(env, walker, scale.seed_count, workers=executor)["episodes"]
                for name, walker in create_progress_bar(walkers.items(), unit="walker")
            }
            sweeps = {
                name: [_measure_at_gain(env, spec, gain, scale, executor) for gain in GAINS]
                for name, spec in create_progress_bar(specs.items(), unit="sweep")
            }
            convergence = {
                name: [
                    _measure_at_substeps(walker, count, scale, executor) for count in scale.substeps
                ]
                for name, walker in create_progress_bar(walkers.items(), unit="walker")
            }
            closed_loop_results = closed_loop.run_tasks(
                scale.closed_loop_seed_count, quick, executor
            )
        closed_loop.draw_paths(closed_loop_results, output_directory / "paths.png")
        gait_figures.draw_evolution(
            run_directory / "metrics.csv", REPORTED_RETURN, output_directory / "evolution.png"
        )
        gait_figures.draw_gain_sweep(sweeps, output_directory / "gain_sweep.png")
        traces = {name: run_episode(env, walker, seed=0) for name, walker in walkers.items()}
        gait_figures.draw_footfalls(traces, output_directory / "footfalls.png")

    results = {
        "evolution": evolved.summary,
        "episodes": episodes,
        "sweeps": sweeps,
        "convergence": convergence,
    }
    try:
        video_spec = agents[0] if agents else BEST
        gait_figures.write_grid_video(video_spec, scale.video_steps, output_directory / "fly.mp4")
        video = "[The fly beside its grid](fly.mp4)"
    except MissingExtraError as error:
        video = f"There is no video, since {error}."
    sections = [
        *_format_sections(scale, results),
        video,
        *closed_loop.format_sections(closed_loop_results, scale.closed_loop_seed_count),
    ]
    return Report(
        sections, results | {"closed_loop": closed_loop.collect_scores(closed_loop_results)}
    )


def _measure_at_gain(
    env: Env, spec: AgentSource, gain: float, scale: Scale, executor: Executor
) -> dict[str, Any]:
    """Measure the return and the dynamics of the automaton `spec` at one gain."""
    automaton = make_agent(spec, env, gain=gain)
    assert isinstance(automaton, Automaton)
    seeds = range(scale.sweep_seed_count)
    return {
        "gain": gain,
        "returns": evaluate(env, automaton, len(seeds), workers=executor)["returns"],
        "lyapunov": [lyapunov_exponent(automaton, seed) for seed in seeds],
        "change_rate": [change_rate(automaton, seed) for seed in seeds],
    }


def _measure_at_substeps(
    walker: Agent, substeps: int, scale: Scale, executor: Executor
) -> dict[str, Any]:
    """Measure the return with `substeps` physics steps per env step, scaled to a full episode.

    A gait that exploits the solver's error slows down as the physics step shrinks.
    """
    steps = round(CONVERGENCE_FRACTION * scale.steps)
    with make_env(ENV_ID, steps, substeps=substeps) as env:
        returns = evaluate(env, walker, scale.sweep_seed_count, workers=executor)["returns"]
    return {"substeps": substeps, "returns": [value * scale.steps / steps for value in returns]}


def _format_sections(scale: Scale, results: dict[str, Any]) -> list[str]:
    walker_rows = []
    for name, rows in results["episodes"].items():
        columns = {key: np.array(values) for key, values in collect_columns(rows).items()}
        walker_rows.append(
            (
                name,
                f"{columns['return'].mean():.1f} ± {columns['return'].std():.1f}",
                f"{columns['stayed_upright'].sum():.0f} of {len(rows)}",
                f"{columns['upright_share'].mean():.0%}",
                f"{columns['airborne_share'].mean():.0%}",
                f"{np.median(columns['stride_hz']):.1f}",
            )
        )
    keys = ("returns", "lyapunov", "change_rate")
    sweep_rows = [
        (name, f"{point['gain']:g}", *(f"{np.mean(point[key]):.2f}" for key in keys))
        for name, points in results["sweeps"].items()
        for point in points
    ]
    convergence_rows = [
        (name, *(f"{np.mean(point['returns']):.0f}" for point in points))
        for name, points in results["convergence"].items()
    ]
    evolution = results["evolution"]
    return [
        "# Cellular Gaits",
        f"{scale.note} Its best rollout had F = {evolution['best_training_return']:.1f} mm,"
        f" after {evolution['cpu_seconds'] / 60:.1f} CPU-minutes."
        f" The paper reports {REPORTED_RETURN}.",
        "![Evolution](evolution.png)",
        f"## Walkers, on seeds 0 to {scale.seed_count - 1}",
        format_markdown_table(
            ("", "F (mm)", "never tipped", "upright", "airborne", "stride (Hz)"), walker_rows
        ),
        "![Footfalls](footfalls.png)",
        f"## The gain sweep, on seeds 0 to {scale.sweep_seed_count - 1}",
        format_markdown_table(("", "gain", "F (mm)", "λ", "change rate"), sweep_rows),
        "![Gain sweep](gain_sweep.png)",
        f"## Convergence, on seeds 0 to {scale.sweep_seed_count - 1}",
        "F (mm) at each physics step, from a sixth of an episode. The task's own step is 0.1 ms.",
        format_markdown_table(
            ("", *(f"{1000 * DT / count:g} ms" for count in scale.substeps)), convergence_rows
        ),
    ]
