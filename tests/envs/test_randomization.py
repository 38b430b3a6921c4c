"""Physical parameters, per-env values, domain randomization and reset options."""

from functools import partial

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from support import SINGLE_CREATURE_ENV_IDS

from creaturegym import evaluate, make_agent, train
from creaturegym.benchmarks.contract.context import is_equal
from creaturegym.core.errors import InputError

BEING0_VALUES = {
    "start_distance": [1, 5, 2],
    "speed": [0.1, 0.03, 0],
    "turn_rate": [2, 1, 0.5],
    "lamp_intensity": [9, 0.5, 0.1],
    "falloff": [0, 0.3, 1],
    "drain": [0.5, 0.00115, 0],
}
WORM_VALUES = {
    "water_viscosity": [0.01, 0.001, 0],
    "land_viscosity": [0.02, 0.05, 0.08],
    "tangential_drag": [1, 0.1, 0],
    "normal_drag": [1, 3, 5],
    "strength": [0.5, 1, 2],
}
FLY_VALUES = {"mass": [0.7, 1, 2], "friction": [0.3, 1, 1], "strength": [1.5, 1, 0.5]}
PARAMETER_VALUES = {
    "Being0World-v2": BEING0_VALUES,
    "Being0Forage-v0": BEING0_VALUES,
    "Being0Glow-v0": BEING0_VALUES,
    "WormCrossing-v0": WORM_VALUES,
    "WormChemotaxis-v0": WORM_VALUES,
    "FlyJoystick-v0": FLY_VALUES,
    "FlyWalk-v0": FLY_VALUES,
}


def collect_rollout(envs, num_steps=14):
    """Return the results of a seeded reset and of `num_steps` random actions."""
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (num_steps, *envs.action_space.shape))
    return [envs.reset(seed=3), *map(envs.step, actions.astype(np.float32))]


def cover_with_land(env):
    """Shrink the worm's periodic pond until every point lies inside an island."""
    states = env.unwrapped.states
    states["zone_inner"] = 0
    states["zone_outer"] = 1e-9
    states["pond_period"] = 1e-12


def make_sync_vector_env(env_id, per_env_settings, **shared_settings):
    env_fns = [
        partial(gym.make, env_id, **settings, **shared_settings) for settings in per_env_settings
    ]
    return gym.vector.SyncVectorEnv(env_fns)


@pytest.mark.parametrize("env_id", PARAMETER_VALUES)
def test_per_env_parameters_match_single_envs(env_id):
    columns = PARAMETER_VALUES[env_id]
    rows = [{name: values[i] for name, values in columns.items()} for i in range(3)]
    native = gym.make_vec(env_id, 3, max_episode_steps=11, **columns)
    assert is_equal(
        collect_rollout(native),
        collect_rollout(make_sync_vector_env(env_id, rows, max_episode_steps=11)),
    )
    assert list(native.call("body_parameters")) == rows


@pytest.mark.parametrize("env_id", PARAMETER_VALUES)
def test_physical_parameters_affect_episode(env_id):
    assert gym.make(env_id).unwrapped.body_parameters().keys() == PARAMETER_VALUES[env_id].keys()
    for name, (value, *_) in PARAMETER_VALUES[env_id].items():
        default_env = gym.make(env_id)
        modified_env = gym.make(env_id, **{name: value})
        if "Worm" in env_id and name != "water_viscosity":
            cover_with_land(default_env)
            cover_with_land(modified_env)
        assert not is_equal(collect_rollout(default_env, 4), collect_rollout(modified_env, 4)), name


@pytest.mark.parametrize("env_id", PARAMETER_VALUES)
def test_randomize_is_seeded_and_preserves_initial_state(env_id):
    ranges = {name: (min(values), max(values)) for name, values in PARAMETER_VALUES[env_id].items()}
    native = gym.make_vec(env_id, 3, max_episode_steps=5, randomize=ranges)
    reversed_ranges = dict(reversed(ranges.items()))
    sync = make_sync_vector_env(env_id, [{}] * 3, max_episode_steps=5, randomize=reversed_ranges)
    assert is_equal(collect_rollout(native, 8), collect_rollout(sync, 8))

    second_parameters = native.call("body_parameters")
    first_episodes = collect_rollout(native, 5)
    first_parameters = native.call("body_parameters")
    assert len({tuple(row.values()) for row in (*first_parameters, *second_parameters)}) == 6
    assert all(
        ranges[key][0] <= row[key] <= ranges[key][1] for row in first_parameters for key in row
    )
    assert is_equal(
        first_episodes,
        collect_rollout(make_sync_vector_env(env_id, first_parameters, max_episode_steps=5), 5),
    )


def test_randomized_returns_match_single_episodes():
    env = gym.make("WormCrossing-v0", randomize={"strength": (0.3, 1.5)}, max_episode_steps=50)
    single_returns = [evaluate(env, "ncap", 1, seed)["returns"][0] for seed in range(4)]
    assert evaluate(env, "ncap", 4)["returns"] == single_returns


def test_being0_parameters_match_equations():
    body = {"start_distance": 2, "speed": 0.2, "lamp_intensity": 2, "falloff": 1, "drain": 0.003}
    env = gym.make("Being0World-v2", **body, turn_rate=1.5)
    assert env.reset(seed=0, options={"bearing": 0})[1]["distance"] == pytest.approx(2)
    _, reward, _, _, info = env.step([0, 1])
    assert info["distance"] == pytest.approx(2 - 0.02)
    harvest = 0.004 * np.sqrt(2) * 2 / (1 + 1.98**2)
    assert reward == pytest.approx(1000 * (harvest - 0.003 - 1e-4))
    assert env.step([1, 0])[4]["bearing"] == pytest.approx(-0.15)
    assert gym.make("Being0Forage-v0", start_distance=7).reset()[1]["distance"] == pytest.approx(7)


def test_worm_parameters_match_mujoco():
    columns = {name: values[::2] for name, values in WORM_VALUES.items()}
    chain_envs = gym.make_vec("WormCrossing-v0", 2, physics="chain", **columns)
    mujoco_envs = gym.make_vec("WormCrossing-v0", 2, physics="dm_control", **columns)
    actual_observations, *_ = collect_rollout(chain_envs, 6)[-1]
    expected_observations, *_ = collect_rollout(mujoco_envs, 6)[-1]
    assert actual_observations == pytest.approx(expected_observations, abs=1e-3)


@pytest.mark.parametrize("body", ["lean", "paper"])
def test_fly_parameters_have_expected_effects(body):
    def push_fly(**factors):
        """Push sideways with half the weight, and return the height and the displacement."""
        env = gym.make("FlyWalk-v0", body=body, reset_noise=0, **factors)
        env.reset(seed=0)
        fly = env.unwrapped.body.flies[0]
        stance = env.unwrapped.body.get_holding_action(0)
        for step in range(25):
            env.step(stance)
            fly["push"] = 5j if step > 10 else 0
        return fly["height"], fly["position"].imag

    height, drift = push_fly()
    assert push_fly(mass=3)[0] < height - 0.01
    assert push_fly(strength=0.2)[0] < height - 0.01
    assert push_fly(friction=0.1)[1] > drift + 1
    assert push_fly()[0] == height  # no other fly's model has changed


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        ("FlyJoystick-v0", {"randomize": {"frictoin": (1, 2)}}, "did you mean 'friction'"),
        ("FlyJoystick-v0", {"randomize": {"mass": (0.001, 1)}}, "mass=0.001"),
        ("FlyJoystick-v0", {"randomize": {"mass": (2, 1)}}, r"\(low, high\)"),
        ("FlyJoystick-v0", {"randomize": {"mass": (1, np.nan)}}, r"\(low, high\)"),
        ("FlyJoystick-v0", {"randomize": {"mass": 2}}, "randomize"),
        ("FlyJoystick-v0", {"randomize": {"mass": (1, 2)}, "mass": 3}, "both a value and a range"),
        ("WormCrossing-v0", {"randomize": {"normal_drag": (1, 50)}}, "too stiff"),
        ("WormCrossing-v0", {"normal_drag": [1, 50]}, "env 1.*too stiff"),
        ("WormCrossing-v0", {"strength": [1, np.nan]}, "env 1.*strength=nan"),
        ("WormCrossing-v0", {"strength": [1, 1, 1]}, "one for each of 2 envs"),
        ("WormCrossing-v0", {"strength": ["a", "b"]}, "array of numbers"),
        ("Being0World-v2", {"camera": [True, False]}, "camera"),
        ("Being0Glow-v0", {"start_distance": 0.5}, "at least 1"),
    ],
)
def test_invalid_parameter_values_raise(env_id, settings, message):
    with pytest.raises(InputError, match=message):
        gym.make_vec(env_id, 2, **settings)


def test_stiffness_is_validated_per_env():
    envs = gym.make_vec("WormCrossing-v0", 2, normal_drag=[7, 0], land_viscosity=[0, 15])
    assert np.isfinite(collect_rollout(envs)[-1][0]).all()


@pytest.mark.parametrize("env_id", [*SINGLE_CREATURE_ENV_IDS, "Being0Glow-v0"])
def test_unknown_reset_option_warns(env_id):
    for env in (gym.make(env_id), gym.make_vec(env_id, 2)):
        with pytest.warns(UserWarning, match="unknown reset option 'hedding'"):
            result = env.reset(seed=0, options={"hedding": 1})
        assert is_equal(result, env.reset(seed=0))


def test_being0_reset_options_set_initial_state():
    options = {"bearing": -0.5, "distance": 1.5, "charge": 0.9}
    for env in (gym.make("Being0Forage-v0"), gym.make_vec("Being0World-v2", 70)):
        observation, info = env.reset(seed=0, options=options)
        assert all(info[name] == pytest.approx(value) for name, value in options.items())
        assert (observation[..., 1] > observation[..., 0]).all()
    assert gym.make("Being0World-v2").reset(seed=0)[1]["charge"] == 0.5
    glow = pettingzoo.make("parallel", "Being0Glow-v0")
    assert glow.reset(options={"charge": 0.8})[1]["creature_1"]["charge"] == 0.8
    with pytest.raises(InputError, match="reset setting charge=2"):
        env.reset(options={"charge": 2})


def test_worm_reset_options_set_initial_state():
    env = gym.make("WormChemotaxis-v0", smell_noise=0)
    options = {"heading": 2, "joint_angles": np.zeros(5), "food_bearing": -1, "food_distance": 3}
    observation, info = env.reset(seed=0, options=options)
    pose = {name: quantity.values for name, quantity in env.unwrapped.body_pose().items()}
    nose = complex(pose["nose_x"], pose["nose_y"])
    assert (observation[:28] == 0).all()
    assert nose == pytest.approx(0.3 * np.exp(2j))
    assert complex(pose["food_x"], pose["food_y"]) - nose == pytest.approx(3 * np.exp(1j))
    assert observation[28] - env.reset(seed=0)[0][28] == pytest.approx(2 - info["food_distance"])


@pytest.mark.parametrize("body", ["lean", "paper"])
def test_fly_heading_option_rotates_path(body):
    env = gym.make("FlyWalk-v0", body=body, reset_noise=0)
    displacements = []
    agent = make_agent("tripod", env)
    for heading in (0, 2):
        observation, initial_info = env.reset(seed=0, options={"heading": heading})
        agent.reset(seed=0)
        for _ in range(40):
            observation, *_, info = env.step(agent.act(observation))
        x = info["x_position"] - initial_info["x_position"]
        y = info["y_position"] - initial_info["y_position"]
        displacements.append(complex(x, y) * np.exp(-1j * heading))
    assert abs(displacements[0]) > 0.2
    assert displacements[1] == pytest.approx(displacements[0], rel=0.15)


def test_fly_reset_options_set_stimulus():
    def collect_infos(env_id, **options):
        env = gym.make(env_id, body="lean")
        observation, info = env.reset(seed=0, options=options)
        return observation, [info, *(env.step(np.zeros(42))[4] for _ in range(12))]

    observation, (initial_info, *_) = collect_infos(
        "FlyChemotaxis-v0", heading=1, source_bearing=1, source_distance=9
    )
    offset = complex(
        initial_info["source_x"] - initial_info["x_position"], initial_info["source_y"]
    )
    assert offset == pytest.approx(9 * np.exp(2j), abs=0.1)
    assert observation[-2] > observation[-1]
    infos = collect_infos("FlyEscape-v0", onset=4, threat_bearing=-2)[1]
    assert [info["threat_present"] for info in infos[3:5]] == [False, True]
    assert infos[4]["threat_bearing"] == pytest.approx(-2, abs=0.02)
    for toward, sign in (("left", 1), ("right", -1)):
        infos = collect_infos("FlyShove-v0", onset=2, toward=toward)[1]
        assert [info["shoved"] for info in infos[1:3]] == [False, True]
        assert sign * infos[-1]["y_position"] > 0.1
    infos = collect_infos("FlyJoystick-v0", speed=7, turn=-1)[1]
    assert {(info["speed_command"], info["turn_command"]) for info in infos} == {(7, -1)}
    assert collect_infos("FlyTerrain-v0", heading=0.5)[1][0]["turn_command"] == pytest.approx(
        -2.5, abs=0.1
    )


@pytest.mark.parametrize(
    ("env_id", "num_envs"),
    [("Being0Forage-v0", 8300), ("Being0Glow-v0", 2060), ("WormChemotaxis-v0", 530)],
)
def test_threaded_stepping_is_bit_exact(env_id, num_envs):
    serial = gym.make_vec(env_id, num_envs, threads=1, max_episode_steps=2)
    threaded = gym.make_vec(env_id, num_envs, threads=3, max_episode_steps=2)
    assert threaded._num_threads == 2
    assert is_equal(collect_rollout(serial, 4), collect_rollout(threaded, 4))


def test_results_report_changed_randomization_ranges(tmp_path):
    ranges = {"randomize": {"speed": (0.01, 0.05)}, "max_episode_steps": 5}
    train("Being0World-v2", "kalman", tmp_path, settings={"lives": 1}, env_settings=ranges)
    assert evaluate(gym.make("Being0World-v2", **ranges), tmp_path, 1)["trained_with"] == {}
    default_env = gym.make("Being0World-v2", max_episode_steps=5)
    assert evaluate(default_env, tmp_path, 1)["trained_with"] == {
        "randomize": {"speed": [0.01, 0.05]}
    }


def test_set_attr_rejects_physical_parameters():
    with pytest.raises(InputError, match="pass its values to make_vec"):
        gym.make_vec("WormCrossing-v0", 2).set_attr("strength", [1, 2])
