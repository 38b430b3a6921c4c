"""A fly with any allowed physical parameters starts at rest in its own stance."""

import itertools
import pickle

import gymnasium as gym
import numpy as np
import pytest

from creaturegym.core.errors import InputError

MASSES = (0.5, 1, 3, 4)
FRICTIONS = (0.05, 1, 4)
STRENGTHS = (0.05, 0.3, 1, 2)


def make_grid(env_id, **settings):
    mass, friction, strength = np.transpose([*itertools.product(MASSES, FRICTIONS, STRENGTHS)])
    return gym.make_vec(
        env_id, len(mass), mass=mass, friction=friction, strength=strength, threads=1, **settings
    )


def hold_still(vector_env, step_count):
    """Return the rewards and terminations of each step."""
    vector_env.reset(seed=0)
    steps = [vector_env.step(np.zeros(vector_env.action_space.shape)) for _ in range(step_count)]
    return np.array([step[1] for step in steps]), np.array([step[2] for step in steps])


def test_still_fly_never_falls():
    _, terminated = hold_still(make_grid("FlyJoystick-v0"), 60)
    assert not terminated.any()


def test_still_fly_has_no_sag_penalty():
    rewards, _ = hold_still(make_grid("FlyWalk-v0", body="lean"), 30)
    assert rewards.sum(axis=0).min() > -0.5  # the penalty is 0.05 a step


def test_randomized_fly_stands_after_autoreset():
    ranges = {"mass": (2, 4), "friction": (0.05, 4), "strength": (0.05, 1)}
    vector_env = gym.make_vec(
        "FlyJoystick-v0", 8, randomize=ranges, max_episode_steps=12, threads=1
    )
    _, terminated = hold_still(vector_env, 40)
    assert not terminated.any()


@pytest.mark.parametrize("body", ["lean", "flygym", "paper"])
def test_heavy_fly_starts_at_rest_at_default_position(body):
    env = gym.make("FlyWalk-v0", body=body, mass=3, reset_noise=0)
    _, info = env.reset(seed=0)
    model = env.unwrapped.body.model
    fly = env.unwrapped.body.flies[0]
    start_height = fly["height"]
    assert [info["x_position"], info["y_position"]] == model.settled_position[:2].tolist()
    assert start_height < model.settled_position[2] - 0.15
    for _ in range(8):
        env.step(model.neutral_action if body == "paper" else np.zeros(42))
        assert fly["height"] == pytest.approx(start_height, abs=0.02)


def test_terrain_start_has_flat_ground_stance():
    heights = []
    for env_id in "FlyJoystick-v0", "FlyTerrain-v0":
        env = gym.make(env_id, strength=0.3)
        env.reset(seed=0, options={"heading": 1})
        heights.append(env.unwrapped.body.flies[0]["standing_height"])
    assert heights == pytest.approx([0.55, 0.55], abs=0.02)


def test_heavy_fly_still_falls_when_it_collapses():
    env = gym.make("FlyJoystick-v0", mass=3, weaken="muscle_commands=0", lesion_step=5)
    env.reset(seed=0)
    terminated = [env.step(np.zeros(42))[2] for _ in range(20)]
    assert terminated.index(True) >= 5


def test_high_friction_does_not_sink_feet():
    vector_env = gym.make_vec("FlyJoystick-v0", 3, friction=[1, 2, 4], reset_noise=0)
    hold_still(vector_env, 30)
    assert np.ptp(vector_env.body.flies["height"]) < 0.01


def test_editing_one_model_leaves_equal_variant_unchanged():
    edited = gym.make("FlyJoystick-v0", mass=1.7)
    other = pickle.loads(pickle.dumps(gym.make("FlyJoystick-v0", mass=1.7)))
    expected, _ = edited.reset(seed=0)
    edited.unwrapped.body.model.mujoco.opt.gravity[2] /= 2
    assert not np.array_equal(edited.reset(seed=0)[0], expected)
    assert np.array_equal(other.reset(seed=0)[0], expected)


@pytest.mark.parametrize("body", ["flygym", "paper"])
def test_unstable_substeps_raise(body):
    with pytest.raises(InputError, match=f"substeps must be at least 10 with body='{body}', got 2"):
        gym.make("FlyWalk-v0", body=body, substeps=2)


def test_weakened_fly_starts_in_settled_stance():
    vector_env = gym.make_vec("FlyJoystick-v0", 2, weaken="muscle_commands=0.3")
    _, terminated = hold_still(vector_env, 20)
    assert not terminated.any()


def test_repeated_weaken_name_raises():
    with pytest.raises(InputError, match="weaken must give 'lf' one fraction"):
        gym.make("FlyJoystick-v0", weaken="lf=0.5, lf=0.2")
