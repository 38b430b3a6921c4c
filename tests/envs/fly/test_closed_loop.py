"""The three tasks with cues: shove, chemotaxis and escape."""

import cmath
import copy
import math
from itertools import islice

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import require_renderer

from creaturegym import MisfitError, evaluate, make_agent, save_agent
from creaturegym.agents.specs import SHIPPED_DIRECTORY
from creaturegym.rollouts.runner import iterate_steps
from creaturegym.trainers.fly.fit import unroll_automaton

CUED_ENV_IDS = ["FlyShove-v0", "FlyChemotaxis-v0", "FlyEscape-v0"]
WALKER_PATH = SHIPPED_DIRECTORY / "FlyWalk-v0" / "best.npz"


def record_steps(env, agent, seed, steps=750):
    """Return (observation, reward, info) for each step of one episode."""
    runners = islice(iterate_steps(env, make_agent(agent, env), seed), 1, steps + 1)
    return [
        (
            runner.observations[0],
            runner.rewards[0],
            {key: values[0] for key, values in runner.infos.items()},
        )
        for runner in runners
    ]


def get_yaw(observation):
    return Rotation.from_quat(observation[91:95], scalar_first=True).as_euler("ZYX")[0]


def get_position(info, stimulus=None):
    keys = (f"{stimulus}_x", f"{stimulus}_y") if stimulus else ("x_position", "y_position")
    return complex(*map(info.get, keys))


@pytest.mark.parametrize("env_id", CUED_ENV_IDS)
def test_walker_is_unchanged_by_extra_sensor_channels(fly, env_id):
    env = gym.make(env_id)
    assert make_agent(WALKER_PATH, env).get_parameters().size == 1236
    for (actual, *_), (expected, *_) in zip(
        record_steps(env, WALKER_PATH, 3, 20), record_steps(fly, WALKER_PATH, 3, 20), strict=True
    ):
        np.testing.assert_array_equal(actual[:101], expected)


def test_sensor_channels_match_torch_conv2d():
    env = gym.make("FlyEscape-v0")
    rng = np.random.default_rng(0)
    agent = make_agent("nca", env)
    weights = rng.normal(0, 0.3, 1236).astype(np.float32)
    agent.set_parameters(weights)
    layers = torch.nn.ModuleList([torch.nn.Conv2d(8, 16, 3, padding=1), torch.nn.Conv2d(16, 4, 1)])
    torch.nn.utils.vector_to_parameters(torch.tensor(weights), layers.parameters())
    for observation in rng.uniform(-1, 1, (5, 103)):
        planes = np.zeros((8, 8, 8), np.float32)
        planes[:4] = agent.grid
        planes[5, 7, :6] = observation[84:90]
        planes[4, :7, :6] = observation[:42].reshape(7, 6) / 3.14
        planes[6], planes[7] = observation[101:]
        expected = layers[1](layers[0](torch.tensor(planes)).tanh()).clamp(-1, 1).detach()
        agent.act(observation)
        np.testing.assert_allclose(agent.grid, expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"observation\[0\] is nan"):
        agent.act(np.full(103, np.nan))


def test_differentiable_drive_matches_left_cue():
    agent = make_agent("nca", gym.make("FlyEscape-v0"), gain=1.5)
    agent.set_parameters(np.random.default_rng(0).normal(0, 0.3, 1236))
    arrays = agent.arrays()
    observation = np.eye(103)[101] * 0.7
    arrays["conv1_w"] = arrays["conv1_w"][:, [0, 1, 2, 3, 6]]
    flat = torch.tensor(np.concatenate([array.ravel() for array in arrays.values()]))
    grids = unroll_automaton(flat, 1.5, torch.tensor(agent.grid[None]), 1, torch.tensor([[0.7]]))
    agent.act(observation)
    np.testing.assert_allclose(grids[0, 0], agent.grid, atol=1e-5)


def test_sensor_channel_count_is_padded_or_raises(fly, tmp_path):
    proprioceptive_agent = make_agent("nca", fly, proprioception=True)
    cued_env = gym.make("FlyShove-v0")
    proprioceptive_agent.set_parameters(np.random.default_rng(0).normal(0, 0.3, 948))
    save_agent(proprioceptive_agent, tmp_path / "proprioceptive.npz", fly)
    actions = []
    for env in (fly, cued_env):
        agent = make_agent(tmp_path / "proprioceptive.npz", env)
        actions.append(agent.act(np.ones(env.observation_space.shape)))
    np.testing.assert_array_equal(*actions)

    with pytest.raises(MisfitError, match=r"best\.npz.*4 sensor channels.*feeds 2 \(no cues\)"):
        make_agent(SHIPPED_DIRECTORY / "FlyShove-v0" / "best.npz", fly)
    with pytest.raises(MisfitError, match=r"'conv1_w' has 5 sensor channels.*feeds 4"):
        agent.restore(agent.arrays() | {"conv1_w": np.zeros((16, 9, 3, 3))})


def test_shove_impulse_and_compass_cues():
    env = gym.make("FlyShove-v0", force=7)
    forces = []
    headings = []
    agent = make_agent("best", env)
    observation, _ = env.reset(seed=0)
    for _ in range(465):
        forces.append(env.unwrapped.body.flies[0]["push"])
        headings.append(cmath.rect(1, get_yaw(observation)))
        observation, *_, info = env.step(agent.act(observation))
        sine = math.sin(get_yaw(observation))
        assert observation[101:] == pytest.approx([(1 - sine) / 2, (1 + sine) / 2], abs=1e-5)
        assert info["heading_error"] == pytest.approx(abs(get_yaw(observation)), abs=1e-5)
    onset = np.flatnonzero(forces)[0]
    impulse = sum(forces) * 0.004 / headings[onset]
    assert 300 <= onset <= 450
    assert (impulse.real, abs(impulse.imag)) == pytest.approx((0, 7 * 0.05), abs=1e-5)


def test_chemotaxis_cues_and_rewards():
    transitions = record_steps(gym.make("FlyChemotaxis-v0"), "best", 1)
    for observation, _, info in transitions:
        antennae = get_position(info) + cmath.rect(1, get_yaw(observation)) * np.array(
            [1 + 2j, 1 - 2j]
        )
        odour = np.exp(-abs(antennae - get_position(info, "source")) / 12)
        assert observation[101:] == pytest.approx(odour, abs=1e-5)
    distances = [abs(get_position(info) - get_position(info, "source")) for *_, info in transitions]
    assert distances[-1] <= 3 < min(distances[:-1])
    assert sum(transition[1] for transition in transitions) == pytest.approx(
        18 - distances[-1] + 10
    )


def test_escape_looming_follows_angular_size():
    transitions = record_steps(gym.make("FlyEscape-v0"), "tripod", 2)
    offsets = np.array(
        [get_position(info, "threat") - get_position(info) for *_, info in transitions]
    )
    onset = next(
        step for step, transition in enumerate(transitions) if transition[2]["threat_present"]
    )
    sizes = 2 * np.arctan(2 / abs(offsets))
    looming = np.minimum(sizes[1:] / np.pi + np.diff(sizes).clip(0) / 0.004 / 6, 1)
    assert abs(offsets[onset]) == pytest.approx(18)
    assert not np.any([transition[0][101:] for transition in transitions[:onset]])
    observations = [transition[0] for transition in transitions[onset + 1 :]]
    for observation, offset, strength in zip(
        observations, offsets[onset + 1 :], looming[onset:], strict=True
    ):
        side = math.sin(cmath.phase(offset) - get_yaw(observation))
        assert observation[101:] == pytest.approx(
            strength * np.array([1 + side, 1 - side]) / 2, abs=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["nca", "tripod", WALKER_PATH], ids=["still", "slow", "fast"])
def test_escape_hits_blind_fly_at_any_speed(agent):
    assert evaluate("FlyEscape-v0", agent, 4)["metrics"]["escaped"] == 0


@pytest.mark.parametrize("env_id", CUED_ENV_IDS[1:])
def test_stimulus_directions_are_uniform(env_id):
    env = gym.make(env_id)
    stimulus = "source" if env_id == "FlyChemotaxis-v0" else "threat"
    infos = [env.reset(seed=seed)[1] for seed in range(200)]
    azimuths = [cmath.phase(get_position(info, stimulus) - get_position(info)) for info in infos]
    assert np.histogram(azimuths, 8, (-np.pi, np.pi))[0].min() > 12


@pytest.mark.long
@pytest.mark.parametrize(
    ("env_id", "episodes", "measure", "sighted_range", "blind_range"),
    [
        ("FlyShove-v0", 3, "heading_error_deg", (0, 13), (30, 180)),
        ("FlyChemotaxis-v0", 4, "reached", (0.75, 1), (0, 0.25)),
        ("FlyEscape-v0", 8, "escaped", (0.75, 1), (0, 0.25)),
    ],
)
def test_shipped_automata_need_cues(env_id, episodes, measure, sighted_range, blind_range):
    for is_blind, (low, high) in ((False, sighted_range), (True, blind_range)):
        scores = evaluate(gym.make(env_id, blind=is_blind), "best", episodes)["metrics"]
        assert low <= scores[measure] <= high
        assert scores["upright_share"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "info_key", "channel"),
    [
        ("FlyShove-v0", "shoved", 0),
        ("FlyChemotaxis-v0", "distance", 1),
        ("FlyEscape-v0", "threat_present", 0),
    ],
)
def test_stimulus_is_rendered(fly, env_id, info_key, channel):
    def count_colored_pixels(frame):
        others = np.delete(frame, channel, axis=2).max(axis=2)
        return (frame[..., channel] > 1.8 * others + 30).sum()

    require_renderer(fly)
    env = gym.make(env_id, render_mode="rgb_array")
    agent = make_agent("best", env)
    agent.reset(seed=0)
    observation, _ = env.reset(seed=0)
    for _ in range(env.spec.max_episode_steps):
        observation, *_, info = env.step(agent.act(observation))
        if info[info_key]:
            break
    assert count_colored_pixels(env.render()) > count_colored_pixels(fly.unwrapped.draw()) + 500


def test_walk_mlp_raises_in_cued_task(fly, tmp_path):
    save_agent(make_agent("mlp", fly), tmp_path / "mlp.npz", fly)
    with pytest.raises(MisfitError, match=r"mlp\.npz: it was saved for FlyWalk-v0, and array"):
        make_agent(tmp_path / "mlp.npz", gym.make("FlyShove-v0"))


def test_shove_is_copied_and_cleared_by_reset():
    env = gym.make("FlyShove-v0")
    action = np.zeros(42)
    expected = record_steps(env, "tripod", 0, 3)[-1][0]
    env.reset(seed=0, options={"onset": 2})
    env.step(action)
    assert env.step(action)[-1]["shoved"]
    env_copy = copy.deepcopy(env)
    np.testing.assert_array_equal(env_copy.step(action)[0], env.step(action)[0])
    np.testing.assert_array_equal(record_steps(env, "tripod", 0, 3)[-1][0], expected)
