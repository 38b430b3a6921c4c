"""The contract's checks of a task's native vector env, if it has one."""

import copy
import pickle
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from creaturegym.benchmarks.contract.context import (
    AnyVectorEnv,
    CheckContext,
    EnvResult,
    NotApplicableError,
    Rule,
    is_equal,
    require,
    require_error,
)

NUM_ENVS = 3
MAX_EPISODE_STEPS = 3


def _make_native_vector_env(
    context: CheckContext, num_envs: int = NUM_ENVS, **kwargs: Any
) -> AnyVectorEnv:
    if context.spec.vector_entry_point is None:
        raise NotApplicableError
    return context.make_vector_env(num_envs, **kwargs)


def _collect_staggered_results(
    context: CheckContext, vector_env: AnyVectorEnv, mode: AutoresetMode
) -> list[EnvResult]:
    """Return the results of resets and steps. Two sub-envs reset early, to stagger the episodes."""
    results: list[EnvResult] = [vector_env.reset(seed=7)]
    for step, actions in enumerate(1.2 * context.sample_actions(vector_env)):
        result = vector_env.step(actions)
        results.append(result)
        _, _, terminations, truncations, _ = result
        dones = terminations | truncations
        if mode is AutoresetMode.DISABLED and dones.any():
            results.append(vector_env.reset(options={"reset_mask": dones}))
        if step < 2:
            results.append(vector_env.reset(options={"reset_mask": np.arange(NUM_ENVS) == step}))
    seeds: Any = [4, None, 2]
    return [*results, vector_env.reset(), vector_env.reset(seed=seeds)]


def check_vector_equals_sync(context: CheckContext) -> None:
    """Check that the vector env is bit-exact with `SyncVectorEnv`, in each autoreset mode."""
    for mode in AutoresetMode:
        native_env = _make_native_vector_env(
            context, autoreset_mode=mode, max_episode_steps=MAX_EPISODE_STEPS
        )
        sync_env = context.make_vector_env(
            NUM_ENVS, "sync", {"autoreset_mode": mode}, max_episode_steps=MAX_EPISODE_STEPS
        )
        declared_mode = native_env.metadata["autoreset_mode"]
        require(
            declared_mode is mode, f"metadata has autoreset_mode={declared_mode}, expected {mode}"
        )
        require(
            native_env.observation_space == sync_env.observation_space
            and native_env.action_space == sync_env.action_space,
            "their spaces differ",
        )
        native_results = _collect_staggered_results(context, native_env, mode)
        sync_results = _collect_staggered_results(context, sync_env, mode)
        for index, (actual, expected) in enumerate(zip(native_results, sync_results, strict=False)):
            require(is_equal(actual, expected), f"under {mode.value}, they differ in call {index}")


def check_vector_errors(context: CheckContext) -> None:
    """Check that the vector env rejects invalid arguments and actions, and a step before reset."""
    vector_env = _make_native_vector_env(context)
    with require_error("num_envs=0", ValueError):
        _make_native_vector_env(context, 0)
    with require_error("the argument no_such_setting", (TypeError, ValueError)):
        _make_native_vector_env(context, no_such_setting=1)
    valid_actions, nan_actions = context.sample_actions(vector_env, 2)
    nan_actions.flat[-1] = np.nan
    with require_error("a step before the first reset", ResetNeeded):
        vector_env.step(valid_actions)
    vector_env.reset(seed=0)
    expected = vector_env.step(valid_actions)
    vector_env.reset(seed=0)
    with require_error("NaN", ValueError):
        vector_env.step(nan_actions)
    with require_error("one env's action for all", ValueError):
        vector_env.step(valid_actions[0])
    actual = vector_env.step(valid_actions.tolist())
    require(is_equal(actual, expected), "a rejected action changed the episode")


def check_vector_copies(context: CheckContext) -> None:
    """Check that a deep copy or a pickle of the vector env continues identically."""
    vector_env = _make_native_vector_env(context, 2)
    first_actions, second_actions = context.sample_actions(vector_env, 2)
    vector_env.reset(seed=0)
    vector_env.step(first_actions)
    copies = {
        "deep copy": copy.deepcopy(vector_env),
        "pickle": pickle.loads(pickle.dumps(vector_env)),
    }
    expected = vector_env.step(second_actions)
    for method, env_copy in copies.items():
        context.callback(env_copy.close)
        require(is_equal(env_copy.step(second_actions), expected), f"the {method} differed")


def check_vector_frames(context: CheckContext) -> None:
    """Check that the vector env renders the same frames as the single envs."""
    env = context.make_rendering_env()
    vector_env = _make_native_vector_env(context, 2, render_mode="rgb_array")
    vector_env.reset(seed=0)
    env.reset(seed=1)
    frames: Any = vector_env.render()
    require(is_equal(frames[1], env.render()), "the second env's frame differs")


RULES = [
    Rule("vector_equals_sync", check_vector_equals_sync),
    Rule("vector_refusals", check_vector_errors),
    Rule("vector_copies", check_vector_copies),
    Rule("vector_frames", check_vector_frames, is_slow=True),
]
