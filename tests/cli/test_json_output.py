"""Under `--json`, stdout holds only the JSON."""

import json

from support import run_cli

NOISY_AGENT = """
import atexit, ctypes, os, sys

class Noisy:
    def __init__(self, observation_space, action_space):
        self.action = action_space.low * 0
        atexit.register(print, "from atexit")
    def reset(self, seed=None):
        print("from print")
        print("from __stdout__", file=sys.__stdout__)
        os.write(1, b"from the descriptor\\n")
        os.system("echo from a child")
        ctypes.CDLL(None).puts(b"from C")
    def act(self, observation):
        return self.action
"""


def test_json_redirects_agent_and_worker_output(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY_AGENT)
    options = "--agent noisy:Noisy --episodes 2 --workers 2 --env-set max_episode_steps=2 --json"
    result = run_cli("eval", "Being0World-v2", *options.split(), cwd=tmp_path)
    assert json.loads(result.stdout)["seeds"] == [0, 1]
    for source in ("atexit", "print", "__stdout__", "the descriptor", "a child", "C"):
        assert f"from {source}" in result.stderr


def test_shimmy_import_notice_is_not_printed():
    options = "--episodes 1 --env-set physics=dm_control --env-set max_episode_steps=2 --json"
    result = run_cli("eval", "WormCrossing-v0", "--agent", "still", *options.split())
    assert json.loads(result.stdout)["seeds"] == [0]
    assert "locomotion" not in result.stderr
