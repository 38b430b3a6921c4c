"""Numba compilation, cached in the user's cache directory."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba

from creaturegym.core.files import CACHE_ROOT
from creaturegym.core.jit_cache import KernelCache
from creaturegym.core.jit_disabled import wrap_interpreted

# One element of a structured array, which compiled code reads by attribute.
Struct = Any

KERNEL_CACHE_DIRECTORY = CACHE_ROOT / "kernels"


def _compile[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    if numba.config.DISABLE_JIT:
        return cast(Function, wrap_interpreted(function))
    # fastmath is off, so that all code paths are bit-exact. The runtime (`_nrt`) is off, because
    # its reference counting prevents loop vectorisation. As a result, kernels cannot allocate.
    decorator = numba.njit(error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options)
    compiled = decorator(function)
    previous_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(KERNEL_CACHE_DIRECTORY)
    with suppress(RuntimeError):  # no directory is writable, so each process compiles again
        compiled._cache = KernelCache(function)
    numba.config.CACHE_DIR = previous_directory
    return cast(Function, compiled)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with numba."""
    return _compile(function)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function and inline it in its callers, so that their loops vectorise."""
    return _compile(function, forceinline=True)


def nogil_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a long-running function that releases the GIL."""
    return _compile(function, nogil=True)
