"""Vector envs that write each step into arrays, and the single env that wraps one."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from creaturegym.core.arrays import Array, BoolArray, Float32Array, Float64Array
from creaturegym.core.errors import InputError
from creaturegym.core.intake import take
from creaturegym.core.lesions import IndexGroups
from creaturegym.core.quantity import Quantity
from creaturegym.envs.base import ActionSpec, CreatureEnv, Frame, Info
from creaturegym.envs.lesion import Lesion, get_index_groups
from creaturegym.envs.randomization import BodyOptions, DomainRandomizer, parse_reset_options
from creaturegym.envs.vector_env import NativeVectorEnv, VectorEnvConfig

# The rows of `step_results`, which has a column for each env. Each `info` field has one row.
REWARD_ROW = 0
TERMINATED_ROW = 1
FIRST_INFO_ROW = 2

StepReturn = tuple[Float32Array, float, bool, bool, Info]


class InfoFields:
    """The declaration of an env's `info`, from which its rows, types and manual entry derive.

    Args:
        fields: For each key, in order, its type (float, bool or int) and its description.
    """

    def __init__(self, fields: Mapping[str, tuple[type, str]]) -> None:
        self.fields = dict(fields)
        self.types = {name: value_type for name, (value_type, _) in fields.items()}
        self.descriptions = {name: description for name, (_, description) in fields.items()}

    def get_row(self, name: str) -> int:
        """Return a field's row in `step_results`. Store it in a module constant for kernels."""
        return FIRST_INFO_ROW + list(self.fields).index(name)


class ArrayVectorEnv(NativeVectorEnv):
    """A vector env of independent envs whose `info` has the same numeric fields at every step.

    Data is exchanged through three arrays, so that a rollout allocates nothing per step:

    - `actions`: float32, (num_envs, *action_shape).
    - `observations`: float32, (num_envs, *observation_shape).
    - `step_results`: float64, (2 + len(info_types), num_envs). Its rows are the reward, the
      termination flag, and then each field of `info_types`.

    A subclass sets `info_types` and implements four hooks:

    - `initialize_episode` samples one env's initial state.
    - `step_envs` steps every env, and fills `observations` and `step_results`.
    - `write_observations` fills them without stepping.
    - `render_frame` renders one env.

    Three more hooks are optional: `apply_reset_options`, `apply_lesion` and
    `apply_lesion_to_actions`.

    Callers do not call the hooks. They use Gymnasium's `reset` and `step`, or they call
    `allocate_buffers` once and then `reset_env`, `step_into` and `observe_into`. Those three apply
    the reset options and the lesion around the hooks, and have no time limit or autoreset.
    """

    # The type of each `info` field, in row order: float, bool or int.
    info_types: Mapping[str, type]
    randomizer: DomainRandomizer | None = None
    lesion: Lesion | None = None

    def __init__(
        self,
        config: VectorEnvConfig,
        observation_space: Box[np.float32],
        action_spec: ActionSpec,
        metadata: Info,
        state_bytes_per_env: int = 0,
    ) -> None:
        super().__init__(config, observation_space, action_spec, metadata, state_bytes_per_env)
        # A rollout clears the flag of an env that it no longer reads, so slow physics can skip it.
        self.active_mask = np.ones(self.num_envs, np.bool_)
        self._observations_shape = (self.num_envs, *observation_space.shape)
        # What `step_batch` wrote, until `observe_batch` consumes it or a reset invalidates it.
        self._pending_buffers: tuple[Float32Array, Float64Array] | None = None

    # Hooks for subclasses.

    @abstractmethod
    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        """Sample one env's initial state, with the same draws from `rng` as the single env."""

    def apply_reset_options(self, env_index: int, reset_options: Any) -> None:
        """Modify the state that `initialize_episode` has just sampled.

        Args:
            env_index: The env that is being reset.
            reset_options: An instance of `reset_options_type`.
        """

    @abstractmethod
    def step_envs(
        self, actions: Float32Array, observations: Float32Array, step_results: Float64Array
    ) -> None:
        """Step every env with finite, clipped `actions`, and fill the other two arrays.

        An env that has terminated may be stepped again. Its results are then ignored.
        """

    @abstractmethod
    def write_observations(self, observations: Float32Array, step_results: Float64Array) -> None:
        """Fill `observations` and the `info` rows from the current state, without changing it."""

    def apply_lesion(self, env_index: int, lesion: Lesion) -> None:
        """Modify one body at its lesion's onset. `initialize_episode` must undo the change."""

    def apply_lesion_to_actions(self, actions: Float32Array, lesion: Lesion) -> None:
        """Modify, in place, the actions of the envs whose lesion is active."""
        lesion.scale_actions(actions)

    def body_pose(self) -> dict[str, Quantity]:
        """Return the pose of each body, with the env index as the first axis."""
        return {}

    def body_parameters(self) -> dict[str, Float64Array]:
        """Return each physical parameter's values in the current episodes, shape (num_envs,)."""
        return self.randomizer.get_columns() if self.randomizer else {}

    def configure_lesion(
        self, options: BodyOptions, motor_groups: IndexGroups | None = None
    ) -> None:
        """Create `lesion`, if `options` has one. Call this from a subclass's constructor.

        Args:
            options: The env's validated arguments.
            motor_groups: Named action indices, in addition to the action space's parts.
        """
        if options.has_lesion:
            motor_groups = {**get_index_groups(self.single_action_space), **(motor_groups or {})}
            observation_groups = get_index_groups(self.single_observation_space)
            self.lesion = Lesion(options, motor_groups, observation_groups, self.num_envs)

    # The array interface, for callers.

    def allocate_buffers(self) -> tuple[Float32Array, Float64Array]:
        """Return uninitialized `observations` and `step_results` for one step."""
        step_results = np.empty((FIRST_INFO_ROW + len(self.info_types), self.num_envs))
        return np.empty(self._observations_shape, np.float32), step_results

    def reset_env(
        self, env_index: int, rng: np.random.Generator, reset_options: Any = None
    ) -> None:
        """Start an episode in one env, then apply `reset_options` and any immediate lesion."""
        self._pending_buffers = None
        self.initialize_episode(env_index, rng)
        if reset_options is not None:
            self.apply_reset_options(env_index, reset_options)
        lesion = self.lesion
        if lesion:
            lesion.onset.restart(env_index)
            lesion.is_active[env_index] = lesion.onset.is_immediate
            if lesion.onset.is_immediate:
                self.apply_lesion(env_index, lesion)

    def step_into(
        self, actions: Float32Array, observations: Float32Array, step_results: Float64Array
    ) -> None:
        """Call `step_envs` with the lesion applied, which may overwrite `actions`."""
        lesion = self.lesion
        if not lesion:
            self.step_envs(actions, observations, step_results)
            return
        self.apply_lesion_to_actions(actions, lesion)
        self.step_envs(actions, observations, step_results)
        lesion.onset.count_step()
        for env_index in lesion.onset.get_due_indices():
            lesion.is_active[env_index] = True
            self.apply_lesion(env_index, lesion)
        lesion.blank_observations(observations)

    def observe_into(self, observations: Float32Array, step_results: Float64Array) -> None:
        """Call `write_observations` with the lesion applied."""
        self.write_observations(observations, step_results)
        if self.lesion:
            self.lesion.blank_observations(observations)

    def unpack_infos(self, step_results: Float64Array) -> dict[str, Array]:
        """Return the `info` rows of `step_results` by name, each cast to its declared type."""
        infos = {}
        for row, (name, value_type) in enumerate(self.info_types.items(), FIRST_INFO_ROW):
            values = step_results[row]
            infos[name] = values if value_type is float else values.astype(value_type)
        return infos

    # The rest of `NativeVectorEnv`'s interface.

    def step_batch(self, actions: Float32Array) -> tuple[Float64Array, BoolArray]:
        self._pending_buffers = self.allocate_buffers()
        observations, step_results = self._pending_buffers
        self.step_into(actions, observations, step_results)
        return step_results[REWARD_ROW], step_results[TERMINATED_ROW].astype(np.bool_)

    def observe_batch(self) -> tuple[Float32Array, dict[str, Array]]:
        buffers = self._pending_buffers
        self._pending_buffers = None
        if buffers is None:
            buffers = self.allocate_buffers()
            self.observe_into(*buffers)
        observations, step_results = buffers
        return observations, self.unpack_infos(step_results)

    def set_env_attr(self, env_index: int, name: str, value: object) -> None:
        if self.randomizer and name in self.randomizer.names:
            raise InputError(
                f"set_attr cannot change the physical parameter {name!r}: "
                "pass its values to make_vec"
            )
        super().set_env_attr(env_index, name, value)


class SingleEnv[VectorEnvType: ArrayVectorEnv](CreatureEnv):
    """A Gymnasium env that wraps a vector env of one env.

    A subclass implements `dt` and `measure`, and may override `step_directly`.

    Args:
        vector_env: A vector env with `num_envs=1`, which provides the spaces and the dynamics.
        render_mode: One of `metadata["render_modes"]`, or None.
    """

    def __init__(self, vector_env: VectorEnvType, render_mode: str | None) -> None:
        action_space = vector_env.single_action_space
        super().__init__(vector_env.single_observation_space, action_space, render_mode)  # type: ignore[arg-type]
        self.vector_env = vector_env
        self._action = np.zeros(action_space.shape or (), np.float32)
        self._can_step_directly = vector_env.lesion is None
        self._observations, self._step_results = vector_env.allocate_buffers()

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Float32Array, Info]:
        reset_options = parse_reset_options(self.vector_env.reset_options_type, options)
        super().reset(seed=seed)
        self.vector_env.reset_env(0, self.np_random, reset_options)
        self.vector_env.observe_into(self._observations, self._step_results)
        if self.render_mode == "human":
            self.render()
        return self._read_observation_and_info(self._step_results[:, 0].tolist())

    def step(self, action: Float32Array) -> StepReturn:
        take(action, self._action)
        result = self.step_directly() if self._can_step_directly else self._step_vector_env()
        if self.render_mode == "human":
            self.render()
        return result

    def step_directly(self) -> StepReturn:
        """Step with the validated `_action`. This is not called if there is a lesion.

        A task with cheap dynamics overrides this to call its kernel without the vector env's
        buffers.
        """
        return self._step_vector_env()

    def draw(self) -> Frame:
        return self.vector_env.render_frame(0)

    def body_pose(self) -> dict[str, Quantity]:
        return {
            name: quantity._replace(values=quantity.values[0].copy())
            for name, quantity in self.vector_env.body_pose().items()
        }

    def body_parameters(self) -> dict[str, float]:
        columns = self.vector_env.body_parameters()
        return {name: float(values[0]) for name, values in columns.items()}

    def _step_vector_env(self) -> StepReturn:
        self.vector_env.step_into(self._action[None], self._observations, self._step_results)
        step_result = self._step_results[:, 0].tolist()
        observation, info = self._read_observation_and_info(step_result)
        return observation, step_result[REWARD_ROW], bool(step_result[TERMINATED_ROW]), False, info

    def _read_observation_and_info(self, step_result: list[float]) -> tuple[Float32Array, Info]:
        fields = zip(self.vector_env.info_types.items(), step_result[FIRST_INFO_ROW:], strict=True)
        info = {name: value_type(value) for (name, value_type), value in fields}
        return self._observations[0].copy(), info
