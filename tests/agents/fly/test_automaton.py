"""The automaton's update rule, its instruments and its weight files."""

import json
import math
import os

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from creaturegym import evaluate, make_agent, save_agent
from creaturegym.agents.fly.instruments import change_rate, lyapunov_exponent
from creaturegym.core.errors import InputError
from creaturegym.trainers.fly.fit import unroll_automaton

WEIGHTS = np.random.default_rng(0).normal(0, 0.4, 660).astype(np.float32)


@pytest.fixture
def published_path():
    path = os.environ.get("CREATUREGYM_PUBLISHED_WALKER")
    if not path:
        pytest.skip("set CREATUREGYM_PUBLISHED_WALKER to the author's controller_best.json")
    return path


def make_automaton(fly, weights=WEIGHTS, **options):
    agent = make_agent("nca", fly, **options)
    agent.set_parameters(weights)
    return agent


@pytest.mark.parametrize("gain", [0.5, 1.0, 2.0])
def test_grid_update_matches_torch(fly, gain):
    agent = make_automaton(fly, gain=gain)
    layers = torch.nn.ModuleList([torch.nn.Conv2d(4, 16, 3, padding=1), torch.nn.Conv2d(16, 4, 1)])
    torch.nn.utils.vector_to_parameters(torch.tensor(WEIGHTS), layers.parameters())
    assert 0.09 < abs(agent.grid).max() <= 0.1
    for _ in range(30):
        grid = torch.tensor(agent.grid[None])
        expected = layers[1](torch.tanh(gain * layers[0](grid))).clamp(-1, 1)[0].detach().numpy()
        action = agent.act(None)
        np.testing.assert_allclose(agent.grid, expected, atol=1e-5)
        np.testing.assert_array_equal(action, agent.grid[0, :7, :6].ravel())
        differentiable_grid = unroll_automaton(torch.tensor(WEIGHTS), gain, grid, 1)[0, 0]
        np.testing.assert_allclose(differentiable_grid, agent.grid, atol=1e-5)


def test_published_walker_matches_reported_return(fly, published_path):
    scores = evaluate(fly, published_path, 4, seed=1000)["metrics"]
    assert 80 <= scores["return"] <= 100
    assert scores["airborne_share"] == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize(
    ("gain", "exponent"),
    [(0.25, -0.85), (0.5, -0.89), (1, -0.26), (1.3, -0.11), (1.5, 0.09), (2, 0.09)],
)
def test_published_walker_matches_reported_dynamics(fly, published_path, gain, exponent):
    agent = make_agent(published_path, fly, gain=gain)
    measured = np.mean([lyapunov_exponent(agent, seed) for seed in range(6)])
    assert measured == pytest.approx(exponent, abs=0.03)
    assert 1.9 < change_rate(agent) < 2.0


def test_instruments_measure_linear_rule(fly):
    def make_linear_automaton(factor):
        agent = make_agent("nca", fly)
        arrays = agent.arrays()
        arrays["conv1_w"][range(4), range(4), 1, 1] = 1
        arrays["conv2_w"][range(4), range(4)] = factor
        agent.restore(arrays)
        return agent

    assert lyapunov_exponent(make_linear_automaton(0.5)) == pytest.approx(math.log(0.5), abs=1e-3)
    assert change_rate(make_linear_automaton(0.5)) < 1e-6
    assert change_rate(make_linear_automaton(-50)) == 2
    assert lyapunov_exponent(make_linear_automaton(0)) == pytest.approx(
        -9.03, abs=0.01
    )  # the perturbation vanishes


@pytest.mark.parametrize(
    ("weights", "message"),
    [(WEIGHTS[1:], r"shape \(659,\), expected \(660,\)"), (WEIGHTS * np.inf, "must hold finite")],
)
def test_invalid_weights_raise(fly, weights, message):
    with pytest.raises(InputError, match=message):
        make_automaton(fly, weights)


def test_huge_weights_give_valid_actions(fly):
    agent = make_automaton(fly, np.sign(WEIGHTS) * 3e38)
    assert all(agent.act(None) in fly.action_space for _ in range(5))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_and_npz_load_same_weights(fly, tmp_path, encoding):
    agent = make_automaton(fly, gain=1.5)
    lists = {name: array.tolist() for name, array in agent.arrays().items()}
    (tmp_path / "walker.JSON").write_text(json.dumps(lists | {"note": "é"}), encoding)
    save_agent(agent, tmp_path / "walker.npz", fly)
    assert make_agent(tmp_path / "walker.npz", fly).settings.gain == 1.5
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(make_agent(path, fly).get_parameters(), WEIGHTS)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from(["conv1_w", "conv1_b", "conv2_w", "conv2_b"]),
    value=st.recursive(
        st.none() | st.floats() | st.text(), lambda children: st.lists(children, max_size=3)
    )
    | st.just([math.nan] * 4),
)
def test_invalid_json_array_raises_with_name(fly, tmp_path, name, value):
    lists = {key: array.tolist() for key, array in make_automaton(fly).arrays().items()}
    (tmp_path / "walker.json").write_text(json.dumps(lists | {name: value}))
    with pytest.raises(InputError, match=rf"walker\.json.*{name}"):
        make_agent(tmp_path / "walker.json", fly)


def test_oversized_json_raises(fly, tmp_path):
    (tmp_path / "walker.json").write_text(" " * (4 * 2**20 + 1))
    with pytest.raises(InputError, match="larger than 4 MiB"):
        make_agent(tmp_path / "walker.json", fly)


@pytest.mark.parametrize("text", ["", '{"conv1_w": [', "[]", "{}", "[" * 10**5])
def test_malformed_json_raises(fly, tmp_path, text):
    (tmp_path / "walker.json").write_text(text)
    with pytest.raises(InputError, match=r"walker\.json is not"):
        make_agent(tmp_path / "walker.json", fly)
