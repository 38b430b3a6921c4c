"""What saving and loading preserve, and which envs `make_agent` accepts."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, RescaleAction, TransformObservation
from support import ROOT

from creaturegym import MisfitError, make_agent, save_agent, train, training_record
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.core.errors import InputError
from creaturegym.layouts.parts import Part, named_box

BEING0 = "Being0World-v2"
WORM = "WormCrossing-v0"
USER_MODULE_SOURCE = """
import numpy as np

class Seeker:
    def __init__(self, observation_space, action_space, gain=5.0):
        self.gain = gain
        self.speed = np.ones(1)
    def reset(self, seed=None): pass
    def act(self, observation): return [self.gain * observation[2], self.speed[0]]
    def get_parameters(self): return self.speed.copy()
    def set_parameters(self, parameters): self.speed = np.array(parameters)

class FixedGainSeeker(Seeker):
    def __init__(self, observation_space, action_space):
        super().__init__(observation_space, action_space, 3.0)

def make_seeker(observation_space, action_space, double_gain=10.0):
    return Seeker(observation_space, action_space, double_gain / 2)
"""
# Each maps the user's module to a `(source, settings)` that gives a Seeker with gain 0.25.
SOURCES = {
    "class name": lambda module: ("my_agents:Seeker", {"gain": 0.25}),
    "numpy setting": lambda module: ("my_agents:Seeker", {"gain": np.float32(0.25)}),
    "class": lambda module: (module.Seeker, {"gain": 0.25}),
    "function": lambda module: (module.make_seeker, {"double_gain": 0.5}),
    "function name": lambda module: ("my_agents:make_seeker", {"double_gain": 0.5}),
    "partial": lambda module: (partial(module.Seeker, gain=0.25), {}),
}
make_worm_env = partial(gym.make, f"creaturegym:{WORM}")
VECTOR_ENV_FACTORIES = {
    "native": lambda: gym.make_vec(WORM, 2),
    "wrapped": lambda: gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(WORM, 2)),
    "sync": lambda: SyncVectorEnv([make_worm_env] * 2),
    "async": lambda: AsyncVectorEnv([make_worm_env] * 2, context="spawn"),
}


@pytest.fixture(scope="module")
def user_module(tmp_path_factory):
    directory = tmp_path_factory.mktemp("code")
    (directory / "my_agents.py").write_text(USER_MODULE_SOURCE)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(directory)
        yield import_module("my_agents")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.npz"


def load_user_agent(path, env):
    header, _ = AGENT_FILE.read(path)
    return make_agent(f"{header['kind']}@{path}", env)


def rescale_actions(env):
    return RescaleAction(env, np.float32(0), np.float32(1))


@pytest.mark.parametrize("source_name", SOURCES)
def test_settings_survive_pickling_and_repeated_saves(world, user_module, path, source_name):
    source, settings = SOURCES[source_name](user_module)
    agent = pickle.loads(pickle.dumps(make_agent(source, world, **settings)))
    for _ in range(2):
        save_agent(agent, path, world)
        agent = load_user_agent(path, world)
        assert agent.gain == 0.25


@pytest.mark.parametrize("is_instance", [False, True], ids=["factory", "instance"])
def test_training_preserves_settings_and_attaches_record(world, user_module, path, is_instance):
    source = user_module.make_seeker
    agent_settings = {"double_gain": np.float64(0.5)}
    if is_instance:
        source = make_agent(source, world, **agent_settings)
        agent_settings = {}
    env_settings = {"max_episode_steps": 5}
    with ThreadPoolExecutor(1) as executor:
        result = train(
            BEING0,
            source,
            path.parent,
            trainer="cma-es",
            settings={"generations": 1, "population": 4},
            agent_settings=agent_settings,
            env_settings=env_settings,
            workers=executor,
        )
    loaded_agent = load_user_agent(path, world)
    assert loaded_agent.gain == 0.25
    batch_agent = make_agent(loaded_agent, gym.make_vec(BEING0, 2))
    for agent in (result.agent, loaded_agent, copy.deepcopy(loaded_agent), batch_agent):
        assert training_record(agent)["env_settings"] == env_settings
    assert training_record(make_agent("cfc", world)) == {}


def test_save_requires_known_constructor_arguments(world, user_module, path):
    spaces = (world.observation_space, world.action_space)
    instance = user_module.Seeker(*spaces, 0.25)
    lambda_agent = make_agent(lambda *spaces: user_module.Seeker(*spaces, 0.25), world)
    for agent in (instance, make_agent(instance, world), lambda_agent):
        with pytest.raises(InputError, match=r"arguments are not known.*make_agent\(Seeker"):
            save_agent(agent, path, world)
    assert not path.exists()
    save_agent(instance, path, world, settings={"gain": 0.25})
    assert load_user_agent(path, world).gain == 0.25
    save_agent(user_module.FixedGainSeeker(*spaces), path, world)
    assert load_user_agent(path, world).gain == 3


@pytest.mark.parametrize("gain", [np.ones(2), {1: 2.0}, [abs]], ids=["array", "keys", "function"])
def test_save_rejects_non_json_setting(world, user_module, path, gain):
    with pytest.raises(InputError, match=r"setting gain=.* cannot be saved"):
        save_agent(make_agent(user_module.Seeker, world, gain=gain), path, world)


@pytest.mark.parametrize(
    "mode", ["native", "wrapped", "sync", pytest.param("async", marks=pytest.mark.slow)]
)
def test_batch_agent_matches_single_agent(mode):
    vector_env = VECTOR_ENV_FACTORIES[mode]()
    env = make_worm_env()
    try:
        for name in ("best", "gait-oracle"):
            batch_agent = make_agent(name, vector_env)
            single_agent = make_agent(name, env)
            observations, _ = vector_env.reset(seed=4)
            observation, _ = env.reset(seed=5)
            batch_agent.reset(seed=0)
            single_agent.reset(seed=1)
            for _ in range(30):
                actions = batch_agent.act(observations)
                action = single_agent.act(observation)
                np.testing.assert_array_equal(actions[1], action, err_msg=name)
                observations, *_ = vector_env.step(actions)
                observation, *_ = env.step(action)
    finally:
        vector_env.close()


@pytest.mark.parametrize("spec", ["best", "my_agents:Seeker"])
@pytest.mark.parametrize(
    "make_env", [partial(gym.make_vec, BEING0, 3), partial(gym.make, "Being0Glow-v0")]
)
def test_batch_agent_is_saved_as_single_agent(world, user_module, path, make_env, spec):
    batch_env = make_env()
    batch_agent = make_agent(spec, batch_env)
    observations, _ = batch_env.reset(seed=0)
    assert np.shape(batch_agent.act(observations)) == batch_env.action_space.shape

    save_agent(make_agent(spec, batch_env), path, batch_env)
    loaded_agent = make_agent(path, world) if spec == "best" else load_user_agent(path, world)
    single_agent = make_agent(spec, world)
    loaded_agent.reset(seed=0)
    single_agent.reset(seed=0)
    observation = np.full(12, 0.25)
    np.testing.assert_array_equal(loaded_agent.act(observation), single_agent.act(observation))


def test_part_names_survive_wrapper_with_new_space(world):
    agent = make_agent("braitenberg", gym.wrappers.FlattenObservation(world))
    assert agent.act(np.zeros(12)).shape == (2,)


def test_changed_action_bounds_raise_misfit_error(world, path):
    version_1_path = ROOT / "tests" / "stored" / "v1" / "runs" / "lifetime" / "agent.npz"
    assert AGENT_FILE.read(version_1_path)[0]["version"] == 1
    save_agent(make_agent("mlp", world), path, world)
    rescaled_env = rescale_actions(world)
    for env in (rescaled_env, SyncVectorEnv([lambda: rescale_actions(gym.make(BEING0))])):
        for source in (version_1_path, path, make_agent(path, world)):
            with pytest.raises(MisfitError, match=r"actions had other bounds.*Box\(0.0, 1.0"):
                make_agent(source, env)

    save_agent(make_agent("mlp", rescaled_env), path, rescaled_env)
    assert make_agent(path, rescale_actions(world)).act(np.zeros(12)).min() >= 0
    with pytest.raises(MisfitError, match="actions had other bounds"):
        make_agent(path, world)


def test_agent_saved_under_observation_wrapper_requires_it(world, path):
    env = NormalizeObservation(world)
    save_agent(make_agent("mlp", env), path, env)
    make_agent(path, NormalizeObservation(gym.make(BEING0)))
    with pytest.raises(MisfitError, match="a wrapper changed the bounds of its observations"):
        make_agent(path, world)


@pytest.mark.parametrize(
    ("parts", "message"),
    [([Part("smell", 12)], "differently: panel_left"), ([Part("smell", 13)], r"shape \(12,\)")],
)
def test_changed_observation_layout_raises_misfit_error(world, user_module, path, parts, message):
    save_agent(make_agent(user_module.Seeker, world), path, world)
    with pytest.raises(MisfitError, match=message):
        load_user_agent(path, TransformObservation(world, np.flip, named_box(-9, 9, parts)))


def test_make_agent_rejects_non_env():
    with pytest.raises(InputError, match="env must be a Gymnasium or PettingZoo env, got 'Worm"):
        make_agent("best", WORM)
