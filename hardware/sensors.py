"""The env settings that select an agent's sensors, and their encodings for the board."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from creaturegym.agents.protocols import Agent
from creaturegym.agents.serialization import training_record
from creaturegym.core.errors import InputError
from creaturegym.core.formatting import format_key_values
from creaturegym.core.settings import configure
from creaturegym.envs.being0.config import WorldOptions
from creaturegym.hardware.board import BoardInfo
from creaturegym.hardware.protocol import Flag, Trait

FIRST_WEIGHTS_VERSION_WITH_SENSORS = 3


@dataclass(frozen=True)
class SensorSettings:
    """The fields of `WorldOptions` that the firmware applies to a real robot's observation."""

    camera: bool = False
    dim_panels: bool = False

    @classmethod
    def from_options(cls, options: WorldOptions) -> Self:
        return cls(options.camera, options.dim_panels)

    @classmethod
    def from_traits(cls, traits: Trait) -> Self:
        return cls(Trait.CAMERA in traits, Trait.DIM_PANELS in traits)

    def to_traits(self) -> Trait:
        traits = Trait(0)
        if self.camera:
            traits |= Trait.CAMERA
        if self.dim_panels:
            traits |= Trait.DIM_PANELS
        return traits

    def to_flags(self) -> Flag:
        flags = Flag(0)
        if self.camera:
            flags |= Flag.CAMERA
        if self.dim_panels:
            flags |= Flag.DIM_PANELS
        return flags


def resolve_sensors(agent: Agent, overrides: Mapping[str, Any]) -> SensorSettings:
    """Return the sensor settings of `agent`'s training run, updated with `overrides`.

    Raises:
        InputError: If `overrides` has another key, or `agent` was trained with `blank`.
    """
    env_settings = training_record(agent).get("env_settings")
    if not isinstance(env_settings, dict):
        env_settings = {}
    if blank := env_settings.get("blank"):
        raise InputError(
            f"the agent was trained with blank={blank!r}, which the firmware cannot apply: "
            "train it without `blank`"
        )
    defaults = asdict(SensorSettings())
    if unsupported := sorted(overrides.keys() - defaults.keys()):
        raise InputError(
            f"the board stores only the env settings {' and '.join(defaults)}, got {unsupported}"
        )
    training_values = {name: env_settings.get(name, default) for name, default in defaults.items()}
    return configure(SensorSettings, training_values | dict(overrides), "env")


def describe_sensor_mismatch(info: BoardInfo, sensors: SensorSettings) -> str | None:
    """Return a message if the board's agent was flashed with other settings than `sensors`."""
    flashed_sensors = SensorSettings.from_traits(info.traits)
    if info.weights_version < FIRST_WEIGHTS_VERSION_WITH_SENSORS or flashed_sensors == sensors:
        return None
    return (
        f"the board's agent was flashed with {format_key_values(asdict(flashed_sensors))}, "
        f"but this env has {format_key_values(asdict(sensors))}"
    )
