"""OpenGL backend selection, and its effects on the rest of the process."""

import os

import gymnasium as gym
import pytest
from support import require_renderer, run_python

DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
HEADLESS_ENVIRON = {
    name: value for name, value in os.environ.items() if name not in DISPLAY_VARIABLES
}

# Fragments of the scripts that run in a subprocess.
RENDER_FLY = """
env = gym.make("FlyWalk-v0", render_mode="rgb_array")
env.reset(seed=0)
assert env.render().std() > 10
"""
RESET_SWIMMER = """
env = gym.make("WormCrossing-v0", physics="dm_control")
env.reset(seed=0)
"""
STEP_OPTIMIZER = """
import torch
weight = torch.zeros(1, requires_grad=True)
weight.sum().backward()
torch.optim.Adam([weight]).step()
assert weight < 0
"""
ASSERT_NO_SIDE_EFFECTS = """
assert dict(os.environ) == saved_environ, os.environ.items() - saved_environ.items()
assert "triton" not in sys.modules
"""
PREAMBLE = """
import os, sys
saved_environ = dict(os.environ)
import creaturegym, gymnasium as gym
"""


@pytest.mark.parametrize(
    "variables",
    [
        {"PYOPENGL_PLATFORM": "glx"},  # which rules out EGL and OSMesa, and leaves GLFW
        pytest.param({"MUJOCO_GL": "glfw"}, marks=pytest.mark.slow),
        pytest.param({"MUJOCO_GL": "vulkan"}, marks=pytest.mark.slow),
    ],
)
def test_missing_opengl_error_names_package(variables, tmp_path):
    code = "from creaturegym.envs import opengl\n"
    code += "opengl.prepare_mujoco_import('fly', 'mujoco')\n"
    code += "opengl.get_context_class()"
    result = run_python(code, env=HEADLESS_ENVIRON | variables, check=False, cwd=tmp_path)
    assert "MissingExtraError" in result.stderr.splitlines()[-1]
    assert "apt install libosmesa6" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "variables"),
    [
        (RENDER_FLY + ASSERT_NO_SIDE_EFFECTS + STEP_OPTIMIZER + RENDER_FLY, {}),
        (
            RESET_SWIMMER + RENDER_FLY + ASSERT_NO_SIDE_EFFECTS + STEP_OPTIMIZER + RENDER_FLY,
            {"MUJOCO_GL": "osmesa"},
        ),
        (STEP_OPTIMIZER + RENDER_FLY + STEP_OPTIMIZER, {}),
    ],
    ids=["frame first", "OSMesa", "torch first"],
)
def test_rendering_and_torch_coexist_without_triton_import(code, variables):
    require_renderer(gym.make("FlyWalk-v0"))
    assert (
        run_python(PREAMBLE + code + "print('alive')", env=HEADLESS_ENVIRON | variables).stdout
        == "alive\n"
    )
