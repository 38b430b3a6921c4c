"""`train`, which runs a trainer in a run directory and saves the result."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from creaturegym.agents.protocols import Agent, AgentSource
from creaturegym.agents.run_status import read_run_config
from creaturegym.agents.serialization import save_agent
from creaturegym.core.files import expand_user_path, to_json_value, write_json
from creaturegym.core.formatting import build_summary_table
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.executors import MAX_WORKERS, Workers, is_local, open_executor
from creaturegym.trainers.dependencies import verify_digests
from creaturegym.trainers.interface import LimitsWorkers, ReleasesGil
from creaturegym.trainers.learning_curve import plot_learning_curve
from creaturegym.trainers.migrations import report_unverified_checkpoint
from creaturegym.trainers.plan import RunArguments, RunPlan, open_run_plan
from creaturegym.trainers.run import Run
from creaturegym.trainers.run_directory import SUMMARY_FILE, lock_run_directory


class TrainingResult(NamedTuple):
    """The trained agent, and the content of the run's `summary.json`."""

    agent: Agent
    summary: dict[str, Any]

    def _repr_html_(self) -> str:
        return build_summary_table(self.summary).to_html()


def train(
    env_id: str | Env,
    agent: AgentSource,
    out: str | PathLike[str],
    *,
    trainer: str | None = None,
    seed: int | None = None,
    workers: Workers = None,
    resume: bool = False,
    settings: Mapping[str, Any] | None = None,
    env_settings: Mapping[str, Any] | None = None,
    agent_settings: Mapping[str, Any] | None = None,
) -> TrainingResult:
    """Train an agent in a run directory.

    Args:
        env_id: An env id, or a single env with any wrappers, of which each worker gets a copy.
        agent: Anything that `make_agent` accepts.
        out: The run directory, which must be new or empty unless the run is resumed.
        trainer: A trainer's name. By default, the agent's default trainer.
        seed: The seed of the training episodes, the trainer's noise and an untrained agent's
            initial weights. By default 0.
        workers: The number of local workers (None is one per core), a Dask scheduler's address or
            client, or an executor. The result does not depend on it.
        resume: Whether to resume the run in `out`, if there is one. Omitted arguments are then
            taken from that run.
        settings: The trainer's settings, which override the task's defaults for that trainer.
        env_settings: Arguments of the env, if `env_id` is an id.
        agent_settings: Arguments of the agent.

    Returns:
        The trained `agent`, which is also saved as `out/agent.npz`, and the run's `summary`.
    """
    arguments = RunArguments(
        agent, trainer, seed, settings or {}, env_settings or {}, agent_settings or {}
    )
    return run_training(env_id, arguments, expand_user_path(out), workers, resume)


def run_training(
    env_source: str | Env,
    arguments: RunArguments,
    run_directory: Path,
    workers: Workers,
    resume: bool,
    validate_config: Callable[[dict[str, Any]], None] = lambda run_config: None,
) -> TrainingResult:
    """Train as `train` does. `validate_config` may reject the run before any file is written."""
    stored_config = read_run_config(run_directory) if resume else {}
    with open_run_plan(env_source, arguments, run_directory, stored_config) as plan:
        trainer = plan.trainer
        run_config = plan.run_config
        validate_config(run_config)
        verify_inputs = partial(verify_digests, plan.dependencies, run_config["dependencies"])
        use_threads = isinstance(trainer, ReleasesGil) and trainer.releases_gil
        max_workers = trainer.most_workers if isinstance(trainer, LimitsWorkers) else MAX_WORKERS
        with (
            open_executor(workers, use_threads, max_workers) as executor,
            lock_run_directory(run_directory, run_config, resume, trainer),
        ):
            plan.starting_agent.save_snapshot(run_directory, plan.env)
            run = Run(run_directory, run_config["seed"], verify_inputs)
            with report_unverified_checkpoint(run):
                agent = trainer.train(plan.env_spec, plan.starting_agent.agent, run, executor)
            verify_inputs()
            cpu_seconds = round(run.cpu_seconds, 1) if is_local(workers) else None
            summary = to_json_value(run.summary) | {"cpu_seconds": cpu_seconds}
            _save_results(run_directory, plan, agent, summary)
    return TrainingResult(agent, summary)


def _save_results(
    run_directory: Path, plan: RunPlan, agent: Agent, summary: dict[str, Any]
) -> None:
    """Write the agent, the learning curve and, last, the summary that marks the run as finished."""
    start = plan.starting_agent
    record = plan.run_config | {"summary": summary, "started_from": start.metadata.training}
    metadata = start.metadata if type(agent) is type(start.agent) else None
    save_agent(agent, run_directory / "agent.npz", plan.env, record, metadata)
    metrics_path = run_directory / "metrics.csv"
    if metrics_path.exists():
        title = f"{start.label} on {plan.run_config['env_id']}"
        plot_learning_curve(metrics_path, run_directory / "curve.png", title)
    write_json(run_directory / "summary.json", SUMMARY_FILE.add_version(summary))
