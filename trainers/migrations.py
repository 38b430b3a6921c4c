"""Support for the run configs, sweeps and checkpoints that earlier releases wrote."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import pydantic

from creaturegym.agents.protocols import Agent
from creaturegym.agents.serialization import get_metadata
from creaturegym.core.arrays import Array
from creaturegym.core.errors import InputError
from creaturegym.core.settings import get_validator
from creaturegym.trainers.run import Run

_TYPE_PLACEHOLDER = re.compile(r"<\w+>")
_SB3_LOG_STD_KEY = "policy.log_std"


# Run configs


def upgrade_run_config(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a legacy run config from `current`, wherever it does not contradict `current`."""
    upgraded = dict(stored)
    if not is_legacy_run_config(stored):
        return upgraded
    for section in ("dependencies", "agent_arguments"):
        upgraded[section] = current.get(section, {})
    for section in ("env_settings", "agent_settings"):
        upgraded[section] = _upgrade_value(stored.get(section), current.get(section))
    if "normalizers" in current:
        upgraded["normalizers"] = current["normalizers"]
    if "wrappers" in stored and "wrappers" in current:
        if stored["env_id"] not in gym.registry:  # it had no spec to take its arguments from
            upgraded["env_settings"] = current["env_settings"] | upgraded["env_settings"]
        upgraded["wrappers"] = _upgrade_wrappers(stored["wrappers"], current["wrappers"])
    return upgraded


def align_run_configs(
    first: Mapping[str, Any], second: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Complete each of two run configs from the other, since their releases may differ."""
    aligned_first = dict(first)
    aligned_second = dict(second)
    if is_legacy_run_config(first) != is_legacy_run_config(second):
        aligned_first = upgrade_run_config(first, second)
        aligned_second = upgrade_run_config(second, aligned_first)
    # A run from before the trainer gained a setting used that setting's default.
    aligned_first["settings"] = aligned_second["settings"] | aligned_first["settings"]
    aligned_second["settings"] = aligned_first["settings"] | aligned_second["settings"]
    return aligned_first, aligned_second


def _upgrade_wrappers(stored: list[Any], current: list[Any]) -> list[Any]:
    """Complete legacy wrapper arguments, which repeat the outermost wrapper's for each class."""
    names = [name for name, _ in stored]
    if names != [name for name, _ in current]:
        return stored
    upgraded: list[Any] = []
    for (name, stored_arguments), (_, arguments) in zip(stored, current, strict=True):
        is_outermost = names.index(name) == len(upgraded)
        known_arguments = _upgrade_value(stored_arguments, arguments) if is_outermost else {}
        upgraded.append([name, arguments | known_arguments])
    return upgraded


def _upgrade_value(stored: Any, current: Any) -> Any:
    """Return the validated form of `stored`. A placeholder like "<DictConfig>" matches anything."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return {name: _upgrade_value(value, current.get(name)) for name, value in stored.items()}
    if isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        return list(map(_upgrade_value, stored, current, strict=True))
    if isinstance(stored, str) and _TYPE_PLACEHOLDER.fullmatch(stored) and current is not None:
        return current
    if stored is None and current == []:  # an empty selection
        return current
    if isinstance(stored, str) and isinstance(current, int | float):
        with suppress(pydantic.ValidationError):
            number_type: type = type(current)
            return get_validator(number_type).validate_python(stored)
    return stored


# Sweeps


def compute_legacy_start_digest(
    stored_sweep: Mapping[str, Any], agent_path: Path
) -> dict[str, str]:
    """Return the shared entry "start", a digest of the starting agent's file, for a legacy sweep.

    The result is empty if `stored_sweep` has no such entry.
    """
    if "start" not in stored_sweep.get("shared", {}):
        return {}
    return {"start": hashlib.sha256(agent_path.read_bytes()).hexdigest()}


def restore_sweep_defaults(
    settings: dict[str, Any], explicit_settings: list[str], stored_sweep: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `settings` with the defaults that the sweep began with, if a release changed them."""
    explicit_names = {*explicit_settings, *(stored_sweep.get("explicit_settings") or ())}
    stored_settings = stored_sweep["shared"].get("settings", {})
    default_names = (settings.keys() & stored_settings.keys()) - explicit_names
    return settings | {name: stored_settings[name] for name in default_names}


# Checkpoints


@contextmanager
def report_unverified_checkpoint(run: Run) -> Iterator[None]:
    """Report a trainer's data errors as an `InputError` if it resumed from a version 1 checkpoint.

    That version has no checksums, so corruption is detected only when a value is used.
    """
    try:
        yield
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        if run.is_checkpoint_verified or isinstance(error, InputError):
            raise
        raise InputError(f"cannot resume from {run.checkpoint_path}: {error!r}") from error


@dataclass(frozen=True)
class EvolutionProtocol:
    """The choices of `cma-es` that differ between releases. A resumed run keeps its original ones.

    The defaults are those of a new run.
    """

    lazy_updates: bool
    """Whether the covariance is factorised less often than by default."""
    is_first_release: bool = False
    """Whether 0.1.0 began the run, with no normalizer and a fixed number of validation episodes."""
    validates_start: bool = True
    """Whether the starting agent competes in the final validation."""

    @classmethod
    def from_checkpoint(cls, state: Mapping[str, Any]) -> Self:
        """Read the protocol of a resumed run. An earlier release omits some of the keys."""
        return cls(
            lazy_updates=bool(state.get("lazy")),
            is_first_release=bool(state.get("is_old", "lazy" not in state)),
            validates_start=state.get("validates_start", False),
        )

    def to_checkpoint(self) -> dict[str, bool]:
        """Return the checkpoint entries that `from_checkpoint` reads."""
        return {
            "lazy": self.lazy_updates,
            "is_old": self.is_first_release,
            "validates_start": self.validates_start,
        }

    def should_fit_normalizer(self, agent: Agent) -> bool:
        """Return whether the run fits the normalizer of `agent`, if that is untrained."""
        if self.is_first_release:
            return False
        # The releases without `validates_start` skipped an agent that was loaded from a file.
        return self.validates_start or get_metadata(agent).path is None

    def get_validation_scale(self, episodes_per_candidate: int) -> int:
        """Return the factor on the number of validation episodes."""
        return 1 if self.is_first_release else episodes_per_candidate


def migrate_sb3_state(sb3_state: Mapping[str, Array]) -> dict[str, Array]:
    """Convert a `ppo` checkpoint of 0.1.0, which used Stable-Baselines3, to the learner's state.

    `sb3_state` holds the policy's tensors, Adam's state and the normalization statistics. The
    result omits the actor's weights, since the checkpoint's agent has them too.
    """
    tensor_names = [name for name in sb3_state if name.startswith("policy.")]
    critic_names = [name for name in tensor_names if ".value_net." in name or ".critic." in name]
    actor_names = [name for name in tensor_names if name not in {*critic_names, _SB3_LOG_STD_KEY}]
    actor_names.append(_SB3_LOG_STD_KEY)
    # Adam's entries are in the order of the tensors. The first, log_std, has none if it was fixed.
    adam_indices = {int(name.split(".")[1]) for name in sb3_state if name.startswith("adam.")}
    adam_index_by_name = dict(
        zip(reversed(tensor_names), sorted(adam_indices, reverse=True), strict=False)
    )

    def get_adam_value(tensor_name: str, key: str) -> Array:
        if tensor_name not in adam_index_by_name:
            return 0 * sb3_state[tensor_name]
        return sb3_state[f"adam.{adam_index_by_name[tensor_name]}.{key}"]

    state = {
        "log_noise": sb3_state[_SB3_LOG_STD_KEY],
        "critic": _flatten_tensors(sb3_state[name] for name in critic_names),
    }
    for network, names in (("actor", actor_names), ("critic", critic_names)):
        first_moments = _flatten_tensors(get_adam_value(name, "exp_avg") for name in names)
        second_moments = _flatten_tensors(get_adam_value(name, "exp_avg_sq") for name in names)
        state[f"{network}_adam"] = np.array([first_moments, second_moments])
        state[f"{network}_steps"] = get_adam_value(names[0], "step")
    for name in ("observation", "return"):
        if f"{name}.mean" in sb3_state:
            statistics = [sb3_state[f"{name}.{key}"] for key in ("mean", "var", "count")]
            state[name] = np.reshape(np.broadcast_arrays(*statistics), (3, -1))
    return state


def _flatten_tensors(tensors: Iterable[Array]) -> Array:
    """Concatenate `tensors`, transposed from torch's (outputs, inputs) to (inputs, outputs)."""
    return np.concatenate([tensor.T for tensor in tensors], axis=None)


def is_legacy_run_config(run_config: Mapping[str, Any]) -> bool:
    """Return whether `run_config` has no digests, and its settings as given, not as validated."""
    return "dependencies" not in run_config
