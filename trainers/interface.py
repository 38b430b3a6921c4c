"""The `Trainer` protocol, and the optional protocols that extend it."""

from collections.abc import Collection
from concurrent.futures import Executor
from typing import Protocol, Self, runtime_checkable

from gymnasium.envs.registration import EnvSpec

from creaturegym.agents.protocols import Agent
from creaturegym.rollouts.env_utils import Env
from creaturegym.trainers.run import Run


@runtime_checkable
class Trainer(Protocol):
    """A dataclass whose fields are its settings, with a `train` method."""

    def train(self, env_spec: EnvSpec, agent: Agent, run: Run, executor: Executor) -> Agent:
        """Return the trained agent. Resume from `run.restored` if it is not empty."""


@runtime_checkable
class ChecksCompatibility(Protocol):
    """A trainer that supports only some envs or agents."""

    def check(self, env: Env, agent: Agent) -> None:
        """Raise `InputError` for an unsupported pair. This is called before any file is written."""


@runtime_checkable
class AdaptsDefaults(Protocol):
    """A trainer whose defaults depend on the env or the starting agent."""

    def adapt_defaults(self, env: Env, agent: Agent, overrides: Collection[str]) -> Self:
        """Return the trainer for a new run. `overrides` names the settings that the user gave."""


@runtime_checkable
class HasBudget(Protocol):
    """A trainer whose finished run can be extended."""

    budget: str
    """The name of the one setting that may be increased when a run is resumed."""


@runtime_checkable
class ReleasesGil(Protocol):
    """A trainer whose local workers may be threads."""

    releases_gil: bool
    """Whether its jobs are compiled code that releases the GIL."""


@runtime_checkable
class LimitsWorkers(Protocol):
    """A trainer with limited parallelism."""

    most_workers: int
    """The maximum number of local workers that it can use."""
