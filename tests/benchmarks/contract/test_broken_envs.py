"""Each rule detects an env that violates it. The envs are subclasses of the manual's example."""

import os
import sys
import warnings
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support import ROOT

from creaturegym import ContractError, Measure, Part, Ranking, check_task
from creaturegym.benchmarks.contract.checker import CHECKS
from creaturegym.core.errors import InputError, MissingExtraError
from creaturegym.envs.threaded import ThreadedVectorEnv

sys.path.append(str(ROOT / "docs" / "example"))
bacterium = import_module("bacterium")
Bacterium = bacterium.Bacterium
TASK = bacterium.TASK


class Unbounded(Bacterium):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))


class NumpyReward(Bacterium):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.float32(reward), *rest


class PersistentStepCount(Bacterium):
    step_count = 0

    def step(self, action):
        self.step_count += 1
        return super().step(np.asarray(action) / self.step_count)


class SharedPosition(Bacterium):
    """Stores its position on the class, so that all instances share it."""

    @property
    def position(self):
        return SharedPosition.shared_position

    @position.setter
    def position(self, position):
        SharedPosition.shared_position = position


class RepeatedSeed(Bacterium):
    def reset(self, *, seed=None, options=None):
        self.last_seed = self.last_seed if seed is None else seed
        return super().reset(seed=self.last_seed)


class GlobalNoise(Bacterium):
    def step(self, action):
        np.random.random()  # noqa: NPY002
        return super().step(action)


class IncompleteCopy(Bacterium):
    def __getstate__(self):
        return vars(self) | {"position": np.zeros(2, np.float32)}


class SharedObservation(Bacterium):
    def step(self, action):
        _, *rest = super().step(action)
        return self.position, *rest


class ReusedInfo(Bacterium):
    def step(self, action):
        *rest, info = super().step(action)
        vars(self).setdefault("info", {}).update(info)
        return *rest, self.info


class AcceptsNan(Bacterium):
    def step(self, action):
        return super().step(np.nan_to_num(action) if type(action) is np.ndarray else action)


class MovesBeforeValidating(Bacterium):
    def step(self, action):
        self.position = 0.9 * self.position
        return super().step(action)


class Unclipped(Bacterium):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - float(np.abs(action).sum()), *rest


class ArraysOnly(Bacterium):
    def step(self, action):
        return super().step(action.astype(np.float32))


class Truncating(Bacterium):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, False, True, info


class OutOfBounds(Bacterium):
    def step(self, action):
        observation, *rest = super().step(action)
        return 1.01 * observation, *rest


class IgnoresUnknownSettings(Bacterium):
    def __init__(self, render_mode=None, **ignored):
        super().__init__(render_mode)


class WrongTimestep(Bacterium):
    dt = 1


class BlankFrames(Bacterium):
    def draw(self):
        return np.zeros((8, 8, 3), np.uint8)


class MovedByRendering(Bacterium):
    def draw(self):
        self.position = 0.9 * self.position
        return super().draw()


class Warns(Bacterium):
    def step(self, action):
        warnings.warn("careful", stacklevel=1)
        return super().step(action)


class SetsVariable(Bacterium):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        os.environ["BACTERIUM"] = "1"


class WritesLog(Bacterium):
    def step(self, action):
        Path("log.txt").touch()
        return super().step(action)


class ExitsProcess(Bacterium):
    def step(self, action):
        os._exit(3)


class SeededByProcess(Bacterium):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=os.getpid())


class DifferentSpeed(Bacterium):
    def __init__(self, **kwargs):
        super().__init__(**{"speed": 0.03} | kwargs)


def override_env(env_class):
    return {"entry_point": env_class, "vector_entry_point": None}


def override_vector_env(env_class):
    return {"vector_entry_point": partial(ThreadedVectorEnv, env_class)}


FAULTS = [
    ("spaces", override_env(Unbounded), "one space is Box(-inf"),
    ("plain_results", override_env(NumpyReward), "numpy.float32"),
    ("no_leaks", override_env(PersistentStepCount), "run again"),
    ("no_leaks", override_env(SharedPosition), "while another env"),
    ("unseeded_resets", override_env(RepeatedSeed), "the same initial state"),
    ("global_randomness", override_env(GlobalNoise), "np_random"),
    ("copies", override_env(IncompleteCopy), "deep copy differed"),
    ("no_aliasing", override_env(SharedObservation), "writing to a result"),
    ("no_aliasing", override_env(ReusedInfo), "overwrote"),
    ("bad_actions", override_env(AcceptsNan), "nan], dtype=float32) was accepted"),
    ("bad_actions", override_env(MovesBeforeValidating), "a rejected action changed"),
    ("clipping", override_env(Unclipped), "3 did not act as 1"),
    ("action_types", override_env(ArraysOnly), "AttributeError (test_broken_envs.py, line"),
    ("tensor_actions", override_env(ArraysOnly), "AttributeError"),
    ("time_limit", override_env(Truncating), "by itself"),
    ("extreme_actions", override_env(OutOfBounds), "left the space"),
    ("unknown_names", override_env(IgnoresUnknownSettings), "no_such_setting was accepted"),
    ("frame_rate", override_env(WrongTimestep), "dt is 1"),
    ("frames", override_env(BlankFrames), "the frame was the same"),
    ("frames", override_env(MovedByRendering), "differed when it was rendered"),
    ("gymnasium_checker", override_env(Warns), "careful"),
    ("sb3_checker", override_env(Warns), "careful"),
    ("named_parts", {"observation": (Part("smell", 2),)}, "['smell', 'position']"),
    ("info_keys", {"info": {"distance": "", "age": ""}}, "['age']"),
    ("measures", {"measures": {"age": Measure("age")}}, "lacks 'final_distance'"),
    ("measures", {"measures": {"final_distance": Measure("", is_rate=True)}}, "the rate"),
    ("rankings", {"rankings": (Ranking("age"),)}, "lacks 'age'"),
    ("rankings", {"rankings": (Ranking("final_distance", (0, 1)),)}, "better anchor"),
    ("rankings", {"rankings": (Ranking("age"),), "measures": {"age": Measure("")}}, "gave no"),
    ("vector_equals_sync", override_vector_env(DifferentSpeed), "differ in call 1"),
    (
        "vector_refusals",
        override_vector_env(IgnoresUnknownSettings),
        "no_such_setting was accepted",
    ),
    ("vector_copies", override_vector_env(IncompleteCopy), "deep copy differed"),
    ("vector_frames", override_vector_env(BlankFrames), "frame differs"),
    ("headless", override_env(SetsVariable), "changed ['BACTERIUM']"),
    ("headless", override_env(WritesLog), "wrote ['log.txt']"),
    ("headless", override_env(ExitsProcess), "ended with code 3"),
    ("workers", override_env(SeededByProcess), "started differently"),
]


def make_test_case(rule, task_overrides, expected_message):
    # One case that starts a subprocess stays in the quick tests.
    is_slow = CHECKS[rule].needs_subprocess and "BACTERIUM" not in expected_message
    marks = [pytest.mark.slow] if is_slow else []
    return pytest.param(rule, task_overrides, expected_message, id=rule, marks=marks)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Gymnasium notices some of these too
@pytest.mark.parametrize(
    ("rule", "task_overrides", "expected_message"), [make_test_case(*fault) for fault in FAULTS]
)
def test_contract_reports_violated_rule(rule, task_overrides, expected_message, monkeypatch):
    # A subprocess cannot import this module, so make cloudpickle serialize its classes by value.
    if CHECKS[rule].needs_subprocess:
        monkeypatch.delitem(sys.modules, __name__)
    with pytest.raises(ContractError, match=f"breaks 1 of 1 rules:\n- {rule}: ") as error:
        check_task(replace(TASK, **task_overrides), rules=[rule])
    assert expected_message in str(error.value)


def test_contract_faults_cover_all_rules_but_window():
    assert CHECKS.keys() - {rule for rule, *_ in FAULTS} == {"window"}


def test_contract_passes_for_example_env():
    rules = [name for name, rule in CHECKS.items() if not rule.needs_subprocess]
    assert check_task(TASK, rules=rules) == dict.fromkeys(rules, "passed")


def test_contract_reports_all_violations_together():
    with pytest.raises(ContractError, match=r"(?s)Pendulum-v1 breaks.*- spaces.*- bad_actions"):
        check_task("Pendulum-v1", quick=True)


def test_contract_skips_rule_with_missing_extra():
    class NoRenderer(Bacterium):
        def draw(self):
            raise MissingExtraError("install EGL")

    rules = ["frames", "vector_copies", "gymnasium_checker"]
    statuses = check_task(replace(TASK, **override_env(NoRenderer)), rules=rules)
    assert list(statuses.values()) == ["skipped: install EGL", "does not apply", "passed"]


def test_contract_suggests_similar_rule_name():
    with pytest.raises(InputError, match="did you mean 'no_leaks'"):
        check_task(TASK, rules=["no_leak"])
