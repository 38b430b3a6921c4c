"""The `kalman` learner, for a body whose wiring changes.

Turning changes the charge rate hundreds of times more than driving forward does, and the priors of
`kalman` assume so. This learner first identifies which action turns, and remaps the observation so
that the filter always sees it as the first action. The turning and driving policies are learned
from the charge rate, as in `kalman`.
"""

from creaturegym.agents.being0 import kalman
from creaturegym.agents.being0.learner import BatchState, LearnerState, get_agent_state
from creaturegym.agents.being0.wiring import WIRING_FIELDS, encode_action, identify_turn_wiring
from creaturegym.agents.cfc_cell import Cell
from creaturegym.core import portable_math
from creaturegym.core.arrays import Float32Array
from creaturegym.core.jit import kernel
from creaturegym.core.portable_math import f32
from creaturegym.layouts import being0 as layout

# From `python -m creaturegym.trainers.being0.tuning forager`.
CONSTANTS: kalman.Constants = {
    "turn_prior": 0.0199,
    "fast_turn_prior": 0.0112,
    "forward_prior": 1.59e-05,
    "fast_forward_prior": 0.00238,
    "fast_turn_memory": 0.9324,
    "fast_forward_memory": 0.9951,
    "fast_drift_prior": 0.000796,
    "fast_drift_memory": 0.9993,
    "error_rate": 0.1635,
    "error_floor": 3.53e-06,
    "gauge_rate": 0.0009787,
    "half_doubt_variance": 0.000201,
    "newborn_noise": 0.748,
    "newborn_noise_memory": 0.9945,
    "turn_noise_memory": 0.9973,
    "trace_memory": (0.5875, 0.9988),
    "caution": (0.533, 2.13),
    "turn_gain": (151.0, 105.0),
    "full_speed_slope": (3.36e-07, 1.57e-06),
    "turn_noise": (0.00977, 0.107),
    "forward_noise": (0.0252, 0.0656),
    "forward_noise_memory": (0.677, 0.9843),
    "sweep_memory": 0.9488,
    "sweep_limit": 0.0198,
    "sweep_margin": 0.000123,
}
STRUCT_FIELDS = [
    *kalman.STRUCT_FIELDS,
    *WIRING_FIELDS,
    ("remapped_observation", f32, (layout.OBSERVATION_SIZE,)),
]


@kernel
def compute_action(
    cell: Cell, learner_state: LearnerState, observation: Float32Array, action: Float32Array
) -> None:
    """Run one step of `kalman`, remapping its input and output through the estimated wiring."""
    state = learner_state[0][0]
    constants = state.constants
    identify_turn_wiring(
        state, observation, constants.sweep_memory, constants.sweep_limit, constants.sweep_margin
    )
    turn = observation[layout.APPLIED_TURN]
    forward = observation[layout.APPLIED_FORWARD]
    if state.wiring & layout.SWAPPED:
        turn, forward = forward, turn
    remapped = state.remapped_observation
    portable_math.copy(observation, remapped)
    remapped[layout.APPLIED_TURN] = -turn if state.wiring & layout.TURN_REVERSED else turn
    remapped[layout.APPLIED_FORWARD] = forward
    kalman.compute_action(cell, learner_state, remapped, action)
    encode_action(state.wiring, action[layout.TURN], action[layout.FORWARD], action)


@kernel
def _compute_actions(
    batch_state: BatchState, observations: Float32Array, actions: Float32Array
) -> None:
    for agent_index in range(len(actions)):
        cell, learner_state = get_agent_state(batch_state, agent_index)
        compute_action(cell, learner_state, observations[agent_index], actions[agent_index])


class Forager(kalman.Kalman):
    """Learns within one episode as `kalman` does, and continually identifies which action turns.

    Freezing stops the filter but not the wiring estimate, which is reset in every episode.
    """

    constants = CONSTANTS
    struct_fields = STRUCT_FIELDS

    def compute_actions(self, observations: Float32Array, actions: Float32Array) -> None:
        _compute_actions(self._batch_state, observations, actions)
