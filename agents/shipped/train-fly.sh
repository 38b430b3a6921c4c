#!/usr/bin/env bash
# Trains the fly's shipped agents in the directory $1, and copies them here. A rerun resumes.
source "$(dirname "$0")/recipes.sh" "$1"

train_and_ship FlyWalk-v0 best --agent nca --seed 1 --set rounds=5
train_and_ship FlyWalk-v0 nca-cma-es --agent nca --trainer cma-es
for env in FlyShove-v0 FlyChemotaxis-v0 FlyEscape-v0; do
  train_and_ship $env best --agent nca
done

# These were trained with Stable-Baselines3 as ppo's learner. The current one draws other noise, so
# the commands use the same settings but do not reproduce the files.
train_and_ship FlyJoystick-v0 best --agent mlp
# Three stages: the depth curriculum, full depth with a longer horizon, and gapped terrain.
terrain=FlyTerrain-v0
later=(--set curriculum=false --set gamma=0.99 --set envs=256)
creaturegym train $terrain --agent FlyJoystick-v0/best --out $terrain/first --resume
creaturegym train $terrain --agent $terrain/first "${later[@]}" --set steps=5242880 \
  --out $terrain/second --resume
train_and_ship $terrain best --agent $terrain/second "${later[@]}" --set steps=1572864 --env-set terrain=gapped
