"""The `lean` study: the lean fly's agreement with FlyGym's, and how its shipped agents walk."""

import time
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

import numpy as np

from creaturegym.agents.factory import make_agent
from creaturegym.agents.protocols import AgentSource
from creaturegym.agents.specs import SHIPPED_DIRECTORY
from creaturegym.benchmarks.evaluation import evaluate
from creaturegym.benchmarks.report import Report, format_markdown_table
from creaturegym.benchmarks.studies import coordination, gait_figures, lean_physics
from creaturegym.benchmarks.video import render_episode
from creaturegym.core.errors import MissingExtraError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.base import Trace
from creaturegym.envs.factory import make_env
from creaturegym.envs.fly.gait_metrics import get_footfalls
from creaturegym.envs.fly.ground import Terrain
from creaturegym.envs.fly.joystick import RESPONSE_STEPS
from creaturegym.layouts.fly import DT, LEGS
from creaturegym.rollouts.executors import Workers, open_executor
from creaturegym.rollouts.runner import run_episodes
from creaturegym.trainers.train import train

JOYSTICK = "FlyJoystick-v0"
TERRAIN = "FlyTerrain-v0"
BEST = "builtin:best"
TRIPOD = "builtin:tripod"
STEADY_SPEED = 20  # mm/s
PHYSICS_CONDITIONS: dict[str, dict[str, Any]] = {
    "lean, 2 ms": {},
    "lean, 0.25 ms": {"substeps": 16},
    "FlyGym's walking fly, 0.1 ms": {"body": "flygym"},
}
TERRAIN_AGENTS: dict[str, tuple[AgentSource, dict[str, Any]]] = {
    "best": (BEST, {}),
    "the joystick's best": (SHIPPED_DIRECTORY / JOYSTICK / "best.npz", {}),
    "tripod, steered": (TRIPOD, {}),
    **{f"tripod, open loop at {hz} Hz": (TRIPOD, {"frequency": hz}) for hz in (6, 12, 18)},
}


@dataclass(frozen=True)
class Scale:
    """The size of the study."""

    note: str
    frequencies: tuple[int, ...]  # of the recorded tripod, in Hz
    steps: int
    seed_count: int
    small_seed_count: int  # where the physics is costly
    training_seed_count: int
    num_envs: int  # for the memory measurement


FULL = Scale(
    "No training or tuning used these seeds.",
    frequencies=tuple(range(6, 19, 2)),
    steps=500,
    seed_count=100,
    small_seed_count=20,
    training_seed_count=3,
    num_envs=10240,
)
QUICK = Scale(
    "A quick look, with short episodes and no training.",
    frequencies=(12,),
    steps=100,
    seed_count=2,
    small_seed_count=1,
    training_seed_count=0,
    num_envs=64,
)


def reproduce(
    output_directory: Path, quick: bool, workers: Workers, agents: Sequence[str]
) -> Report:
    """Study the lean body, and `best` and `agents` on the joystick. A second call resumes."""
    scale = QUICK if quick else FULL
    walkers: dict[str, AgentSource] = {"best": BEST, "tripod": TRIPOD, "still": "builtin:still"}
    walkers |= {spec: spec for spec in agents}
    with make_env(JOYSTICK) as env:
        for spec in agents:  # so that an invalid spec raises before any training
            make_agent(spec, env)
    training_minutes = {}
    for seed in range(scale.training_seed_count):
        name = f"default training, seed {seed}"
        run_directory = output_directory / f"seed-{seed}"
        trained = train(
            JOYSTICK, "builtin:mlp", run_directory, seed=seed, workers=workers, resume=True
        )
        walkers[name] = run_directory
        training_minutes[name] = trained.summary["cpu_seconds"] / 60

    with open_executor(workers) as executor:
        score = partial(_evaluate_agent, scale, executor)
        results: dict[str, Any] = {
            "training_cpu_minutes": training_minutes,
            "likeness": list(
                executor.map(partial(_compare_bodies, scale.steps), scale.frequencies)
            ),
            "joystick": {
                name: score(JOYSTICK, spec, scale.seed_count)
                for name, spec in create_progress_bar(walkers.items(), unit="agent")
            },
            "physics": {
                name: score(JOYSTICK, BEST, scale.small_seed_count, **settings)
                for name, settings in create_progress_bar(PHYSICS_CONDITIONS.items(), unit="body")
            },
            "terrain": {
                name: {
                    terrain: score(TERRAIN, spec, scale.seed_count, settings, terrain=terrain)
                    for terrain in get_args(Terrain)
                }
                for name, (spec, settings) in create_progress_bar(
                    TERRAIN_AGENTS.items(), unit="agent"
                )
            },
        }
    steady_traces = {
        name: _run_constant_command(scale, spec)
        for name, spec in walkers.items()
        if name != "still"
    }
    results["gait"] = {name: _measure_gait(traces) for name, traces in steady_traces.items()}
    results["gait_at_zero_command"] = {
        name: _measure_gait(_run_constant_command(scale, walkers[name], speed=0))
        for name in steady_traces
    }
    plotted_traces = {"best, at 20 mm/s": steady_traces["best"][0]}
    plotted_traces["the recorded steps, on the paper's body"] = _run_recorded_tripod(scale)
    gait_figures.draw_footfalls(plotted_traces, output_directory / "footfalls.png")
    cases = product(lean_physics.EXTREME_ACTIONS, (None, *get_args(Terrain)))
    results["sinking"] = [_measure_penetration(scale, *case) for case in cases]
    results["megabytes"] = lean_physics.measure_memory_megabytes(scale.num_envs)
    try:
        results["video_seconds"] = {
            env_id: _write_video(scale, env_id, output_directory) for env_id in (JOYSTICK, TERRAIN)
        }
        videos = [
            f"[{env_id}]({env_id}.mp4) took {seconds:.1f} s to render."
            for env_id, seconds in results["video_seconds"].items()
        ]
    except MissingExtraError as error:
        videos = [f"There is no video, since {error}."]
    return Report([*_format_sections(scale, results), *videos], results)


def _evaluate_agent(
    scale: Scale,
    executor: Executor,
    env_id: str,
    spec: AgentSource,
    seed_count: int,
    agent_settings: dict[str, Any] | None = None,
    **env_settings: Any,
) -> dict[str, float]:
    """Return the mean of each measure over seeds 0 to `seed_count - 1`."""
    with closing(make_env(env_id, scale.steps, **env_settings)) as env:
        agent = make_agent(spec, env, **(agent_settings or {}))
        return dict(evaluate(env, agent, seed_count, workers=executor)["metrics"])


def _compare_bodies(steps: int, hertz: int) -> dict[str, Any]:
    """Measure the speed and height of each body under the recorded tripod at `hertz`."""
    walks = {
        body: lean_physics.measure_recorded_walk(body, hertz, steps) for body in ("flygym", "lean")
    }
    return {"hertz": hertz, **walks, "tripod": lean_physics.measure_tripod_walk(hertz, steps)}


def _run_constant_command(
    scale: Scale, spec: AgentSource, speed: float = STEADY_SPEED
) -> list[Trace]:
    """Run joystick episodes with a constant command of `speed` mm/s, and no turn."""
    with closing(make_env(JOYSTICK, scale.steps, speed=speed, turn=0)) as env:
        return list(run_episodes(env, make_agent(spec, env), range(scale.small_seed_count)))


def _run_recorded_tripod(scale: Scale) -> Trace:
    with closing(make_env("FlyWalk-v0", scale.steps)) as env:
        return next(run_episodes(env, make_agent(TRIPOD, env), [0]))


def _measure_gait(traces: list[Trace]) -> dict[str, Any]:
    """Measure each leg's step frequency, duty factor and phase, after the initial transient."""
    episodes = []
    for trace in traces:
        first_step = min(RESPONSE_STEPS, len(trace["reward"]) - 1)
        episodes.append(get_footfalls(trace)[first_step:])
    contacts = np.vstack(episodes)
    landings = sum((episode[1:] & ~episode[:-1]).sum(axis=0) for episode in episodes)
    return {
        "hertz": np.divide(landings, len(contacts) * DT).tolist(),
        "duty": contacts.mean(axis=0).tolist(),
        "phases": coordination.compute_leg_phases(episodes).tolist(),
        "neighbour_overlap": coordination.compute_neighbor_overlap(episodes),
        "airborne": fmean(trace["airborne"].mean() for trace in traces),
    }


def _measure_penetration(scale: Scale, actions: str, terrain: str | None) -> dict[str, Any]:
    depths, blew_up = lean_physics.measure_penetration(actions, terrain, scale.steps)
    case = {"actions": actions, "ground": terrain or "flat", "blew_up": blew_up}
    return case | {"median": float(np.median(depths)), "deepest": float(depths.max())}


def _write_video(scale: Scale, env_id: str, output_directory: Path) -> float:
    """Write a video of `best` in `env_id`, and return the seconds that it took."""
    start = time.perf_counter()
    with make_env(env_id, scale.steps, render_mode="rgb_array") as env:
        render_episode(env, make_agent(BEST, env), output_directory / f"{env_id}.mp4", seed=0)
    return time.perf_counter() - start


def _format_tracking_table(rows: dict[str, dict[str, float]], seed_count: int) -> str:
    cells = [
        (
            name,
            f"{row['return']:.0f}",
            f"{row['fell'] * seed_count:.0f} of {seed_count}",
            *(f"{row.get(key, np.nan):.2f}" for key in ("speed_error", "turn_error")),
        )
        for name, row in rows.items()
    ]
    return format_markdown_table(
        ("", "return", "fell", "speed error (mm/s)", "turn error (rad/s)"), cells
    )


def _format_sections(scale: Scale, results: dict[str, Any]) -> list[str]:
    agreement_rows = [
        (
            str(row["hertz"]),
            "{:.1f}, {:.2f}".format(*row["flygym"]),
            *(
                "{:+.0%}, {:+.0%}".format(*np.divide(row[key], row["flygym"]) - 1)
                for key in ("lean", "tripod")
            ),
        )
        for row in results["likeness"]
    ]
    gait_rows = [
        (
            name,
            f"{min(row['hertz']):.1f} to {max(row['hertz']):.1f}",
            " ".join(f"{duty:.2f}" for duty in row["duty"]),
            f"{abs(np.subtract(*np.reshape(row['duty'], (2, -1)))).max():.3f}",
            f"{row['airborne']:.1%}",
        )
        for name, row in results["gait"].items()
    ]
    phase_rows = [
        (
            name,
            " ".join(f"{phase:.2f}" for phase in row["phases"]),
            f"{row['neighbour_overlap']:.0%}",
            f"{fmean(results['gait_at_zero_command'][name]['hertz']):.1f}",
        )
        for name, row in results["gait"].items()
    ]
    terrain_rows = [
        (name, *(f"{row['distance_mm']:.1f} ({row['fell']:.0%})" for row in by_terrain.values()))
        for name, by_terrain in results["terrain"].items()
    ]
    penetration_rows = [
        (
            row["actions"],
            row["ground"],
            str(row["blew_up"]),
            f"{row['median']:.2f}",
            f"{row['deepest']:.2f}",
        )
        for row in results["sinking"]
    ]
    training_minutes = results["training_cpu_minutes"].items()
    return [
        "# The lean fly",
        scale.note,
        "## Under the recorded tripod",
        "Speed (mm/s) and height (mm) of FlyGym's walking fly, and how the lean fly differs.",
        format_markdown_table(
            ("Hz", "FlyGym", "lean, the same targets", "lean, through its muscles"), agreement_rows
        ),
        f"## The joystick, on seeds 0 to {scale.seed_count - 1}",
        _format_tracking_table(results["joystick"], scale.seed_count),
        *(f"The {name}, took {minutes:.1f} CPU-minutes." for name, minutes in training_minutes),
        f"## The gait at 20 mm/s, on seeds 0 to {scale.small_seed_count - 1}",
        format_markdown_table(
            ("", "steps (Hz)", f"duty: {' '.join(LEGS)}", "left less right", "airborne"), gait_rows
        ),
        "A tripod gait has the phases 0 0.5 0 0.5 0 0.5, and never lifts two neighbouring legs.",
        format_markdown_table(
            ("", f"phase: {' '.join(LEGS)}", "neighbours both up", "steps at speed 0 (Hz)"),
            phase_rows,
        ),
        "![Footfalls](footfalls.png)",
        f"## `best` under finer physics, on seeds 0 to {scale.small_seed_count - 1}",
        _format_tracking_table(results["physics"], scale.small_seed_count),
        f"## Terrain: mm walked (and the share that fell), on seeds 0 to {scale.seed_count - 1}",
        format_markdown_table(("", *get_args(Terrain)), terrain_rows),
        "## Violent actions",
        "How deep the fly's deepest part is in the ground after a step, in mm.",
        format_markdown_table(
            ("actions", "ground", "blew up", "median", "deepest"), penetration_rows
        ),
        "## Cost",
        f"A batch of {scale.num_envs:,} flies adds {results['megabytes']:.0f} MB to a process.",
    ]
