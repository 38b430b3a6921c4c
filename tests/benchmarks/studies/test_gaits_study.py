"""The `gaits` study."""

import json

import imageio_ffmpeg
import pytest
from support import require_renderer, run_cli

from creaturegym import make_agent


@pytest.mark.long
def test_gaits_study_writes_report_figures_and_video(fly, tmp_path):
    require_renderer(fly)
    weights = {name: array.tolist() for name, array in make_agent("best", fly).arrays().items()}
    (tmp_path / "<b>$x_{|$.json").write_text(json.dumps(weights))
    run_cli(
        "reproduce", "gaits", "--quick", "--agent", "<b>$x_{|$.json", "--out", "out", cwd=tmp_path
    )
    output_directory = tmp_path / "out"
    assert r"\<b\>\$x\_{\|\$.json" in (output_directory / "report.md").read_text()
    results = json.loads((output_directory / "results.json").read_text())
    assert results["sweeps"]["best"] == results["sweeps"]["<b>$x_{|$.json"]
    assert max(results["sweeps"]["best"], key=lambda point: point["returns"])["gain"] == 1
    assert [point["substeps"] for point in results["convergence"]["best"]] == [40, 80]
    assert len(list(output_directory.glob("*.png"))) == 4
    assert len(results["closed_loop"]["FlyEscape-v0"]["blind"]) == 2
    video_metadata, *frames = imageio_ffmpeg.read_frames(output_directory / "fly.mp4")
    assert video_metadata["size"] == (1120, 480)
    assert len(frames) == 26
