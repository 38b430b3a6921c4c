"""The contract's checks that need a new process. Each starts in an empty working directory."""

import multiprocessing
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from creaturegym.benchmarks.contract.context import (
    CheckContext,
    NotApplicableError,
    Rule,
    collect_results,
    is_equal,
    require,
)
from creaturegym.core.errors import MissingExtraError
from creaturegym.envs.base import CreatureEnv

MAX_WINDOW_PIXEL_ERROR = 3  # mean absolute error, out of 255


def check_headless(context: CheckContext) -> None:
    """Check that the env steps with no display, emits no warning, writes no file and sets no
    environment variable.
    """
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        os.environ.pop(name, None)
    initial_environ = dict(os.environ)
    with warnings.catch_warnings(action="error"):
        env = context.make_env()
        if "rgb_array" in env.metadata.get("render_modes", ()):  # trainers often request it
            env = context.make_rendering_env()
        collect_results(env, 0, context.sample_actions(env, 2))
    changed_variables = sorted({name for name, _ in initial_environ.items() ^ os.environ.items()})
    require(not changed_variables, f"it changed {changed_variables}")
    file_names = [path.name for path in Path().iterdir()]
    require(not file_names, f"it wrote {file_names}")


def check_workers(context: CheckContext) -> None:
    """Check that a worker that is started by spawn or forkserver builds the same env."""
    expected, _ = context.make_env().reset(seed=0)
    for method in sorted({"forkserver", "spawn"} & set(multiprocessing.get_all_start_methods())):
        vector_env = context.make_vector_env(1, "async", {"context": method})
        observations, _ = vector_env.reset(seed=0)
        require(is_equal(observations[0], expected), f"it started differently under {method}")


def check_window(context: CheckContext) -> None:
    """Check that in the render mode "human" a window shows each step, and `close` closes it."""
    from matplotlib import pyplot
    from PIL import Image

    if not isinstance(context.make_env().unwrapped, CreatureEnv):
        raise NotApplicableError
    if not pyplot.figure().canvas.required_interactive_framework:
        raise MissingExtraError("there is no display, or no toolkit for windows")
    pyplot.close()
    env: Any = context.make_rendering_env("human")
    collect_results(env, 0, context.sample_actions(env, 1))
    require(pyplot.get_fignums(), "no window opened")
    canvas: Any = pyplot.gcf().canvas
    frame = env.unwrapped.draw()
    height, width = frame.shape[:2]
    screenshot = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    pixel_error = np.abs(np.asarray(screenshot.resize((width, height)), int) - frame).mean()
    require(pixel_error < MAX_WINDOW_PIXEL_ERROR, "the window does not show the last frame")
    env.close()
    require(not pyplot.get_fignums(), "the window stayed open")


RULES = [
    Rule("headless", check_headless, is_slow=True, needs_subprocess=True),
    Rule("workers", check_workers, is_slow=True, needs_subprocess=True),
    Rule("window", check_window, is_slow=True, needs_subprocess=True),
]
