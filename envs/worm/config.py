"""The constants, env options and reset options of the worm."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import pydantic

from creaturegym.core.settings import within
from creaturegym.envs.randomization import Angle, BodyOptions
from creaturegym.layouts.worm import DT, JOINT_LIMIT, NUM_JOINTS

# dm_control's swimmer6, in SI units. Each link is a thin box, in a dense fluid.
SUBSTEPS = 15
SUBSTEP_DT = DT / SUBSTEPS
WIDTH = 0.002
LENGTH = 0.1
HEIGHT = 0.02
MASS = 0.01
INERTIA = MASS * (WIDTH**2 + LENGTH**2) / 12
ARMATURE = 1e-6
DENSITY = 3000.0

# MuJoCo's fluid model for such a box. Viscosity is isotropic, so it gives no thrust. The pressure
# terms are the coefficients of quadratic drag.
_DIAMETER = (WIDTH + LENGTH + HEIGHT) / 3
VISCOUS_FORCE = 3 * math.pi * _DIAMETER
VISCOUS_TORQUE = math.pi * _DIAMETER**3
LATERAL_PRESSURE = DENSITY * LENGTH * HEIGHT / 2
AXIAL_PRESSURE = DENSITY * WIDTH * HEIGHT / 2
ANGULAR_PRESSURE = DENSITY * HEIGHT * (WIDTH**4 + LENGTH**4) / 64

# MuJoCo's soft joint limit: its impedance rises over an overshoot of `IMPEDANCE_WIDTH`.
MIN_IMPEDANCE = 1e-4
MAX_IMPEDANCE = 0.8
IMPEDANCE_WIDTH = 0.1  # rad

# Drag is integrated explicitly, which diverges at drag · substep / mass = 2.
MAX_DRAG = 1.5 * MASS / SUBSTEP_DT

METADATA = {
    "render_modes": ["rgb_array", "human"],
    "render_fps": 1 / DT,
    "playback_speed": 1.5,
    "creature": "worm",
}


class BodyConfig(NamedTuple):
    """The motors and joint limits that the option `body` selects."""

    gear: float  # N·m at full action
    limit_time_constant: float  # s


# With the stock motors, one gait is nearly optimal in both media.
BODIES = {"strong": BodyConfig(6e-3, 0.0125), "stock": BodyConfig(5e-4, 0.05)}

FULL_SPEED = 0.3  # m/s
POND_PERIOD = 6.0  # m
ISLAND_RADIUS = 0.8  # m
MAX_ISLANDS = 4
# The inner and outer radius of each ring (m), by the number of rings.
RINGS = {
    0: (),
    1: ((1.8, 2.8),),
    2: ((1.2, 1.7), (3.1, 3.6)),
    4: ((0.9, 1.15), (1.9, 2.15), (2.9, 3.15), (3.9, 4.15)),
}


class Medium(NamedTuple):
    """The viscosity and the linear drags (N·s/m) of water or land."""

    viscosity: float
    tangential_drag: float
    normal_drag: float

    @property
    def angular_drag(self) -> float:
        return self.normal_drag * LENGTH**2 / 12


def _validate_stability(medium_name: str, medium: Medium) -> None:
    """Raise `ValueError` if the explicit integration of `medium`'s drag would be unstable."""
    drag, drag_name = max(
        (medium.tangential_drag, "tangential_drag"), (medium.normal_drag, "normal_drag")
    )
    total_drag = VISCOUS_FORCE * medium.viscosity + drag
    if total_drag > MAX_DRAG:
        settings = f"{medium_name}_viscosity={medium.viscosity}"
        if drag:
            settings += f" with {drag_name}={drag}"
        raise ValueError(
            f"{settings} is too stiff for the time step: {total_drag:.3g} N·s/m exceeds {MAX_DRAG}"
        )


@dataclass(frozen=True)
class PondOptions(BodyOptions):
    """The arguments for the body and the terrain, which all of the worm's tasks take."""

    islands: Annotated[int, within(0, MAX_ISLANDS)] = 4
    """The number of islands or rings: 0, 1, 2 or 4."""
    anisotropic_drag: bool = True
    """Whether land drags more across a link than along it. If not, it has viscosity alone."""
    body: Literal["strong", "stock"] = "strong"
    """Our motors and joint limits, or dm_control's own."""
    physics: Literal["chain", "dm_control"] = "chain"
    """The compiled chain, or MuJoCo through dm_control."""
    water_viscosity: Annotated[float, within(0, 1e6)] = 0.001
    """MuJoCo's viscosity in water."""
    land_viscosity: Annotated[float, within(0, 1e6)] = 0.05
    """MuJoCo's viscosity on land."""
    tangential_drag: Annotated[float, within(0, 1e6)] = 0.1
    """The land's drag along each link, in N·s/m."""
    normal_drag: Annotated[float, within(0, 1e6)] = 3.0
    """The land's drag across each link, in N·s/m."""
    strength: Annotated[float, within(0, 2)] = 1.0
    """A factor on the motors' torque."""

    parameters: ClassVar[tuple[str, ...]] = (
        "water_viscosity",
        "land_viscosity",
        "tangential_drag",
        "normal_drag",
        "strength",
    )

    def __post_init__(self) -> None:
        if self.islands not in RINGS:
            raise ValueError(f"islands must be one of {list(RINGS)}, got {self.islands}")
        _validate_stability("water", self.water)
        _validate_stability("land", self.land)

    @property
    def has_rings(self) -> bool:
        return False

    @property
    def water(self) -> Medium:
        return Medium(self.water_viscosity, 0.0, 0.0)

    @property
    def land(self) -> Medium:
        if not self.anisotropic_drag:
            return Medium(self.land_viscosity, 0.0, 0.0)
        return Medium(self.land_viscosity, self.tangential_drag, self.normal_drag)


@dataclass(frozen=True)
class WormOptions(PondOptions):
    """The arguments of `Worm`."""

    task: Literal["mixed", "crossing"] = "mixed"
    """Islands and a reward for speed, or rings and a reward for distance."""

    @property
    def has_rings(self) -> bool:
        return self.task == "crossing"


_JointAngle = Annotated[float, within(-JOINT_LIMIT, JOINT_LIMIT)]


@dataclass(frozen=True)
class ResetOptions:
    """The options of a worm's `reset`."""

    heading: Angle | None = None
    """The direction in which the head points, in rad from +x."""
    joint_angles: (
        Annotated[list[_JointAngle], pydantic.Field(min_length=NUM_JOINTS, max_length=NUM_JOINTS)]
        | None
    ) = None
    """The five joints' angles from head to tail, in rad within ±60°."""
