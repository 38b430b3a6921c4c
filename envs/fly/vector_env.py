"""The fly's vector env and single env, which combine a `FlyTask` with a `Body`."""

import copy
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from creaturegym.core.arrays import Array, Float32Array, Float64Array
from creaturegym.core.errors import InputError
from creaturegym.core.jit import kernel
from creaturegym.core.memory import require_memory
from creaturegym.core.quantity import Quantity
from creaturegym.core.settings import configure
from creaturegym.envs.array_vector_env import (
    FIRST_INFO_ROW,
    REWARD_ROW,
    TERMINATED_ROW,
    ArrayVectorEnv,
    SingleEnv,
)
from creaturegym.envs.base import Frame, Trace
from creaturegym.envs.fly.body import Body
from creaturegym.envs.fly.config import (
    MAX_NUM_ENVS,
    PLAYBACK_SPEEDS,
    CuedOptions,
    FlyOptions,
    FlyResetOptions,
)
from creaturegym.envs.fly.gait_metrics import measure_gait
from creaturegym.envs.fly.task import FlyTask, InfoField, index_info_rows
from creaturegym.envs.lesion import Lesion
from creaturegym.envs.randomization import DomainRandomizer, configure_vector_options
from creaturegym.envs.task import Extra, Measure, SpeedJobs, Task
from creaturegym.envs.vector_env import VectorEnvConfig, count_spare_cores, estimate_buffer_bytes
from creaturegym.layouts import fly as layout
from creaturegym.layouts import lean_fly
from creaturegym.layouts.parts import Part

if TYPE_CHECKING:  # these import MuJoCo
    from creaturegym.envs.fly.model import FlyModel
    from creaturegym.envs.fly.variant import Variant

LEAN_BATCH_SIZE = 128  # envs in a rollout's batch
MODEL_OVERHEAD_BYTES = 100_000  # beyond an `MjModel`'s buffer, with heap fragmentation
METADATA = {"render_modes": ["rgb_array", "human"], "render_fps": round(1 / layout.DT)}
BODY_INFO_FIELDS = {
    "x_position": InfoField(float, "The thorax's x (mm)"),
    "y_position": InfoField(float, "The thorax's y (mm)"),
    "uprightness": InfoField(float, "The cosine of the thorax's tilt"),
    "legs_down": InfoField(int, "A bit for each leg on the ground: lf, lm, lh, rf, rm, rh"),
    "airborne": InfoField(bool, "Whether the fly is off the ground"),
    "blew_up": InfoField(bool, "Whether the physics failed, which ends the episode"),
}
BODY_INFO_ROWS = index_info_rows(BODY_INFO_FIELDS)
# The action indices that each leg name and joint name selects in a lesion.
_JOINTS_BY_LEG = np.arange(layout.ACTION_SIZE).reshape(len(layout.LEGS), -1)
ACTION_GROUPS = dict(zip(layout.LEGS, _JOINTS_BY_LEG, strict=True)) | {
    name: np.array([index]) for index, name in enumerate(layout.JOINT_NAMES)
}


@kernel
def _write_info_and_clip(
    flies: Array, observations: Float32Array, bounds: Float32Array, info: Float64Array
) -> None:
    """Fill the body's rows of `info`, and clip `observations` to the (low, high) `bounds`."""
    for env_index, fly in enumerate(flies):
        info[BODY_INFO_ROWS.x_position, env_index] = fly["position"].real
        info[BODY_INFO_ROWS.y_position, env_index] = fly["position"].imag
        info[BODY_INFO_ROWS.uprightness, env_index] = fly["uprightness"]
        info[BODY_INFO_ROWS.legs_down, env_index] = fly["legs_down"]
        info[BODY_INFO_ROWS.airborne, env_index] = fly["airborne"]
        info[BODY_INFO_ROWS.blew_up, env_index] = fly["blew_up"]
        for i in range(observations.shape[1]):
            value = observations[env_index, i]
            observations[env_index, i] = min(max(value, bounds[0, i]), bounds[1, i])


def _get_info_fields(task_type: type[FlyTask]) -> dict[str, InfoField]:
    return {**BODY_INFO_FIELDS, **task_type.info_fields}


def _count_variants(
    options: FlyOptions, randomizer: DomainRandomizer, is_model_editable: bool
) -> int:
    """Return the number of models that a batch needs besides the shared default one."""
    factors = randomizer.values
    if not randomizer.is_random and not is_model_editable:
        factors = np.unique(factors, axis=0)
    if options.weaken and options.lesion_step == 0:
        return len(factors)
    intact_count = len(factors) if randomizer.is_random else int((factors != 1).any(axis=1).sum())
    return intact_count + (len(factors) if options.weaken else 0)


def _make_body(
    options: FlyOptions, model: FlyModel | None, randomizer: DomainRandomizer, num_threads: int
) -> Body:
    """Build the body that `options` selects, or raise `InputError` if it exceeds free memory."""
    # These import MuJoCo, and a task must be listable without it.
    from creaturegym.envs.fly.lean_body import LeanBody
    from creaturegym.envs.fly.model import FlyModel
    from creaturegym.envs.fly.paper_body import PaperBody

    model = model or FlyModel(options.body, options.substeps, options.ground)
    body_type = PaperBody if options.body == "paper" else LeanBody
    num_envs = len(randomizer.values)
    state_bytes, reserved_bytes = body_type.estimate_bytes_per_fly(model)
    buffer_bytes = estimate_buffer_bytes(lean_fly.OBSERVATION_SIZE, layout.ACTION_SIZE)
    variant_count = _count_variants(options, randomizer, model.is_editable)
    variant_bytes = model.active_model.nbuffer + MODEL_OVERHEAD_BYTES
    require_memory(
        num_envs * (state_bytes + buffer_bytes) + variant_count * variant_bytes,
        f"{num_envs:,} flies with {variant_count:,} varied models",
        "lower num_envs" if options.body == "lean" else 'lower num_envs, or use body="lean"',
        num_envs * reserved_bytes,
    )
    return body_type(model, num_envs, num_threads)


class FlyVectorEnv(ArrayVectorEnv):
    """The vector env of a fly task, which `gym.make_vec` returns.

    Args:
        task_type: The task's class.
        model: A model to use instead of the one that the arguments describe.
        **arguments: The arguments of the task's single env, and of every native vector env.
    """

    randomizer: DomainRandomizer

    def __init__(
        self, task_type: type[FlyTask], model: FlyModel | None = None, /, **arguments: Any
    ) -> None:
        config = VectorEnvConfig.pop_from(arguments)
        options, self.randomizer = configure_vector_options(
            task_type.options_type, arguments, config.num_envs
        )
        max_num_envs = MAX_NUM_ENVS[options.body]
        if config.num_envs > max_num_envs:
            raise InputError(
                f"num_envs must be at most {max_num_envs} with body={options.body!r}, "
                f"got {config.num_envs}"
            )
        self.body = _make_body(options, model, self.randomizer, config.get_thread_count())
        self.task = task_type(self.body, options)
        self.reset_options_type = task_type.reset_options_type
        self.info_types = {
            name: field.value_type for name, field in _get_info_fields(task_type).items()
        }
        task_part = task_type.observation_part
        observation_space, action_space = self.body.make_spaces(task_part)
        metadata = METADATA | {
            "creature": self.body.creature,
            "playback_speed": PLAYBACK_SPEEDS[options.body],
        }
        super().__init__(config, observation_space, action_space, metadata)
        self._observation_bounds = np.array([observation_space.low, observation_space.high])
        self._task_part_start = len(observation_space.low) - (task_part.size if task_part else 0)
        self.configure_lesion(options, ACTION_GROUPS)
        self._holding_actions = np.zeros_like(self._actions)  # the targets of frozen joints
        self._has_variants = bool(
            options.randomize or options.weaken or (self.randomizer.values != 1).any()
        )
        # Initialize every env, so that it can be rendered before the first reset.
        rng = np.random.default_rng(0)
        for env_index in range(self.num_envs):
            if self.randomizer.is_random:
                self._initialize_default_fly(env_index, rng)
            else:
                self.initialize_episode(env_index, rng)

    @property
    def options(self) -> Any:
        """The env's arguments, an instance of the task's `options_type`."""
        return self.task.options

    def initialize_episode(self, env_index: int, rng: np.random.Generator) -> None:
        joint_offsets = self._initialize_default_fly(env_index, rng)
        if not self._has_variants:
            return
        self.randomizer.sample_parameters(env_index, rng)
        strength_fractions = np.ones(layout.ACTION_SIZE)
        if self.lesion and self.lesion.onset.is_immediate:
            strength_fractions = self.lesion.strengths
        variant = self._set_body_parameters(env_index, strength_fractions)
        if variant is not None:
            self.body.set_stance(env_index, variant.settled_state, joint_offsets)

    def apply_reset_options(self, env_index: int, reset_options: FlyResetOptions) -> None:
        if reset_options.heading is not None:
            self.body.rotate_fly(env_index, reset_options.heading)
        self.task.apply_reset_options(env_index, reset_options)

    def step_envs(
        self, actions: Float32Array, observations: Float32Array, step_results: Float64Array
    ) -> None:
        self.body.step(actions, self.active_mask)
        step_results[REWARD_ROW] = 0
        self.task.compute_reward(step_results[REWARD_ROW])
        step_results[TERMINATED_ROW] = self.body.flies["blew_up"] | self.task.get_terminated()
        self.write_observations(observations, step_results)

    def write_observations(self, observations: Float32Array, step_results: Float64Array) -> None:
        self.body.write_observations(observations)
        task_observations = observations[:, self._task_part_start :]
        task_info = step_results[FIRST_INFO_ROW + len(BODY_INFO_FIELDS) :]
        self.task.write_observations(task_observations, task_info)
        if isinstance(self.options, CuedOptions) and self.options.blind:
            task_observations[:] = 0
        _write_info_and_clip(
            self.body.flies, observations, self._observation_bounds, step_results[FIRST_INFO_ROW:]
        )

    def apply_lesion(self, env_index: int, lesion: Lesion) -> None:
        """Store the frozen joints' targets, and lower the weakened joints' gains.

        An action is a joint's target, so scaling it would move the joint instead of weakening it.
        """
        self._holding_actions[env_index] = self.body.get_holding_action(env_index).clip(-1, 1)
        if self.options.weaken and not lesion.onset.is_immediate:
            self._set_body_parameters(env_index, lesion.strengths, is_lesion=True)

    def apply_lesion_to_actions(self, actions: Float32Array, lesion: Lesion) -> None:
        np.copyto(actions, self._holding_actions, where=lesion.is_active[:, None] & lesion.frozen)

    def body_pose(self) -> dict[str, Quantity]:
        return self.body.body_pose()

    def render_frame(self, env_index: int) -> Frame:
        from creaturegym.envs.fly.renderer import render_fly  # imports MuJoCo

        return render_fly(self.body, env_index, self.task.get_overlay(env_index))

    def _initialize_default_fly(self, env_index: int, rng: np.random.Generator) -> Float64Array:
        """Make the draws that precede those of `randomize`, and return the joint offsets (rad)."""
        noise = self.options.reset_noise
        joint_offsets = rng.uniform(-noise, noise, layout.ACTION_SIZE)
        self.body.reset_fly(env_index, joint_offsets, rng)
        self.task.states[env_index] = 0
        self.task.initialize_episode(env_index, rng)
        return joint_offsets

    def _set_body_parameters(
        self, env_index: int, strength_fractions: Float64Array, is_lesion: bool = False
    ) -> Variant | None:
        """Apply one env's physical parameters, with `strength_fractions` (42,) on its joints."""
        mass, friction, strength = self.randomizer.values[env_index]
        strengths = strength * strength_fractions
        return self.body.set_parameters(env_index, mass, friction, strengths, is_lesion)


class FlyEnv(SingleEnv[FlyVectorEnv]):
    """The single env of the task `task_type`. A subclass's docstring is its manual page."""

    metadata = METADATA
    dt = layout.DT
    task_type: ClassVar[type[FlyTask]]
    options_type: ClassVar[type]

    def __init_subclass__(cls) -> None:
        cls.options_type = cls.task_type.options_type
        cls.reset_options_type = cls.task_type.reset_options_type

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        configure(self.options_type, options, "env")  # rejects vector arguments, such as `threads`
        super().__init__(FlyVectorEnv(self.task_type, **options), render_mode)
        self.metadata |= {
            key: self.vector_env.metadata[key] for key in ("creature", "playback_speed")
        }
        # Physics dominates a meshed body's step, so batching gains only through threads.
        self.most_lanes = LEAN_BATCH_SIZE if self.options.body == "lean" else count_spare_cores()

    @property
    def body(self) -> Body:
        """The physics. `body.model.mujoco` is this fly's own `MjModel`."""
        return self.vector_env.body

    @property
    def options(self) -> Any:
        """The env's arguments, an instance of `options_type`."""
        return self.vector_env.options

    @options.setter
    def options(self, options: Any) -> None:
        self.vector_env.task.options = options

    def measure(self, trace: Trace) -> dict[str, float]:
        return measure_gait(trace)

    def batch(self, lanes: int) -> FlyVectorEnv:
        model = copy.deepcopy(self.body.model)
        return FlyVectorEnv(
            self.task_type,
            model,
            threads=count_spare_cores(),
            num_envs=lanes,
            **asdict(self.options),
        )

    def compute_distance(self, trace: Trace) -> float:
        """Return the fly's displacement along x over the episode `trace`, in mm."""
        return float(trace["x_position"][-1] - self.body.model.settled_position[0])


def make_fly_task(env_type: type[FlyEnv], measures: dict[str, Measure], **fields: Any) -> Task:
    """Build a `Task` with the fields that all fly tasks share.

    Args:
        env_type: The single env. Its module must define the vector entry point `make_flies`.
        measures: The task's measures, to which the gait measures are added.
        **fields: The remaining fields of `Task`.
    """
    task_type = env_type.task_type
    is_lean = task_type.options_type().body != "paper"
    observation_parts: tuple[Part, ...] = lean_fly.OBSERVATION if is_lean else layout.OBSERVATION
    if task_type.observation_part:
        observation_parts = (*observation_parts, task_type.observation_part)
    gait_measures = {
        "stayed_upright": Measure("never tipped", is_rate=True),
        "upright_share": Measure("upright"),
        "airborne_share": Measure("airborne"),
        "stride_hz": Measure("stride (Hz)"),
        "blew_up": Measure("blew up", lower_is_better=True, is_rate=True),
    }
    train_arguments = "--agent best --trainer cma-es --set population=4 --set generations={}"
    if is_lean:
        speed_jobs = SpeedJobs(20, train_arguments, 2)
    else:
        speed_jobs = SpeedJobs(2, train_arguments, 1, 1024)
    return Task(
        creature="fly",
        entry_point=f"{env_type.__module__}:{env_type.__name__}",
        vector_entry_point=f"{env_type.__module__}:make_flies",
        paper="" if is_lean else "Cellular Gaits",
        extra=Extra("fly", "flygym"),
        observation=observation_parts,
        action=lean_fly.ACTION if is_lean else layout.ACTION,
        info={name: field.description for name, field in _get_info_fields(task_type).items()},
        measures=measures | gait_measures,
        slow=not is_lean,
        speed_jobs=speed_jobs,
        **fields,
    )
