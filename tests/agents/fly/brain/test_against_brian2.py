"""Given the same input spikes, every output spike must be Brian2's."""

import numpy as np
import pytest

from creaturegym.agents.fly.brain import Connectome, replay
from creaturegym.agents.fly.brain.neurons import EPOCH_STEPS


def simulate_with_brian2(connectome, driven, inputs, silence):
    brian2 = pytest.importorskip("brian2")
    from creaturegym.benchmarks.speed.brian2_model import build_network

    brian2.prefs.codegen.target = "numpy"
    steps, sources = inputs.nonzero()
    dt = 0.1 * brian2.ms
    group = brian2.SpikeGeneratorGroup(len(driven), sources, steps * dt)
    network, monitor = build_network(connectome, group, *map(connectome.rows, (driven, silence)))
    network.run(len(inputs) * dt, namespace={})
    return np.round(monitor.t / dt).astype(int), connectome.ids[monitor.i[:]]


def compare_with_brian2(connectome, driven, rate, steps, silence=()):
    """Assert that the spikes are equal, and return the spike count of the undriven neurons."""
    inputs = np.random.default_rng(steps).random((steps, len(driven))) < rate * 1e-4
    actual = replay(connectome, driven, inputs, silence)
    expected_steps, expected_ids = simulate_with_brian2(connectome, driven, inputs, silence)
    np.testing.assert_array_equal(actual.steps, expected_steps)
    np.testing.assert_array_equal(actual.ids, expected_ids)
    return np.isin(actual.ids, driven, invert=True).sum()


def make_random_network(seed, size, degree, max_synapses):
    """Build a network with inhibition, loops, repeated pairs and input to the driven neurons."""
    rng = np.random.default_rng(seed)
    sources, targets = rng.integers(size, size=(2, size * degree))
    signs = rng.choice([1, 1, -1], size)
    counts = signs[sources] * rng.integers(1, max_synapses, len(sources))
    return Connectome.from_connections(rng.permutation(size) + 2**59, sources, targets, counts)


def test_small_network_matches_brian2():
    network = make_random_network(0, 80, 15, 90)
    assert (
        compare_with_brian2(network, network.ids[:15], 300, 600, silence=network.ids[12:20]) > 200
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "size", "degree", "max_synapses", "rate", "steps"),
    [
        (1, 300, 30, 30, 100, 2 * EPOCH_STEPS + 500),
        (2, 200, 10, 2000, 20, 3000),  # many neurons fire as fast as they can
        (3, 400, 40, 12, 4000, 3000),  # inputs arrive in the very step of a spike
    ],
)
def test_random_networks_match_brian2(seed, size, degree, max_synapses, rate, steps):
    network = make_random_network(seed, size, degree, max_synapses)
    assert (
        compare_with_brian2(network, network.ids[:40], rate, steps, silence=network.ids[35:50])
        > 3000
    )


@pytest.mark.slow
@pytest.mark.parametrize(("side", "rate", "silence"), [(None, 150, []), ("left", 25, ["DNp04"])])
def test_escape_circuit_matches_brian2(extract, side, rate, silence):
    eyes = extract.select(("LC4", "LPLC2"), side)
    silenced = extract.select(silence) if silence else []
    assert compare_with_brian2(extract, eyes, rate, 10_000, silenced) > 200
