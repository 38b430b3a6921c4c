"""Domain randomization and reset options.

A physical parameter has one value, a value for each env, or a range that every reset samples.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import chain
from typing import Annotated, Any, ClassVar

import numpy as np

from creaturegym.core.arrays import Float64Array
from creaturegym.core.errors import InputError, format_unknown_name
from creaturegym.core.intake import to_float64_array
from creaturegym.core.settings import configure, to_builtin, within
from creaturegym.envs.lesion import LesionOptions

Angle = Annotated[float, within(-1000, 1000)]  # rad


@dataclass(frozen=True, kw_only=True)
class BodyOptions(LesionOptions):
    """The arguments that every built-in creature's env takes."""

    randomize: dict[str, tuple[float, float]] | None = None
    """For any physical parameter, a range that each reset samples: {"name": (low, high)}."""

    parameters: ClassVar[tuple[str, ...]] = ()  # the fields that are physical parameters

    def get_parameter_values(self) -> list[float]:
        """Return the value of each field in `parameters`."""
        return [getattr(self, name) for name in self.parameters]


class DomainRandomizer:
    """Holds the physical parameters of each env, and resamples those that have a range.

    Args:
        options: The values that all envs share, and the ranges.
        per_env_values: For some parameters, an array of shape (num_envs,) that overrides `options`.
        num_envs: The size of the vector env.

    Attributes:
        names: The names of the parameters.
        values: Their current values, shape (num_envs, len(names)).
        is_random: Whether any parameter has a range.
    """

    def __init__(
        self, options: BodyOptions, per_env_values: Mapping[str, Float64Array], num_envs: int
    ) -> None:
        self.names = options.parameters
        shared_values = np.array(options.get_parameter_values(), float)
        self.values: Float64Array = np.tile(shared_values, (num_envs, 1))
        for name, column in per_env_values.items():
            self.values[:, self.names.index(name)] = column
        ranges = options.randomize or {}
        # In the order of `names`, so that the draws do not depend on the order of `ranges`.
        self._ranges = []
        for index, name in enumerate(self.names):
            if name in ranges:
                low, high = ranges[name]
                self._ranges.append((index, low, high - low))
        self.is_random = bool(ranges)

    def sample_parameters(self, env_index: int, rng: np.random.Generator) -> Float64Array:
        """Sample one env's parameters for a new episode, and return its row of `values`.

        Call this after sampling the initial state, so that a seed gives the same initial state
        with any ranges.
        """
        values: Float64Array = self.values[env_index]
        for index, low, span in self._ranges:
            values[index] = low + span * rng.random()
        return values

    def get_columns(self) -> dict[str, Float64Array]:
        """Return a copy of each parameter's values, shape (num_envs,)."""
        return dict(zip(self.names, self.values.T.copy(), strict=True))


def configure_vector_options[Options: BodyOptions](
    options_type: type[Options], kwargs: Mapping[str, Any], num_envs: int
) -> tuple[Options, DomainRandomizer]:
    """Validate a vector env's arguments, in which a physical parameter may have per-env values.

    Returns:
        The options, with the first env's value for any such parameter, and the randomizer.
    """
    per_env_values = {
        name: _validate_per_env_values(name, value, num_envs)
        for name, value in kwargs.items()
        if name in options_type.parameters and (isinstance(value, list | tuple) or np.ndim(value))
    }
    shared_values = {name: value for name, value in kwargs.items() if name not in per_env_values}
    first_env_values = {name: column[0] for name, column in per_env_values.items()}
    options = configure(options_type, shared_values | first_env_values, "env")
    ranges = options.randomize or {}
    defaults = {field.name: field.default for field in fields(options)}
    for name, (low, high) in ranges.items():
        if name not in options.parameters:
            raise InputError(
                f"randomize: {format_unknown_name('parameter', name, options.parameters)}"
            )
        if not low <= high:
            raise InputError(
                f"randomize: {name} must be (low, high) with low <= high, got {(low, high)}"
            )
        if name in per_env_values or getattr(options, name) != defaults[name]:
            raise InputError(f"{name} has both a value and a range in randomize: give only one")
    if ranges or per_env_values:
        _validate_extremes(options_type, shared_values, per_env_values, ranges)
    return options, DomainRandomizer(options, per_env_values, num_envs)


def _validate_per_env_values(name: str, values: object, num_envs: int) -> Float64Array:
    column = to_float64_array(values, name)
    if column.shape != (num_envs,):
        raise InputError(
            f"{name} must be one value, or one for each of {num_envs} envs, got {values!r:.80}"
        )
    return column


def _validate_extremes(
    options_type: type[BodyOptions],
    shared_values: Mapping[str, Any],
    per_env_values: Mapping[str, Float64Array],
    ranges: Mapping[str, tuple[float, float]],
) -> None:
    """Validate the options with all parameters at their minimum, and then at their maximum.

    This is sufficient, because every limit on the physics is first reached at one of the two.
    """

    def validate_values(owner: str, bound_index: int, values: Mapping[str, Any]) -> None:
        range_values = {name: bounds[bound_index] for name, bounds in ranges.items()}
        configure(options_type, {**shared_values, **values, **range_values}, owner)

    owner = "randomized env" if ranges else "env"
    for bound_index, reduce in enumerate((np.min, np.max)):
        extremes = {name: reduce(column) for name, column in per_env_values.items()}
        try:
            validate_values(owner, bound_index, extremes)
        except InputError:
            if not per_env_values:
                raise
            # The extremes may belong to different envs, so validate each env separately. Those
            # that hold an extreme are the most likely to fail, and come first.
            columns = np.array(list(per_env_values.values()))
            for env_index in chain(columns.argmin(1), columns.argmax(1), range(columns.shape[1])):
                env_values = dict(zip(per_env_values, columns[:, env_index], strict=True))
                validate_values(f"{owner} {env_index}", bound_index, env_values)


def filter_reset_options(
    reset_options_type: type, options: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the items of `options` that are fields of the dataclass `reset_options_type`."""
    names = {field.name for field in fields(reset_options_type)}
    return {name: value for name, value in (options or {}).items() if name in names}


def parse_reset_options(reset_options_type: type, options: Mapping[str, Any] | None) -> Any:
    """Return `options` as a validated `reset_options_type`, or None if none of them applies.

    An unknown option only causes a warning, since wrappers and env checkers pass their own.
    """
    if not options:
        return None
    if not isinstance(options, Mapping):
        options = to_builtin(options)
    if not isinstance(options, Mapping):
        raise InputError(f"the options of reset must be a dict, got {options!r:.80}")
    known_options = filter_reset_options(reset_options_type, options)
    for name in options.keys() - known_options:
        valid_names = (field.name for field in fields(reset_options_type))
        problem = format_unknown_name("reset option", str(name), valid_names)
        warnings.warn(f"ignoring {problem}", stacklevel=3)
    return configure(reset_options_type, known_options, "reset") if known_options else None
