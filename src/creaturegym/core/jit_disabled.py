"""Execution of kernels as plain Python with numba's semantics, for `NUMBA_DISABLE_JIT=1`."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np


class _ThreadState(threading.local):
    is_in_kernel = False


_thread_state = _ThreadState()


class _StructProxy:
    """A struct or a structured array whose fields are attributes, as they are in numba."""

    def __init__(self, data: Any) -> None:
        vars(self)["_data"] = data

    def __getattr__(self, name: str) -> Any:
        if name not in self._data.dtype.names:
            return getattr(self._data, name)
        field = _to_kernel_value(self._data[name])
        if isinstance(field, np.ndarray):  # a view never goes stale, so it can be cached
            vars(self)[name] = field
        return field

    def __getitem__(self, key: Any) -> Any:
        return _to_kernel_value(self._data[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._data[key] = _to_python_value(value)

    __setattr__ = __setitem__

    def __len__(self) -> int:
        return len(self._data)


def _map_tuple(convert: Callable[[Any], Any], values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Convert each item, and preserve the type of a named tuple."""
    return tuple.__new__(type(values), map(convert, values))


def _to_kernel_value(value: Any) -> Any:
    """Wrap structs, and convert a float to float64, which NumPy does not demote to float32."""
    if isinstance(value, tuple):
        return _map_tuple(_to_kernel_value, value)
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return _StructProxy(value)
    return np.float64(value) if type(value) is float else value


def _to_python_value(value: Any) -> Any:
    """Unwrap structs, and convert NumPy scalars to Python ones."""
    if isinstance(value, tuple):
        return _map_tuple(_to_python_value, value)
    if isinstance(value, _StructProxy):
        return value._data
    return value.item() if isinstance(value, np.number | np.bool_) else value


def wrap_interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the kernel `function` so that it behaves as if it were compiled.

    The wrapper exposes struct fields as attributes, lets integers wrap and floats overflow without
    a warning, and returns Python numbers to a caller that is not a kernel.
    """
    code = function.__code__
    constants = (np.float64(value) if type(value) is float else value for value in code.co_consts)
    function.__code__ = code.replace(co_consts=tuple(constants))

    @wraps(function)
    def call_kernel(*args: Any, **kwargs: Any) -> Any:
        if _thread_state.is_in_kernel:
            return function(*args, **kwargs)
        _thread_state.is_in_kernel = True
        try:
            with np.errstate(all="ignore"):
                kwargs = {name: _to_kernel_value(value) for name, value in kwargs.items()}
                return _to_python_value(function(*_to_kernel_value(args), **kwargs))
        finally:
            _thread_state.is_in_kernel = False

    return call_kernel
