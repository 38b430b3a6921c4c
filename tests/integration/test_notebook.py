"""Videos, tables and progress bars, as a notebook's kernel shows them."""

import re

import gymnasium as gym
import imageio_ffmpeg
import nbformat
import pytest
from nbclient import execute
from support import ROOT

from creaturegym import evaluate, render, train
from creaturegym.core.errors import InputError

SLOW_AGENT = """
import time
class Slow:
    def reset(self, seed=None): time.sleep(0.3)
    def act(self, observation): return [0, 0]
creaturegym.evaluate(gym.make("Being0World-v2", max_episode_steps=2), Slow(), 4);
"""


@pytest.mark.slow
def test_tutorial_runs_and_shows_its_outputs(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tutorial.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(SLOW_AGENT))
    cells = execute(notebook, cwd=tmp_path, timeout=600).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    pages = "".join(item.get("text/html", "") for item in shown)
    assert "<td>distance_m" in pages
    assert "<video" in pages
    assert sum("image/png" in item for item in shown) == 2
    assert "application/vnd.jupyter.widget-view+json" in cells[-1].outputs[0].data
    printed = "".join(output.get("text", "") for output in outputs)
    metres = {name: float(value) for name, value in re.findall(r"(.+?) +(\S+) m\n", printed)}
    assert metres["both modulators"] < 0.8 * metres["none"]


def test_render_needs_no_render_mode_and_replaces_no_file(tmp_path):
    env = gym.make("WormCrossing-v0", max_episode_steps=10)
    video = render(env, "best", tmp_path / "worm.mp4", speed=0.5)
    assert imageio_ffmpeg.count_frames_and_secs(video.path)[0] == 11
    assert render(env, "best", speed=0.5).content == video.content
    with pytest.raises(InputError, match="already exists"):
        render(env, "still", video.path)
    assert video.path.read_bytes() == video.content
    assert render(env, "still", video.path, overwrite=True).content != video.content
    with pytest.raises(InputError, match='render_mode="rgb_array"'):
        render(gym.make("Pendulum-v1"), "still")


def test_result_html_escapes_user_text(tmp_path):
    env = gym.make("Being0World-v2", max_episode_steps=5)
    scores = evaluate(env, "still", 2)
    scores["env"] = "<script>"
    assert "&lt;script&gt;" in scores._repr_html_()
    assert f"{scores['metrics']['final_charge']:.3f}</td>" in scores._repr_html_()
    trained = train(env, "kalman", tmp_path, settings={"lives": 1}, workers=1)
    assert "<td>mean final_charge" in trained._repr_html_()
