"""Read and plot the metrics that a run has logged."""

import csv
import math
from pathlib import Path

import numpy as np

from creaturegym.core.arrays import Float64Array
from creaturegym.core.files import atomic_write

MARKER_POINT_LIMIT = 60  # a curve with fewer points has a marker on each


def read_csv_columns(csv_path: Path) -> dict[str, Float64Array]:
    """Read a CSV file into one array per column. A non-numeric cell becomes NaN."""
    with csv_path.open(newline="", encoding="utf-8") as file:
        reader = csv.DictReader(file, restval="")
        rows = list(reader)
    names = reader.fieldnames or ()
    return {name: np.array([_parse_float(row[name]) for row in rows]) for name in names}


def plot_learning_curve(csv_path: Path, image_path: Path, title: str) -> None:
    """Plot each column of a CSV file against the first, and save the figure to `image_path`."""
    from matplotlib.figure import Figure

    columns = read_csv_columns(csv_path)
    if not columns:
        return
    x_name = next(iter(columns))
    x_values = columns.pop(x_name)
    row_count = math.ceil(max(len(columns), 1) / 2)
    column_count = min(2, len(columns))
    figure = Figure(figsize=(9, 0.4 + 2.6 * row_count), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for index, (y_name, y_values) in enumerate(columns.items(), start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        valid_mask = ~np.isnan(y_values)
        marker = "." if valid_mask.sum() < MARKER_POINT_LIMIT else ""
        axes.plot(x_values[valid_mask], y_values[valid_mask], marker=marker)
        axes.set(xlabel=x_name.replace("_", " "), ylabel=y_name.replace("_", " "))
        axes.grid(alpha=0.3)
    with atomic_write(image_path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
