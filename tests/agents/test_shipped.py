"""Each task ships every baseline, and a `best` that no other unprivileged agent beats."""

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import MisfitError, make_agent, training_record
from creaturegym.agents.protocols import Privileged
from creaturegym.agents.serialization import get_agent_type_name
from creaturegym.agents.specs import list_shipped_names, parse_spec
from creaturegym.benchmarks.leaderboard.needs import BASELINES
from creaturegym.benchmarks.leaderboard.protocol import list_benchmarks
from creaturegym.core.plugins import AGENTS, TASKS
from creaturegym.rollouts.runner import compute_measures, run_episodes

BUILT_IN_TASKS = [TASKS.load(env_id) for env_id in TASKS.list_names() if TASKS.is_built_in(env_id)]
TIE_TOLERANCE = 0.01  # on the normalised scale


def get_duration_marks(task):
    if task.id == "WormCrossing-v0":
        return []
    return [pytest.mark.long if task.slow else pytest.mark.slow]


def list_ranked_benchmarks():
    return [
        pytest.param(
            task,
            benchmark,
            id=benchmark.name,
            marks=get_duration_marks(task),
        )
        for task in BUILT_IN_TASKS
        for benchmark in list_benchmarks(task)
        if benchmark.group
    ]


def iterate_competitors(env):
    """Yield `(name, agent)` for each distinct compatible agent, unless privileged or untrained."""
    env_id = env.spec.id
    names_by_content = {
        parse_spec(name, env_id).path.read_bytes(): name for name in list_shipped_names(env_id)
    }
    del names_by_content[parse_spec("best", env_id).path.read_bytes()]
    for name in [*names_by_content.values(), *filter(AGENTS.is_built_in, AGENTS.list_names())]:
        is_plugin = name in AGENTS.list_names()
        if is_plugin and vars(AGENTS.load(name)).get("meant_for") == ():
            continue
        try:
            agent = make_agent(name, env)
        except MisfitError:
            continue
        is_untrained = is_plugin and agent.category == "untrained"
        if not (is_untrained or isinstance(agent, Privileged)):
            yield name, agent


@pytest.mark.parametrize(("task", "benchmark"), list_ranked_benchmarks())
def test_best_is_unbeaten_by_unprivileged_agents(task, benchmark):
    """Require each competitor's paired lead to be within the tolerance plus two standard errors."""
    env = gym.make(task.id, **benchmark.env_settings)

    def compute_scores(agent, seeds):
        traces = run_episodes(env, agent, seeds)
        values = [compute_measures(env, trace)[benchmark.measure] for trace in traces]
        return benchmark.normalize_score(np.array(values))

    seeds = benchmark.seeds[: 3 if task.slow else 32]
    best_scores = compute_scores(make_agent("best", env), seeds)
    assert best_scores.mean() > 0.25
    num_competitors = 0
    for name, agent in iterate_competitors(env):
        num_competitors += 1
        scores = np.array([])
        if task.slow:
            # An episode takes seconds, so a competitor that is far behind after one is skipped.
            scores = compute_scores(agent, seeds[:1])
            if scores[0] < best_scores[0] - 0.2:
                continue
        scores = np.r_[scores, compute_scores(agent, seeds[len(scores) :])]
        differences = scores - best_scores
        standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
        assert differences.mean() <= TIE_TOLERANCE + 2 * standard_error, name
    assert num_competitors >= len(BASELINES)


@pytest.mark.parametrize("task", BUILT_IN_TASKS, ids=lambda task: task.id)
def test_baselines_match_their_name_and_task(task):
    env = gym.make(task.id)
    for name in BASELINES:
        agent = make_agent(name, env)
        assert f"{get_agent_type_name(agent)}-best" == name
        assert training_record(agent)["env_id"] == task.id
