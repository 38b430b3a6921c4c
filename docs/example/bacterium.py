"""A task that creaturegym finds through this package's entry point."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from creaturegym import CreatureEnv, Measure, Part, Ranking, Task
from creaturegym.core.intake import take
from creaturegym.core.settings import configure, within
from creaturegym.envs.threaded import ThreadedVectorEnv
from creaturegym.layouts.parts import named_box

OBSERVATION = (Part("position", 2, "mm", "Where it is, with the food at 0"),)
ACTION = (Part("velocity", 2, "", "As a fraction of its top speed"),)
METADATA = {"render_modes": ["rgb_array", "human"], "render_fps": 25, "creature": "bacterium"}


@dataclass(frozen=True)
class Options:
    speed: Annotated[float, within(0, 1)] = 0.02
    """The farthest that it swims along each axis in a step (mm)."""


class Bacterium(CreatureEnv):
    """A point in a square dish. Each step costs its distance from the food."""

    metadata = METADATA
    dt = 1 / 25
    options_type = Options

    def __init__(self, render_mode=None, **options):
        super().__init__(named_box(-1, 1, OBSERVATION), ACTION, render_mode)
        self.options = configure(Options, options, "env")  # rejects a bad one by name
        self.position = np.zeros(2, np.float32)
        self._action = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self._observe()

    def step(self, action):
        take(action, self._action)  # clips it, and rejects NaN before anything changes
        self.position = (self.position + self.options.speed * self._action).clip(-1, 1)
        observation, info = self._observe()
        return observation, -info["distance"], False, False, info

    def draw(self):
        frame = np.zeros((128, 128, 3), np.uint8)
        x, y = (60 * (self.position + 1)).astype(int)
        frame[y : y + 8, x : x + 8] = 255
        return frame

    def measure(self, trace):  # a column for the reward and for each key of info
        return {"final_distance": float(trace["distance"][-1])}

    def _observe(self):
        if self.render_mode == "human":
            self.render()
        return self.position.copy(), {"distance": float(np.hypot(*self.position))}


make_vector_env = partial(ThreadedVectorEnv, Bacterium)

TASK = Task(
    id="Bacterium-v0",
    summary="A bacterium must swim to the food in the middle of its dish.",
    creature="bacterium",
    entry_point="bacterium:Bacterium",
    vector_entry_point="bacterium:make_vector_env",
    time_limit=100,
    observation=OBSERVATION,
    action=ACTION,
    info={"distance": "From the food (mm)"},
    measures={"final_distance": Measure("final distance (mm)", lower_is_better=True)},
    rankings=(Ranking("final_distance", anchors=(0.77, 0)),),
)
