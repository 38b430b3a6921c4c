"""Parity of each agent kind in the C core with the same agent on the host."""

import dataclasses
import re
import struct

import gymnasium as gym
import numpy as np
import pytest
from boards import (
    FULL_SIZE_SETTINGS,
    SMALL_SETTINGS,
    PolledBoard,
    assert_episode_parity,
    assert_replay_matches_online_learning,
    make_fixed_agent,
)

from creaturegym import evaluate, make_agent
from creaturegym.agents.mlp import Mlp
from creaturegym.core.errors import InputError
from creaturegym.hardware import Board, BoardAgent, BoardError
from creaturegym.hardware.kinds import KINDS
from creaturegym.hardware.parity import check_parity
from creaturegym.hardware.project import CORE_DIRECTORY, FIRMWARE_DIRECTORY
from creaturegym.hardware.protocol import Flag
from creaturegym.hardware.records import RING_BYTES, parse_valid_records
from creaturegym.hardware.weights import (
    MAX_POLICY_BYTES,
    PARTITION_BYTES,
    download_agent,
    pack_weights,
)

pytestmark = pytest.mark.usefixtures("kalman_weights")
LEARNERS = ["kalman", "being0", "forager"]


@pytest.mark.parametrize(("spec", "settings"), FULL_SIZE_SETTINGS.items())
def test_episode_and_replay_are_bit_exact(spec, settings):
    env = gym.make("Being0Forage-v0", meter_noise=0.01, camera=True, motor_lag=True)
    host_agent = make_fixed_agent(env, spec, **settings)
    board_agent = BoardAgent(PolledBoard(pack_weights(host_agent)))
    assert_episode_parity(env, host_agent, board_agent, seed=0)
    if spec in LEARNERS:
        assert_replay_matches_online_learning(host_agent, board_agent.board)
        host_agent.restore(host_agent.arrays())
    assert_episode_parity(
        gym.make("Being0World-v2", max_episode_steps=300), host_agent, board_agent, seed=1
    )
    assert board_agent.board.info.allocated_bytes <= 170 * 1024


def generate_setting_overrides():
    for kind, small_settings in SMALL_SETTINGS.items():
        for field in dataclasses.fields(KINDS[kind].agent_type.settings_type):
            value = small_settings.get(field.name, field.default)
            if field.name == "silence":
                yield kind, field.name, "layer0" if kind == "mlp" else "units"
                continue
            override = {bool: not value, int: value + 1, float: value / 2}[type(value)]
            yield kind, field.name, override


@pytest.mark.parametrize(("kind", "setting", "value"), list(generate_setting_overrides()))
def test_agent_setting_is_applied_or_rejected(kind, setting, value):
    env = gym.make("Being0World-v2", max_episode_steps=120)
    host_agent = make_fixed_agent(env, kind, **SMALL_SETTINGS[kind] | {setting: value})
    if setting in ("shuffle_reward", "silence"):
        with pytest.raises(InputError, match=setting):
            pack_weights(host_agent)
        return
    weights = pack_weights(host_agent)
    board_agent = BoardAgent(PolledBoard(weights))
    repacked = pack_weights(download_agent(board_agent.board))
    assert repacked[24:68] == weights[24:68]  # the sizes and the arrays' CRC
    assert_episode_parity(env, host_agent, board_agent, seed=0)
    results = check_parity(board_agent, 100)
    assert results["ticks_that_differ"] == 0
    assert results["learned_the_same"] is True


@pytest.mark.parametrize("spec", ["mlp", "kalman"])
def test_non_learning_agent_runs_standalone_without_replay(world, spec):
    settings = {"learning": False} if spec == "kalman" else {}
    board = Board(PolledBoard(pack_weights(make_agent(spec, world, **settings))))
    board.start_standalone_episode(Flag.LEARNING | Flag.RECORDING, 100, 20)
    assert board.get_status().records_written == 100
    assert board.get_status().generation == 0
    with pytest.raises(BoardError, match="does not learn"):
        board.run_replay()


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["best", "mlp-ppo", "kalman"])
def test_standalone_episode_matches_simulated_score(world, spec):
    agent = make_fixed_agent(world, spec)
    charges = []
    board = Board(PolledBoard(pack_weights(agent)))
    for seed in range(10):
        board.start_standalone_episode(Flag.LEARNING, 3750, 0, noise_seed=seed, seed=seed)
        charges.append(board.get_status().charge)
    simulated = evaluate(world, agent, 10)["metrics"]["final_charge"]
    print(spec, np.mean(charges), simulated)
    assert np.mean(charges) == pytest.approx(simulated, abs=0.02)


def test_being0_replay_changes_only_learned_arrays(world):
    virtual_board = PolledBoard(pack_weights(make_fixed_agent(world, "being0")))
    board = Board(virtual_board)
    before = download_agent(board).arrays()
    board.start_standalone_episode(Flag.RECORDING, 500)
    assert board.run_replay().records_learned == 499
    virtual_board.reboot()
    after = download_agent(Board(virtual_board)).arrays()
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    self_model = {"self_mean", "self_variance"}
    predictor = {"predictor", "effort_weight"}
    assert changed == {"policy", "age", "error_variance"} | self_model | predictor
    assert check_parity(BoardAgent(virtual_board), 100)["ticks_that_differ"] == 0


def make_untrained_board(world, spec, seed):
    agent = make_agent(spec, world)
    agent.reset(seed)
    return PolledBoard(pack_weights(agent))


def run_recorded_episode(virtual_board, flags, replay_interval, seed):
    """Run a standalone episode, and return its charges, of shape (3750,)."""
    Board(virtual_board).start_standalone_episode(
        flags | Flag.RECORDING, 3750, replay_interval, seed, 1000 + seed, {}
    )
    return parse_valid_records(virtual_board.storage[:RING_BYTES].tobytes())["percept"][-3750:, 4]


@pytest.mark.slow
def test_kalman_survives_with_replay_only(world):
    episode_charges = [
        run_recorded_episode(make_untrained_board(world, "kalman", seed), Flag(0), 250, seed)
        for seed in range(30)
    ]
    charge = np.mean(episode_charges, 0)[-1]
    survivors = (np.min(episode_charges, 1) > 0.25).sum()
    print(f"final charge {charge:.2f}, and {survivors} survivors")
    assert charge >= 0.5
    assert survivors >= 27


@pytest.mark.slow
def test_being0_policy_persists_across_reboot(world):
    def measure_charge_after_reboot(flags, replay_interval, seed):
        virtual_board = make_untrained_board(world, "being0", seed)
        run_recorded_episode(virtual_board, flags, replay_interval, seed)
        virtual_board.reboot()
        return run_recorded_episode(virtual_board, Flag(0), 0, seed + 100)[-1]

    online_charge, replay_charge, unstored_charge = (
        np.mean([measure_charge_after_reboot(*config, seed) for seed in range(5)])
        for config in ((Flag.LEARNING, 250), (Flag(0), 250), (Flag.LEARNING, 0))
    )
    print(f"online {online_charge:.2f}, replay {replay_charge:.2f}, unstored {unstored_charge:.2f}")
    assert online_charge > unstored_charge + 0.1


class ScaledMlp(Mlp):
    def act(self, observation):
        return 2 * super().act(observation)


@pytest.mark.parametrize(
    ("env_id", "spec", "settings", "message"),
    [
        ("Being0World-v2", "braitenberg", {}, "runs kalman, being0, .*, got Braitenberg"),
        ("Being0World-v2", ScaledMlp, {}, "got ScaledMlp"),
        ("Being0World-v2", "mlp", {"units": 400}, "665,.* limit is 393,216"),
        ("Being0World-v2", "being0", {"units": 300}, "bytes of policy, .* limit is 8,036"),
        ("WormCrossing-v0", "mlp", {}, "12 observations and 2 actions"),
    ],
)
def test_pack_weights_rejects_unsupported_agent(env_id, spec, settings, message):
    with pytest.raises(InputError, match=message):
        pack_weights(make_agent(spec, gym.make(env_id), **settings))


def test_host_and_firmware_share_kinds_and_limits(world):
    interface = (CORE_DIRECTORY / "include" / "being0.h").read_text()
    assert re.findall(r"\bX\((\w+)\)", interface) == list(KINDS)
    assert f"B0_SLOT_BYTES {MAX_POLICY_BYTES + struct.calcsize('7I')}u" in interface
    assert (FIRMWARE_DIRECTORY / "partitions.csv").read_text().endswith(f"{PARTITION_BYTES:#x}\n")
    virtual_board = PolledBoard(pack_weights(make_agent("being0", world, units=285)))
    board = Board(virtual_board)
    board.start_standalone_episode(Flag.RECORDING, 3, 3)
    virtual_board.reboot()
    assert Board(virtual_board).get_status().generation == 1


def test_board_agent_category_and_fingerprint(world):
    def get_category(spec, **settings):
        return BoardAgent(PolledBoard(pack_weights(make_agent(spec, world, **settings)))).category

    assert get_category("mlp") == "untrained"
    assert get_category("mlp-ppo") == "trained"
    assert get_category("kalman-lifetime") == "trained, and learns within its life"
    assert get_category("kalman") == "learns within its life"
    assert get_category("kalman", learning=False) == "untrained"
    agent = BoardAgent(PolledBoard(pack_weights(make_agent("kalman", world, units=4))))
    initial_fingerprint = agent.fingerprint
    agent.board.start_standalone_episode(Flag.RECORDING, 50, 50)
    assert agent.category == "trained, and learns within its life"
    assert agent.fingerprint != initial_fingerprint
