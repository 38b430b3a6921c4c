"""A study replaces only its own output."""

import json

import pytest
from support import read_directory

from creaturegym.benchmarks.studies.runner import STUDY_FILE, run_study
from creaturegym.core.errors import InputError
from creaturegym.core.files import lock_directory


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "results.json",
            STUDY_FILE.add_version({"study": "nmap", "quick": True}),
            "quick nmap study",
        ),
        (
            "results.json",
            STUDY_FILE.add_version({"study": "glow", "quick": False}),
            "full glow study",
        ),
        ("results.json", {"format": "creaturegym leaderboard"}, "not a creaturegym study"),
        ("report.md", "my notes", "not a study's"),
    ],
)
def test_study_does_not_overwrite_other_results(tmp_path, name, content, message):
    (tmp_path / name).write_text(json.dumps(content))
    expected = read_directory(tmp_path)
    with pytest.raises(InputError, match=message):
        run_study("glow", tmp_path, True, 1, [])
    assert read_directory(tmp_path) == expected


def test_study_rejects_locked_directory(tmp_path):
    with lock_directory(tmp_path), pytest.raises(InputError, match="another run"):
        run_study("glow", tmp_path, True, 1, [])
