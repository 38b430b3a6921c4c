"""Timing of a workload against that of its peer."""

import importlib.util
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

import psutil


class Timing(NamedTuple):
    """The result of a workload that times itself, to exclude an unavoidable start-up cost."""

    num_steps: float
    seconds: float


# Runs a short job, and returns the number of steps that it took.
Workload = Callable[[], int | Timing]
# Does the untimed setup of a workload.
WorkloadFactory = Callable[[], Workload]


@dataclass(frozen=True)
class Comparison:
    """One row of `creaturegym speed`.

    Attributes:
        name: The row's name, which `--only` matches.
        make_workload: Builds the workload under test.
        peer_name: The name of the peer.
        make_peer_workload: Builds the peer's workload.
        target_ratio: The minimum ratio of the two step rates that the project aims for.
        peer_modules: The optional modules that only the peer needs.
        required_modules: The optional modules that both workloads need.
        num_cores: The number of cores to which the process is pinned.
        num_rounds: The number of timed rounds for each workload.
    """

    name: str
    make_workload: WorkloadFactory
    peer_name: str
    make_peer_workload: WorkloadFactory
    target_ratio: float | None = None
    peer_modules: tuple[str, ...] = ()
    required_modules: tuple[str, ...] = ()
    num_cores: int = 1
    num_rounds: int = 7


@contextmanager
def _pin_to_cores(num_cores: int) -> Iterator[None]:
    """Limit the CPU affinity. Threads that start in the block, such as EnvPool's, inherit it."""
    process = psutil.Process()
    if not hasattr(process, "cpu_affinity"):  # macOS does not support it
        yield
        return
    previous_cores = process.cpu_affinity()
    process.cpu_affinity(previous_cores[:num_cores])
    try:
        yield
    finally:
        process.cpu_affinity(previous_cores)


def measure_step_rate(workload: Workload, min_seconds: float) -> float:
    """Repeat `workload` for at least `min_seconds`, and return its steps per second."""
    total_steps = 0.0
    total_seconds = 0.0
    while total_seconds < min_seconds:
        start_time = time.perf_counter()
        result = workload()
        if not isinstance(result, Timing):
            result = Timing(result, time.perf_counter() - start_time)
        total_steps += result.num_steps
        total_seconds += result.seconds
    return total_steps / total_seconds


def run_comparison(comparison: Comparison, seconds: float) -> dict[str, Any]:
    """Time both workloads in alternating rounds of `seconds`.

    Returns:
        The row, with each median rate in steps per second. A workload that needs a missing module
        has the rate None.
    """
    missing_modules = [
        name
        for name in comparison.required_modules + comparison.peer_modules
        if not importlib.util.find_spec(name)
    ]
    has_peer = not missing_modules
    factories = []
    if set(missing_modules).isdisjoint(comparison.required_modules):
        factories.append(comparison.make_workload)
    peer_name = comparison.peer_name
    if has_peer:
        factories.append(comparison.make_peer_workload)
    else:
        peer_name += f" (needs {missing_modules[0]})"

    with _pin_to_cores(comparison.num_cores):
        workloads = [make_workload() for make_workload in factories]
        for workload in workloads:
            workload()  # warm-up: compile, and fill the caches
        rates_by_round = [
            [measure_step_rate(workload, seconds) for workload in workloads]
            for _ in range(comparison.num_rounds)
        ]
    rates = [median(column) for column in zip(*rates_by_round, strict=True)]
    return {
        "name": comparison.name,
        "steps_per_second": rates[0] if rates else None,
        "peer": peer_name,
        "peer_steps_per_second": rates[1] if has_peer else None,
        "ratio": rates[0] / rates[1] if has_peer else None,
        "target": comparison.target_ratio,
    }
