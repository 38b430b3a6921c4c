"""The jobs that run inside a sandbox, the only process that executes an agent's code."""

import inspect
import math
import pickle
import pkgutil
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym

from creaturegym.agents.factory import build_agent
from creaturegym.agents.protocols import (
    Agent,
    AgentSource,
    Closable,
    HasFingerprint,
    HasTargetTasks,
    close_on_exit,
)
from creaturegym.agents.serialization import AgentMetadata
from creaturegym.agents.specs import FACTORY_PATTERN, parse_spec
from creaturegym.agents.vectorize import vectorize_agent
from creaturegym.benchmarks.evaluation import score_episodes
from creaturegym.benchmarks.leaderboard.metadata import UNTRAINED, describe_agent
from creaturegym.benchmarks.leaderboard.protocol import Benchmark
from creaturegym.benchmarks.leaderboard.sandbox import Reply, reset_watchdog
from creaturegym.benchmarks.leaderboard.sources import SourceRecorder, find_user_location
from creaturegym.benchmarks.leaderboard.submissions import Submission
from creaturegym.core.errors import InputError, MisfitError, MissingExtraError
from creaturegym.core.files import to_json_value
from creaturegym.core.plugins import AGENTS, TASKS, add_cwd_to_sys_path
from creaturegym.envs.factory import make_env
from creaturegym.envs.registry import get_task
from creaturegym.rollouts.env_utils import Env, get_training_differences
from creaturegym.rollouts.runner import get_max_batch_size

MAX_REASON_LENGTH = 400
CLIP_SECONDS = 10
# Minimum timeouts in seconds, for stages that may import large libraries or compile.
MIN_ENV_TIMEOUT = 300
MIN_BUILD_TIMEOUT = 30

_recorder = SourceRecorder()


class Job:
    """One call for one training run of a submission, on one benchmark.

    `run` calls another public method by its name, and that method adds its results to the reply.

    Args:
        benchmark: Gives the env and the ranking measure.
        submission: The agent.
        run_index: The index into `submission.specs`.
        timeout: The seconds allowed for one episode.
    """

    def __init__(
        self, benchmark: Benchmark, submission: Submission, run_index: int, timeout: float
    ) -> None:
        self._benchmark = benchmark
        self._submission = submission
        self._timeout = timeout
        self._spec = submission.specs[run_index]
        self._reply: Reply = {}
        self._sources = {"its pickle": submission.object_digest} if submission.object_digest else {}
        # Reported only if the job fails.
        self._current_seed: int | None = None
        self._act_location = ""

    def run(self, method_name: str, env_specs: bytes, *arguments: Any) -> Reply:
        """Register the pickled `env_specs`, and call the named method with `arguments`.

        Returns:
            The method's results and the agent's `sources`; or `misfit` if the agent does not fit
            the env; or a failure's `reason` and `where`, with its `seed` if that is known.
        """
        for spec in pickle.loads(env_specs):
            gym.registry.setdefault(spec.id, spec)
        try:
            getattr(self, method_name)(*arguments)
        except MisfitError as error:
            return {"misfit": str(error)}
        except BaseException as error:  # including SystemExit
            return self._describe_failure(error)
        return self._reply | {"sources": _recorder.sources | self._sources}

    def import_agent(self) -> AgentSource:
        """Import the agent's code, and return the source to pass to `build_agent`."""
        reset_watchdog(max(self._timeout, MIN_BUILD_TIMEOUT))
        add_cwd_to_sys_path()
        with self._record_sources():
            if isinstance(self._spec, bytes):
                source: AgentSource = pickle.loads(self._spec)
                return source
            name = "" if self._submission.is_first_party else parse_spec(self._spec, "").name
            if FACTORY_PATTERN.fullmatch(name):
                pkgutil.resolve_name(name)
                _recorder.add_module(name.partition(":")[0])
        if self._submission.cli_spec in AGENTS.list_names():
            with self._record_sources():
                factory = AGENTS.load(self._submission.cli_spec)
            _recorder.add_module(factory.__module__)
            targets_other_tasks = (
                isinstance(factory, HasTargetTasks)
                and self._benchmark.env_id not in factory.meant_for
            )
            if targets_other_tasks and not self._submission.is_named:
                raise MisfitError("it is ranked only when it is named")
        return self._spec

    def check_agent(self) -> None:
        """Build the agent, and reply whether it `is_exclusive`."""
        with self._open_env_and_agent() as (_, agent):
            self._reply["is_exclusive"] = isinstance(agent, Closable)

    def score_seeds(self, seeds: Sequence[int]) -> None:
        """Score the agent on `seeds`, and reply with the `episodes`."""
        with self._open_env_and_agent() as (env, agent):
            batch_size = min(len(seeds), get_max_batch_size(env, agent))
            scores = score_episodes(env, agent, seeds)
            self._reply["episodes"] = []
            for seed in seeds:
                note = ""
                if batch_size == 1:  # a failure in a batch cannot be attributed to one seed
                    self._current_seed = seed
                    note = str(seed)
                reset_watchdog(self._timeout * batch_size, note)
                with self._record_sources():
                    self._reply["episodes"].append(self._validate_episode(next(scores)))

    def render_clip(self, seed: int) -> None:
        """Reply with an `.mp4` `video` of one episode, and its `speed` relative to real time."""
        from creaturegym.benchmarks.video import MAX_FPS, iterate_frames, write_video

        with self._open_env_and_agent(render_mode="rgb_array") as (env, agent):
            max_frames = CLIP_SECONDS * MAX_FPS
            max_steps = (env.spec and env.spec.max_episode_steps) or max_frames
            default_steps = range(0, max_steps, math.ceil(max_steps / max_frames))
            steps = get_task(env.spec).clip or default_steps
            frames = iterate_frames(env, agent, seed, steps.step, steps.start)
            reset_watchdog(max(self._timeout, MIN_ENV_TIMEOUT))
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "clip.mp4")
                write_video(path, islice(frames, len(steps) + 1), MAX_FPS)
                self._reply["video"] = path.read_bytes()
            self._reply["speed"] = steps.step * MAX_FPS / env.metadata["render_fps"]

    def _describe_failure(self, error: BaseException) -> Reply:
        frames = reversed(traceback.extract_tb(error.__traceback__))
        location = find_user_location((frame.filename, frame.lineno) for frame in frames)
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        failure: Reply = {
            "reason": reason[:MAX_REASON_LENGTH],
            "where": location or self._act_location,
        }
        if isinstance(error, InputError | MissingExtraError):
            failure["input_error"] = str(error)
        if self._current_seed is not None:
            failure["seed"] = self._current_seed
        return failure

    def _record_sources(self) -> AbstractContextManager[None]:
        """Record the files that are read in the block, unless the agent is first-party."""
        return nullcontext() if self._submission.is_first_party else _recorder.record_reads()

    @contextmanager
    def _open_env_and_agent(self, **overrides: Any) -> Iterator[tuple[Env, Agent]]:
        """Yield the env, with `overrides` of its settings, and the agent, which is described."""
        source = self.import_agent()
        reset_watchdog(max(self._timeout, MIN_ENV_TIMEOUT))
        with ExitStack() as stack:
            env_id = self._benchmark.env_id
            env_settings = self._benchmark.env_settings | overrides
            if TASKS.is_built_in(env_id) and not overrides:
                env = _get_cached_env(env_id, pickle.dumps(env_settings))
            else:
                env = stack.enter_context(make_env(env_id, **env_settings))

            reset_watchdog(max(self._timeout, MIN_BUILD_TIMEOUT))
            _recorder.opened_data_files.clear()
            with self._record_sources():
                agent, metadata = self._build_agent(source, env)
                stack.enter_context(close_on_exit(agent))
            self._reply["constructor_files"] = _recorder.opened_data_files & set(_recorder.sources)
            _recorder.add_module(type(agent).__module__)
            if isinstance(agent, HasFingerprint):
                self._sources["its fingerprint"] = str(agent.fingerprint)
            self._reply |= describe_agent(agent, metadata, was_built=agent is not source)
            self._reply["trained_with"] = to_json_value(get_training_differences(agent, env))
            self._act_location = _find_act_location(agent)

            if self._reply["category"] == UNTRAINED and not self._submission.is_named:
                raise MisfitError("it is untrained")
            try:
                vectorize_agent(agent, env)
            except InputError as error:  # such as a single board for a multi-agent env
                raise MisfitError(str(error)) from error
            yield env, agent

    def _build_agent(self, source: AgentSource, env: Env) -> tuple[Agent, AgentMetadata]:
        try:
            return build_agent(source, env, {})
        except InputError as error:
            if self._submission.is_named or TASKS.is_built_in(self._benchmark.env_id):
                raise
            # An installed agent may not support the spaces of a third-party env.
            raise MisfitError(str(error)) from error

    def _validate_episode(self, episode: dict[str, float]) -> dict[str, float]:
        """Require a finite ranking measure, and drop other non-finite ones, which JSON lacks."""
        measure = self._benchmark.measure
        if not math.isfinite(episode.get(measure, math.nan)):
            raise ValueError(f"the episode's {measure} is {episode.get(measure, 'missing')}")
        return {name: value for name, value in episode.items() if math.isfinite(value)}


@lru_cache(maxsize=2)
def _get_cached_env(env_id: str, pickled_settings: bytes) -> Env:
    """Return a reused built-in env. Some are slow to create, and `reset` clears all their state."""
    return make_env(env_id, **pickle.loads(pickled_settings))


def _find_act_location(agent: Agent) -> str:
    """Return the "file:line" of `agent.act`, for a failure that is detected after it returns."""
    method = inspect.unwrap(agent.act)
    if not (inspect.ismethod(method) and inspect.isfunction(method.__func__)):
        return ""
    code = method.__code__
    return find_user_location([(code.co_filename, code.co_firstlineno)])
