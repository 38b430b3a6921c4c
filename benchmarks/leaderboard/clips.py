"""A video of each task's leader, on its median seed."""

import logging
import re
from collections.abc import Mapping
from concurrent.futures import Executor, wait
from statistics import median_high

from creaturegym.benchmarks.leaderboard.protocol import Benchmark
from creaturegym.benchmarks.leaderboard.results import Clip, Results
from creaturegym.benchmarks.leaderboard.rows import Row, extract_scores
from creaturegym.benchmarks.leaderboard.scorer import Entry, SandboxedCaller
from creaturegym.benchmarks.leaderboard.sources import find_changed_source
from creaturegym.benchmarks.leaderboard.submissions import Submission, list_installed_submissions
from creaturegym.benchmarks.leaderboard.tables import list_competitors
from creaturegym.benchmarks.object_digest import hash_bytes
from creaturegym.core.files import atomic_write
from creaturegym.core.formatting import slugify

_GENERATED_FILE_PATTERN = re.compile(r".+-[0-9a-f]{8}\.(mp4|png)")

logger = logging.getLogger(__name__)


def update_clips(
    results: Results,
    named_submissions: Mapping[str, Submission],
    caller: SandboxedCaller,
    executor: Executor,
) -> None:
    """Render the clips that are missing, and delete those that are no longer shown.

    A stored row must never select code to run. If the leader has no clip, and is neither installed
    nor in `named_submissions`, the clip shows the next agent that is.
    """
    directory = results.path.parent / "clips"
    clips: dict[str, Clip] = {}
    pending = []
    for benchmark in results.benchmarks:
        if benchmark.is_variant:
            continue
        installed = list_installed_submissions(benchmark.env_id)
        submissions = {submission.name: submission for submission in installed}
        submissions.update(named_submissions)
        old_clip = results.clips.get(benchmark.name)
        for row in list_competitors(results, benchmark):
            file_name = _make_file_name(benchmark, row)
            if old_clip and old_clip["file"] == file_name and (directory / file_name).exists():
                clips[benchmark.name] = old_clip
                break
            submission = submissions.get(row["agent"])
            if submission and benchmark in results.known_benchmarks:
                seed = _find_median_seed(benchmark, row)
                entry = Entry(benchmark, submission)
                future = executor.submit(caller, "render_clip", entry, 0, seed)
                if submission.is_exclusive:
                    wait([future])
                pending.append((row, file_name, seed, future))
                break

    for row, file_name, seed, future in pending:
        reply = future.result()
        if "video" in reply and not find_changed_source(row.get("sources", {}), reply["sources"]):
            with atomic_write(directory / file_name) as temporary_path:
                temporary_path.write_bytes(reply["video"])
            clips[row["task"]] = Clip(
                file=file_name, agent=row["agent"], seed=seed, speed=reply["speed"]
            )
        else:
            reason = reply.get("input_error") or reply.get("reason") or reply.get("misfit")
            logger.warning("%s has no clip: %s", row["task"], reason or "its agent has changed")
    results.clips = clips

    used_names = {clip["file"] for clip in clips.values()}
    for path in directory.glob("*"):
        if _GENERATED_FILE_PATTERN.fullmatch(path.name) and path.name not in used_names:
            path.unlink()


def _find_median_seed(benchmark: Benchmark, row: Row) -> int:
    """Return the seed on which the row's first run has its median score."""
    scores = extract_scores(benchmark, row)[0]
    _, seed = median_high(zip(scores, benchmark.seeds, strict=True))
    return seed


def _make_file_name(benchmark: Benchmark, row: Row) -> str:
    """Return a name that hashes the agent and its scores, so that a current clip is reused."""
    content = ascii((benchmark.name, row["agent"], row["episodes"])).encode()
    return f"{slugify(benchmark.name)}-{hash_bytes(content)[:8]}.mp4"
