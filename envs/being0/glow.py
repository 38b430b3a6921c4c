"""`Being0Glow-v0` as PettingZoo envs: the parallel API and the AEC API."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec_wrapper

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.errors import InputError, format_unknown_name
from creaturegym.core.intake import take
from creaturegym.core.jit import kernel
from creaturegym.core.settings import configure, to_builtin, within
from creaturegym.envs.base import Info, make_unit_action_space
from creaturegym.envs.being0.config import EPISODE_STEPS, GlowResetOptions
from creaturegym.envs.being0.group import Group, step_group
from creaturegym.envs.compat import FallbackDict
from creaturegym.envs.randomization import filter_reset_options
from creaturegym.layouts import being0 as layout

Observations = dict[str, Float32Array]
Infos = dict[str, Info]
ParallelStepReturn = tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]

MAX_STATE_POSITION = 1000.0  # m; `state` clips positions to this, which takes nine hours to reach

# The columns of `agent_results`, which has a row for each creature: the reward, then its `info`.
RESULT_COLUMNS = ("reward", "charge", "bearing", "distance", "separation")
REWARD_COLUMN = RESULT_COLUMNS.index("reward")
CHARGE_COLUMN = RESULT_COLUMNS.index("charge")
BEARING_COLUMN = RESULT_COLUMNS.index("bearing")
DISTANCE_COLUMN = RESULT_COLUMNS.index("distance")
SEPARATION_COLUMN = RESULT_COLUMNS.index("separation")


@dataclass(frozen=True)
class _TimeLimit:
    max_cycles: Annotated[int, within(1, 2**62)] | None
    """The number of steps after which every creature is truncated, or None for no limit."""


@kernel
def _write_agent_results(states: Array, agent_results: Float64Array) -> None:
    """Fill `agent_results`, shape (num_agents, len(RESULT_COLUMNS))."""
    state = states[0]
    for lane in range(len(agent_results)):
        agent_results[lane, REWARD_COLUMN] = state.reward[lane]
        agent_results[lane, CHARGE_COLUMN] = state.charge[lane]
        agent_results[lane, BEARING_COLUMN] = state.bearing[lane]
        agent_results[lane, DISTANCE_COLUMN] = state.distance[lane]
        agent_results[lane, SEPARATION_COLUMN] = state.separation[lane]


@kernel
def _step_agents(
    states: Array,
    actions: Float32Array,
    blind: bool,
    glow_slot: bool,
    observations: Float32Array,
    agent_results: Float64Array,
) -> None:
    """Step the group. `actions` and `observations` have shape (1, num_agents, size)."""
    step_group(states, actions[0], blind, glow_slot, observations[0])
    _write_agent_results(states, agent_results)


def _make_state_space(num_agents: int) -> Box:
    observation_space = layout.make_observation_space()
    max_pose = np.array([MAX_STATE_POSITION, MAX_STATE_POSITION, 1, 1], np.float32)
    low = np.append(observation_space.low, -max_pose)
    high = np.append(observation_space.high, max_pose)
    return Box(np.tile(low, num_agents), np.tile(high, num_agents))


class Being0Glow(ParallelEnv):  # type: ignore[misc]
    """Several being.0 creatures in one world, each of which glows with its own charge.

    ## Description

    The scene, action and observation are those of `Being0World-v2`. Each creature also emits a glow
    of 0.05 × charge / (1 + d²), which costs it more than a neighbor can harvest. The others harvest
    it with their panels, like the lamp's light, and observe its total in slot 8. Bodies collide at
    0.15 m. The agents are `creature_0`, `creature_1` and so on.

    `info` holds `charge`, the lamp's `bearing` and `distance`, and `separation`: the distance to
    the nearest other creature.

    `state()` is for a central critic. For each creature in turn, alive or dead, it holds the
    observation, the position (x, y) from the lamp in meters, and the heading's cosine and sine.

    ## Start and end

    Neighbors start 2 m apart, 5 m from the lamp; after the 15th, on circles of 7 and 9 m. A
    creature is terminated at zero charge, and the rest continue. All are truncated after
    `max_cycles` (3750). An action for a terminated creature is ignored.

    ## Arguments

    Those of `Being0World-v2`, and:

    | Argument    | Default | Effect                                                              |
    |-------------|---------|---------------------------------------------------------------------|
    | `creatures` | 2       | From 2 to 64                                                        |
    | `lamp`      | True    | With it off no creature can charge, so none dies                    |
    | `blind`     | False   | A control: glow costs charge, but reaches neither panels nor slot 8 |
    | `glow_slot` | True    | False zeroes slot 8 alone                                           |

    ## Differences from the paper

    The paper only proposes this. It expects discovery through slot 8; we let the glow be harvested
    too, since otherwise a metabolic learner has no reason to approach.
    """

    metadata: dict[str, Any] = Group.metadata | {"name": "Being0Glow-v0", "is_parallelizable": True}

    def __init__(
        self, render_mode: str | None = None, max_cycles: int | None = EPISODE_STEPS, **options: Any
    ) -> None:
        self.max_cycles = configure(_TimeLimit, {"max_cycles": max_cycles}, "env").max_cycles
        self.group = Group(render_mode, **options)
        self.metadata = dict(self.metadata)
        self.render_mode = render_mode
        num_agents = self.group.options.creatures
        self.possible_agents = [f"creature_{index}" for index in range(num_agents)]
        self.agents: list[str] = []
        self.observation_spaces = {
            name: layout.make_observation_space() for name in self.possible_agents
        }
        self.action_spaces = {
            name: make_unit_action_space(layout.ACTION) for name in self.possible_agents
        }
        self.state_space = _make_state_space(num_agents)
        self._agent_indices = {name: index for index, name in enumerate(self.possible_agents)}
        self._action_labels = {name: f"{name}'s action" for name in self.possible_agents}
        self._actions = np.zeros((1, num_agents, layout.ACTION_SIZE), np.float32)
        self._observations, self._step_results = self.group.vector_env.allocate_buffers()
        self._agent_results = np.zeros((num_agents, len(RESULT_COLUMNS)))
        self._remaining_cycles = 0
        self._has_reset = False

    @property
    def np_random(self) -> np.random.Generator:
        """Return the generator that `reset` seeds. Frame-skipping wrappers draw from it."""
        return self.group.np_random

    @np_random.setter
    def np_random(self, rng: np.random.Generator) -> None:
        self.group.np_random = rng

    @property
    def np_random_seed(self) -> int:
        """Return the seed of `np_random`, as Gymnasium's `Env` does."""
        return self.group.np_random_seed

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observations, Infos]:
        # An unknown option causes no warning here, since PettingZoo's API test passes one.
        known_options = filter_reset_options(GlowResetOptions, options)
        self._observations[0], _ = self.group.reset(seed=to_builtin(seed), options=known_options)
        self.agents = list(self.possible_agents)
        self._has_reset = True
        self._remaining_cycles = self.max_cycles or -1
        _write_agent_results(self.group.states, self._agent_results)
        observations, _, _, _, infos = self._collect_results()
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> ParallelStepReturn:
        if not self.agents:
            if actions or not self._has_reset:
                raise ResetNeeded("no creature is alive: call reset")
            # SuperSuit 3.11's `black_death` detects the end of an episode from this empty step.
            return {}, {}, {}, {}, {}
        if not actions.keys() <= self._agent_indices.keys():
            self._raise_invalid_agents(actions)
        action_buffer = self._actions[0]
        for name in self.agents:
            if name not in actions:
                self._raise_invalid_agents(actions)
            take(actions[name], action_buffer[self._agent_indices[name]], self._action_labels[name])
        self._remaining_cycles -= 1
        group = self.group
        if group.vector_env.lesion:
            group.vector_env.step_into(self._actions, self._observations, self._step_results)
            _write_agent_results(group.states, self._agent_results)
        else:
            _step_agents(
                group.states,
                self._actions,
                group.options.blind,
                group.options.glow_slot,
                self._observations,
                self._agent_results,
            )
        if self.render_mode == "human":
            self.render()
        return self._collect_results()

    def state(self) -> Float32Array:
        if not self._has_reset:
            raise ResetNeeded("call reset before state")
        state = self.group.states[0]
        observations = self._observations[0]
        x = state["x"] - state["lamp_x"]
        y = state["y"] - state["lamp_y"]
        poses = np.column_stack([x, y, state["facing_x"], state["facing_y"]])[: len(observations)]
        poses = poses.clip(-MAX_STATE_POSITION, MAX_STATE_POSITION)
        return np.hstack([observations, poses], dtype=np.float32).ravel()

    def render(self) -> Any:
        return self.group.render()

    def close(self) -> None:
        self.group.close()

    def _collect_results(self) -> ParallelStepReturn:
        """Convert the buffers to PettingZoo's dicts, and remove finished agents from `agents`."""
        observation_rows = self._observations[0].copy()
        result_rows = self._agent_results.tolist()
        can_terminate = self.group.options.lamp
        is_truncated = self._remaining_cycles == 0
        results: ParallelStepReturn = ({}, {}, {}, {}, {})
        observations, rewards, terminations, truncations, infos = results
        for name in self.agents:
            agent_index = self._agent_indices[name]
            row = result_rows[agent_index]
            charge = row[CHARGE_COLUMN]
            observations[name] = observation_rows[agent_index]
            rewards[name] = row[REWARD_COLUMN]
            terminations[name] = can_terminate and charge <= 0
            truncations[name] = is_truncated
            infos[name] = {
                "charge": charge,
                "bearing": row[BEARING_COLUMN],
                "distance": row[DISTANCE_COLUMN],
                "separation": row[SEPARATION_COLUMN],
            }
        if is_truncated:
            self.agents = []
        elif True in terminations.values():
            self.agents = [name for name in self.agents if not terminations[name]]
        return results

    def _raise_invalid_agents(self, actions: Mapping[str, Any]) -> NoReturn:
        """Raise an error for the first unknown key of `actions`, or else for the missing keys."""
        unknown_names = [name for name in actions if name not in self._agent_indices]
        if unknown_names:
            raise InputError(format_unknown_name("creature", str(unknown_names[0]), self.agents))
        missing_names = ", ".join(name for name in self.agents if name not in actions)
        raise InputError(f"no action was given for {missing_names}")


class Being0GlowAec(parallel_to_aec_wrapper):  # type: ignore[misc]
    """`Being0Glow` with the AEC API, which takes one creature's action at a time."""

    agent_selection: str

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(Being0Glow(**kwargs))
        self.agents: list[str] = []

    def reset(self, seed: int | None = None, options: Info | None = None) -> None:
        super().reset(seed, options)
        # By attribute and then by agent, the last values of the agents that have been removed.
        self._final_values: dict[str, dict[str, Any]] = {}

    def step(self, action: Any) -> None:
        if not self.agents:
            raise ResetNeeded("no creature is alive: call reset")
        name = self.agent_selection
        if self.terminations[name] or self.truncations[name]:
            self._save_final_values(name)
            super().step(None)
            if not self.agents:
                # SuperSuit 3.11's `frame_skip` starts the next episode with the selected agent.
                self.agent_selection = self.possible_agents[0]
        else:
            # Validate and copy the action now, rather than after the last creature has acted.
            validated_action = np.empty(layout.ACTION_SIZE, np.float32)
            take(action, validated_action, f"{name}'s action")
            super().step(validated_action)
        for attribute, final_values in self._final_values.items():
            setattr(self, attribute, FallbackDict(vars(self)[attribute], final_values))

    def _save_final_values(self, name: str) -> None:
        for attribute in ("_observations", "terminations", "truncations", "infos"):
            self._final_values.setdefault(attribute, {})[name] = vars(self)[attribute][name]
        self._final_values.setdefault("rewards", {})[name] = 0.0
