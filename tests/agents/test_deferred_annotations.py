"""Annotations may name imports that exist only under `TYPE_CHECKING`."""

import pickle
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

from creaturegym import InputError, evaluate, make_agent, save_agent
from creaturegym.core.introspection import list_fields
from creaturegym.core.settings import configure, within

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gymnasium import spaces
    from gymnasium.spaces import Box


def define_agent_classes():
    """Return local classes, which cloudpickle serializes by value, as it does `__main__`'s."""

    class PlainAgent:
        def __init__(self, observation_space: Box, action_space: spaces.Box) -> None:
            self.action = np.ones(2)

        def reset(self, seed=None):
            pass

        def act(self, observation: Sequence[float]) -> Sequence[float]:
            return self.action

        def get_parameters(self):
            return self.action.copy()

        def set_parameters(self, parameters):
            self.action = parameters

    @dataclass
    class DataclassAgent(PlainAgent):
        observation_space: Box
        action_space: spaces.Box

        def __post_init__(self):
            self.action = np.ones(2)

    return PlainAgent, DataclassAgent


@dataclass(frozen=True)
class Settings:
    gains: Sequence[float] = (1.0,)
    space: spaces.Box | None = None
    layer_count: Annotated[int, within(0, 3)] = 1


@pytest.mark.parametrize("class_index", [0, 1])
def test_agent_is_built_listed_saved_and_pickled(class_index, tmp_path):
    agent_class = define_agent_classes()[class_index]
    env = gym.make("Being0World-v2", max_episode_steps=3)
    expected = evaluate(env, agent_class, 1)["returns"]
    field_names = [field.name for field in list_fields(agent_class)]
    assert field_names == ["observation_space", "action_space"]
    with pytest.raises(InputError, match="unknown agent setting 'gain'"):
        make_agent(agent_class, env, gain=1)
    agent = agent_class(env.observation_space, env.action_space)
    save_agent(agent, tmp_path / "agent.npz", env)
    assert evaluate(env, pickle.loads(cloudpickle.dumps(agent)), 1)["returns"] == expected


def test_configure_validates_only_resolvable_fields():
    settings = configure(Settings, {"gains": [2], "layer_count": "2"}, "agent")
    assert settings == Settings([2], None, 2)
    with pytest.raises(InputError, match="layer_count"):
        configure(Settings, {"layer_count": 4}, "agent")
