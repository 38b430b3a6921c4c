"""A recording equals what a plain step loop observes, on every rollout path."""

import gymnasium as gym
import numpy as np
import pytest

import creaturegym
from creaturegym import Quantity, evaluate, make_agent, record
from creaturegym.core.errors import InputError
from creaturegym.core.seeding import derive_agent_seed

CASES = {
    "cfc": ("Being0World-v2", "cfc-best", {"drain": 0.1, "randomize": {"speed": (0.01, 0.1)}}),
    "kalman": ("Being0Forage-v0", "kalman", {}),
    "group": ("Being0Glow-v0", "cfc", {"creatures": 3}),
    "nmap": ("WormChemotaxis-v0", "best", {"freeze": "joint4", "lesion_step": 5}),
    "ncap": ("WormCrossing-v0", "ncap", {}),
    "lean": ("FlyJoystick-v0", "best", {"randomize": {"mass": (0.8, 1.2)}}),
    "nca": ("FlyWalk-v0", "best", {"max_episode_steps": 6}),
    "third_party": ("CartPole-v1", lambda *spaces: PoleAngleAgent(), {}),
}


class PoleAngleAgent:
    """A user's agent, which updates its state's array in place."""

    def reset(self, seed=None):
        self.trace = np.zeros(2)

    def act(self, observation):
        self.trace += observation[2]
        return int(self.trace[0] > 0)

    def internal_state(self):
        return {"trace": Quantity(self.trace, "rad", ("copy",)), "sign": int(self.trace[0] > 0)}


def make_case(name):
    env_id, spec, settings = CASES[name]
    env = gym.make(env_id, **{"max_episode_steps": 60} | settings)
    return env, make_agent(spec, env)


def get_values(quantity):
    return quantity.values if isinstance(quantity, Quantity) else quantity


@pytest.mark.parametrize("name", CASES)
def test_record_matches_plain_step_loop(name):
    env, agent = make_case(name)
    data = record(env, agent, episodes=3, seed=4)
    assert data.reward.sum("step").values == pytest.approx(evaluate(env, agent, 3, 4)["returns"])
    unwrapped = env.unwrapped
    for index, seed in enumerate(data.seed.values):
        episode = {key: data[key].values[index] for key in data.data_vars}
        observation, _ = env.reset(seed=int(seed))
        agent.reset(seed=derive_agent_seed(seed))
        for step in range(episode["length"]):
            pose = unwrapped.body_pose() if isinstance(unwrapped, creaturegym.CreatureEnv) else {}
            expected = {"observation": observation, "action": agent.act(observation)}
            expected |= {f"pose_{key}": get_values(value) for key, value in pose.items()}
            state = agent.internal_state()
            expected |= {f"state_{key}": get_values(value) for key, value in state.items()}
            observation, reward, terminated, truncated, info = env.step(episode["action"][step])
            expected |= {"reward": reward} | {f"info_{key}": info[key] for key in info}
            for key, value in expected.items():
                assert np.array_equal(episode[key][step], value), (key, step)
        assert terminated or truncated
        assert episode["terminated"] == terminated
        assert np.array_equal(episode["final_observation"], observation)
        assert np.isnan(episode["reward"][episode["length"] :]).all()


def test_record_pads_short_episodes_with_nan():
    env = gym.make("Being0World-v2", randomize={"drain": (0.01, 0.2)}, max_episode_steps=70)
    data = record(env, "still", episodes=6)
    assert data.terminated.any()
    assert not data.terminated.all()
    assert len(set(data.length.values)) > 2
    for name in ("reward", "info_charge", "pose_x"):
        assert (data[name].count("step") == data.length).all()
    terminated_episodes = data.where(data.terminated, drop=True)
    assert (0.5 / terminated_episodes.parameter_drain / 0.1).values == pytest.approx(
        terminated_episodes.length, rel=0.05
    )


def test_record_has_names_and_units():
    data = record(gym.make("FlyJoystick-v0", max_episode_steps=3), "best")
    assert data.observation.dims == ("episode", "step", "sense")
    assert data.observation.sel(sense="height").sense_unit == "mm"
    assert data.observation.sel(sense="command[1]").sense_unit == "5 rad/s"
    assert data.info_speed_error.units == "mm/s"
    assert data.pose_joint_angles.sel(joint="rh_tibia_pitch").units == "rad"
    assert data.time.values == pytest.approx([0, 0.004, 0.008])
    assert (data.env, data.agent, data.version) == ("FlyJoystick-v0", "mlp", 1)


def test_record_pose_matches_info_and_observation():
    data = record(gym.make("Being0Forage-v0", max_episode_steps=30), "random", episodes=2)
    to_lamp = data.pose_lamp_x - data.pose_x + 1j * (data.pose_lamp_y - data.pose_y)
    lamp_in_body_frame = (to_lamp * np.exp(-1j * data.pose_heading)).values[:, 1:]
    assert abs(lamp_in_body_frame) == pytest.approx(data.info_distance.values[:, :-1])
    assert np.angle(lamp_in_body_frame) == pytest.approx(data.info_bearing.values[:, :-1], abs=1e-7)

    data = record(gym.make("WormCrossing-v0", max_episode_steps=30), "ncap", episodes=3)
    joint_angles = np.angle(np.exp(1j * data.pose_link_headings.diff("link")))
    assert joint_angles == pytest.approx(data.observation.values[..., :5], abs=1e-5)
    nose_offset = data.pose_nose_x - data.pose_x + 1j * (data.pose_nose_y - data.pose_y)
    # Each link's contribution to the offset from the body's center to its nose.
    link_weights = 0.1 * (5.5 - np.arange(6)) / 6
    assert nose_offset.values == pytest.approx(
        np.exp(1j * data.pose_link_headings.values) @ link_weights
    )


def test_record_counts_spikes_by_neuron_id():
    env = gym.make("FlyEscape-v0", max_episode_steps=25)
    stimulated_env = gym.wrappers.TransformObservation(
        env, lambda observation: np.r_[observation[:-2], 1, 0], None
    )
    agent = make_agent("giant-fibre", env)
    spikes = record(stimulated_env, agent).state_spikes.sum(["episode", "step"])
    assert spikes.neuron.dtype == np.int64
    left = agent.connectome.select("LC4", "left")
    right = agent.connectome.select("LC4", "right")
    assert spikes.sel(neuron=left).mean() == pytest.approx(100 * 25 * 0.004, rel=0.2)
    assert spikes.sel(neuron=right).sum() == 0


def test_record_stores_state_per_agent_in_group():
    class SummingAgent(PoleAngleAgent):
        def act(self, observation):
            self.trace += observation[0]
            return [0, 0]

    data = record(gym.make("Being0Glow-v0", max_episode_steps=4), SummingAgent())
    assert data.state_trace.dims == ("episode", "step", "creature", "copy")
    total = data.observation.sel(sense="panel_left").cumsum("step")
    assert data.state_trace.values[..., 0] == pytest.approx(total.values)


def test_record_include_selects_groups(world):
    names = {name.partition("_")[0] for name in record(world, "cfc", include="pose").data_vars}
    assert names & {"pose", "info", "state"} == {"pose"}
    with pytest.raises(InputError, match="did you mean 'state'"):
        record(world, "cfc", include=["states"])


def test_record_rejects_unsupported_inputs():
    with pytest.raises(InputError, match=r"GB of memory.*fewer episodes"):
        record(gym.make("Being0World-v2", max_episode_steps=10**6), "cfc", episodes=10**6)
    with pytest.raises(InputError, match="time limit"):
        record(gym.make("CartPole-v1").unwrapped, PoleAngleAgent())
    with pytest.raises(InputError, match="FlattenObservation"):
        record(
            gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"), flatten=False),
            PoleAngleAgent(),
        )

    class GrowingStateAgent(PoleAngleAgent):
        def internal_state(self):
            self.trace = np.r_[self.trace, 0]
            return {"trace": self.trace}

    with pytest.raises(InputError, match=r"state_trace .* one shape"):
        record("CartPole-v1", GrowingStateAgent())


def test_record_is_unaffected_by_in_place_action_wrapper(world):
    def halve_action(action):
        action /= 2
        return action

    data = record(gym.wrappers.TransformAction(world, halve_action, None), "random")
    applied = data.observation.sel(sense="applied_turn").values[0, 1:]
    assert np.array_equal(applied, data.action.values[0, :-1, 0] / 2)
