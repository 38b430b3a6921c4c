"""Raise `MisfitError` where an env's wrappers would silently change an agent's behaviour.

Each `_compare_*` function returns a description of the mismatch, or "" if there is none.
"""

import warnings

import numpy as np

from creaturegym.agents.base import BaseAgent
from creaturegym.agents.baselines import Still
from creaturegym.agents.protocols import Agent, Evolvable, expects_env_units, reads_observation
from creaturegym.agents.serialization import (
    AgentMetadata,
    are_observations_rescaled,
    compare_saved_spaces,
    format_space,
    have_different_bounds,
)
from creaturegym.agents.specs import SHIPPED_DIRECTORY
from creaturegym.agents.vectorize import (
    AnyEnv,
    get_agent_spaces,
    get_unwrapped_spaces,
    unwrap_agent,
)
from creaturegym.agents.wrapper_state import (
    NormalizerState,
    are_assignable,
    are_equivalent,
    is_empty,
    read_normalizers,
)
from creaturegym.core.errors import MisfitError


def get_expected_normalizers(agent: Agent, metadata: AgentMetadata) -> list[NormalizerState] | None:
    """Return the normalizer states that `agent` was trained under, or None if they are unknown."""
    if metadata.spaces:
        was_unwrapped = "trainer" in metadata.training and not metadata.training.get("wrappers")
        is_shipped = metadata.path is not None and metadata.path.is_relative_to(SHIPPED_DIRECTORY)
        return metadata.spaces.get("normalizers", [] if was_unwrapped or is_shipped else None)
    return getattr(unwrap_agent(agent), "expected_normalizers", None)


def validate_agent(agent: Agent, metadata: AgentMetadata, env: AnyEnv, for_training: bool) -> None:
    """Raise `MisfitError` if the spaces or normalizers of `env` are not those `agent` expects.

    Args:
        agent: An agent for a single env, a multi-agent env or a vector env.
        metadata: How `agent` was built.
        env: The env that it will act in.
        for_training: Whether `agent` is about to be trained, so that untrained weights can still be
            fitted to other observations.
    """
    agent = unwrap_agent(agent)
    if metadata.spaces:
        mismatch = compare_saved_spaces(agent, metadata.spaces, env)
    else:
        mismatch = _compare_action_spaces(agent, env)
        if not (for_training and isinstance(agent, Evolvable)):
            mismatch = mismatch or _compare_observation_spaces(agent, env)
    mismatch = mismatch or _compare_normalizers(agent, metadata, env)
    if mismatch:
        origin = f"it was saved for {metadata.env_id}, and " if metadata.env_id else ""
        raise MisfitError(f"{metadata.path or type(agent).__name__}: {origin}{mismatch}")


def _compare_action_spaces(agent: Agent, env: AnyEnv) -> str:
    _, actual = get_agent_spaces(env)
    _, unwrapped = get_unwrapped_spaces(env)
    if isinstance(agent, BaseAgent) and have_different_bounds(agent.action_space, actual):
        return (
            f"it was built for actions in {format_space(agent.action_space)}, "
            f"got {format_space(actual)}: build it with make_agent for this env"
        )
    if not have_different_bounds(unwrapped, actual):
        return ""
    if expects_env_units(agent):
        return (
            f"it expects the unwrapped env's actions, in {format_space(unwrapped)}, "
            f"got {format_space(actual)}: remove the wrapper that rescales them"
        )
    # An affine rescaling preserves zero only if it preserves the ratio of low to high.
    if isinstance(agent, Still) and unwrapped.is_bounded():
        is_zero_preserved = np.allclose(actual.low * unwrapped.high, actual.high * unwrapped.low)
        if not is_zero_preserved:
            return (
                f"a wrapper shifts the actions from {format_space(unwrapped)} to "
                f"{format_space(actual)}, which moves zero: use 'constant' for the midpoint"
            )
    return ""


def _compare_observation_spaces(agent: Agent, env: AnyEnv) -> str:
    if not reads_observation(agent):
        return ""
    actual, _ = get_agent_spaces(env)
    if isinstance(agent, BaseAgent) and have_different_bounds(agent.observation_space, actual):
        return (
            f"it was built for observations in {format_space(agent.observation_space)}, "
            f"got {format_space(actual)}: build it with make_agent for this env"
        )
    is_rescaled = are_observations_rescaled(env) or bool(read_normalizers(env))
    if is_rescaled and expects_env_units(agent):
        return (
            f"it expects the unwrapped env's observations, got {format_space(actual)}: remove the "
            "wrapper that rescales them, or let a wrapper that keeps their units keep their space"
        )
    return ""


def _compare_normalizers(agent: Agent, metadata: AgentMetadata, env: AnyEnv) -> str:
    expected = get_expected_normalizers(agent, metadata)
    actual = read_normalizers(env)
    if not reads_observation(agent):
        return ""
    if expected is None:
        return _compare_unknown_normalizers(agent, metadata, actual)
    if not are_assignable(expected, env):
        return (
            f"it expects {len(expected)} NormalizeObservation of sizes "
            f"{[len(state['mean']) for state in expected]}, got "
            f"{[len(state['mean']) for state in actual]}: wrap the env as in training"
        )
    for expected_state, actual_state in zip(expected, actual, strict=True):
        if not are_equivalent(expected_state, actual_state):
            return (
                f"it expects NormalizeObservation with {_format_state(expected_state)}, got "
                f"{_format_state(actual_state)}: call creaturegym.restore_wrappers(agent, env) "
                "to load the agent's statistics"
            )
    return ""


def _compare_unknown_normalizers(
    agent: Agent, metadata: AgentMetadata, actual: list[NormalizerState]
) -> str:
    """Reject or warn about a new wrapper if the agent's file holds no training statistics."""
    if not any(map(is_empty, actual)):
        return ""
    problem = "its file holds no NormalizeObservation statistics, and this env's wrapper is new"
    if hasattr(agent, "expected_normalizers"):
        return f"{problem}: set the wrapper's obs_rms to that of the training env"
    if metadata.spaces:  # `train` starts each episode from the wrapper's state, which may be new
        message = f"{metadata.path}: {problem}, which is right only if it was new in training too"
        warnings.warn(message, stacklevel=2)
    return ""


def _format_state(state: NormalizerState) -> str:
    return (
        f"count={state['count']:.0f}, mean[0]={state['mean'][0]:g}, epsilon={state['epsilon']:g}, "
        f"update_running_mean={state['update_running_mean']}"
    )
