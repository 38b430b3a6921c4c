"""Under a wrapper, an agent gets its true score or raises `MisfitError`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from creaturegym import (
    InputError,
    MisfitError,
    evaluate,
    make_agent,
    record,
    restore_wrappers,
    save_agent,
    train,
)
from creaturegym.agents.serialization import AGENT_FILE
from creaturegym.agents.wrapper_state import read_normalizers
from creaturegym.benchmarks.video import FrameRate

BEING0 = "Being0World-v2"
WORM = "WormCrossing-v0"
FLY = "FlyJoystick-v0"


def make_env(env_id=BEING0):
    return gym.make(env_id, max_episode_steps=12)


def get_returns(env, agent, **options):
    return evaluate(env, agent, 2, **options)["returns"]


def rescale_actions(env, low=-2, high=2):
    return wrappers.RescaleAction(env, np.float32(low), np.float32(high))


def normalize_and_clip(env):
    normalized = wrappers.NormalizeObservation(env)
    return wrappers.TransformObservation(normalized, lambda x: x.clip(-9, 9), env.observation_space)


def make_fitted_env(seed=0, update_running_mean=False):
    env = wrappers.NormalizeObservation(make_env())
    env.reset(seed=seed)
    for _ in range(10):
        env.step(np.ones(2))
    env.update_running_mean = update_running_mean
    return env


def save_linear_agent(path, env):
    agent = make_agent("linear", env)
    agent.set_parameters(np.random.default_rng(0).normal(0, 0.1, agent.get_parameters().shape))
    save_agent(agent, path, env)
    return path


def edit_saved_spaces(path, edit):
    header, arrays = AGENT_FILE.read(path)
    edit(header["spaces"])
    AGENT_FILE.write(path, header, arrays)


def train_agent(env, agent, output_directory, **options):
    options = {"trainer": "cma-es", "settings": {"generations": 1, "population": 4}} | options
    with ThreadPoolExecutor(1) as executor:
        return train(env, agent, output_directory, workers=executor, **options).agent


UNIT_CHANGING_WRAPPERS = {
    "rescale actions": rescale_actions,
    "clip rescaled actions": lambda env: wrappers.ClipAction(rescale_actions(env)),
    "discretize actions": lambda env: wrappers.DiscretizeAction(env, 3, multidiscrete=True),
    "normalize": wrappers.NormalizeObservation,
    "normalize and clip": normalize_and_clip,
    "rescale": lambda env: wrappers.RescaleObservation(env, np.float32(-1), np.float32(1)),
    "round": lambda env: wrappers.DtypeObservation(env, np.int32),
    "discretize": lambda env: wrappers.DiscretizeObservation(env, 3, multidiscrete=True),
    "stack": lambda env: wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 2)),
    "append time": wrappers.TimeAwareObservation,
}


@pytest.mark.parametrize("wrapper_name", UNIT_CHANGING_WRAPPERS)
@pytest.mark.parametrize(
    ("env_id", "specs"),
    [
        (BEING0, ["braitenberg", "kalman", "homing", "best", "mlp-ppo"]),
        (WORM, ["reflex", "ncap", "nmap-ppo", "linear-best"]),
        (FLY, ["tripod", "best"]),
    ],
)
def test_wrapper_that_changes_units_raises_misfit_error(env_id, specs, wrapper_name):
    env = UNIT_CHANGING_WRAPPERS[wrapper_name](make_env(env_id))
    for spec in specs:
        with pytest.raises(MisfitError):
            make_agent(spec, env)
        with pytest.raises(MisfitError):
            evaluate(env, spec, 1)


@pytest.mark.parametrize(
    "wrapper",
    [
        wrappers.ClipAction,
        lambda env: wrappers.ClipAction(wrappers.ClipAction(env)),
        lambda env: wrappers.RecordEpisodeStatistics(wrappers.ClipAction(env)),
        partial(rescale_actions, low=-1, high=1),
        wrappers.FlattenObservation,
    ],
)
@pytest.mark.parametrize("spec", ["braitenberg", "mlp-ppo", "random"])
def test_wrapper_that_keeps_units_preserves_scores(wrapper, spec):
    assert get_returns(wrapper(make_env()), spec) == get_returns(make_env(), spec)


def test_still_rejects_only_shifted_actions():
    expected = get_returns(make_env(), "still")
    assert get_returns(rescale_actions(make_env()), "still") == expected
    assert get_returns(rescale_actions(make_env(), 0, 1), "constant") == expected
    with pytest.raises(MisfitError, match="moves zero"):
        make_agent("still", rescale_actions(make_env(), 0, 1))


def test_agents_that_ignore_observations_accept_normalization():
    for spec in ("oracle", "open-loop-best"):
        assert get_returns(make_fitted_env(), spec) == get_returns(make_env(), spec)


def test_unsaved_agent_rejects_spaces_other_than_its_own():
    agent = make_agent("mlp", make_env())
    with pytest.raises(MisfitError, match="built for actions"):
        evaluate(rescale_actions(make_env()), agent)
    with pytest.raises(MisfitError, match="built for observations"):
        evaluate(make_fitted_env(), agent)


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_vector_wrappers_are_validated(mode):
    vector_env = gym.make_vec(BEING0, 2, mode)
    for wrapped in (
        wrappers.vector.RescaleAction(vector_env, np.float32(-2), np.float32(2)),
        wrappers.vector.NormalizeObservation(vector_env),
    ):
        for spec in ("braitenberg", "mlp-ppo"):
            with pytest.raises(MisfitError):
                make_agent(spec, wrapped)
    assert make_agent("mlp-ppo", wrappers.vector.ClipAction(vector_env)).action_space.is_bounded()


@pytest.mark.parametrize("mode", ["sync", pytest.param("async", marks=pytest.mark.slow)])
def test_sub_env_wrappers_are_validated_and_restored(mode, tmp_path):
    fitted_env = make_fitted_env()
    path = save_linear_agent(tmp_path / "agent.npz", fitted_env)
    vector_env = gym.make_vec(
        BEING0, 2, mode, wrappers=[wrappers.NormalizeObservation, wrappers.ClipAction]
    )
    try:
        for spec in ("braitenberg", "mlp-ppo", path):
            with pytest.raises(MisfitError, match=r"observations|NormalizeObservation"):
                make_agent(spec, vector_env)
        restore_wrappers(path, vector_env)
        make_agent(path, vector_env)
        expected = [fitted_env.reset(seed=seed)[0] for seed in (0, 1)]
        np.testing.assert_array_equal(vector_env.reset(seed=0)[0], expected)
    finally:
        vector_env.close()


def test_multi_agent_env_rejects_wrapper_that_merges_agents():
    with pytest.raises(MisfitError, match="one row for each of its 2 creatures"):
        make_agent("random", wrappers.FlattenObservation(make_env("Being0Glow-v0")))


@pytest.mark.parametrize(
    "options",
    [{}, {"trainer": "ppo", "settings": {"steps": 32, "envs": 2, "rollout_steps": 16}}],
)
def test_training_under_clip_action_equals_unwrapped_training(options, tmp_path):
    expected = train_agent(make_env(), "mlp", tmp_path / "unwrapped", **options)
    actual = train_agent(wrappers.ClipAction(make_env()), "mlp", tmp_path / "clipped", **options)
    np.testing.assert_array_equal(actual.get_parameters(), expected.get_parameters())
    assert get_returns(make_env(), tmp_path / "clipped") == get_returns(make_env(), expected)


def test_file_with_infinite_action_bounds_loads_under_clip_action(tmp_path):
    path = save_linear_agent(tmp_path / "agent.npz", make_env())
    limit = float(np.finfo(np.float32).max)
    edit_saved_spaces(path, lambda spaces: spaces.update(action_bounds=[[-limit] * 2, [limit] * 2]))
    make_agent(path, wrappers.ClipAction(make_env()))
    with pytest.raises(MisfitError, match="actions had other bounds"):
        make_agent(path, make_env())


@pytest.mark.parametrize("update_running_mean", [False, True])
def test_saved_agent_is_scored_with_its_own_statistics(update_running_mean, tmp_path):
    training_env = make_fitted_env(0, update_running_mean)
    path = save_linear_agent(tmp_path / "agent.npz", training_env)
    expected = get_returns(training_env, path)
    for env in (wrappers.NormalizeObservation(make_env()), make_fitted_env(seed=1)):
        original_states = read_normalizers(env)
        assert get_returns(env, path) == expected
        with ThreadPoolExecutor(2) as executor:
            assert get_returns(env, path, workers=executor) == expected
        assert float(record(env, path).reward.sum()) == pytest.approx(expected[0])
        assert read_normalizers(env) == original_states
        with pytest.raises(MisfitError, match=r"count=11.*restore_wrappers"):
            make_agent(path, env)
        restore_wrappers(path, env)
        assert read_normalizers(env) == read_normalizers(training_env)
        make_agent(path, env)


def test_trained_agent_keeps_its_statistics(tmp_path):
    agent = train_agent(make_fitted_env(), "linear", tmp_path / "first")
    new_env = wrappers.NormalizeObservation(make_env())
    for spec in (agent, tmp_path / "first"):
        assert get_returns(new_env, spec) == get_returns(make_fitted_env(), spec)
        with pytest.raises(MisfitError, match="restore_wrappers"):
            train_agent(new_env, spec, tmp_path / "second")


def test_normalizer_is_required_despite_unchanged_bounds(tmp_path):
    path = save_linear_agent(tmp_path / "agent.npz", normalize_and_clip(make_env()))
    with pytest.raises(MisfitError, match="expects 1 NormalizeObservation"):
        evaluate(make_env(), path)
    with pytest.raises(MisfitError, match=r"sizes \[12\]"):
        restore_wrappers(path, make_env())


def test_file_without_statistics_warns_under_new_normalizer(tmp_path):
    path = save_linear_agent(tmp_path / "agent.npz", make_fitted_env())
    expected = get_returns(make_fitted_env(), path)
    edit_saved_spaces(path, lambda spaces: spaces.pop("normalizers"))
    assert get_returns(make_fitted_env(), path) == expected
    with pytest.warns(UserWarning, match="holds no NormalizeObservation statistics"):
        make_agent(path, wrappers.NormalizeObservation(make_env()))
    with pytest.raises(InputError, match="must hold its wrappers' statistics"):
        restore_wrappers(path, make_fitted_env())


@pytest.mark.parametrize("env_id", [BEING0, WORM, FLY])
@pytest.mark.parametrize("wrapper", [wrappers.RepeatAction, wrappers.MaxAndSkipObservation])
def test_measures_include_skipped_steps(env_id, wrapper):
    agent = make_agent("constant", make_env(env_id))
    agent.set_parameters(np.linspace(0.1, 0.3, agent.get_parameters().size))
    env = wrapper(gym.make(env_id, max_episode_steps=120), 4)
    description = str(env)
    expected = evaluate(env.env, agent, 1)["metrics"]
    assert evaluate(env, agent, 1)["metrics"] == pytest.approx(expected)
    assert str(env) == description


def test_agent_is_closed_only_if_built_from_spec():
    closed_agents = []

    class ClosableAgent:
        expects_env_units = True

        def __init__(self, observation_space, action_space):
            pass

        def reset(self, seed=None):
            pass

        def act(self, observation):
            return [0, 0]

        def close(self):
            closed_agents.append(self)

    evaluate(make_env(), make_agent(ClosableAgent, make_env()), 1)
    assert not closed_agents
    evaluate(make_env(), ClosableAgent, 1)
    assert len(closed_agents) == 1
    with pytest.raises(MisfitError):
        evaluate(rescale_actions(make_env()), ClosableAgent, 1)
    with pytest.raises(MisfitError):
        make_agent(ClosableAgent, rescale_actions(make_env()))
    assert len(closed_agents) == 3


def test_recording_time_and_video_speed_include_skipped_steps():
    env = wrappers.RepeatAction(make_env(), 4)
    np.testing.assert_allclose(record(env, "still").time, [0, 0.4, 0.8])
    assert FrameRate.from_env(env, 1).fps == FrameRate.from_env(make_env(), 1).fps / 4


def test_result_notes_changed_wrapper_argument(tmp_path):
    trained = train_agent(wrappers.RepeatAction(make_env(), 4), "linear", tmp_path)
    for repeat_count, expected in [(4, {}), (2, {"wrappers": ["RepeatAction(num_repeats=4)"]})]:
        env = wrappers.RepeatAction(make_env(), repeat_count)
        assert evaluate(env, trained, 1)["trained_with"] == expected
