"""Workarounds for pydantic, cloudpickle, TorchRL and tqdm.

The replacement for numba's cache is large enough to have a separate module, `jit_cache.py`.
"""

import threading
from annotationlib import Format, ForwardRef, get_annotations
from functools import cache
from types import FunctionType
from typing import Any

import pydantic
from pydantic_core import CoreSchema, core_schema


class _PlaceholderMeta(type):
    """Makes attribute access and subscription of a class return that class."""

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, parameters: Any) -> type:
        return cls


class _Placeholder(metaclass=_PlaceholderMeta):
    """Replaces an undefined name in `Name`, `name.Type` or `Name[int]`, and accepts any value."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        return core_schema.any_schema()


def create_type_adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    """Return a validator for `annotation`, in which each undefined name accepts any value.

    pydantic 2.14 cannot validate a class whose annotations use `TYPE_CHECKING` imports. Remove
    this when pydantic has an option to treat undefined names as `Any`.
    """
    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
    namespace: dict[str, Any] = {}
    while not adapter.pydantic_complete:
        try:
            adapter.rebuild(_types_namespace=namespace)
        except pydantic.PydanticUndefinedAnnotation as error:
            if error.name is None or error.name in namespace:
                raise
            namespace[error.name] = _Placeholder
    return adapter


@cache
def patch_cloudpickle() -> None:
    """Make cloudpickle store as strings the annotations that would raise `NameError`.

    cloudpickle 3.1 evaluates the annotations of each function that it pickles by value, such as
    those of `__main__`. loky and Dask create their own picklers, so the base class is patched.
    Remove this when cloudpickle keeps annotations deferred (PEP 649).
    """
    import cloudpickle

    original_reducer = cloudpickle.Pickler.reducer_override

    def reducer_override(pickler: Any, value: Any) -> Any:
        if isinstance(value, ForwardRef):  # a dataclass field's type, with its module's globals
            return ForwardRef, (value.__forward_arg__,)
        try:
            return original_reducer(pickler, value)
        except NameError:
            if not isinstance(value, FunctionType):
                raise
            value.__annotations__ = get_annotations(value, format=Format.STRING)
            return original_reducer(pickler, value)

    cloudpickle.Pickler.reducer_override = reducer_override


def get_torchrl_error_prefix(setting_name: str) -> str:
    """Return the prefix that TorchRL needs in the error for an unknown setting, if any.

    TorchRL 0.15 passes `frameskip` to every env, and retries without it only if the `TypeError`
    has Python's wording. Remove this when TorchRL no longer matches on the message.
    """
    if setting_name == "frameskip":
        return "unexpected keyword argument 'frameskip': "
    return ""


@cache
def get_progress_bar_class() -> Any:
    """Return a subclass of `tqdm` that has a thread lock.

    The default lock of tqdm 4.70 holds a named semaphore, which a killed worker leaks. Remove this
    when the default lock no longer does.
    """
    from tqdm.auto import tqdm

    class ProgressBar(tqdm):  # type: ignore[type-arg]
        _lock = threading.RLock()

    return ProgressBar
