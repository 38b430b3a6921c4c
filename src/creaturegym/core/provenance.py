"""The software versions and the processor that produced a result."""

import platform
from functools import cache
from importlib.metadata import distributions
from typing import Any

_LIBRARIES = (
    "creaturegym",
    "gymnasium",
    "numpy",
    "numba",
    "cma",
    "mujoco",
    "flygym",
    "torch",
    "ncps",
    "envpool",
)


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that affect results."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in distributions(name=name):
            versions[name] = distribution.version
    return versions


def get_processor_name() -> str:
    """Return the architecture and LLVM's name for the CPU, such as "x86_64 znver3"."""
    from llvmlite.binding import get_host_cpu_name

    return f"{platform.machine()} {get_host_cpu_name()}"


def get_provenance() -> dict[str, Any]:
    """Return the provenance fields that every stored result has."""
    return {"versions": get_versions(), "processor": get_processor_name()}
