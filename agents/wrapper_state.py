"""Read, compare and restore the statistics of an env's observation-normalising wrappers."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Literal, TypedDict

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from creaturegym.agents.vectorize import AnyEnv
from creaturegym.core.errors import MisfitError
from creaturegym.core.wrappers import list_layers

_ATTRIBUTE_NAMES = "obs_rms", "epsilon", "update_running_mean"
MIN_SAMPLE_COUNT = 2  # with fewer observations, the variance is undefined


class NormalizerState(TypedDict):
    """The state of one `NormalizeObservation`, in JSON values."""

    mean: list[float]
    variance: list[float]
    dtype: Literal["float32", "float64"]
    count: float
    epsilon: float
    update_running_mean: bool


def is_normalizer(layer: object) -> bool:
    """Return whether `layer` has the attributes of Gymnasium's `NormalizeObservation`."""
    return "obs_rms" in vars(layer) and all(hasattr(layer, name) for name in _ATTRIBUTE_NAMES)


def read_normalizer_state(normalizer: Any) -> NormalizerState:
    """Return the current state of a wrapper for which `is_normalizer` is true."""
    obs_rms = normalizer.obs_rms
    return {
        "mean": np.ravel(obs_rms.mean).tolist(),
        "variance": np.ravel(obs_rms.var).tolist(),
        "dtype": "float32" if np.asarray(obs_rms.mean).dtype == np.float32 else "float64",
        "count": float(obs_rms.count),
        "epsilon": float(normalizer.epsilon),
        "update_running_mean": bool(normalizer.update_running_mean),
    }


def fetch_remote_normalizer(vector_env: Any) -> SimpleNamespace:
    """Copy the outermost normalizer of the first sub-env of a multi-process `vector_env`."""
    return SimpleNamespace({name: vector_env.get_attr(name)[0] for name in _ATTRIBUTE_NAMES})


def _list_normalizers(env: AnyEnv) -> list[Any]:
    """List the normalizers of `env` and its first sub-env, outermost first.

    For an `AsyncVectorEnv`, the outermost one of the sub-env is a copy of the remote wrapper.
    """
    layers = list_layers(env)
    normalizers = [layer for layer in layers if is_normalizer(layer)]
    if isinstance(env.unwrapped, AsyncVectorEnv):
        replica_layers = layers[layers.index(env.unwrapped) + 1 :]
        replica_count = sum(map(is_normalizer, replica_layers))
        if replica_count:
            normalizers[-replica_count] = fetch_remote_normalizer(env.unwrapped)
    return normalizers


def read_normalizers(env: AnyEnv) -> list[NormalizerState]:
    """Return the state of each normalizer of `env` or of its first sub-env, outermost first."""
    return [read_normalizer_state(normalizer) for normalizer in _list_normalizers(env)]


def is_empty(state: NormalizerState) -> bool:
    """Return whether `state` holds no usable statistics, as in a newly constructed wrapper."""
    is_identity = not any(state["mean"]) and set(state["variance"]) == {1}
    return is_identity or (state["update_running_mean"] and state["count"] < MIN_SAMPLE_COUNT)


def are_equivalent(expected: NormalizerState, actual: NormalizerState) -> bool:
    """Compare two states. Freezing a wrapper matters only if it has no statistics to keep."""
    if is_empty(expected) and expected["update_running_mean"] != actual["update_running_mean"]:
        return False
    if is_empty(expected) != is_empty(actual):
        return False
    return all(expected[key] == actual[key] for key in ("mean", "variance", "epsilon"))


def are_assignable(states: Sequence[NormalizerState], env: AnyEnv) -> bool:
    """Return whether `env` has one normalizer of the same size for each of `states`."""
    expected_sizes = [(len(state["mean"]), len(state["variance"])) for state in states]
    actual_sizes = [(len(state["mean"]), len(state["mean"])) for state in read_normalizers(env)]
    return expected_sizes == actual_sizes


def write_normalizers(states: Sequence[NormalizerState], env: AnyEnv) -> None:
    """Assign `states` to the normalizers of `env` and of all its sub-envs, outermost first."""
    if not are_assignable(states, env):
        sizes = [len(state["mean"]) for state in states]
        raise MisfitError(
            f"env must have NormalizeObservation wrappers of sizes {sizes}, got {env}"
        )
    unwrapped = env.unwrapped
    layers = list_layers(env)
    outer_count = sum(map(is_normalizer, layers[: layers.index(unwrapped)]))
    for index, (normalizer, state) in enumerate(zip(_list_normalizers(env), states, strict=True)):
        for name, value in _convert_to_attributes(state, normalizer).items():
            setattr(normalizer, name, value)
            if isinstance(unwrapped, AsyncVectorEnv) and index == outer_count:
                unwrapped.set_attr(name, value)
    if isinstance(unwrapped, SyncVectorEnv):
        for sub_env in unwrapped.envs[1:]:
            write_normalizers(states[outer_count:], sub_env)


def _convert_to_attributes(state: NormalizerState, normalizer: Any) -> dict[str, Any]:
    """Return the attribute values that give `normalizer` this `state`."""
    obs_rms = copy.copy(normalizer.obs_rms)
    shape = np.shape(obs_rms.mean)
    obs_rms.mean = np.array(state["mean"], state["dtype"]).reshape(shape)
    obs_rms.var = np.array(state["variance"], state["dtype"]).reshape(shape)
    obs_rms.count = state["count"]
    return {
        "obs_rms": obs_rms,
        "epsilon": state["epsilon"],
        "update_running_mean": state["update_running_mean"],
    }


@contextmanager
def override_normalizers(states: Sequence[NormalizerState] | None, env: AnyEnv) -> Iterator[None]:
    """Assign `states` to a single env's normalizers during the block, if they are assignable."""
    originals = [
        (normalizer, name, getattr(normalizer, name))
        for normalizer in _list_normalizers(env)
        for name in _ATTRIBUTE_NAMES
    ]
    try:
        if states and are_assignable(states, env):
            write_normalizers(states, env)
        yield
    finally:
        for normalizer, name, value in originals:
            setattr(normalizer, name, value)
