"""The `giant-fibre` and `flywire` agents, and the brain study."""

import copy
import json
import pickle
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

from creaturegym import evaluate, make_agent
from creaturegym.agents.fly.brain import giant_fibre_circuit
from creaturegym.agents.fly.brain.circuit import DESCENDING_TYPES, EYE_TYPES, SIDES
from creaturegym.agents.fly.brain.sugar import SUGAR_NEURONS
from creaturegym.benchmarks.speed.synthetic_brain import build_synthetic_brain, write_connectome
from creaturegym.benchmarks.studies.brain import count_synapses
from creaturegym.benchmarks.studies.runner import run_study
from creaturegym.core.errors import InputError
from creaturegym.layouts.fly import CUES

ENV_ID = "FlyEscape-v0"
RIGHT_THREAT_SEED = 2001
LEFT_THREAT_SEED = 2002


@pytest.fixture
def env():
    with gym.make(ENV_ID) as env:
        yield env


def make_observation(env, *cues):
    observation = env.reset(seed=0)[0]
    observation[CUES] = cues
    return observation


def collect_actions(agent, observation, seed=0, steps=30):
    if seed is not None:
        agent.reset(seed=seed)
    return np.array([agent.act(observation) for _ in range(steps)])


@pytest.mark.parametrize("silence", ["LC4,LPLC2", ["DNp02", "DNp04", "DNp11"]])
def test_cues_reach_actions_only_through_spikes(env, silence):
    no_threat = make_observation(env, 0, 0)
    left = make_observation(env, 1, 0)
    right = make_observation(env, 0, 1)
    intact = make_agent("giant-fibre", env)
    lesioned = make_agent("giant-fibre", env, silence=silence)
    baseline_actions = collect_actions(intact, no_threat)
    for threat in left, right:
        assert np.array_equal(collect_actions(lesioned, threat), baseline_actions)
        assert abs(collect_actions(intact, threat) - baseline_actions).max() > 0.05
    assert left[CUES].tolist() == [1, 0]


def test_cue_drives_ipsilateral_eye(env):
    agent = make_agent("giant-fibre", env)
    collect_actions(agent, make_observation(env, 0, 1))
    times, ids = agent.last_spikes()
    assert len(ids) > 15
    assert set(ids) <= set(agent.connectome.select(side="right"))
    assert 29 * 0.004 <= times.min() <= times.max() < 30 * 0.004


def test_brain_agent_is_deterministic_and_copyable(env):
    agent = make_agent("giant-fibre", env)
    threat = make_observation(env, 0.5, 0.3)
    first = collect_actions(agent, threat, seed=1)
    assert not np.array_equal(collect_actions(agent, threat, seed=2), first)
    assert np.array_equal(collect_actions(agent, threat, seed=1), first)
    copies = copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))
    assert copies[0].connectome is agent.connectome
    next_actions = collect_actions(agent, threat, seed=None)
    assert all(
        np.array_equal(collect_actions(agent_copy, threat, seed=None), next_actions)
        for agent_copy in copies
    )


def test_batched_brain_matches_single_agents(env):
    observations = np.array(
        [make_observation(env, *cues) for cues in ((1, 0), (0.2, 0.6), (0.4, 0.4))]
    )
    single = make_agent("giant-fibre", env)
    batch = make_agent("giant-fibre", gym.make_vec(ENV_ID, 3))
    before = collect_actions(batch, observations, seed=5)
    batch.reset(seed=20, mask=np.array([False, True, False]))
    batched_actions = np.concatenate([before, collect_actions(batch, observations, seed=None)])
    for agent_index in 0, 2:
        assert np.array_equal(
            batched_actions[:, agent_index],
            collect_actions(single, observations[agent_index], 5 + agent_index, steps=60),
        )
    assert np.array_equal(batched_actions[30:, 1], collect_actions(single, observations[1], 21))


def test_unknown_cell_type_raises(env):
    with pytest.raises(InputError, match="unknown cell type 'LPCL2'; did you mean 'LPLC2'"):
        make_agent("giant-fibre", env, silence="LC4,LPCL2")


@pytest.mark.parametrize("seed", [LEFT_THREAT_SEED, RIGHT_THREAT_SEED])
def test_giant_fibre_escapes_threat(seed):
    scores = evaluate(ENV_ID, "giant-fibre", 1, seed)["metrics"]
    assert scores["escaped"] == scores["moved_away"] == 1


def test_summary_circuit_matches_extract_counts(extract):
    def count_all(brain):
        counts = []
        for side, eye_type, name in product(SIDES, EYE_TYPES, DESCENDING_TYPES):
            sources = brain.select(eye_type, side)
            counts += [len(sources), count_synapses(brain, sources, brain.select(name, side))]
        return counts

    assert count_all(giant_fibre_circuit()) == count_all(extract)


@pytest.mark.slow
def test_full_size_brain_escapes_threat(env, extract, tmp_path):
    write_connectome(build_synthetic_brain(extract), tmp_path)
    agent = make_agent("flywire", env, connectome=tmp_path)
    assert repr(agent.connectome) == "<Connectome: 138,639 neurons, 15,074,600 connections>"
    assert len(pickle.dumps(agent)) < 20e6
    scores = evaluate(env, agent, 2, RIGHT_THREAT_SEED)["metrics"]
    assert scores["escaped"] == scores["moved_away"] == 1
    shuffled_agent = make_agent("flywire", env, connectome=tmp_path, shuffle=True)
    assert evaluate(env, shuffled_agent, 2, RIGHT_THREAT_SEED)["metrics"]["escaped"] == 0


@pytest.mark.slow
def test_brain_study_reports_sugar_neurons(tmp_path):
    brain_directory = tmp_path / "a_brain"
    output_directory = tmp_path / "out"
    write_connectome(build_synthetic_brain(giant_fibre_circuit(), 3000, 40_000), brain_directory)
    run_study("brain", output_directory, True, 1, [str(brain_directory)])
    built_in, other = json.loads((output_directory / "results.json").read_text())["brains"].values()
    assert "mn9" not in built_in
    assert built_in["direct_synapses"]["left LPLC2"]["DNp01"] == 293
    assert other["sugar_neurons"] == len(SUGAR_NEURONS)
    assert other["mn9"]["200"] > other["mn9"]["100"]
    assert built_in["probes"]["left eye"]["DNp04"][0] > built_in["probes"]["left eye"]["DNp04"][1]
    assert built_in["escapes"]["intact"]["escaped"] == [1, 1]
    assert built_in["escapes"]["LC4 and LPLC2 silenced"]["escaped"] == [0, 0]
    assert r"a\_brain: 3,000 neurons" in (output_directory / "report.md").read_text()


def test_brain_study_rejects_other_agents(tmp_path):
    with pytest.raises(InputError, match="flywire or a connectome's directory, got 'best'"):
        run_study("brain", tmp_path, True, 1, ["best"])
