"""The command costs and the table of `creaturegym speed --wide`."""

import sys

import pytest

from creaturegym.benchmarks.speed import survey
from creaturegym.cli.output import format_speed_results
from creaturegym.core.provenance import get_provenance


def test_measure_command_includes_worker_memory(tmp_path):
    worker_code = "import time; data = b'x' * 300_000_000; time.sleep(0.5)"
    parent_code = f"import subprocess; subprocess.run([{sys.executable!r}, '-c', {worker_code!r}])"
    assert 300 < survey.measure_command(["-c", parent_code], tmp_path)["megabytes"] < 400


def test_measure_command_is_empty_on_failure(tmp_path):
    assert survey.measure_command(["-c", "raise SystemExit(1)"], tmp_path) == {}


def test_command_is_measured_again_after_compiling(tmp_path, monkeypatch):
    module_cache = tmp_path / "kernels" / "module"
    module_cache.mkdir(parents=True)
    directory = tmp_path / "work"
    directory.mkdir()
    run_log = directory / "runs"
    run_log.touch()
    monkeypatch.setattr(survey, "KERNEL_CACHE_DIRECTORY", module_cache.parent)
    # `mkdir` fails unless the first run's output has been deleted.
    code = (
        f"import os; os.mkdir('out'); open('runs', 'a').write('x'); open('{module_cache}/a', 'a')"
    )
    for expected in ("xx", "xxx"):
        assert survey._measure_with_warm_cache(["-c", code], directory)
        assert run_log.read_text() == expected
        (directory / "out").rmdir()


@pytest.mark.long
def test_survey_measures_every_interface_and_command():
    results = survey.run_survey(["Being0Glow-v0"], seconds=0.001)
    measurements = results["Being0Glow-v0"]
    assert measurements["make_vec, 10240"]["per_second"] > 0
    command_names = (
        "eval",
        "eval, 10×",
        "train",
        "train, 10×",
        "render",
        "leaderboard --quick",
        "sweep, 2 seeds",
        "compare",
        "record",
        "record, 10×",
    )
    for name in command_names:
        assert measurements[name]["megabytes"] > measurements["import creaturegym"]["megabytes"]
    table = format_speed_results(get_provenance() | {"comparisons": [], "envs": results})
    assert "SB3VecEnv, 1024" in table
