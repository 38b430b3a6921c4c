"""Commands replace no file of the user's without `--overwrite`, and a failed write leaves none."""

import json
import os
import re
from pathlib import Path

import gymnasium as gym
import minari
import pytest
from command_line import run_command
from support import ROOT, limit_file_size, read_directory

import creaturegym
from creaturegym import InputError
from creaturegym.benchmarks import demo
from creaturegym.benchmarks.leaderboard import runner as leaderboard_runner
from creaturegym.benchmarks.report import Report, open_figure
from creaturegym.benchmarks.studies import STUDIES, glow
from creaturegym.benchmarks.studies.runner import FIGURE_FILES, STUDY_FILE
from creaturegym.core.output_directory import MANIFEST_NAME

EPISODE_OPTIONS = "Being0World-v2 --agent still --env-set max_episode_steps=20"
REPRODUCE_COMMAND = "reproduce glow --quick --out study"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "path"), [("render", "a.gif"), ("record", "a.nc"), ("record", "a.csv")]
)
def test_existing_file_needs_overwrite(name, path):
    Path(path).write_text("mine")
    line = f"{name} {EPISODE_OPTIONS} --out {path}"
    assert "already exists" in run_command(line, fails=True).message
    assert read_directory(Path()) == {path: b"mine"}
    run_command(f"{line} --overwrite")
    assert Path(path).stat().st_size > 1000


class CallbackAgent:
    def __init__(self, callback):
        self.callback = callback

    def reset(self, seed=None):
        pass

    def act(self, observation):
        self.callback()
        return [0, 0]


@pytest.mark.parametrize(("name", "path"), [("render", "a.gif"), ("record", "a.nc")])
def test_file_created_during_episode_is_kept(name, path):
    env = gym.make("Being0World-v2", max_episode_steps=2)
    agent = CallbackAgent(lambda: Path(path).write_text("mine"))
    with pytest.raises(InputError, match="overwrite=True"):
        getattr(creaturegym, name)(env, agent, out=path)
    assert read_directory(Path()) == {path: b"mine"}


def test_unwritable_output_is_rejected_before_episode(world):
    Path("directory.nc").mkdir()
    Path("file").touch()
    for path in ("directory.nc", "file/a.nc"):
        with pytest.raises(InputError, match="directory"):
            creaturegym.record(world, CallbackAgent(pytest.fail), out=path, overwrite=True)


def test_minari_dataset_created_during_episode_is_kept():
    def record_competitor():
        run_command(f"record {EPISODE_OPTIONS} --episodes 2 --minari robot/a-v0")

    env = gym.make("Being0World-v2", max_episode_steps=1)
    with pytest.raises(InputError, match="already exists"):
        creaturegym.record(env, CallbackAgent(record_competitor), out="a.nc", minari="robot/a-v0")
    assert minari.load_dataset("robot/a-v0").total_episodes == 2
    assert not read_directory(Path())


def test_overwrite_replaces_only_minari_datasets():
    run_command(f"record {EPISODE_OPTIONS} --minari a-v0")
    run_command(f"record {EPISODE_OPTIONS} --minari a-v0 --episodes 2 --overwrite")
    assert minari.load_dataset("a-v0").total_episodes == 2
    root = Path(os.environ["MINARI_DATASETS_PATH"])
    assert [path.name for path in root.iterdir()] == ["a-v0"]
    (root / "b-v0").mkdir()
    line = f"record {EPISODE_OPTIONS} --minari b-v0 --overwrite"
    assert "not a Minari dataset" in run_command(line, fails=True).message


@pytest.mark.parametrize(
    ("line", "byte_count"),
    [
        ("record --out new/a.nc", 2000),
        ("record --out new/a.csv", 2000),
        ("record --minari robot/a-v0", 100),
        ("record --minari robot/a-v0 --out new/a.csv", 20_000),  # which fits the CSV
        ("render --out new/a.mp4", 2000),
    ],
)
def test_full_disk_gives_one_line_and_leaves_nothing(line, byte_count):
    run_command(f"eval {EPISODE_OPTIONS}")  # compiled code is cached before the limit
    with limit_file_size(byte_count):
        message = run_command(f"{line} {EPISODE_OPTIONS}", fails=True).message
    assert re.fullmatch(r"error: .*File too large.*", message)
    assert not list(Path().iterdir())
    assert not list(Path(os.environ["MINARI_DATASETS_PATH"]).glob("*"))


@pytest.fixture
def study_callbacks(monkeypatch):
    """Replace the glow study by one figure. Return the functions called before and after it."""
    callbacks = {"before": lambda: None, "after": lambda: None}

    def reproduce(out, quick, workers, agents):
        callbacks["before"]()
        with open_figure(out / "paths.png", 1 + len(agents), 1):
            pass
        callbacks["after"]()
        return Report(["# Report"], {})

    monkeypatch.setattr(glow, "reproduce", reproduce)
    Path("study").mkdir()
    return callbacks


def test_study_rejects_foreign_figure_before_running(study_callbacks):
    Path("study/paths.png").write_text("mine")
    study_callbacks["before"] = pytest.fail
    assert "paths.png already exists" in run_command(REPRODUCE_COMMAND, fails=True).message
    assert read_directory(Path("study")) == {"paths.png": b"mine"}


def test_study_keeps_figure_created_while_running(study_callbacks):
    study_callbacks["before"] = lambda: Path("study/paths.png").write_text("mine")
    assert "paths.png already exists" in run_command(REPRODUCE_COMMAND, fails=True).message
    assert Path("study/paths.png").read_text() == "mine"


@pytest.mark.parametrize("name", ["paths.png", "report.md"])
def test_study_replaces_tracked_output_unless_edited(study_callbacks, name):
    run_command(REPRODUCE_COMMAND)
    first_figure = Path("study/paths.png").read_bytes()
    run_command(f"{REPRODUCE_COMMAND} --agent another")
    assert Path("study/paths.png").read_bytes() != first_figure
    Path("study", name).write_text("edited")
    assert f"{name} already exists" in run_command(REPRODUCE_COMMAND, fails=True).message
    run_command(f"{REPRODUCE_COMMAND} --overwrite")
    assert Path("study", name).read_bytes() != b"edited"


def test_interrupted_study_resumes(study_callbacks):
    def interrupt():
        raise KeyboardInterrupt

    study_callbacks["after"] = interrupt
    run_command(REPRODUCE_COMMAND, fails=True)
    assert Path("study/paths.png").exists()
    study_callbacks["after"] = lambda: None
    run_command(REPRODUCE_COMMAND)


def test_study_without_manifest_is_updated(study_callbacks):
    results = STUDY_FILE.add_version({"study": "glow", "quick": True})
    Path("study/results.json").write_text(json.dumps(results))
    Path("study/paths.png").write_text("old figure")
    Path("study/report.md").write_text("old report")
    run_command(REPRODUCE_COMMAND)
    assert Path("study/report.md").read_text() == "# Report\n"


@pytest.mark.parametrize("study", STUDIES)
def test_figure_files_match_study_source(study):
    source = (ROOT / "benchmarks" / "studies" / f"{study}.py").read_text()
    names = set(re.findall(r'output_directory / "([\w-]+\.(?:png|mp4|gif))"', source))
    assert names == {name for name in FIGURE_FILES[study] if not name.endswith("-v0.mp4")}


def test_demo_replaces_only_tracked_output(monkeypatch):
    def stop_before_ranking(*args, **kwargs):
        raise SystemExit(0)

    monkeypatch.setattr(leaderboard_runner, "leaderboard", stop_before_ranking)
    monkeypatch.setattr(demo, "AGENTS", {"random": "floor"})
    monkeypatch.setattr(demo, "VIDEO_AGENTS", ["random"])
    monkeypatch.setattr(demo, "PLAYBACK_SPEED", 1000)
    Path("life.gif").write_text("mine")
    assert "life.gif already exists" in run_command("demo --out .", fails=True).message
    assert read_directory(Path()) == {"life.gif": b"mine"}
    run_command("demo --out . --overwrite")
    first_files = read_directory(Path())
    run_command("demo --out . --seed 1")
    for name in ("life.gif", "life.png", MANIFEST_NAME):
        assert Path(name).read_bytes() != first_files[name]
