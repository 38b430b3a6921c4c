"""Lesions of bodies and of agents."""

import shlex

import gymnasium as gym
import numpy as np
import pytest
import torch
from command_line import run_command
from hypothesis import given
from hypothesis import strategies as st

from creaturegym import evaluate, make_agent, record, train
from creaturegym.agents.parametric import unflatten_parameters
from creaturegym.benchmarks.contract.context import is_equal
from creaturegym.core.errors import InputError
from creaturegym.core.lesions import build_selection_mask
from creaturegym.trainers.imitation.fit import compute_unclipped_actions

ONSET = 6
BODY_LESIONS = {
    "Being0World-v2": {"weaken": "forward=0.5", "freeze": "turn", "blank": "panel_left,charge"},
    "Being0Glow-v0": {"freeze": ["forward"], "blank": "glow"},
    "WormChemotaxis-v0": {"weaken": {"torques[0:2]": 0.3}, "freeze": "joint3", "blank": "smell"},
    "FlyJoystick-v0": {"weaken": "rm=0.1", "freeze": "lf", "blank": "foot_contacts[0]"},
    "FlyShove-v0": {"weaken": "lh_tibia_pitch=0", "freeze": "rf", "blank": "cues"},
}
# The env id, the agent, its `silence`, and the state group and index that must become zero.
AGENT_LESIONS = {
    "mlp": ("FlyJoystick-v0", "best", "layer0[0:20],layer1[3]", "layer0", np.s_[:20]),
    "cfc": ("WormCrossing-v0", "cfc-best", "units[1],units[2]", "units", np.s_[1:3]),
    "kalman": ("Being0World-v2", "kalman", "units[64:]", "units", np.s_[64:]),
    "loaded": ("Being0World-v2", "kalman-lifetime", "units[:9]", "units", np.s_[:9]),
    "being0": ("Being0Glow-v0", "being0", "units", "units", np.s_[:]),
    "nca": ("FlyWalk-v0", "best", "cells[2:4, 1], grid[3]", "grid", np.s_[:, 2:4, 1]),
    "context": ("WormCrossing-v0", "nmap-ppo", "context[0]", "context", np.s_[0]),
    "hidden": ("WormCrossing-v0", "nmap-ppo", "hidden[:4],manager", "hidden", np.s_[:4]),
    "mode": ("WormCrossing-v0", "nmap-ppo", "mode", "mode", np.s_[...]),
}


def run_staggered_episodes(envs):
    """Reset one env early, so that the onsets fall on different steps."""
    actions = np.random.default_rng(0).uniform(-0.4, 0.4, (14, *envs.action_space.shape))
    results = [envs.reset(seed=0)]
    for step, action in enumerate(actions.astype(np.float32)):
        results.append(envs.step(action))
        if step == 1:
            results.append(envs.reset(options={"reset_mask": np.arange(3) == 1}))
    return results


@pytest.mark.parametrize("env_id", BODY_LESIONS)
@pytest.mark.parametrize("onset", [0, 3])
def test_lesioned_vector_env_matches_single_envs(env_id, onset):
    settings = BODY_LESIONS[env_id] | {"lesion_step": onset, "max_episode_steps": 5}
    native = gym.make_vec(env_id, 3, **settings)
    sync = gym.make_vec(env_id, 3, "sync", **settings)
    assert is_equal(run_staggered_episodes(native), run_staggered_episodes(sync))


@pytest.mark.parametrize("env_id", BODY_LESIONS)
@pytest.mark.parametrize("lesion_type", ["weaken", "freeze", "blank"])
def test_body_lesion_starts_at_onset_each_episode(env_id, lesion_type):
    lesion = {lesion_type: BODY_LESIONS[env_id].get(lesion_type, "turn=0.5"), "lesion_step": ONSET}
    intact_env = gym.make(env_id, max_episode_steps=ONSET + 3)
    lesioned_env = gym.make(env_id, max_episode_steps=ONSET + 3, **lesion)
    record(lesioned_env, "random")  # the next episode must start intact
    lesioned = record(lesioned_env, "random").observation.values[0]
    intact = record(intact_env, "random").observation.values[0]
    first_step = ONSET if lesion_type == "blank" else ONSET + 1
    differs = (lesioned != intact).reshape(len(lesioned), -1).any(axis=1)
    assert not differs[:first_step].any()
    # The blanked foot may be off the ground, and then it already reads zero.
    assert differs[first_step] or (lesion_type, env_id) == ("blank", "FlyJoystick-v0")


def test_weaken_scales_action_and_blank_zeroes_observation():
    env = gym.make("Being0World-v2", **BODY_LESIONS["Being0World-v2"], max_episode_steps=20)
    data = record(env, "random")
    intact_env = gym.make("Being0World-v2")
    intact_env.reset(seed=0)
    rewards = [intact_env.step(action * [0, 0.5])[1] for action in data.action.values[0]]
    assert rewards == data.reward.values[0].tolist()
    assert not data.observation.sel(sense=["panel_left", "charge"]).any()
    assert data.observation.sel(sense="panel_mean").all()


def test_frozen_worm_joint_matches_mujoco():
    lesion = {"freeze": "joint2", "lesion_step": 20, "max_episode_steps": 120}

    def record_joint_angles(physics):
        env = gym.make("WormCrossing-v0", physics=physics, **lesion)
        return record(env, "open-loop-best").observation.values[0, :, :5]

    actual = record_joint_angles("chain")
    expected = record_joint_angles("dm_control")
    angle_ranges = abs(actual[20:] - actual[20]).max(axis=0)
    assert angle_ranges[2] < 0.12 < 0.5 < angle_ranges[[1, 3]].min()
    assert actual[:30] == pytest.approx(expected[:30], abs=1e-3)


@pytest.mark.parametrize("env_id", ["FlyJoystick-v0", "FlyWalk-v0"])
def test_frozen_fly_leg_holds_pose(env_id):
    env = gym.make(env_id, freeze="lm", lesion_step=10, max_episode_steps=50)
    angles = record(env, "tripod").pose_joint_angles[0, 22:]
    angle_ranges = (angles.max("step") - angles.min("step")).values.reshape(6, 7).max(axis=1)
    assert angle_ranges[1] < 0.12 < 0.3 < np.delete(angle_ranges, 1).min()


def test_weaken_all_joints_equals_lower_strength():
    def compute_returns(**settings):
        env = gym.make("FlyJoystick-v0", max_episode_steps=20, **settings)
        return evaluate(env, "best", 2)["returns"]

    assert compute_returns(weaken="muscle_commands=0.5") == compute_returns(strength=0.5)


@pytest.mark.parametrize("name", AGENT_LESIONS)
def test_silenced_units_are_zero_from_onset(name):
    env_id, spec, silence, group, index = AGENT_LESIONS[name]
    env = gym.make(env_id, max_episode_steps=ONSET + 4)
    agent = make_agent(spec, env.unwrapped, silence=silence, lesion_step=ONSET)
    lesioned = record(env, agent, episodes=3)
    intact = record(env, spec, episodes=3)
    before, after = np.split(lesioned[f"state_{group}"].values, [ONSET], axis=1)
    assert np.array_equal(before, intact[f"state_{group}"][:, :ONSET])
    silenced = after if index is ... else after[(..., *np.index_exp[index])]
    assert not silenced.any()
    assert not np.array_equal(lesioned.action, intact.action)
    single_returns = [evaluate(env, agent, 1, seed)["returns"][0] for seed in range(3)]
    assert lesioned.reward.sum("step").values == pytest.approx(single_returns, rel=1e-12)


def test_silenced_mlp_unit_equals_zero_outgoing_weights():
    env = gym.make("WormCrossing-v0", max_episode_steps=40)
    pruned_agent = make_agent("mlp-best", env)
    weights = pruned_agent.get_parameters()
    unflatten_parameters(weights, pruned_agent.shapes)["weight1"][2:9] = 0
    pruned_agent.set_parameters(weights)
    silenced_agent = make_agent("mlp-best", env, silence="layer0[2:9]")
    assert evaluate(env, silenced_agent, 3)["returns"] == evaluate(env, pruned_agent, 3)["returns"]


@pytest.mark.parametrize("spec", ["ncap", "nmap"])
def test_silenced_dorsal_cell_bends_joint_one_way(spec):
    env = gym.make("WormCrossing-v0", max_episode_steps=150)
    torques = record(env, make_agent(spec, env, silence="dorsal[1]"), 3).action.values
    assert torques[..., 1].min() < -0.5 < torques[..., 1].max() <= 0 < torques[..., 0].max()


def test_silenced_side_stops_firing_at_onset():
    env = gym.make("FlyEscape-v0", max_episode_steps=40)
    stimulated_env = gym.wrappers.TransformObservation(
        env, lambda observation: np.r_[observation[:-2], 1, 1], None
    )
    agent = make_agent("giant-fibre", env, silence="LC4[left],LPLC2[left]", lesion_step=15)
    left, right = record(stimulated_env, agent).state_steering_rate.values[0].T
    assert left[14] > 100
    assert left[-1] < left[14] / 10 < right[-1] / 5


@pytest.mark.parametrize(
    ("spec", "silence"), [("mlp-best", "layer0[:5]"), ("cfc-best", "units[0]")]
)
def test_imitation_forward_pass_applies_lesion(spec, silence):
    env = gym.make("WormCrossing-v0", max_episode_steps=12)
    agent = make_agent(spec, env, silence=silence, lesion_step=ONSET)
    data = record(env, agent)
    observations = torch.tensor(data.observation.values).swapaxes(0, 1)
    steps = torch.arange(12)[:, None]
    parameters = torch.tensor(agent.parameters)
    actions = compute_unclipped_actions(agent, parameters, observations, steps).clamp(-1, 1)
    assert actions[:, 0].numpy() == pytest.approx(data.action.values[0], abs=1e-4)


def test_training_run_stores_lesions(tmp_path):
    settings = {"generations": 2, "population": 4}
    env_settings = {"freeze": "joint0", "max_episode_steps": 20}
    lesions = {"env_settings": env_settings, "agent_settings": {"silence": "units[:3]"}}
    train("WormCrossing-v0", "cfc", tmp_path, settings=settings, workers=1, **lesions)
    data = record(gym.make("WormCrossing-v0", max_episode_steps=5), tmp_path)
    assert not data.state_units[..., :3].any()
    agent_path = shlex.quote(str(tmp_path))
    output = run_command(f"eval WormCrossing-v0 --agent {agent_path} --episodes 1").output
    assert "trained in another world, with freeze=joint0" in output


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freeze": "lf_tibia"}, "did you mean 'lf_tibia_pitch'"),
        ({"blank": "foot_contact"}, "did you mean 'foot_contacts'"),
        ({"blank": "foot_contacts[4:9]"}, r"does not fit the shape \[6\]"),
        ({"freeze": [2]}, "should be names"),
        ({"weaken": "lf"}, "lf=0.5"),
        ({"weaken": {"lf": 2}}, "from 0 to 1"),
        ({"freeze": "lf", "lesion_step": -1}, "lesion_step=-1"),
    ],
)
def test_invalid_lesion_raises(settings, message):
    with pytest.raises(InputError, match=message):
        gym.make("FlyJoystick-v0", **settings)


def test_unknown_silenced_units_raise(world):
    with pytest.raises(InputError, match="did you mean 'layer1'"):
        make_agent("mlp", world, silence="layr1")
    with pytest.raises(InputError, match=r"does not fit the shape \[8\]"):
        make_agent("cfc", world, silence="units[8]")


SLICE_BOUNDS = st.none() | st.integers(-6, 6)


@given(
    st.lists(
        st.integers(-6, 6) | st.builds(slice, SLICE_BOUNDS, SLICE_BOUNDS), min_size=1, max_size=2
    )
)
def test_selection_index_matches_numpy_or_raises(index):
    grid = np.arange(20).reshape(4, 5)
    texts = []
    is_out_of_range = False
    for item, size in zip(index, grid.shape, strict=False):
        if isinstance(item, slice):
            texts.append(f"{item.start}:{item.stop}".replace("None", ""))
            bounds = (item.start or 0, item.stop or 0)
        else:
            texts.append(f" {item} ")
            bounds = (item,)
        is_out_of_range |= any(abs(bound) >= size for bound in bounds)
    try:
        mask = build_selection_mask(f" grid[{','.join(texts)}] ,", {"grid": grid}, "unit")
    except InputError:
        assert is_out_of_range or not grid[tuple(index)].size
    else:
        assert mask.nonzero()[0].tolist() == grid[tuple(index)].ravel().tolist() != []


@given(st.text("ab[]:,-=0129 ", max_size=12))
def test_selection_parses_any_text_or_raises(text):
    try:
        mask = build_selection_mask(text, {"a": np.arange(3), "b": np.array([[3, 4]])}, "unit")
    except InputError as error:
        assert "\n" not in str(error)  # noqa: PT017
    else:
        assert mask.any() == bool(text.strip(" ,"))
