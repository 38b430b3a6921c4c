"""Patches of, and workarounds for, the libraries that the envs work with.

Each names the library, the latest version that is known to need it, and when it can be removed.
`import creaturegym` loads this module, so it imports none of those libraries except Gymnasium.

Two workarounds for SuperSuit are branches of the `step` methods in `being0/glow.py`, and are marked
there.
"""

import io
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType

import gymnasium as gym
from gymnasium.vector import VectorEnv

from creaturegym.core.plugins import TASKS


def patch_deprecation_logger() -> None:
    """Stop Gymnasium from reporting an installed task as "out of date".

    Gymnasium 1.4 warns about every id that has a higher version, but `Being0World-v1` and `-v2` are
    different tasks. A warnings filter is not enough, since test runners and env checkers reset the
    filters. Remove this when an `EnvSpec` can opt out of the warning.
    """
    gym.logger.deprecation = _log_deprecation


def _log_deprecation(msg: str, *args: object) -> None:
    if not any(f"environment {env_id} is out of date" in msg for env_id in TASKS.list_names()):
        gym.logger.warn(msg, *args, category=DeprecationWarning, stacklevel=2)


def add_vector_env_base(cls: type) -> None:
    """Make `VectorEnv` a direct base of its indirect subclass `cls`.

    skrl 2.1 recognizes a Gymnasium env by its direct bases only. Remove this when skrl's `wrap_env`
    searches the whole MRO.
    """
    if VectorEnv not in cls.__bases__:
        cls.__bases__ += (VectorEnv,)


class FallbackDict[Value](dict[str, Value]):
    """A dict whose `[]` also finds the keys of `fallback`, which iteration and `in` omit.

    TorchRL 0.15 indexes an AEC env's dicts by agents that have left the episode, while
    PettingZoo's `api_test` requires that they list only the remaining agents. Remove this when
    TorchRL's `PettingZooWrapper` skips removed agents.
    """

    def __init__(self, items: Mapping[str, Value], fallback: Mapping[str, Value]) -> None:
        super().__init__(items)
        self._fallback = fallback

    def __missing__(self, key: str) -> Value:
        return self._fallback[key]


class _TritonLoader(ExtensionFileLoader):
    """Finds Triton's extension module, and loads it with `RTLD_DEEPBIND`."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "triton._C.libtriton":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            return super().create_module(spec)
        finally:
            sys.setdlopenflags(flags)


def install_triton_loader() -> None:
    """Make a later import of Triton bind to its bundled LLVM.

    Torch's optimizers import Triton 3.9, which crashes if it binds to the LLVM that Mesa has
    loaded. Remove this when Triton no longer resolves LLVM's symbols dynamically.
    """
    if sys.platform == "linux" and _TritonLoader not in sys.meta_path:
        sys.meta_path.insert(0, _TritonLoader)


@contextmanager
def suppress_import_notices() -> Iterator[None]:
    """Discard the warnings and the standard output of importing MuJoCo, dm_control or shimmy.

    Under MuJoCo 3.16 and dm_control 1.0, GLFW warns of a missing display even if it is not used.
    Without labmaze, shimmy 2.1 prints that it cannot register the unused locomotion envs. Remove
    this when those imports are silent on a headless machine.
    """
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        yield
