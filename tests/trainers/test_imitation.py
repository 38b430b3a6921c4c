"""The `imitate` trainer, and its torch implementations of the general agents."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch

from creaturegym import evaluate, make_agent, train
from creaturegym.core.errors import InputError
from creaturegym.trainers.imitation.fit import compute_unclipped_actions

pytestmark = pytest.mark.usefixtures("skip_plotting")

WORM = "WormCrossing-v0"
SETTINGS = {"teacher": "linear-best", "episodes": 2, "updates": 200, "validation_episodes": 1}


def train_student(run_directory, agent="linear", env_id=WORM, **settings):
    with ThreadPoolExecutor(1) as executor:
        options = {"trainer": "imitate", "workers": executor, "resume": True}
        return train(env_id, agent, run_directory, settings=SETTINGS | settings, **options).agent


@pytest.mark.parametrize(
    ("agent_name", "settings"),
    [("open-loop", {}), ("linear", {}), ("mlp", {}), ("cfc", {}), ("cfc", {"normalise": True})],
)
def test_torch_actions_match_agent(agent_name, settings):
    agent = make_agent(agent_name, gym.make(WORM), **settings)
    rng = np.random.default_rng(0)
    observations = np.float32(rng.normal(1, 3, (40, 28)))
    if agent_name in ("linear", "mlp") or settings:
        agent.fit_normalizer(observations / 5)  # so that some observations are clipped
    agent.set_parameters(rng.normal(0, 0.1, len(agent.parameters)))

    torch_actions = compute_unclipped_actions(
        agent,
        torch.tensor(agent.parameters),
        torch.tensor(observations[:, None]),
        torch.arange(40)[:, None],
    )
    agent_actions = [agent.act(observation) for observation in observations]
    np.testing.assert_allclose(agent_actions, torch_actions[:, 0].clamp(-1, 1), atol=1e-4)


def test_imitation_learns_to_swim_and_resumes_exactly(tmp_path):
    reference_agent = train_student(tmp_path / "reference", rounds=2, learning_rate=0.03)
    assert evaluate(WORM, reference_agent, 8)["metrics"]["distance_m"] > 4
    train_student(tmp_path / "resumed", rounds=1, learning_rate=0.03)
    resumed_agent = train_student(tmp_path / "resumed", rounds=2, learning_rate=0.03)
    np.testing.assert_equal(resumed_agent.arrays(), reference_agent.arrays())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": "nmap"}, "only these agents"),
        ({"env_id": "Being0Glow-v0"}, "one creature"),
        ({"teacher": "bset"}, "best"),
        ({"skip": 1000}, "skip must be less than the episode length, got 1000"),
    ],
)
def test_imitation_rejects_invalid_arguments(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        train_student(tmp_path, **arguments)
