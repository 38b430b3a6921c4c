"""One PPO policy for every creature of Being0Glow-v0: python shared_ppo.py STEPS MODEL.zip

It needs the [torch] extra and `pip install supersuit`. Score the result with
`creaturegym eval Being0Glow-v0 --agent sb3:MODEL.zip+none`.
"""

import sys

import pettingzoo
import supersuit
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

import creaturegym  # noqa: F401  (registers the env)

steps = int(sys.argv[1])
path = sys.argv[2]
world = pettingzoo.make("parallel", "Being0Glow-v0")
# Each creature becomes one env of a batch. One that starves sends zeros until the rest have ended.
creatures = supersuit.pettingzoo_env_to_vec_env_v1(supersuit.black_death_v3(world))
envs = supersuit.concat_vec_envs_v1(creatures, 4, num_cpus=0, base_class="stable_baselines3")
model = PPO("MlpPolicy", VecMonitor(envs), n_steps=256, batch_size=512, device="cpu").learn(steps)
model.save(path)
print("Returns:", *(round(episode["r"]) for episode in model.ep_info_buffer))
