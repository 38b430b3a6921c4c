"""The contract's checks of a single env."""

import copy
import pickle
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env

from creaturegym.benchmarks.contract.context import (
    CheckContext,
    EnvResult,
    NotApplicableError,
    Rule,
    collect_results,
    is_equal,
    require,
    require_error,
    step_env,
)
from creaturegym.core.arrays import Float32Array
from creaturegym.core.errors import MissingExtraError, require_extra
from creaturegym.envs.base import CreatureEnv
from creaturegym.rollouts.env_utils import Env

DEFAULT_MAX_EPISODE_STEPS = 1000  # for an env with no time limit


def check_spaces(context: CheckContext) -> None:
    """Check that each creature's spaces are flat, bounded float32 Boxes, with actions in ±1."""
    env = context.make_env()
    batch_shape = (env.metadata["creatures"],) if "creatures" in env.metadata else ()
    for space in (env.observation_space, env.action_space):
        is_valid_box = isinstance(space, Box) and space.dtype == np.float32 and space.is_bounded()
        is_flat = space.shape and space.shape[:-1] == batch_shape
        require(is_valid_box and is_flat, f"one space is {space}")
    action_space = env.action_space
    require(action_space == Box(-1, 1, action_space.shape), f"the action space is {action_space}")


def check_result_types(context: CheckContext) -> None:
    """Check that observations are in their space, and the reward, the flags and the values of
    `info` are Python numbers.
    """
    env = context.make_env()
    actions = context.sample_actions(env)
    for observation, *reward_and_flags, info in collect_results(env, 0, actions):
        require(observation in env.observation_space, "an observation lies outside its space")
        types = [type(value) for value in reward_and_flags]  # empty for a reset
        require(types in ([], [float, bool, bool]), f"the reward and the flags are {types}")
        for key, value in info.items():
            require(type(value) in (float, bool, int), f"info[{key!r}] is a {type(value)}")


def check_no_state_leaks(context: CheckContext) -> None:
    """Check that a seed gives the same episode, whatever this env or another has run before."""
    env = context.make_env()
    actions = context.sample_actions(env)
    expected = collect_results(env, 0, actions)
    collect_results(env, 1, -actions[:-1])
    repeated = collect_results(env, 0, actions)
    require(is_equal(repeated, expected), "seed 0 differed when it was run again")

    other_env = context.make_env()
    interleaved: list[EnvResult] = [env.reset(seed=0)]
    for result in step_env(env, actions):
        interleaved.append(result)
        collect_results(other_env, 2, actions[:1])
    require(is_equal(interleaved, expected), "seed 0 differed while another env was stepped")
    other_results = collect_results(other_env, 0, actions)
    require(is_equal(other_results, expected), "seed 0 differed in another env")


def check_unseeded_resets(context: CheckContext) -> None:
    """Check that unseeded resets follow from the last seed, and do not repeat its initial state."""
    env = context.make_env()
    results = [env.reset(seed=0), env.reset(), env.reset()]
    repeated = [env.reset(seed=0), env.reset(), env.reset()]
    require(is_equal(results, repeated), "they differed after the same seed")
    depends_on_seed = not any(is_equal(env.reset(seed=seed), results[0]) for seed in (1, 2, 3))
    if depends_on_seed:
        require(not is_equal(results[1:], results[:2]), "every reset gave the same initial state")


def check_global_rngs(context: CheckContext) -> None:
    """Check that Python's and NumPy's global generators are not used."""

    def get_rng_states() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002

    initial_states = get_rng_states()
    env = context.make_env()
    collect_results(env, 0, context.sample_actions(env, 2))
    require(
        get_rng_states() == initial_states, "one was seeded or drawn from: use `self.np_random`"
    )


def check_copies(context: CheckContext) -> None:
    """Check that a deep copy or a pickle that is made in mid-episode continues identically."""
    env = context.make_env()
    actions = context.sample_actions(env)
    collect_results(env, 3, actions)
    copies = {"deep copy": copy.deepcopy(env), "pickle": pickle.loads(pickle.dumps(env))}
    expected = [*step_env(env, actions), env.reset()]
    for method, env_copy in copies.items():
        context.enter_context(env_copy)
        actual = [*step_env(env_copy, actions), env_copy.reset()]
        require(is_equal(actual, expected), f"the {method} differed")


def check_no_aliasing(context: CheckContext) -> None:
    """Check that results are never overwritten, and mutating them or an action has no effect."""
    env = context.make_env()
    actions = context.sample_actions(env)
    results: list[EnvResult] = [env.reset(seed=0)]
    snapshots = copy.deepcopy(results)
    for result in step_env(env, actions):
        results.append(result)
        snapshots.append(copy.deepcopy(result))
    require(is_equal(results, snapshots), "a later step overwrote an observation or an info")

    action_buffer = np.empty_like(actions[0])

    def overwrite_buffers(result: EnvResult) -> None:
        observation, *_, info = result
        observation[:] = 9
        action_buffer[:] = 9
        info.clear()

    overwrite_buffers(env.reset(seed=0))
    # `np.positive` copies each action into the one buffer, and returns that buffer.
    buffered_actions = (np.positive(action, out=action_buffer) for action in actions)
    for result, expected in zip(step_env(env, buffered_actions), snapshots[1:], strict=False):
        require(is_equal(result, expected), "writing to a result or an action changed the episode")
        overwrite_buffers(result)


def check_invalid_actions(context: CheckContext) -> None:
    """Check that a misshapen, NaN or infinite action raises `ValueError`, and has no effect."""
    env = context.make_env()
    actions = context.sample_actions(env, 3)
    expected = collect_results(env, 0, actions)
    actual = collect_results(env, 0, actions[:2])
    valid_action = actions[0]
    invalid_actions: list[Any] = [
        valid_action[1:],
        actions[:1],
        0.5,
        [],
        "left",
        None,
        [[0], [0, 0]],
        valid_action * 1j,
    ]
    for value in (np.nan, np.inf, -np.inf):
        for dtype in (np.float32, np.float64):
            non_finite_action = valid_action.astype(dtype)
            non_finite_action.flat[-1] = value
            invalid_actions.append(non_finite_action)
    for action in invalid_actions:
        description = " ".join(f"the action {action!r:.80}".split())
        with require_error(description, ValueError):
            env.step(action)
    actual += step_env(env, actions[2:])
    require(is_equal(actual, expected), "a rejected action changed the episode")


def check_action_clipping(context: CheckContext) -> None:
    """Check that an action beyond ±1 is clipped."""
    env = context.make_env()
    signs = np.sign(context.sample_actions(env, 3))
    expected = collect_results(env, 0, signs)
    for actions in (3 * signs, 1e300 * signs.astype(np.float64)):
        actual = collect_results(env, 0, actions)
        require(is_equal(actual, expected), f"{actions.max():g} did not act as 1")


def _require_equivalent_actions(
    context: CheckContext, converters: dict[str, Callable[[Any], Any]]
) -> None:
    """Require that no converter of the actions changes the episode. The keys describe them."""
    env = context.make_env()
    actions = context.sample_actions(env, 2)
    expected = collect_results(env, 0, actions)
    for description, convert in converters.items():
        actual = collect_results(env, 0, map(convert, actions))
        require(is_equal(actual, expected), f"{description} acted differently")


def check_action_types(context: CheckContext) -> None:
    """Check that lists, tuples and all float arrays act as a float32 array does."""
    converters: dict[str, Callable[[Any], Any]] = {
        "a list": np.ndarray.tolist,
        "a tuple": tuple,
        "float64": lambda action: action.astype(np.float64),
        "a big-endian array": lambda action: action.astype(">f4"),
        "a strided view": lambda action: np.repeat(action, 2, -1)[..., ::2],
        "a read-only array": lambda action: np.broadcast_to(action, action.shape),
    }
    _require_equivalent_actions(context, converters)


def check_time_limit(context: CheckContext) -> None:
    """Check that the time limit truncates an episode, and does not terminate it."""
    limited_env = context.make_env(max_episode_steps=2)
    reference_env = context.make_env(max_episode_steps=3)
    actions = context.sample_actions(reference_env, 2)
    _, (terminated, truncated) = _collect_done_flags(limited_env, actions)
    reference_flags = _collect_done_flags(reference_env, actions)
    reference_terminations, reference_truncations = zip(*reference_flags, strict=True)
    require(not any(reference_truncations), "the env truncated an episode by itself")
    # If the first step terminated, the second began a new episode and did not reach the limit.
    require(
        terminated == reference_terminations[1] and (truncated or reference_terminations[0]),
        f"its flags were {(terminated, truncated)}",
    )


def _collect_done_flags(env: Env, actions: Float32Array) -> list[EnvResult]:
    """Return `(terminated, truncated)` for each step from seed 0."""
    return [result[2:4] for result in collect_results(env, 0, actions) if len(result) == 5]


def check_unknown_names(context: CheckContext) -> None:
    """Check that an unknown argument raises an error, and an unknown `reset` option is ignored."""
    with require_error("the argument no_such_setting", (TypeError, ValueError)):
        context.make_env(no_such_setting=1)
    env = context.make_env()
    with warnings.catch_warnings(action="ignore"):
        result = env.reset(seed=0, options={"no_such_option": 1})
    require(is_equal(result, env.reset(seed=0)), "an unknown option changed the initial state")


def check_frame_rate(context: CheckContext) -> None:
    """Check that `render_fps` is `1 / dt`, and envs do not share their `metadata`."""
    env = context.make_env().unwrapped
    if not isinstance(env, CreatureEnv):
        raise NotApplicableError
    render_fps = env.metadata["render_fps"]
    require(np.isclose(render_fps * env.dt, 1), f"render_fps is {render_fps}, and dt is {env.dt}")
    other_env = context.make_env().unwrapped
    require(other_env.metadata is not env.metadata, "two envs share their metadata")


def check_tensor_actions(context: CheckContext) -> None:
    """Check that a torch tensor, even with a gradient, acts as an array does."""
    require_extra("torch", "torch")
    import torch

    _require_equivalent_actions(
        context, {"a tensor": lambda action: torch.tensor(action, requires_grad=True)}
    )


def check_extreme_actions(context: CheckContext) -> None:
    """Check that constant and alternating ±1 actions give finite, in-bounds results to the end."""
    env = context.make_env()
    max_steps = context.spec.max_episode_steps or DEFAULT_MAX_EPISODE_STEPS
    for sign in (1, -1):
        env.reset(seed=0)
        action = np.ones_like(context.sample_actions(env, 1)[0])
        for step in range(1, max_steps + 1):
            action = sign * action
            observation, reward, terminated, truncated, _ = env.step(action)
            require(observation in env.observation_space, f"step {step} left the space")
            require(np.isfinite(float(reward)), f"the reward of step {step} is {reward}")
            if terminated or truncated:
                break


def check_frames(context: CheckContext) -> None:
    """Check that frames are RGB images that show the episode, and rendering does not change it."""
    env = context.make_rendering_env()
    actions = context.sample_actions(env)
    results: list[EnvResult] = [env.reset(seed=0)]
    first_frame: Any = env.render()
    is_rgb = first_frame.dtype == np.uint8 and first_frame.shape[2:] == (3,)
    require(is_rgb, "a frame is not uint8 RGB")
    results += step_env(env, actions)
    has_changed = not is_equal(env.render(), first_frame)
    require(has_changed, f"the frame was the same after {len(actions)} steps")
    env_copy = context.enter_context(copy.deepcopy(env))
    results += step_env(env_copy, actions[:1])
    expected = collect_results(context.make_env(), 0, [*actions, actions[0]])
    require(is_equal(results, expected), "the episode differed when it was rendered")


def check_with_gymnasium(context: CheckContext) -> None:
    """Check that Gymnasium's `check_env` passes without a warning."""
    try:
        can_render = context.make_rendering_env().render() is not None
    except MissingExtraError, NotApplicableError:
        can_render = False
    with warnings.catch_warnings(action="error"):
        check_env(context.make_env().unwrapped, skip_render_check=not can_render)


def check_with_sb3(context: CheckContext) -> None:
    """Check that Stable-Baselines3's `check_env` passes without a warning, for one creature."""
    env = context.make_env()
    if "creatures" in env.metadata:
        raise NotApplicableError
    require_extra("torch", "stable_baselines3")
    from stable_baselines3.common import env_checker

    with warnings.catch_warnings(action="error"):
        env_checker.check_env(env)


RULES = [
    Rule("spaces", check_spaces),
    Rule("plain_results", check_result_types),
    Rule("no_leaks", check_no_state_leaks),
    Rule("unseeded_resets", check_unseeded_resets),
    Rule("global_randomness", check_global_rngs),
    Rule("copies", check_copies),
    Rule("no_aliasing", check_no_aliasing),
    Rule("bad_actions", check_invalid_actions),
    Rule("clipping", check_action_clipping),
    Rule("action_types", check_action_types),
    Rule("time_limit", check_time_limit),
    Rule("unknown_names", check_unknown_names),
    Rule("frame_rate", check_frame_rate),
    Rule("tensor_actions", check_tensor_actions, is_slow=True),
    Rule("extreme_actions", check_extreme_actions, is_slow=True),
    Rule("frames", check_frames, is_slow=True),
    Rule("gymnasium_checker", check_with_gymnasium, is_slow=True),
    Rule("sb3_checker", check_with_sb3, is_slow=True),
]
