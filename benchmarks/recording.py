"""`record`: store every step of some episodes in an xarray dataset."""

import json
from collections.abc import Iterable
from contextlib import nullcontext
from os import PathLike
from typing import Any

from creaturegym.agents.protocols import Agent, AgentSource, Privileged
from creaturegym.agents.serialization import get_env_id, get_metadata
from creaturegym.benchmarks import export
from creaturegym.benchmarks.agent_identity import compute_agent_digest, get_agent_spec
from creaturegym.benchmarks.evaluation import make_seed_range, open_env_and_agent
from creaturegym.core.errors import InputError, format_unknown_name, require_extra
from creaturegym.core.files import atomic_create, expand_user_path
from creaturegym.core.formats import FileFormat
from creaturegym.core.lesions import split_selection
from creaturegym.core.provenance import get_versions
from creaturegym.rollouts.descriptions import describe_value
from creaturegym.rollouts.env_utils import Env, get_env_settings, get_training_differences
from creaturegym.rollouts.trajectories import OPTIONAL_GROUPS, record_trajectories

RECORDING_FILE = FileFormat("creaturegym recording", version=1)


def record(
    env: str | Env,
    agent: AgentSource,
    episodes: int = 1,
    seed: int = 0,
    *,
    include: str | Iterable[str] = OPTIONAL_GROUPS,
    out: str | PathLike[str] | None = None,
    minari: str | None = None,
    overwrite: bool = False,
) -> Any:
    """Run the episodes that `evaluate` would, and store every step. Requires the [data] extra.

    A recording that would not fit in memory raises `InputError` before it starts.

    Args:
        env: An env id, or a single env with a time limit and any wrappers.
        agent: AgentSourcething that `make_agent` takes.
        episodes: The number of episodes, on consecutive seeds.
        seed: The env's seed in the first episode.
        include: Which of "info", "pose" and "state" to store.
        out: A `.nc` (netCDF) or `.csv` file to save it in.
        minari: The id of a Minari dataset to save it as, such as "worm/best-v0". Its actions are
            those that the env applied: clipped to its action space, and in that space's dtype.
        overwrite: Whether `out` and `minari` may replace a file or dataset that exists.

    Returns:
        An `xarray.Dataset`. By episode and step, it has the `observation` that the agent received,
        its `action` and the `reward`; then `info_*`, the body's `pose_*` and the agent's
        `state_*`. The steps after an episode's end hold NaN. By episode, it has the `length`,
        whether it `terminated`, the `final_observation`, and each physical `parameter_*`. Its
        attributes include `agent_spec`, `agent_digest` and `trained_with`.
    """
    return record_with_spec(env, agent, agent, episodes, seed, include, out, minari, overwrite)


def record_with_spec(
    env: str | Env,
    agent: AgentSource,
    spec: AgentSource,
    episodes: int,
    seed: int,
    include: str | Iterable[str],
    out: str | PathLike[str] | None,
    minari: str | None,
    overwrite: bool,
) -> Any:
    """Run `record` for an `agent` that may already have been built from `spec`."""
    require_extra("data", "xarray")
    import xarray

    seeds = make_seed_range(seed, episodes)
    groups = split_selection(include)
    unknown_groups = [group for group in groups if group not in OPTIONAL_GROUPS]
    if unknown_groups:
        raise InputError(
            format_unknown_name("group to include", unknown_groups[0], OPTIONAL_GROUPS)
        )
    path = None
    if out is not None:
        path = expand_user_path(out)
        export.check_export_path(path, overwrite)

    with open_env_and_agent(env, agent) as (env, agent):
        minari_writer = None
        if minari is not None:
            minari_writer = export.MinariWriter(minari, env, len(seeds), overwrite)
        attributes = _build_attributes(env, agent, spec)  # before a learner's weights change
        trajectories = record_trajectories(
            env, agent, seeds, groups, convert_actions=minari_writer is not None
        )
    dataset = xarray.Dataset(
        trajectories.variables, trajectories.labels, RECORDING_FILE.add_version(attributes)
    )
    if minari_writer:
        minari_writer.check_replay(trajectories)
    # The file is renamed to `path` last, so that a failure of either output leaves neither.
    with atomic_create(path, overwrite) if path else nullcontext() as temporary_path:
        if temporary_path:
            export.write_dataset(dataset, temporary_path)
        if minari_writer:
            minari_writer.write(trajectories, attributes)
    return dataset


def _build_attributes(env: Env, agent: Agent, spec: AgentSource) -> dict[str, Any]:
    """Return the provenance attributes, as strings and integers that netCDF can store."""
    metadata = get_metadata(agent)
    return {
        "env": get_env_id(env),
        "env_settings": json.dumps(get_env_settings(env), default=repr),
        "agent": metadata.kind,
        "agent_settings": json.dumps(describe_value(metadata.settings)),
        "agent_spec": get_agent_spec(spec, agent),
        "agent_digest": compute_agent_digest(agent),
        "trained_with": json.dumps(get_training_differences(agent, env), default=repr),
        "privileged": int(isinstance(agent, Privileged)),
        "versions": json.dumps(get_versions()),
    }
