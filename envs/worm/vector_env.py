"""The worm's vector env, which steps all envs in one compiled call."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from creaturegym.core.arrays import Array, Float32Array, Float64Array, flatten_simd_blocks
from creaturegym.core.jit import Struct, kernel, nogil_kernel
from creaturegym.core.quantity import Quantity
from creaturegym.core.splitmix import draw_state
from creaturegym.envs.array_vector_env import REWARD_ROW, TERMINATED_ROW, ArrayVectorEnv, InfoFields
from creaturegym.envs.base import Frame
from creaturegym.envs.lesion import Lesion
from creaturegym.envs.randomization import DomainRandomizer, configure_vector_options
from creaturegym.envs.vector_env import VectorEnvConfig, parallel_for
from creaturegym.envs.worm import chain, dynamics
from creaturegym.envs.worm.config import BODIES, METADATA, PondOptions, ResetOptions, WormOptions
from creaturegym.envs.worm.renderer import VIEW_RADIUS, Renderer
from creaturegym.layouts import worm as layout

if TYPE_CHECKING:
    from creaturegym.envs.worm.dm_control_swimmer import Swimmer

LANES = 64
MIN_ENVS_PER_THREAD = 256
MAX_SCALAR_ENVS = 2  # up to this many, one-lane blocks are faster than a mostly empty block
MOTOR_GROUPS = {f"joint{j}": np.array([j]) for j in range(layout.NUM_JOINTS)}

INFO_FIELDS = InfoFields(
    {
        "on_land": (bool, "Whether the head is over land"),
        "distance": (float, "The distance of the center of mass from the start (m)"),
        "forward_speed": (float, "The head's forward speed (m/s)"),
        "blew_up": (bool, "Whether the physics has blown up"),
    }
)
ON_LAND_ROW = INFO_FIELDS.get_row("on_land")
DISTANCE_ROW = INFO_FIELDS.get_row("distance")
FORWARD_SPEED_ROW = INFO_FIELDS.get_row("forward_speed")
BLEW_UP_ROW = INFO_FIELDS.get_row("blew_up")


@kernel
def _write_results(
    start: int, stop: int, states: Array, observations: Float32Array, step_results: Float64Array
) -> None:
    """Write the results of the blocks in `range(start, stop)`."""
    num_lanes = len(states[0].x)
    for env_index in range(start * num_lanes, min(stop * num_lanes, len(observations))):
        state = states[env_index // num_lanes]
        lane = env_index % num_lanes
        dynamics.write_observation(state, lane, observations[env_index])
        column = step_results[:, env_index]
        column[REWARD_ROW] = state.reward[lane]
        column[TERMINATED_ROW] = state.blew_up[lane]
        column[ON_LAND_ROW] = state.on_land[lane]
        column[DISTANCE_ROW] = state.distance[lane]
        column[FORWARD_SPEED_ROW] = dynamics.get_forward_speed(state, lane)
        column[BLEW_UP_ROW] = state.blew_up[lane]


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
        num_lanes = len(state.x)
        block_actions = actions[block_index * num_lanes : (block_index + 1) * num_lanes]
        for lane in range(len(block_actions)):
            dynamics.apply_action(state, lane, block_actions[lane])
        chain.step_physics(state, len(block_actions))
        dynamics.finish_step(state)
        _write_results(block_index, block_index + 1, states, observations, step_results)


def _compute_link_headings(cos: Float64Array, sin: Float64Array) -> Float64Array:
    """Return links' headings (rad). A link's (cos, sin) points 90° to the left of its heading."""
    headings: Float64Array = np.arctan2(-cos, sin)
    return headings


class WormVectorEnv(ArrayVectorEnv):
    """The vector env of `Worm`. It takes that env's arguments and `VectorEnvConfig`'s."""

    info_types: Mapping[str, type] = INFO_FIELDS.types
    dt = layout.DT
    options_type: ClassVar[type[PondOptions]] = WormOptions
    reset_options_type: type = ResetOptions
    has_smell = False
    view_radius = VIEW_RADIUS
    randomizer: DomainRandomizer

    def __init__(self, **kwargs: Any) -> None:
        config = VectorEnvConfig.pop_from(kwargs)
        self.options, self.randomizer = configure_vector_options(
            self.options_type, kwargs, config.num_envs
        )
        observation_space = layout.make_observation_space(self.has_smell)
        action_space = layout.make_action_space()
        super().__init__(config, observation_space, action_space, METADATA, dynamics.BYTES_PER_WORM)
        self.configure_lesion(self.options, MOTOR_GROUPS)
        self._num_threads = config.get_thread_count(MIN_ENVS_PER_THREAD)
        self.swimmer: Swimmer | None = None
        if self.options.physics == "dm_control":
            from creaturegym.envs.worm import dm_control_swimmer  # needs an optional extra

            self.swimmer = dm_control_swimmer.Swimmer(BODIES[self.options.body])
        self._num_lanes = 1 if self.num_envs <= MAX_SCALAR_ENVS or self.swimmer else LANES
        self.states = dynamics.allocate_states(
            self.options, self.randomizer.values, self._num_lanes
        )
        self._renderers: defaultdict[int, Renderer] = defaultdict(
            partial(Renderer, self.view_radius)
        )

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        self.sample_initial_state(env_index, rng)
        if self.randomizer.is_random:
            parameters = self.randomizer.sample_parameters(env_index, rng)[None]
            gear = BODIES[self.options.body].gear
            anisotropic = self.options.anisotropic_drag
            dynamics.set_parameters(self.states, env_index, parameters, gear, anisotropic)
        self._renderers.pop(env_index, None)

    def sample_initial_state(self, env_index: int, rng: np.random.Generator) -> None:
        """Make the draws of `initialize_episode` that precede those of `randomize`."""
        dynamics.reset_state(self.states, env_index, draw_state(rng))

    def apply_reset_options(self, env_index: int, reset_options: ResetOptions) -> None:
        state, lane = self._locate_env(env_index)
        if reset_options.joint_angles is not None:
            state["joint_angle"][:, lane] = reset_options.joint_angles
        heading = reset_options.heading
        if heading is None:
            heading = self._get_heading(env_index)
        side_angles = np.cumsum([heading + math.pi / 2, *state["joint_angle"][:, lane]])
        state["cos"][:, lane] = np.cos(side_angles)
        state["sin"][:, lane] = np.sin(side_angles)
        dynamics.move_to_origin(self.states, env_index)

    def step_envs(
        self, actions: Float32Array, observations: Float32Array, step_results: Float64Array
    ) -> None:
        if not self.swimmer:
            args = (self.states, actions, observations, step_results)
            parallel_for(_step_blocks, len(self.states), self._num_threads, *args)
            return
        for state, action, values in zip(self.states, actions, self.randomizer.values, strict=True):
            parameters = dict(zip(self.randomizer.names, values.tolist(), strict=True))
            self.swimmer.step_physics(state, action, replace(self.options, **parameters))
            dynamics.finish_step(state)
        _write_results(0, len(self.states), self.states, observations, step_results)

    def write_observations(self, observations: Float32Array, step_results: Float64Array) -> None:
        _write_results(0, len(self.states), self.states, observations, step_results)

    def render_frame(self, env_index: int) -> Frame:
        state, lane = self._locate_env(env_index)
        return self._renderers[env_index].render_frame(state, lane)

    def apply_lesion(self, env_index: int, lesion: Lesion) -> None:
        """Freeze joints by moving both of their limits to their current angles."""
        state, lane = self._locate_env(env_index)
        state["limit_center"][lesion.frozen, lane] = state["joint_angle"][lesion.frozen, lane]
        state["limit_half_range"][lesion.frozen, lane] = 0

    def body_pose(self) -> dict[str, Quantity]:
        headings = _compute_link_headings(self._get_field("cos"), self._get_field("sin"))
        return {
            "x": Quantity(self._get_field("center_x"), "m"),
            "y": Quantity(self._get_field("center_y"), "m"),
            "nose_x": Quantity(self._get_field("x"), "m"),
            "nose_y": Quantity(self._get_field("y"), "m"),
            "link_headings": Quantity(headings, "rad", ("link",)),
        }

    def privileged_state(self) -> dict[str, Array]:
        """Return `Worm.privileged_state` as arrays of shape (num_envs,)."""
        return {"on_land": self.states["on_land"].flat[: self.num_envs]}

    def _get_heading(self, env_index: int) -> float:
        """Return the heading of one worm's head (rad)."""
        state, lane = self._locate_env(env_index)
        heading: float = _compute_link_headings(state["cos"][:, lane], state["sin"][:, lane])[0]
        return heading

    def _get_field(self, name: str) -> Float64Array:
        """Return a field of the state, with the env index as the first axis."""
        return flatten_simd_blocks(self.states[name], self.num_envs)

    def _locate_env(self, env_index: int) -> tuple[Struct, int]:
        """Return an env's block and its lane in that block."""
        block_index, lane = divmod(env_index, self._num_lanes)
        return self.states[block_index], lane
