"""How commands handle an agent: its training settings, its `close` method and its errors."""

import json

import pytest
from command_line import run_command

ENV_ID = "Being0World-v2"
SHORT_EPISODES = "--env-set max_episode_steps=20"
AGENT_SOURCE = """
from pathlib import Path

class ClosableAgent:
    def __init__(self, observation_space, action_space, error=None):
        self.error = error
    def reset(self, seed=None):
        pass
    def act(self, observation):
        if self.error:
            raise {"eof": EOFError, "pipe": BrokenPipeError}[self.error]("my own stream ended")
        return [0, 0]
    def close(self):
        Path("closed").touch()
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "closable_agent.py").write_text(AGENT_SOURCE)


def test_output_notes_changed_env_settings():
    settings = f"--set lives=1 --env-set camera=true {SHORT_EPISODES}"
    run_command(f"train {ENV_ID} --agent kalman {settings} --out run")
    for prefix in (f"eval {ENV_ID} --episodes 1", f"render {ENV_ID} --out clip.gif --overwrite"):
        output = run_command(f"{prefix} --agent run {SHORT_EPISODES}").output
        assert f"{ENV_ID}, with max_episode_steps=20\n" in output
        assert "trained in another world, with camera=True\n" in output
        assert (
            "another"
            not in run_command(
                f"{prefix} --agent run {SHORT_EPISODES} --env-set camera=true"
            ).output
        )
    scores = json.loads(
        run_command(f"eval {ENV_ID} --episodes 1 --agent run {SHORT_EPISODES} --json").output
    )
    assert scores["trained_with"] == {"camera": True}


@pytest.mark.parametrize("prefix", ["eval", "render --out clip.gif", "train --out run"])
def test_command_closes_agent(tmp_path, prefix):
    run_command(
        f"{prefix} {ENV_ID} --agent closable_agent:ClosableAgent {SHORT_EPISODES}",
        fails=prefix.startswith("train"),
    )
    assert (tmp_path / "closed").exists()


@pytest.mark.parametrize("error", ["eof", "pipe"])
def test_eval_reports_stream_error_from_agent(error):
    result = run_command(
        f"eval {ENV_ID} --agent closable_agent:ClosableAgent --agent-set error={error}", fails=True
    )
    assert "my own stream ended" in result.message
