"""Each workload reports the number of steps that it takes."""

import inspect
from functools import partial
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest

from creaturegym import make_agent
from creaturegym.agents.fly.brain import giant_fibre_circuit
from creaturegym.benchmarks.speed import being0, board, brain, fly, survey, workloads
from creaturegym.benchmarks.speed.comparisons import COMPARISONS
from creaturegym.benchmarks.speed.synthetic_brain import build_synthetic_brain
from creaturegym.hardware import HardwareInTheLoop
from creaturegym.layouts.fly import DT

pytestmark = pytest.mark.slow

MAX_ARGUMENTS = {"num_envs": 4, "num_steps": 30, "num_episodes": 2}


def shrink_factory(factory):
    """Return `factory` as a `partial` with its sizes limited to `MAX_ARGUMENTS`."""
    factory = partial(factory)
    names = inspect.signature(factory.func).parameters
    arguments = dict(zip(names, factory.args, strict=False)) | factory.keywords
    for name, value in arguments.items():
        if name in MAX_ARGUMENTS:
            arguments[name] = min(value, MAX_ARGUMENTS[name])
        elif isinstance(value, np.ndarray):  # a setting with one value for each env
            arguments[name] = value[: MAX_ARGUMENTS["num_envs"]]
    return partial(factory.func, **arguments)


def list_distinct_factories():
    """List the workloads of all comparisons once each, as parameters with readable ids."""
    factories = [partial(survey.make_sb3_step_workload, being0.ENV_ID, 16, 20)]
    for comparison in COMPARISONS:
        factories += [comparison.make_workload, comparison.make_peer_workload]
    parameters = {}
    for factory in map(shrink_factory, factories):
        key = (factory.func, repr(sorted(factory.keywords.items())))
        labels = [value for value in factory.keywords.values() if isinstance(value, str)]
        parameters[key] = pytest.param(factory, id="-".join([factory.func.__name__, *labels]))
    return list(parameters.values())


FACTORIES = list_distinct_factories()


def select_factories(*functions):
    return [parameter for parameter in FACTORIES if parameter.values[0].func in functions]


# These functions do not call an env's `step` once for each step, so they have separate tests.
EPISODE_FUNCTIONS = (workloads.make_rollout_workload, workloads.make_evaluation_workload)
MUJOCO_FUNCTIONS = (
    fly.make_mujoco_workload,
    fly.make_flygym_workload,
    fly.make_flygym_tripod_workload,
)
OTHER_FUNCTIONS = (
    workloads.make_evolution_workload,
    being0.make_ncps_workload,
    board.make_board_workload,
    brain.make_trial_workload,
    fly.make_reset_workload,
    fly.make_automaton_workload,
    brain.make_brian2_workload,  # not tested: Brian2 takes a minute to build its program
    workloads.make_envpool_workload,  # not tested: EnvPool is not a dependency
)
ENV_FACTORIES = [
    parameter
    for parameter in FACTORIES
    if parameter.values[0].func not in EPISODE_FUNCTIONS + MUJOCO_FUNCTIONS + OTHER_FUNCTIONS
]


class CallCounter:
    """Counts the outermost calls of patched methods. A vector env's call counts `num_envs`."""

    def __init__(self, monkeypatch):
        self.count = 0
        self._monkeypatch = monkeypatch
        self._is_in_call = False

    def patch_method(self, cls, name):
        method = getattr(cls, name)

        def count_call(instance, *args, **kwargs):
            if self._is_in_call:
                return method(instance, *args, **kwargs)
            self.count += getattr(instance, "num_envs", 1)
            self._is_in_call = True
            try:
                return method(instance, *args, **kwargs)
            finally:
                self._is_in_call = False

        self._monkeypatch.setattr(cls, name, count_call)

    def patch_envs(self, method_name):
        """Count `method_name` in every env that Gymnasium or PettingZoo makes from now on."""

        def make_and_patch(make, *args, **kwargs):
            env = make(*args, **kwargs)
            self.patch_method(type(env.unwrapped), method_name)
            return env

        for module, name in (gym, "make"), (gym, "make_vec"), (pettingzoo, "make"):
            self._monkeypatch.setattr(module, name, partial(make_and_patch, getattr(module, name)))

    def assert_reported_count(self, workload):
        self.count = 0  # the setup may have made calls too
        assert workload() == self.count > 0


@pytest.fixture
def counter(monkeypatch):
    return CallCounter(monkeypatch)


@pytest.fixture(scope="module")
def small_connectome():
    return build_synthetic_brain(giant_fibre_circuit(), 3000, 40_000)


@pytest.fixture(autouse=True)
def small_brain(monkeypatch, small_connectome):
    monkeypatch.setattr(brain, "_get_connectome", lambda: small_connectome)


def test_required_modules_are_installed():
    """Catch a misspelt module name, which would silently leave its row empty."""
    modules = set()
    for comparison in COMPARISONS:
        modules.update(comparison.required_modules, comparison.peer_modules)
    assert {name for name in modules if not find_spec(name)} <= {"envpool"}


@pytest.mark.parametrize("make_workload", ENV_FACTORIES)
def test_env_workload_reports_step_calls(make_workload, counter):
    counter.patch_envs("step")
    counter.assert_reported_count(make_workload())


@pytest.mark.parametrize("make_workload", select_factories(*EPISODE_FUNCTIONS))
def test_episode_workload_reports_steps_of_python_loop(make_workload, counter):
    num_steps = make_workload()()
    arguments = make_workload.keywords
    counter.patch_envs("step")
    run_episode = workloads.make_user_loop_workload(arguments["env_id"], arguments["agent_name"])
    for _ in range(arguments.get("num_episodes", 1)):
        run_episode()
    assert num_steps == counter.count > 0


@pytest.mark.parametrize("make_workload", select_factories(workloads.make_evolution_workload))
def test_evolution_workload_reports_full_episodes(make_workload, monkeypatch):
    settings = {"generations": 2, "population": 4, "episodes": 1}
    monkeypatch.setattr(workloads, "train", partial(workloads.train, settings=settings))
    run_episode = workloads.make_user_loop_workload(**make_workload.keywords)
    assert make_workload()() == 8 * run_episode()


@pytest.mark.parametrize("make_workload", select_factories(*MUJOCO_FUNCTIONS))
def test_mujoco_workload_reports_simulated_time(make_workload, monkeypatch):
    workload = make_workload()
    import mujoco  # only after creaturegym has selected its OpenGL backend

    mj_step = mujoco.mj_step
    durations = []

    def record_step(model, data, nstep=1):
        durations.append(nstep * model.opt.timestep)
        mj_step(model, data, nstep)

    monkeypatch.setattr(mujoco, "mj_step", record_step)
    assert workload() * DT == pytest.approx(sum(durations))
    assert durations


@pytest.mark.parametrize("make_workload", select_factories(board.make_board_workload))
def test_board_workload_reports_step_calls(make_workload, counter):
    counter.patch_envs("step")
    counter.patch_method(HardwareInTheLoop, "step")
    counter.assert_reported_count(make_workload())


@pytest.mark.parametrize("make_workload", select_factories(brain.make_trial_workload))
def test_trial_workload_reports_simulated_time(make_workload, monkeypatch):
    run_trials = brain.run_trials
    durations = []

    def record_trials(*args, **kwargs):
        durations.append(kwargs["seconds"] * kwargs["trials"])
        return run_trials(*args, **kwargs)

    monkeypatch.setattr(brain, "run_trials", record_trials)
    assert make_workload()() * 1e-4 == pytest.approx(sum(durations))
    assert durations


def test_ncps_workload_reports_cell_calls(counter):
    from ncps.torch import CfCCell

    counter.patch_method(CfCCell, "forward")
    counter.assert_reported_count(being0.make_ncps_workload())


def test_reset_workload_reports_reset_calls(counter):
    counter.patch_envs("reset")
    counter.assert_reported_count(fly.make_reset_workload())


def test_automaton_workload_reports_act_calls(counter):
    counter.patch_method(type(make_agent("builtin:best", gym.make(fly.ENV_ID))), "act")
    counter.assert_reported_count(fly.make_automaton_workload())


def test_render_workload_reports_render_calls(counter):
    counter.patch_envs("render")
    counter.assert_reported_count(survey.make_render_workload(being0.ENV_ID))
