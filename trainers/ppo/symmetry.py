"""Keeps an MLP policy left-right symmetric, so that it cannot learn an asymmetric gait.

The mirror swaps the two halves of each hidden layer. Weights that start symmetric stay symmetric
under Adam if every gradient is symmetrised, and the network remains a plain `mlp`.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space
from gymnasium.wrappers import ClipAction, RescaleAction, RescaleObservation

from creaturegym.agents.mlp import Mlp
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.introspection import is_unmodified
from creaturegym.core.wrappers import list_layers
from creaturegym.envs.array_vector_env import SingleEnv
from creaturegym.envs.base import CreatureEnv
from creaturegym.layouts.mirror import Mirror, get_mirror
from creaturegym.rollouts.env_utils import RECORDING_WRAPPER_NAMES, Env, list_added_wrappers

# These commute with the mirrors if the bounds on both sides of them are symmetric.
_BOUNDS_WRAPPERS = ClipAction, RescaleAction, RescaleObservation
TOLERANCE = 1e-6  # relative and absolute, for float32 rounding


def get_env_mirrors(env: Env) -> tuple[Mirror, Mirror]:
    """Return the mirrors of the observation and the action, which a wrapper may rescale."""
    unwrapped = env.unwrapped
    observation_mirror = get_mirror(unwrapped.observation_space)
    action_mirror = get_mirror(unwrapped.action_space)
    if observation_mirror is None or action_mirror is None:
        raise InputError(
            f"symmetric=true requires spaces with a mirror, got {type(unwrapped).__name__}, whose "
            "spaces have no mirror image; set symmetric=false"
        )
    expected_shapes = unwrapped.observation_space.shape, unwrapped.action_space.shape
    actual_shapes = env.observation_space.shape, env.action_space.shape
    if actual_shapes != expected_shapes:
        raise InputError(
            f"symmetric=true requires observation and action shapes {expected_shapes}, got "
            f"{actual_shapes}, which have no mirror image; set symmetric=false"
        )
    return observation_mirror, action_mirror


def build_parameter_mirror(
    input_mirror: Mirror, hidden_sizes: Sequence[int], output_mirror: Mirror
) -> Mirror:
    """Build the mirror of an MLP's flat parameters: each layer's matrix, and then its biases."""
    hidden_mirrors = [Mirror.from_swapped_halves(size) for size in hidden_sizes]
    array_mirrors = []
    for row_mirror, column_mirror in pairwise([input_mirror, *hidden_mirrors, output_mirror]):
        column_count = len(column_mirror.source_indices)
        sources = np.add.outer(
            row_mirror.source_indices * column_count, column_mirror.source_indices
        )
        signs = np.outer(row_mirror.signs, column_mirror.signs)
        array_mirrors += [Mirror(sources.ravel(), signs.ravel()), column_mirror]
    return Mirror.concatenate(*array_mirrors)


def symmetrize(values: Array, mirror: Mirror | None) -> Array:
    """Return the mean of `values` and their mirror image, or `values` if `mirror` is None."""
    return values if mirror is None else (values + mirror.reflect(values)) / 2


def symmetrize_moments(mean: Array, variance: Array, mirror: Mirror) -> tuple[Array, Array]:
    """Return the mean and variance (num_features,) of samples pooled with their mirror images."""
    pooled_mean = symmetrize(mean, mirror)
    pooled_variance = (variance + variance[mirror.source_indices]) / 2 + (mean - pooled_mean) ** 2
    return pooled_mean, pooled_variance


def validate_symmetrization(env: Env, agent: Mlp) -> None:
    """Raise `InputError` if `symmetric=true` would use a wrong mirror or change a trained agent."""
    observation_mirror, action_mirror = get_env_mirrors(env)
    for layer in reversed(list_layers(env)):
        for name, mirror in (
            ("observation_space", observation_mirror),
            ("action_space", action_mirror),
        ):
            space = getattr(layer, name)
            if not _has_symmetric_bounds(space, mirror):
                bounds = " ".join(str(space).split())
                raise InputError(
                    f"symmetric=true requires bounds that equal their mirror image, got {name}="
                    f"{bounds:.80} from {type(layer).__name__}; set symmetric=false"
                )
    if agent.needs_normalizer:
        return  # it is untrained, so its weights can be symmetrised
    if not _is_symmetric_policy(agent, observation_mirror, action_mirror):
        raise InputError(
            "symmetric=true requires an untrained or symmetric mlp, got one whose weights or "
            "normaliser differ from their mirror image; set symmetric=false"
        )


def is_known_symmetric(env: Env, agent: Mlp) -> bool:
    """Return whether the spaces, wrappers, lesions and starting policy are all symmetric.

    Arbitrary code, in a wrapper or a patched method, counts as asymmetric.
    """
    try:
        validate_symmetrization(env, agent)
    except InputError:
        return False
    for wrapper in list_added_wrappers(env):
        if (
            type(wrapper) not in _BOUNDS_WRAPPERS
            and type(wrapper).__name__ not in RECORDING_WRAPPER_NAMES
        ):
            return False
    unwrapped = env.unwrapped
    if isinstance(unwrapped, CreatureEnv) and not is_unmodified(unwrapped, "measure"):
        return False
    for silent_mask in agent.lesion_masks.values():
        if not _is_invariant(silent_mask, Mirror.from_swapped_halves(len(silent_mask))):
            return False
    return not isinstance(unwrapped, SingleEnv) or _has_symmetric_lesion(unwrapped)


def _has_symmetric_bounds(space: Space[Any], mirror: Mirror) -> bool:
    if not isinstance(space, Box) or space.shape != mirror.source_indices.shape:
        return False
    bounds = np.array([space.low, space.high])
    return _is_close(bounds, np.sort(mirror.reflect(bounds), axis=0))


def _is_symmetric_policy(agent: Mlp, observation_mirror: Mirror, action_mirror: Mirror) -> bool:
    parameters = agent.get_parameters()
    parameter_mirror = build_parameter_mirror(observation_mirror, agent.hidden_sizes, action_mirror)
    mean, scale = agent.normalizer
    return (
        _is_close(parameters, parameter_mirror.reflect(parameters))
        and _is_close(mean, observation_mirror.reflect(mean))
        and _is_invariant(scale, observation_mirror)
    )


def _has_symmetric_lesion(env: SingleEnv[Any]) -> bool:
    lesion = env.vector_env.lesion
    if lesion is None:
        return True
    observation_mirror, action_mirror = get_env_mirrors(env)
    return (
        _is_invariant(lesion.frozen, action_mirror)
        and _is_invariant(lesion.strengths, action_mirror)
        and set(observation_mirror.source_indices[lesion.blank_indices])
        == set(lesion.blank_indices)
    )


def _is_invariant(magnitudes: Array, mirror: Mirror) -> bool:
    """Return whether the permutation of `mirror` preserves `magnitudes`, which have no sign."""
    return _is_close(magnitudes, magnitudes[mirror.source_indices])


def _is_close(actual: Array, expected: Array) -> bool:
    return np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)
