"""The fast path for being.0: an episode in one compiled loop, bit-exact with the Python loop."""

from collections.abc import Callable
from functools import partial

import numpy as np

from creaturegym.agents.being0 import forager, kalman, policy_gradient
from creaturegym.agents.being0.learner import Learner, LearnerState
from creaturegym.agents.cfc_cell import Cell
from creaturegym.agents.protocols import Agent
from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.introspection import is_unmodified
from creaturegym.core.jit import inline_kernel, nogil_kernel
from creaturegym.envs.base import Trace, strip_standard_wrappers
from creaturegym.envs.being0 import dynamics
from creaturegym.envs.being0.env import Being0World
from creaturegym.layouts import being0 as layout
from creaturegym.rollouts.env_utils import Env

_COLUMNS = ("reward", "charge", "bearing", "distance")
_CHUNK_STEPS = 2**14  # Python handles Ctrl-C only between two chunks


@inline_kernel
def _step_and_record(
    states: Array, observation: Float32Array, actions: Float32Array, row: Float64Array
) -> bool:
    """Step the env, write `observation` and the `_COLUMNS` of `row`, and return `terminated`."""
    state = states[0]
    dynamics.step_block(state, actions)
    dynamics.write_observation(state, 0, observation)
    row[0] = state.reward[0]
    row[1] = state.charge[0]
    row[2] = state.bearing[0]
    row[3] = state.distance[0]
    terminated: bool = state.charge[0] <= 0
    return terminated


# One loop per learner: numba cannot cache a function that takes another as an argument.
# Each fills `rows` (max_steps, len(_COLUMNS)) until termination, and returns the steps taken.
@nogil_kernel
def _run_kalman_steps(
    states: Array,
    cell: Cell,
    learner_state: LearnerState,
    observation: Float32Array,
    actions: Float32Array,
    rows: Float64Array,
) -> int:
    for step in range(len(rows)):
        kalman.compute_action(cell, learner_state, observation, actions[0])
        if _step_and_record(states, observation, actions, rows[step]):
            return step + 1
    return len(rows)


@nogil_kernel
def _run_forager_steps(
    states: Array,
    cell: Cell,
    learner_state: LearnerState,
    observation: Float32Array,
    actions: Float32Array,
    rows: Float64Array,
) -> int:
    for step in range(len(rows)):
        forager.compute_action(cell, learner_state, observation, actions[0])
        if _step_and_record(states, observation, actions, rows[step]):
            return step + 1
    return len(rows)


@nogil_kernel
def _run_policy_gradient_steps(
    states: Array,
    cell: Cell,
    learner_state: LearnerState,
    observation: Float32Array,
    actions: Float32Array,
    rows: Float64Array,
) -> int:
    for step in range(len(rows)):
        policy_gradient.compute_action(cell, learner_state, observation, actions[0])
        if _step_and_record(states, observation, actions, rows[step]):
            return step + 1
    return len(rows)


_LOOPS: dict[type, Callable[..., int]] = {
    kalman.Kalman: _run_kalman_steps,
    forager.Forager: _run_forager_steps,
    policy_gradient.PolicyGradientLearner: _run_policy_gradient_steps,
}


def get_fused_episode(env: Env, agent: Agent) -> Callable[[Float32Array], Trace] | None:
    """Return a function that runs an episode from its first observation, if the fast path applies.

    It applies to an unmodified `Being0World` and built-in learner, with no lesion or rendering.
    """
    base_env, time_limit = strip_standard_wrappers(env)
    if not isinstance(base_env, Being0World) or base_env.render_mode:
        return None
    if type(agent) not in _LOOPS or not isinstance(agent, Learner):
        return None
    if base_env.vector_env.lesion or agent.lesion_masks:
        return None
    if not is_unmodified(base_env, "step") or not is_unmodified(agent, "act"):
        return None
    return partial(_run_episode, base_env.states, agent, time_limit)


def _run_episode(
    states: Array, agent: Learner, time_limit: int, observation: Float32Array
) -> Trace:
    """Run until termination or for `time_limit` steps. The env and the agent were just reset."""
    run_steps = _LOOPS[type(agent)]
    actions = np.zeros((1, layout.ACTION_SIZE), np.float32)
    remaining_steps = time_limit
    chunks = []
    while remaining_steps > 0 and states["charge"][0, 0] > 0:
        rows = np.empty((min(remaining_steps, _CHUNK_STEPS), len(_COLUMNS)))
        step_count = run_steps(states, agent.cell, agent.learner_state, observation, actions, rows)
        chunks.append(rows[:step_count])
        remaining_steps -= step_count
    return dict(zip(_COLUMNS, np.concatenate(chunks).T.copy(), strict=True))
