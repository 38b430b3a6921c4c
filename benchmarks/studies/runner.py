"""Runs one study in its output directory, and writes its report and results."""

import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from creaturegym.benchmarks.studies import STUDIES
from creaturegym.core.errors import InputError, format_unknown_name
from creaturegym.core.files import read_json, to_json_value
from creaturegym.core.formats import FileFormat
from creaturegym.core.output_directory import claim_output_directory, write_output
from creaturegym.core.provenance import get_provenance
from creaturegym.rollouts.executors import Workers

STUDY_FILE = FileFormat("creaturegym study", version=1, fields={"study": str, "quick": bool})
# The figures and videos that each study writes, so that a name clash is found before it runs.
FIGURE_FILES = {
    "being0": ("conditions.png", "mechanisms.png"),
    "glow": ("paths.png",),
    "gaits": ("evolution.png", "fly.mp4", "footfalls.png", "gain_sweep.png", "paths.png"),
    "lean": ("FlyJoystick-v0.mp4", "FlyTerrain-v0.mp4", "footfalls.png"),
    "brain": ("dose-response.png", "escape.mp4", "spikes.png"),
    "nmap": ("kymographs.png", "periods.png", "speeds.png", "strokes.png"),
}


def run_study(
    study: str,
    output_directory: Path,
    quick: bool,
    workers: Workers,
    agents: Sequence[str],
    overwrite: bool = False,
) -> None:
    """Run a study, and write `report.md`, its figures, and the raw numbers in `results.json`.

    Args:
        study: A name in `STUDIES`.
        output_directory: Created if it does not exist.
        quick: Whether to use few seeds and little training, as a smoke test.
        workers: Where the episodes run.
        agents: The specs of further agents, for the studies that accept any.
        overwrite: Whether to replace files that this study did not write.
    """
    if study not in STUDIES:
        raise InputError(format_unknown_name("study", study, STUDIES))
    has_results = not overwrite and _check_existing_results(output_directory, study, quick)
    file_names = (*FIGURE_FILES[study], "results.json", "report.md")
    # Version 0.2 wrote no manifest. There, valid results identify the study's other files.
    legacy_names = file_names if has_results else ()
    with claim_output_directory(output_directory, file_names, overwrite, legacy_names):
        module = import_module(f"{__package__}.{study}")
        sections, results = module.reproduce(output_directory, quick, workers, agents)
        metadata = {"study": study, "quick": quick} | get_provenance()
        stored_results = STUDY_FILE.add_version(metadata | results)
        texts = {
            "results.json": json.dumps(stored_results, indent=2, default=to_json_value),
            "report.md": "\n\n".join(sections),
        }
        for name, text in texts.items():
            with write_output(output_directory / name) as temporary_path:
                temporary_path.write_text(text + "\n", encoding="utf-8", errors="replace")


def _check_existing_results(output_directory: Path, study: str, quick: bool) -> bool:
    """Return whether `output_directory` has results that this run may replace.

    Raise `InputError` if it has another study's results, full results when `quick` is true, or a
    `report.md` with no results.
    """
    remedy = "choose another directory, or pass --overwrite"
    path = output_directory / "results.json"
    if path.exists():
        stored = STUDY_FILE.validate_header(path, read_json(path, max_mebibytes=64))
        if stored["study"] != study or (quick and not stored["quick"]):
            scale = "quick" if stored["quick"] else "full"
            raise InputError(
                f"{output_directory} holds the {scale} {stored['study']} study: {remedy}"
            )
    elif (output_directory / "report.md").exists():
        raise InputError(f"{output_directory} holds a report.md that is not a study's: {remedy}")
    return path.exists()
