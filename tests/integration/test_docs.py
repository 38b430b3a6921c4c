"""Runs the examples of the README and the manual, each page in a directory of its own.

Long jobs are cut short, unless DOCS_IN_FULL is set.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import gymnasium as gym
import numpy as np
import pytest
import typer
from markdown_it import MarkdownIt
from PIL import Image, ImageSequence
from support import (
    CLI_PATH,
    ROOT,
    require_program,
    require_renderer,
    require_uv,
    run_cli,
    run_process,
    run_python,
)

from creaturegym.cli.commands import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A page as it was released, whose examples must go on working.
RELEASED = ROOT / "tests" / "benchmarks" / "contract" / "new-creature-0.1.0.md"
# What another test runs, or what needs a board.
NOT_RUN = ("make ", "source ", "idf.py", "creaturegym board flash")
SHORT = "--env-set max_episode_steps=8"
TINY_FLY = (
    f"{SHORT} --set rounds=1 --set generations=1 --set fits=1 --set fit_steps=50"
    " --set population=4 --set validation_starts=1"
)
SHORTENING_OPTIONS = {
    "train FlyWalk": TINY_FLY,
    "train FlyChemotaxis": TINY_FLY,
    "train FlyJoystick": "--set steps=4096",
    "train Worm": "--set steps=8000",
    "sweep ": f"{SHORT} --seeds 2 --set generations=2",
    "eval Fly": SHORT,
    "render ": SHORT,
    "leaderboard ": "--quick --only",
}


def parse_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def list_examples(page):
    return [token for token in parse_tokens(page) if token.info in ("python", "sh")]


# The examples of these pages need a SLURM system, or change the virtual environment.
NOT_RUNNABLE = "clusters.md", "installing.md"
RUNNABLE = [page for page in PAGES if list_examples(page) and page.name not in NOT_RUNNABLE]


def save_modules(page, directory):
    """An example that starts with a file's name is a file for later ones to use."""
    for example in list_examples(page):
        if name := re.match(r"# (\w+\.py)\n", example.content):
            (directory / name[1]).write_text(example.content)


def shorten_command(line):
    extras = [
        words for start, words in SHORTENING_OPTIONS.items() if f"creaturegym {start}" in line
    ]
    if os.environ.get("DOCS_IN_FULL"):
        extras = []
    # A repeated option or key is an error, so drop those that the extras give again.
    for option in re.findall(r"(--\S+ (?:\w+=)?)\d", " ".join(extras)):
        line = re.sub(rf" {option}\S+", "", line)
    return shlex.split(line, comments=True)[1:] + " ".join(extras).split()


def start_virtual_board(stack):
    require_program("cc")
    board = subprocess.Popen([CLI_PATH, "board", "virtual"], stdout=subprocess.PIPE, text=True)
    stack.enter_context(board)
    stack.callback(board.kill)
    return board.stdout.readline().strip()


def install(package, directory, monkeypatch):
    target = "--python", sys.executable, "--target", directory, "--no-deps"
    run_process(require_uv(), "pip", "install", *target, ROOT / package)
    monkeypatch.setenv("PYTHONPATH", str(directory))


@pytest.mark.slow
@pytest.mark.parametrize("page", [*RUNNABLE, RELEASED], ids=lambda page: page.name)
def test_page_examples_run(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    ran = 0
    if "render Fly" in text:
        require_renderer(gym.make("FlyWalk-v0"))
    for source in (ROOT / "docs" / "agents.md", page):
        save_modules(source, tmp_path)
    with ExitStack() as stack:
        names = set(re.findall(r"/dev/\w+(?:/N)?", "".join(e.content for e in list_examples(page))))
        ports = {name: start_virtual_board(stack) for name in names}
        for example in list_examples(page):
            code = example.content
            for name, port in ports.items():
                code = code.replace(name, port)
            for piece in [code] if example.info == "python" else code.splitlines(keepends=True):
                if any(words in piece for words in NOT_RUN) or "board virtual &" in piece:
                    continue
                if example.info == "python":
                    run_python(piece, cwd=tmp_path, timeout=None)
                elif piece.startswith("pip install ./"):
                    install(piece.split()[-1], tmp_path / "installed", monkeypatch)
                else:
                    assert piece.startswith("creaturegym ")
                    run_cli(
                        *shorten_command(piece.partition(" && ")[0]), cwd=tmp_path, timeout=None
                    )
                ran += 1
    assert ran


def test_documented_commands_parse():
    """The quick form of the test above: options and arguments are parsed, and nothing is run."""
    blocks = [each.content for page in PAGES for each in list_examples(page) if each.info == "sh"]
    lines = re.findall(r"^creaturegym ([^&\n]*)", "".join(blocks), re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        command = typer.main.get_command(app)
        words = shlex.split(line, comments=True)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        assert not hasattr(command, "commands"), line
        command.make_context(line, words)


def test_new_creature_page_matches_example_package():
    shown = list_examples(ROOT / "docs" / "new-creature.md")[0].content
    assert shown == (ROOT / "docs" / "example" / "bacterium.py").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_images_resolve(page):
    inline = [child for token in parse_tokens(page) for child in token.children or ()]
    for target in filter(None, (each.attrGet("href") or each.attrGet("src") for each in inline)):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in slugs, target


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    listed = re.findall(r"^\| \[.*\]\(docs/([\w-]+\.md)\)", readme, re.MULTILINE)
    assert {page.name for page in PAGES[1:]} <= set(listed)


def assert_loops_with_three_moving_panels(path):
    with Image.open(path) as animation:
        assert animation.info["loop"] == 0
        frames = np.array([each.convert("L") for each in ImageSequence.Iterator(animation)])
    changes = frames[0] != frames[-1]
    assert all(third.any() for third in np.array_split(changes, 3, axis=1))


def test_readme_animation_is_small_and_moves():
    path = ROOT / "docs" / "images" / "creatures.gif"
    assert path.stat().st_size < 1.5 * 2**20
    assert_loops_with_three_moving_panels(path)


@pytest.mark.slow
def test_animation_script_runs(tmp_path):
    require_renderer(gym.make("FlyJoystick-v0"))
    script = ROOT / "docs" / "images" / "creatures.py"
    run_process(sys.executable, script, tmp_path / "short.gif", "--length", 3)
    assert_loops_with_three_moving_panels(tmp_path / "short.gif")
