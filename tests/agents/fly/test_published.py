"""The author's closed-loop layout, on synthetic weights."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch

from creaturegym import make_agent
from creaturegym.core.errors import InputError


def make_network(num_sensors, num_used):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        conv1 = torch.nn.Conv2d(4 + num_sensors, 16, 3, padding=1)
        conv2 = torch.nn.Conv2d(16, 4, 1)
    conv1.weight.data[:, 4 + num_used :] = 0
    return torch.nn.ModuleDict({"conv1": conv1, "conv2": conv2}).requires_grad_(False)


def write_network(path, network, nested=True):
    weights = {name: value.tolist() for name, value in network.state_dict().items()}
    flat = {name.replace(".", "_")[:7]: value for name, value in weights.items()}
    path.write_text(json.dumps({"meta": {"gain": 1.5}, "weights": weights} if nested else flat))
    return path


@pytest.mark.parametrize("env_id", ["FlyWalk-v0", "FlyEscape-v0"])
def test_open_loop_file_matches_torch(tmp_path, env_id):
    network = make_network(4, num_used=0)
    env = gym.make(env_id)
    agent = make_agent(write_network(tmp_path / "a.json", network), env)
    inputs = torch.cat([torch.tensor(agent.grid).reshape(4, 8, 8), torch.ones(4, 8, 8)])
    expected = network.conv2(torch.tanh(1.5 * network.conv1(inputs))).clamp(-1, 1)
    action = agent.act(env.reset(seed=0)[0])
    np.testing.assert_allclose(action, expected[0, :7, :6].ravel(), atol=1e-5)


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize(
    ("num_sensors", "num_used", "reason"),
    [(2, 2, "joint angles"), (4, 1, "joint angles"), (4, 4, "each cue"), (6, 6, "each cue")],
)
def test_file_with_sensor_weights_raises(tmp_path, nested, num_sensors, num_used, reason):
    path = write_network(tmp_path / "a.json", make_network(num_sensors, num_used), nested)
    with pytest.raises(InputError, match=rf"a\.json .* as it did for its author: .*{reason}"):
        make_agent(path, gym.make("FlyChemotaxis-v0"))
