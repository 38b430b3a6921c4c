"""Gymnasium environments, agents and trainers for small embodied creatures.

Importing this package registers its envs, and loads no physics, compiler or torch.

One public name is not listed below, because it imports torch:
    SB3VecEnv: A vector env as a Stable-Baselines3 `VecEnv`. It needs the [torch] extra.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from creaturegym.envs.registry import register_tasks

if TYPE_CHECKING:
    from creaturegym.agents.factory import make_agent as make_agent
    from creaturegym.agents.factory import restore_wrappers as restore_wrappers
    from creaturegym.agents.protocols import Agent as Agent
    from creaturegym.agents.serialization import save_agent as save_agent
    from creaturegym.agents.serialization import training_record as training_record
    from creaturegym.benchmarks.comparison import compare as compare
    from creaturegym.benchmarks.contract.checker import check_task as check_task
    from creaturegym.benchmarks.contract.context import ContractError as ContractError
    from creaturegym.benchmarks.evaluation import evaluate as evaluate
    from creaturegym.benchmarks.leaderboard.runner import leaderboard as leaderboard
    from creaturegym.benchmarks.recording import record as record
    from creaturegym.benchmarks.video import render as render
    from creaturegym.core.errors import InputError as InputError
    from creaturegym.core.errors import MisfitError as MisfitError
    from creaturegym.core.quantity import Quantity as Quantity
    from creaturegym.envs.base import CreatureEnv as CreatureEnv
    from creaturegym.envs.sb3_vec_env import SB3VecEnv as SB3VecEnv
    from creaturegym.envs.task import Measure as Measure
    from creaturegym.envs.task import Ranking as Ranking
    from creaturegym.envs.task import Task as Task
    from creaturegym.layouts.parts import Part as Part
    from creaturegym.trainers.sweep import sweep as sweep
    from creaturegym.trainers.train import train as train

# The module of each public name, in the order of the reference page.
_PUBLIC_MODULES = {
    "make_agent": "agents.factory",
    "evaluate": "benchmarks.evaluation",
    "record": "benchmarks.recording",
    "render": "benchmarks.video",
    "train": "trainers.train",
    "sweep": "trainers.sweep",
    "compare": "benchmarks.comparison",
    "leaderboard": "benchmarks.leaderboard.runner",
    "save_agent": "agents.serialization",
    "training_record": "agents.serialization",
    "restore_wrappers": "agents.factory",
    "check_task": "benchmarks.contract.checker",
    "Agent": "agents.protocols",
    "InputError": "core.errors",
    "MisfitError": "core.errors",
    "ContractError": "benchmarks.contract.context",
    "SB3VecEnv": "envs.sb3_vec_env",
    "CreatureEnv": "envs.base",
    "Task": "envs.task",
    "Measure": "envs.task",
    "Ranking": "envs.task",
    "Part": "layouts.parts",
    "Quantity": "core.quantity",
}
# The optional module that a public name imports as soon as it is accessed.
_REQUIRED_MODULES = {"SB3VecEnv": "stable_baselines3"}
__all__ = [
    name
    for name in _PUBLIC_MODULES
    if name not in _REQUIRED_MODULES or find_spec(_REQUIRED_MODULES[name])
]


def __dir__() -> list[str]:
    """List the names that import no optional module, because `help` accesses all of them."""
    dunder_names = [name for name in globals() if name.startswith("__")]
    public_names = [name for name in _PUBLIC_MODULES if name not in _REQUIRED_MODULES]
    return [*dunder_names, "__version__", *public_names]


def __getattr__(name: str) -> Any:
    """Import a public name lazily."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _PUBLIC_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC_MODULES[name]}"), name)


register_tasks()
