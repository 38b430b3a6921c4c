"""The task `WormChemotaxis-v0`: the worm must find food with a single smell sensor."""

import cmath
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from creaturegym.core import splitmix
from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.jit import Struct, inline_kernel, kernel
from creaturegym.core.quantity import Quantity
from creaturegym.core.settings import within
from creaturegym.envs.array_vector_env import REWARD_ROW, InfoFields, StepReturn
from creaturegym.envs.base import Frame, Trace
from creaturegym.envs.geometry import normalize_vector
from creaturegym.envs.randomization import Angle
from creaturegym.envs.task import Measure, Ranking, SpeedJobs
from creaturegym.envs.worm.config import PondOptions, ResetOptions
from creaturegym.envs.worm.env import (
    MIXED_SUBSTRATE,
    KernelResult,
    Worm,
    build_step_return,
    step_single_env,
)
from creaturegym.envs.worm.renderer import Marker
from creaturegym.envs.worm.vector_env import INFO_FIELDS, WormVectorEnv
from creaturegym.layouts import worm as layout

FOOD_DISTANCE = 2.0  # m from the nose
EATING_DISTANCE = 0.25  # m from the nose
SMELL_DECAY_LENGTH = 1.0  # m, over which the concentration falls by a factor of e
MAX_SMELL_OFFSET = 0.5  # of a source's log strength, so that the smell does not give the distance
FOOD_COLOR = (110, 190, 90)

CHEMOTAXIS_INFO_FIELDS = InfoFields(
    {
        **INFO_FIELDS.fields,
        "food_distance": (float, "The distance from the nose to the food (m)"),
        "eaten": (int, "The number of sources eaten"),
    }
)
FOOD_DISTANCE_ROW = CHEMOTAXIS_INFO_FIELDS.get_row("food_distance")
EATEN_ROW = CHEMOTAXIS_INFO_FIELDS.get_row("eaten")

# The food of one env.
FOOD_DTYPE = np.dtype(
    [
        ("x", np.float64),
        ("y", np.float64),
        ("smell_offset", np.float64),
        ("smell_noise", np.float64),
        ("distance", np.float64),  # m from the nose
        ("reward", np.float64),  # the last step's decrease in `distance`
        ("smell", np.float64),
        ("eaten", np.int64),
        ("rng_state", np.uint64, (1,)),
    ]
)


@dataclass(frozen=True)
class ChemotaxisOptions(PondOptions):
    """The arguments of `WormChemotaxis`."""

    smell_noise: Annotated[float, within(0, 1)] = 0.002
    """The standard deviation of the noise on measure reading of the smell."""


@dataclass(frozen=True)
class ChemotaxisResetOptions(ResetOptions):
    """The options of `WormChemotaxis.reset`."""

    food_bearing: Angle | None = None
    """The first food's bearing, in rad to the left of the head's heading."""
    food_distance: Annotated[float, within(EATING_DISTANCE, 50)] | None = None
    """The first food's distance from the nose, in meters."""


@inline_kernel
def _spawn_food(food: Struct, state: Struct, lane: int) -> None:
    """Sample a new source at `FOOD_DISTANCE` from the nose."""
    cos, sin = splitmix.draw_direction(food.rng_state, 0)
    dx, dy = normalize_vector(np.float64(cos), np.float64(sin))
    food.x = state.x[lane] + FOOD_DISTANCE * dx
    food.y = state.y[lane] + FOOD_DISTANCE * dy
    uniform = np.float64(splitmix.draw_uniform(food.rng_state, 0))
    food.smell_offset = MAX_SMELL_OFFSET * (2 * uniform - 1)
    food.distance = FOOD_DISTANCE


@kernel
def _update_smell(food: Struct) -> None:
    """Sample a noisy reading of the log concentration at the nose."""
    noise = food.smell_noise * np.float64(splitmix.draw_gaussian_pair(food.rng_state, 0)[0])
    smell = food.smell_offset - food.distance / SMELL_DECAY_LENGTH + noise
    food.smell = min(max(smell, layout.MIN_SMELL), layout.MAX_SMELL)


@kernel
def _reset_food(states: Array, foods: Array, env_index: int, rng_state: np.uint64) -> None:
    num_lanes = len(states[0].x)
    food = foods[env_index]
    food.rng_state[0] = rng_state
    food.eaten = 0
    food.reward = 0.0
    _spawn_food(food, states[env_index // num_lanes], env_index % num_lanes)
    _update_smell(food)


@kernel
def _update_foods(states: Array, foods: Array) -> None:
    """Update measure env's reward, food and smell, after the worms have moved."""
    num_lanes = len(states[0].x)
    for env_index, food in enumerate(foods):
        state = states[env_index // num_lanes]
        lane = env_index % num_lanes
        if state.blew_up[lane]:
            food.reward = 0.0
            food.smell = 0.0
            continue
        distance = math.sqrt((food.x - state.x[lane]) ** 2 + (food.y - state.y[lane]) ** 2)
        food.reward = food.distance - distance
        food.distance = distance
        if distance < EATING_DISTANCE:
            food.eaten += 1
            _spawn_food(food, state, lane)
        _update_smell(food)


@kernel
def _step_single_env_with_food(
    states: Array, foods: Array, action: Float32Array, observation: Float32Array
) -> tuple[KernelResult, float, int]:
    """Return `step_single_env`'s result with the food's reward, `food_distance` and `eaten`."""
    _, on_land, distance, speed, blew_up = step_single_env(states, action, observation)
    _update_foods(states, foods)
    food = foods[0]
    observation[layout.SMELL] = food.smell
    return (food.reward, on_land, distance, speed, blew_up), food.distance, food.eaten


@kernel
def _write_food_results(
    foods: Array, observations: Float32Array, step_results: Float64Array
) -> None:
    for env_index, food in enumerate(foods):
        observations[env_index, layout.SMELL] = food.smell
        step_results[REWARD_ROW, env_index] = food.reward
        step_results[FOOD_DISTANCE_ROW, env_index] = food.distance
        step_results[EATEN_ROW, env_index] = food.eaten


class ChemotaxisVectorEnv(WormVectorEnv):
    """The vector env of `WormChemotaxis`. Each env has one food source at a time."""

    info_types = CHEMOTAXIS_INFO_FIELDS.types
    options_type = ChemotaxisOptions
    reset_options_type = ChemotaxisResetOptions
    has_smell = True
    view_radius = 2.2
    options: ChemotaxisOptions

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.foods = np.zeros(self.num_envs, FOOD_DTYPE)
        self.foods["smell_noise"] = self.options.smell_noise

    def sample_initial_state(self, env_index: int, rng: np.random.Generator) -> None:
        super().sample_initial_state(env_index, rng)
        _reset_food(self.states, self.foods, env_index, splitmix.draw_state(rng))

    def apply_reset_options(self, env_index: int, reset_options: ResetOptions) -> None:
        assert isinstance(reset_options, ChemotaxisResetOptions)
        food = self.foods[env_index]
        state, lane = self._locate_env(env_index)
        offset = complex(food["x"] - state["x"][lane], food["y"] - state["y"][lane])
        direction = cmath.phase(offset)
        super().apply_reset_options(env_index, reset_options)  # this may move the nose
        if reset_options.food_bearing is not None:
            direction = self._get_heading(env_index) + reset_options.food_bearing
        food["distance"] = reset_options.food_distance or FOOD_DISTANCE
        nose = complex(state["x"][lane], state["y"][lane])
        position = nose + cmath.rect(food["distance"], direction)
        food["x"] = position.real
        food["y"] = position.imag
        _update_smell(food)

    def step_envs(
        self, actions: Float32Array, observations: Float32Array, step_results: Float64Array
    ) -> None:
        super().step_envs(actions, observations, step_results)
        _update_foods(self.states, self.foods)
        _write_food_results(self.foods, observations, step_results)

    def write_observations(self, observations: Float32Array, step_results: Float64Array) -> None:
        super().write_observations(observations, step_results)
        _write_food_results(self.foods, observations, step_results)

    def render_frame(self, env_index: int) -> Frame:
        state, lane = self._locate_env(env_index)
        food = self.foods[env_index]
        marker = Marker(complex(food["x"], food["y"]), EATING_DISTANCE, FOOD_COLOR)
        caption = f"{food['eaten']} eaten"
        return self._renderers[env_index].render_frame(state, lane, [marker], caption)

    def body_pose(self) -> dict[str, Quantity]:
        return super().body_pose() | {
            "food_x": Quantity(self.foods["x"], "m"),
            "food_y": Quantity(self.foods["y"], "m"),
        }


class WormChemotaxis(Worm):
    """The worm must find food by its smell. One reading of it gives no direction.

    ## Description

    The body and the pond are those of `WormMixedSubstrate-v0`. Food lies 2 m from the nose, in any
    direction, on water or on land. Within 0.25 m of the nose it is eaten, and the next appears.

    ## Action

    The five joints' torques, within ±1, from head to tail.

    ## Observation

    The 28 numbers of `WormMixedSubstrate-v0`, then the log concentration at the nose: an offset,
    less the distance to the food in meters, plus noise. Each source has its own offset, within
    ±0.5. `info` also holds the nose's `food_distance`, and how many sources it has `eaten`.

    ## Reward

    The decrease in the nose's distance to the food, in meters. It is negative for moving away.

    ## Start and end

    As in `WormMixedSubstrate-v0`, but the time limit is 2000 steps.

    ## Arguments

    Those of `WormMixedSubstrate-v0`, and `smell_noise` (0.002), the deviation of measure reading.
    `reset` also takes the first food's `food_bearing` and `food_distance`.

    ## Differences from the paper

    The paper has no such task.
    """

    options_type = ChemotaxisOptions
    vector_env_type = ChemotaxisVectorEnv
    reset_options_type = ChemotaxisResetOptions
    vector_env: ChemotaxisVectorEnv

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(render_mode, **options)
        self.foods = self.vector_env.foods

    @property
    def has_distance_reward(self) -> bool:
        return True

    def step_directly(self) -> StepReturn:
        observation = np.empty(layout.OBSERVATION_SIZE + 1, np.float32)
        result, food_distance, eaten = _step_single_env_with_food(
            self.states, self.foods, self._action, observation
        )
        observation, reward, terminated, truncated, info = build_step_return(observation, result)
        info["food_distance"] = food_distance
        info["eaten"] = eaten
        return observation, reward, terminated, truncated, info

    def measure(self, trace: Trace) -> dict[str, float]:
        measures = super().measure(trace) | {"eaten": float(trace["eaten"][-1])}
        del measures["distance_m"]
        return measures

    def batch(self, lanes: int) -> WormVectorEnv:
        vector_env = super().batch(lanes)
        assert isinstance(vector_env, ChemotaxisVectorEnv)
        vector_env.foods[:] = self.foods
        return vector_env


TASK = replace(
    MIXED_SUBSTRATE,
    id="WormChemotaxis-v0",
    summary="The worm must find food with one nose, and one reading gives no direction.",
    paper="",
    entry_point=f"{__name__}:WormChemotaxis",
    vector_entry_point=f"{__name__}:ChemotaxisVectorEnv",
    arguments={},
    time_limit=2000,
    observation=layout.CHEMOTAXIS_OBSERVATION,
    info=CHEMOTAXIS_INFO_FIELDS.descriptions,
    measures={
        "return": Measure("metres gained"),
        "eaten": Measure("sources eaten"),
        **{
            name: measure
            for name, measure in MIXED_SUBSTRATE.measures.items()
            if name != "distance_m"
        },
    },
    rankings=(Ranking(anchors=(0, 10), beside=("eaten", "water_speed"), group="open"),),
    # A sigma of 0.3 ties with this one, but its runs end further apart. From:
    #   creaturegym sweep WormChemotaxis-v0 --agent nmap --seeds 2 --out DIR
    #     --grid sigma=0.03,0.1,0.3 --grid episodes=1,4
    trainer_defaults={"cma-es": {"sigma": 0.1, "episodes": 4, "generations": 100}},
    speed_jobs=SpeedJobs(),
)
