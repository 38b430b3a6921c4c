"""The vector-env wrappers that `ppo` adds in training. They require same-step autoreset."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from creaturegym.core.arrays import Float32Array
from creaturegym.trainers.ppo.interface import AnyVectorEnv, VectorStepResult

AnyVectorWrapper = VectorWrapper[Any, Any, Any, Any, Any]


class RecordEpisodeReturns(AnyVectorWrapper):
    """Appends each episode's return to `returns`.

    Gymnasium's `RecordEpisodeStatistics` would cost more than a step of a native vector env does.
    """

    def __init__(self, vector_env: AnyVectorEnv) -> None:
        super().__init__(vector_env)
        self.returns: list[float] = []
        self._current_returns = np.zeros(self.num_envs)

    def step(self, actions: Float32Array) -> VectorStepResult:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._current_returns += rewards
        if "final_obs" in infos:
            dones = terminated | truncated
            self.returns += self._current_returns[dones].tolist()
            self._current_returns[dones] = 0
        return observations, rewards, terminated, truncated, infos


class ActionRepeat(AnyVectorWrapper):
    """Repeats each action for `repeat_count` steps, and sums their rewards.

    An env whose episode ends meanwhile spends the remaining steps in its next episode, and their
    rewards are discarded. Of `infos`, only `final_obs` is returned.
    """

    def __init__(self, vector_env: AnyVectorEnv, repeat_count: int) -> None:
        super().__init__(vector_env)
        self._repeat_count = repeat_count

    def step(self, actions: Float32Array) -> VectorStepResult:
        total_rewards = np.zeros(self.num_envs)
        is_active = np.ones(self.num_envs, np.bool_)
        terminations, truncations = np.zeros((2, self.num_envs), np.bool_)
        final_infos: dict[str, Any] = {}
        for _ in range(self._repeat_count):
            observations, rewards, terminated, truncated, infos = self.env.step(actions)
            total_rewards += rewards * is_active
            if "final_obs" in infos:
                dones = is_active & (terminated | truncated)
                terminations |= dones & terminated
                truncations |= dones & truncated
                final_observations = final_infos.setdefault("final_obs", infos["final_obs"])
                final_observations[dones] = infos["final_obs"][dones]
                is_active &= ~dones
        return observations, total_rewards, terminations, truncations, final_infos
