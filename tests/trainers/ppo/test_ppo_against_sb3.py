"""Stable-Baselines3 as the reference for `ppo`, from the same state and the same actions."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from creaturegym import SB3VecEnv, make_agent
from creaturegym.trainers.migrations import migrate_sb3_state
from creaturegym.trainers.ppo import optimizer
from creaturegym.trainers.ppo.learner import Learner
from creaturegym.trainers.ppo.networks import MlpAdapter
from creaturegym.trainers.ppo.normalization import RewardNormalizer, RunningMeanStd
from creaturegym.trainers.ppo.rollout_buffer import RolloutCollector
from creaturegym.trainers.ppo.trainer import Ppo

NUM_ENVS = 3
ROLLOUT_STEPS = 24
ROLLOUT_SIZE = NUM_ENVS * ROLLOUT_STEPS
EPOCHS = 5
LEARNING_RATE = 0.003
DISCOUNTS = {"gamma": 0.9, "gae_lambda": 0.8}


class TerminatingWorm(gym.wrappers.TransformObservation):
    """A worm that terminates at `termination_step`, and is truncated at step 10."""

    def __init__(self, termination_step):
        env = gym.make("WormMixedSubstrate-v0", max_episode_steps=10)
        super().__init__(env, np.tanh, None)  # within the limit at which an `mlp` clips
        self.termination_step = termination_step

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        terminated = self.env.get_wrapper_attr("_elapsed_steps") == self.termination_step
        return observation, reward, terminated, truncated, info


class FixedNoiseRng:
    """A stub for `np.random.Generator` that returns `noise`."""

    def __init__(self, noise):
        self._noise = noise

    def standard_normal(self, shape, dtype):
        return self._noise


def make_vector_env():
    """Make envs whose episodes terminate, terminate as they are truncated, and are truncated."""
    env_fns = [lambda step=step: TerminatingWorm(step) for step in (7, 10, 11)]
    return gym.vector.SyncVectorEnv(env_fns, autoreset_mode="SameStep")


def flatten_tensors(tensors):
    return np.concatenate([tensor.detach().numpy().T for tensor in tensors], axis=None)


def get_actor_arrays(model):
    """Return the flat parameters and the `log_std` of SB3's actor."""
    policy = model.policy
    tensors = [*policy.mlp_extractor.policy_net.parameters(), *policy.action_net.parameters()]
    return flatten_tensors(tensors), policy.log_std.detach().numpy()


def get_critic_weights(model):
    policy = model.policy
    tensors = [*policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters()]
    return flatten_tensors(tensors)


def convert_to_learner(model):
    """Build a `Learner` from the arrays that a checkpoint of 0.1.0 would hold for `model`."""
    state = {f"policy.{name}": value.numpy() for name, value in model.policy.state_dict().items()}
    for index, entries in model.policy.optimizer.state_dict()["state"].items():
        state |= {f"adam.{index}.{name}": value.numpy() for name, value in entries.items()}
    env = TerminatingWorm(0)
    agent = make_agent("mlp", env)
    parameters, _ = get_actor_arrays(model)
    agent.set_parameters(parameters)
    settings = Ppo(
        envs=NUM_ENVS, rollout_steps=ROLLOUT_STEPS, learning_rate=LEARNING_RATE, **DISCOUNTS
    )
    adapter = MlpAdapter(agent, env, settings)
    learner = Learner(adapter, make_vector_env(), np.random.default_rng(0), 0)
    learner.load_state(learner.get_state() | migrate_sb3_state(state))
    return learner


def prepare_comparison(epochs=EPOCHS, **sb3_kwargs):
    """Return SB3's model after its second update, a `Learner` before it, and that rollout.

    The learner collects the rollout itself, with noise that reproduces SB3's actions.
    """
    model = PPO(
        "MlpPolicy",
        SB3VecEnv(make_vector_env()),
        LEARNING_RATE,
        n_steps=ROLLOUT_STEPS,
        batch_size=ROLLOUT_SIZE,
        n_epochs=epochs,
        device="cpu",
        **DISCOUNTS,
        **sb3_kwargs,
    )
    model.set_random_seed(0)
    learner = convert_to_learner(model.learn(ROLLOUT_SIZE))
    model.env.seed(5)
    sb3_buffer = model.learn(ROLLOUT_SIZE).rollout_buffer
    observations = sb3_buffer.observations.reshape(NUM_ENVS, ROLLOUT_STEPS, -1).swapaxes(0, 1)
    actions = sb3_buffer.actions.reshape(NUM_ENVS, ROLLOUT_STEPS, -1).swapaxes(0, 1)
    means = np.array([learner.actor.compute_means(batch) for batch in observations])
    rng = FixedNoiseRng((actions - means) / learner.actor.action_std)
    collector = RolloutCollector(make_vector_env(), learner.actor, rng, seed=5)
    return model, learner, collector.collect_rollout(ROLLOUT_STEPS)


def to_step_major(column):
    """Reorder one of SB3's flat arrays from env-major to step-major order."""
    return column.reshape(NUM_ENVS, ROLLOUT_STEPS).T.ravel()


def run_epochs(learner, buffer, epochs):
    """Take a full-batch step for each epoch, and return its policy loss and value loss."""
    samples = learner.compute_samples(buffer)
    indices = np.arange(ROLLOUT_SIZE)
    losses = []
    for _ in range(epochs):
        policy_loss, grad_norm = learner.update_actor(samples, indices)
        value_loss = learner.update_critic(samples, indices, grad_norm)
        losses.append((policy_loss.value, value_loss))
    return losses


def test_gae_returns_and_log_probs_match_sb3():
    model, learner, buffer = prepare_comparison()
    actual = learner.compute_samples(buffer)
    expected = model.rollout_buffer
    assert buffer.dones.sum(0).tolist() == [3, 2, 2]
    assert buffer.truncated.sum(0).tolist() == [0, 0, 2]
    np.testing.assert_allclose(actual.advantages, to_step_major(expected.advantages), atol=1e-3)
    np.testing.assert_allclose(actual.returns, to_step_major(expected.returns), atol=1e-3)
    constant = -0.5 * np.log(2 * np.pi) * buffer.actions.shape[-1]
    np.testing.assert_allclose(
        actual.old_log_probs + constant, to_step_major(expected.log_probs), atol=1e-4
    )


def test_critic_gradient_clipping_matches_sb3():
    model, learner, buffer = prepare_comparison(epochs=1)
    run_epochs(learner, buffer, epochs=1)
    np.testing.assert_allclose(learner.critic.weights, get_critic_weights(model), atol=2e-6)


@pytest.mark.parametrize("clips_gradient", [False, True])
def test_losses_and_weights_match_sb3(monkeypatch, clips_gradient):
    # The actor's clipping ignores the critic's gradient, so that case sets SB3's `vf_coef=0`.
    if not clips_gradient:
        monkeypatch.setattr(optimizer, "MAX_GRAD_NORM", 1e9)
    sb3_kwargs = {"vf_coef": 0} if clips_gradient else {"max_grad_norm": 1e9}
    model, learner, buffer = prepare_comparison(**sb3_kwargs)
    policy_loss, value_loss = np.mean(run_epochs(learner, buffer, EPOCHS), 0)
    logged = model.logger.name_to_value
    assert logged["train/clip_fraction"] > 0.05
    assert policy_loss == pytest.approx(logged["train/policy_gradient_loss"], abs=1e-4)
    expected_weights = np.concatenate(get_actor_arrays(model))
    np.testing.assert_allclose(learner.actor.weights, expected_weights, atol=2e-5)
    if not clips_gradient:
        assert value_loss == pytest.approx(0.5 * logged["train/value_loss"], rel=1e-3)
        np.testing.assert_allclose(learner.critic.weights, get_critic_weights(model), atol=2e-5)


def test_running_statistics_match_vec_normalize():
    sb3_env = VecNormalize(SB3VecEnv(make_vector_env()), gamma=0.9)
    sb3_env.seed(0)
    sb3_env.reset()
    rng = np.random.default_rng(0)
    observation_rms = RunningMeanStd(28)
    reward_normalizer = RewardNormalizer(NUM_ENVS, 0.9)
    observation_rms.update(sb3_env.get_original_obs())
    for _ in range(2):
        steps = []
        for _ in range(ROLLOUT_STEPS):
            _, expected_rewards, dones, _ = sb3_env.step(rng.uniform(-1, 1, (NUM_ENVS, 5)))
            steps.append((sb3_env.get_original_obs(), sb3_env.get_original_reward(), dones))
        observations, rewards, dones = map(np.array, zip(*steps, strict=True))
        observation_rms.update(observations.reshape(-1, 28))
        normalized_rewards = reward_normalizer.normalize_rewards(rewards.astype(float), dones)
        np.testing.assert_allclose(normalized_rewards[-1], expected_rewards, rtol=1e-5)
    expected_moments = [sb3_env.obs_rms.mean, sb3_env.obs_rms.var]
    np.testing.assert_allclose(observation_rms.values[:2], expected_moments, atol=1e-4)
