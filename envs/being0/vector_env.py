"""The vector env of being.0, which steps all envs in one compiled call."""

import cmath
from collections import defaultdict
from typing import Any, ClassVar

import numpy as np

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.jit import Struct, inline_kernel, kernel, nogil_kernel
from creaturegym.core.quantity import Quantity
from creaturegym.core.splitmix import draw_state
from creaturegym.envs.array_vector_env import REWARD_ROW, TERMINATED_ROW, ArrayVectorEnv, InfoFields
from creaturegym.envs.base import Frame
from creaturegym.envs.being0 import dynamics
from creaturegym.envs.being0.config import DT, METADATA, ResetOptions, WorldOptions
from creaturegym.envs.being0.dynamics import LANES
from creaturegym.envs.being0.renderer import Renderer
from creaturegym.envs.randomization import DomainRandomizer, configure_vector_options
from creaturegym.envs.vector_env import VectorEnvConfig, parallel_for
from creaturegym.layouts import being0 as layout

MIN_ENVS_PER_THREAD = 4096

INFO_FIELDS = InfoFields(
    {
        "charge": (float, "The battery's charge, from 0 to 1"),
        "bearing": (float, "The lamp's bearing, positive to the left (rad)"),
        "distance": (float, "The distance to the lamp's center (m)"),
    }
)
CHARGE_ROW = INFO_FIELDS.get_row("charge")
BEARING_ROW = INFO_FIELDS.get_row("bearing")
DISTANCE_ROW = INFO_FIELDS.get_row("distance")


@inline_kernel
def _write_block_results(
    state: Struct, first_env: int, observations: Float32Array, step_results: Float64Array
) -> None:
    """Write the results of one block, whose lane 0 is the env `first_env`."""
    block_observations = observations[first_env : first_env + LANES]
    rewards = step_results[REWARD_ROW, first_env:]
    terminated = step_results[TERMINATED_ROW, first_env:]
    charges = step_results[CHARGE_ROW, first_env:]
    bearings = step_results[BEARING_ROW, first_env:]
    distances = step_results[DISTANCE_ROW, first_env:]
    for lane in range(len(block_observations)):
        dynamics.write_observation(state, lane, block_observations[lane])
    for lane in range(len(block_observations)):
        charge = state.charge[lane]
        rewards[lane] = state.reward[lane]
        terminated[lane] = 1.0 if charge <= 0 else 0.0
        charges[lane] = charge
        bearings[lane] = state.bearing[lane]
        distances[lane] = state.distance[lane]


@nogil_kernel
def _step_blocks(
    start: int,
    stop: int,
    states: Array,
    actions: Float32Array,
    observations: Float32Array,
    step_results: Float64Array,
) -> None:
    for block_index in range(start, stop):
        state = states[block_index]
        dynamics.step_block(state, actions[block_index * LANES :])
        _write_block_results(state, block_index * LANES, observations, step_results)


@kernel
def _write_results(states: Array, observations: Float32Array, step_results: Float64Array) -> None:
    for block_index, state in enumerate(states):
        _write_block_results(state, block_index * LANES, observations, step_results)


@kernel
def _write_privileged_states(states: Array, values: Float64Array) -> None:
    """Fill `values`, shape (len(PRIVILEGED_KEYS), num_envs)."""
    for env_index in range(values.shape[1]):
        for row, value in enumerate(dynamics.get_privileged_state(states, env_index)):
            values[row, env_index] = value


class Being0VectorEnv(ArrayVectorEnv):
    """The vector env of `Being0World`. It takes that env's arguments and `VectorEnvConfig`'s."""

    info_types = INFO_FIELDS.types
    dt = DT
    options_type: ClassVar[type[WorldOptions]] = WorldOptions
    reset_options_type = ResetOptions
    randomizer: DomainRandomizer

    def __init__(self, **kwargs: Any) -> None:
        config = VectorEnvConfig.pop_from(kwargs)
        self.options, self.randomizer = configure_vector_options(
            self.options_type, kwargs, config.num_envs
        )
        observation_space = layout.make_observation_space()
        state_bytes = dynamics.STATE_DTYPE.itemsize // LANES
        super().__init__(config, observation_space, layout.ACTION, METADATA, state_bytes)
        self.configure_lesion(self.options)
        self._num_threads = config.get_thread_count(MIN_ENVS_PER_THREAD)
        self.states = dynamics.allocate_states(self.options, self.randomizer.values)
        self._renderers: defaultdict[int, Renderer] = defaultdict(Renderer)

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        rng_state = draw_state(rng)
        if self.randomizer.is_random:
            parameters = self.randomizer.sample_parameters(env_index, rng)
            dynamics.set_parameters(self.states, env_index, 1, parameters)
        dynamics.reset_state(self.states, env_index, rng_state)
        self._renderers.pop(env_index, None)

    def apply_reset_options(self, env_index: int, reset_options: ResetOptions) -> None:
        state, lane = self._locate_env(env_index)
        lamp_position = complex(state["lamp_x"][lane], state["lamp_y"][lane])
        lamp_direction = cmath.phase(lamp_position - complex(state["x"][lane], state["y"][lane]))
        if reset_options.charge is not None:
            state["charge"][lane] = reset_options.charge
        if reset_options.distance is not None:
            position = lamp_position - cmath.rect(reset_options.distance, lamp_direction)
            state["x"][lane] = position.real
            state["y"][lane] = position.imag
        if reset_options.bearing is not None:
            facing = cmath.rect(1, lamp_direction - reset_options.bearing)
            state["facing_x"][lane] = facing.real
            state["facing_y"][lane] = facing.imag
        dynamics.compute_initial_observation(self.states, env_index)

    def step_envs(
        self, actions: Float32Array, observations: Float32Array, step_results: Float64Array
    ) -> None:
        args = (self.states, actions, observations, step_results)
        parallel_for(_step_blocks, len(self.states), self._num_threads, *args)

    def write_observations(self, observations: Float32Array, step_results: Float64Array) -> None:
        _write_results(self.states, observations, step_results)

    def render_frame(self, env_index: int) -> Frame:
        state, lane = self._locate_env(env_index)
        return self._renderers[env_index].render_frame(state, range(lane, lane + 1))

    def body_pose(self) -> dict[str, Quantity]:
        return dynamics.get_poses(self.states, lambda field: field.ravel()[: self.num_envs])

    def privileged_state(self) -> dict[str, Array]:
        """Return `Being0World.privileged_state` as arrays of shape (num_envs,)."""
        values = np.empty((len(dynamics.PRIVILEGED_KEYS), self.num_envs))
        _write_privileged_states(self.states, values)
        return dict(zip(dynamics.PRIVILEGED_KEYS, values, strict=True))

    def _locate_env(self, env_index: int) -> tuple[Struct, int]:
        """Return an env's block and its lane in that block."""
        block_index, lane = divmod(env_index, LANES)
        return self.states[block_index], lane
