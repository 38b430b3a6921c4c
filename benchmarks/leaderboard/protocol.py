"""The leaderboard's protocol: the benchmarks that the tasks' rankings define, and their seeds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.files import to_json_value
from creaturegym.core.plugins import TASKS
from creaturegym.envs.factory import make_env
from creaturegym.envs.registry import get_task, load_task
from creaturegym.envs.task import Ranking, Task

# Results of different protocols are never mixed.
FULL_PROTOCOL = "1"
QUICK_PROTOCOL = "1-quick"
FIRST_SEED = 1_000_000  # trainers draw from 2^32 upward
QUICK_EPISODE_DIVISOR = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Benchmark:
    """One ranking of one task, which gives one table.

    The fields are keys in `results.json`. They hold JSON values, so that the table can be shown
    after the task's package is uninstalled.
    """

    name: str
    env_id: str
    creature: str
    measure: str
    anchors: Annotated[list[float], Field(min_length=2, max_length=2)] | None
    episodes: PositiveInt
    beside: list[str]  # further measures that the table shows
    env_settings: dict[str, Any]
    reported: str  # the paper's result
    is_rate: bool
    # Version 1 of the results lacks the remaining fields.
    task_version: int = 1
    summary: str = ""
    paper: str = ""
    group: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    lower_is_better: list[str] = field(default_factory=list)  # names of measures

    @property
    def seeds(self) -> range:
        """The env seeds of the episodes."""
        return range(FIRST_SEED, FIRST_SEED + self.episodes)

    @property
    def is_variant(self) -> bool:
        """Whether this is an additional ranking of its task."""
        return self.name != self.env_id

    @property
    def statistic(self) -> str:
        """The name of the statistic that aggregates the episodes."""
        return "mean" if self.is_rate else "IQM"

    def get_label(self, measure: str) -> str:
        """Return the display name of `measure`."""
        return self.labels.get(measure, measure)

    def get_sign(self, measure: str) -> int:
        """Return 1 if a higher `measure` is better, and -1 if a lower one is."""
        return -1 if measure in self.lower_is_better else 1

    def normalize_score(self, score: Any) -> Any:
        """Scale a number or array so that the anchors map to 0 and 1. Return None without them."""
        if self.anchors is None:
            return None
        floor, reference = self.anchors
        return (score - floor) / (reference - floor)

    def is_comparable_with(self, other: Benchmark) -> bool:
        """Return whether a score on this benchmark is also a valid score on `other`."""
        return (
            self.task_version == other.task_version
            and self.measure == other.measure
            and self.is_rate == other.is_rate
            and self.episodes == other.episodes
            and self.env_settings == other.env_settings
        )


def list_benchmarks(task: Task, quick: bool = False, env_id: str = "") -> list[Benchmark]:
    """List one benchmark for each of a task's rankings.

    Args:
        task: Its rankings are validated.
        quick: Whether to list only the first ranking, with a tenth of its episodes.
        env_id: The id to use instead of `task.id`, such as "module:id".
    """
    env_id = env_id or task.id
    variants = [ranking.variant for ranking in task.rankings]
    if len(set(variants)) < len(variants):
        raise InputError(f"the rankings of {env_id} must have distinct variants, got {variants}")
    rankings = task.rankings[:1] if quick else task.rankings
    return [_build_benchmark(task, ranking, env_id, quick) for ranking in rankings]


def _build_benchmark(task: Task, ranking: Ranking, env_id: str, quick: bool) -> Benchmark:
    measure_names = ranking.measure, *ranking.beside
    if undeclared_names := set(measure_names) - {"return", *task.measures}:
        raise InputError(f"{env_id} does not declare its measure {min(undeclared_names)!r}")
    if ranking.anchors and ranking.anchors[0] == ranking.anchors[1]:
        raise InputError(f"the two anchors of {env_id} must differ, got {ranking.anchors}")
    episodes = ranking.episodes
    if quick:
        episodes = min(episodes, max(2, episodes // QUICK_EPISODE_DIVISOR))
    return Benchmark(
        name=f"{env_id}, {ranking.variant}" if ranking.variant else env_id,
        env_id=env_id,
        creature=task.creature or env_id,
        measure=ranking.measure,
        anchors=to_json_value(ranking.anchors),
        episodes=episodes,
        beside=list(ranking.beside),
        env_settings=to_json_value(ranking.env_settings),
        reported=ranking.reported,
        is_rate=task.get_measure(ranking.measure).is_rate,
        task_version=task.version,
        summary=task.summary,
        paper=task.paper,
        group=ranking.group,
        labels={name: task.get_measure(name).label for name in measure_names},
        lower_is_better=[name for name in measure_names if task.get_measure(name).lower_is_better],
    )


def select_benchmarks(
    env_ids: Sequence[str], quick: bool
) -> tuple[list[Benchmark], list[Benchmark]]:
    """Return all known benchmarks, and those to score: of `env_ids`, or of all tasks if empty.

    A task that cannot run raises if it is in `env_ids`, and is otherwise skipped with a warning.
    """
    known_benchmarks: list[Benchmark] = []
    selected_benchmarks: list[Benchmark] = []
    requested_ids = [canonicalize_env_id(env_id) for env_id in env_ids]
    for env_id in dict.fromkeys([*TASKS.list_names(), *requested_ids]):
        is_selected = env_id in requested_ids or not requested_ids
        try:
            task = load_task(env_id) if env_id in TASKS.list_names() else _get_task_from_env(env_id)
            benchmarks = list_benchmarks(task, quick, env_id)
            known_benchmarks += benchmarks
            if is_selected:
                _check_task_runs(task, benchmarks)
                selected_benchmarks += benchmarks
        except Exception as error:  # a plugin may raise anything
            if env_id in requested_ids:
                raise
            if is_selected:
                logger.warning("%s is left out: %s", env_id, error)
    return known_benchmarks, selected_benchmarks


def canonicalize_env_id(env_id: str) -> str:
    """Reduce "module:id" to "id" if that is an installed task, so that both share a table."""
    short_id = env_id.rpartition(":")[2]
    return short_id if short_id in TASKS.list_names() else env_id


def _get_task_from_env(env_id: str) -> Task:
    """Return the task of a Gymnasium id that is not an installed task."""
    with make_env(env_id) as env:
        spec = env.spec
    return get_task(spec)


def _check_task_runs(task: Task, benchmarks: list[Benchmark]) -> None:
    """Raise if the task's extra is missing, or if a third-party task's envs cannot be created."""
    if task.extra:
        require_extra(*task.extra)
    if not TASKS.is_built_in(task.id):
        for benchmark in benchmarks:
            make_env(benchmark.env_id, **benchmark.env_settings).close()
