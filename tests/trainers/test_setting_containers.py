"""Settings are stored as validated, in built-in types, whatever container they came in."""

import enum
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from creaturegym import evaluate, make_agent, record, save_agent, sweep, train, training_record
from creaturegym.agents.run_status import read_run_config
from creaturegym.core.errors import InputError
from creaturegym.core.settings import configure, to_builtin

WORM = "WormCrossing-v0"


class CustomSequence(Sequence):
    def __init__(self, items):
        self._items = list(items)

    def __getitem__(self, index):
        return self._items[index]

    def __len__(self):
        return len(self._items)


class DuckMapping:
    """Has a mapping's methods but not its base class, like the ConfigDict of ml_collections."""

    def __init__(self, items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)

    def keys(self):
        return self._items.keys()

    def items(self):
        return self._items.items()


class CustomMapping(DuckMapping, Mapping):
    pass


class Body(enum.Enum):
    STOCK = "stock"


def to_custom(value, mapping_type=CustomMapping):
    if isinstance(value, dict):
        return mapping_type({key: to_custom(item, mapping_type) for key, item in value.items()})
    if isinstance(value, list):
        return CustomSequence(to_custom(item, mapping_type) for item in value)
    return value


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(st.text(max_size=3), items),
    max_leaves=6,
)


@given(JSON_VALUES, st.sampled_from([CustomMapping, DuckMapping]))
def test_to_builtin_converts_any_container(value, mapping_type):
    assert repr(to_builtin(to_custom(value, mapping_type))) == repr(value)


def test_to_builtin_converts_other_types():
    values = [Path("a"), Body.STOCK, {"b", "a"}, range(2), np.longdouble(1), np.str_("c")]
    assert repr(to_builtin(values)) == repr(["a", "stock", ["a", "b"], [0, 1], 1.0, "c"])
    with pytest.raises(InputError, match="at most 1000000 values"):
        to_builtin(range(10**30))


def test_configure_preserves_enum_for_enum_field():
    @dataclass
    class Settings:
        body: Body | int = 0

    assert configure(Settings, {"body": Body.STOCK}, "env").body is Body.STOCK


@pytest.mark.parametrize("mapping_type", [CustomMapping, DuckMapping])
@pytest.mark.parametrize("by_id", [True, False])
@pytest.mark.usefixtures("skip_plotting")
def test_run_stores_validated_settings(tmp_path, mapping_type, by_id):

    def train_with_strength(max_strength):
        values = {
            "randomize": {"strength": [0.5, max_strength]},
            "islands": "1",
            "max_episode_steps": 3,
        }
        env_settings = to_custom(values, mapping_type)
        env = WORM if by_id else gym.make(WORM, **env_settings)
        options = {
            "env_settings": env_settings if by_id else None,
            "settings": to_custom({"population": 4, "generations": 1}, mapping_type),
            "agent_settings": to_custom({"units": "2", "silence": ["units[0]"]}, mapping_type),
        }
        with ThreadPoolExecutor(1) as executor:
            return train(env, "cfc", tmp_path, workers=executor, resume=True, **options)

    expected = {"randomize": {"strength": [0.5, 1.0]}, "islands": 1, "max_episode_steps": 3}
    for run_config in (training_record(train_with_strength(1).agent), read_run_config(tmp_path)):
        assert repr({name: run_config["env_settings"][name] for name in expected}) == repr(expected)
        assert run_config["agent_settings"] == {"units": 2, "silence": ["units[0]"]}
    with pytest.raises(InputError, match=r"env_settings\.randomize"):
        train_with_strength(0.9)


def test_evaluate_reports_validated_settings():
    ranges = {"strength": CustomSequence([0.5, 1])}
    env = gym.make(WORM, randomize=CustomMapping(ranges), body=Body.STOCK, max_episode_steps=3)
    ranges["strength"] = CustomSequence([0.1, 0.2])
    assert json.loads(json.dumps(evaluate(env, "still", 1)))["env_settings"] == {
        "randomize": {"strength": [0.5, 1.0]},
        "body": "stock",
        "max_episode_steps": 3,
    }


def test_reset_record_and_save_accept_any_container(tmp_path, world):
    assert world.reset(options=DuckMapping({"charge": 0.25}))[1]["charge"] == 0.25
    env = gym.make(WORM, max_episode_steps=3)
    agent = make_agent("cfc", env, silence=CustomSequence(["units[0]"]))
    attributes = record(env, agent, episodes=1).attrs
    assert json.loads(attributes["agent_settings"]) == {"silence": ["units[0]"]}
    save_agent(agent, tmp_path / "agent.npz", env, to_custom({"steps": [1]}))
    assert training_record(agent) == {"steps": [1]}


@pytest.mark.usefixtures("skip_plotting")
def test_sweep_accepts_grid_in_any_container(tmp_path):
    grid = DuckMapping({"population": range(4, 5), "env.freeze": to_custom([["joint0"]])})
    options = {"settings": {"generations": 1}, "env_settings": {"max_episode_steps": 3}}
    with ThreadPoolExecutor(1) as executor:
        runs = sweep(WORM, "constant", tmp_path, seeds=1, grid=grid, workers=executor, **options)
    ((run_directory,),) = runs.values()
    assert read_run_config(run_directory)["env_settings"]["freeze"] == ["joint0"]
