"""Base classes of the built-in agents."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from creaturegym.agents.lesion import LesionSettings, build_unit_masks
from creaturegym.agents.protocols import StateReader
from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.errors import InputError, MisfitError
from creaturegym.core.intake import take
from creaturegym.core.lesions import OnsetTimer
from creaturegym.core.seeding import create_agent_rng, derive_replica_seed
from creaturegym.core.settings import NoSettings, configure
from creaturegym.layouts.parts import Part, compute_part_slices, names_in

# One seed (env i gets seed + i), or one seed per env.
Seeds = int | Sequence[int | None] | Array | None
OBSERVATION_LIMIT = 1e6  # the maximum magnitude of an observation's elements


class BaseAgent:
    """An agent with validated settings, which requires named parts in the env's spaces."""

    settings_type: ClassVar[type] = NoSettings  # a dataclass
    category = "scripted"  # shown on the leaderboard, unless the agent learns or was trained
    # The parts with which the observation and the action must begin.
    observation_parts: Sequence[Part] = ()
    action_parts: Sequence[Part] = ()

    def __init__(self, observation_space: Box, action_space: Box, /, **settings: Any) -> None:
        self.settings: Any = configure(self.settings_type, settings, "agent")
        self.observation_space = observation_space
        self.action_space = action_space
        if not isinstance(action_space, Box) or not action_space.is_bounded():
            raise MisfitError(
                f"{type(self).__name__} needs a bounded Box as action_space, got {action_space}"
            )
        self._validate_parts("observation", self.observation_parts, observation_space)
        self._validate_parts("action", self.action_parts, action_space)

    @property
    def expects_env_units(self) -> bool:
        """Whether the agent assumes the unwrapped env's observation and action scales."""
        return bool(self.observation_parts or self.action_parts)

    def _validate_parts(self, space_name: str, parts: Sequence[Part], space: Box) -> None:
        """Raise `MisfitError` unless `space` begins with `parts`."""
        for name, expected_slice in compute_part_slices(parts).items():
            if names_in(space).get(name) != expected_slice:
                size = sum(part.size for part in parts)
                raise MisfitError(
                    f"{type(self).__name__} needs {size} {space_name}s with named parts, "
                    f"and this env has no {name!r} at index {expected_slice.start}"
                )


class BatchShape(NamedTuple):
    """The leading axes of a batched agent's observations and actions.

    Flattened, they give `agent_index = env_index * agents_per_env + index_in_env`.
    """

    num_envs: int | None = None  # None for a single env
    agents_per_env: int | None = None  # None for a single-agent env

    @property
    def shape(self) -> tuple[int, ...]:
        """The axes that precede one agent's observation or action."""
        return tuple(size for size in self if size is not None)

    @property
    def num_agents(self) -> int:
        """The number of agents in all envs."""
        return (self.num_envs or 1) * (self.agents_per_env or 1)

    def derive_seeds(self, seed: Seeds, mask: ArrayLike | None) -> dict[int, int | None]:
        """Return the seed of each agent in the selected envs, by agent index.

        Args:
            seed: One seed, so that env i gets `seed + i`, or one seed per env.
            mask: Booleans of shape (num_envs,) that select the envs. None selects all.
        """
        num_envs = self.num_envs or 1
        agents_per_env = self.agents_per_env or 1
        env_mask = np.ones(num_envs, np.bool_) if mask is None else np.atleast_1d(mask)
        if env_mask.shape != (num_envs,) or env_mask.dtype != np.bool_:
            raise InputError(f"mask must be {num_envs} booleans, got {mask!r:.80}")
        if isinstance(seed, int | np.integer):
            seed = range(int(seed), int(seed) + num_envs)
        if seed is not None and len(seed) != num_envs:
            raise InputError(
                f"seed must have one entry per env, got {len(seed)} seeds for {num_envs} envs"
            )
        agent_seeds: dict[int, int | None] = {}
        for env_index in np.flatnonzero(env_mask).tolist():
            env_seed = None if seed is None else seed[env_index]
            for index_in_env in range(agents_per_env):
                agent_index = env_index * agents_per_env + index_in_env
                if env_seed is not None and self.agents_per_env:
                    agent_seeds[agent_index] = derive_replica_seed(env_seed, index_in_env)
                else:
                    agent_seeds[agent_index] = env_seed
        return agent_seeds


class BatchAgent(BaseAgent, ABC):
    """A batch of agents that act in one compiled call. A single agent is a batch of one.

    A subclass keeps its state in arrays with one row per agent, and implements these hooks:

    - `setup_model`, called once by the constructor;
    - `allocate_state`, called whenever the batch shape changes;
    - `reset_state`, called at the start of each episode;
    - `compute_actions`, called at each step.

    To support lesions, it also implements `units` and `apply_lesion`, and its settings extend
    `LesionSettings`. Its `reset_state` must then clear the lesion.
    """

    batch_shape = BatchShape()
    lesion_masks: Mapping[str, BoolArray] = MappingProxyType({})  # the units to silence, by group
    most_lanes: ClassVar[int] = 128  # maximum agents per rollout batch, so the state fits in cache
    reads_observation = True
    observation_limit: ClassVar[float] = OBSERVATION_LIMIT

    def __init__(self, observation_space: Box, action_space: Box, /, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.setup_model()
        if isinstance(self.settings, LesionSettings) and self.settings.silence:
            self.lesion_masks = self.build_lesion_masks()
        self._rebuild_state()

    def reset(self, seed: Seeds = None, mask: ArrayLike | None = None) -> None:
        """Start new episodes.

        Args:
            seed: The agent's seed. In a batch, env i gets `seed + i`, or pass one seed per env.
                With None, the random number generator continues from the last episode.
            mask: Booleans of shape (num_envs,). Only the agents of the selected envs are reset.
        """
        seeds = self.batch_shape.derive_seeds(seed, mask)
        for agent_index, agent_seed in seeds.items():
            if agent_seed is not None:
                self._seeds_or_rngs[agent_index] = agent_seed
        self.reset_state(list(seeds))
        if self.lesion_masks:
            self._onset_timer.restart(list(seeds))

    def act(self, observation: Any) -> Float32Array:
        """Return the action for `observation`. Both have `batch_shape.shape` as leading axes."""
        observations, observation_rows, actions, action_rows = self._buffers
        if self.reads_observation:
            take(observation, observations, "observation", self.observation_limit)
        self.write_actions(observation_rows, action_rows)
        return actions.copy()

    def write_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        """Apply any lesion that is due, then call `compute_actions`. The input is not validated."""
        if self.lesion_masks:
            if agent_indices := self._onset_timer.get_due_indices():
                self.apply_lesion(agent_indices)
            self._onset_timer.count_step()
        self.compute_actions(observations, actions)

    def units(self) -> Mapping[str, tuple[int, ...]]:
        """Return the shape of each group of units that the setting `silence` can name."""
        return {}

    def with_batch_shape(self, batch_shape: BatchShape) -> Self:
        """Return an independent copy with the same settings and weights, for `batch_shape`."""
        agent = copy.deepcopy(self)
        agent.batch_shape = batch_shape
        agent._rebuild_state()
        return agent

    def setup_model(self) -> None:
        """Create what depends only on the settings and spaces, such as the initial weights."""

    def allocate_state(self, num_agents: int) -> None:
        """Allocate the state arrays, with `num_agents` rows."""

    def reset_state(self, agent_indices: list[int]) -> None:
        """Set the state of `agent_indices` to that at the start of an episode."""

    @abstractmethod
    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        """Compute one step's actions in place.

        Args:
            observations: Finite values of shape (num_agents, observation_size).
            actions: The output, of shape (num_agents, action_size).
        """

    def build_lesion_masks(self) -> Mapping[str, BoolArray]:
        """Return, for each group of units, the mask that the setting `silence` selects."""
        return build_unit_masks(self.settings.silence, self.units())

    def apply_lesion(self, agent_indices: list[int]) -> None:
        """Hold the units in `lesion_masks` at zero for `agent_indices`, until they are reset."""

    def _unflatten_batch(self, rows: Array) -> Array:
        """Reshape `rows` from (num_agents, ...) to (*batch_shape.shape, ...)."""
        return rows.reshape((*self.batch_shape.shape, *rows.shape[1:]))

    def _get_rng(self, agent_index: int) -> np.random.Generator:
        """Return an agent's generator. It is created lazily, since few agents need one."""
        seed_or_rng = self._seeds_or_rngs.get(agent_index, agent_index)
        if isinstance(seed_or_rng, np.random.Generator):
            return seed_or_rng
        rng = create_agent_rng(seed_or_rng)
        self._seeds_or_rngs[agent_index] = rng
        return rng

    def _rebuild_state(self) -> None:
        """Reallocate and reset everything that depends on `batch_shape`."""
        num_agents = self.batch_shape.num_agents
        self._seeds_or_rngs: dict[int, int | np.random.Generator] = {}
        vars(self).pop("_buffers", None)
        if self.lesion_masks:
            self._onset_timer = OnsetTimer(self.settings.lesion_step, num_agents)
        self.allocate_state(num_agents)
        self.reset_state(list(range(num_agents)))

    @cached_property
    def _buffers(self) -> tuple[Float32Array, Float32Array, Float32Array, Float32Array]:
        """The observation and action buffers, each followed by its (num_agents, -1) view."""
        observation_shape = self.observation_space.shape if self.reads_observation else (1,)
        observations = np.zeros((*self.batch_shape.shape, *observation_shape), np.float32)
        actions = np.zeros((*self.batch_shape.shape, *self.action_space.shape), np.float32)
        return (
            observations,
            observations.reshape(self.batch_shape.num_agents, -1),
            actions,
            actions.reshape(self.batch_shape.num_agents, -1),
        )

    def __getstate__(self) -> dict[str, Any]:
        # In a copy, a buffer and its view would no longer share memory.
        return {name: value for name, value in vars(self).items() if name != "_buffers"}


class Oracle(BatchAgent):
    """A scripted reference agent that reads the env's privileged state."""

    def grant_privilege(self, read_state: StateReader) -> None:
        """Store `read_state`, the env's `privileged_state` method."""
        self._read_state = read_state

    def _read_privileged_state(self, *names: str) -> Float64Array:
        """Return the named entries of the privileged state, with shape (len(names), num_agents)."""
        state = self._read_state()
        return np.array([state[name] for name in names], float).reshape(len(names), -1)
