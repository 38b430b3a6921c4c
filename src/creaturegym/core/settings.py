"""Validation of a user's values, and their conversion to frozen settings dataclasses."""

import dataclasses
import os
from collections.abc import Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import Any

import pydantic

from creaturegym.core.compat import create_type_adapter, get_torchrl_error_prefix
from creaturegym.core.errors import InputError, UnknownSettingError, format_unknown_name

MAX_RANGE_LENGTH = 10**6
_SCALAR_TYPES = frozenset({type(None), bool, int, float, str, bytes})


@dataclasses.dataclass(frozen=True)
class NoSettings:
    """The settings of an env or agent that has none."""


def within(low: float, high: float) -> Any:
    """Declare the bounds of a number, as in `Annotated[float, within(0, 1)]`.

    Args:
        low: The minimum, inclusive.
        high: The maximum, inclusive.

    Returns:
        An annotation that `configure` enforces.
    """
    return pydantic.Field(ge=low, le=high)


def to_builtin(value: Any, keep: tuple[type, ...] = ()) -> Any:
    """Convert a value to built-in types, which JSON can store and which never overflow.

    Args:
        value: Any value from the user. Containers are converted item by item.
        keep: Types whose instances are not converted.

    Returns:
        A dict for any mapping, a list for an array, a tensor or any sequence but a tuple, a sorted
        list for a set, a string for a path, and an enum's value. Any other object is unchanged.
    """
    if type(value) in _SCALAR_TYPES or isinstance(value, keep):
        return value
    if isinstance(value, Enum):
        return to_builtin(value.value, keep)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(type(value), "tolist"):  # NumPy, torch, JAX and pandas
        converted = value.tolist()
        if type(converted) is type(value):  # `np.longdouble` has no built-in equivalent
            return float(value)
        return to_builtin(converted, keep)
    if isinstance(value, str):
        return str.__str__(value)
    # The ConfigDict of ml_collections has this interface, but is not a Mapping.
    if all(hasattr(type(value), name) for name in ("keys", "items", "__getitem__")):
        return {to_builtin(key, keep): to_builtin(item, keep) for key, item in value.items()}
    if isinstance(value, range) and value[MAX_RANGE_LENGTH:]:
        raise InputError(f"a range may have at most {MAX_RANGE_LENGTH} values, got {value}")
    if isinstance(value, Sequence | Set | ValuesView):
        items = [to_builtin(item, keep) for item in value]
        if isinstance(value, Set):
            items.sort(key=repr)  # its iteration order differs between processes
        return tuple(items) if isinstance(value, tuple) else items
    return value


def get_validated_values(settings: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values`, with each one that is a field of the dataclass `settings` as validated."""
    names = {field.name for field in dataclasses.fields(settings)}
    return {name: getattr(settings, name) if name in names else values[name] for name in values}


def get_changed_values(settings: Any) -> dict[str, Any]:
    """Return the fields of the dataclass instance `settings` that differ from their defaults."""
    changed_values = {}
    for field in dataclasses.fields(settings):
        default = field.default
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        value = getattr(settings, field.name)
        if field.init and to_builtin(value) != to_builtin(default):
            changed_values[field.name] = value
    return changed_values


@cache
def get_validator(annotation: Any) -> pydantic.TypeAdapter[Any]:
    """Return the cached pydantic validator for a type."""
    return create_type_adapter(annotation)


def _validate_values(dataclass: Any, values: dict[str, Any]) -> Any:
    """Validate `values`. An enum is replaced by its value, unless the field accepts it."""
    with suppress(pydantic.ValidationError):
        return get_validator(dataclass).validate_python(values)
    return get_validator(dataclass).validate_python(to_builtin(values))


def configure[Settings](
    settings_type: type[Settings], values: Mapping[str, Any], owner: str
) -> Settings:
    """Validate a user's values, and build a settings dataclass from them.

    Args:
        settings_type: The dataclass to build.
        values: A value for any of its fields.
        owner: The owner of the settings in error messages, such as "env".

    Returns:
        The settings.
    """
    dataclass: Any = settings_type
    values = to_builtin(values, keep=(Enum,))
    names = [field.name for field in dataclasses.fields(dataclass)]
    for name in values:
        if name not in names:
            message = format_unknown_name(f"{owner} setting", name, names)
            raise UnknownSettingError(get_torchrl_error_prefix(name) + message)
    try:
        settings: Settings = _validate_values(dataclass, values)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        location = owner
        if detail["loc"]:  # it is empty for an error that involves several fields
            location += f" setting {detail['loc'][0]}={detail['input']!r}"
        reason = detail["msg"].removeprefix("Value error, ")
        raise InputError(f"{location}: {reason}") from None
    for name, value in values.items():
        if isinstance(value, bool) and not isinstance(getattr(settings, name), bool):
            raise InputError(f"{owner} setting {name}={value}: Input should be a number")
    return settings
