"""The agent protocol, and every optional ability that an agent may add."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from os import PathLike
from typing import Any, Protocol, runtime_checkable

from creaturegym.core.arrays import Array

# An env's `privileged_state` method.
type StateReader = Callable[[], Mapping[str, Any]]


@runtime_checkable
class Agent(Protocol):
    """Any object with `reset` and `act`. It receives observations, never `info` or the reward."""

    def reset(self, seed: int | None = None) -> None:
        """Start an episode that is independent of all earlier ones."""

    def act(self, observation: Any) -> Any:
        """Return the action for `observation`."""


@runtime_checkable
class PredictingModel(Protocol):
    """A model with Stable-Baselines3's `predict` method."""

    def predict(self, *arguments: Any, **options: Any) -> Any:
        """Return `(action, state)` for an observation."""


# Anything that `make_agent` accepts: a spec, a path, a factory, an agent or a model.
type AgentSource = str | PathLike[str] | Callable[..., Agent] | Agent | PredictingModel


@runtime_checkable
class Freezable(Agent, Protocol):
    """An agent that learns within an episode. Evaluation also runs a frozen probe for it."""

    def freeze(self) -> None:
        """Stop learning, and keep the learned state across later calls to `reset`."""


@runtime_checkable
class Privileged(Agent, Protocol):
    """An agent that reads the env's true state. All reports mark it as privileged."""

    def grant_privilege(self, read_state: Callable[[], Mapping[str, float]]) -> None:
        """Receive the env's `privileged_state` method."""


@runtime_checkable
class HasPrivilegedState(Protocol):
    """An env in which a `Privileged` agent can act."""

    def privileged_state(self) -> Mapping[str, Any]:
        """Return scalars by name. A vector env returns arrays of shape (num_envs,)."""


@runtime_checkable
class Recordable(Agent, Protocol):
    """An agent with internal state, which `record` stores after every `act`."""

    def internal_state(self) -> Mapping[str, Any]:
        """Return scalars, arrays or `Quantity`s by name, with the same shapes at every step."""


@runtime_checkable
class Evolvable(Agent, Protocol):
    """An agent with a flat parameter vector, which `cma-es` can train and `save_agent` store."""

    def get_parameters(self) -> Array:
        """Return a copy of the parameters, with shape (num_parameters,)."""

    def set_parameters(self, parameters: Array) -> None:
        """Replace the parameters with a vector of shape (num_parameters,)."""


@runtime_checkable
class Savable(Agent, Protocol):
    """An agent that `save_agent` can store as settings and named arrays."""

    @property
    def settings(self) -> Any:
        """A dataclass whose fields are the keyword arguments that rebuild this agent."""

    def arrays(self) -> dict[str, Array]:
        """Return, by name, all state other than `settings` that `act` depends on."""

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Load the output of `arrays`. Raise `ValueError` if it is incompatible."""


@runtime_checkable
class Closable(Protocol):
    """An agent that holds a resource such as a port, a process or a file."""

    def close(self) -> None:
        """Release the resource. The agent is not used afterwards."""


@runtime_checkable
class HasCategory(Protocol):
    """An agent that declares its leaderboard category. "privileged" excludes it from ranking."""

    category: str


@runtime_checkable
class HasTrainingCost(Protocol):
    """An agent that declares its training cost, such as "1,000,000 steps"."""

    training_cost: str


@runtime_checkable
class HasTargetTasks(Protocol):
    """An agent class that is ranked on tasks outside `meant_for` only on explicit request."""

    meant_for: Collection[str]


@runtime_checkable
class HasFingerprint(Protocol):
    """An agent whose content is not in a file, such as one that runs on a board."""

    @property
    def fingerprint(self) -> str:
        """A string that changes whenever the agent's behaviour does."""


def expects_env_units(agent: Agent) -> bool:
    """Return the optional flag that `agent` assumes the unwrapped env's scales."""
    return bool(getattr(agent, "expects_env_units", False))


def reads_observation(agent: Agent) -> bool:
    """Return the optional flag that the actions of `agent` depend on its observations."""
    return bool(getattr(agent, "reads_observation", True))


def close_on_exit(agent: Agent) -> AbstractContextManager[Agent]:
    """Return a context manager that closes `agent` on exit, if it is `Closable`."""
    # A generator-based manager would also close it on garbage collection, after
    # `ExitStack.pop_all`.
    return closing(agent) if isinstance(agent, Closable) else nullcontext(agent)


@runtime_checkable
class HasDefaultTrainer(Protocol):
    """An agent that names the trainer to use when `train` is given none."""

    default_trainer: str | None
