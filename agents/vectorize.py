"""Adapt a single agent to a vector env or a multi-agent env."""

import copy
from functools import partial
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Space
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from numpy.typing import ArrayLike

from creaturegym.agents.base import BatchAgent, BatchShape, Seeds
from creaturegym.agents.protocols import Agent, HasPrivilegedState, Privileged, StateReader
from creaturegym.core.errors import InputError, MisfitError
from creaturegym.core.intake import to_array
from creaturegym.core.introspection import is_unmodified
from creaturegym.core.wrappers import get_effective_action_space, get_single_spaces, list_layers
from creaturegym.layouts.parts import attach_part_slices, names_in

AnyEnv = gym.Env[Any, Any] | VectorEnv[Any, Any, Any]


class ReplicatedAgent:
    """A batch of independent deep copies of any agent, each with its own seed."""

    def __init__(self, agent: Agent, batch_shape: BatchShape) -> None:
        self.batch_shape = batch_shape
        try:
            self.replicas: list[Any] = [copy.deepcopy(agent) for _ in range(batch_shape.num_agents)]
        except TypeError as error:
            raise InputError(
                f"{batch_shape.num_agents} agents each need a copy of {type(agent).__name__}, "
                f"which cannot be copied: {error}"
            ) from error

    def reset(self, seed: Seeds = None, mask: ArrayLike | None = None) -> None:
        """Reset the copies in the envs that `mask` selects, as `BatchAgent.reset` does."""
        for agent_index, agent_seed in self.batch_shape.derive_seeds(seed, mask).items():
            self.replicas[agent_index].reset(seed=None if agent_seed is None else int(agent_seed))

    def act(self, observation: Any) -> Any:
        """Return the stacked actions of the copies, with `batch_shape.shape` as leading axes."""
        shape = self.batch_shape.shape
        rows = observation
        if len(shape) > 1:
            rows = [row for env_observation in observation for row in env_observation]
        if len(rows) != len(self.replicas):
            raise InputError(
                "observation must have one row per agent, "
                f"got {len(rows)} observations for {len(self.replicas)} agents"
            )
        pairs = zip(self.replicas, rows, strict=True)
        actions = np.array([to_array(replica.act(row), "action") for replica, row in pairs])
        return actions.reshape(*shape, *actions.shape[1:])


def vectorize_agent(agent: Agent, env: AnyEnv) -> Agent:
    """Return `agent` if it has the batch shape of `env`, or else a copy with that batch shape.

    A privileged agent is also granted access to the state of `env`.
    """
    batch_shape = get_batch_shape(env)
    current_shape = BatchShape()
    if isinstance(agent, BatchAgent | ReplicatedAgent):
        current_shape = agent.batch_shape
    if batch_shape != current_shape:
        agent = unwrap_agent(agent)
        if supports_batches(agent):
            agent = agent.with_batch_shape(batch_shape)
        elif batch_shape.shape:
            agent = ReplicatedAgent(agent, batch_shape)
    if isinstance(agent, Privileged):
        agent.grant_privilege(_find_state_reader(env, agent))
    elif isinstance(agent, ReplicatedAgent) and isinstance(agent.replicas[0], Privileged):
        read_batch_state = _find_state_reader(env, agent.replicas[0])
        for agent_index, replica in enumerate(agent.replicas):
            replica.grant_privilege(partial(_read_agent_state, read_batch_state, agent_index))
    return agent


def unwrap_agent(agent: Agent) -> Agent:
    """Return the first copy in a `ReplicatedAgent`, which is the one saved, or else `agent`."""
    return agent.replicas[0] if isinstance(agent, ReplicatedAgent) else agent


def supports_batches(agent: Agent) -> TypeGuard[BatchAgent]:
    """Return whether `agent` is a `BatchAgent` that no other package has subclassed or patched."""
    return isinstance(agent, BatchAgent) and is_unmodified(agent, "compute_actions")


def get_batch_shape(env: AnyEnv) -> BatchShape:
    """Return the batch shape of `env`. A multi-agent env has `metadata["creatures"]` agents."""
    num_envs = env.num_envs if isinstance(env, VectorEnv) else None
    return BatchShape(num_envs, env.metadata.get("creatures"))


def get_agent_spaces(env: AnyEnv) -> tuple[Any, Any]:
    """Return one agent's observation and action space.

    Part names are preserved through a rescaling wrapper. Under `ClipAction`, the action space has
    the inner bounds.
    """
    observation_space, _ = get_single_spaces(env)
    action_space = get_effective_action_space(env)
    unwrapped_observation_space, unwrapped_action_space = get_single_spaces(list_layers(env)[-1])
    return (
        _get_agent_space(observation_space, unwrapped_observation_space, env),
        _get_agent_space(action_space, unwrapped_action_space, env),
    )


def get_unwrapped_spaces(env: AnyEnv) -> tuple[Any, Any]:
    """Return one agent's observation and action space without any of the wrappers of `env`."""
    return get_agent_spaces(list_layers(env)[-1])


def _get_agent_space(space: Any, unwrapped_space: Space[Any], env: AnyEnv) -> Any:
    """Return one agent's row of `space`, with its own part names or those of `unwrapped_space`."""
    has_same_layout = space.shape == unwrapped_space.shape and type(space) is type(unwrapped_space)
    part_slices = names_in(space)
    if not part_slices and has_same_layout:
        part_slices = names_in(unwrapped_space)
    agents_per_env = get_batch_shape(env).agents_per_env
    if agents_per_env:
        space = _get_row_space(space, agents_per_env)
    if part_slices == names_in(space):
        return space
    return attach_part_slices(copy.copy(space), part_slices)


def _get_row_space(space: Space[Any], agents_per_env: int) -> Box[Any]:
    """Return the space of one row of a `Box` of shape (agents_per_env, size)."""
    if not isinstance(space, Box) or len(space.shape) != 2 or space.shape[0] != agents_per_env:
        raise MisfitError(
            f"env's spaces must keep one row for each of its {agents_per_env} creatures, got shape "
            f"{space.shape}: remove the wrapper that reshapes them"
        )
    return Box(space.low[0], space.high[0], dtype=space.dtype.type)


def _find_state_reader(env: AnyEnv, agent: Agent) -> StateReader:
    """Return a function that reads the privileged state of `env`, through its wrappers."""
    layer: Any = env
    while not isinstance(layer, HasPrivilegedState):
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            return partial(_gather_sub_env_states, layer)
        if layer is env.unwrapped:
            raise MisfitError(f"{type(agent).__name__} needs privileged state; this env has none")
        layer = layer.env
    return layer.privileged_state


def _gather_sub_env_states(
    vector_env: SyncVectorEnv[Any, Any] | AsyncVectorEnv[Any, Any],
) -> dict[str, Any]:
    states = vector_env.call("privileged_state")
    return {name: np.array([state[name] for state in states]) for name in states[0]}


def _read_agent_state(read_batch_state: StateReader, agent_index: int) -> dict[str, float]:
    return {name: float(values[agent_index]) for name, values in read_batch_state().items()}
