"""`compare`: rank recipes, with confidence intervals over their training runs."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from creaturegym.agents.run_status import read_run_config
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.benchmarks.comparison_table import (
    Comparison,
    find_next_competitors,
    group_by_env_settings,
    split_common_directory,
    to_hashable,
)
from creaturegym.benchmarks.evaluation import make_seed_range, score_spec
from creaturegym.benchmarks.leaderboard.protocol import FIRST_SEED
from creaturegym.benchmarks.report import open_figure
from creaturegym.benchmarks.statistics import aggregate_scores, compute_estimate
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.files import expand_user_path, read_json, to_json_value, write_json
from creaturegym.core.formats import FileFormat
from creaturegym.core.formatting import create_progress_bar
from creaturegym.core.output_directory import claim_output_directory, write_output
from creaturegym.core.provenance import get_provenance
from creaturegym.core.settings import get_validated_values, to_builtin
from creaturegym.envs.factory import make_env
from creaturegym.envs.registry import get_task
from creaturegym.envs.task import Measure, Ranking
from creaturegym.rollouts.env_utils import get_env_options
from creaturegym.rollouts.executors import Workers, open_executor
from creaturegym.trainers.dependencies import compute_array_digest
from creaturegym.trainers.learning_curve import read_csv_columns
from creaturegym.trainers.migrations import is_legacy_run_config
from creaturegym.trainers.run_config import remove_seed
from creaturegym.trainers.starting_agent import SNAPSHOT_FILE_NAME
from creaturegym.trainers.sweep_directory import (
    is_run_finished,
    list_recipe_runs,
    split_factory_prefix,
)

COMPARISON_FILE = FileFormat("creaturegym comparison", version=1)
JSON_NAME = "comparison.json"
IMAGE_NAME = "curves.png"
OUTPUT_NAMES = JSON_NAME, IMAGE_NAME
MAX_OPPONENTS = 128  # the best recipes, against which every recipe has an entry in `beats`
MAX_LABELED_RECIPES = 20
# Matplotlib's cycle, with black in place of its grey, which marks the recipes without a curve.
CURVE_COLORS = "C0", "C1", "C2", "C3", "C4", "C5", "C6", "black", "C8", "C9"
MAX_CURVES = len(CURVE_COLORS)
MAX_LABEL_LENGTH = 48
_PNG_WIDTH_BYTES = slice(16, 20)  # in the file's IHDR chunk
_CURVES_WIDTH = 990  # pixels
_NEUTRAL_COLOR = "0.5"

# A logged column of one run, as `(steps, values)`.
_Curve = tuple[Array, Array]


class _Run(NamedTuple):
    """A finished training run."""

    factory: str  # the "module:factory@" prefix of its spec, or ""
    directory: Path
    config: dict[str, Any]


def compare(
    folders: Sequence[str | PathLike[str]],
    out: str | PathLike[str] | None = None,
    *,
    episodes: int | None = None,
    env_id: str | None = None,
    env_settings: Mapping[str, Any] | None = None,
    workers: Workers = None,
    overwrite: bool = False,
) -> Comparison:
    """Score every run on the leaderboard's seeds, by its task's measure, and compare the recipes.

    Args:
        folders: The directories of sweeps, single recipes of sweeps, or runs, all of one env. Runs
            that differ only by their seed count as one recipe.
        out: The directory for `comparison.json` and `curves.png`. By default, the first of
            `folders`.
        episodes: The number of episodes per run. By default, as many as on the leaderboard.
        env_id: The runs' env, which is required if it is a "module:id".
        env_settings: Arguments of the env, which override those that each run was trained with.
        workers: A number of local workers, None for one per core, a Dask scheduler's address or
            client, or an executor.
        overwrite: Whether to replace those two files even if `compare` did not write them.

    Returns:
        The content of `comparison.json`: the `env`, `measure` and `seeds`, and the `recipes`, best
        first. Each has its `iqm` with the 95% `interval`, each run's IQM in `run_iqms`, the raw
        `scores`, its `env_settings`, and in `beats` the probability that one of its runs beats a
        run of another recipe that was scored with the same env settings: each of the best 128,
        and the next in rank. `files` has the paths written.
    """
    paths = [folders] if isinstance(folders, str | PathLike) else folders
    specs = [fspath(path) for path in paths]
    recipes = _load_recipes(specs)
    env_id = _resolve_env_id(recipes, env_id)
    overrides = to_json_value(to_builtin(env_settings or {}))
    first_run = next(iter(recipes.values()))[0]
    with make_env(env_id, **first_run.config["env_settings"] | overrides) as env:
        task = get_task(env.spec)
        if options := get_env_options(env):
            overrides = to_json_value(to_builtin(get_validated_values(options, overrides)))
    settings_by_recipe = {
        name: runs[0].config["env_settings"] | overrides for name, runs in recipes.items()
    }
    ranking = task.rankings[0] if task.rankings else Ranking()
    measure = task.get_measure(ranking.measure)
    seeds = make_seed_range(FIRST_SEED, ranking.episodes if episodes is None else episodes)
    output_directory = expand_user_path(split_factory_prefix(specs[0])[1] if out is None else out)

    untracked_names = _find_untracked_outputs(output_directory)
    with claim_output_directory(output_directory, OUTPUT_NAMES, overwrite, untracked_names):
        job = partial(score_spec, env_id, ranking.measure, seeds)
        with open_executor(workers, max_workers=sum(map(len, recipes.values()))) as executor:
            futures = {
                name: [
                    executor.submit(job, settings_by_recipe[name], f"{run.factory}{run.directory}")
                    for run in runs
                ]
                for name, runs in recipes.items()
            }
            entries = []
            for name in create_progress_bar(recipes, unit="recipe"):
                scores = [future.result() for future in futures[name]]
                entries.append(_summarize_scores(name, scores, settings_by_recipe[name], measure))
        sign = -1 if measure.lower_is_better else 1
        entries.sort(key=lambda entry: -sign * entry["iqm"])
        _add_win_probabilities(entries, sign)
        result = {
            "env": env_id,
            "measure": {"name": ranking.measure, **measure._asdict()},
            "seeds": list(seeds),
            "recipes": entries,
        }
        with write_output(output_directory / JSON_NAME) as temporary_path:
            write_json(temporary_path, COMPARISON_FILE.add_version(result | get_provenance()))
        _plot_comparison(recipes, result, output_directory / IMAGE_NAME)
    return Comparison(result, files=[str(output_directory / name) for name in OUTPUT_NAMES])


def _find_untracked_outputs(output_directory: Path) -> list[str]:
    """List the files that `compare` wrote in a release that kept no manifest of its outputs."""
    json_path = output_directory / JSON_NAME
    image_path = output_directory / IMAGE_NAME
    names = []
    with suppress(InputError, OSError):
        COMPARISON_FILE.validate_header(json_path, read_json(json_path, max_mebibytes=256))
        names.append(json_path.name)
        with image_path.open("rb") as file:
            header = file.read(_PNG_WIDTH_BYTES.stop)
        if int.from_bytes(header[_PNG_WIDTH_BYTES]) == _CURVES_WIDTH:
            names.append(image_path.name)
    return names


def _summarize_scores(
    name: str, scores: list[list[float]], env_settings: dict[str, Any], measure: Measure
) -> dict[str, Any]:
    """Build a recipe's entry from its `scores` (num_runs, num_seeds), with `beats` empty."""
    iqm, *interval = compute_estimate(np.array(scores), measure.is_rate)
    return {
        "name": name,
        "iqm": iqm,
        "interval": interval,
        "run_iqms": aggregate_scores(np.array(scores), measure.is_rate, axis=1).tolist(),
        "beats": {},
        "env_settings": env_settings,
        "scores": scores,
    }


def _add_win_probabilities(ranked_entries: list[dict[str, Any]], sign: int) -> None:
    """Fill in `beats`: how often a run scores better than an opponent's. A tie counts as half."""
    entries = {entry["name"]: entry for entry in ranked_entries}
    groups = group_by_env_settings(ranked_entries)
    next_names = find_next_competitors(groups)
    for group in groups:
        for name in group:
            candidates = dict.fromkeys([*group[:MAX_OPPONENTS], next_names.get(name, name)])
            opponents = [opponent for opponent in candidates if opponent != name]
            if not opponents:
                continue
            opponent_iqms = [entries[opponent]["run_iqms"] for opponent in opponents]
            run_counts = np.array([len(iqms) for iqms in opponent_iqms])
            run_iqms = np.sort(sign * np.array(entries[name]["run_iqms"]))
            all_opponent_iqms = sign * np.concatenate(opponent_iqms)
            # For each opposing run, twice the number of runs that beat it, plus the ties.
            half_wins = sum(
                len(run_iqms) - np.searchsorted(run_iqms, all_opponent_iqms, side)
                for side in ("left", "right")
            )
            totals = np.add.reduceat(half_wins, run_counts.cumsum() - run_counts)
            probabilities = totals / (2 * len(run_iqms) * run_counts)
            entries[name]["beats"] = dict(zip(opponents, probabilities.tolist(), strict=True))


def _load_recipes(specs: Sequence[str]) -> dict[str, list[_Run]]:
    """Return the runs of each recipe by its name. Each spec is a sweep, a recipe or a run."""
    recipes: dict[str, list[_Run]] = {}
    separate_runs = []
    for spec in specs:
        if sweep_recipes := list_recipe_runs(spec):
            for name, run_specs in sweep_recipes.items():
                recipes[name] = [_load_run(run_spec) for run_spec in run_specs]
        else:
            separate_runs.append((spec, _load_run(spec)))
    return recipes | _group_runs(separate_runs)


def _load_run(spec: str) -> _Run:
    factory, path = split_factory_prefix(spec)
    directory = expand_user_path(path).absolute()
    run_config = read_run_config(directory)
    if not run_config:
        raise InputError(f"{path} contains no sweep and no run")
    if not is_run_finished(directory):
        raise InputError(f"{path} is not finished: resume it")
    if run_config.get("wrappers"):
        raise InputError(f"{path} was trained under wrappers, so score it with `evaluate`")
    return _Run(factory, directory, run_config)


def _group_runs(named_runs: list[tuple[str, _Run]]) -> dict[str, list[_Run]]:
    """Group the runs that differ only by their seed. Each group is named after its first run."""
    exact_keys = [_compute_group_key(run, keep_initial_seed=True) for _, run in named_runs]
    key_counts = Counter(exact_keys)
    groups: dict[Hashable, dict[int, tuple[str, _Run]]] = {}
    for (spec, run), exact_key in zip(named_runs, exact_keys, strict=True):
        # An `initial_seed` that several runs share was set explicitly, not derived from the seed.
        key = _compute_group_key(run, keep_initial_seed=key_counts[exact_key] > 1)
        group = groups.setdefault(key, {})
        seed = run.config["seed"]
        if seed in group:
            other_spec, _ = group[seed]
            raise InputError(f"{spec} has the recipe and the seed of another run, {other_spec}")
        group[seed] = spec, run
    recipes = {}
    for group in groups.values():
        specs, runs = zip(*group.values(), strict=True)
        name = specs[0] if len(runs) == 1 else f"{specs[0]} and {len(runs) - 1} more"
        recipes[name] = list(runs)
    return recipes


def _compute_group_key(run: _Run, keep_initial_seed: bool) -> Hashable:
    """Return a key that is equal for runs that differ only by their seed."""
    run_config = remove_seed(run.config, keep_initial_seed)
    if is_legacy_run_config(run_config):
        run_config["dependencies"] = _compute_legacy_dependencies(run.directory)
    return run.factory, to_hashable(run_config)


def _compute_legacy_dependencies(run_directory: Path) -> dict[str, str]:
    """Return the digest of the initial weights, for a run whose config predates such digests."""
    start_path = run_directory / SNAPSHOT_FILE_NAME
    if not start_path.exists():
        return {}
    _, arrays = AGENT_FILE.read(start_path)
    return {"agent": compute_array_digest(arrays)}


def _resolve_env_id(recipes: Mapping[str, list[_Run]], requested_id: str | None) -> str:
    """Return the env id that all runs share, which must equal any `requested_id`."""
    env_ids = sorted({run.config["env_id"] for runs in recipes.values() for run in runs})
    if len(env_ids) != 1 or requested_id not in (None, *env_ids):
        expected = requested_id or "one env"
        actual = ", ".join(env_ids) or "none"
        raise InputError(f"compare requires runs of {expected}, got {actual}")
    env_id = str(env_ids[0])
    if ":" in env_id and not requested_id:  # a stored file must never select code to run
        raise InputError(f"the runs' env imports a module; if you trust it, pass --env {env_id}")
    return env_id


def _plot_comparison(
    recipes: Mapping[str, list[_Run]], result: Mapping[str, Any], path: Path
) -> None:
    """Plot the final scores, then the best recipes' learning curves for each logged column."""
    best_names = [entry["name"] for entry in result["recipes"][:MAX_CURVES]]
    # In reverse, so that the best recipe is drawn on top.
    panels = _read_curves({name: recipes[name] for name in reversed(best_names)})
    colors = dict(zip(best_names, CURVE_COLORS, strict=False))
    has_overview = len(recipes) > MAX_LABELED_RECIPES
    heights = [1 + 0.25 * min(len(recipes), MAX_LABELED_RECIPES)]
    if has_overview:
        heights.append(2.7)
    heights += [2.7] * math.ceil(len(panels) / 2)
    with open_figure(path, 9, sum(heights) + 0.4) as figure:
        top, *rows = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        _plot_scores(top.subplots(), result, colors)
        if has_overview:
            top.suptitle(f"The best {MAX_LABELED_RECIPES} of {len(recipes)} recipes", size=10)
            _plot_overview(rows.pop(0).subplots(), result, colors)
        panel_axes = [axes for row in rows for axes in row.subplots(1, 2)]
        for axes, ((x_name, y_name), panel) in zip(panel_axes, panels.items(), strict=False):
            for name, curves in panel.items():
                _plot_band(axes, curves, colors[name])
            axes.locator_params("x", nbins=5, integer=True)
            axes.set(xlabel=x_name.replace("_", " "), ylabel=y_name.replace("_", " "))
        for axes in panel_axes[len(panels) :]:
            axes.set_visible(False)
        if rows:
            scope = f", for the best {MAX_CURVES}" if len(recipes) > MAX_CURVES else ""
            rows[0].suptitle(
                f"In training{scope}: the mean over runs, in a band from the lowest to the highest",
                size=10,
            )


def _read_curves(
    recipes: Mapping[str, list[_Run]],
) -> dict[tuple[str, str], dict[str, list[_Curve]]]:
    """Read every run's `metrics.csv`. Return the curves by (x column, y column) and by recipe."""
    panels: dict[tuple[str, str], dict[str, list[_Curve]]] = {}
    for name, runs in recipes.items():
        for run in runs:
            metrics_path = run.directory / "metrics.csv"
            columns = list(read_csv_columns(metrics_path).items()) if metrics_path.exists() else []
            for y_name, values in columns[1:]:
                x_name, steps = columns[0]
                is_logged = np.isfinite(values)
                if is_logged.any():
                    panel = panels.setdefault((x_name, y_name), {})
                    panel.setdefault(name, []).append((steps[is_logged], values[is_logged]))
    return panels


def _plot_overview(axes: Axes, result: Mapping[str, Any], colors: Mapping[str, str]) -> None:
    """Plot every recipe's score and interval against its rank."""
    entries = result["recipes"]
    ranks = range(1, len(entries) + 1)
    entry_colors = [colors.get(entry["name"], _NEUTRAL_COLOR) for entry in entries]
    lows, highs = np.transpose([entry["interval"] for entry in entries])
    axes.vlines(ranks, lows, highs, colors=entry_colors, alpha=0.5)
    axes.scatter(ranks, [entry["iqm"] for entry in entries], s=8, c=entry_colors)
    axes.set(xlabel=f"rank, of all {len(entries)} recipes", ylabel=result["measure"]["label"])


def _format_labels(names: Sequence[str]) -> list[str]:
    """Number the names as the table does, and keep the end of any that is too long."""
    _, short_names = split_common_directory(names)
    labels = []
    for rank, name in enumerate(short_names, start=1):
        if len(name) > MAX_LABEL_LENGTH:
            name = "…" + name[-MAX_LABEL_LENGTH:]
        labels.append(f"{rank}. {name}")
    return labels


def _plot_scores(axes: Axes, result: Mapping[str, Any], colors: Mapping[str, str]) -> None:
    """Plot the score, interval and per-run scores of each of the best recipes."""
    entries = result["recipes"][:MAX_LABELED_RECIPES]
    measure = result["measure"]
    for index, entry in enumerate(entries):
        color = colors.get(entry["name"], _NEUTRAL_COLOR)
        run_iqms = entry["run_iqms"]
        axes.plot(
            entry["interval"], [index] * 2, color=color, lw=6, alpha=0.5, solid_capstyle="butt"
        )
        axes.plot(entry["iqm"], index, "o", color=color)
        axes.plot(run_iqms, [index] * len(run_iqms), "|", color="0.2", markersize=11)
    axes.set_yticks(range(len(entries)), _format_labels([entry["name"] for entry in entries]))
    statistic = "mean" if measure["is_rate"] else "IQM"
    label = (
        f"{measure['label']} on {result['env']}:\nthe {statistic}, its 95% interval, and each run"
    )
    axes.set(xlabel=label, ylim=(len(entries) - 0.4, -0.6))


def _plot_band(axes: Axes, curves: list[_Curve], color: str) -> None:
    """Plot the mean of the runs' curves, in a band from their minimum to their maximum.

    Runs may log at different steps, so each is interpolated at the first run's steps, over the
    range that all runs cover.
    """
    first_step = max(run_steps[0] for run_steps, _ in curves)
    last_step = min(run_steps[-1] for run_steps, _ in curves)
    steps, _ = curves[0]
    steps = steps[(steps >= first_step) & (steps <= last_step)]
    values = np.array([np.interp(steps, *curve) for curve in curves])
    axes.plot(steps, values.mean(axis=0), color=color, marker="." if len(steps) < 20 else "")
    axes.fill_between(steps, values.min(axis=0), values.max(axis=0), color=color, alpha=0.2, lw=0)
