"""The legs' phases, which are the measurements behind each gait's name in the manual."""

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import make_agent
from creaturegym.benchmarks.studies.coordination import (
    compute_leg_phases,
    compute_neighbor_overlap,
)
from creaturegym.envs.fly.gait_metrics import get_footfalls
from creaturegym.rollouts.runner import run_episode


def record_footfalls(env_id, agent, step_count, **settings):
    env = gym.make(env_id, step_count, **settings)
    return get_footfalls(run_episode(env, make_agent(agent, env), 1000))[50:]


def assert_phases(is_down, expected, tolerance):
    errors = (compute_leg_phases([is_down]) - expected + 0.5) % 1 - 0.5
    assert abs(errors).max() < tolerance


@pytest.mark.parametrize(
    ("phases", "overlap"),
    [([0, 0.5, 0, 0.5, 0, 0.5], 0), ([0, 0.25, 0.5, 0.5, 0.75, 0], 0.6), ([0] * 6, 0.4)],
    ids=["tripod", "wave", "pronk"],
)
def test_synthetic_gait_is_measured(phases, overlap):
    delayed_steps = np.arange(400)[:, None] - 20 * np.array(phases)
    is_down = delayed_steps % 20 < 12
    assert_phases(is_down, phases, 1e-3)
    assert compute_neighbor_overlap([is_down]) == pytest.approx(overlap)


def test_shipped_lean_walker_is_not_a_tripod():
    is_down = record_footfalls("FlyJoystick-v0", "best", 300, speed=20, turn=0)
    assert_phases(is_down, [0, 0.52, 0.4, 0.5, 0.02, 0.9], 0.05)
    assert compute_neighbor_overlap([is_down]) == pytest.approx(0.59, abs=0.08)


def test_shipped_lean_walker_steps_at_zero_command():
    is_down = record_footfalls("FlyJoystick-v0", "best", 300, speed=0, turn=0)
    landings_in_one_second = (is_down[1:] & ~is_down[:-1]).sum(axis=0)
    assert landings_in_one_second[[0, 2, 3, 5]] == pytest.approx([12] * 4, abs=2)


def test_tripod_agent_alternates_two_sets_of_legs():
    is_down = record_footfalls("FlyJoystick-v0", "tripod", 300, speed=20, turn=0)
    assert_phases(is_down, [0, 0.5, 0, 0.5, 0, 0.5], 0.2)
    assert compute_neighbor_overlap([is_down]) < 0.06


@pytest.mark.slow
def test_shipped_automaton_bounds_with_both_sides_in_phase():
    is_down = record_footfalls("FlyWalk-v0", "best", 150)
    assert_phases(is_down, [0, 0, 0.85, 0, 0, 0.85], 0.06)
