"""The frozen interior and the trainable CfC, against `ncps.torch.CfCCell`."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from ncps.torch import CfCCell

from creaturegym import evaluate, make_agent
from creaturegym.agents.being0.interior import Interior


def assert_same_steps(interior, cell):
    rng = np.random.default_rng(0)
    state = np.zeros(interior.units, np.float32)
    for _ in range(200):
        inputs = rng.uniform(-1, 1, interior.inputs).astype(np.float32)
        with torch.no_grad():
            expected = cell(torch.tensor(inputs[None]), torch.tensor(state[None]), 1.0)[1][0]
        state = interior.step(inputs, state)
        np.testing.assert_allclose(state, expected.numpy(), rtol=0, atol=2e-6)


@pytest.mark.parametrize("units", [1, 32, 77, 128, 256])
def test_exported_cell_matches_interior(units):
    interior = Interior.draw(units, np.random.default_rng(0))
    rng_state = torch.get_rng_state()
    assert_same_steps(interior, interior.to_ncps())
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize(
    ("input_size", "units", "backbone_units"), [(12, 128, 64), (12, 32, 128), (3, 5, 7)]
)
def test_imported_cell_matches_ncps_and_round_trips(input_size, units, backbone_units):
    torch.manual_seed(0)
    cell = CfCCell(input_size, units, backbone_units=backbone_units)
    interior = Interior.from_ncps(cell)
    assert_same_steps(interior, cell)
    torch.testing.assert_close(interior.to_ncps().state_dict(), cell.state_dict(), rtol=0, atol=0)


def test_initial_weights_match_ncps_distribution():
    torch.manual_seed(0)
    weights = Interior.draw(256, np.random.default_rng(0)).weights
    for name, expected in CfCCell(12, 256, backbone_units=64).state_dict().items():
        assert abs(weights[name]).max() == pytest.approx(expected.abs().max().item(), rel=0.06)
        assert weights[name].std() == pytest.approx(expected.std().item(), rel=0.2)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "no_gate"},
        {"backbone_activation": "relu"},
        {"backbone_layers": 0},
        {"backbone_layers": 2},
    ],
)
def test_from_ncps_rejects_other_architectures(options):
    with pytest.raises(ValueError, match="one 'lecun_tanh' backbone layer"):
        Interior.from_ncps(CfCCell(12, 8, **options))


def test_learner_uses_imported_interior(world):
    torch.manual_seed(0)
    interior = Interior.from_ncps(CfCCell(12, 48))
    agent = make_agent("kalman", world, interior=interior)
    assert evaluate(world, agent, 3)["metrics"]["survived"] == 1
    assert agent.interior is interior
    with pytest.raises(ValueError, match="3 inputs"):
        make_agent("kalman", world, interior=Interior.from_ncps(CfCCell(3, 8)))


def test_cfc_agent_matches_ncps_with_tanh_readout():
    env = gym.make("Pendulum-v1")
    agent = make_agent("cfc", env, units=6, backbone_units=5)
    agent.set_parameters(np.random.default_rng(0).normal(0, 0.5, len(agent.get_parameters())))
    arrays = {name: torch.tensor(array) for name, array in agent.arrays().items()}
    layers = [arrays["backbone"], *arrays["heads"].chunk(3, 1), torch.zeros(6, 6)]
    cell = CfCCell(3, 6, backbone_units=5)
    state = torch.zeros(1, 6)
    parameters = torch.cat([part.flatten() for layer in layers for part in (layer[1:].T, layer[0])])
    torch.nn.utils.vector_to_parameters(parameters, cell.parameters())
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        state = cell(torch.tensor(observation[None]), state, 1.0)[1].detach()
        expected = 2 * torch.tanh(arrays["readout"][0] + state[0] @ arrays["readout"][1:])
        np.testing.assert_allclose(agent.act(observation), expected.numpy(), atol=1e-5)
