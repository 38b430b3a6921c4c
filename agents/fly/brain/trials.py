"""Experiments on a connectome without a body: drive and silence neurons, and record the spikes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated

import loky
import numpy as np
from numpy.typing import ArrayLike

from creaturegym.agents.fly.brain import neurons
from creaturegym.agents.fly.brain.connectome import Connectome, Int64Array, validate_integers
from creaturegym.agents.fly.brain.neurons import DT, ROW, STEP, NeuronConfig
from creaturegym.core.arrays import BoolArray, Float64Array
from creaturegym.core.errors import InputError
from creaturegym.core.formatting import create_progress_bar
from creaturegym.core.memory import require_memory
from creaturegym.core.seeding import create_agent_rng, derive_replica_seed, validate_seed
from creaturegym.core.settings import configure, within
from creaturegym.core.splitmix import draw_state

CHUNK_STEPS = 250
BYTES_PER_SPIKE = 64  # at the peak, while the trials' logs are joined
SPIKES_PER_MEMORY_CHECK = 2**20


@dataclass(frozen=True, eq=False)
class Spikes:
    """Every spike of an experiment, in order of trial, time and row."""

    connectome: Connectome
    """The simulated connectome."""
    trial_count: int
    """The number of trials."""
    seconds: float
    """The duration of each trial."""
    trials: Int64Array
    """For each spike, its trial."""
    steps: Int64Array
    """For each spike, its step of 0.1 ms."""
    ids: Int64Array
    """For each spike, its neuron."""

    @property
    def times(self) -> Float64Array:
        """For each spike, the seconds since its trial began."""
        return self.steps.astype(np.float64) * DT

    def rates(self, ids: ArrayLike | None = None) -> Float64Array:
        """Compute firing rates.

        Args:
            ids: The neurons. With None, all of them, in the order of `connectome.ids`.

        Returns:
            Rates in Hz, shape (trial_count, num_neurons).
        """
        all_ids = self.connectome.ids
        query_ids = all_ids if ids is None else all_ids[self.connectome.rows(ids)]
        unique_ids, columns = np.unique(query_ids, return_inverse=True)
        is_selected = np.isin(self.ids, unique_ids)
        rate_count = self.trial_count * max(len(unique_ids), len(columns))
        require_memory(3 * 8 * rate_count, f"{rate_count:,} rates", "pass fewer ids")
        counts = np.zeros((self.trial_count, len(unique_ids)))
        spike_columns = unique_ids.searchsorted(self.ids[is_selected])
        np.add.at(counts, (self.trials[is_selected], spike_columns), 1)
        return counts[:, columns] / self.seconds


@dataclass(frozen=True)
class _TrialSettings:
    seconds: Annotated[float, within(DT, 10**4)]
    trials: Annotated[int, within(1, 10**5)]
    workers: Annotated[int, within(1, 1024)]


def run_trials(
    connectome: Connectome,
    drive: Iterable[tuple[ArrayLike, float]],
    silence: ArrayLike = (),
    seconds: float = 1.0,
    trials: int = 30,
    seed: int = 0,
    workers: int | None = None,
) -> Spikes:
    """Give some neurons Poisson input, in trials that each start from rest.

    Args:
        connectome: The brain.
        drive: Pairs of some ids and a rate in Hz. A neuron in several pairs gets their sum.
        silence: The ids of neurons whose spikes reach nothing. They still spike.
        seconds: The duration of each trial.
        trials: The number of trials.
        seed: The seed of the input. A trial's spikes depend on neither `trials` nor `workers`.
        workers: The number of threads. With None, one for each core.

    Returns:
        The spikes, whose `rates` method gives the firing rates.
    """
    if workers is None:
        workers = loky.cpu_count()
    settings = configure(
        _TrialSettings, {"seconds": seconds, "trials": trials, "workers": workers}, "trial"
    )
    num_steps = round(settings.seconds / DT)
    seed = validate_seed(seed)
    driven_ids, rates = _sum_drive_rates(drive)
    config = neurons.make_neuron_config(connectome, driven_ids, silence)
    # Each input spike makes its neuron fire.
    _require_spike_memory(rates.sum() * settings.seconds * settings.trials)

    def run_trial(trial: int) -> Int64Array:
        chunks = _iterate_poisson_inputs(rates, num_steps, derive_replica_seed(seed, trial))
        return _simulate_trial(connectome, config, chunks, num_steps * settings.trials)

    with ThreadPoolExecutor(settings.workers) as executor:
        results = executor.map(run_trial, range(settings.trials))
        logs = list(create_progress_bar(results, total=settings.trials, unit="trial"))
    return _merge_logs(connectome, num_steps, logs)


def replay(
    connectome: Connectome, driven: ArrayLike, inputs: ArrayLike, silence: ArrayLike = ()
) -> Spikes:
    """Run one trial on explicit input spikes.

    Args:
        connectome: The brain.
        driven: The ids of the neurons that take input.
        inputs: Booleans of shape (num_steps, len(driven)). A step is 0.1 ms.
        silence: The ids of neurons whose spikes reach nothing.

    Returns:
        The spikes.
    """
    config = neurons.make_neuron_config(connectome, driven, silence)
    inputs = np.array(inputs, order="C")
    if inputs.dtype != bool or inputs.shape[1:] != config.driven_rows.shape or not len(inputs):
        raise InputError(
            f"inputs must be booleans of shape (steps, {len(config.driven_rows)}), "
            f"got {inputs.dtype} of shape {inputs.shape}"
        )
    num_steps = len(inputs)
    chunks = np.array_split(inputs, math.ceil(num_steps / CHUNK_STEPS))
    log = _simulate_trial(connectome, config, chunks, num_steps)
    return _merge_logs(connectome, num_steps, [log])


def _sum_drive_rates(drive: Iterable[tuple[ArrayLike, float]]) -> tuple[Int64Array, Float64Array]:
    """Return the driven neurons' ids, and each one's total input rate in Hz."""
    rates: dict[int, float] = {}
    try:
        pairs = [(ids, float(rate)) for ids, rate in drive]
    except TypeError, ValueError:
        raise InputError(
            f"drive must be a list of pairs, such as [(ids, 50.0)], got {drive!r:.80}"
        ) from None
    for ids, rate in pairs:
        for neuron_id in np.unique(validate_integers(ids, "neuron ids")).tolist():
            total_rate = rates.get(neuron_id, 0.0) + rate
            if not 0 <= rate <= total_rate <= 1 / DT:
                raise InputError(
                    f"input to neuron {neuron_id} must be from 0 to {1 / DT:.0f} Hz, "
                    f"got {rate if rate < 0 else total_rate:g}"
                )
            rates[neuron_id] = total_rate
    return np.array(list(rates), np.int64), np.array(list(rates.values()), float)


def _require_spike_memory(spike_count: float) -> None:
    remedy = "lower seconds, trials or the rates in drive"
    require_memory(BYTES_PER_SPIKE * spike_count, f"{spike_count:,.0f} spikes", remedy)


def _iterate_poisson_inputs(rates: Float64Array, num_steps: int, seed: int) -> Iterator[BoolArray]:
    """Yield input spikes at `rates` Hz, in chunks of shape (up to CHUNK_STEPS, len(rates))."""
    rng_state = np.array([draw_state(create_agent_rng(seed))])
    for start in range(0, num_steps, CHUNK_STEPS):
        inputs = np.empty((min(CHUNK_STEPS, num_steps - start), len(rates)), bool)
        neurons.sample_inputs(rng_state, 0, rates, inputs)
        yield inputs


def _simulate_trial(
    connectome: Connectome, config: NeuronConfig, chunks: Iterable[BoolArray], total_steps: int
) -> Int64Array:
    """Simulate one trial, and return its log (num_spikes, 2), sorted by step and row.

    `total_steps` is the sum over all the trials, and projects the experiment's memory use.
    """
    state = neurons.allocate_state(config, 1, CHUNK_STEPS)
    chunk_logs = []
    spike_count = 0
    step_count = 0
    checked_count = 0
    for inputs in chunks:
        log_start = neurons.simulate_steps(connectome.wiring, config, state, 0, inputs)
        chunk_logs.append(neurons.copy_spike_log(state, 0, log_start))
        spike_count += len(chunk_logs[-1])
        step_count += len(inputs)
        projected_count = spike_count * total_steps / step_count
        if projected_count > checked_count + SPIKES_PER_MEMORY_CHECK:
            _require_spike_memory(projected_count)
            checked_count = round(projected_count)
    log = np.concatenate(chunk_logs)
    return log[np.argsort(log[:, STEP] * len(connectome) + log[:, ROW], kind="stable")]


def _merge_logs(connectome: Connectome, num_steps: int, logs: Sequence[Int64Array]) -> Spikes:
    """Combine the logs of trials of `num_steps` each."""
    log = np.concatenate(logs)
    trials = np.repeat(range(len(logs)), [len(trial_log) for trial_log in logs])
    return Spikes(
        connectome, len(logs), num_steps * DT, trials, log[:, STEP], connectome.ids[log[:, ROW]]
    )
