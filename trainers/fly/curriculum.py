"""The fly's `ppo` plugin: a curriculum for rough ground, and the settings that break symmetry."""

from gymnasium.envs.registration import EnvSpec

from creaturegym.envs.fly.config import JoystickOptions, TerrainOptions
from creaturegym.envs.fly.terrain import TASK
from creaturegym.envs.fly.vector_env import FlyEnv
from creaturegym.rollouts.env_utils import Env
from creaturegym.trainers.ppo import Phase, PpoPlugin

# The maximum terrain depth in each phase (mm), and the fraction of training at which it ends.
CURRICULUM = ((0.1, 0.1), (0.2, 0.25), (0.3, 0.4), (0.5, 0.55), (2.0, 1.0))


def build_depth_curriculum(spec: EnvSpec) -> list[Phase]:
    """Return the phases for `FlyTerrain-v0`, which end at the depth that `spec` asks for."""
    if spec.entry_point != TASK.entry_point:  # the spec of an env object takes no arguments
        return []
    final_depth = spec.kwargs.get("depth", TerrainOptions.depth)
    return [Phase({"depth": min(depth, final_depth)}, end) for depth, end in CURRICULUM]


def breaks_symmetry(env: Env) -> bool:
    """Return whether `env` is a fly with a constant turn command or a user-modified `MjModel`."""
    if not isinstance(env, FlyEnv):
        return False
    has_constant_turn = isinstance(env.options, JoystickOptions) and bool(env.options.turn)
    return has_constant_turn or env.body.model.is_editable


PLUGIN = PpoPlugin(curriculum=build_depth_curriculum, breaks_symmetry=breaks_symmetry)
