"""`ppo` loads plugins on first use, survives a broken one, and needs no torch for `mlp`."""

from textwrap import dedent

import pytest
from support import run_python

from creaturegym.trainers import ppo
from creaturegym.trainers.ppo import autograd, interface

TRAINING_CODE = """
from concurrent.futures import ThreadPoolExecutor
import creaturegym

def run_training(env_id, agent, directory, **settings):
    settings |= dict(steps=32, envs=2, rollout_steps=8, minibatches=1, validation_episodes=1)
    with ThreadPoolExecutor(1) as executor:
        return creaturegym.train(
            env_id, agent, directory, settings=settings, workers=executor,
            env_settings={"max_episode_steps": 8},
        )
"""

PLUGIN_MODULE = """
from dataclasses import dataclass
from creaturegym.trainers.ppo import PpoPlugin

@dataclass(frozen=True)
class Settings:
    extra_setting: int = 1

@dataclass
class MutableSettings:
    mutable_setting: int = 1

VALID = PpoPlugin(settings_type=Settings)
MUTABLE = PpoPlugin(settings_type=MutableSettings)
"""

ENTRY_POINTS = """
[creaturegym.ppo]
valid = third_party:VALID
mutable = third_party:MUTABLE
wrong_type = third_party:Settings
raising = raising_module:PLUGIN
"""


def test_package_exports_plugin_interface():
    assert ppo.Adapter is interface.Adapter
    assert ppo.PpoPlugin is interface.PpoPlugin
    assert ppo.Autograd is autograd.Autograd
    with pytest.raises(AttributeError, match="no attribute 'Unknown'"):
        _ = ppo.Unknown


def test_broken_plugins_are_skipped_on_first_use(tmp_path):
    (tmp_path / "third_party.py").write_text(PLUGIN_MODULE)
    (tmp_path / "raising_module.py").write_text("1 / 0")
    metadata_directory = tmp_path / "third_party-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: third-party\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)
    code = """
        import pickle, sys
        from creaturegym.trainers.ppo import Adapter, PpoPlugin, trainer
        assert not {"torch", "third_party", "creaturegym.trainers.worm.plugin"} & set(sys.modules)

        trained = run_training("WormCrossing-v0", "mlp", "run", extra_setting=2)
        assert trained.summary["steps"] == 32
        settings = trainer.Ppo(extra_setting=2, action_noise=0.1)
        assert pickle.loads(pickle.dumps(settings)) == settings
        assert "torch" not in sys.modules
    """
    stderr = run_python(TRAINING_CODE + dedent(code), cwd=tmp_path).stderr
    assert stderr.count("ppo plugin 'raising' cannot be loaded: ZeroDivisionError") == 1
    assert "ppo plugin 'wrong_type' must be a PpoPlugin, got type" in stderr
    assert "settings_type of ppo plugin 'mutable' must be a frozen dataclass" in stderr
    assert "'valid'" not in stderr
    assert list((tmp_path / "run" / "tensorboard").iterdir())


def test_mlp_trains_without_torch_and_tensorboard(tmp_path):
    code = """
        import sys
        from importlib.machinery import PathFinder
        from creaturegym.core.errors import MissingExtraError

        class FinderWithoutTorchExtra(PathFinder):
            @classmethod
            def find_spec(cls, name, path=None, target=None):
                if name in ("torch", "tensorboard", "stable_baselines3"):
                    return None
                return super().find_spec(name, path, target)

        assert "torch" not in sys.modules
        sys.meta_path[sys.meta_path.index(PathFinder)] = FinderWithoutTorchExtra
        for env_id in ("WormCrossing-v0", "FlyTerrain-v0"):
            run_training(env_id, "mlp", env_id)
        try:
            run_training("WormCrossing-v0", "nmap", "nmap")
        except MissingExtraError as error:
            print(error)
    """
    stdout = run_python(TRAINING_CODE + dedent(code), cwd=tmp_path).stdout
    for env_id, curriculum_setting in (("WormCrossing-v0", "islands"), ("FlyTerrain-v0", "depth")):
        assert (tmp_path / env_id / "agent.npz").exists()
        assert curriculum_setting in (tmp_path / env_id / "metrics.csv").read_text()
        assert not (tmp_path / env_id / "tensorboard").exists()
    assert "torch is missing: install creaturegym with its [torch] extra" in stdout
    assert not (tmp_path / "nmap").exists()
