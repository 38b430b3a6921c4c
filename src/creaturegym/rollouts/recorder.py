"""A step callback that copies observations, actions, agent state and poses into buffers."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import DTypeLike

from creaturegym.agents.protocols import Agent, Recordable
from creaturegym.agents.vectorize import ReplicatedAgent, unwrap_agent
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.intake import to_array
from creaturegym.core.memory import require_memory
from creaturegym.core.quantity import Quantity
from creaturegym.core.wrappers import list_layers
from creaturegym.envs.base import CreatureEnv, Info
from creaturegym.envs.registry import get_task
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.episodes import EpisodeRunner, SingleEpisodeRunner, VectorEpisodeRunner

# Peak memory holds the buffers, the file that is built in memory, and a variable being saved.
BUFFER_COPY_COUNT = 3
FLOAT64_BYTES = 8


class ActionConverter:
    """Clips actions to the bounds of a `Box`, and casts them to the dtype of any space."""

    def __init__(self, env: Env) -> None:
        self._space = env.action_space
        self._bounds = self._space if isinstance(self._space, Box) else None
        # `ClipAction` declares an unbounded space, and clips to the one below it.
        for layer in list_layers(env):
            space = layer.action_space
            if not isinstance(space, Box) or space.shape != self._space.shape:
                break
            if space.is_bounded():
                self._bounds = space
                break

    def clip(self, actions: Array) -> Array:
        """Clip one action or an array of them, without rounding."""
        if self._bounds is None:
            return actions
        clipped: Array = np.clip(actions, self._bounds.low, self._bounds.high)
        return clipped

    def convert(self, actions: Array) -> Array:
        """Clip and cast one action or an array of them."""
        return self.clip(actions).astype(self._space.dtype)


class ConvertingAgent:
    """Returns the converted actions of `agent`, and stores the last unconverted one."""

    last_action: Array

    def __init__(self, agent: Agent, env: Env) -> None:
        self._agent = agent
        self._converter = ActionConverter(env)
        self._space = env.action_space

    def reset(self, seed: int | None = None) -> None:
        self._agent.reset(seed=seed)

    def act(self, observation: Any) -> Any:
        """Return the converted action. Pass an invalid one on, so that the env rejects it."""
        action = self._agent.act(observation)
        self.last_action = np.array(to_array(action, "action"))
        if not isinstance(self._space, Box) or self.last_action.shape != self._space.shape:
            return action
        if not np.isfinite(self.last_action).all():
            return action
        return self._converter.convert(self.last_action)


@runtime_checkable
class HasBody(Protocol):
    """An env or a wrapper that reports a body's pose and parameters, as `CreatureEnv` does."""

    def body_pose(self) -> Mapping[str, Any]: ...

    def body_parameters(self) -> Mapping[str, Any]: ...


class Recorder:
    """A `StepCallback` that records every step of a sequence of episodes.

    Each buffer has the shape (max_episode_steps + 1, episode_count, ...). The step axis comes
    first, so that each write is contiguous.

    Args:
        env: The single env in which the episodes run.
        agent: The agent, whose internal state is recorded if it is `Recordable`.
        episode_count: The total number of episodes, over all batches.
        max_episode_steps: The time limit of `env`.
        include: The optional groups to record, among "info", "pose" and "state".
        convert_actions: Whether to clip and cast each action before `env` receives it.
    """

    def __init__(
        self,
        env: Env,
        agent: Agent,
        episode_count: int,
        max_episode_steps: int,
        include: Collection[str],
        convert_actions: bool = False,
    ) -> None:
        self.buffers: dict[str, Array] = {}
        self.quantities: dict[str, Quantity] = {}  # the first value of each pose or state buffer
        self.terminated = np.zeros(episode_count, np.bool_)
        self.body_parameter_values: dict[str, list[Array]] = {}  # one array per batch
        self.reset_infos: list[Info] = []

        self._env = env
        self._episode_count = episode_count
        self._max_episode_steps = max_episode_steps
        self._convert_actions = convert_actions
        self._is_creature_env = isinstance(env.unwrapped, CreatureEnv)
        self._records_pose = "pose" in include and self._is_creature_env
        self._records_state = "state" in include and isinstance(unwrap_agent(agent), Recordable)
        self._records_info = "info" in include

        self._batch_slice = slice(0, 0)  # the current batch, along the episode axis
        # Views of the current batch in each buffer, for writes without validation. Only a native
        # vector env uses them, since its shapes and dtypes are constant.
        self._batch_views: dict[str, Array] = {}
        self._group_sizes: dict[str, int] = {}

        info_count = len(get_task(env.unwrapped.spec).info)
        trace_column_count = 1 + info_count if self._records_info else 1
        self._total_bytes = FLOAT64_BYTES * trace_column_count * episode_count * max_episode_steps

    def __call__(self, runner: EpisodeRunner) -> None:
        step = runner.steps
        if step == 0:
            self._start_batch(runner)
        elif "action" in self._batch_views:
            self._batch_views["action"][step - 1] = runner.actions
        elif isinstance(runner.agent, ConvertingAgent):
            self._write_values("action", step - 1, runner.agent.last_action[None])
        else:
            self._write_values("action", step - 1, runner.actions)

        if "observation" in self._batch_views:
            self._batch_views["observation"][step] = runner.observations
        else:
            self._write_values("observation", step, runner.observations)
        if self._records_state and step > 0:
            self._write_group("state", step - 1, _get_internal_state(self._agent))
        if self._records_pose:
            self._write_group("pose", step, self._body.body_pose())
        if not runner.is_running:
            self.terminated[self._batch_slice] = runner.terminated

    def _start_batch(self, runner: EpisodeRunner) -> None:
        """Assign the next episode indices to `runner`, and record the results of its reset."""
        num_envs = len(runner.seeds)
        start = self._batch_slice.stop
        self._batch_slice = slice(start, start + num_envs)
        self._batch_views = {}
        self._is_vectorized = isinstance(runner, VectorEpisodeRunner)
        self._agent = cast(Recordable | ReplicatedAgent, runner.agent)

        if isinstance(runner, SingleEpisodeRunner):
            runner.enable_action_storage()
            if self._convert_actions:  # a vector runner converts them itself
                runner.agent = ConvertingAgent(runner.agent, self._env)
            if self._records_info:
                runner.enable_info_storage()
        if self._records_info:
            columns = {key: column.tolist() for key, column in runner.infos.items()}
            for env_index in range(num_envs):
                self.reset_infos.append({key: columns[key][env_index] for key in columns})
        if self._is_creature_env:
            self._body = self._find_body(runner)
            for name, values in self._body.body_parameters().items():
                self.body_parameter_values.setdefault(name, []).append(np.atleast_1d(values))

    def _find_body(self, runner: EpisodeRunner) -> HasBody:
        if isinstance(runner, VectorEpisodeRunner):
            return runner.vector_env
        # The outermost layer takes precedence, since a board's wrapper replaces the simulated body.
        return next(layer for layer in list_layers(self._env) if isinstance(layer, HasBody))

    def _write_group(self, group: str, step: int, quantities: Mapping[str, Any]) -> None:
        """Write each of `quantities` to the buffer `<group>_<name>`, as float32 or wider."""
        for name, value in quantities.items():
            buffer_name = f"{group}_{name}"
            quantity = _to_quantity(value)
            batch_view = self._batch_views.get(buffer_name)
            if batch_view is not None:
                batch_view[step] = quantity.values
                continue
            self.quantities.setdefault(buffer_name, quantity)
            values = to_array(quantity.values, buffer_name)
            if not self._is_vectorized:
                values = values[None]
            self._write_values(buffer_name, step, values, np.float32)

        expected_size = self._group_sizes.setdefault(group, len(quantities))
        if len(quantities) != expected_size:
            raise InputError(
                f"the names in the {group} must be the same at every step: "
                f"expected {expected_size} names, got {list(quantities)}"
            )

    def _write_values(
        self, name: str, step: int, values: Array, min_dtype: DTypeLike = np.bool_
    ) -> None:
        """Validate `values`, of shape (num_envs, ...), and write them to the buffer `name`."""
        buffer = self.buffers.get(name)
        if buffer is None or buffer.dtype != values.dtype or buffer.shape[2:] != values.shape[1:]:
            buffer = self._prepare_buffer(name, step, values, min_dtype)
        buffer[step, self._batch_slice] = values
        if self._is_vectorized:
            self._batch_views[name] = buffer[:, self._batch_slice]

    def _prepare_buffer(self, name: str, step: int, values: Array, min_dtype: DTypeLike) -> Array:
        """Return the buffer `name`, after allocating it or widening its dtype to hold `values`."""
        if values.dtype.kind not in "biuf":
            message = f"record needs a numeric array as the {name}, got {values[0]!r:.80}"
            if name == "observation":
                message += ": wrap the env in FlattenObservation"
            raise InputError(message)

        dtype = np.result_type(values.dtype, min_dtype)
        value_shape = values.shape[1:]
        is_first_step = step == 0 and self._batch_slice.start == 0
        if name not in self.buffers and is_first_step:
            self.buffers[name] = self._allocate_buffer(value_shape, dtype)

        buffer = self.buffers.get(name)
        if buffer is None or buffer.shape[2:] != value_shape:
            initial_shape = "absent" if buffer is None else buffer.shape[2:]
            raise InputError(
                f"{name} must be present at every step, with one shape: it was {initial_shape} at "
                f"the first step, and is {value_shape} at step {step}"
            )
        if not np.can_cast(dtype, buffer.dtype):
            with np.errstate(invalid="ignore"):  # the later steps are uninitialised
                self.buffers[name] = buffer.astype(np.result_type(dtype, buffer))
        return self.buffers[name]

    def _allocate_buffer(self, value_shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        shape = (self._max_episode_steps + 1, self._episode_count, *value_shape)
        self._total_bytes += math.prod(shape) * dtype.itemsize
        require_memory(
            BUFFER_COPY_COUNT * self._total_bytes,
            "this recording",
            "record fewer episodes, lower max_episode_steps, or include less",
        )
        return np.empty(shape, dtype)


def _to_quantity(value: Any) -> Quantity:
    return value if isinstance(value, Quantity) else Quantity(value)


def _get_internal_state(agent: Recordable | ReplicatedAgent) -> Mapping[str, Any]:
    """Return the internal state of `agent`, with replicas stacked along a new first axis."""
    if not isinstance(agent, ReplicatedAgent):
        return agent.internal_state()
    states = [cast(Recordable, member).internal_state() for member in agent.replicas]
    stacked_state = {}
    for name, first_value in states[0].items():
        values = np.stack([to_array(_to_quantity(state[name]).values, name) for state in states])
        stacked_state[name] = _to_quantity(first_value)._replace(values=values)
    return stacked_state
