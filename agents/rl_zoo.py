"""Read the preprocessing options in the `config.yml` of an RL Baselines3 Zoo run."""

from pathlib import Path
from typing import Any, NamedTuple

from creaturegym.core.errors import InputError, require_extra

MAX_CONFIG_BYTES = 2**20


class ZooConfig(NamedTuple):
    """The options of an RL Zoo run that affect a model's observations or actions."""

    path: Path
    frame_count: int
    normalizes_observations: bool
    wrapper_names: list[str]


def read_zoo_config(model_path: Path) -> ZooConfig | None:
    """Return the config of the run that holds `model_path`, or None if it is in no run.

    A run directory `ENV_1` holds `ENV.zip`, `best_model.zip` and any checkpoints. Its
    subdirectory `ENV` holds `config.yml`, `args.yml` and `vecnormalize.pkl`.
    """
    candidates = (path.with_name("config.yml") for path in model_path.parent.glob("*/args.yml"))
    config_paths = [path for path in candidates if path.is_file()]
    if len(config_paths) != 1:
        return None
    path = config_paths[0]
    size = path.stat().st_size
    if size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} must have at most {MAX_CONFIG_BYTES} bytes, got {size}")
    require_extra("torch", "yaml")
    import yaml

    try:
        # The file is a tagged OrderedDict. BaseLoader ignores tags, and reads scalars as strings.
        (items,) = yaml.load(path.read_bytes(), yaml.BaseLoader)
        options = dict(items)
        frame_stack = options.get("frame_stack", "null")
        wrappers = [options.get(key, "null") for key in ("env_wrapper", "vec_env_wrapper")]
        return ZooConfig(
            path,
            frame_count=1 if frame_stack == "null" else max(1, int(frame_stack)),
            normalizes_observations=options.get("normalize") == "true",
            wrapper_names=_list_class_names(wrappers),
        )
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} must be an RL Zoo config: {reason}") from error


def _list_class_names(wrappers: Any) -> list[str]:
    """Flatten a wrapper option: a dotted name, `{name: arguments}`, or a list of those."""
    if isinstance(wrappers, str):
        return [] if wrappers == "null" else [wrappers.rpartition(".")[2]]
    return [name for wrapper in wrappers for name in _list_class_names(wrapper)]
