"""The base class of being.0's online learners: initialisation, freezing, saving and restoring."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from creaturegym.agents.base import BatchAgent
from creaturegym.agents.being0.interior import Interior
from creaturegym.agents.being0.metabolism import SHUFFLE_WINDOW
from creaturegym.agents.cfc_cell import HIDDEN_STATE, Cell
from creaturegym.agents.lesion import LesionSettings
from creaturegym.core.arrays import Array, Float32Array, allocate_aligned_zeros
from creaturegym.core.errors import InputError
from creaturegym.core.formats import validate_array
from creaturegym.core.jit import inline_kernel
from creaturegym.core.memory import require_memory
from creaturegym.core.quantity import Quantity
from creaturegym.core.settings import within
from creaturegym.core.splitmix import draw_state
from creaturegym.layouts import being0 as layout

_INTERIOR_PREFIX = "interior."  # of the interior's weights among the saved arrays
BYTES_PER_UNIT = 4000


@dataclass(frozen=True)
class LearnerSettings(LesionSettings):
    units: Annotated[int, within(1, 16384)] = 128
    """The width of the frozen interior."""
    learning: bool = True
    """Whether it learns. If not, it is frozen from the start."""
    shuffle_reward: bool = False
    """A control condition, in which each change in reward is replaced by a random earlier one."""


# One learner's state, other than its `Cell`:
#   structs         shape (1,); one struct with all fields of fixed size
#   vectors         the arrays whose size depends on `units`
#   reward history  past changes in reward; empty unless `shuffle_reward` is set
LearnerState = tuple[Array, Float32Array, Float32Array]
# The arrays of `Cell` and then of `LearnerState`, with one row per agent. All agents share the work
# buffer, and the backbone and heads have a single row if they share one interior.
BatchState = tuple[
    Float32Array, Float32Array, Float32Array, Float32Array, Array, Float32Array, Float32Array
]


@inline_kernel
def get_agent_state(batch_state: BatchState, agent_index: int) -> tuple[Cell, LearnerState]:
    """Return views of one agent's `Cell` and `LearnerState`."""
    backbones, heads, hidden_states, work_buffer, structs, vectors, reward_histories = batch_state
    interior_index = agent_index % len(backbones)
    cell = (
        backbones[interior_index],
        heads[interior_index],
        hidden_states[agent_index],
        work_buffer,
    )
    learner_state = (
        structs[agent_index : agent_index + 1],
        vectors[agent_index],
        reward_histories[agent_index],
    )
    return cell, learner_state


# The uncompiled function, since a kernel cannot return views to Python.
_get_agent_state_views: Callable[[BatchState, int], tuple[Cell, LearnerState]] = inspect.unwrap(
    get_agent_state
)


class _Snapshot(NamedTuple):
    """The state from which an agent starts every episode."""

    interior: Interior | None  # None to sample a new one in each episode
    learned_arrays: dict[str, Array]


class Learner(BatchAgent):
    """A frozen interior, with a policy on its hidden state that is learned within one episode.

    Each `reset` samples a new interior and discards what was learned. An agent that was loaded, or
    frozen after it had acted, instead keeps its interior and starts each episode from what it had
    learned by then. If the constructor is given an `interior`, every episode uses it.

    In a batch, `interior`, `cell`, `learner_state` and `arrays` refer to the first agent.
    """

    observation_parts = layout.OBSERVATION
    action_parts = layout.ACTION
    default_trainer = "lifetime"
    most_lanes = 8

    def __init__(
        self,
        observation_space: Box,
        action_space: Box,
        /,
        interior: Interior | None = None,
        **settings: Any,
    ) -> None:
        if interior is not None:
            if not isinstance(interior, Interior):
                raise InputError(f"interior must be an Interior, got {interior!r:.80}")
            settings = {"units": interior.units} | settings
        self._snapshots = [_Snapshot(interior, {})]
        super().__init__(observation_space, action_space, **settings)

    @abstractmethod
    def create_initial_state(self, rng_state: Array) -> tuple[Array, Float32Array]:
        """Return a new learner's struct array of shape (1,), and its vectors.

        Args:
            rng_state: The SplitMix state, of shape (1,), from which to draw any random values.
        """

    @abstractmethod
    def get_learned_views(self, struct: Array, vectors: Float32Array) -> dict[str, Array]:
        """Return named views of the parts of a learner's state that are saved or frozen."""

    @property
    def interior(self) -> Interior:
        return self._interiors[0]

    @property
    def cell(self) -> Cell:
        return _get_agent_state_views(self._batch_state, 0)[0]

    @property
    def learner_state(self) -> LearnerState:
        return _get_agent_state_views(self._batch_state, 0)[1]

    def units(self) -> dict[str, tuple[int, ...]]:
        return {"units": (self.settings.units,)}

    def internal_state(self) -> dict[str, Quantity]:
        """Return the interior's hidden state."""
        return {
            "units": Quantity(
                self._unflatten_batch(self._batch_state[HIDDEN_STATE]), axes=("unit",)
            )
        }

    def freeze(self) -> None:
        """Stop learning. Each agent that has acted keeps its current state across later resets."""
        self.settings = replace(self.settings, learning=False)
        self.structs["learning"] = False
        for agent_index in np.flatnonzero(self.structs["step_count"]).tolist():
            learned_arrays = self._copy_learned_arrays(agent_index)
            self._snapshots[agent_index] = _Snapshot(self._interiors[agent_index], learned_arrays)

    def arrays(self) -> dict[str, Array]:
        """Return the interior's weights and a copy of the learned state."""
        weights = {_INTERIOR_PREFIX + name: value for name, value in self.interior.weights.items()}
        return weights | self._copy_learned_arrays(0)

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Load the output of `arrays`, from which every later episode starts."""
        interior = Interior({name.removeprefix(_INTERIOR_PREFIX): arrays[name] for name in arrays})
        self._validate_interior(interior)
        learned_arrays = {
            name: validate_array(arrays, name, current.shape).copy()
            for name, current in self._copy_learned_arrays(0).items()
        }
        self._snapshots = [_Snapshot(interior, learned_arrays)]
        self._rebuild_state()

    def allocate_state(self, num_agents: int) -> None:
        num_bytes = BYTES_PER_UNIT * num_agents * self.settings.units
        require_memory(num_bytes, f"{num_agents} learners", "use fewer envs or units")
        snapshot = self._snapshots[0]
        interior = snapshot.interior or Interior.draw(self.settings.units, np.random.default_rng(0))
        self._validate_interior(interior)
        self._snapshots = [snapshot] * num_agents
        self._interiors = [interior] * num_agents
        backbone, heads, hidden_state, work_buffer = interior.create_cell()
        struct, vectors = self.create_initial_state(np.zeros(1, np.uint64))
        # A lesion modifies the heads, so lesioned agents cannot share them.
        num_interiors = 1 if snapshot.interior and not self.lesion_masks else num_agents
        history_size = SHUFFLE_WINDOW if self.settings.shuffle_reward else 0
        self.structs = allocate_aligned_zeros(num_agents, dtype=struct.dtype)
        self._batch_state: BatchState = (
            allocate_aligned_zeros(num_interiors, *backbone.shape),
            allocate_aligned_zeros(num_interiors, *heads.shape),
            allocate_aligned_zeros(num_agents, *hidden_state.shape),
            work_buffer,
            self.structs,
            allocate_aligned_zeros(num_agents, *vectors.shape),
            allocate_aligned_zeros(num_agents, history_size),
        )

    def reset_state(self, agent_indices: list[int]) -> None:
        for agent_index in agent_indices:
            rng = self._get_rng(agent_index)
            snapshot = self._snapshots[agent_index]
            noise_rng_state = draw_state(rng)
            initialization_rng_state = draw_state(rng)
            interior = snapshot.interior or Interior.draw(self.settings.units, rng)
            self._interiors[agent_index] = interior

            cell, learner_state = _get_agent_state_views(self._batch_state, agent_index)
            for array, initial_value in zip(cell, interior.create_cell(), strict=True):
                array[:] = initial_value
            struct, vectors, reward_history = learner_state
            struct[:], vectors[:] = self.create_initial_state(np.array([initialization_rng_state]))
            struct["rng_state"] = noise_rng_state
            struct["learning"] = self.settings.learning
            reward_history[:] = 0
            views = self.get_learned_views(struct, vectors)
            for name, learned_array in snapshot.learned_arrays.items():
                views[name][...] = learned_array

    def apply_lesion(self, agent_indices: list[int]) -> None:
        # A unit stays at zero once its columns in all three heads are zero.
        unit_mask = self.lesion_masks["units"]
        for agent_index in agent_indices:
            cell, _ = _get_agent_state_views(self._batch_state, agent_index)
            _, heads, hidden_state, _ = cell
            heads[:, np.tile(unit_mask, 3)] = 0
            hidden_state[unit_mask] = 0

    def _copy_learned_arrays(self, agent_index: int) -> dict[str, Array]:
        _, (struct, vectors, _) = _get_agent_state_views(self._batch_state, agent_index)
        return {name: view.copy() for name, view in self.get_learned_views(struct, vectors).items()}

    def _validate_interior(self, interior: Interior) -> None:
        if (interior.inputs, interior.units) != (layout.OBSERVATION_SIZE, self.settings.units):
            raise InputError(
                f"interior must have {layout.OBSERVATION_SIZE} inputs and "
                f"{self.settings.units} units, "
                f"got {interior.inputs} inputs and {interior.units} units"
            )
