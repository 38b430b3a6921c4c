"""Stable-Baselines3 models as agents, either live or loaded from their (pickled) files."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from creaturegym.agents.compat import copy_policy, serialize_policy_state, takes_lr_schedule
from creaturegym.agents.predictor import Predictor
from creaturegym.agents.protocols import PredictingModel
from creaturegym.agents.rl_zoo import ZooConfig, read_zoo_config
from creaturegym.agents.sb3_wrappers import (
    FrameStack,
    FrozenNormalizer,
    LatestFrame,
    Stage,
    count_stacked_frames,
    extract_stages,
    find_frame_space,
    has_uniform_bounds,
    read_training_normalizers,
    require_wrappers,
)
from creaturegym.agents.vectorize import AnyEnv, get_agent_spaces
from creaturegym.agents.wrapper_state import NormalizerState
from creaturegym.core.errors import InputError, MisfitError, require_extra
from creaturegym.core.files import expand_user_path

type SpacePair = tuple[Space[Any], Space[Any]]  # the observation space, then the action space


class Sb3Agent(Predictor):
    """A policy, with the preprocessing stages that its observations passed through in training."""

    category = "trained"

    def __init__(
        self,
        policy: PredictingModel,
        stages: list[Stage],
        num_timesteps: int,
        expected_normalizers: list[NormalizerState] | None = None,
    ) -> None:
        self.stages = stages
        self.expected_normalizers = expected_normalizers  # None for a model loaded from files
        self.training_cost = f"{num_timesteps:,} steps"
        super().__init__(policy)

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        for stage in self.stages:
            stage.reset()

    def act(self, observation: Any) -> Any:
        for stage in self.stages:
            observation = stage(observation)
        return super().act(observation)

    def __getstate__(self) -> bytes:
        return serialize_policy_state(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def is_sb3_object(model: object) -> bool:
    """Return whether `model` inherits from a Stable-Baselines3 class, without importing torch."""
    return any(cls.__module__.startswith("stable_baselines3.") for cls in type(model).__mro__)


def make_sb3_agent(model: Any, env: AnyEnv) -> Sb3Agent:
    """Make an agent from a snapshot of a live model.

    Args:
        model: A Stable-Baselines3 algorithm that still has its training env.
        env: The env that the agent will act in.

    Returns:
        The agent, with its own copy of the policy and of any `VecNormalize` or `VecFrameStack`.
    """
    from stable_baselines3.common.base_class import BaseAlgorithm

    model_name = f"this {type(model).__name__}"
    if not isinstance(model, BaseAlgorithm):
        raise InputError(
            f"{model_name} does not record whether it was trained under VecNormalize: pass its "
            "whole model, or creaturegym.agents.predictor.Predictor(policy) if it needs no "
            "normaliser"
        )
    training_env = model.get_env()
    if training_env is None:
        raise InputError(
            f"{model_name} has no env, so whether it was trained under VecNormalize is unknown: "
            "name its files, as sb3:model.zip+vecnormalize.pkl or sb3:model.zip+none"
        )
    stages, input_space = extract_stages(training_env, env)
    if any(isinstance(stage, FrameStack) for stage in stages):
        stages = _make_unstacking_stages(input_space, env) + stages
    _validate_spaces(model_name, (input_space, model.action_space), _get_input_spaces(stages, env))
    policy = copy_policy(model.policy).cpu()
    return Sb3Agent(policy, stages, model.num_timesteps, read_training_normalizers(training_env))


def load_sb3_agent(argument: str, env: AnyEnv) -> Sb3Agent:
    """Load an agent from a model's files. Unpickling them can run arbitrary code.

    Args:
        argument: The text after `sb3:`, in the syntax of `parse_sb3_spec`.
        env: The env that the agent will act in.
    """
    require_extra("torch", "stable_baselines3")
    from stable_baselines3.common.vec_env import VecNormalize

    model_path, normalizer_path = parse_sb3_spec(argument)
    try:
        policy, num_timesteps = _read_policy(model_path)
        normalizer = pickle.loads(normalizer_path.read_bytes()) if normalizer_path else None
    except Exception as error:  # a corrupt or unrelated pickle can raise anything
        raise InputError(f"cannot load sb3:{argument}: {type(error).__name__}: {error}") from error
    consumers: list[tuple[Path, Any]] = []
    if normalizer_path:
        if not isinstance(normalizer, VecNormalize):
            raise InputError(
                f"{normalizer_path} is not a saved VecNormalize, got a {type(normalizer).__name__}"
            )
        consumers.append((normalizer_path, normalizer))
    consumers.append((model_path, policy))
    zoo_config = read_zoo_config(model_path)
    if zoo_config:
        _validate_zoo_config(zoo_config, normalizer_path is not None, env)
    return Sb3Agent(policy, _infer_stages(consumers, zoo_config, env), num_timesteps)


def parse_sb3_spec(argument: str) -> tuple[Path, Path | None]:
    """Parse the text after `sb3:`.

    Args:
        argument: `MODEL+NORMALIZER` or `MODEL+none`. Either path may contain a plus sign.

    Returns:
        `(model_path, normalizer_path)`, where the second is None for `+none`.
    """
    if argument.endswith("+none"):
        return expand_user_path(argument.removesuffix("+none")), None
    model_path, separator, normalizer_path = argument.partition(".zip+")
    if not separator and not argument.endswith(".zip"):  # SB3 lets a model's suffix be omitted
        model_path, _, normalizer_path = argument.rpartition("+")
    if not (model_path and normalizer_path):
        raise InputError(
            f"sb3:{argument} does not say whether it was trained under VecNormalize, and its file "
            f"does not record that: name it as sb3:{argument}+vecnormalize.pkl "
            f"or as sb3:{argument}+none"
        )
    if separator:
        model_path += ".zip"
    return expand_user_path(model_path), expand_user_path(normalizer_path)


def _read_policy(path: Path) -> tuple[Any, int]:
    """Return `(policy, num_timesteps)`. Loading only the policy works for any algorithm's file."""
    import torch
    from stable_baselines3.common.save_util import load_from_zip_file

    data: Any
    data, state_dicts, _ = load_from_zip_file(path, device="cpu")
    policy_class = data["policy_class"]
    arguments = [data["observation_space"], data["action_space"]]
    if takes_lr_schedule(policy_class):
        arguments.append(lambda _: 0.0)
    options = {"use_sde": True} if data.get("use_sde") else {}
    options |= data["policy_kwargs"]
    with torch.random.fork_rng(devices=[]):  # weight initialisation uses the global generator
        policy = policy_class(*arguments, **options)
    policy.load_state_dict(state_dicts["policy"])
    return policy, data["num_timesteps"]


def _validate_zoo_config(config: ZooConfig, has_normalizer: bool, env: AnyEnv) -> None:
    if config.normalizes_observations and not has_normalizer:
        statistics_path = config.path.with_name("vecnormalize.pkl")
        raise InputError(f"{config.path} has normalize: true, got +none: use +{statistics_path}")
    remedy = "copy the model out of its run directory"
    require_wrappers(config.wrapper_names, env, f"the model of {config.path}", remedy)


def _infer_stages(
    consumers: list[tuple[Path, Any]], zoo_config: ZooConfig | None, env: AnyEnv
) -> list[Stage]:
    """Rebuild the training stages. No file holds a `VecFrameStack`, but the spaces imply it.

    Args:
        consumers: The path and object of any `VecNormalize`, and then those of the policy.
        zoo_config: The config of the model's RL Zoo run, if any.
        env: The env that the agent will act in.
    """
    _, first_consumer = consumers[0]
    stages = _make_unstacking_stages(first_consumer.observation_space, env)
    if zoo_config and zoo_config.frame_count > 1 and not zoo_config.wrapper_names:
        frame_space = find_frame_space(env)
        if frame_space is not None:
            stages = [LatestFrame(frame_space)]  # the spaces may agree although the padding differs
    input_space, action_space = _get_input_spaces(stages, env)
    for index, (path, consumer) in enumerate(consumers):
        frame_count = count_stacked_frames(consumer.observation_space, input_space)
        if frame_count > 1:
            # Only a vector wrapper can follow VecNormalize. Elsewhere, the bounds must identify it.
            is_ambiguous = index == 0 and has_uniform_bounds(input_space)
            if is_ambiguous and not (zoo_config and zoo_config.frame_count == frame_count):
                raise MisfitError(
                    f"{path} was trained on observations of shape "
                    f"{consumer.observation_space.shape}, not on this env's {input_space.shape}: "
                    "wrap the env as in training. For VecFrameStack, use FlattenObservation("
                    f'FrameStackObservation(env, {frame_count}, padding_type="zero"))'
                )
            input_space = consumer.observation_space
            stages.append(FrameStack(input_space))
        expected_spaces = consumer.observation_space, consumer.action_space
        _validate_spaces(str(path), expected_spaces, (input_space, action_space))
        if getattr(consumer, "norm_obs", False):
            stages.append(FrozenNormalizer(consumer))
    return stages


def _make_unstacking_stages(input_space: Space[Any], env: AnyEnv) -> list[Stage]:
    """Return a `LatestFrame` if `env` stacks frames, but not into `input_space`."""
    frame_space = find_frame_space(env)
    if frame_space is None or not _compare_spaces(input_space, get_agent_spaces(env)[0]):
        return []
    return [LatestFrame(frame_space)]


def _get_input_spaces(stages: list[Stage], env: AnyEnv) -> tuple[Any, Any]:
    """Return one agent's spaces in `env`, after any `LatestFrame` in `stages`."""
    observation_space, action_space = get_agent_spaces(env)
    if stages and isinstance(stages[0], LatestFrame):
        return stages[0].frame_space, action_space
    return observation_space, action_space


def _validate_spaces(model_name: str, expected_spaces: SpacePair, actual_spaces: SpacePair) -> None:
    """Raise `MisfitError` unless a model's spaces equal the env's."""
    labels = ("observations", "actions")
    for label, expected, actual in zip(labels, expected_spaces, actual_spaces, strict=True):
        if mismatch := _compare_spaces(expected, actual):
            raise MisfitError(f"{model_name} was trained on {label} {mismatch}")


def _compare_spaces(expected: Space[Any], actual: Space[Any]) -> str:
    """Describe how a model's space differs from an env's. Return "" if they match."""
    if not (isinstance(expected, Box) and isinstance(actual, Box)):
        return "" if expected == actual else f"in {expected}, not on this env's {actual}"
    if expected.shape != actual.shape:
        return f"of shape {expected.shape}, not on this env's {actual.shape}"
    is_close = np.isclose(expected.low, actual.low) & np.isclose(expected.high, actual.high)
    if is_close.all():
        return ""
    index = tuple(np.argwhere(~is_close)[0].tolist())
    return (
        f"with other bounds: {expected.low[index]:g} to {expected.high[index]:g} at {list(index)}, "
        f"not on this env's {actual.low[index]:g} to {actual.high[index]:g}"
    )
