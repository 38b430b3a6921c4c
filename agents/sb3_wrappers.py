"""Inspect a Stable-Baselines3 model's training wrappers, and reproduce their preprocessing."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Space
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorRewardWrapper, VectorWrapper

from creaturegym.agents.vectorize import AnyEnv
from creaturegym.agents.wrapper_state import (
    NormalizerState,
    fetch_remote_normalizer,
    is_normalizer,
    read_normalizer_state,
)
from creaturegym.core.errors import InputError, MisfitError
from creaturegym.core.wrappers import list_layers, parse_wrapper_names

# An env, vector env or wrapper of Gymnasium, Stable-Baselines3, PettingZoo or SuperSuit.
type EnvLayer = Any

# The attributes in which a layer holds its inner env or its sub-envs.
_INNER_ENV_ATTRIBUTES = {"venv", "env", "envs", "vec_envs", "par_env"}
# Wrappers that a model does not depend on. They are matched by name, since some are visible only
# in another process.
_PASSIVE_VEC_WRAPPERS = {"VecMonitor", "VecCheckNan", "VecVideoRecorder"}
_PASSIVE_WRAPPERS = _PASSIVE_VEC_WRAPPERS | {
    "ClipAction",
    "ClipReward",
    "DummyVecEnv",
    "Monitor",
    "NormalizeReward",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "SB3VecEnv",
    "SB3VecEnvWrapper",
    "SubprocVecEnv",
    "TimeLimit",
    "TransformReward",
    "black_death_par",
}
_SAVE_MODEL_HINT = (
    "save the model and name it as sb3:model.zip+vecnormalize.pkl or sb3:model.zip+none"
)


class FrozenNormalizer:
    """A snapshot of the observation statistics of a `VecNormalize`, which cannot be copied."""

    def __init__(self, vec_normalize: EnvLayer) -> None:
        self.obs_rms = copy.deepcopy(vec_normalize.obs_rms)
        self.epsilon = vec_normalize.epsilon
        self.clip_obs = vec_normalize.clip_obs

    def reset(self) -> None:
        pass

    def __call__(self, observation: Any) -> Any:
        if not isinstance(self.obs_rms, dict):
            return self._normalize_values(observation, self.obs_rms)
        normalized = {
            key: self._normalize_values(observation[key], obs_rms)
            for key, obs_rms in self.obs_rms.items()
        }
        return observation | normalized

    def _normalize_values(self, values: Any, obs_rms: Any) -> Any:
        z_scores = (values - obs_rms.mean) / np.sqrt(obs_rms.var + self.epsilon)
        return np.clip(z_scores, -self.clip_obs, self.clip_obs).astype(np.float32)


class FrameStack:
    """A `VecFrameStack` of flat observations: newest last, and zero-padded after a reset."""

    def __init__(self, stacked_space: Any) -> None:
        self._stacked_space = stacked_space
        self.reset()

    def reset(self) -> None:
        self._frames = np.zeros(self._stacked_space.shape, self._stacked_space.dtype)

    def __call__(self, observation: Any) -> Any:
        self._frames = np.concatenate([self._frames[len(observation) :], observation])
        return self._frames


class LatestFrame:
    """The inverse of `FrameStackObservation`, so that a model's stages receive single frames."""

    def __init__(self, frame_space: Any) -> None:
        self.frame_space = frame_space

    def reset(self) -> None:
        pass

    def __call__(self, observation: Any) -> Any:
        return np.reshape(observation, (-1, *self.frame_space.shape))[-1]


type Stage = FrozenNormalizer | FrameStack | LatestFrame


def extract_stages(training_env: EnvLayer, env: AnyEnv) -> tuple[list[Stage], Space[Any]]:
    """Convert a model's outer vector wrappers to stages. Any other wrapper must be on `env` too.

    Args:
        training_env: The model's `VecEnv`.
        env: The env that the model will act in.

    Returns:
        The stages to apply to each observation, in order, and the input space of the first.
    """
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    stages: list[Stage] = []
    layer = training_env
    while True:
        if type(layer) is VecNormalize:
            if layer.norm_obs:
                stages.append(FrozenNormalizer(layer))
        elif type(layer) is VecFrameStack and len(layer.observation_space.shape or ()) == 1:
            stages.append(FrameStack(layer.observation_space))
        elif type(layer).__name__ not in _PASSIVE_VEC_WRAPPERS:
            break
        layer = layer.venv
    require_wrappers(_iterate_wrapper_names(layer), env, "this model", _SAVE_MODEL_HINT)
    return stages[::-1], layer.observation_space


def read_training_normalizers(training_env: EnvLayer) -> list[NormalizerState]:
    """Return the frozen state of each `NormalizeObservation` in a model's first sub-env."""
    layers = _list_local_layers(training_env)
    normalizers = [layer for layer in layers if is_normalizer(layer)]
    if "NormalizeObservation" in _iterate_wrapper_names(layers[-1]):
        normalizers.append(fetch_remote_normalizer(layers[-1]))
    states = [read_normalizer_state(normalizer) for normalizer in normalizers]
    for state in states:
        state["update_running_mean"] = False
    return states


def require_wrappers(names: Iterable[str], env: AnyEnv, model_name: str, remedy: str) -> None:
    """Raise `MisfitError` unless `env` has each wrapper in `names` that a model may depend on."""
    allowed_names = _PASSIVE_WRAPPERS | set(_iterate_wrapper_names(env))
    for name in names:
        if name not in allowed_names:
            raise MisfitError(
                f"{model_name} was trained under {name}, which this env lacks: pass an env wrapped "
                f"as in training; or if it changes no observation or action, {remedy}"
            )


def count_stacked_frames(stacked_space: Any, frame_space: Any) -> int:
    """Return n if `stacked_space` is that of a `VecFrameStack` of n flat frames, or else 1.

    `VecFrameStack` repeats each bound n times in a row, whereas other wrappers tile the bounds.
    """
    if not (_is_flat_box(stacked_space) and _is_flat_box(frame_space)):
        return 1
    frame_count: int = stacked_space.shape[0] // frame_space.shape[0]
    bounds = np.repeat([frame_space.low, frame_space.high], frame_count, axis=1)
    return frame_count if np.array_equal(bounds, [stacked_space.low, stacked_space.high]) else 1


def has_uniform_bounds(space: Box) -> bool:
    """Return whether every element of `space` has the same bounds."""
    return bool(np.all(space.low == space.low[0]) and np.all(space.high == space.high[0]))


def find_frame_space(env: AnyEnv) -> Space[Any] | None:
    """Return the space of one frame if `env` observes a `FrameStackObservation`, or else None."""
    for layer in list_layers(env):
        if isinstance(layer, gym.wrappers.FrameStackObservation):
            return layer.env.observation_space
        if type(layer).__name__ not in _PASSIVE_WRAPPERS | {"FlattenObservation"}:
            break
    return None


def _is_flat_box(space: object) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1


def _list_local_layers(env: EnvLayer) -> list[EnvLayer]:
    """List the layers of `env` that are in this process, through the first sub-env."""
    attribute_names = _INNER_ENV_ATTRIBUTES & vars(env).keys()
    if not attribute_names or (isinstance(env, gym.Env) and not isinstance(env, gym.Wrapper)):
        return [env]
    inner = vars(env)[min(attribute_names)]
    return [env, *_list_local_layers(inner[0] if isinstance(inner, list) else inner)]


def _iterate_wrapper_names(env: EnvLayer) -> Iterator[str]:
    """Yield the wrappers of `env` or its first sub-env that may change observations or actions."""
    from stable_baselines3.common.vec_env import SubprocVecEnv

    *wrappers, innermost = _list_local_layers(env)
    for layer in wrappers:
        is_vector_env = isinstance(layer, VectorEnv) and not isinstance(layer, VectorWrapper)
        if not (is_vector_env or isinstance(layer, gym.RewardWrapper | VectorRewardWrapper)):
            yield type(layer).__name__
    if isinstance(innermost, SubprocVecEnv | AsyncVectorEnv) and innermost.closed:
        raise InputError(
            f"the wrappers inside this model's closed {type(innermost).__name__} cannot be seen: "
            + _SAVE_MODEL_HINT
        )
    if isinstance(innermost, SubprocVecEnv):
        yield from parse_wrapper_names(innermost.env_method("__str__", indices=0)[0])
    elif isinstance(innermost, AsyncVectorEnv):
        yield from parse_wrapper_names(innermost.call("__str__")[0])
