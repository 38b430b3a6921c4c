"""An adapter from Stable-Baselines3's `predict` interface to the `Agent` protocol."""

from typing import Any

import numpy as np

from creaturegym.agents.protocols import PredictingModel


class Predictor:
    """A deterministic agent that carries a recurrent model's state from step to step.

    Args:
        model: Any object with `predict`. It receives the env's observations unchanged.
    """

    def __init__(self, model: PredictingModel) -> None:
        self.model: Any = model
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Clear the recurrent state."""
        self._state = None
        self._is_episode_start = True

    def act(self, observation: Any) -> Any:
        """Return the model's deterministic action for `observation`."""
        action, self._state = self.model.predict(
            observation,
            state=self._state,
            episode_start=np.array([self._is_episode_start]),
            deterministic=True,
        )
        self._is_episode_start = False
        return action
