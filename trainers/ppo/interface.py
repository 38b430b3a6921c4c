"""The settings of `ppo`, and the interfaces by which a plugin adds agents and curricula to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from creaturegym.agents.parametric import ParametricAgent
from creaturegym.core.arrays import Array, Float32Array
from creaturegym.core.settings import within
from creaturegym.layouts.mirror import Mirror
from creaturegym.rollouts.env_utils import Env

AnyVectorEnv = VectorEnv[Any, Any, Any]
# (observations, rewards, terminated, truncated, infos)
VectorStepResult = tuple[Float32Array, Array, Array, Array, dict[str, Any]]
Weights = Mapping[str, Float32Array]
# Maps the gradient of a loss with respect to a batch's outputs to each weight array's gradient.
Backward = Callable[[Float32Array], Weights]

# The name of the actor's `log_std`, its only array that is not the agent's. Checkpoints store it.
LOG_STD_KEY = "log_noise"


@dataclass(frozen=True)
class PpoSettings:
    steps: Annotated[int, within(1, 10**12)] = 3_000_000
    """The number of env steps to train for, rounded up to whole rollouts."""
    envs: Annotated[int, within(1, 4096)] = 64
    """The number of envs in the vector env."""
    rollout_steps: Annotated[int, within(2, 4096)] = 125
    """The number of actions for each env between two updates."""
    action_repeat: Annotated[int, within(1, 1000)] = 1
    """For `mlp`, the number of env steps for which each action is repeated, in training only."""
    minibatches: Annotated[int, within(1, 4096)] = 8
    """The number of equal minibatches in a rollout, with a gradient step for each."""
    epochs: Annotated[int, within(1, 100)] = 4
    """The number of passes over each rollout."""
    learning_rate: Annotated[float, within(0, 1)] | None = None
    """Adam's step size, which decays to zero over the last quarter; None is the agent's default."""
    gamma: Annotated[float, within(0, 1)] | None = None
    """The discount factor for each action; None is the agent's default."""
    gae_lambda: Annotated[float, within(0, 1)] | None = None
    """The λ of generalised advantage estimation; None is the agent's default."""
    clip_range: Annotated[float, within(1e-6, 10)] = 0.2
    """How far from 1 an action's probability ratio may move before it is clipped."""
    symmetric: bool = False
    """Whether to keep an `mlp` left-right symmetric. A task's default applies only if that fits."""
    curriculum: bool = True
    """Whether to start on easier forms of the task, if it has them and was given by its id."""
    validation_episodes: Annotated[int, within(0, 1000)] = 8
    """The held-out episodes that score a policy. The best is saved, or with 0 the last."""

    def __post_init__(self) -> None:
        if self.rollout_size % self.minibatches or self.rollout_size < 2 * self.minibatches:
            raise ValueError(
                f"minibatches={self.minibatches} must divide envs × rollout_steps = "
                f"{self.rollout_size} into parts of two or more"
            )

    def resolve_hyperparameters(self, defaults: Mapping[str, float]) -> dict[str, float]:
        """Return `defaults`, with each value overridden by its setting unless that is None."""
        hyperparameters = dict(defaults)
        for name in defaults:
            value = getattr(self, name)
            if value is not None:
                hyperparameters[name] = value
        return hyperparameters

    @property
    def is_learning(self) -> bool:
        """Whether the run may change the policy."""
        return self.learning_rate != 0

    @property
    def rollout_size(self) -> int:
        """The number of actions in one rollout, over all envs."""
        return self.envs * self.rollout_steps

    @property
    def env_steps_per_rollout(self) -> int:
        """The number of env steps in one rollout, which counts repeated actions."""
        return self.rollout_size * self.action_repeat


class Network(Protocol):
    """A differentiable function of some weights, from a batch of inputs to a batch of outputs."""

    def compute_outputs(self, inputs: Float32Array) -> Float32Array:
        """Return the outputs (batch_size, output_size) for `inputs` (batch_size, input_size)."""

    def compute_vjp(self, inputs: Float32Array) -> tuple[Float32Array, Backward]:
        """Return `(outputs, backward)`, where `backward` is the vector-Jacobian product.

        `backward(grad_outputs)` gives each weight array's gradient.
        """


class Adapter[AgentT: ParametricAgent = ParametricAgent](ABC):
    """Provides the policy of one class of `ParametricAgent` in a differentiable form.

    Args:
        agent: The agent in training. It receives the new weights after every update.
        env: A single env like those that it trains on.
        settings: The trainer's settings, with those of every plugin.
    """

    # The values of `learning_rate`, `gamma` and `gae_lambda` where the setting is None.
    default_hyperparameters: ClassVar[Mapping[str, float]]
    # A factor on the learning rate, by the name of a weight array or by `LOG_STD_KEY`.
    learning_rate_scales: ClassVar[Mapping[str, float]] = {}
    # For a symmetric policy: the observation's mirror, then that of the weights and `log_std`.
    mirrors: tuple[Mirror, Mirror] | None = None

    def __init__(self, agent: AgentT, env: Env, settings: PpoSettings) -> None:
        self.agent = agent
        self.env = env
        self.settings = settings

    def wrap_env(self, vector_env: AnyVectorEnv, steps_done: int) -> AnyVectorEnv:
        """Add the wrappers for training to `vector_env`, `steps_done` env steps into the run."""
        return vector_env

    @abstractmethod
    def get_initial_log_std(self) -> Array:
        """Return the log standard deviation of the initial action noise, shape (action_size,)."""

    @abstractmethod
    def build_network(self, weights: Weights) -> Network:
        """Build a network that computes the agent's unclipped action means from `weights`.

        Training updates those arrays in place. The network's inputs are the wrapped vector env's
        observations, after the agent's normaliser if it has one.
        """

    def compute_critic_inputs(self, inputs: Float32Array) -> Float32Array:
        """Rescale the network's `inputs` (batch_size, input_size) to about one, for the critic."""
        return inputs


class Phase(NamedTuple):
    """One phase of a curriculum."""

    env_settings: Mapping[str, float]
    """The env settings that this phase overrides. Every phase has the same keys."""
    end: float
    """The fraction of training at which the phase ends. The last phase ends at 1."""


@dataclass(frozen=True)
class PpoPlugin:
    """An entry of the entry-point group `creaturegym.ppo`. Its module must not import torch."""

    adapters: Mapping[type, str] = field(default_factory=dict)
    """The `Adapter` for each agent class, as `module:name`. It is imported only to train one."""
    settings_type: type | None = None
    """A frozen dataclass, whose fields become further settings of `ppo`."""
    curriculum: Callable[[EnvSpec], Sequence[Phase]] = lambda spec: ()
    """Return the phases for an env, or none if the env is not this plugin's."""
    breaks_symmetry: Callable[[Env], bool] = lambda env: False
    """Return whether an unwrapped env is this plugin's, and may favour one side."""
