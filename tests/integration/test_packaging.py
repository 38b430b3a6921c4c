"""The package as users install it, away from the checkout."""

import importlib.metadata
import json
import os
import re
import shlex
import sys

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from PIL import Image
from support import (
    ROOT,
    SINGLE_CREATURE_ENV_IDS,
    require_program,
    require_uv,
    run_process,
    run_python,
)

from creaturegym.core.errors import MissingExtraError, require_extra


def install_copy(requirement, directory):
    """Options for running in `directory` with that copy of the package, not the checkout's."""
    site = directory / "site"
    run_process(
        require_uv(),
        "pip",
        "install",
        "--python",
        sys.executable,
        "--no-deps",
        "--target",
        site,
        requirement,
    )
    private = {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(directory / "cache")}
    options = {"cwd": directory, "env": os.environ | private}
    where = run_python("import creaturegym.hardware as part; print(part.__file__)", **options)
    assert where.stdout.startswith(str(site))
    return options


@pytest.mark.slow
def test_demo_runs_from_sdist_wheel(tmp_path):
    run_process(require_uv(), "build", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
    options = install_copy(*tmp_path.glob("*.whl"), tmp_path)
    (tmp_path / "site" / "torch.py").write_text("raise ImportError('the demo needs no torch')")
    # As if the fly's extra were missing, since its quick board takes minutes.
    (no_fly := tmp_path / "site" / "sitecustomize.py").write_text(
        "import sys; sys.modules['flygym'] = None"
    )
    table = run_process(sys.executable, "-m", "creaturegym", "demo", **options).stdout
    no_fly.unlink()
    fly = "--env", "FlyJoystick-v0", "--agent", "best", "--only", "--workers", 1
    words = "leaderboard", *fly, "--quick", "--out", "demo/leaderboard"
    run_process(sys.executable, "-m", "creaturegym", *words, **options)
    kalman = next(line for line in table.splitlines() if line.startswith("kalman")).split()
    assert float(kalman[2]) > 0.7
    assert float(kalman[3]) < 0.35
    with Image.open(tmp_path / "demo" / "life.gif") as animation:
        assert animation.n_frames > 100
    assert (tmp_path / "demo" / "life.png").stat().st_size > 10_000
    board = tmp_path / "demo" / "leaderboard"
    rows = json.loads((board / "results.json").read_text())["rows"]
    tasks = {item for item in SINGLE_CREATURE_ENV_IDS if "Fly" not in item} | {
        "Being0Glow-v0",
        "FlyJoystick-v0",
    }
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["task"] for row in rows if row["agent"] == "best"} == tasks
    assert len(list((board / "clips").iterdir())) == len(tasks)


@pytest.mark.slow
def test_wheel_contains_firmware_project(tmp_path):
    run_process(
        require_uv(), "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT
    )
    options = install_copy(*tmp_path.glob("*.whl"), tmp_path)
    run_process(sys.executable, "-m", "creaturegym", "board", "project", "--out", "idf", **options)

    def read_tree(top):
        return {
            path.relative_to(top): path.read_bytes() for path in top.rglob("*") if path.is_file()
        }

    assert read_tree(tmp_path / "idf") == read_tree(ROOT / "hardware" / "firmware")


@pytest.mark.slow
def test_git_url_install_runs_shipped_agent(tmp_path):
    require_program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    options = install_copy(f"creaturegym @ git+{ROOT.as_uri()}", tmp_path)
    command = "eval", "Being0World-v2", "--agent", "best", "--episodes", 1
    assert (
        "final_charge"
        in run_process(sys.executable, "-m", "creaturegym", *command, **options).stdout
    )


def get_requirements(distribution, extra=""):
    """Return the requirements that `distribution[extra]` has on this platform, by name."""
    requirements = map(Requirement, importlib.metadata.requires(distribution) or [])
    return {
        canonicalize_name(requirement.name): requirement
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate({"extra": extra})
    }


def test_required_python_is_the_one_in_the_version_file():
    specifier = SpecifierSet(importlib.metadata.metadata("creaturegym")["Requires-Python"])
    allowed = list(specifier.filter(f"3.{minor}" for minor in range(10, 20)))
    assert allowed == (ROOT / ".python-version").read_text().split()


def test_extras_are_not_empty():
    for extra in importlib.metadata.metadata("creaturegym").get_all("Provides-Extra"):
        assert (
            get_requirements("creaturegym", extra).keys() > get_requirements("creaturegym").keys()
        )
    with pytest.raises(MissingExtraError, match=r"\[dm-control\] extra, by the commands in docs/"):
        require_extra("dm-control", "absent_module")


def test_documented_pip_commands_cover_dm_control_except_labmaze():
    manual = (ROOT / "docs" / "installing.md").read_text(encoding="utf-8")
    dependencies, pinned = re.findall(r"^pip install (?:--no-deps )?(.*)", manual, re.MULTILINE)
    assert Requirement(pinned).specifier.contains(importlib.metadata.version("dm_control"))
    names = {Requirement(word).name for word in shlex.split(dependencies)} | {"creaturegym"}
    provided = names.union(*map(get_requirements, names), get_requirements("matplotlib"))
    assert get_requirements("dm_control").keys() - provided == {"labmaze"}
