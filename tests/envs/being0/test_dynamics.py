"""`Being0World` against an independent implementation that uses angles and NumPy's functions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from scipy import stats

import creaturegym
from creaturegym.envs.being0.env import measure_episode
from creaturegym.layouts.being0 import CURRENT_LIMIT
from creaturegym.rollouts.runner import run_episode

FALLOFF_AND_DRAIN = {"v1": (0.00025, 0.0023), "v2": (0.3, 0.00115)}
ALL_OPTIONS = {"camera": True, "drift": True, "meter_noise": 0.03, "motor_lag": True}


class ReferenceWorld:
    def __init__(self, version, bearing, motor_lag=False, reverse_motors_at=np.inf, **_):
        self.falloff, self.drain = FALLOFF_AND_DRAIN[version]
        self.lag = 0.7 if motor_lag else 0
        self.reversal_step = reverse_motors_at
        self.position = -5 + 0j
        self.heading = -bearing
        self.charge = 0.5
        self.applied = np.zeros(2)
        self.step_count = 0

    def step(self, action):
        """Return the reward, the bearing, the distance and the noiseless panel voltages."""
        self.applied = self.lag * self.applied + (1 - self.lag) * action.astype(float)
        turn, forward = self.applied * (-1 if self.step_count >= self.reversal_step else 1)
        self.step_count += 1
        self.heading += 0.1 * turn
        self.position += 0.003 * forward * np.exp(1j * self.heading)
        self.position *= max(1, 0.3 / abs(self.position))
        bearing = np.angle(-self.position * np.exp(-1j * self.heading))
        distance = abs(self.position)
        intensity = 0.5 / (1 + self.falloff * distance**2)
        light = intensity * np.maximum(0, np.cos(bearing + np.radians([-45, 45])))
        net_current = 0.004 * light.sum() - self.drain - 1e-4 * (self.applied**2).sum()
        self.charge = np.clip(self.charge + 0.1 * net_current, 0, 1)
        return 1000 * net_current, bearing, distance, np.log1p(light / 0.02) / np.log(26)


@pytest.mark.parametrize("version", FALLOFF_AND_DRAIN)
@pytest.mark.parametrize(
    "options",
    [{}, {"camera": True, "motor_lag": True}, {"dim_panels": True, "reverse_motors_at": 900}],
)
def test_step_matches_reference_equations(version, options):
    env = gym.make(f"Being0World-{version}", **options)
    rng = np.random.default_rng(0)
    _, info = env.reset(seed=4)
    reference = ReferenceWorld(version, info["bearing"], **options)
    panel_errors = []
    min_distance = 5
    for step in range(2600):
        mean_action = [info["bearing"], 1.5] if 200 < step < 2300 else [0.7, 0]
        sign = -1 if step >= reference.reversal_step else 1
        action = np.clip(sign * rng.normal(mean_action, 0.5), -1, 1).astype(np.float32)
        observation, reward, _, _, info = env.step(action)
        expected_reward, bearing, distance, volts = reference.step(action)

        actual = [reward, info["bearing"], info["distance"], info["charge"]]
        assert actual == pytest.approx(
            [expected_reward, bearing, distance, reference.charge], abs=1e-6
        )
        is_visible = options.get("camera", False) and abs(bearing) <= np.radians(30)
        left, right = observation[:2]
        expected = [left - right, (left + right) / 2, reference.charge, reward / 2]
        expected += [
            is_visible * np.sin(bearing),
            is_visible * np.cos(bearing),
            0,
            0,
            *reference.applied,
        ]
        assert observation[2:] == pytest.approx(expected, abs=1e-6)
        if options.get("dim_panels"):
            assert not observation[:4].any()
        else:
            panel_errors += list((observation[:2] - volts)[(volts > 0.02) & (volts < 0.98)])
        min_distance = min(min_distance, info["distance"])
    assert min_distance == 0.3
    if not options.get("dim_panels"):
        assert stats.kstest(np.divide(panel_errors, 0.002), "norm").pvalue > 1e-3


def test_reset_has_uniform_bearing_and_resting_current():
    observations, infos = gym.make_vec("Being0World-v2", 2000).reset(seed=0)
    assert stats.kstest(infos["bearing"], "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01
    np.testing.assert_allclose(infos["distance"], 5, rtol=1e-14)
    light = np.maximum(0, np.cos(infos["bearing"][:, None] + np.radians([-45, 45]))).sum(axis=1)
    np.testing.assert_allclose(2 * observations[:, 5], 4 * light * 0.5 / 8.5 - 1.15, atol=1e-6)


def test_meter_noise_affects_reward_not_charge():
    def run_with_noise(meter_noise):
        env = gym.make("Being0World-v2", meter_noise=meter_noise)
        return run_episode(env, creaturegym.make_agent("random", env), 0)

    clean = run_with_noise(0)
    noisy = run_with_noise(0.03)
    np.testing.assert_array_equal(clean["charge"], noisy["charge"])
    assert stats.kstest((noisy["reward"] - clean["reward"]) / 0.03, "norm").pvalue > 0.01
    assert clean["reward"].sum() * 1e-4 == pytest.approx(clean["charge"][-1] - 0.5)
    largest_gaussian = np.sqrt(-2 * np.log(2**-24))  # from the smallest uniform
    assert (2.3 + 0.2 + largest_gaussian) / 2 < CURRENT_LIMIT


def test_lamp_drift_has_expected_speed_and_noise():
    env = gym.make("Being0World-v2", drift=True)
    trace = run_episode(env, creaturegym.make_agent("still", env), 0)
    displacements = np.diff(trace["distance"] * np.exp(1j * trace["bearing"]))
    np.testing.assert_allclose(abs(displacements), 0.001, rtol=1e-4)
    assert np.angle(displacements[1:] / displacements[:-1]).std() == pytest.approx(
        0.1 * np.sqrt(0.1), rel=0.05
    )


def test_full_battery_still_gives_reward():
    env = gym.make("Being0World-v2", max_episode_steps=6000)
    trace = run_episode(env, creaturegym.make_agent("oracle", env), 0)
    assert trace["charge"][-1] == 1
    assert trace["reward"][-1] > 1


def test_zero_charge_terminates_permanently():
    env = gym.make("Being0World-v1")
    trace = run_episode(env, creaturegym.make_agent("still", env), 0)
    assert len(trace["charge"]) < 3750
    _, reward, terminated, truncated, info = env.step([1, 1])
    assert (reward, terminated, truncated, info["charge"]) == (0, True, False, 0)
    assert info["bearing"] == pytest.approx(trace["bearing"][-1])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_vector_env_matches_single_envs_across_terminations(mode):
    options = ALL_OPTIONS | {"reverse_motors_at": 50}
    native = gym.make_vec("Being0World-v1", 70, autoreset_mode=mode, **options)
    sync = gym.make_vec("Being0World-v1", 70, "sync", {"autoreset_mode": mode}, **options)
    assert data_equivalence(native.reset(seed=0), sync.reset(seed=0), exact=True)
    rng = np.random.default_rng(0)
    termination_steps = set()
    for step in range(2600):
        actions = rng.uniform(-1, 1, (70, 2)).astype(np.float32)
        actual = native.step(actions)
        expected = sync.step(actions)
        assert data_equivalence(actual, expected, exact=True)
        _, _, terminated, _, _ = actual
        if terminated.any():
            termination_steps.add(step)
    assert len(termination_steps) > 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"meter_noise": -1}, "meter_noise=-1"),
        ({"meter_noise": float("nan")}, "meter_noise=nan"),
        ({"meter_noise": True}, "should be a number"),
        ({"camera": "sometimes"}, "camera='sometimes'"),
        ({"reverse_motors_at": 1.5}, "reverse_motors_at=1.5"),
        ({"metre_noise": 0.1}, "did you mean 'meter_noise'"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("Being0World-v2", **options)


def test_options_accept_numpy_scalars():
    options = {"camera": np.True_, "meter_noise": np.float32(0.5), "reverse_motors_at": np.int64(3)}
    parsed = gym.make("Being0World-v2", **options).unwrapped.options
    assert (parsed.camera, parsed.meter_noise, parsed.reverse_motors_at) == (True, 0.5, 3)


def test_measures_use_episode_minimum_and_last_epoch():
    bearing = np.radians(np.r_[np.full(250, 90), np.tile([10, -10], 125), np.full(99, 170)])
    charge = np.r_[0.5, 0.25, np.full(597, 0.9)]
    scores = measure_episode({"bearing": bearing, "charge": charge, "distance": charge})
    assert scores["orientation_error_deg"] == pytest.approx(10)
    assert (scores["survived"], scores["final_charge"]) == (0, 0.9)
