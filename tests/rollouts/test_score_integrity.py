"""Cases in which workers, wrappers or a custom env could silently change a score."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle

from creaturegym import evaluate, make_agent, train
from creaturegym.core.errors import InputError
from creaturegym.envs.base import CreatureEnv
from creaturegym.envs.threaded import ThreadedVectorEnv
from creaturegym.rollouts.executors import open_local_executor
from creaturegym.rollouts.runner import run_episode

WORM = "WormCrossing-v0"


@pytest.fixture(scope="module")
def process_pool():
    with open_local_executor(2) as executor:
        yield executor


@pytest.fixture(params=["threads", pytest.param("processes", marks=pytest.mark.slow)])
def workers(request):
    if request.param == "processes":
        yield request.getfixturevalue("process_pool")
    else:
        with ThreadPoolExecutor(2) as executor:
            yield executor


def test_workers_use_separate_agents(workers):
    wrapped_env = gym.wrappers.TransformReward(
        gym.make(WORM, max_episode_steps=300), lambda reward: 2 * reward
    )
    for env in (WORM, wrapped_env):
        assert evaluate(env, "nmap-ppo", 40, workers=workers) == evaluate(env, "nmap-ppo", 40)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_normalize_observation_score_is_independent_of_workers(workers, is_frozen):
    env = gym.wrappers.NormalizeObservation(gym.make(WORM, max_episode_steps=50))
    env.reset(seed=0)
    for _ in range(40):
        env.step(np.ones(5))
    env.update_running_mean = not is_frozen
    initial_mean = env.obs_rms.mean.copy()

    expected_returns = evaluate(env, "mlp", 4)["returns"]
    assert evaluate(env, "mlp", 4, workers=workers)["returns"] == expected_returns
    assert evaluate(env, "mlp", 1, seed=3)["returns"] == expected_returns[3:]
    np.testing.assert_array_equal(env.obs_rms.mean, initial_mean)
    assert evaluate(env.env, "mlp", 4)["returns"] != expected_returns


def test_recording_wrapper_retains_statistics():
    normalized_env = gym.wrappers.NormalizeReward(gym.make(WORM, max_episode_steps=9))
    env = gym.wrappers.RecordEpisodeStatistics(normalized_env)
    assert evaluate(env, "reflex", 3)["returns"] == pytest.approx(list(env.return_queue))


def test_modified_ezpickle_env_reaches_workers(workers):
    class ConstantRewardEnv(gym.Env, EzPickle):
        observation_space = gym.spaces.Box(-1, 1, (1,))
        action_space = gym.spaces.Box(-1, 1, (1,))

        def __init__(self):
            EzPickle.__init__(self)
            self.reward = 1.0

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), self.reward, True, False, {}

    env = ConstantRewardEnv()
    env.reward = 3.0
    assert evaluate(env, "still", 2, workers=workers)["returns"] == [3, 3]


class IrregularInfoEnv(CreatureEnv):
    """Its `info` changes a value's type, gains a key, reuses its dict, and has a key "reward"."""

    metadata = {"render_modes": [], "render_fps": 1}  # noqa: RUF012
    dt = 1
    draw = None

    def __init__(self):
        super().__init__(gym.spaces.Box(-1, 1, (1,)), 1, None)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        self.info = {"distance": 0}
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        self.step_count += 1
        self.info["distance"] = 0.7 * self.step_count
        self.info["reward"] = 9
        if self.step_count > 1:
            self.info["late"] = 5
        return np.zeros(1, np.float32), 1.0, False, self.step_count == 3, self.info

    def measure(self, trace):
        return {"final_distance": trace["distance"][-1].astype(np.float32)}


def test_trace_preserves_info_values():
    env = IrregularInfoEnv()
    expected = {"distance": [0.7, 1.4, 0.7 * 3], "late": [np.nan, 5, 5], "reward": [1, 1, 1]}
    np.testing.assert_equal(run_episode(env, make_agent("still", env), 0), expected)
    assert type(evaluate(env, "still", 1)["episodes"][0]["final_distance"]) is float


def test_threaded_vector_env_preserves_info_values():
    vector_env = ThreadedVectorEnv(IrregularInfoEnv, num_envs=2)
    actions = np.zeros((2, 1))
    vector_env.reset(seed=0)
    vector_env.step(actions)
    vector_env.reset(options={"reset_mask": np.array([True, False])})

    *_, infos = vector_env.step(actions)
    np.testing.assert_equal(infos["distance"], [0.7, 1.4])
    np.testing.assert_equal(infos["late"], [0, 5])
    assert infos["_late"].tolist() == [False, True]

    *_, truncated, _ = vector_env.step(actions)
    assert truncated.tolist() == [False, True]

    *_, infos = vector_env.step(actions)
    assert infos["distance"].tolist() == [0.7 * 3, 0]


def test_evaluate_accepts_numpy_integers():
    env = gym.make(WORM, max_episode_steps=5)
    seed = 2**31 - 2
    assert evaluate(env, "reflex", np.int8(3), np.int32(seed)) == evaluate(env, "reflex", 3, seed)
    np.testing.assert_equal(env.reset(seed=np.int64(3)), env.reset(seed=3))
    with pytest.raises(InputError, match="episodes must be"):
        evaluate(env, "reflex", 2.5)


def test_trained_with_reports_changed_env_settings(tmp_path):
    time_limit = {"max_episode_steps": 5}
    with ThreadPoolExecutor(1) as executor:
        trained_agent, _ = train(
            "Being0World-v2",
            "kalman",
            tmp_path,
            workers=executor,
            settings={"lives": 1},
            env_settings=time_limit | {"camera": True, "drift": False},
        )
    for agent in (tmp_path, trained_agent):
        result = evaluate(gym.make("Being0World-v2", motor_lag=True, **time_limit), agent, 1)
        assert result["env_settings"] == time_limit | {"motor_lag": True}
        assert result["trained_with"] == {"camera": True, "motor_lag": False}

    training_env = gym.make("Being0World-v2", camera=True, **time_limit)
    assert not evaluate(training_env, trained_agent, 1)["trained_with"]
    other_env = gym.make("Being0World-v1", camera=True, **time_limit)
    assert evaluate(other_env, trained_agent, 1)["trained_with"] == {"env": "Being0World-v2"}


def test_trained_with_reports_changed_wrappers(tmp_path):
    env = gym.make(WORM, max_episode_steps=5)
    wrapped_env = gym.wrappers.TransformAction(env, lambda action: action / 2, None)
    with ThreadPoolExecutor(1) as executor:
        train(wrapped_env, "cfc", tmp_path, settings={"generations": 1}, workers=executor)
    assert not evaluate(wrapped_env, tmp_path, 1)["trained_with"]
    assert evaluate(env, tmp_path, 1)["trained_with"] == {"wrappers": ["TransformAction"]}
