"""A recording identifies its agent by spec, digest and `trained_with`."""

import json
import threading

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from command_line import run_command

from creaturegym import make_agent, record, save_agent

ENV_ID = "Being0World-v2"
USER_AGENT = """
class Spinner:
    def reset(self, seed=None):
        pass
    def act(self, observation):
        return [{}, 0]
"""


@pytest.fixture
def env():
    return gym.make(ENV_ID, max_episode_steps=5)


def test_agent_identity_is_stored_in_every_format(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    training = {"env_id": ENV_ID, "env_settings": {"drain": 0.01, "max_episode_steps": 5}}
    save_agent(make_agent("mlp-best", env), "saved.npz", env, training)
    expected = {
        "agent_spec": "./saved.npz",
        "agent_digest": record(env, "mlp-best").agent_digest,
        "trained_with": json.dumps({"drain": 0.01}),
    }
    command_prefix = f"record {ENV_ID} --agent ./saved.npz --env-set max_episode_steps=5"
    run_command(f"{command_prefix} --out a.nc --minari a-v0")
    run_command(f"{command_prefix} --out a.csv")
    for actual in (
        record(env, "./saved.npz").attrs,
        xr.load_dataset("a.nc").attrs,
        pd.read_csv("a.csv", dtype=str).iloc[-1],
        minari.load_dataset("a-v0").storage.metadata,
    ):
        assert {name: actual[name] for name in expected} == expected


def test_digest_follows_weights_and_settings(env):
    agent = make_agent("mlp-best", env)
    trained = record(env, agent)
    assert trained.agent_spec == "mlp-best"
    lesioned = record(env, make_agent("mlp-best", env, silence="layer0"))
    agent.set_parameters(np.zeros_like(agent.get_parameters()))
    zeroed = record(env, agent)
    assert len({trained.agent_digest, lesioned.agent_digest, zeroed.agent_digest}) == 3


def test_learner_digest_ignores_previous_episodes(env):
    agent = make_agent("kalman", env)
    expected = record(env, "kalman").agent_digest
    agent.reset(seed=7)
    agent.act(env.reset(seed=7)[0])
    assert record(env, agent).agent_digest == expected


def test_user_agent_digest_follows_code_and_attributes(env, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source_path = tmp_path / "identity_spinner.py"
    source_path.write_text(USER_AGENT.format(1))
    from identity_spinner import Spinner

    agent = Spinner()
    agent.lock = threading.Lock()  # unpicklable
    agent.weights = np.zeros(3)
    first_digest = record(env, agent).agent_digest
    assert record(env, agent).agent_digest == first_digest
    agent.weights[0] = 1
    second_digest = record(env, agent).agent_digest
    source_path.write_text(USER_AGENT.format(0.5))
    assert len({first_digest, second_digest, record(env, agent).agent_digest}) == 3
