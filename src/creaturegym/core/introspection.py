"""Inspection of signatures, documented fields and overridden methods."""

import ast
import dataclasses
import inspect
import textwrap
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

REQUIRED = inspect.Parameter.empty


class Field(NamedTuple):
    """A named parameter of a class or a function."""

    name: str
    default: Any  # `REQUIRED` if it has none
    description: str


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, whose annotations may use `TYPE_CHECKING` imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def list_fields(factory: Any) -> list[Field]:
    """List the named parameters of a class or a function, with their attribute docstrings."""
    descriptions: dict[str, str] = {}
    if inspect.isclass(factory):
        for base in reversed(factory.__mro__):
            descriptions |= _read_attribute_docstrings(base)
    defaults = {}
    if dataclasses.is_dataclass(factory):
        for field in dataclasses.fields(factory):
            if field.default_factory is not dataclasses.MISSING:
                defaults[field.name] = field.default_factory()
    return [
        Field(name, defaults.get(name, parameter.default), descriptions.get(name, ""))
        for name, parameter in get_signature(factory).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _read_attribute_docstrings(cls: type) -> dict[str, str]:
    """Parse the string below each field from the source, because Python discards it."""
    docstrings = {}
    with suppress(OSError, TypeError, SyntaxError):  # the class has no source
        definition = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
        for statements in pairwise(getattr(definition, "body", ())):
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = " ".join(text.split())
    return docstrings


def is_unmodified(instance: object, method_name: str) -> bool:
    """Return whether `instance` behaves as the package that defines `method_name` wrote it.

    It does not if another package subclassed the defining class, or if the instance shadows any
    method. Either could change behaviour that a fast path would ignore.
    """
    classes = type(instance).__mro__
    depth = next(index for index, cls in enumerate(classes) if method_name in vars(cls))
    packages = {cls.__module__.partition(".")[0] for cls in classes[: depth + 1]}
    is_patched = any(callable(getattr(type(instance), name, None)) for name in vars(instance))
    return len(packages) == 1 and not is_patched
