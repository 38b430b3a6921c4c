"""Parsing of agent specs, and resolution of shipped names."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from creaturegym import make_agent
from creaturegym.agents import specs
from creaturegym.agents.specs import SHIPPED_DIRECTORY, AgentSpec, list_shipped_names, parse_spec
from creaturegym.core.errors import InputError

ENV_ID = "Being0World-v2"
AGENT_PATH = SHIPPED_DIRECTORY / ENV_ID / "mlp-ppo.npz"
EXPECTED_SPECS = {
    "cfc": AgentSpec("cfc"),
    "best": AgentSpec(path=SHIPPED_DIRECTORY / ENV_ID / "best.npz"),
    "my_agents:Seeker": AgentSpec("my_agents:Seeker"),
    "sb3:model": AgentSpec(prefix="sb3", argument="model"),
    "my_agents:Seeker@a.npz": AgentSpec("my_agents:Seeker", Path("a.npz")),
}
TOKENS = ["builtin:", "best", "cfc", "sb3", "a", ":", "@", ".", "~", "~nouser", "\0", " ", "*"]


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("file_name", ["", "agent.npz"], ids=["file", "directory"])
@pytest.mark.parametrize("name", EXPECTED_SPECS)
def test_name_that_is_also_path_needs_prefix(name, file_name):
    shutil.copy(AGENT_PATH, "a.npz")
    assert parse_spec(name, ENV_ID) == EXPECTED_SPECS[name]
    path = Path(name, file_name)
    path.parent.mkdir(exist_ok=True)
    shutil.copy(AGENT_PATH, path)
    with pytest.raises(InputError, match=f"ambiguous.*builtin:{name} for the name, or ./{name} "):
        parse_spec(name, ENV_ID)
    assert parse_spec(f"builtin:{name}", ENV_ID) == EXPECTED_SPECS[name]
    assert parse_spec(f"./{name}", ENV_ID) == AgentSpec(path=path)
    assert parse_spec(Path(name), ENV_ID) == AgentSpec(path=path)


def test_directory_is_ambiguous_only_if_it_holds_run(world):
    Path("cfc").mkdir()
    assert type(make_agent("cfc", world)) is type(make_agent("builtin:cfc", world))
    Path("cfc/run.json").write_text("{}")
    with pytest.raises(InputError, match="ambiguous"):
        make_agent("cfc", world)
    with pytest.raises(InputError, match=r"no saved agent at cfc/agent\.npz"):
        make_agent("./cfc", world)


def test_builtin_prefix_never_resolves_to_path():
    shutil.copy(AGENT_PATH, "a.npz")
    with pytest.raises(InputError, match=r"unknown agent 'a\.npz'"):
        parse_spec("builtin:a.npz", ENV_ID)


def test_shipped_agents_override_inherited_ones(tmp_path, monkeypatch):
    glow_id = "Being0Glow-v0"
    for stem in (f"{ENV_ID}/best", f"{ENV_ID}/inherited", f"{glow_id}/best", f"{glow_id}/local"):
        path = tmp_path / f"{stem}.npz"
        path.parent.mkdir(exist_ok=True)
        path.touch()
    monkeypatch.setattr(specs, "SHIPPED_DIRECTORY", tmp_path)
    names = ["best", "inherited", "local"]
    assert list_shipped_names(glow_id) == names
    assert list_shipped_names(ENV_ID) == names[:2]
    directory_names = [parse_spec(name, glow_id).path.parent.name for name in names]
    assert directory_names == [glow_id, ENV_ID, glow_id]
    assert list_shipped_names("[Being0World-v2") == []
    assert list_shipped_names("Pendulum-v1") == []


@given(st.lists(st.sampled_from(TOKENS), max_size=5).map("".join))
def test_arbitrary_spec_parses_or_raises_single_line_error(text):
    try:
        result = parse_spec(text, ENV_ID)
    except InputError as error:
        result = str(error)
    if isinstance(result, str):
        assert "\n" not in result
    else:
        assert any(result)
