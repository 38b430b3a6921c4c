"""The manual's example env, as an installed package and as the 0.1.0 manual printed it."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from support import ROOT, require_uv, run_cli, run_process, run_python

pytestmark = pytest.mark.slow


def test_installed_task_is_listed_and_ranked(tmp_path):
    pip_options = "--python", sys.executable, "--no-deps", "--target", tmp_path / "site"
    run_process(require_uv(), "pip", "install", *pip_options, ROOT / "docs" / "example")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    listing = " ".join(run_cli("list", **options).stdout.split())
    assert "Bacterium-v0 A bacterium must swim" in listing
    assert "speed=0.02 The farthest that it swims" in listing

    (tmp_path / "mine.py").write_text("""
class Homing:
    def __init__(self, observation_space, action_space): pass
    def reset(self, seed=None): pass
    def act(self, observation): return -50 * observation
""")
    command = "leaderboard --quick --env Bacterium-v0 --agent mine:Homing --out board"
    run_cli(*command.split(), **options)
    rows = json.loads((tmp_path / "board" / "results.json").read_text())["rows"]
    scores = {row["agent"]: row["iqm"] for row in rows}
    assert scores["mine:Homing"] == pytest.approx(0, abs=1e-6)  # it ends on the food
    assert 0.3 < scores["still"] < 2**0.5
    page = (tmp_path / "board" / "leaderboard.md").read_text()
    table = page[page.index("final distance (mm)") :]
    assert table.index("Homing") < table.index("still")


def test_released_manual_example_satisfies_contract(tmp_path):
    page = Path(__file__).with_name("new-creature-0.1.0.md").read_text(encoding="utf-8")
    (tmp_path / "bacterium.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    code = "import creaturegym as c; print(c.check_task('bacterium:Bacterium-v0', quick=True))"
    assert "'vector_equals_sync': 'passed'" in run_python(code, cwd=tmp_path).stdout
