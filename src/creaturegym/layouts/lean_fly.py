"""The layout of the lean fly's observation and action, and the ranges of its joints."""

from functools import cache

import numpy as np
from gymnasium.spaces import Box

from creaturegym.core.arrays import Float64Array
from creaturegym.core.errors import require_extra
from creaturegym.layouts.fly import ACTION_SIZE, LEGS
from creaturegym.layouts.mirror import Mirror, attach_mirror
from creaturegym.layouts.parts import Part, compute_part_slices, named_box

MUSCLE_LAG = 0.01  # s, for each of two lags in series
MIN_JOINT_RANGE = 0.4  # rad
NUM_PHASE_BINS = 256
# The front and hind legs of one side step with the middle leg of the other.
TRIPOD_PHASES = np.array([0, 1, 0, 1, 0, 1]) * np.pi
CLOCK_HZ = 12.0
# The physical value that an observation of 1 represents.
SPEED_UNIT = 20.0  # mm/s
TURN_UNIT = 5.0  # rad/s
ANGULAR_VELOCITY_UNIT = 10.0  # rad/s
AIR_TIME_UNIT = 0.05  # s
OBSERVATION_LIMIT = 20.0  # observations are clipped to ± this

_JOINT_MIRROR = Mirror.from_swapped_halves(ACTION_SIZE)
_FOOT_MIRROR = Mirror.from_swapped_halves(len(LEGS))
_VECTOR_MIRROR = Mirror.from_signs(1, -1, 1)
_PSEUDOVECTOR_MIRROR = Mirror.from_signs(-1, 1, -1)
_PART_MIRRORS = {
    Part(
        "joint_offsets", ACTION_SIZE, "range", "Each driven joint's angle from its centre"
    ): _JOINT_MIRROR,
    Part("excitations", ACTION_SIZE, "", "The action, after the first lag"): _JOINT_MIRROR,
    Part("activations", ACTION_SIZE, "", "The action, after both lags"): _JOINT_MIRROR,
    Part("foot_contacts", len(LEGS), "", "Whether each foot is down"): _FOOT_MIRROR,
    Part("air_times", len(LEGS), "50 ms", "How long each foot has been up"): _FOOT_MIRROR,
    Part("height", 1, "mm", "The thorax's"): Mirror.from_signs(1),
    Part("gravity", 3, "", "Its direction, in the thorax's frame"): _VECTOR_MIRROR,
    Part("own_velocity", 3, "20 mm/s", "Forward, left and up, over the last step"): _VECTOR_MIRROR,
    Part(
        "spin", 3, "10 rad/s", "About the thorax's axes, over the last step"
    ): _PSEUDOVECTOR_MIRROR,
    Part("smooth_velocity", 2, "20 mm/s", "Forward and left, over 40 ms"): Mirror.from_signs(1, -1),
    Part("smooth_turn", 1, "5 rad/s", "To the left, over 40 ms"): Mirror.from_signs(-1),
    # The two sides step half a period apart, so mirroring shifts the phase by half a period.
    Part("clock", 2, "", "The cosine and sine of a 12 Hz phase"): Mirror.from_signs(-1, -1),
}
OBSERVATION = tuple(_PART_MIRRORS)
OFFSETS = compute_part_slices(OBSERVATION)
OBSERVATION_SIZE = OFFSETS["clock"].stop
COMMAND = Part("command", 2, "20 mm/s, 5 rad/s", "The forward speed and the left turn to follow")
ACTION = (Part("muscle_commands", ACTION_SIZE, "range", "Seven for each leg; zero stands"),)


def make_observation_space(task_part: Part | None = None) -> Box[np.float32]:
    """Build the observation space: the body's parts, then `task_part` (the command or the cues)."""
    mirrors = dict(_PART_MIRRORS)
    if task_part == COMMAND:
        mirrors[COMMAND] = Mirror.from_signs(1, -1)
    elif task_part:
        mirrors[task_part] = Mirror.from_swapped_halves(2)
    space = named_box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, tuple(mirrors))
    return attach_mirror(space, Mirror.concatenate(*mirrors.values()))


def make_action_space() -> Box[np.float32]:
    """Build the action space, which has a command for each of the 42 muscles."""
    return attach_mirror(named_box(-1.0, 1.0, ACTION), _JOINT_MIRROR)


@cache
def load_recorded_steps() -> Float64Array:
    """Load FlyGym's recorded steps of a real fly, as joint angles (PHASE_BINS, 42) in rad."""
    require_extra("fly", "flygym")
    from flygym_demo.complex_terrain.preprogrammed import PreprogrammedSteps

    get_angles = PreprogrammedSteps().get_joint_angles_by_dof_order
    phases = np.linspace(0, 2 * np.pi, NUM_PHASE_BINS, endpoint=False)
    angles = np.array([get_angles(phase + TRIPOD_PHASES) for phase in phases])
    angles.flags.writeable = False
    return angles


def compute_joint_ranges() -> tuple[Float64Array, Float64Array]:
    """Return the joints' `(centers, ranges)`, each of shape (42,), in rad.

    A joint's target angle is center + range * muscle activation.
    """
    angles = load_recorded_steps()
    return angles.mean(axis=0), np.maximum(np.ptp(angles, axis=0), MIN_JOINT_RANGE)
