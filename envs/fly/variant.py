"""A fly's model under non-default physical parameters, and its state at rest."""

import copy
from collections.abc import Hashable
from functools import cached_property
from weakref import WeakValueDictionary

from creaturegym.core.arrays import Float64Array
from creaturegym.envs.fly.compose import mujoco
from creaturegym.envs.fly.ground import FLAT
from creaturegym.envs.fly.model import FULL_STATE_SPEC, FlyModel, get_physics_state
from creaturegym.envs.fly.state import apply_yaw, compute_heading

SETTLING_SECONDS = 0.1


class Variant:
    """A read-only copy of `base` with factors on its mass, friction and joint strengths (42,)."""

    def __init__(
        self, base: FlyModel, mass: float, friction: float, strengths: Float64Array
    ) -> None:
        self._base = base
        self._factors = mass, friction, strengths
        self.model = base.make_scaled_model(*self._factors)

    @cached_property
    def settled_state(self) -> Float64Array:
        """Return the state at rest, at the default body's position and heading.

        The fly settles on flat ground at friction=1. With more, its feet would grip before they
        had spread, and then creep during the episode.
        """
        mass, friction, strengths = self._factors
        if mass == 1 and (strengths == 1).all():
            return self._base.settled_state
        key = self._base.key
        if key.ground != FLAT:
            model = FlyModel(key.body, key.substeps).make_scaled_model(mass, 1, strengths)
        elif friction != 1:
            model = self._base.make_scaled_model(mass, 1, strengths)
        else:
            model = self.model
        data = mujoco.MjData(model)
        mujoco.mj_setState(model, data, self._base.settled_state, FULL_STATE_SPEC)
        heading = compute_heading(data.qpos)
        mujoco.mj_step(model, data, round(SETTLING_SECONDS / model.opt.timestep))
        apply_yaw(data.qpos, heading - compute_heading(data.qpos))
        data.qpos[:2] = self._base.settled_position[:2]
        return get_physics_state(model, data)


_LIVE_VARIANTS = WeakValueDictionary[Hashable, Variant]()


def get_variant(base: FlyModel, mass: float, friction: float, strengths: Float64Array) -> Variant:
    """Return a variant that all flies with equal factors share, unless a user can edit `base`."""
    if base.is_editable:
        return Variant(base, mass, friction, strengths)
    cache_key = base.key, mass, friction, strengths.tobytes()
    variant = _LIVE_VARIANTS.get(cache_key)
    if variant is None:
        unshared_base = copy.copy(base)  # a user may still ask `base` for its editable model
        variant = Variant(unshared_base, mass, friction, strengths)
        _LIVE_VARIANTS[cache_key] = variant
    return variant
