"""The `ppo` trainer: it splits a run into segments, and logs and checkpoints each.

The entry point `Ppo` is `BasePpo` with the settings of every plugin. It is created on first access,
so that importing this module loads no plugin.
"""

import math
import pkgutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, make_dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import flatdim

from creaturegym.agents.mlp import Mlp
from creaturegym.agents.parametric import ParametricAgent
from creaturegym.agents.protocols import Agent
from creaturegym.agents.serialization import load_arrays, save_agent
from creaturegym.agents.vectorize import get_batch_shape
from creaturegym.core.errors import InputError, require_extra
from creaturegym.core.memory import require_memory
from creaturegym.core.plugins import AGENTS
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.executors import get_worker_env
from creaturegym.trainers.migrations import migrate_sb3_state
from creaturegym.trainers.ppo.interface import Phase, PpoSettings
from creaturegym.trainers.ppo.networks import CRITIC_HIDDEN_SIZES
from creaturegym.trainers.ppo.plugins import load_plugins
from creaturegym.trainers.ppo.segment import Segment, SegmentResult
from creaturegym.trainers.ppo.symmetry import (
    get_env_mirrors,
    is_known_symmetric,
    validate_symmetrization,
)
from creaturegym.trainers.ppo.validation import Candidate, Validator
from creaturegym.trainers.run import Run

MLP_ADAPTER_PATH = "creaturegym.trainers.ppo.networks:MlpAdapter"
DEFAULT_TIME_LIMIT = 1000  # steps in a segment or a validation episode, if the env has no limit
# The agent, the network, its gradient, Adam's two moments, and their copies between processes.
WEIGHT_COPY_COUNT = 12


def find_adapter(agent: Agent) -> str:
    """Return the `Adapter` that trains `agent`, as `module:name`."""
    adapter_paths: dict[type, str] = {}
    for plugin in load_plugins():
        adapter_paths |= plugin.adapters
    adapter_paths[Mlp] = MLP_ADAPTER_PATH
    for cls in type(agent).__mro__:
        if cls in adapter_paths:
            return adapter_paths[cls]
    names = sorted(AGENTS.get_name(cls) or cls.__name__ for cls in adapter_paths)
    raise InputError(
        f"ppo trains only these agents: {', '.join(names)}; got {type(agent).__name__}"
    )


def _require_torch_if_imported(adapter_path: str) -> None:
    """Raise `MissingExtraError` if torch is missing and the adapter's module imports it."""
    if find_spec("torch") is not None:
        return  # importing torch is slow, so that is left to the worker
    try:
        pkgutil.resolve_name(adapter_path)
    except ModuleNotFoundError as error:
        if error.name and error.name.partition(".")[0] == "torch":
            require_extra("torch", "torch")
        raise


def _select_by_prefix(checkpoint: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries whose keys start with `prefix`, with that prefix removed."""
    return {
        key.removeprefix(prefix): value
        for key, value in checkpoint.items()
        if key.startswith(prefix)
    }


def _read_learner_state(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Return the learner's arrays from a checkpoint of any version, or none from an empty one."""
    sb3_state = _select_by_prefix(checkpoint, "model/")
    if sb3_state:
        return migrate_sb3_state(sb3_state)
    return _select_by_prefix(checkpoint, "learner/")


def _save_checkpoint(
    run: Run, steps_done: int, result: SegmentResult, validator: Validator | None
) -> None:
    entries = {f"agent/{name}": array for name, array in result.agent.arrays().items()}
    entries |= {f"learner/{name}": array for name, array in result.learner_state.items()}
    if validator:
        entries |= validator.get_state()
    run.checkpoint(steps=steps_done, **entries)


def _find_phase_number(phases: Sequence[Phase], progress: float) -> int | None:
    """Return the 1-based number of the phase at the fraction `progress` of training, if any."""
    for number, phase in enumerate(phases, start=1):
        if progress <= phase.end:
            return number
    return None


class TensorBoardLogger:
    """Writes scalars to `directory`, or does nothing if tensorboard is not installed."""

    def __init__(self, directory: Path) -> None:
        self._summary_writer = None
        if find_spec("tensorboard") is not None:
            from tensorboard.summary import Writer

            self._summary_writer = Writer(str(directory))

    def log_scalars(self, step: int, **groups: Mapping[str, float]) -> None:
        """Write and flush the scalars of each group, with the tags `group/name`."""
        if self._summary_writer is None:
            return
        for group, scalars in groups.items():
            for name, value in scalars.items():
                self._summary_writer.add_scalar(f"{group}/{name}", np.float64(value), step)
        self._summary_writer.flush()

    def close(self) -> None:
        if self._summary_writer is not None:
            self._summary_writer.close()


@dataclass(frozen=True)
class BasePpo(PpoSettings):
    """PPO, for `mlp` on any env, and for plugins' agents, which may need the [torch] extra."""

    most_workers: ClassVar[int] = 1

    def adapt_defaults(self, env: Env, agent: Agent, overrides: Collection[str]) -> Self:
        """Disable a task's default of `symmetric=true`, unless `env` and `agent` are symmetric."""
        if not self.symmetric or not isinstance(agent, Mlp):
            return self
        if "symmetric" in overrides:
            validate_symmetrization(env, agent)
            return self
        is_asymmetric = any(plugin.breaks_symmetry(env.unwrapped) for plugin in load_plugins())
        return replace(self, symmetric=not is_asymmetric and is_known_symmetric(env, agent))

    def check(self, env: Env, agent: ParametricAgent) -> None:
        """Raise an error if `ppo` cannot train `agent` in `env` with these settings."""
        adapter_path = find_adapter(agent)
        num_agents = get_batch_shape(env).agents_per_env
        if num_agents:
            raise InputError(
                f"ppo trains one creature, got a group of {num_agents}: use SuperSuit or cma-es"
            )
        if self.action_repeat > 1 and not isinstance(agent, Mlp):
            raise InputError(
                f"action_repeat={self.action_repeat} requires an mlp, got {type(agent).__name__}: "
                "set action_repeat=1"
            )
        if agent.lesion_masks and agent.settings.lesion_step:
            raise InputError(
                f"ppo does not support lesion_step={agent.settings.lesion_step}: set lesion_step=0"
            )
        if self.symmetric:
            get_env_mirrors(env)
        _require_torch_if_imported(adapter_path)
        require_memory(
            self._estimate_memory_bytes(env, agent),
            "ppo's rollout and network",
            "lower envs or rollout_steps, raise minibatches, or make the agent smaller",
        )

    def train(
        self, env_spec: EnvSpec, agent: ParametricAgent, run: Run, executor: Executor
    ) -> ParametricAgent:
        """Run the remaining segments, and return the agent with the weights to save."""
        env = get_worker_env(env_spec)
        learner_state = _read_learner_state(run.restored)
        validator = None
        if self.validation_episodes:
            time_limit = env_spec.max_episode_steps or DEFAULT_TIME_LIMIT
            validator = Validator(env_spec, time_limit, agent, self, run, executor)
        restored_arrays = _select_by_prefix(run.restored, "agent/")
        if restored_arrays:
            load_arrays(agent, restored_arrays)
        steps_done = run.restored["steps"] if run.restored else 0
        total_steps = self._rollout_count * self.env_steps_per_rollout

        with (
            closing(TensorBoardLogger(run.folder / "tensorboard")) as logger,
            run.progress(
                initial=steps_done, total=total_steps, unit="step", unit_scale=True
            ) as progress_bar,
        ):
            previous_phase = None
            for index, (segment, phase) in enumerate(self._plan_segments(env_spec, agent, run)):
                is_new_phase = phase != previous_phase
                previous_phase = phase
                if segment.steps_done < steps_done:
                    continue
                if validator and index > 0 and (is_new_phase or index % validator.interval == 0):
                    validator.evaluate_candidate(Candidate(steps_done, agent.arrays()))

                result = executor.submit(segment.run, agent, learner_state).result()
                agent = result.agent
                learner_state = result.learner_state
                steps_done = segment.steps_done + segment.steps

                metrics = {"return": result.mean_return, **segment.env_overrides}
                run.log({"steps": steps_done, **metrics})
                if phase:
                    save_agent(agent, run.folder / "phases" / f"{phase}.npz", env, training={})
                _save_checkpoint(run, steps_done, result, validator)
                logger.log_scalars(steps_done, rollout=metrics, train=result.diagnostics)
                progress_bar.update(segment.steps)

        run.summary = {"steps": steps_done}
        if validator:
            best, mean_return = validator.select_candidate(Candidate(steps_done, agent.arrays()))
            load_arrays(agent, best.arrays)
            run.summary["saved_at_steps"] = best.steps
            run.summary["validation_return"] = mean_return if math.isfinite(mean_return) else None
        return agent

    @property
    def _rollout_count(self) -> int:
        return math.ceil(self.steps / self.env_steps_per_rollout)

    def _estimate_memory_bytes(self, env: Env, agent: ParametricAgent) -> int:
        """Estimate the peak memory of training.

        A rollout is held three times, and a minibatch needs each unit's output and gradient.
        """
        arrays = agent.arrays().values()
        weight_count = sum(array.size for array in arrays)
        bias_count = sum(array.size for array in arrays if array.ndim == 1)
        unit_count = sum(CRITIC_HIDDEN_SIZES) + bias_count
        scalar_count = 6  # the reward, the value, the advantage and so on
        transition_size = flatdim(env.observation_space) + flatdim(env.action_space) + scalar_count
        permutation_size = 2 * self.epochs  # an int64 index for each epoch
        sample_size = 3 * transition_size + permutation_size + 2 * unit_count // self.minibatches
        float32_count = self.rollout_size * sample_size + WEIGHT_COPY_COUNT * weight_count
        return int(4 * float32_count)

    def _find_curriculum(self, env_spec: EnvSpec) -> Sequence[Phase]:
        """Return the phases of the first plugin that has any for this env."""
        if self.curriculum:
            for plugin in load_plugins():
                phases = plugin.curriculum(env_spec)
                if phases:
                    return phases
        return ()

    def _plan_segments(
        self, env_spec: EnvSpec, agent: ParametricAgent, run: Run
    ) -> Iterator[tuple[Segment, int | None]]:
        """Yield each segment with the 1-based number of its phase, or None without a curriculum."""
        adapter_path = find_adapter(agent)
        phases = self._find_curriculum(env_spec)
        time_limit = env_spec.max_episode_steps or DEFAULT_TIME_LIMIT
        rollouts_per_segment = math.ceil(time_limit / (self.rollout_steps * self.action_repeat))
        first_rollouts = range(0, self._rollout_count, rollouts_per_segment)
        for index, first_rollout in enumerate(first_rollouts):
            phase = _find_phase_number(phases, (index + 1) / len(first_rollouts))
            rollout_count = min(rollouts_per_segment, self._rollout_count - first_rollout)
            segment = Segment(
                adapter_path,
                env_spec,
                env_overrides=dict(phases[phase - 1].env_settings) if phase else {},
                settings=self,
                steps_done=first_rollout * self.env_steps_per_rollout,
                steps=rollout_count * self.env_steps_per_rollout,
                seed=run.episode_seed(index),
            )
            yield segment, phase


def __getattr__(name: str) -> type[BasePpo]:
    """Create `Ppo` on first access. Its fields include the plugins' settings, so they load now."""
    if name != "Ppo":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    settings_types = [plugin.settings_type for plugin in load_plugins() if plugin.settings_type]
    trainer_class = make_dataclass(
        name,
        fields=[],
        bases=(*settings_types, BasePpo),
        namespace={"__doc__": BasePpo.__doc__},
        frozen=True,
        module=__name__,
    )
    # If two threads get here, both must return the same class, since pickle looks it up by name.
    shared_class: type[BasePpo] = globals().setdefault(name, trainer_class)
    return shared_class
