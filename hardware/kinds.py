"""The weights layout of each kind of agent. Each kind has a C file that reads its layout."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from creaturegym.agents.being0 import homing, kalman, policy_gradient
from creaturegym.agents.being0.forager import Forager
from creaturegym.agents.being0.learner import Learner
from creaturegym.agents.cfc import Cfc
from creaturegym.agents.cfc_cell import HIDDEN_STATE
from creaturegym.agents.mlp import Linear, Mlp
from creaturegym.agents.parametric import MAX_Z_SCORE, NormalizingAgent
from creaturegym.agents.protocols import Agent
from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.errors import InputError
from creaturegym.hardware.sb3 import ConvertedPolicy
from creaturegym.layouts import being0 as slot
from creaturegym.layouts.parts import named_box

SIZE_COUNT = 20  # the length of `sizes` in the weights header
MAX_HIDDEN_LAYERS = SIZE_COUNT - 2
MAX_AGE = 2**30  # steps, at which the firmware's age counter saturates


class WeightsLayout(NamedTuple):
    """An agent's values, in the order in which the firmware reads them."""

    sizes: Sequence[int]
    frozen: Sequence[ArrayLike]  # constant
    policy: Sequence[ArrayLike] = ()  # learned, and kept across episodes


class ArrayReader:
    """Reads consecutive float32 arrays: first a layout's `frozen`, then its `policy`."""

    def __init__(self, data: bytes) -> None:
        self._remaining: Float32Array = np.frombuffer(data, "<f4")

    def read(self, *shape: int) -> Float32Array:
        """Return the next array of `shape`, which is a scalar if `shape` is empty."""
        size = math.prod(shape)
        values = self._remaining[:size]
        self._remaining = self._remaining[size:]
        return values.reshape(shape)


class AgentKind[AgentT: Agent](ABC):
    """Converts agents of one class to the board's weights layout, and back."""

    def __init__(self, agent_type: Callable[..., AgentT]) -> None:
        self.agent_type = agent_type

    @abstractmethod
    def export_agent(self, agent: AgentT) -> WeightsLayout:
        """Return `agent`'s layout, or raise `InputError` for a setting that the firmware lacks."""

    @abstractmethod
    def import_agent(self, sizes: Sequence[int], learning: bool, reader: ArrayReader) -> AgentT:
        """Build an agent that acts like the one that was exported."""

    def get_hidden_state(self, agent: AgentT) -> Float32Array:
        """Return the recurrent state, of shape (units,). It is empty for a feed-forward agent."""
        return np.zeros(0, np.float32)

    def _create_agent(self, **settings: Any) -> AgentT:
        action_space = named_box(-1, 1, slot.ACTION)
        return self.agent_type(slot.make_observation_space(), action_space, **settings)


def _export_normalizer(agent: NormalizingAgent) -> list[ArrayLike]:
    """Return the fields of `b0_normalizer`: mean, mean remainder, scale and clipping limit."""
    mean, scale = agent.normalizer
    return [mean, np.zeros_like(mean), scale, MAX_Z_SCORE]


def _read_normalizer(reader: ArrayReader) -> Float32Array:
    """Read a `b0_normalizer`, and return its mean and scale, of shape (2, 12)."""
    mean, _, scale = reader.read(3, slot.OBSERVATION_SIZE)
    reader.read(1)  # the limit
    return np.array([mean, scale])


def _read_parameters(agent: Cfc | homing.Homing, reader: ArrayReader) -> dict[str, Float32Array]:
    return {name: reader.read(*shape) for name, shape in agent.shapes.items()}


class FeedForwardKind(AgentKind[Mlp | Linear]):
    """`mlp` and `linear`. The sizes are the widths of the hidden layers."""

    def export_agent(self, agent: Mlp | Linear) -> WeightsLayout:
        arrays = agent.arrays()
        layers = [arrays[name] for name in self._list_array_names(agent)]
        return WeightsLayout(agent.hidden_sizes, [*_export_normalizer(agent), *layers])

    def import_agent(
        self, sizes: Sequence[int], learning: bool, reader: ArrayReader
    ) -> Mlp | Linear:
        if self.agent_type is Mlp:
            agent = self._create_agent(layers=sizes.index(0), units=sizes[0] or 1)
        else:
            agent = self._create_agent()
        arrays = {"normaliser": _read_normalizer(reader)}
        for name in self._list_array_names(agent):
            arrays[name] = reader.read(*agent.shapes[name])
        agent.restore(arrays)
        return agent

    def _list_array_names(self, agent: Mlp | Linear) -> list[str]:
        """List the names in the firmware's order, in which each bias precedes its weight."""
        layer_indices = range(len(agent.hidden_sizes) + 1)
        return [f"{part}{index}" for index in layer_indices for part in ("bias", "weight")]


class Sb3Kind(AgentKind[ConvertedPolicy]):
    """`sb3`. The sizes are the zero-padded hidden widths, then two activation flags."""

    def export_agent(self, agent: ConvertedPolicy) -> WeightsLayout:
        widths = [layer.shape[1] for layer in agent.layers[:-1]]
        if len(widths) > MAX_HIDDEN_LAYERS:
            raise InputError(
                f"the board supports at most {MAX_HIDDEN_LAYERS} hidden layers, got {len(widths)}"
            )
        padding = [0] * (MAX_HIDDEN_LAYERS - len(widths))
        sizes = [*widths, *padding, agent.use_relu, agent.squash_output]
        return WeightsLayout(sizes, [agent.normalizer, agent.clip_limit, *agent.layers])

    def import_agent(
        self, sizes: Sequence[int], learning: bool, reader: ArrayReader
    ) -> ConvertedPolicy:
        hidden_widths = [width for width in sizes[:MAX_HIDDEN_LAYERS] if width > 0]
        use_relu, squash_output = sizes[MAX_HIDDEN_LAYERS:]
        normalizer = reader.read(3, slot.OBSERVATION_SIZE)
        (clip_limit,) = reader.read(1)
        shapes = pairwise([slot.OBSERVATION_SIZE, *hidden_widths, slot.ACTION_SIZE])
        layers = [reader.read(1 + input_size, output_size) for input_size, output_size in shapes]
        return ConvertedPolicy(normalizer, clip_limit, layers, bool(use_relu), bool(squash_output))


class CfcKind(AgentKind[Cfc]):
    """`cfc`. The sizes are the settings `units`, `backbone_units` and `normalise`."""

    def export_agent(self, agent: Cfc) -> WeightsLayout:
        settings = agent.settings
        frozen: list[ArrayLike] = [agent.parameters]
        if settings.normalise:
            frozen += _export_normalizer(agent)
        return WeightsLayout([settings.units, settings.backbone_units, settings.normalise], frozen)

    def import_agent(self, sizes: Sequence[int], learning: bool, reader: ArrayReader) -> Cfc:
        units, backbone_units, use_normalizer = sizes[:3]
        agent = self._create_agent(
            units=units, backbone_units=backbone_units, normalise=bool(use_normalizer)
        )
        arrays = _read_parameters(agent, reader)
        if use_normalizer:
            arrays["normaliser"] = _read_normalizer(reader)
        agent.restore(arrays)
        return agent

    def get_hidden_state(self, agent: Cfc) -> Float32Array:
        state: Float32Array = agent.internal_state()["units"].values
        return state


class HomingKind(AgentKind[homing.Homing]):
    """`homing`, which has no sizes."""

    def export_agent(self, agent: homing.Homing) -> WeightsLayout:
        return WeightsLayout((), [agent.parameters, list(homing.CONSTANT_RANGES.values())])

    def import_agent(
        self, sizes: Sequence[int], learning: bool, reader: ArrayReader
    ) -> homing.Homing:
        agent = self._create_agent()
        agent.restore(_read_parameters(agent, reader))
        return agent


class LearnerKind[AgentT: Learner](AgentKind[AgentT]):
    """An online learner on a frozen CfC cell. The sizes start with its units and backbone width."""

    def get_hidden_state(self, agent: AgentT) -> Float32Array:
        return agent.cell[HIDDEN_STATE]

    def _export_cell(self, agent: AgentT) -> WeightsLayout:
        if agent.settings.shuffle_reward:
            raise InputError("the firmware does not support shuffle_reward=true")
        backbone, heads, *_ = agent.cell
        return WeightsLayout([agent.interior.units, backbone.shape[1]], [backbone, heads])

    def _read_cell(self, sizes: Sequence[int], reader: ArrayReader) -> dict[str, Array]:
        units, width = sizes[:2]
        backbone = reader.read(1 + slot.OBSERVATION_SIZE + units, width)
        ff1, ff2, time_sum = np.hsplit(reader.read(1 + width, 3 * units), 3)
        layers = {"backbone.0": backbone, "ff1": ff1, "ff2": ff2, "time_a": time_sum}
        layers["time_b"] = np.zeros_like(time_sum)  # the board stores only the time heads' sum
        arrays: dict[str, Array] = {}
        for name, matrix in layers.items():
            arrays[f"interior.{name}.bias"] = matrix[0]
            arrays[f"interior.{name}.weight"] = matrix[1:].T
        return arrays


class KalmanKind(LearnerKind[kalman.Kalman]):
    """`kalman`, whose constants are compiled in, and `forager`, whose constants are exported."""

    POLICY_NAMES = ("weights", "covariance", "error_variance", "meter_variance")

    def export_agent(self, agent: kalman.Kalman) -> WeightsLayout:
        cell = self._export_cell(agent)
        arrays = agent.arrays()
        frozen = [*cell.frozen, arrays["projection"]]
        if self.agent_type is Forager:
            frozen += agent.constants.values()
        return WeightsLayout(cell.sizes, frozen, [arrays[name] for name in self.POLICY_NAMES])

    def import_agent(
        self, sizes: Sequence[int], learning: bool, reader: ArrayReader
    ) -> kalman.Kalman:
        units = sizes[0]
        agent = self._create_agent(units=units, learning=learning)
        initial_arrays = agent.arrays()
        arrays = self._read_cell(sizes, reader)
        arrays["projection"] = reader.read(units, kalman.NUM_PROJECTIONS)
        if self.agent_type is Forager:
            constants: dict[str, Any] = {
                name: reader.read(*np.shape(default)) for name, default in agent.constants.items()
            }
            agent.constants = constants
        for name in self.POLICY_NAMES:
            arrays[name] = reader.read(*initial_arrays[name].shape)
        agent.restore(arrays)
        return agent


class PolicyGradientKind(LearnerKind[policy_gradient.PolicyGradientLearner]):
    """`being0`. The third size is its number of candidates."""

    SCALAR_NAMES = ("effort_weight", "error_variance", "trial_score", "best_score")
    # The firmware pads each of these with a zero, to the length of a row that has a bias.
    SELF_MODEL_NAMES = ("self_mean", "self_variance")
    ROW_NAMES = ("predictor", "policy", "birth_policy")

    def export_agent(self, agent: policy_gradient.PolicyGradientLearner) -> WeightsLayout:
        cell = self._export_cell(agent)
        arrays = agent.arrays()
        setting_names = (*policy_gradient.BOOL_SETTINGS, *policy_gradient.FLOAT_SETTINGS)
        settings = [getattr(agent.settings, name) for name in setting_names]
        frozen = [*cell.frozen, arrays["candidates"], settings]
        policy = [
            arrays["age"].clip(0, MAX_AGE).astype("<u4").view("<f4"),
            *(arrays[name] for name in self.SCALAR_NAMES),
            *(np.pad(arrays[name], (0, 1)) for name in self.SELF_MODEL_NAMES),
            *(arrays[name] for name in self.ROW_NAMES),
        ]
        return WeightsLayout([*cell.sizes, agent.settings.candidates], frozen, policy)

    def import_agent(
        self, sizes: Sequence[int], learning: bool, reader: ArrayReader
    ) -> policy_gradient.PolicyGradientLearner:
        units, _, candidate_count = sizes[:3]
        arrays = self._read_cell(sizes, reader)
        arrays["candidates"] = reader.read(slot.ACTION_SIZE * candidate_count, units + 1)
        settings: dict[str, Any] = {
            name: bool(reader.read()) for name in policy_gradient.BOOL_SETTINGS
        }
        settings |= {name: float(reader.read()) for name in policy_gradient.FLOAT_SETTINGS}
        agent = self._create_agent(
            units=units, learning=learning, candidates=candidate_count, **settings
        )
        initial_arrays = agent.arrays()
        arrays["age"] = reader.read(1).view("<u4").astype(np.int64)
        arrays |= {name: reader.read(1) for name in self.SCALAR_NAMES}
        arrays |= {name: reader.read(units + 1)[:-1] for name in self.SELF_MODEL_NAMES}
        arrays |= {name: reader.read(*initial_arrays[name].shape) for name in self.ROW_NAMES}
        agent.restore(arrays)
        return agent


# In the order of the firmware's B0_KINDS.
KINDS: dict[str, AgentKind[Any]] = {
    "kalman": KalmanKind(kalman.Kalman),
    "being0": PolicyGradientKind(policy_gradient.PolicyGradientLearner),
    "forager": KalmanKind(Forager),
    "homing": HomingKind(homing.Homing),
    "cfc": CfcKind(Cfc),
    "mlp": FeedForwardKind(Mlp),
    "linear": FeedForwardKind(Linear),
    "sb3": Sb3Kind(ConvertedPolicy),
}
