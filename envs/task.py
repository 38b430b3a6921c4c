"""`Task`, the metadata of one env id, and the types of its fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from creaturegym.layouts.parts import Part


class Measure(NamedTuple):
    """One number that `CreatureEnv.measure` returns for an episode."""

    label: str
    """Its label in tables, with its unit."""
    lower_is_better: bool = False
    """Whether the lowest value ranks first."""
    is_rate: bool = False
    """Whether it is 0 or 1 in each episode, so that it is ranked by its arithmetic mean."""


RETURN = Measure("return")


@dataclass(frozen=True)
class Ranking:
    """One table of the leaderboard."""

    measure: str = "return"
    """The measure that ranks it."""
    anchors: tuple[float, float] | None = None
    """The scores that normalize to 0 and 1: about the lowest score, and the best baseline."""
    episodes: int = 100
    """The number of episodes, one per seed, that each agent runs."""
    beside: tuple[str, ...] = ()
    """The other measures that the table shows."""
    env_settings: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of the env that differ from its defaults."""
    variant: str = ""
    """A short label that distinguishes an additional table of a task from its first."""
    group: str | None = None
    """The group in whose overall score it counts, such as "papers" or "open"; or None."""
    reported: str = ""
    """What the task's paper reports."""


@dataclass(frozen=True)
class SpeedJobs:
    """Jobs of a few seconds each, for `creaturegym speed --wide`."""

    episodes: int = 100
    """The number of episodes that `eval` runs."""
    training: str = "--agent cfc --set generations={}"
    """The options of `train`, with a `{}` placeholder for the budget."""
    budget: int = 2
    """The budget of that run."""
    largest_batch: int = 10240
    """The maximum `num_envs` to benchmark."""


class Extra(NamedTuple):
    """An extra of creaturegym that a task needs, and a module that shows it to be installed."""

    name: str
    """The extra's name, as in `pip install '.[name]'`."""
    module: str
    """A module that it installs."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """The metadata of one env id, which the commands, the contract suite and the manual read.

    Name it in the entry-point group `creaturegym.tasks`, under its id. Its module is imported
    when the task is first used.
    """

    id: str
    """The Gymnasium id."""
    summary: str
    """A one-sentence description of the task."""
    entry_point: str
    """The env's class, as `module:name`."""
    time_limit: int | None
    """The number of steps after which an episode is truncated."""
    vector_entry_point: str | None = None
    """The callable that `gym.make_vec` uses, as `module:name`."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments that configure the env's class for this task."""
    creature: str = ""
    """The creature's name. Each creature counts equally in an overall score."""
    paper: str = ""
    """The paper that the task is from, if any."""
    extra: Extra | None = None
    """The extra that the env requires. The task's module must be importable without it."""
    observation: tuple[Part, ...] = ()
    """The parts of the observation, in order."""
    action: tuple[Part, ...] = ()
    """The parts of the action, in order."""
    info: Mapping[str, str] = field(default_factory=dict)
    """The description of each `info` key."""
    measures: Mapping[str, Measure] = field(default_factory=dict)
    """Each measure of an episode, other than its return."""
    rankings: tuple[Ranking, ...] = (Ranking(),)
    """Its tables on the leaderboard."""
    clip: range | None = None
    """The steps that the leaderboard's video shows. By default it spans the episode."""
    shipped_agents_of: str = ""
    """Another task, whose shipped agents also apply to this one."""
    trainer_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By trainer, the settings that suit this task better than the trainer's own defaults.

    Those under a key such as "ppo with mlp" are added for a new agent of that name.
    """
    slow: bool = False
    """Whether an episode takes long enough to justify starting a worker process."""
    speed_jobs: SpeedJobs = SpeedJobs()
    """The jobs that the speed survey runs."""
    version: int = 1
    """Increment it when a change to the env or to a ranking makes old scores incomparable."""

    def get_measure(self, name: str) -> Measure:
        """Return the measure `name`, which may be "return"."""
        return self.measures.get(name, RETURN) if name == "return" else self.measures[name]

    def to_env_spec(self) -> EnvSpec:
        """Return the spec that Gymnasium registers for this task."""
        return EnvSpec(
            self.id,
            self.entry_point,
            max_episode_steps=self.time_limit,
            kwargs=dict(self.arguments),
            vector_entry_point=self.vector_entry_point,
        )
