"""Distribution of scoring jobs to workers, and the merging of their replies."""

import math
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from creaturegym.benchmarks.leaderboard.protocol import Benchmark
from creaturegym.benchmarks.leaderboard.sandbox import (
    CrashError,
    Reply,
    SandboxConfig,
    call_in_sandbox,
    close_sandbox,
)
from creaturegym.benchmarks.leaderboard.sources import (
    Sources,
    find_changed_source,
    find_user_location,
)
from creaturegym.benchmarks.leaderboard.submissions import Submission
from creaturegym.core.errors import InputError
from creaturegym.core.plugins import TASKS
from creaturegym.core.provenance import get_provenance
from creaturegym.envs.registry import load_task

MAX_SEED_BATCHES = 5  # per row, after an initial batch of one seed


class Entry(NamedTuple):
    """One submission on one benchmark, which gives one row."""

    benchmark: Benchmark
    submission: Submission


@dataclass(frozen=True)
class SandboxedCaller:
    """Calls a method of `jobs.Job` in a sandbox, and converts a crash into a failure reply."""

    timeout: float  # seconds per episode
    config: SandboxConfig
    env_specs: bytes  # pickled specs of envs that only the calling process has registered

    @classmethod
    def from_current_process(
        cls, timeout: float, benchmarks: Iterable[Benchmark]
    ) -> SandboxedCaller:
        """Create a caller with this process's working directory, import path and registered envs.

        It reuses no earlier caller's sandbox, whose imported modules may be out of date.
        """
        env_ids = {benchmark.env_id for benchmark in benchmarks}
        local_ids = (env_ids & gym.registry.keys()) - set(TASKS.list_names())
        env_specs = cloudpickle.dumps([gym.registry[env_id] for env_id in local_ids])
        config = SandboxConfig(uuid.uuid4().hex, str(Path.cwd()), tuple(map(str, sys.path)))
        return cls(timeout, config, env_specs)

    def __call__(self, method_name: str, entry: Entry, run_index: int, *arguments: Any) -> Reply:
        """Return the reply of `Job.<method_name>(*arguments)` for one training run of `entry`."""
        submission = entry.submission
        config = self.config
        if not submission.is_first_party:  # first-party agents share a process
            config = config._replace(isolation_key=config.isolation_key + submission.name)
        try:
            reply = call_in_sandbox(
                config,
                _run_job,
                entry,
                run_index,
                self.timeout,
                method_name,
                self.env_specs,
                *arguments,
            )
        except CrashError as crash:
            return self._describe_crash(crash) | get_provenance()
        if "reason" in reply and not submission.is_first_party:
            close_sandbox()  # the agent may have left processes running
        return reply

    def _describe_crash(self, crash: CrashError) -> Reply:
        if not crash.timed_out:
            reason = str(crash)
        elif crash.note:
            reason = f"hung: no episode ended within {self.timeout:g} s"
        else:
            reason = "hung"
        frames = re.findall(r'File "(.*)", line (\d+)', crash.stack)
        reply: Reply = {"reason": reason, "where": find_user_location(frames)}
        if crash.note:
            reply["seed"] = int(crash.note)
        return reply


def _run_job(entry: Entry, run_index: int, timeout: float, *arguments: Any) -> Reply:
    # Imported here, because only the sandbox needs its dependencies, and not the worker.
    from creaturegym.benchmarks.leaderboard.jobs import Job

    job = Job(entry.benchmark, entry.submission, run_index, timeout)
    return job.run(*arguments) | get_provenance()


def validate_submission(
    submission: Submission, benchmarks: Sequence[Benchmark], caller: SandboxedCaller
) -> Submission:
    """Return `submission` with `is_exclusive` set.

    Raises:
        InputError: The agent cannot be imported or loaded. One that crashes while it is built is
            accepted, and gets a failed row.
    """
    reply = caller("import_agent", Entry(benchmarks[0], submission), 0)
    if "reason" in reply:
        message = f"cannot load agent {submission.name!r}: {reply['reason']}"
        if reply["where"]:
            message += f" ({reply['where']})"
        raise InputError(message)
    error_messages = []
    for benchmark in benchmarks:
        reply = caller("check_agent", Entry(benchmark, submission), 0)
        if "input_error" in reply:
            error_messages.append(reply["input_error"])
        elif "misfit" not in reply:
            return submission._replace(is_exclusive=reply.get("is_exclusive", False))
    if error_messages:
        raise InputError(error_messages[0])
    return submission


class Scorer:
    """Scores entries, and fails any agent that changes between its first and last episode."""

    def __init__(self, caller: SandboxedCaller, executor: Executor) -> None:
        self._caller = caller
        self._executor = executor
        self._sources: dict[str, Sources] = {}  # read so far, by submission name

    def score_entries(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Reply]]:
        """Yield each entry with its merged reply, in order of completion."""
        for entry in entries:
            if entry.submission.is_exclusive:
                replies = [
                    self._submit_batch(entry, run_index, entry.benchmark.seeds).result()
                    for run_index in range(len(entry.submission.specs))
                ]
                yield entry, self._merge_replies(entry.submission, replies)
        parallel_entries = [entry for entry in entries if not entry.submission.is_exclusive]
        yield from self._score_in_parallel(parallel_entries)

    def read_sources(self, entry: Entry) -> Sources | None:
        """Return what the agent reads in one episode in a new process, or None if it fails."""
        config = self._caller.config._replace(isolation_key=uuid.uuid4().hex)
        caller = replace(self._caller, config=config)
        seeds = entry.benchmark.seeds[:1]
        reply = self._executor.submit(caller, "score_seeds", entry, 0, seeds).result()
        return reply["sources"] if "episodes" in reply else None

    def _submit_batch(self, entry: Entry, run_index: int, seeds: range) -> Future[Reply]:
        return self._executor.submit(self._caller, "score_seeds", entry, run_index, seeds)

    def _score_in_parallel(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Reply]]:
        """Submit each entry's first batch, and its remaining batches only if that one succeeds."""
        batches = [_split_into_batches(entry) for entry in entries]
        futures_by_entry = []
        pending: dict[Future[Reply], int] = {}  # the entry index of each unfinished future
        for index, entry in enumerate(entries):
            future = self._submit_batch(entry, *batches[index][0])
            futures_by_entry.append([future])
            pending[future] = index
        while pending:
            done = wait(pending, return_when=FIRST_COMPLETED).done
            for future in sorted(done, key=pending.__getitem__):
                index = pending.pop(future)
                entry = entries[index]
                futures = futures_by_entry[index]
                if len(futures) == 1 and "episodes" in future.result():
                    futures += [self._submit_batch(entry, *batch) for batch in batches[index][1:]]
                    pending |= dict.fromkeys(futures[1:], index)
                if index not in pending.values():
                    replies = [finished.result() for finished in futures]
                    yield entry, self._merge_replies(entry.submission, replies)

    def _merge_replies(self, submission: Submission, replies: list[Reply]) -> Reply:
        """Merge the replies of one entry's batches, or return the first failure among them."""
        known_sources = self._sources.setdefault(submission.name, {})
        sources: Sources = {}
        initial_files: set[str] = set()
        for reply in replies:
            if "episodes" not in reply:
                return {key: value for key, value in reply.items() if key != "input_error"}
            changed_source = find_changed_source(known_sources, reply["sources"])
            # An agent that loads its newest checkpoint opens another file, and changes none.
            constructor_files = reply.pop("constructor_files")
            initial_files = initial_files or constructor_files
            new_files = constructor_files - initial_files
            if not changed_source and new_files and len(submission.specs) == 1:
                changed_source = f"its input file (now {min(new_files)})"
            if changed_source:
                reason = f"{changed_source} changed while the agent was being scored"
                return {"reason": reason} | {key: reply[key] for key in get_provenance()}
            known_sources |= reply["sources"]
            sources |= reply["sources"]
        training_cost = replies[0]["training_cost"]
        if any(reply["training_cost"] != training_cost for reply in replies):
            training_cost += " (the first run)"
        return replies[0] | {
            "episodes": [episode for reply in replies for episode in reply["episodes"]],
            "processor": " and ".join(sorted({reply["processor"] for reply in replies})),
            "training_cost": training_cost,
            "runs": len(submission.specs),
            "sources": sources,
        }


def _split_into_batches(entry: Entry) -> list[tuple[int, range]]:
    """Return each job's `(run_index, seeds)`. They, and so the scores, ignore the worker count."""
    benchmark, submission = entry
    seeds = benchmark.seeds
    is_fast = TASKS.is_built_in(benchmark.env_id) and not load_task(benchmark.env_id).slow
    if len(submission.specs) > 1 or (is_fast and submission.is_first_party):
        return [(run_index, seeds) for run_index in range(len(submission.specs))]
    batch_size = math.ceil(len(seeds) / MAX_SEED_BATCHES)
    batches = [(0, seeds[:1])]
    for start in range(1, len(seeds), batch_size):
        batches.append((0, seeds[start : start + batch_size]))
    return batches
