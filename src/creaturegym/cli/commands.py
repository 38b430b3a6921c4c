"""The commands. Each imports its dependencies lazily, to keep start-up fast."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import creaturegym
from creaturegym.agents.protocols import Agent, close_on_exit
from creaturegym.benchmarks.studies import STUDIES
from creaturegym.cli import board, output
from creaturegym.cli.compat import StrictGroup
from creaturegym.cli.options import (
    AgentOption,
    AgentPairs,
    AsJson,
    Cluster,
    EnvId,
    EnvPairs,
    Overwrite,
    Quick,
    Seed,
    TrainerPairs,
    Workers,
    parse_grid,
    parse_pairs,
    resolve_workers,
)
from creaturegym.core.errors import InputError
from creaturegym.core.files import expand_user_path
from creaturegym.core.formatting import create_progress_bar, pluralize
from creaturegym.core.seeding import validate_seed

if TYPE_CHECKING:
    from creaturegym.benchmarks.leaderboard.runner import Leaderboard
    from creaturegym.rollouts.env_utils import Env


app = typer.Typer(
    cls=StrictGroup,
    help="Environments, agents and trainers for small embodied creatures.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(board.app, name="board")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"creaturegym {creaturegym.__version__}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    """Declare the options that precede the command's name."""


@app.command("list")
def list_command() -> None:
    """List the envs, agents and trainers, with their settings."""
    from creaturegym.cli.listing import format_listing

    print(format_listing())


@app.command("train")
def train_command(
    env_id: EnvId,
    agent: AgentOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new run directory.")],
    trainer: Annotated[str | None, typer.Option(help="[default: the agent's default]")] = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    workers: Workers = None,
    cluster: Cluster = None,
    resume: Annotated[bool, typer.Option("--resume", help="Resume the run in DIR.")] = False,
    trainer_pairs: TrainerPairs = None,
    env_pairs: EnvPairs = None,
    agent_pairs: AgentPairs = None,
) -> None:
    """Train an agent. Writes DIR/agent.npz, the settings, the metrics and a learning curve."""
    from creaturegym.trainers.train import train

    result = train(
        env_id,
        agent,
        out,
        trainer=trainer,
        seed=seed,
        workers=resolve_workers(workers, cluster),
        resume=resume,
        settings=parse_pairs(trainer_pairs),
        env_settings=parse_pairs(env_pairs),
        agent_settings=parse_pairs(agent_pairs),
    )
    with close_on_exit(result.agent):
        print(output.format_summary(result.summary))
    print(f"\nSaved {out / 'agent.npz'}")


@app.command("sweep")
def sweep_command(
    env_id: EnvId,
    agent: AgentOption,
    seeds: Annotated[int, typer.Option(help="The number of training runs per recipe.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="An existing one is resumed.")],
    grid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B",
            help="Values to try for the trainer's or agent's KEY, or for env.KEY. Repeatable.",
        ),
    ] = None,
    trainer: Annotated[str | None, typer.Option(help="[default: the agent's default]")] = None,
    workers: Workers = None,
    cluster: Cluster = None,
    trainer_pairs: TrainerPairs = None,
    env_pairs: EnvPairs = None,
    agent_pairs: AgentPairs = None,
) -> None:
    """Train every combination of settings with several seeds, for `compare` or `leaderboard`."""
    from creaturegym.trainers.sweep import sweep

    runs = sweep(
        env_id,
        agent,
        out,
        seeds=seeds,
        grid=parse_grid(grid),
        trainer=trainer,
        workers=resolve_workers(workers, cluster),
        settings=parse_pairs(trainer_pairs),
        env_settings=parse_pairs(env_pairs),
        agent_settings=parse_pairs(agent_pairs),
    )
    for name, directories in runs.items():
        print(f"Saved {pluralize(len(directories), 'run')} in {out / name}")


@app.command("compare")
def compare_command(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...", help="Sweeps, or runs.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="[default: the first DIR]")
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(help="For each run. [default: as on the leaderboard]")
    ] = None,
    env_id: Annotated[
        str | None, typer.Option("--env", metavar="ENV", help="The runs' env, if it is module:id.")
    ] = None,
    workers: Workers = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    env_pairs: EnvPairs = None,
) -> None:
    """Compare recipes across their training runs. Writes curves.png and comparison.json."""
    from creaturegym.benchmarks.comparison import compare

    with output.reserve_stdout() as stdout:
        result = compare(
            directories,
            out,
            episodes=episodes,
            env_id=env_id,
            env_settings=parse_pairs(env_pairs),
            workers=resolve_workers(workers, cluster),
            overwrite=overwrite,
        )
        print(json.dumps(result) if as_json else result.build_table().to_text(), file=stdout)


@app.command("eval")
def eval_command(
    env_id: EnvId,
    agent: AgentOption,
    episodes: Annotated[int, typer.Option(help="Their seeds are consecutive.")] = 10,
    seed: Seed = 0,
    workers: Annotated[
        int | None,
        typer.Option(help="[default: 1; for built-in agents on a slow task, one for each core]"),
    ] = None,
    cluster: Cluster = None,
    port: Annotated[
        str | None, typer.Option(help="Use the body of the board on this port.")
    ] = None,
    as_json: AsJson = False,
    env_pairs: EnvPairs = None,
    agent_pairs: AgentPairs = None,
) -> None:
    """Score an agent. One that learns within an episode also gets the frozen probe."""
    from creaturegym.benchmarks.evaluation import benefits_from_workers, evaluate

    agent_settings = parse_pairs(agent_pairs)
    resolved_workers = resolve_workers(workers, cluster)
    uses_board = port or agent.startswith("board:")
    if uses_board and resolved_workers not in (None, 1):
        raise InputError(
            f"workers must be 1 with a board, which cannot be shared, got {resolved_workers!r}"
        )
    env_settings = parse_pairs(env_pairs)
    with output.reserve_stdout() as stdout:
        with _open_env_and_agent(env_id, env_settings, agent, agent_settings, port) as (
            env,
            policy,
        ):
            if resolved_workers is None and not benefits_from_workers(env, policy, episodes):
                resolved_workers = 1
            scores = evaluate(env, policy, episodes, seed, resolved_workers)
        if as_json:
            result = {"agent": agent, "agent_settings": agent_settings} | scores
            print(json.dumps(result, default=repr), file=stdout)
        else:
            print(scores.build_table(agent).to_text(), file=stdout)


@contextmanager
def _open_env_and_agent(
    env_id: str,
    env_settings: dict[str, Any],
    agent_spec: str,
    agent_settings: dict[str, Any],
    port: str | None = None,
) -> Iterator[tuple[Env, Agent]]:
    """Yield an env and an agent, and close both. With `port`, the env uses that board's body."""
    from creaturegym.agents.factory import build_agent
    from creaturegym.envs.factory import make_env

    with ExitStack() as stack:
        env = stack.enter_context(make_env(env_id, **env_settings))
        if port:
            from creaturegym.hardware import HardwareInTheLoop

            env = stack.enter_context(HardwareInTheLoop(env, port))
        agent = build_agent(agent_spec, env, agent_settings)[0]
        yield env, stack.enter_context(close_on_exit(agent))


@app.command("render")
def render_command(
    env_id: EnvId,
    agent: AgentOption,
    out: Annotated[Path, typer.Option(metavar="FILE", help="An .mp4 or .gif file.")],
    seed: Seed = 0,
    speed: Annotated[
        float | None, typer.Option(help="1 is real time. [default: the env's default]")
    ] = None,
    port: Annotated[
        str | None, typer.Option(help="Use the body of the virtual board on this port.")
    ] = None,
    overwrite: Overwrite = False,
    env_pairs: EnvPairs = None,
    agent_pairs: AgentPairs = None,
) -> None:
    """Render a video of one episode."""
    from creaturegym.benchmarks.results import describe_env
    from creaturegym.benchmarks.video import render_episode
    from creaturegym.rollouts.env_utils import get_training_differences

    env_settings = parse_pairs(env_pairs)
    agent_settings = parse_pairs(agent_pairs)
    render_settings = env_settings | {"render_mode": "rgb_array"}
    with _open_env_and_agent(env_id, render_settings, agent, agent_settings, port) as (env, policy):
        render_episode(env, policy, expand_user_path(out), validate_seed(seed), speed, overwrite)
        print(describe_env(env_id, env_settings, get_training_differences(policy, env)))
    print(f"Saved {out}")


@app.command("record")
def record_command(
    env_id: EnvId,
    agent: AgentOption,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .nc (netCDF) or .csv file.")
    ] = None,
    minari: Annotated[
        str | None, typer.Option(metavar="ID", help="A Minari dataset, such as worm/best-v0.")
    ] = None,
    episodes: Annotated[int, typer.Option(help="Their seeds are consecutive.")] = 1,
    seed: Seed = 0,
    include: Annotated[
        str, typer.Option(help="The data to store besides observations, actions and rewards.")
    ] = "info,pose,state",
    overwrite: Overwrite = False,
    env_pairs: EnvPairs = None,
    agent_pairs: AgentPairs = None,
) -> None:
    """Record every step of some episodes, for analysis or for offline RL."""
    from creaturegym.benchmarks.recording import record_with_spec

    if out is None and minari is None:
        raise InputError("record needs an output: give --out FILE, --minari ID, or both")
    agent_settings = parse_pairs(agent_pairs)
    env_settings = parse_pairs(env_pairs)
    with _open_env_and_agent(env_id, env_settings, agent, agent_settings) as (env, policy):
        data = record_with_spec(env, policy, agent, episodes, seed, include, out, minari, overwrite)
    size = f"{pluralize(episodes, 'episode')}, {pluralize(int(data['length'].sum()), 'step')}"
    if out:
        print(f"Saved {out} ({size})")
    if minari:
        print(f"Saved the Minari dataset {minari} ({size})")


@app.command("leaderboard")
def leaderboard_command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Earlier results there are kept.")],
    env_ids: Annotated[
        list[str] | None, typer.Option("--env", metavar="ENV", help="[default: all]")
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", metavar="SPEC", help="An agent or a sweep to add. Repeatable."),
    ] = None,
    only: Annotated[bool, typer.Option("--only", help="Score no agents but those named.")] = False,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Delete its rows. Repeatable.")
    ] = None,
    quick: Quick = False,
    timeout: Annotated[float, typer.Option(help="For one episode, in seconds.")] = 60,
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Rank agents. Writes index.html, leaderboard.md and results.json to DIR."""
    from creaturegym.benchmarks.leaderboard.runner import leaderboard

    result = leaderboard(
        out,
        agents or [],
        env_ids or [],
        only=only,
        quick=quick,
        timeout=timeout,
        workers=resolve_workers(workers, cluster),
        remove=remove or [],
    )
    _report_leaderboard(result)


def _report_leaderboard(result: Leaderboard) -> None:
    """Print the tables that changed. Exit with an error if any agent failed."""
    from creaturegym.benchmarks.leaderboard.tables import format_failure

    print(output.format_leaderboard_tables(result.changed))
    print(f"\nSaved {result.page}", flush=True)
    if result.failures:
        lines = (
            f"error: {row['agent']} on {row['task']} {format_failure(row)}"
            for row in result.failures
        )
        sys.exit("\n".join(lines))


@app.command("reproduce")
def reproduce_command(
    study: Annotated[str, typer.Argument(help=", ".join(STUDIES))],
    out: Annotated[Path, typer.Option(metavar="DIR", help="An existing one is resumed.")],
    quick: Quick = False,
    workers: Workers = None,
    cluster: Cluster = None,
    agents: Annotated[
        list[str] | None,
        typer.Option(
            "--agent",
            metavar="SPEC",
            help="For glow and gaits: one more. For brain: flywire, or a connectome's directory.",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a paper's studies. Writes DIR/report.md, with its figures and raw results."""
    from creaturegym.benchmarks.studies.runner import run_study

    resolved_workers = resolve_workers(workers, cluster)
    run_study(study, expand_user_path(out), quick, resolved_workers, agents or [], overwrite)
    print(f"Saved {out / 'report.md'}")


@app.command("speed")
def speed_command(
    as_json: AsJson = False,
    seconds: Annotated[float, typer.Option(min=0.001, max=60, help="For each timed round.")] = 0.15,
    wide: Annotated[
        bool, typer.Option("--wide", help="Also every env through every interface and command.")
    ] = False,
    env_ids: Annotated[
        list[str] | None,
        typer.Option("--env", metavar="ENV", help="Only the wide table, for this."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Only the comparisons with this in their names."),
    ] = None,
) -> None:
    """Benchmark each interface against a comparable implementation."""
    from creaturegym.benchmarks.speed.comparisons import COMPARISONS
    from creaturegym.benchmarks.speed.survey import run_survey
    from creaturegym.benchmarks.speed.timer import run_comparison
    from creaturegym.core.provenance import get_provenance

    for text in only or []:
        if not any(text in comparison.name for comparison in COMPARISONS):
            raise InputError(f"--only must be part of a comparison's name, got {text!r}")
    if only:
        selected_comparisons = [
            comparison
            for comparison in COMPARISONS
            if any(text in comparison.name for text in only)
        ]
    else:
        selected_comparisons = [] if env_ids else COMPARISONS
    with output.reserve_stdout() as stdout:
        rows = [
            run_comparison(comparison, seconds)
            for comparison in create_progress_bar(selected_comparisons, unit="comparison")
        ]
        survey = run_survey(env_ids or [], seconds) if wide or env_ids else {}
        results = get_provenance() | {"comparisons": rows, "envs": survey}
        print(json.dumps(results) if as_json else output.format_speed_results(results), file=stdout)


@app.command("demo")
def demo_command(
    out: Annotated[Path, typer.Option(metavar="DIR")] = Path("demo"),
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Show being.0 learning to reach the lamp, then run a short leaderboard of all creatures."""
    from creaturegym.benchmarks.demo import OUTPUT_FILES, run_and_plot_episodes, write_animation
    from creaturegym.core.output_directory import claim_output_directory

    directory = expand_user_path(out)
    seed = validate_seed(seed)
    with claim_output_directory(directory, OUTPUT_FILES, overwrite):
        print(output.format_demo_scores(run_and_plot_episodes(directory, seed)), flush=True)
        write_animation(directory, seed)
    print(f"\nSaved {out / 'life.gif'} and {out / 'life.png'}\n", flush=True)

    from creaturegym.benchmarks.leaderboard.runner import leaderboard

    _report_leaderboard(leaderboard(out / "leaderboard", quick=True))
