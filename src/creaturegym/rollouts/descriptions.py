"""JSON descriptions of arbitrary arguments, which are equal in every process for equal inputs."""

import argparse
import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import gymnasium as gym

from creaturegym.core.introspection import get_signature
from creaturegym.core.settings import to_builtin
from creaturegym.rollouts.compat import get_saved_kwargs

MAX_DEPTH = 8  # of nested objects and functions, which may form cycles


def compute_json_digest(value: Any) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def describe_value(value: Any, depth: int = 0) -> Any:
    """Convert `value` to JSON types. An object with no known structure becomes "<TypeName>"."""
    if isinstance(value, gym.Space):
        return repr(value)
    value = to_builtin(value)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dict):
        return {str(key): describe_value(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe_value(item, depth) for item in value]
    description = _describe_object(value, depth + 1) if depth < MAX_DEPTH else None
    return description or f"<{type(value).__name__}>"


def describe_wrapper_arguments(wrapper: gym.Env[Any, Any]) -> dict[str, Any]:
    """Describe the constructor arguments of `wrapper`, other than the env."""
    arguments = _find_constructor_arguments(wrapper) | get_saved_kwargs(wrapper)
    return {
        name: describe_value(value)
        for name, value in arguments.items()
        if not isinstance(value, gym.Env)
    }


def _find_constructor_arguments(instance: object) -> dict[str, Any]:
    """Return the attributes that are named after a constructor parameter, as `x` or `_x`."""
    attributes = getattr(instance, "__dict__", {})
    with suppress(ValueError):  # a class of an extension module may have no signature
        return {
            name: attributes[attribute]
            for name in get_signature(type(instance)).parameters
            for attribute in (f"_{name}", name)
            if attribute in attributes
        }
    return {}


def _describe_object(value: Any, depth: int) -> Any:
    """Describe a function, a class or an instance, or return None if it has no known structure."""
    if isinstance(value, FunctionType):
        return f"<function {_compute_function_digest(value, depth)}>"
    if isinstance(value, partial):
        return describe_value([value.func, value.args, value.keywords], depth)
    if inspect.ismethod(value):
        return describe_value([value.__func__, value.__self__], depth)
    if isinstance(value, gym.Env):
        return None
    if is_dataclass(value) and not inspect.isclass(value):
        field_values = {field.name: getattr(value, field.name) for field in fields(value)}
        return describe_value(field_values, depth)
    if isinstance(value, SimpleNamespace | argparse.Namespace):
        return describe_value(vars(value), depth)
    if name := getattr(value, "__name__", None):  # a class, a module, a built-in or a ufunc
        return f"<{type(value).__name__} {name}>"
    arguments = _find_constructor_arguments(value)
    return {type(value).__name__: describe_value(arguments, depth)} if arguments else None


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)


def _compute_function_digest(function: FunctionType, depth: int) -> str:
    """Hash the bytecode of `function`, its defaults, and the outer variables that it reads."""
    codes = list(_iterate_code_objects(function.__code__))
    names = [name for code in codes for name in code.co_names]
    constants = [item for code in codes for item in code.co_consts if type(item) is not CodeType]
    member_names = {name for name in names + constants if isinstance(name, str)}
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            variables[name] = cell.cell_contents
    inputs = {
        name: _select_members(value, member_names)
        for name, value in variables.items()
        if value is not function and not _is_imported_function(value, function)
    }
    bytecode = [code.co_code.hex() for code in codes]
    defaults = function.__defaults__, function.__kwdefaults__
    return compute_json_digest(
        describe_value([bytecode, names, constants, defaults, inputs], depth)
    )


def _is_imported_function(value: object, caller: FunctionType) -> bool:
    """Return whether `value` is a library function, whose name in the bytecode identifies it."""
    is_global = isinstance(value, FunctionType) and caller.__globals__.get(value.__name__) is value
    return is_global and value.__module__ != caller.__module__


def _select_members(value: Any, member_names: set[str]) -> Any:
    """Select the members of a configuration that a function reads, so others may change."""
    if inspect.ismodule(value) or callable(value) or isinstance(value, gym.Env):
        return value
    members = to_builtin(value)
    if not isinstance(members, Mapping):
        members = getattr(value, "__dict__", {})
    selected = {
        name: _select_members(item, member_names - {name})
        for name, item in members.items()
        if name in member_names
    }
    return selected or value
