"""`leaderboard`: select the agents and benchmarks, score them, and write the pages."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from creaturegym.agents.specs import BUILT_IN_PREFIX, list_shipped_names, parse_spec
from creaturegym.benchmarks.leaderboard.clips import update_clips
from creaturegym.benchmarks.leaderboard.pages import write_pages
from creaturegym.benchmarks.leaderboard.protocol import (
    FULL_PROTOCOL,
    QUICK_PROTOCOL,
    Benchmark,
    canonicalize_env_id,
    select_benchmarks,
)
from creaturegym.benchmarks.leaderboard.results import Results
from creaturegym.benchmarks.leaderboard.rows import Row
from creaturegym.benchmarks.leaderboard.sandbox import Reply
from creaturegym.benchmarks.leaderboard.scorer import (
    Entry,
    SandboxedCaller,
    Scorer,
    validate_submission,
)
from creaturegym.benchmarks.leaderboard.sources import Sources, is_same_agent
from creaturegym.benchmarks.leaderboard.submissions import (
    AgentSources,
    Submission,
    create_submissions,
    list_installed_submissions,
    resolve_row_name,
)
from creaturegym.benchmarks.leaderboard.tables import Table, build_task_table
from creaturegym.benchmarks.object_digest import hash_bytes
from creaturegym.core.errors import InputError, format_unknown_name
from creaturegym.core.files import expand_user_path, lock_directory
from creaturegym.core.formatting import ResultTable, create_progress_bar
from creaturegym.core.provenance import get_versions
from creaturegym.rollouts.executors import Workers, open_executor

SAVE_INTERVAL = 2  # seconds between writes of `results.json` during scoring
MAX_TIMEOUT = 86400  # seconds
_OUTPUT_NAMES = "index.html", "leaderboard.md", "clips"

logger = logging.getLogger(__name__)


class Leaderboard(NamedTuple):
    """The result of `leaderboard`."""

    page: Path
    """The path of `index.html`."""
    rows: list[Row]
    """Every row of the leaderboard, as `results.json` has them."""
    changed: dict[str, Table]
    """The tables that this call changed, by name."""
    failures: list[Row]
    """The rows that failed in this call, including those whose earlier score was kept."""

    def _repr_html_(self) -> str:
        tables = (ResultTable(name, *table.to_strings()) for name, table in self.changed.items())
        return "".join(table.to_html() for table in tables) or "No table changed."


def leaderboard(
    out: str | PathLike[str],
    agents: AgentSources = (),
    env_ids: Sequence[str] = (),
    *,
    only: bool = False,
    quick: bool = False,
    timeout: float = 60,
    workers: Workers = None,
    remove: Sequence[str] = (),
) -> Leaderboard:
    """Score agents, and whichever installed and shipped agents the leaderboard lacks.

    An agent that cannot be loaded raises `InputError` before anything is written. A later failure
    never replaces a score: see `failures` in the result.

    Args:
        out: The leaderboard's directory. Its earlier rows are kept.
        agents: Each is anything that `make_agent` takes, or a sweep's directory. A dict's keys
            are used as the rows' names.
        env_ids: Installed tasks, or any Gymnasium ids. By default every task, though with `agents`
            the others are scored only where one of those finished.
        only: Score nothing but `agents`.
        quick: Run a tenth of the seeds, and skip the tasks' variants.
        timeout: The seconds allowed for one episode.
        workers: A number of local workers, None for one per core, a Dask scheduler's address or
            client, or an executor.
        remove: The names of rows to delete, on `env_ids` or everywhere. Then only `agents` are
            scored.

    Returns:
        The `page`'s path, all the `rows`, the tables that `changed`, and this call's `failures`.
    """
    directory = expand_user_path(out)
    protocol = QUICK_PROTOCOL if quick else FULL_PROTOCOL
    if isinstance(env_ids, str):
        env_ids = [env_ids]
    if isinstance(remove, str):
        remove = [remove]
    if not 0 < timeout <= MAX_TIMEOUT:
        raise InputError(f"timeout must be above 0 and at most {MAX_TIMEOUT} s, got {timeout} s")
    _check_output_directory(directory)

    # A call that only removes rows must not require their tasks to be installed.
    requested_ids = env_ids if agents or not remove else ()
    known_benchmarks, benchmarks = select_benchmarks(requested_ids, quick)
    results = Results(directory, protocol, known_benchmarks)
    submissions = create_submissions(agents, results.agent_names)
    if only and not submissions:
        raise InputError("--only needs at least one --agent")
    if not benchmarks:
        raise InputError("there is no task to rank on")
    _remove_rows(results, remove, env_ids)  # a dry run, so that an invalid name creates no file

    with open_executor(workers) as executor:
        caller = SandboxedCaller.from_current_process(float(timeout), benchmarks)
        futures = [
            executor.submit(validate_submission, submission, benchmarks, caller)
            for submission in submissions
        ]
        submissions = [future.result() for future in futures]
        named_submissions = {submission.name: submission for submission in submissions}
        with lock_directory(directory):
            results = Results(directory, protocol, known_benchmarks)
            changed_names = _remove_rows(results, remove, env_ids)
            updater = _ResultsUpdater(results, Scorer(caller, executor), changed_names)
            try:
                updater.score_named_agents(submissions, benchmarks)
                if submissions and not env_ids:
                    benchmarks = [
                        benchmark
                        for benchmark in benchmarks
                        if any(
                            results.get_scored_row(benchmark, name) for name in named_submissions
                        )
                    ]
                if not (only or remove):
                    updater.score_installed_agents(benchmarks, set(named_submissions))
                updater.rename_outdated_rows()
            finally:
                if updater.changed_names:
                    results.save()
            update_clips(results, named_submissions, caller, executor)
            write_pages(results)
    tables = {
        benchmark.name: build_task_table(results, benchmark)
        for benchmark in results.benchmarks
        if benchmark.name in updater.changed_names
    }
    return Leaderboard(directory / "index.html", results.list_rows(), tables, updater.failures)


def _check_output_directory(directory: Path) -> None:
    """Raise `InputError` if `directory` is not a leaderboard but has one of its file names."""
    if (directory / "results.json").exists():
        return
    existing_names = [name for name in _OUTPUT_NAMES if (directory / name).exists()]
    if existing_names:
        raise InputError(
            f"{directory} contains files that a leaderboard would overwrite: "
            f"{', '.join(existing_names)}"
        )


def _remove_rows(results: Results, names: Iterable[str], env_ids: Sequence[str]) -> set[str]:
    """Delete the named agents' rows, and return the names of the benchmarks that changed."""
    changed_names: set[str] = set()
    for requested_name in dict.fromkeys(names):
        name = requested_name
        if name not in results.agent_names:
            name = resolve_row_name(name, results.agent_names)
        if name not in results.agent_names:
            raise InputError(format_unknown_name("row", requested_name, results.agent_names))
        canonical_ids = [canonicalize_env_id(env_id) for env_id in env_ids]
        benchmark_names = results.remove_rows(name, canonical_ids)
        if not benchmark_names:
            raise InputError(f"{name} has no row on {', '.join(env_ids)}")
        changed_names |= benchmark_names
    return changed_names


class _ResultsUpdater:
    """Scores agents, and stores each row as it finishes.

    Attributes:
        changed_names: The names of the benchmarks whose rows have changed.
        failures: The failed rows, including those that were not stored.
    """

    def __init__(self, results: Results, scorer: Scorer, changed_names: set[str]) -> None:
        self.changed_names = changed_names
        self.failures: list[Row] = []
        self._results = results
        self._scorer = scorer
        self._next_save_time = 0.0
        self._scored_submissions: dict[str, Submission] = {}  # excluding first-party agents

    def score_named_agents(
        self, submissions: Sequence[Submission], benchmarks: Sequence[Benchmark]
    ) -> None:
        """Score each submission on the benchmarks that it fits. If none, store a failed row."""
        entries = [
            Entry(benchmark, submission) for submission in submissions for benchmark in benchmarks
        ]
        misfit_replies: dict[Submission, dict[str, Reply]] = {}
        for entry, reply in self._score_entries(entries):
            if "misfit" in reply:
                misfit_replies.setdefault(entry.submission, {})[entry.benchmark.name] = reply
            else:
                self._add_row(entry, reply)
        for submission, replies in misfit_replies.items():
            if len(replies) == len(benchmarks):
                reply = replies[benchmarks[0].name]
                reason = reply.pop("misfit")
                self._add_row(Entry(benchmarks[0], submission), {"reason": reason, **reply})

    def score_installed_agents(
        self, benchmarks: Sequence[Benchmark], excluded_names: set[str]
    ) -> None:
        """Score the installed agents that lack a row, and first-party agents that have changed.

        Shipped agents with identical files are scored once, and share the result.
        """
        duplicates: dict[tuple[str, str], list[Entry]] = {}
        for benchmark in benchmarks:
            for submission in list_installed_submissions(benchmark.env_id):
                entry = Entry(benchmark, submission)
                row = self._results.get_scored_row(benchmark, submission.name)
                sources = _compute_first_party_sources(entry)
                needs_scoring = row is None or (
                    submission.is_first_party and row.get("sources") != sources
                )
                if needs_scoring and submission.name not in excluded_names:
                    content_key = sources.get(f"shipped for {benchmark.env_id}", submission.name)
                    duplicates.setdefault((benchmark.name, content_key), []).append(entry)
        groups = {
            (group[0].benchmark.name, group[0].submission): group for group in duplicates.values()
        }
        for entry, reply in self._score_entries([group[0] for group in groups.values()]):
            if "misfit" not in reply:
                for duplicate in groups[entry.benchmark.name, entry.submission]:
                    self._add_row(duplicate, reply)

    def rename_outdated_rows(self) -> None:
        """Rename each row whose agent now reads other files on that row's task.

        Rows with different files may be of one agent that has weights for each task, or of two
        checkpoints. Only an episode on each row's task distinguishes the two cases.
        """
        for name, submission in self._scored_submissions.items():
            scored_entries = []
            for benchmark in self._results.benchmarks:
                if row := self._results.get_scored_row(benchmark, name):
                    scored_entries.append((Entry(benchmark, submission), row))
            file_sets = {frozenset(row["sources"]) for _, row in scored_entries}
            if len(file_sets) < 2:
                continue
            outdated_rows = [
                row for entry, row in scored_entries if not self._is_row_current(entry, row)
            ]
            self._results.mark_as_earlier(name, outdated_rows)
            self.changed_names |= {row["task"] for row in outdated_rows}

    def _is_row_current(self, entry: Entry, row: Row) -> bool:
        # A stored row must never select code to run.
        if entry.benchmark not in self._results.known_benchmarks:
            return False
        sources = self._scorer.read_sources(entry)
        return sources is not None and is_same_agent(row["sources"], sources)

    def _score_entries(self, entries: list[Entry]) -> Iterator[tuple[Entry, Reply]]:
        """Yield each entry's reply. Delete the row of an earlier crash if it is now a misfit."""
        replies = self._scorer.score_entries(entries)
        for entry, reply in create_progress_bar(replies, total=len(entries), unit="row"):
            benchmark, submission = entry
            if "misfit" in reply and self._results.remove_failure(benchmark, submission.name):
                self.changed_names.add(benchmark.name)
            yield entry, reply

    def _add_row(self, entry: Entry, reply: Reply) -> None:
        benchmark, submission = entry
        name = submission.name
        if "episodes" in reply and submission.is_first_party:
            reply = reply | {"sources": _compute_first_party_sources(entry)}
        elif "episodes" in reply:
            self._scored_submissions[name] = submission
        row = self._results.add_row(benchmark, name, reply | {"spec": submission.cli_spec})
        if row["status"] != "ok":
            self.failures.append(row)
            if self._results.get_scored_row(benchmark, name):
                logger.warning("%s failed on %s, and keeps its earlier row", name, row["task"])
                return
        self.changed_names.add(benchmark.name)
        if time.monotonic() > self._next_save_time:
            self._results.save()
            self._next_save_time = time.monotonic() + SAVE_INTERVAL


def _compute_first_party_sources(entry: Entry) -> Sources:
    """Return the release and any shipped file's digest for a first-party agent, or else {}."""
    if not entry.submission.is_first_party:
        return {}
    name = entry.submission.cli_spec
    env_id = entry.benchmark.env_id
    sources = {"creaturegym": get_versions().get("creaturegym", "")}
    if name in list_shipped_names(env_id):
        path = parse_spec(BUILT_IN_PREFIX + name, env_id).path
        if path:
            sources[f"shipped for {env_id}"] = hash_bytes(path.read_bytes())
    return sources
