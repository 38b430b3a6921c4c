"""The spiking simulator, through `run_trials` and `replay`."""

import copy
import pickle

import numpy as np
import pytest

from creaturegym.agents.fly.brain import Connectome, giant_fibre_circuit, replay, run_trials
from creaturegym.core.errors import InputError

EYE_TYPES = "LC4", "LPLC2"
LARGE_ID = 720575940660219265  # a float cannot tell this from the next id


@pytest.fixture
def circuit():
    return giant_fibre_circuit()


def count_direct_synapses(connectome):
    """Count the synapses, and their presynaptic eye cells, onto each descending neuron."""
    starts, targets, synapses = connectome.wiring
    sources = np.repeat(connectome.ids, np.diff(starts))
    counts = {}
    for side in "left", "right":
        for eye in EYE_TYPES:
            cells = connectome.select(eye, side)
            counts[side, eye] = len(cells)
            for name in "DNp01", "DNp02", "DNp04", "DNp11":
                onto = np.isin(connectome.ids[targets], connectome.select(name))
                is_selected = onto & np.isin(sources, cells)
                counts[side, eye, name] = (
                    synapses[is_selected].sum(),
                    len(set(sources[is_selected])),
                )
    return counts


def test_summary_circuit_matches_extract_synapses(circuit, extract):
    assert count_direct_synapses(circuit) == count_direct_synapses(extract)


def test_spike_crosses_synapse_after_delay():
    pair = Connectome.from_connections([LARGE_ID, LARGE_ID + 1], [0], [1], [1000])
    inputs = np.arange(60)[:, None] == 3
    # The input spikes the first at step 4, and that arrives at 22, with g = 275 mV.
    t = np.arange(60) / 10
    rise = np.argmax(275 / 3 * (np.exp(-t / 20) - np.exp(-t / 5)) > 7)
    spikes = replay(pair, [LARGE_ID], inputs)
    assert spikes.ids.tolist() == [LARGE_ID, LARGE_ID + 1]
    assert spikes.times == pytest.approx([4e-4, (22 + rise) * 1e-4])
    assert replay(pair, [LARGE_ID], inputs, silence=[LARGE_ID]).ids.tolist() == [LARGE_ID]


def test_drive_sets_rates_on_one_side(circuit):
    left = circuit.select(EYE_TYPES, "left")
    lc4 = circuit.select("LC4", "left")
    spikes = run_trials(circuit, [(left, 20), (lc4, 30)], seconds=0.5, trials=8)
    assert np.array_equal(spikes.rates()[:, [9, 0, 9]], spikes.rates(circuit.ids[[9, 0, 9]]))
    assert spikes.rates(lc4).mean() == pytest.approx(50, rel=0.04)
    assert spikes.rates(circuit.select("LPLC2", "left")).mean() == pytest.approx(20, rel=0.04)
    assert spikes.rates(circuit.select("DNp01", "left")).min() > 40
    assert not spikes.rates(circuit.select(side="right")).any()


def test_trial_depends_only_on_seed_and_index(circuit):
    def run_second_trial(**options):
        spikes = run_trials(circuit, [(circuit.select(EYE_TYPES), 50)], seconds=0.1, **options)
        assert spikes.ids[spikes.trials == 0].tolist() != spikes.ids[spikes.trials == 1].tolist()
        return np.c_[spikes.steps, spikes.ids][spikes.trials == 1].tolist()

    assert run_second_trial(trials=2, workers=1) == run_second_trial(trials=np.int32(5), workers=2)
    assert run_second_trial(trials=2) != run_second_trial(trials=2, seed=1)


def test_empty_drive_gives_no_spikes(circuit):
    assert not run_trials(circuit, [], seconds=0.01, trials=2).rates().any()


def test_shuffle_preserves_degrees_and_signs(circuit):
    shuffled = circuit.shuffled(3)
    before = circuit.wiring
    assert np.array_equal(shuffled.wiring.starts, before.starts)
    assert np.array_equal(shuffled.wiring.synapses, before.synapses)
    assert sorted(shuffled.wiring.targets) == sorted(before.targets)
    assert (shuffled.wiring.targets != before.targets).mean() > 0.8
    assert np.array_equal(
        pickle.loads(pickle.dumps(shuffled)).wiring.targets, shuffled.wiring.targets
    )


def test_connectome_is_immutable(circuit):
    assert copy.deepcopy(circuit) is circuit
    with pytest.raises(ValueError, match="read-only"):
        circuit.wiring.targets[0] = 10**6


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda brain: brain.select("LPCL2"), "unknown cell type 'LPCL2'; did you mean 'LPLC2'"),
        (lambda brain: brain.select("LC4", "lefft"), "unknown side 'lefft'; did you mean 'left'"),
        (lambda brain: brain.rows([LARGE_ID]), f"no neuron has the id {LARGE_ID}"),
        (lambda brain: brain.rows([1.0]), "must be 64-bit integers"),
        (lambda brain: run_trials(brain, [("LC4", 5)]), "must be 64-bit integers"),
        (lambda brain: run_trials(brain, {1: 5}), "list of pairs"),
        (lambda brain: run_trials(brain, [(1, -5)]), "from 0 to 10000 Hz"),
        (lambda brain: run_trials(brain, [(1, np.nan)]), "from 0 to 10000 Hz"),
        (lambda brain: run_trials(brain, [], seconds=0), "seconds=0"),
        (lambda brain: run_trials(brain, [], workers=0), "workers=0"),
        (lambda brain: replay(brain, [1, 2], np.zeros((5, 3), bool)), r"shape \(steps, 2\)"),
        (lambda brain: brain.from_connections([1, 1], [], [], []), "neuron 1 is listed twice"),
        (lambda brain: brain.from_connections([1, 2], [0], [2], [1]), "from 0 to 1, got 2"),
        (lambda brain: brain.from_connections([1, 2], [0], [1], [0.5]), "synapse counts must be"),
        (
            lambda brain: brain.from_connections([1, 2], [0], [1, 1], [1]),
            "equal lengths, got 1, 2 and 1",
        ),
    ],
)
def test_invalid_argument_raises(circuit, invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call(circuit)
