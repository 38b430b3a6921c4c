"""The board's weights format: a header that names the agent's kind, then float32 arrays."""

import struct
import textwrap
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from creaturegym.agents.base import BatchAgent
from creaturegym.agents.being0.learner import Learner
from creaturegym.agents.protocols import Agent
from creaturegym.agents.sb3 import Sb3Agent
from creaturegym.agents.serialization import get_metadata
from creaturegym.core.errors import InputError, MisfitError
from creaturegym.hardware.board import Board
from creaturegym.hardware.errors import BoardError
from creaturegym.hardware.kinds import KINDS, SIZE_COUNT, ArrayReader
from creaturegym.hardware.protocol import Region, Trait
from creaturegym.hardware.sb3 import convert_sb3_agent
from creaturegym.hardware.sensors import resolve_sensors
from creaturegym.layouts import being0 as slot

MAGIC = b"BE0W"
FORMAT_VERSION = 3
# Magic, version, kind, traits, sizes and the arrays' CRC. The header's CRC follows.
HEADER = struct.Struct(f"<4sI12sI{SIZE_COUNT}HI")
MAX_LAYER_UNITS = 2048
PARTITION_BYTES = 0x60000
MAX_POLICY_BYTES = 8036  # a storage slot, minus the policy's header and CRC


def to_float32_bytes(arrays: Sequence[ArrayLike]) -> bytes:
    """Concatenate arrays and scalars as little-endian float32."""
    return b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)


def pack_weights(agent: Agent, sensor_overrides: Mapping[str, Any] | None = None) -> bytes:
    """Serialize an agent for the board's weights partition.

    Args:
        agent: An unbatched agent for a being.0 env, from `make_agent`.
        sensor_overrides: Values of `camera` or `dim_panels` that replace the training settings.

    Raises:
        InputError: If the board could not run `agent` as the host does.
    """
    kind_name = _get_kind_name(agent)
    _check_spaces(agent.model if isinstance(agent, Sb3Agent) else agent)
    if isinstance(agent, BatchAgent) and agent.lesion_masks:
        raise InputError("the firmware cannot silence units: omit the setting `silence`")
    exported_agent = convert_sb3_agent(agent) if isinstance(agent, Sb3Agent) else agent
    sizes, frozen, policy = KINDS[kind_name].export_agent(exported_agent)
    body = to_float32_bytes([*frozen, *policy])
    _check_limit(kind_name, "bytes of weights", HEADER.size + 4 + len(body), PARTITION_BYTES)
    _check_limit(kind_name, "bytes of policy", len(to_float32_bytes(policy)), MAX_POLICY_BYTES)
    _check_limit(kind_name, "units in one layer", max(sizes, default=0), MAX_LAYER_UNITS)

    traits = resolve_sensors(agent, sensor_overrides or {}).to_traits()
    if isinstance(agent, Learner) and agent.settings.learning:
        traits |= Trait.LEARNS
    if isinstance(agent, Sb3Agent) or get_metadata(agent).is_trained:
        traits |= Trait.TRAINED
    padding = [0] * (SIZE_COUNT - len(sizes))
    header = HEADER.pack(
        MAGIC, FORMAT_VERSION, kind_name.encode(), traits, *sizes, *padding, zlib.crc32(body)
    )
    return header + struct.pack("<I", zlib.crc32(header)) + body


def _get_kind_name(agent: Agent) -> str:
    """Look up `agent`'s exact class, because the board would ignore a subclass's overrides."""
    if type(agent) is Sb3Agent:
        return "sb3"
    for name, kind in KINDS.items():
        if name != "sb3" and type(agent) is kind.agent_type:
            return name
    raise InputError(f"the board runs {', '.join(KINDS)}, got {type(agent).__name__}")


def _check_spaces(model: Any) -> None:
    """Raise `MisfitError` unless a built-in agent or an SB3 policy has being.0's spaces."""
    action_space = model.action_space
    if (
        model.observation_space.shape != (slot.OBSERVATION_SIZE,)
        or action_space.shape != (slot.ACTION_SIZE,)
        or (action_space.low != -1).any()
        or (action_space.high != 1).any()
    ):
        raise MisfitError(
            "the board needs being.0's 12 observations and 2 actions in [-1, 1], got observation "
            f"shape {model.observation_space.shape} and action shape {action_space.shape}"
        )


def _check_limit(kind_name: str, quantity: str, value: int, max_value: int) -> None:
    if value > max_value:
        raise InputError(
            f"this {kind_name} has {value:,} {quantity}, and the board's limit is {max_value:,}: "
            "use fewer units"
        )


def read_kind_name(weights: bytes) -> str:
    """Return the kind's name from the header of packed `weights`."""
    name: bytes = HEADER.unpack_from(weights)[2]
    return name.rstrip(b"\0").decode()


def format_c_header(agent: Agent, sensor_overrides: Mapping[str, Any] | None = None) -> str:
    """Format the result of `pack_weights` as a C header."""
    weights = pack_weights(agent, sensor_overrides)
    initializer = textwrap.fill(" ".join(f"0x{byte:02x}," for byte in weights), 100)
    return (
        "/* A being.0 creature, from `creaturegym board header`. Save it as main/creature.h. */\n"
        "#ifndef B0_CREATURE_H\n#define B0_CREATURE_H\n\n"
        f"static const unsigned char b0_creature[] = {{\n{initializer}\n}};\n\n#endif\n"
    )


def download_agent(board: Board) -> Agent:
    """Build a copy of the board's agent on the host, with the policy that the board has stored."""
    board.require_agent()
    info = board.info
    if info.kind not in KINDS:
        raise BoardError(
            f"the board's agent is of kind {info.kind!r}, expected one of {', '.join(KINDS)}"
        )
    data = board.read_region(Region.FROZEN, info.frozen_bytes)
    data += board.read_region(Region.POLICY, info.policy_bytes)
    learning = Trait.LEARNS in info.traits
    agent: Agent = KINDS[info.kind].import_agent(info.sizes, learning, ArrayReader(data))
    return agent
