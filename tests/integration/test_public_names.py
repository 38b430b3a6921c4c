"""Import paths that the manual shows or that stored files contain. None of them may move."""

import ast
import importlib
import pkgutil
from importlib.metadata import entry_points
from pathlib import Path

import gymnasium as gym
import pytest

import creaturegym

TOP_LEVEL_NAMES = """
    Agent ContractError CreatureEnv InputError Measure MisfitError Part Quantity Ranking SB3VecEnv
    Task check_task compare evaluate leaderboard make_agent record render save_agent sweep train
    training_record
""".split()  # noqa: SIM905
MODULE_MEMBERS = {
    "agents.being0.interior": ["Interior"],
    "agents.fly.brain": ["Connectome", "giant_fibre_circuit", "run_trials"],
    "agents.fly.instruments": [],
    "agents.predictor": ["Predictor"],
    "core.intake": ["take"],
    "core.settings": ["configure", "within"],
    "envs.array_vector_env": ["ArrayVectorEnv"],
    "envs.base": ["CreatureEnv"],
    "envs.task": ["Extra", "SpeedJobs"],
    "envs.threaded": ["ThreadedVectorEnv"],
    "hardware": [
        "Board",
        "BoardAgent",
        "BoardDisconnectedError",
        "BoardError",
        "BoardRebootedError",
        "BoardTimeoutError",
        "HardwareInTheLoop",
    ],
    "layouts.parts": ["named_box", "names_in"],
    "trainers.evolution": ["fitness"],
    "trainers.ppo.autograd": ["Autograd"],
    "trainers.ppo.interface": ["Adapter", "PpoPlugin"],
    "trainers.run": ["Run"],
}
RUNNABLE_MODULES = [
    "benchmarks.speed.brain",
    "cli.reference",
    "trainers.being0.tuning",
    "trainers.worm.gaits",
]
ENTRY_POINT_GROUPS = [
    "agent_files",
    "agent_prefixes",
    "agents",
    "fast_paths",
    "pettingzoo",
    "ppo",
    "tasks",
    "trainers",
]
# Minari datasets store these.
ENV_ENTRY_POINTS = {
    "Being0Forage-v0": "being0.forage:Being0Forage",
    "Being0Glow-v0": "being0.group:Group",
    "Being0World-v1": "being0.env:Being0World",
    "Being0World-v2": "being0.env:Being0World",
    "FlyChemotaxis-v0": "fly.chemotaxis:FlyChemotaxis",
    "FlyEscape-v0": "fly.escape:FlyEscape",
    "FlyJoystick-v0": "fly.joystick:FlyJoystick",
    "FlyShove-v0": "fly.shove:FlyShove",
    "FlyTerrain-v0": "fly.terrain:FlyTerrain",
    "FlyWalk-v0": "fly.walk:FlyWalk",
    "WormChemotaxis-v0": "worm.chemotaxis:WormChemotaxis",
    "WormCrossing-v0": "worm.env:Worm",
    "WormMixedSubstrate-v0": "worm.env:Worm",
}


@pytest.mark.parametrize("name", TOP_LEVEL_NAMES)
def test_top_level_name_is_exported(name):
    assert name in creaturegym.__all__
    assert getattr(creaturegym, name).__name__ == name


@pytest.mark.parametrize("module_name", MODULE_MEMBERS)
def test_module_has_its_members(module_name):
    module = importlib.import_module(f"creaturegym.{module_name}")
    for name in MODULE_MEMBERS[module_name]:
        assert getattr(module, name).__name__ == name


@pytest.mark.parametrize("module_name", RUNNABLE_MODULES)
def test_runnable_module_has_a_main_block(module_name):
    module = importlib.import_module(f"creaturegym.{module_name}")
    last_statement = ast.parse(Path(module.__file__).read_bytes()).body[-1]
    assert ast.unparse(last_statement.test) == "__name__ == '__main__'"


@pytest.mark.parametrize("group", ENTRY_POINT_GROUPS)
def test_entry_point_group_loads(group):
    assert [point.load() for point in entry_points(group=f"creaturegym.{group}")]


@pytest.mark.parametrize("env_id", ENV_ENTRY_POINTS)
def test_env_keeps_its_entry_point(env_id):
    entry_point = f"creaturegym.envs.{ENV_ENTRY_POINTS[env_id]}"
    assert gym.spec(env_id).entry_point == entry_point
    assert issubclass(pkgutil.resolve_name(entry_point), gym.Env)
