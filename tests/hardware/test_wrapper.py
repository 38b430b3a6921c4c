"""`HardwareInTheLoop`, and the sensors and motors of the virtual board."""

import json
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from command_line import run_command
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO

from creaturegym import evaluate, make_agent
from creaturegym.core.errors import InputError
from creaturegym.hardware import Board, BoardError, HardwareInTheLoop
from creaturegym.hardware.virtual.body import render_camera_frame

ENV_ID = "Being0World-v2"


def get_final_charge(scores):
    return scores["metrics"]["final_charge"]


@pytest.mark.slow
def test_body_and_agent_modes_match_simulated_score(serve_in_subprocess):
    _, port = serve_in_subprocess()
    simulated = evaluate(ENV_ID, "kalman", 10)["metrics"]["final_charge"]
    for arguments in (f"kalman --port {port}", f"board:{port}"):
        scores = json.loads(run_command(f"eval {ENV_ID} --json --agent {arguments}").output)
        assert get_final_charge(scores) == pytest.approx(simulated, abs=0.02)
    results = json.loads(run_command(f"board check --port {port} --json").output)
    assert results["ticks"] == 3750
    assert results["ticks_that_differ"] == 0


@pytest.mark.slow
def test_sb3_model_on_board_body_matches_simulated_score(world, virtual_board):
    model = PPO("MlpPolicy", world, device="cpu")
    weights = make_agent("mlp-ppo", world).arrays()
    mean, scale = weights.pop("normaliser")
    weights["weight0"] = weights["weight0"] * scale[:, None] * (scale < 1e3)[:, None]
    weights["bias0"] = weights["bias0"] - mean @ weights["weight0"]
    actor = [
        *model.policy.mlp_extractor.policy_net.parameters(),
        *model.policy.action_net.parameters(),
    ]
    for parameter, array in zip(actor, weights.values(), strict=True):
        parameter.data = torch.tensor(array.T)
    simulated = get_final_charge(evaluate(world, model, 3))
    assert simulated > 0.3  # it has learned to survive
    assert get_final_charge(
        evaluate(HardwareInTheLoop(world, virtual_board), model, 3)
    ) == pytest.approx(simulated, abs=0.02)


def test_standalone_episode_learns_and_stores_policy(virtual_board):
    virtual_board.start_standalone(noise_seed=0)
    while virtual_board.body.info["charge"] < 0.75:
        assert virtual_board.poll()
        assert virtual_board.body.info["charge"] > 0.25
    virtual_board.reboot()
    assert Board(virtual_board).get_status().generation == 1


def test_quantized_readings_match_simulated_observation(virtual_board):
    options = {"camera": True, "drift": True, "meter_noise": 0.01}
    simulated_env = gym.make("Being0World-v1", **options)
    board_env = HardwareInTheLoop(gym.make("Being0World-v1", **options), virtual_board)
    expected, _ = simulated_env.reset(seed=3)
    observation, info = board_env.reset(seed=3)
    detection_count = 0
    for step in range(400):
        np.testing.assert_allclose(observation[:6], expected[:6], atol=1.5e-3)
        assert observation in board_env.observation_space
        assert info == {"charge": observation[4]}
        if step % 5 == 0:  # the camera runs at 2 fps
            np.testing.assert_allclose(observation[6:8], expected[6:8], atol=0.01)
            last_bearing = observation[6:8]
            if last_bearing.any():
                detection_count += 1
        np.testing.assert_array_equal(observation[6:8], last_bearing)
        observation, reward, *_, info = board_env.step([0.7, math.sin(step / 9)])
        expected, *_ = simulated_env.step(observation[10:])
        assert reward == 2 * observation[5]
    assert 5 < detection_count < 40


def test_find_lamp_returns_centroid_above_threshold(virtual_board):
    def find_bearing(frame):
        bearing = virtual_board.core.b0_find_lamp(bytes(frame), 160, 120)
        return bearing.sin, bearing.cos

    assert (
        find_bearing(np.full((120, 160), 200, np.uint8))
        == find_bearing(render_camera_frame(0.6))
        == (0, 0)
    )
    frame = np.zeros((120, 160), np.uint8)
    frame[0, 0] = 201
    assert math.degrees(math.atan2(*find_bearing(frame))) == pytest.approx(30, abs=0.2)
    frame[119, 159] = 255
    assert find_bearing(frame) == pytest.approx((0, 1), abs=1e-6)


def test_motor_duties_use_slow_decay_and_soft_start(world, virtual_board):
    def compute_bridge_inputs(duty):
        """Return the DRV8833's inputs: one high drives, both high brake, and both low coast."""
        if duty == 0:
            return [0, 0]
        return [1023, 1023 - duty] if duty > 0 else [1023 + duty, 1023]

    env = HardwareInTheLoop(world, virtual_board)
    env.reset(seed=0)
    for action, (left, right) in (
        ((1, 1), (0, 384)),
        ((1, 1), (0, 768)),
        ((1, 1), (0, 1023)),
        ((0, -1), (-384, -384)),
        ((0, -1), (-512, -512)),
        ((-0.5, 0), (256, -256)),
        ((0, 0), (0, 0)),
    ):
        observation, *_ = env.step(action)
        assert virtual_board.body.duties == compute_bridge_inputs(left) + compute_bridge_inputs(
            right
        )
        assert observation[10:] == pytest.approx(
            [(right - left) / 1023, (right + left) / 1023], abs=1e-3
        )


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_wrapper_follows_gymnasium_api(virtual_board):
    env = HardwareInTheLoop(gym.make("Being0World-v1"), virtual_board)
    check_env(env, skip_render_check=True, skip_close_check=True)
    with pytest.raises(ValueError, match=r"action\[1\] is nan"):
        env.step([0, np.nan])
    for seed, expected_flags in ((0, (True, False)), (1, (False, True))):
        agent = make_agent("braitenberg" if seed else "still", env)
        observation, _ = env.reset(seed=seed)
        end_flags = (False, False)
        while not any(end_flags):
            observation, _, *end_flags, _ = env.step(agent.act(observation))
        assert tuple(end_flags) == expected_flags
        assert any(virtual_board.body.duties) is False
        with pytest.raises(gym.error.ResetNeeded):
            env.step([0, 1])


def test_wrapper_rejects_unsupported_uses(world, virtual_board, monkeypatch):
    for invalid_env in (gym.make("WormCrossing-v0"), gym.wrappers.ClipReward(world, -1, 1)):
        with pytest.raises(InputError, match="directly from gym"):
            HardwareInTheLoop(invalid_env, virtual_board)
    env = HardwareInTheLoop(world, virtual_board)
    with pytest.raises(InputError, match="no oracle"):
        make_agent("oracle", env)
    with pytest.raises(InputError, match="cannot be copied to a worker"):
        evaluate(env, "still", workers=2)
    monkeypatch.setattr("creaturegym.hardware.virtual.body._ALL_SENSORS", 5)
    with pytest.raises(BoardError, match="cannot read its battery"):
        env.reset(seed=0)
