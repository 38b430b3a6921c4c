"""The contract's checks that a `Task` agrees with its env. Omitted fields are not checked."""

import math

from creaturegym.agents.factory import make_agent
from creaturegym.benchmarks.contract.context import (
    CheckContext,
    NotApplicableError,
    Rule,
    collect_results,
    require,
)
from creaturegym.benchmarks.evaluation import score_episodes
from creaturegym.layouts.parts import compute_part_slices, names_in
from creaturegym.rollouts.env_utils import Env


def check_named_parts(context: CheckContext) -> None:
    """Check that the spaces have the parts that the `Task` declares."""
    env = context.make_env()
    task = context.task
    if not (task.observation or task.action):
        raise NotApplicableError
    for parts, space in (task.observation, env.observation_space), (task.action, env.action_space):
        if not parts:
            continue
        expected = compute_part_slices(parts)
        actual = names_in(space)
        require(actual, "a space has no names: make it with `named_box`")
        mismatches = [name for name in expected | actual if expected.get(name) != actual.get(name)]
        require(not mismatches, f"they disagree on {mismatches}")
        size = sum(part.size for part in parts)
        shape = space.shape or ()
        require(shape[-1:] == (size,), f"the parts have size {size}, and the space has {shape}")


def check_info_keys(context: CheckContext) -> None:
    """Check that `info` has exactly the keys that the `Task` declares, on each reset and step."""
    if not context.task.info:
        raise NotApplicableError
    env = context.make_env()
    for *_, info in collect_results(env, 0, context.sample_actions(env)):
        mismatches = sorted(info.keys() ^ context.task.info.keys())
        require(not mismatches, f"they disagree on {mismatches}")


def _measure_random_episode(env: Env) -> dict[str, float]:
    """Return the measures of one episode of the random agent."""
    return next(iter(score_episodes(env, make_agent("builtin:random", env), [0])))


def check_measures(context: CheckContext) -> None:
    """Check that each measure of an episode is finite and declared, and a rate is 0 or 1."""
    declared_measures = context.task.measures
    env = context.make_env(max_episode_steps=context.num_steps)
    for name, value in _measure_random_episode(env).items():
        require(math.isfinite(value), f"{name!r} is {value}")
        if declared_measures and name != "return":
            require(name in declared_measures, f"Task.measures lacks {name!r}")
            if declared_measures[name].is_rate:
                require(value in (0, 1), f"the rate {name!r} is {value}")


def check_rankings(context: CheckContext) -> None:
    """Check that each ranking names declared measures, and a full episode gives the ranked one."""
    task = context.task
    for ranking in task.rankings:
        for name in (ranking.measure, *ranking.beside):
            require(name in ("return", *task.measures), f"Task.measures lacks {name!r}")
        if ranking.anchors:
            worst, best = ranking.anchors
            lower_is_better = task.get_measure(ranking.measure).lower_is_better
            is_ordered = best < worst if lower_is_better else worst < best
            require(is_ordered, f"the better anchor must be second, got {ranking.anchors}")
        measures = _measure_random_episode(context.make_env(**ranking.env_settings))
        require(ranking.measure in measures, f"an episode gave no {ranking.measure!r}")


RULES = [
    Rule("named_parts", check_named_parts),
    Rule("info_keys", check_info_keys),
    Rule("measures", check_measures),
    Rule("rankings", check_rankings, is_slow=True),
]
