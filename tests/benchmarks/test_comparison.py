"""`compare` on many recipes, and the files that it may replace."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from creaturegym.benchmarks import comparison
from creaturegym.benchmarks.statistics import compute_win_probability
from creaturegym.core.errors import InputError

STORED = Path(__file__).parents[1] / "stored" / "v2"


def compare_in_process(directories, out, **options):
    with ThreadPoolExecutor(1) as executor:
        return comparison.compare(directories, out, episodes=1, workers=executor, **options)


@pytest.fixture
def empty_figure(monkeypatch):
    """Skip the slow plot, but write an image of the same width."""

    def draw_empty_figure(recipes, result, path):
        with comparison.open_figure(path, 9, 1):
            pass

    monkeypatch.setattr(comparison, "_plot_comparison", draw_empty_figure)


def test_compare_output_is_bounded_for_many_recipes(tmp_path, monkeypatch):
    def list_recipes(_):
        run = comparison._load_run(str(STORED / "sweep" / "constant,sigma=0.1" / "seed-0"))
        return {f"{tmp_path}/sigma={index}": [run] * (1 + index % 3) for index in range(60)}

    rng = np.random.default_rng(0)
    monkeypatch.setattr(comparison, "_load_recipes", list_recipes)
    monkeypatch.setattr(comparison, "score_spec", lambda *_: [float(rng.integers(9))])
    monkeypatch.setattr(comparison, "compute_estimate", lambda scores, _: [scores.mean()] * 3)
    monkeypatch.setattr(comparison, "MAX_OPPONENTS", 5)
    result = compare_in_process([tmp_path], tmp_path)

    entries = result["recipes"]
    scores = {entry["name"]: np.array(entry["scores"]) for entry in entries}
    names = list(scores)
    for index, entry in enumerate(entries):
        opponents = {*names[:5], *names[index + 1 : index + 2]} - {entry["name"]}
        expected = {
            name: compute_win_probability(scores[entry["name"]], scores[name], False)
            for name in opponents
        }
        assert entry["beats"] == pytest.approx(expected)
    _, table, *_ = result.build_table().to_text().split("\n\n")
    assert max(map(len, table.splitlines())) < 100
    with Image.open(tmp_path / "curves.png") as image:
        assert image.height < 1700


@pytest.mark.parametrize("name", comparison.OUTPUT_NAMES)
@pytest.mark.parametrize("has_earlier_output", [False, True])
def test_compare_requires_overwrite_for_foreign_file(
    tmp_path, empty_figure, name, has_earlier_output
):
    if has_earlier_output:
        compare_in_process([STORED / "sweep"], tmp_path)
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"{name} already exists"):
        compare_in_process([STORED / "sweep"], tmp_path)
    assert (tmp_path / name).read_text() == "{}"
    compare_in_process([STORED / "sweep"], tmp_path, overwrite=True)
    assert (tmp_path / name).read_bytes() != b"{}"


def test_compare_replaces_earlier_output(tmp_path, empty_figure):
    shutil.copy(STORED / "comparison" / "comparison.json", tmp_path)
    comparison._plot_comparison({}, {}, tmp_path / "curves.png")
    for directory, recipe_count in (("sweep", 2), ("sweep/constant,sigma=0.1", 1)):
        compare_in_process([STORED / directory], tmp_path)
        content = json.loads((tmp_path / "comparison.json").read_text())
        assert len(content["recipes"]) == recipe_count
