"""Record episodes as named arrays, indexed by episode and step.

The entry for a step holds, in time order: the observation and the body's pose; the action, and the
agent's internal state after it acted; and the reward and `info` that resulted.
"""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import ArrayLike

from creaturegym.agents.protocols import Agent
from creaturegym.agents.vectorize import get_batch_shape
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.core.wrappers import list_layers
from creaturegym.envs.base import (
    CreatureEnv,
    Info,
    Trace,
    stack_info_values,
    strip_standard_wrappers,
)
from creaturegym.envs.registry import get_task
from creaturegym.layouts.parts import get_part_units, names_in
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.recorder import Recorder
from creaturegym.rollouts.runner import run_episodes
from creaturegym.rollouts.step_log import count_steps_per_action

EPISODE_STEP_AXES = ("episode", "step")
OPTIONAL_GROUPS = ("info", "pose", "state")
# A task's description of an `info` key, which may end with the unit in parentheses.
_INFO_DESCRIPTION = re.compile(r"(.*?)(?: \((\S+)\))?")


class Variable(NamedTuple):
    """An array with named axes, in the tuple form that xarray accepts."""

    axes: tuple[str, ...]
    values: Array
    attributes: dict[str, str]


@dataclass
class Trajectories:
    """Recorded episodes. Steps past an episode's end hold NaN, or zero in an integer array."""

    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, Variable] = field(default_factory=dict)  # xarray's coordinates
    reset_infos: dict[str, Array] = field(default_factory=dict)  # from each episode's reset

    def __getitem__(self, name: str) -> Array:
        return self.variables[name].values

    def add_variable(
        self, name: str, axes: Sequence[str], values: Array, unit: str = "", description: str = ""
    ) -> str:
        """Add `values`, and return their name, which is sanitized and made unique.

        An axis gets that name as a prefix if it conflicts with a variable, or with an existing axis
        of another size.
        """
        name = _sanitize_name(name)
        while name in self.variables:
            name += "_"

        axis_sizes: dict[str, int] = {}
        for variable in self.variables.values():
            axis_sizes.update(zip(variable.axes, variable.values.shape, strict=True))
        unique_axes = []
        for axis, size in zip(map(_sanitize_name, axes), values.shape, strict=True):
            has_conflict = axis in self.variables or axis_sizes.get(axis, size) != size
            unique_axes.append(f"{name}_{axis}" if has_conflict else axis)

        attributes = {}
        if unit:
            attributes["units"] = unit
        if description:
            attributes["long_name"] = description
        self.variables[name] = Variable(tuple(unique_axes), values, attributes)
        return name

    def add_labels(self, name: str, axis: str, labels: ArrayLike, **attributes: str) -> None:
        """Add the coordinate `name`, with one label per index of `axis`."""
        self.labels[name] = Variable((axis,), np.asarray(labels), attributes)


def record_trajectories(
    env: Env,
    agent: Agent,
    seeds: Sequence[int],
    include: Collection[str] = OPTIONAL_GROUPS,
    convert_actions: bool = False,
) -> Trajectories:
    """Run one episode per seed, as `run_episodes` does, and record every step.

    Args:
        env: A single env with a time limit.
        agent: An agent for one creature of `env`.
        seeds: The env's seed in each episode.
        include: The groups to record besides observations, actions and rewards, among "info",
            "pose" and "state".
        convert_actions: Whether `env` receives each action clipped and cast to its action space.
            The unconverted action is recorded either way.
    """
    recorder = Recorder(env, agent, len(seeds), _get_time_limit(env), include, convert_actions)
    trace_iterator = run_episodes(env, agent, seeds, callback=recorder)
    traces = list(create_progress_bar(trace_iterator, total=len(seeds), unit="episode"))
    lengths = np.array([len(trace["reward"]) for trace in traces])
    # Copy these now, since the padding below overwrites them.
    final_observations = recorder.buffers["observation"][lengths, np.arange(len(seeds))]
    leading_axes = (
        (*EPISODE_STEP_AXES, "creature")
        if get_batch_shape(env).agents_per_env
        else EPISODE_STEP_AXES
    )

    trajectories = Trajectories()
    for name, axis, space in (
        ("observation", "sense", env.observation_space),
        ("action", "motor", env.action_space),
    ):
        values = _to_episode_major(recorder.buffers[name], lengths)
        axes = _name_trailing_axes(name, values, leading_axes, (axis,))
        trajectories.add_variable(name, (*leading_axes, *axes), values)
        _add_part_labels(trajectories, axis, space)
    rewards = _stack_padded([trace["reward"] for trace in traces])
    trajectories.add_variable("reward", EPISODE_STEP_AXES, rewards)
    if "info" in include:
        _add_infos(trajectories, traces, recorder.reset_infos, get_task(env.unwrapped.spec).info)
    for name, quantity in recorder.quantities.items():
        values = _to_episode_major(recorder.buffers[name], lengths)
        axes = _name_trailing_axes(name, values, leading_axes, quantity.axes)
        trajectories.add_variable(name, (*leading_axes, *axes), values, quantity.unit)
        for axis in quantity.labels.keys() & set(axes):
            trajectories.add_labels(axis, axis, quantity.labels[axis])

    observation_axes = trajectories.variables["observation"].axes[len(EPISODE_STEP_AXES) :]
    trajectories.add_variable(
        "final_observation", ("episode", *observation_axes), final_observations
    )
    trajectories.add_variable("length", ["episode"], lengths, "steps")
    trajectories.add_variable("terminated", ["episode"], recorder.terminated)
    for name, batches in recorder.body_parameter_values.items():
        trajectories.add_variable(f"parameter_{name}", ["episode"], np.concatenate(batches))
    _add_index_labels(trajectories, env, seeds, lengths.max())
    return trajectories


def _sanitize_name(name: str) -> str:
    """Replace the characters that a file format may reject, since a user may choose `name`."""
    return re.sub(r"\W", "_", name)


def _get_time_limit(env: Env) -> int:
    time_limit = min(strip_standard_wrappers(layer)[1] for layer in list_layers(env))
    if time_limit == sys.maxsize:
        raise InputError("record needs an env with a time limit, got none: set max_episode_steps")
    return time_limit


def _name_trailing_axes(
    name: str, values: Array, leading_axes: Sequence[str], declared_axes: Sequence[str] = ()
) -> Sequence[str]:
    """Name the axes after `leading_axes`: `declared_axes` if their count fits, else by number."""
    axis_count = values.ndim - len(leading_axes)
    if len(declared_axes) == axis_count:
        return declared_axes
    return [f"{name}_axis{index}" for index in range(axis_count)]


def _to_episode_major(buffer: Array, lengths: Array) -> Array:
    """Return a view of `buffer` with the axes (episode, step, ...), after padding it in place."""
    values = buffer[: lengths.max()].swapaxes(0, 1)
    padding = np.nan if values.dtype.kind == "f" else 0
    for episode_index in np.flatnonzero(lengths < lengths.max()):
        values[episode_index, lengths[episode_index] :] = padding
    return values


def _stack_padded(columns: Sequence[Array], min_length: int = 0) -> Array:
    """Stack one column per episode into an array with the axes (episode, step, ...).

    Numeric columns become float64, padded with NaN. If any column is not numeric, or their shapes
    differ, all values become strings, padded with "".
    """
    length = max(min_length, *map(len, columns))
    value_shapes = {column.shape[1:] for column in columns if len(column)}
    if len(value_shapes) > 1 or any(column.dtype.kind not in "biuf" for column in columns):
        strings = np.full((len(columns), length), "", object)
        for row, column in zip(strings, columns, strict=True):
            row[: len(column)] = ["" if value is np.nan else str(value) for value in column]
        return strings

    value_shape = value_shapes.pop() if value_shapes else ()
    numbers = np.empty((len(columns), length, *value_shape))
    for row, column in zip(numbers, columns, strict=True):
        row[len(column) :] = np.nan
        if len(column):
            row[: len(column)] = column
    return numbers


def _add_infos(
    trajectories: Trajectories,
    traces: Sequence[Trace],
    reset_infos: Sequence[Info],
    descriptions: Mapping[str, str],
) -> None:
    """Add a variable `info_<key>` for each key in `traces`, those in `descriptions` first."""
    trace_keys = {key for trace in traces for key in trace} - {"reward"}
    step_count = trajectories["reward"].shape[1]
    for key in dict.fromkeys([*descriptions, *sorted(trace_keys, key=str)]):
        if key not in trace_keys:
            continue
        values = _stack_padded([trace.get(key, np.empty(0)) for trace in traces], step_count)
        match = _INFO_DESCRIPTION.fullmatch(descriptions.get(key, ""))
        assert match
        description, unit = match.groups("")
        name = f"info_{key}"
        axes = (*EPISODE_STEP_AXES, *_name_trailing_axes(name, values, EPISODE_STEP_AXES))
        unique_name = trajectories.add_variable(name, axes, values, unit, description)
        trajectories.reset_infos[unique_name] = stack_info_values(reset_infos, key)


def _add_part_labels(trajectories: Trajectories, axis: str, space: Space[Any]) -> None:
    """Label each element of `space` with its lesion selector, its part's name and its unit."""
    parts = names_in(space)
    part_units = get_part_units(space)
    selectors = []
    part_names = []
    element_units = []
    for name, part_slice in parts.items():
        size = part_slice.stop - part_slice.start
        units = part_units.get(name, "").split(", ")  # several units repeat cyclically
        for index in range(size):
            selectors.append(name if size == 1 else f"{name}[{index}]")
            part_names.append(name)
            element_units.append(units[index % len(units)])
    if selectors and space.shape and len(selectors) == space.shape[-1]:
        trajectories.add_labels(axis, axis, selectors)
        trajectories.add_labels(f"{axis}_part", axis, part_names)
        trajectories.add_labels(f"{axis}_unit", axis, element_units)


def _add_index_labels(
    trajectories: Trajectories, env: Env, seeds: Sequence[int], step_count: int
) -> None:
    """Label the episode and step axes. Steps get a time only if their duration is constant."""
    steps = np.arange(step_count)
    trajectories.add_labels("episode", "episode", range(len(seeds)))
    trajectories.add_labels("seed", "episode", seeds)
    trajectories.add_labels("step", "step", steps)
    min_repeat, max_repeat = count_steps_per_action(env)
    if isinstance(env.unwrapped, CreatureEnv) and min_repeat == max_repeat:
        trajectories.add_labels("time", "step", steps * min_repeat * env.unwrapped.dt, units="s")
