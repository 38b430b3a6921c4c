"""The fly envs' arguments and reset options, and the constants that several modules share."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from creaturegym.core.settings import within
from creaturegym.envs.fly.ground import FLAT, GROUNDS, Ground, Terrain
from creaturegym.envs.randomization import Angle, BodyOptions

# Keyed by the `body` option.
MAX_NUM_ENVS = {"paper": 16384, "lean": 2**17, "flygym": 2**17}
PLAYBACK_SPEEDS = {"paper": 0.1, "lean": 0.25, "flygym": 0.25}

MIN_MESHED_SUBSTEPS = 10  # with fewer, a standing fly's contacts are unstable and it hops
MIN_UPRIGHTNESS = math.cos(math.radians(60))  # below this cosine of the tilt, the fly has tipped
SAG_PENALTY = 0.05  # mm for each step spent below half the standing height
ARRIVAL_DISTANCE = 3.0  # mm from the odour source at which a chemotaxis episode terminates
FRAME_WIDTH = 640
FRAME_HEIGHT = 480


@dataclass(frozen=True)
class FlyOptions(BodyOptions):
    """The arguments of every fly task."""

    reset_noise: Annotated[float, within(0, 0.5)] = 0.01
    """Each driven joint starts within this many radians of the stance."""
    body: Literal["paper", "lean", "flygym"] = "paper"
    """The paper's body, the fast lean one, or FlyGym's walking fly with the lean one's muscles."""
    substeps: Annotated[int, within(2, 1000)] | None = None
    """Physics steps per 4 ms env step: by default 2 if lean, and otherwise 40 (at least 10)."""
    mass: Annotated[float, within(0.5, 4)] = 1.0
    """A factor on the mass and inertia of every part of the body."""
    friction: Annotated[float, within(0.05, 4)] = 1.0
    """A factor on the sliding friction between the fly and the ground."""
    strength: Annotated[float, within(0.05, 2)] = 1.0
    """A factor on the stiffness and the maximum torque of every driven joint."""

    parameters: ClassVar[tuple[str, ...]] = "mass", "friction", "strength"

    def __post_init__(self) -> None:
        if self.body != "lean" and self.substeps and self.substeps < MIN_MESHED_SUBSTEPS:
            raise ValueError(
                f"substeps must be at least {MIN_MESHED_SUBSTEPS} with body={self.body!r}, "
                f"got {self.substeps}"
            )

    @property
    def ground(self) -> Ground:
        """The ground under the fly."""
        return FLAT


@dataclass(frozen=True)
class CuedOptions(FlyOptions):
    """The arguments of a task with a left and a right cue."""

    blind: bool = False
    """Whether both cues are zero."""


@dataclass(frozen=True)
class ShoveOptions(CuedOptions):
    """The arguments of `FlyShove-v0`."""

    force: Annotated[float, within(0, 1000)] = 12.0
    """The push, in µN. The fly weighs about 10."""


@dataclass(frozen=True)
class JoystickOptions(FlyOptions):
    """The arguments of `FlyJoystick-v0`."""

    body: Literal["lean", "flygym"] = "lean"
    """The lean body, or FlyGym's own walking fly with the same muscles and senses."""
    speed: Annotated[float, within(-100, 100)] | None = None
    """A constant forward speed command, in mm/s, instead of random ones."""
    turn: Annotated[float, within(-50, 50)] | None = None
    """A constant turn command, in rad/s to the left, instead of random ones."""


@dataclass(frozen=True)
class TerrainOptions(FlyOptions):
    """The arguments of `FlyTerrain-v0`."""

    body: Literal["lean"] = "lean"
    """Only the lean body walks on rough ground."""
    terrain: Terrain = "mixed"
    """Strips with gaps between them, a chequerboard of blocks, or stretches of both."""
    depth: Annotated[float, within(0.01, 2)] = 2.0
    """No hollow or gap is deeper than this, in mm. The default leaves FlyGym's ground as it is."""

    @property
    def ground(self) -> Ground:
        return GROUNDS[self.terrain].limit_depth(self.depth)


@dataclass(frozen=True)
class FlyResetOptions:
    """The options of every fly task's `reset`."""

    heading: Angle | None = None
    """The direction in which the fly faces, in rad from +x."""


@dataclass(frozen=True)
class ShoveResetOptions(FlyResetOptions):
    """The options of `FlyShove-v0`'s `reset`."""

    onset: Annotated[int, within(1, 10**9)] | None = None
    """The step at which the push begins."""
    toward: Literal["left", "right"] | None = None
    """The side of the fly to which it is pushed."""


@dataclass(frozen=True)
class ChemotaxisResetOptions(FlyResetOptions):
    """The options of `FlyChemotaxis-v0`'s `reset`."""

    source_bearing: Angle | None = None
    """The source's bearing, in rad to the fly's left."""
    source_distance: Annotated[float, within(ARRIVAL_DISTANCE, 1000)] | None = None
    """The source's distance from the thorax, in mm."""


@dataclass(frozen=True)
class EscapeResetOptions(FlyResetOptions):
    """The options of `FlyEscape-v0`'s `reset`."""

    onset: Annotated[int, within(1, 10**9)] | None = None
    """The step at which the threat appears."""
    threat_bearing: Angle | None = None
    """The direction from which it comes, in rad to the left of the fly's first heading."""


@dataclass(frozen=True)
class JoystickResetOptions(FlyResetOptions):
    """The options of `FlyJoystick-v0`'s `reset`."""

    speed: Annotated[float, within(-100, 100)] | None = None
    """A constant forward speed command for this episode, in mm/s."""
    turn: Annotated[float, within(-50, 50)] | None = None
    """A constant turn command for this episode, in rad/s to the left."""
