"""The worm's circuits against their equations, and the scores of its scripted gaits."""

from dataclasses import asdict

import gymnasium as gym
import numpy as np
import pytest
import torch

from creaturegym import evaluate, make_agent
from creaturegym.agents.worm.nmap import MANAGER_INTERVAL
from creaturegym.trainers.worm.gaits import search_gait_settings

# The name of each `torch.nn.GRUCell` parameter among nmap's arrays.
GRU_ARRAY_NAMES = {
    "weight_ih": "input_weight",
    "weight_hh": "hidden_weight",
    "bias_ih": "input_bias",
    "bias_hh": "hidden_bias",
}


def iterate_observations(env, num_steps=200):
    observation, _ = env.reset(seed=0)
    agent = make_agent("gait-switch", env)
    for _ in range(num_steps):
        yield observation
        observation, *_ = env.step(agent.act(observation))


def make_perturbed_nmap(env, **settings):
    agent = make_agent("nmap", env, **settings)
    noise = np.random.default_rng(0).normal(0, 0.3, len(agent.parameters))
    agent.set_parameters(agent.get_parameters() + noise)
    return agent


@pytest.mark.parametrize("weights", [(1, 1, 1, -1), (0.5, 5, 0.8, -0.3), (-1, 2, 1, 4)])
def test_ncap_matches_published_circuit_with_clamped_signs(rings, weights):
    agent = make_agent("ncap", rings)
    agent.set_parameters(weights)
    oscillator, proprioceptive, ipsilateral = np.maximum(weights[:3], 0)
    contralateral = min(weights[3], 0)
    for step, observation in enumerate(iterate_observations(rings)):
        wave = step % 60 < 30
        bends = np.clip(observation[:4] / np.radians(60), -1, 1)
        dorsal = np.clip([oscillator * wave, *proprioceptive * np.maximum(bends, 0)], 0, 1)
        ventral = np.clip([oscillator * (1 - wave), *proprioceptive * np.maximum(-bends, 0)], 0, 1)
        dorsal_muscles = np.clip(ipsilateral * dorsal + contralateral * ventral, 0, 1)
        ventral_muscles = np.clip(ipsilateral * ventral + contralateral * dorsal, 0, 1)
        expected = dorsal_muscles - ventral_muscles
        np.testing.assert_allclose(agent.act(observation), expected, atol=1e-6)


def test_ncap_swims_straight_with_odd_period():
    env = gym.make("WormCrossing-v0", islands=0)
    assert evaluate(env, make_agent("ncap", env, period=15), 2)["metrics"]["distance_m"] > 5


def test_nmap_encoder_matches_torch_gru(rings):
    agent = make_perturbed_nmap(rings)
    weights = agent.arrays()
    gru = torch.nn.GRUCell(9, 8)
    gru.load_state_dict({key: torch.tensor(weights[name]) for key, name in GRU_ARRAY_NAMES.items()})
    hidden = torch.zeros(1, 8)
    modes = []
    for observation in iterate_observations(rings):
        agent.act(observation)
        modes.append(agent.states["encoder_input"][0, -1, 0])
        lags = -np.diff(np.arctan2(-observation[5:10] / 7, observation[:5]))
        inputs = np.float32([[*np.sin(lags), *np.cos(lags), modes[-1]]])
        hidden = gru(torch.tensor(inputs), hidden).detach()
        context = weights["context_weight"] @ hidden[0].numpy() + weights["context_bias"]
        logit = weights["period_weight"][0] @ context + weights["period_bias"][0]
        assert agent.period == pytest.approx(10 + 60 / (1 + np.exp(-logit)), abs=0.01)
    mode_change_steps = np.flatnonzero(np.diff(modes)) + 1
    assert set(mode_change_steps % MANAGER_INTERVAL) == {0}


def test_nmap_without_neuromodulation_matches_ncap_body_joints(rings):
    unmodulated = make_perturbed_nmap(rings, neuromodulation=False)
    modulated = make_perturbed_nmap(rings)
    ncap = make_agent("ncap", rings)
    ncap.set_parameters(unmodulated.arrays()["circuit"])
    observations = list(iterate_observations(rings))

    def compute_body_actions(agent):
        return np.array([agent.act(observation)[1:] for observation in observations])

    expected = compute_body_actions(ncap)
    np.testing.assert_array_equal(compute_body_actions(unmodulated), expected)
    assert abs(compute_body_actions(modulated) - expected).max() > 0.1


def test_gait_switching_and_training_increase_distance(rings):
    names = ("single-gait", "reflex", "gait-switch", "gait-oracle", "nmap-cma-es", "best")
    distances = {
        name: evaluate(rings, name, 100, seed=1000)["metrics"]["distance_m"] for name in names
    }
    adaptive_distance = min(distances["reflex"], distances["gait-switch"])
    assert distances["single-gait"] > 3
    assert 1.3 * distances["single-gait"] < adaptive_distance < distances["gait-oracle"]
    assert distances["nmap-cma-es"] > distances["gait-switch"]
    assert distances["best"] >= 7.7


@pytest.mark.slow
def test_gait_search_reproduces_defaults(rings):
    settings_by_name = dict(search_gait_settings())
    assert len(settings_by_name) == 4
    for name, settings in settings_by_name.items():
        assert asdict(make_agent(name, rings).settings) == settings
