"""The constants, env options and reset options of being.0."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

from creaturegym.core.settings import within
from creaturegym.envs.randomization import Angle, BodyOptions

DT = 0.1  # s
EPOCH_STEPS = 250
EPISODE_STEPS = 15 * EPOCH_STEPS

TURN_RATE = 1.0  # rad/s
SPEED = 0.03  # m/s
MOTOR_INERTIA = 0.7  # the weight of the previous action under `motor_lag`

LAMP_RADIUS = 0.3  # m
LAMP_INTENSITY = 0.5
DRIFT_SPEED = 0.01  # m/s
DRIFT_DIRECTION_NOISE = 0.1  # rad/√s
JUMP_DISTANCE = 2.5  # m from the creature
JUMP_INTERVAL_RANGE = (800, 1400)  # steps, inclusive
REWIRING_INTERVAL_RANGE = (1200, 2200)  # steps, inclusive

START_DISTANCE = 5.0  # m
START_CHARGE = 0.5
SURVIVAL_CHARGE = 0.25
HARVEST_RATE = 0.004  # charge/s for each unit of light on a panel
MOTOR_COST = 1e-4  # charge/s for each motor at full power
REWARD_SCALE = 1000.0

PANEL_KNEE = 0.02  # the light above which a panel's voltage turns logarithmic
PANEL_NOISE = 0.002
CAMERA_HALF_ANGLE = 30.0  # degrees

GLOW_INTENSITY = 0.05  # from a full battery, at zero distance
GLOW_COST = 3e-4  # charge/s for a full battery: more than a neighbor can harvest
GLOW_KNEE = 0.002
CONTACT_DISTANCE = 0.15  # m between centers
START_SEPARATION = 2.0  # m
MEETING_SEPARATION = 0.5  # m

METADATA = {
    "render_modes": ["rgb_array", "human"],
    "render_fps": round(1 / DT),
    "playback_speed": 25.0,
    "creature": "being0",
}


class EnergyModel(NamedTuple):
    """The constants that differ between v1 and v2."""

    falloff: float  # 1/m²
    drain: float  # charge/s


ENERGY_MODELS = {"v1": EnergyModel(0.00025, 0.0023), "v2": EnergyModel(0.3, 0.00115)}
PARAMETERS = ("start_distance", "speed", "turn_rate", "lamp_intensity", "falloff", "drain")


@dataclass(frozen=True)
class WorldOptions(BodyOptions):
    """The arguments of `Being0World`."""

    world: Literal["v1", "v2"] = "v2"
    """Whether the light is flat (v1) or fades steeply (v2)."""
    camera: bool = False
    """Whether a camera gives the lamp's bearing, within ±30°."""
    drift: bool = False
    """Whether the lamp drifts, at 0.01 m/s."""
    dim_panels: bool = False
    """Whether the panels' voltages read zero. They still harvest."""
    meter_noise: Annotated[float, within(0, 1)] = 0.0
    """The standard deviation of the noise on the reward and the observed current."""
    motor_lag: bool = False
    """Whether the applied action is 0.7 of the last one and 0.3 of the command."""
    reverse_motors_at: Annotated[int, within(0, 2**62)] | None = None
    """The step from which both motors run backwards."""
    rewire: bool = False
    """Whether the wiring from commands to motors is random, resampled every 1200 to 2200 steps."""
    lamp_jumps: bool = False
    """Whether the lamp appears 2.5 m from the creature, at reset and every 800 to 1400 steps."""
    start_distance: Annotated[float, within(LAMP_RADIUS, 1000)] | None = None
    """The initial distance from the lamp, in meters: by default 5, or 2.5 if the lamp jumps."""
    speed: Annotated[float, within(0, 1)] = SPEED
    """The speed at full power, in m/s."""
    turn_rate: Annotated[float, within(0, 2)] = TURN_RATE
    """The rate of turn at full power, in rad/s."""
    lamp_intensity: Annotated[float, within(0, 10)] = LAMP_INTENSITY
    """The light at the lamp's center."""
    falloff: Annotated[float, within(0, 100)] | None = None
    """The light at d meters is the lamp's over 1 + falloff × d²: 0.00025 in v1, and 0.3 in v2."""
    drain: Annotated[float, within(0, 1)] | None = None
    """The basal drain, in charge per second: 0.0023 in v1, and 0.00115 in v2."""

    parameters: ClassVar[tuple[str, ...]] = PARAMETERS

    def get_parameter_values(self) -> list[float]:
        falloff, drain = ENERGY_MODELS[self.world]
        distance = JUMP_DISTANCE if self.lamp_jumps else START_DISTANCE
        defaults = {"start_distance": distance, "falloff": falloff, "drain": drain}
        items = zip(self.parameters, super().get_parameter_values(), strict=True)
        return [defaults[name] if value is None else value for name, value in items]


@dataclass(frozen=True)
class GlowOptions(WorldOptions):
    """The arguments of `Being0Glow` and `Group`."""

    creatures: Annotated[int, within(2, 64)] = 2
    """The number of creatures."""
    lamp: bool = True
    """Whether the lamp is on. With it off no creature can charge, so none dies."""
    blind: bool = False
    """A control: glow costs charge, but reaches neither the panels nor the glow slot."""
    glow_slot: bool = True
    """Whether the observation has the neighbors' total glow."""

    def __post_init__(self) -> None:
        min_distance = START_SEPARATION / 2
        if self.start_distance is not None and self.start_distance < min_distance:
            raise ValueError(
                f"start_distance must be at least {min_distance} for a group, "
                f"got {self.start_distance}"
            )


@dataclass(frozen=True)
class GlowResetOptions:
    """The options of `reset` for a group of creatures."""

    charge: Annotated[float, within(1e-6, 1)] | None = None
    """The initial charge. The default is 0.5."""


@dataclass(frozen=True)
class ResetOptions(GlowResetOptions):
    """The options of `reset` for a single creature."""

    bearing: Angle | None = None
    """The lamp's initial bearing, in rad to the creature's left."""
    distance: Annotated[float, within(LAMP_RADIUS, 1000)] | None = None
    """The initial distance to the lamp's center, in meters."""
