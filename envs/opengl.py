"""Selects an OpenGL backend for MuJoCo, with or without a display."""

import importlib
import os
import subprocess
import sys
from functools import cache
from types import ModuleType
from typing import Any

from creaturegym.core.errors import MissingExtraError, require_extra
from creaturegym.envs.compat import install_triton_loader, suppress_import_notices

# With no display, GLFW only warns. `MjrContext` is the first call that fails.
_PROBE_SCRIPT = """
import mujoco
context = mujoco.GLContext(1, 1)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100)
"""


def _import_with_opengl(module: str) -> ModuleType:
    """Import a module that loads OpenGL, and revert its changes to `os.environ`."""
    install_triton_loader()
    saved_environ = dict(os.environ)
    try:
        with suppress_import_notices():
            return importlib.import_module(module)
    finally:
        for name in os.environ.keys() - saved_environ.keys():
            del os.environ[name]
        os.environ.update(saved_environ.items() - os.environ.items())


def _is_backend_usable(backend: str) -> bool:
    """Test `backend` in a subprocess, since PyOpenGL keeps its first backend even if that fails."""
    command = [sys.executable, "-P", "-c", _PROBE_SCRIPT]
    probe = subprocess.run(command, env=os.environ | {"MUJOCO_GL": backend}, capture_output=True)
    return probe.returncode == 0


def _make_missing_opengl_error() -> MissingExtraError:
    backend = os.environ.get("MUJOCO_GL")
    problem = f"MUJOCO_GL={backend} does not work" if backend else "no backend was found"
    return MissingExtraError(
        f"rendering needs OpenGL, and {problem}: install EGL or OSMesa "
        "(on Debian or Ubuntu, `apt install libosmesa6`)"
    )


def prepare_mujoco_import(extra: str, module: str, loads_opengl: bool = False) -> None:
    """Check dependencies before importing MuJoCo, which loads OpenGL if `MUJOCO_GL` is set.

    Args:
        extra: The extra of creaturegym that installs `module`.
        module: The package that is about to be imported.
        loads_opengl: Whether it is dm_control, through shimmy, which always loads OpenGL.
    """
    require_extra(extra, module)
    if loads_opengl or os.environ.get("MUJOCO_GL"):
        try:
            _import_with_opengl("shimmy.dm_control_compatibility" if loads_opengl else "mujoco")
        except ModuleNotFoundError:
            raise
        except (ImportError, AttributeError, RuntimeError) as error:  # varies by backend
            raise _make_missing_opengl_error() from error


@cache
def get_context_class() -> Any:
    """Select the OpenGL backend.

    Returns:
        MuJoCo's own `GLContext` if `MUJOCO_GL` is set or this is not Linux, else that of the first
        backend that works.
    """
    requested_backend = os.environ.get("MUJOCO_GL", "")
    if requested_backend or sys.platform != "linux":
        modules = {requested_backend: "mujoco"}
    else:
        modules = {backend: f"mujoco.{backend}" for backend in ("egl", "osmesa", "glfw")}
    for backend, module in modules.items():
        if _is_backend_usable(backend):
            return _import_with_opengl(module).GLContext
    raise _make_missing_opengl_error()
