"""Build the agent that a run starts from, with the same weights each time the run is resumed."""

from contextlib import suppress
from dataclasses import asdict
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

from creaturegym.agents.factory import build_agent
from creaturegym.agents.protocols import Agent, AgentSource, Evolvable, Savable, close_on_exit
from creaturegym.agents.serialization import (
    AgentMetadata,
    get_arrays,
    get_env_id,
    load_arrays,
    prefix_errors,
    read_agent,
    save_agent,
)
from creaturegym.agents.specs import BUILT_IN_PREFIX, FACTORY_PATTERN, is_agent_name, parse_spec
from creaturegym.core.errors import InputError, UnknownSettingError
from creaturegym.core.plugins import AGENTS
from creaturegym.core.settings import get_changed_values, get_validated_values
from creaturegym.rollouts.env_utils import Env
from creaturegym.trainers.dependencies import compute_array_digest
from creaturegym.trainers.sweep_directory import split_factory_prefix

SNAPSHOT_FILE_NAME = "start.npz"


class StartingAgent(NamedTuple):
    """The agent before training, and what identifies it in the run config."""

    agent: Agent
    metadata: AgentMetadata
    label: str
    """Its name in the run config."""
    settings: dict[str, Any]
    """The settings that it was built with."""
    has_external_weights: bool
    """Whether its weights came from a file, an object or a user's factory, and so may change."""
    digest: str | None = None
    """The digest of those weights, unless they are random or follow from its settings."""

    def get_validated_settings(self) -> dict[str, Any]:
        """Return `settings` as the agent validated them."""
        if isinstance(self.agent, Savable):
            return get_validated_values(self.agent.settings, self.settings)
        return self.settings

    def get_other_arguments(self) -> dict[str, Any]:
        """Return the non-default settings that came with its file, object or factory."""
        arguments = dict(self.metadata.settings or {})
        if isinstance(self.agent, Savable):
            field_names = asdict(self.agent.settings).keys()
            arguments = {name: arguments[name] for name in arguments if name not in field_names}
            arguments |= get_changed_values(self.agent.settings)
        return {name: arguments[name] for name in arguments if name not in self.settings}

    def save_snapshot(self, run_directory: Path, env: Env) -> None:
        """Save a copy of external weights in `run_directory`, unless it already has one."""
        snapshot_path = run_directory / SNAPSHOT_FILE_NAME
        if self.has_external_weights and not snapshot_path.exists():
            save_agent(self.agent, snapshot_path, env, self.metadata.training, self.metadata)


def build_starting_agent(
    source: AgentSource,
    env: Env,
    settings: dict[str, Any],
    seed: int,
    run_directory: Path,
    stored_label: str | None,
) -> StartingAgent:
    """Build the agent for a new run, or rebuild it as it was when a resumed run began.

    Args:
        source: Anything that `make_agent` accepts.
        env: The env to train in.
        settings: The agent's settings.
        seed: The run's seed, which is also the default `initial_seed` in a new run.
        run_directory: The directory that may hold a snapshot of the starting weights.
        stored_label: The agent's name in a resumed run's config, or None for a new run.
    """
    snapshot_path = run_directory / SNAPSHOT_FILE_NAME
    spec = _format_spec(source)
    if spec == stored_label and snapshot_path.exists() and is_file_spec(spec):
        factory_prefix, _ = split_factory_prefix(spec)
        source = f"{factory_prefix}{snapshot_path}" if factory_prefix else snapshot_path
        agent, metadata = build_agent(source, env, settings)
        digest = _compute_weights_digest(agent)
        return StartingAgent(
            agent, metadata, spec, settings, has_external_weights=True, digest=digest
        )

    if spec == stored_label and spec in AGENTS.list_names():
        source = BUILT_IN_PREFIX + spec  # the run directory may have the same name
    agent, metadata = build_agent(source, env, settings)
    label = spec or type(agent).__name__
    is_from_file = False
    if spec and isinstance(source, str | PathLike):
        is_from_file = parse_spec(source, get_env_id(env)).path is not None
    is_custom = isinstance(agent, Evolvable) and not AGENTS.is_built_in(spec)
    if label == stored_label and snapshot_path.exists():
        with prefix_errors(snapshot_path):
            _, arrays = read_agent(snapshot_path, env)
            load_arrays(agent, arrays)

    start = StartingAgent(agent, metadata, label, settings, is_from_file or is_custom)
    if is_from_file or (is_custom and _has_fixed_weights(source, start, env)):
        start = start._replace(digest=_compute_weights_digest(agent))

    is_seedable = not is_from_file and agent is not source and _has_default_initial_seed(agent)
    if stored_label is None and seed != 0 and is_seedable:
        with suppress(UnknownSettingError):  # a user's factory need not accept `initial_seed`
            seeded_settings = {"initial_seed": seed} | settings
            agent, metadata = build_agent(source, env, seeded_settings)
            return start._replace(agent=agent, metadata=metadata, settings=seeded_settings)
    return start


def is_file_spec(spec: str) -> bool:
    """Return whether `spec` names a saved agent, even one that no longer exists."""
    return spec not in AGENTS.list_names() and not FACTORY_PATTERN.fullmatch(spec)


def _format_spec(source: AgentSource) -> str:
    """Return a name or a path as an agent spec, or "" for an object or a callable."""
    if isinstance(source, PathLike):
        return f"./{source}" if is_agent_name(fspath(source)) else str(fspath(source))
    return source.removeprefix(BUILT_IN_PREFIX) if isinstance(source, str) else ""


def _compute_weights_digest(agent: Agent) -> str:
    return compute_array_digest(get_arrays(agent))


def _has_default_initial_seed(agent: Agent) -> bool:
    """Return whether `agent` has the setting `initial_seed`, at its default of 0."""
    return isinstance(agent, Savable) and asdict(agent.settings).get("initial_seed") == 0


def _has_fixed_weights(source: AgentSource, start: StartingAgent, env: Env) -> bool:
    """Return whether the weights of an object or a factory are an input, not a random draw."""
    agent = start.agent

    def is_reproduced_by(factory: AgentSource, settings: dict[str, Any]) -> bool:
        rebuilt_agent, _ = build_agent(factory, env, settings)
        with close_on_exit(rebuilt_agent):
            return _compute_weights_digest(rebuilt_agent) == _compute_weights_digest(agent)

    if isinstance(agent, Savable) and "initial_seed" in asdict(agent.settings):
        with suppress(InputError):  # a subclass may take other arguments
            if is_reproduced_by(type(agent), asdict(agent.settings)):
                return False
    if agent is source:
        return True
    if _has_default_initial_seed(agent):
        with suppress(UnknownSettingError):
            return is_reproduced_by(source, {"initial_seed": 1} | start.settings)
    return is_reproduced_by(source, start.settings)
