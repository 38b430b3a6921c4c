"""The vector env of `Being0Glow-v0`, in which each env is a group of creatures."""

from collections import defaultdict
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.errors import InputError
from creaturegym.core.jit import inline_kernel, kernel, nogil_kernel
from creaturegym.core.quantity import Quantity
from creaturegym.core.splitmix import draw_state
from creaturegym.envs.array_vector_env import REWARD_ROW, TERMINATED_ROW, ArrayVectorEnv, InfoFields
from creaturegym.envs.base import Frame, make_unit_action_space
from creaturegym.envs.being0 import dynamics, glow_dynamics
from creaturegym.envs.being0.config import DT, METADATA, GlowOptions, GlowResetOptions
from creaturegym.envs.being0.dynamics import LANES
from creaturegym.envs.being0.renderer import Renderer
from creaturegym.envs.randomization import DomainRandomizer, configure_vector_options
from creaturegym.envs.vector_env import VectorEnvConfig, parallel_for
from creaturegym.layouts import being0 as layout
from creaturegym.layouts.parts import attach_parts

MAX_TOTAL_AGENTS = 2**22  # over all envs; each takes less than 1 kB
MIN_AGENTS_PER_THREAD = 2048

INFO_FIELDS = InfoFields(
    {
        "charge": (float, "The creatures' mean charge"),
        "separation": (float, "The mean distance to the nearest other creature (m)"),
    }
)
CHARGE_ROW = INFO_FIELDS.get_row("charge")
SEPARATION_ROW = INFO_FIELDS.get_row("separation")


def _make_group_spaces(num_agents: int) -> tuple[Box[np.float32], Box[np.float32]]:
    """Return an observation space and an action space with a row for each creature."""
    observation_space: Any = batch_space(layout.make_observation_space(), num_agents)
    action_space: Any = batch_space(make_unit_action_space(layout.ACTION), num_agents)
    return (
        attach_parts(observation_space, layout.OBSERVATION),
        attach_parts(action_space, layout.ACTION),
    )


@inline_kernel
def _write_block_results(
    states: Array, block_index: int, observations: Float32Array, step_results: Float64Array
) -> None:
    num_agents = observations.shape[1]
    envs_per_block = LANES // num_agents
    first_env = block_index * envs_per_block
    for env_index in range(first_env, min(first_env + envs_per_block, len(observations))):
        first_lane = (env_index - first_env) * num_agents
        reward, terminated, charge, separation = glow_dynamics.observe_group(
            states[block_index], first_lane, observations[env_index]
        )
        step_results[REWARD_ROW, env_index] = reward
        step_results[TERMINATED_ROW, env_index] = terminated
        step_results[CHARGE_ROW, env_index] = charge
        step_results[SEPARATION_ROW, env_index] = separation


@nogil_kernel
def _step_blocks(
    start: int,
    stop: int,
    states: Array,
    blind: bool,
    glow_slot: bool,
    actions: Float32Array,
    observations: Float32Array,
    step_results: Float64Array,
) -> None:
    num_agents = actions.shape[1]
    agent_actions = actions.reshape(len(actions) * num_agents, layout.ACTION_SIZE)
    used_lanes = LANES // num_agents * num_agents
    for block_index in range(start, stop):
        block_actions = agent_actions[block_index * used_lanes : (block_index + 1) * used_lanes]
        glow_dynamics.step_block(states[block_index], block_actions, num_agents, blind, glow_slot)
        _write_block_results(states, block_index, observations, step_results)


@kernel
def _write_results(states: Array, observations: Float32Array, step_results: Float64Array) -> None:
    for block_index in range(len(states)):
        _write_block_results(states, block_index, observations, step_results)


class GlowVectorEnv(ArrayVectorEnv):
    """The vector env of `Group`. It takes that env's arguments and `VectorEnvConfig`'s."""

    info_types = INFO_FIELDS.types
    dt = DT
    reset_options_type = GlowResetOptions
    randomizer: DomainRandomizer

    def __init__(self, **kwargs: Any) -> None:
        config = VectorEnvConfig.pop_from(kwargs)
        self.options, self.randomizer = configure_vector_options(
            GlowOptions, kwargs, config.num_envs
        )
        num_agents = self.options.creatures
        max_envs = MAX_TOTAL_AGENTS // num_agents
        if config.num_envs > max_envs:
            raise InputError(
                f"num_envs must be at most {max_envs} with creatures={num_agents}, "
                f"got {config.num_envs}"
            )
        metadata = METADATA | {"creatures": num_agents}
        state_bytes = dynamics.STATE_DTYPE.itemsize // (LANES // num_agents)
        super().__init__(config, *_make_group_spaces(num_agents), metadata, state_bytes)
        self.configure_lesion(self.options)
        self._num_threads = config.get_thread_count(MIN_AGENTS_PER_THREAD // num_agents)
        self.states = glow_dynamics.allocate_states(self.options, self.randomizer.values)
        self._renderers: defaultdict[int, Renderer] = defaultdict(Renderer)

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        rng_states = np.array([draw_state(rng) for _ in range(self.options.creatures)])
        states, lanes = self._locate_env(env_index)
        if self.randomizer.is_random:
            parameters = self.randomizer.sample_parameters(env_index, rng)
            dynamics.set_parameters(states, lanes.start, len(lanes), parameters)
        glow_dynamics.reset_group(states, lanes.start, self.options, rng_states)
        self._renderers.pop(env_index, None)

    def apply_reset_options(self, env_index: int, reset_options: GlowResetOptions) -> None:
        if reset_options.charge is not None:
            states, lanes = self._locate_env(env_index)
            states["charge"][0, lanes] = reset_options.charge
            glow_dynamics.compute_initial_observations(
                states, lanes.start, len(lanes), self.options.blind, self.options.glow_slot
            )

    def step_envs(
        self, actions: Float32Array, observations: Float32Array, step_results: Float64Array
    ) -> None:
        options = self.options
        args = (self.states, options.blind, options.glow_slot, actions, observations, step_results)
        parallel_for(_step_blocks, len(self.states), self._num_threads, *args)

    def write_observations(self, observations: Float32Array, step_results: Float64Array) -> None:
        _write_results(self.states, observations, step_results)

    def render_frame(self, env_index: int) -> Frame:
        states, lanes = self._locate_env(env_index)
        return self._renderers[env_index].render_frame(states[0], lanes)

    def body_pose(self) -> dict[str, Quantity]:
        num_agents = self.options.creatures
        used_lanes = LANES // num_agents * num_agents

        def select_lanes(field: Array) -> Array:
            return field[:, :used_lanes].reshape(-1, num_agents)[: self.num_envs]

        return dynamics.get_poses(self.states, select_lanes)

    def _locate_env(self, env_index: int) -> tuple[Array, range]:
        """Return a view of the blocks that starts at an env's block, and the env's lanes in it."""
        num_agents = self.options.creatures
        block_index, group_index = divmod(env_index, LANES // num_agents)
        first_lane = group_index * num_agents
        return self.states[block_index:], range(first_lane, first_lane + num_agents)
