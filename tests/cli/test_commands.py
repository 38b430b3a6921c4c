"""The commands `eval`, `list`, `train` and `render`, and the errors of all commands."""

import json
import os
import resource
from functools import partial

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from command_line import run_command
from PIL import Image
from support import read_directory, run_cli

import creaturegym

ENV_ID = "Being0World-v2"
PLUGIN_SOURCE = '''
from dataclasses import dataclass

class Spinner:
    """Spins."""
    def __init__(self, observation_space, action_space, rate=1.0):
        self.rate = rate
    def reset(self, seed=None):
        print("chatter")
    def act(self, observation):
        return [self.rate, 0]

@dataclass
class Idle:
    """Does nothing, in rounds."""
    rounds: int = 1
    def train(self, env_spec, agent, run, executor):
        for index, value in enumerate(executor.map(abs, range(-self.rounds, 0))):
            run.log({"round": index, "value": value})
        return agent
'''


def test_eval_matches_python_api():
    settings = "--env-set camera=true --agent-set units=32"
    output = run_command(
        f"eval {ENV_ID} --agent kalman --episodes 2 --seed 7 --json {settings}"
    ).output
    env = gym.make(ENV_ID, camera=True)
    expected = creaturegym.evaluate(env, creaturegym.make_agent("kalman", env, units=32), 2, 7)
    assert json.loads(output).items() >= expected.items()
    assert "oracle (privileged)" in run_command(f"eval {ENV_ID} --agent oracle --episodes 1").output


def test_eval_uses_kernel_cache_on_second_run():
    arguments = "eval", ENV_ID, "--agent", "kalman", "--episodes", 1
    run_cli(*arguments)
    result = run_cli(*arguments, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"})
    assert "data loaded" in result.stdout + result.stderr
    assert "data saved" not in result.stdout + result.stderr


def test_eval_imports_agent_from_working_directory(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_SOURCE)
    arguments = "eval", ENV_ID, "--agent", "mine:Spinner", "--agent-set", "rate=0", "--episodes", 2
    scores = json.loads(run_cli(*arguments, "--json", cwd=tmp_path).stdout)
    assert scores["returns"] == creaturegym.evaluate(ENV_ID, "still", 2)["returns"]


def test_third_party_plugins_are_listed_and_used(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN_SOURCE)
    dist_info = tmp_path / "mine-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(
        "[creaturegym.agents]\nspinner = mine:Spinner\nbroken = absent:Agent\n"
        "[creaturegym.trainers]\nidle = mine:Idle\n"
    )
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}, "cwd": tmp_path}
    listing = " ".join(run_cli("list", **options).stdout.split())
    for text in (
        ENV_ID,
        "kalman",
        "(privileged)",
        "Spins.",
        "rounds=1",
        "No module named 'absent'",
    ):
        assert text in listing
    arguments = "train", ENV_ID, "--agent", "kalman", "--trainer", "idle", "--set", "rounds=2"
    run_cli(*arguments, "--out", "run", **options)
    assert (tmp_path / "run" / "metrics.csv").read_text().split() == ["round,value", "0,2", "1,1"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("eval Being0Wrld-v2 --agent kalman", "did you mean 'Being0World-v2'"),
        ("eval creaturegym:Being0World-v9 --agent kalman", "Being0World"),
        (f"eval {ENV_ID} --agent kalmn", "did you mean 'kalman'"),
        (f"eval {ENV_ID} --agent kalman --env-set camra=1", "did you mean 'camera'"),
        (f"eval {ENV_ID} --agent kalman --env-set meter_noise=0,03", "meter_noise='0,03'"),
        (f"eval {ENV_ID} --agent kalman --env-set camera", "expected KEY=VALUE"),
        (f"eval {ENV_ID} --agent kalman --env-set max_episode_steps=-1", "max_episode_steps=-1"),
        (f"eval {ENV_ID} --agent kalman --agent-set lerning=0", "did you mean 'learning'"),
        (f"eval {ENV_ID} --agent kalman --episodes 0", "episodes must be"),
        (f"eval {ENV_ID} --agent kalman --seed -1", "seed must be"),
        ("eval CartPole-v1 --agent random", "needs a bounded Box"),
        (f"train {ENV_ID} --agent kalman --trainer lifetme --out r", "did you mean 'lifetime'"),
        (f"train {ENV_ID} --agent kalman --set live=3 --out r", "did you mean 'lives'"),
        (f"train {ENV_ID} --agent kalman --set lives=1e12 --out r", "lives=1000000000000.0"),
        (f"train {ENV_ID} --agent kalman --workers 0 --out r", "workers must be"),
        (f"train {ENV_ID} --agent random --out r", "no default trainer"),
        (f"train {ENV_ID} --agent random --trainer lifetime --out r", "learners"),
        (f"train {ENV_ID} --agent kalman --workers 2 --cluster x --out r", "not both"),
        ("leaderboard --env FlyWlak-v0 --out r", "did you mean 'FlyWalk-v0'"),
        ("leaderboard --agent triopd --out r", "did you mean 'tripod'"),
        ("speed --env FlyWlak-v0", "did you mean 'FlyWalk-v0'"),
        (f"train {ENV_ID} --agent kalman --out ~nouser/x", "no home directory for ~nouser"),
        (f"render {ENV_ID} --agent still --out ~nouser/x.gif", "no home directory for ~nouser"),
        ("reproduce glow --out ~nouser/x", "no home directory for ~nouser"),
        ("leaderboard --out ~nouser/x", "no home directory for ~nouser"),
        ("leaderboard --agent ~nouser/x --out r", "no home directory for ~nouser"),
        ("leaderboard --remove nobody --out r", "unknown row 'nobody'"),
        (f"sweep {ENV_ID} --agent cfc --seeds 2 --out ~nouser/x", "no home directory for ~nouser"),
        (f"sweep {ENV_ID} --agent cfc --seeds 0 --out r", "seeds must be"),
        (f"sweep {ENV_ID} --agent cfc --seeds 99999 --out r", "may have 10000 runs"),
        (f"sweep {ENV_ID} --agent cfc --seeds 2 --grid sigm=1,2 --out r", "did you mean 'sigma'"),
        (f"sweep {ENV_ID} --agent cfc --seeds 2 --grid sigma=1,-2 --out r", "sigma=-2"),
        (f"sweep {ENV_ID} --agent cfc --seeds 2 --grid sigma=1,1 --out r", "twice"),
        (f"sweep {ENV_ID} --agent cfc --seeds 2 --grid sigma= --out r", "list of values"),
        (
            f"sweep {ENV_ID} --agent cfc --seeds 2 --grid env.camra=1 --out r",
            "did you mean 'camera'",
        ),
        ("compare nothing", "no sweep and no run"),
        ("compare ~nouser/x", "no home directory for ~nouser"),
        ("demo --out ~nouser/x", "no home directory for ~nouser"),
        ("board project --out ~nouser/x", "no home directory for ~nouser"),
        ("board header --agent kalman --out ~nouser/x.h", "no home directory for ~nouser"),
        ("board records --port none --out ~nouser/x.csv", "no home directory for ~nouser"),
        ("board virtual --storage ~nouser/x", "no home directory for ~nouser"),
        ("reproduce gait --out r", "did you mean 'gaits'"),
        (f"render {ENV_ID} --agent still --out clip.avi", "must end in .mp4 or .gif"),
        (f"render {ENV_ID} --agent still --out clip.gif --speed 0", "speed must be"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(line, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    message = run_command(line, fails=True).message
    assert expected in message
    assert "\n" not in message
    assert not list(tmp_path.iterdir())


def test_render_mp4_has_requested_speed(tmp_path):
    path = tmp_path / "-a b.mp4"
    run_command(
        f"render {ENV_ID} --agent oracle --speed 2 --out '{path}' --env-set max_episode_steps=40"
    )
    metadata, *frames = imageio_ffmpeg.read_frames(path)
    assert (metadata["fps"], len(frames)) == (20, 41)
    assert frames[0] != frames[-1]


@pytest.mark.parametrize("name", ["clip.mp4", "clip.gif"])
def test_render_on_full_disk_preserves_existing_file(tmp_path, name):
    (tmp_path / name).write_text("the last video")
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2000, 2000))
    arguments = (
        "render",
        ENV_ID,
        "--agent",
        "still",
        "--env-set",
        "max_episode_steps=40",
        "--out",
        name,
    )
    result = run_cli(
        *arguments, "--overwrite", cwd=tmp_path, check=False, preexec_fn=limit_file_size
    )
    assert f"error: cannot write {name}" in result.stderr
    assert read_directory(tmp_path) == {name: b"the last video"}


def test_render_gif_matches_env_frames(tmp_path):
    path = tmp_path / "new" / "clip.gif"
    run_command(f"render {ENV_ID} --agent kalman --out '{path}' --env-set max_episode_steps=100")
    env = gym.make(ENV_ID, render_mode="rgb_array")
    env.reset(seed=0)
    with Image.open(path) as gif:
        assert (gif.n_frames, gif.info["duration"]) == (11, 40)
        assert abs(np.asarray(gif.convert("RGB"), int) - env.render()).mean() < 3
