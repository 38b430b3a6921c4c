"""The kernel cache, and execution with the JIT disabled."""

import json
import os

import numpy as np
import pytest
from support import run_python

from creaturegym.core import jit, jit_cache


def double_value(x):
    return 2 * x


def flip_bits(content):
    middle = len(content) // 2
    corrupt_bytes = bytes(byte ^ 1 for byte in content[middle : middle + 64])
    return content[:middle] + corrupt_bytes + content[middle + 64 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "corrupt_content",
    [lambda _: b"", lambda content: content[:-40], lambda content: content[::-1], flip_bits],
    ids=["empty", "truncated", "garbage", "flipped"],
)
def test_kernel_cache_rebuilds_corrupt_file(tmp_path, monkeypatch, suffix, corrupt_content):
    def is_cache_hit():
        compiled = jit.kernel(double_value)
        assert compiled(21) == 42
        return bool(compiled.stats.cache_hits)

    monkeypatch.setattr(jit, "KERNEL_CACHE_DIRECTORY", tmp_path)
    assert not is_cache_hit()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(corrupt_content(path.read_bytes()))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]


def test_kernel_cache_never_loads_other_signature(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "KERNEL_CACHE_DIRECTORY", tmp_path)
    compiled = jit.kernel(double_value)
    compiled(1)
    compiled(0.5)
    first_path, second_path = sorted(tmp_path.rglob("*.nbc"))
    second_path.write_bytes(first_path.read_bytes())
    assert jit.kernel(double_value)(0.25) == 0.5


ROLLOUT_SCRIPT = """
import json, warnings
import gymnasium as gym, numpy as np
from creaturegym import MisfitError, evaluate, make_agent
from creaturegym.core.plugins import AGENTS, TASKS

results = {}
for env_id in %s or TASKS.list_names():
    env = gym.make(env_id, max_episode_steps=3)
    for name in %s or [*AGENTS.list_names(), "best"]:
        if name in ("flywire", "giant-fibre"):  # as plain Python, a brain takes minutes to make
            continue
        try:
            agent = make_agent(name, env)
        except MisfitError:
            continue
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            results[f"{env_id} {name}"] = evaluate(env, agent, 2)["returns"]
    vector_env = gym.make_vec(env_id, 2, max_episode_steps=2)
    vector_env.reset(seed=0)
    vector_env.action_space.seed(0)
    observations = [vector_env.step(vector_env.action_space.sample())[0] for _ in range(4)]
    results[env_id] = np.ravel(observations).tolist()
    env.reset(seed=0)
    _, reward, terminated, _, _ = env.step(env.action_space.sample())
    assert (type(reward), type(terminated)) == (float, bool)
print(json.dumps(results))
"""


@pytest.mark.parametrize(
    ("env_ids", "agent_names"),
    [(["Being0World-v2"], ["kalman", "best"]), pytest.param([], [], marks=pytest.mark.slow)],
    ids=["being.0", "all"],
)
def test_disabled_jit_matches_compiled_results(env_ids, agent_names, capsys):
    code = ROLLOUT_SCRIPT % (env_ids, agent_names)
    interpreted = json.loads(run_python(code, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}).stdout)
    exec(code, {})
    compiled = json.loads(capsys.readouterr().out)
    assert interpreted.keys() == compiled.keys()
    assert len(compiled) > 2
    for name, values in compiled.items():
        np.testing.assert_allclose(interpreted[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


def test_kernel_cache_depends_only_on_imported_sources(tmp_path, monkeypatch):
    sources = {
        "a/rules.py": "from creaturegym.b import (\n    middle as m,\n)",
        "b/middle.py": "if 1:\n  from creaturegym.b.far import GAIN\nimport creaturegym.a.rules",
        "b/far.py": "GAIN = 2",
        "b/unrelated.py": "from creaturegym.b import far",
    }
    for name, source in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    compute_digest = jit_cache.compute_source_digest.__wrapped__
    monkeypatch.setattr(jit, "KERNEL_CACHE_DIRECTORY", tmp_path / "cache")
    monkeypatch.setattr(jit_cache, "_scan_module", jit_cache._scan_module.__wrapped__)
    monkeypatch.setattr(
        jit_cache,
        "compute_source_digest",
        lambda _: compute_digest(tmp_path / "a/rules.py", tmp_path),
    )
    jit.kernel(double_value)(1)
    for name, source in sources.items():
        (tmp_path / name).write_text(source + "\n# changed")
        compiled = jit.kernel(double_value)
        assert compiled(21) == 42
        assert bool(compiled.stats.cache_hits) == (name == "b/unrelated.py")
