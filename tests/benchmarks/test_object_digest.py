"""The digest of an agent object depends on its code and data alone."""

import cloudpickle
import pytest

from creaturegym.benchmarks.object_digest import compute_object_digest

SCRIPT = """
import dataclasses, enum, numpy as np, torch
GAIN = 0.5
class Side(enum.Enum):
    LEFT = 1
def squash(value):
    return np.tanh(value)
@dataclasses.dataclass
class Options:
    label: str = "a"
class Agent[T](torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((2,), 3.0))
        self.bias = np.full(2, 4.0)
        self.options = Options()
    def act(self, observation):
        return squash(GAIN * observation + 7) if Side.LEFT.name in {"LEFT", "RIGHT"} else None
"""


def build_agent(script, filename="script.py"):
    namespace = {"__name__": "__main__"}
    exec(compile(script, filename, "exec"), namespace)
    return namespace["Agent"]()


def test_digest_ignores_position_tracking_ids_and_addresses():
    agent = build_agent(SCRIPT)
    cloudpickle.dumps(agent)
    moved = build_agent("\n# a comment\n" + SCRIPT, "cell-2.py")
    assert compute_object_digest(agent) == compute_object_digest(moved)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GAIN = 0.5", "GAIN = 0.6"),
        ("np.tanh", "np.sin"),
        ("3.0", "3.5"),
        ("4.0", "4.5"),
        ("+ 7", "- 7"),
        ('"RIGHT"', '"UP"'),
        ('"a"', '"b"'),
        ("LEFT = 1", "LEFT = 2"),
    ],
)
def test_digest_changes_with_code_or_data(old, new):
    edited = build_agent(SCRIPT.replace(old, new))
    assert compute_object_digest(edited) != compute_object_digest(build_agent(SCRIPT))
