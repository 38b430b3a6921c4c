"""Lesions of a body: frozen or weakened motors, and zeroed observation parts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from creaturegym.core.arrays import Float32Array
from creaturegym.core.errors import InputError
from creaturegym.core.lesions import (
    IndexGroups,
    OnsetStep,
    OnsetTimer,
    Selection,
    build_selection_mask,
    split_selection,
)
from creaturegym.layouts.parts import names_in


@dataclass(frozen=True, kw_only=True)
class LesionOptions:
    """The env arguments that specify a lesion."""

    freeze: Selection = ()
    """Legs, joints or motors that are held still, as comma-separated names."""
    weaken: str | dict[str, float] = ""
    """Legs, joints or motors, each with the fraction of its strength that remains: NAME=0.5."""
    blank: Selection = ()
    """Parts of the observation that read zero, by name."""
    lesion_step: OnsetStep = 0
    """The step of each episode from which `freeze`, `weaken` and `blank` apply."""

    @property
    def has_lesion(self) -> bool:
        return bool(self.freeze or self.weaken or self.blank)


def get_index_groups(space: Space[Any]) -> IndexGroups:
    """Return the indices of each named part of `space`."""
    return {name: np.arange(part.start, part.stop) for name, part in names_in(space).items()}


class Lesion:
    """The motors and observations that a lesion affects, and the envs in which it is active.

    Args:
        options: The lesion's specification.
        motor_groups: The action indices that `freeze` and `weaken` can name.
        observation_groups: The observation indices that `blank` can name.
        num_envs: The size of the vector env.

    Attributes:
        frozen: Whether each motor is frozen, shape (action_size,).
        strengths: The fraction of each motor's strength that remains, shape (action_size,).
        onset: Counts each env's steps up to `lesion_step`.
    """

    def __init__(
        self,
        options: LesionOptions,
        motor_groups: IndexGroups,
        observation_groups: IndexGroups,
        num_envs: int,
    ) -> None:
        self.frozen = build_selection_mask(options.freeze, motor_groups, "motor")
        self.strengths = np.ones(len(self.frozen))
        for name, fraction in _parse_strength_fractions(options.weaken).items():
            self.strengths[build_selection_mask(name, motor_groups, "motor")] = fraction
        self._action_gains = (self.strengths * ~self.frozen).astype(np.float32)
        blank_mask = build_selection_mask(options.blank, observation_groups, "sense")
        self.blank_indices = blank_mask.nonzero()[0]
        self.onset = OnsetTimer(options.lesion_step, num_envs)
        self.is_active = np.zeros(num_envs, np.bool_)  # whether each env has reached the onset

    def scale_actions(self, actions: Float32Array) -> None:
        """Scale weakened actions and zero frozen ones, for motors whose force is the action."""
        actions[self.is_active] *= self._action_gains

    def blank_observations(self, observations: Float32Array) -> None:
        """Zero the blanked elements of `observations` (num_envs, ..., observation_size)."""
        if len(self.blank_indices):
            env_indices = self.is_active.nonzero()[0][:, None]
            observations[env_indices, ..., self.blank_indices] = 0


def _parse_strength_fractions(weaken: str | dict[str, float]) -> dict[str, float]:
    """Validate `weaken`, which is a dict or a string such as "lf=0.5,rf=0.2"."""
    items: Iterable[tuple[str, str | float]]
    if isinstance(weaken, str):
        partitions = [item.partition("=") for item in split_selection(weaken)]
        items = [(name, value) for name, _, value in partitions]
    else:
        items = weaken.items()
    fractions: dict[str, float] = {}
    for raw_name, value in items:
        name = raw_name.strip()
        try:
            fraction = float(value)
        except ValueError:
            fraction = np.nan
        if not 0 <= fraction <= 1:
            raise InputError(
                f"weaken must give the remaining fraction of strength, from 0 to 1, as in "
                f"{name}=0.5; got {weaken!r}"
            )
        if fractions.setdefault(name, fraction) != fraction:
            raise InputError(f"weaken must give {name!r} one fraction, got {weaken!r}")
    return fractions
