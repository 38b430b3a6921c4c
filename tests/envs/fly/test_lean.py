"""The lean body, against MuJoCo's own answers and FlyGym's walking fly."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from scipy import signal

from creaturegym import make_agent
from creaturegym.agents.fly.tripod import SWEEP
from creaturegym.benchmarks.studies import lean_physics
from creaturegym.envs.fly.ground import GROUNDS
from creaturegym.envs.fly.model import FlyModel
from creaturegym.layouts.lean_fly import OFFSETS
from creaturegym.layouts.mirror import get_mirror
from creaturegym.rollouts.runner import iterate_steps, run_episode


@pytest.fixture
def lean():
    return gym.make("FlyWalk-v0", body="lean", reset_noise=0)


def compute_mujoco_state(body):
    model = body.model.active_model
    data = mujoco.MjData(model)
    data.qpos = body.states[0, 1 : 1 + model.nq]
    mujoco.mj_forward(model, data)
    return model, data


def test_lean_mass_and_feet_match_flygym(lean):
    lean.reset(seed=0)
    lean.step(np.random.default_rng(0).uniform(-1, 1, 42))
    model, data = compute_mujoco_state(lean.unwrapped.body)
    meshed_model, meshed_data = lean.unwrapped.body.get_render_state(0)
    assert (model.nv, model.nu, model.nmesh, meshed_model.nv) == (48, 42, 0, 72)
    assert model.body_mass.sum() == pytest.approx(meshed_model.body_mass.sum())
    np.testing.assert_allclose(data.site_xpos, meshed_data.site_xpos, atol=1e-9)


def test_zero_action_stands(lean):
    trace = run_episode(lean, make_agent("still", lean), 0)
    assert np.ptp(trace["x_position"]) < 0.05
    assert trace["uprightness"].min() > 0.95
    assert trace["legs_down"].all()


def test_muscle_is_second_order_lag(lean):
    actions = np.random.default_rng(0).uniform(-1, 1, 30).astype(np.float32)
    lean.reset(seed=0)
    activations = [
        lean.step(np.full(42, action))[0][OFFSETS["activations"]][0] for action in actions
    ]
    lags = [1], np.convolve([0.01, 1], [0.01, 1])
    expected = signal.lsim(lags, [*actions, 0], 0.004 * np.arange(31), interp=False)[1]
    np.testing.assert_allclose(activations, expected[1:], atol=1e-6)


def test_observation_matches_current_state(lean):
    body = lean.unwrapped.body
    previous_qpos = None
    contacts = set()
    for runner in iterate_steps(gym.wrappers.TimeLimit(lean, 60), make_agent("tripod", lean), 0):
        model, data = compute_mujoco_state(body)
        observation = runner.observations[0]
        np.testing.assert_allclose(
            body.leg_states[0]["foot_positions"], data.site_xpos[:, :2] @ [1, 1j]
        )
        down = observation[OFFSETS["foot_contacts"]] == 1
        heights = data.site_xpos[:, 2]
        assert down[heights < 0.035].all()
        assert not down[heights > 0.06].any()
        assert runner.infos["legs_down"][0] == down @ 2 ** np.arange(6)
        contacts.add(runner.infos["legs_down"][0])
        np.testing.assert_allclose(observation[OFFSETS["gravity"]], -data.xmat[1, 6:], atol=1e-6)
        if previous_qpos is not None:
            velocity = np.zeros(model.nv)
            mujoco.mj_differentiatePos(model, velocity, 0.004, previous_qpos, data.qpos)
            np.testing.assert_allclose(10 * observation[OFFSETS["spin"]], velocity[3:6], atol=0.01)
            speed = 20 * np.linalg.norm(observation[OFFSETS["own_velocity"]])
            assert speed == pytest.approx(np.linalg.norm(velocity[:3]), abs=1e-3)
        previous_qpos = data.qpos.copy()
    assert len(contacts) > 4


def test_mirrored_action_mirrors_observation(lean):
    observation_mirror = get_mirror(lean.observation_space)
    action_mirror = get_mirror(lean.action_space)
    action = np.random.default_rng(0).uniform(-0.5, 0.5, 42)
    results = []
    for held_action in (action, action_mirror.reflect(action)):
        lean.reset(seed=0)
        results.append([lean.step(held_action)[0] for _ in range(4)][-1])
    before_clock = slice(OFFSETS["clock"].start)  # the clock's image is half a period later
    np.testing.assert_allclose(
        observation_mirror.reflect(results[0])[before_clock], results[1][before_clock], atol=0.03
    )
    assert abs(results[0] - results[1])[OFFSETS["spin"]].max() > 0.2


@pytest.mark.parametrize(
    "hertz", [12, *(pytest.param(hertz, marks=pytest.mark.slow) for hertz in (6, 9, 15, 18))]
)
def test_recorded_tripod_matches_flygym(hertz):
    expected = pytest.approx(lean_physics.measure_recorded_walk("flygym", hertz, 300), rel=0.15)
    assert lean_physics.measure_recorded_walk("lean", hertz, 300) == expected
    assert lean_physics.measure_tripod_walk(hertz, 300) == expected


def test_tripod_sweep_rotates_feet_about_body(lean):
    lean.reset(seed=0)
    model, data = compute_mujoco_state(lean.unwrapped.body)
    for foot in range(6):
        jacobian = np.zeros((3, model.nv))
        mujoco.mj_jacSite(model, data, jacobian, None, foot)
        expected = np.cross([0, 0, 1], data.site_xpos[foot] - data.subtree_com[1])
        np.testing.assert_allclose(jacobian[:, 6:] @ np.r_[SWEEP, -SWEEP], expected, atol=0.15)


@pytest.mark.parametrize("terrain", [None, "gapped", "blocks"])
@pytest.mark.parametrize("actions", lean_physics.EXTREME_ACTIONS)
def test_extreme_actions_keep_physics_stable(actions, terrain):
    depths, blew_up = lean_physics.measure_penetration(actions, terrain, 300)
    assert (len(depths), blew_up) == (301, False)
    assert depths.max() < 0.5  # as far as the fastest foot goes in one physics step
    assert np.median(depths) < 0.1


def test_divergence_terminates_only_its_env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = []
    for push in (0, 1e30):
        vector_env = gym.make_vec("FlyWalk-v0", 2, body="lean", threads=1)
        initial_observations, _ = vector_env.reset(seed=0)
        vector_env.body.flies["push"][0] = push
        results.append(vector_env.step(np.full((2, 42), 0.3)))
    observations, rewards, terminated, _, infos = results[1]
    assert (terminated.tolist(), infos["blew_up"].tolist()) == ([True, False], [True, False])
    np.testing.assert_array_equal(observations, [initial_observations[0], results[0][0][1]])
    assert rewards[0] == 0
    assert not list(tmp_path.iterdir())


def test_thread_count_does_not_change_results():
    actions = np.random.default_rng(0).uniform(-1, 1, (5, 300, 42))
    results = []
    for threads in (1, 3):
        vector_env = gym.make_vec("FlyWalk-v0", 300, body="lean", threads=threads)
        vector_env.reset(seed=0)
        results.append([vector_env.step(step_actions) for step_actions in actions])
    np.testing.assert_equal(*results)


def measure_ground_heights(model, points):
    data = mujoco.MjData(model)
    geom_id = np.zeros(1, np.int32)
    mujoco.mj_forward(model, data)
    rays = (np.array([x, y, 5.0]) for x, y in points)
    return 5 - np.array(
        [mujoco.mj_ray(model, data, ray, [0, 0, -1], None, 1, 1, geom_id) for ray in rays]
    )


@pytest.mark.parametrize(
    ("terrain", "world", "origin", "lift"),
    [
        ("gapped", "GappedTerrainWorld", (-10, 0), 0),
        ("blocks", "BlocksTerrainWorld", (-10, -20), 0.45),
        ("mixed", "MixedTerrainWorld", (-4, -20), 0),
    ],
)
def test_ground_matches_flygym(terrain, world, origin, lift):
    from flygym import compose

    lean_model = FlyModel("lean", ground=GROUNDS[terrain]).mujoco
    lean_model.qpos0[2] = 100  # out of the rays' way
    period = GROUNDS[terrain].period
    points = np.random.default_rng(0).uniform((0.1, 0.1), (period.real - 0.1, 5), (300, 2))
    expected_heights = (
        measure_ground_heights(getattr(compose, world)().mjcf_root.compile(), points + origin)
        - lift
    )
    assert np.isclose(measure_ground_heights(lean_model, points), expected_heights).mean() > 0.98
    assert np.ptp(expected_heights) > 0.3
    shift = (0, 2.6) if terrain == "mixed" else (2.6, 2.6)
    np.testing.assert_allclose(
        measure_ground_heights(lean_model, points - shift),
        measure_ground_heights(lean_model, points),
    )


@pytest.mark.slow
def test_large_batch_memory_is_bounded():
    assert lean_physics.measure_memory_megabytes(10240) < 120  # 68 MB is typical
