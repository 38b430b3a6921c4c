#!/usr/bin/env bash
# Trains the five baselines of every task in the directory $1. A rerun resumes.
# Run the other scripts here first, in the same directory: some baselines imitate their agents.
source "$(dirname "$0")/recipes.sh" "$1"

env=Being0World-v1
evolve constant-1 constant 16 8 20 0.3
ship constant-1 constant-best
imitate open-loop-3 open-loop ./$env/constant-1 --set rounds=1 --set episodes=1 \
  --set learning_rate=0.02
ship open-loop-3 open-loop-best
evolve linear-1 linear 32 2 80 0.3
ship linear-1 linear-best
evolve mlp-1 mlp 32 2 80 0.3 --agent-set layers=1 --agent-set units=8
ship mlp-1 mlp-best
evolve cfc-1 cfc 32 2 100 0.3 --agent-set units=4
ship cfc-1 cfc-best
evolve cfc-cma-es cfc 32 2 50 0.3
ship cfc-cma-es cfc-cma-es

env=Being0World-v2
evolve constant-1 constant 16 8 20 0.3
ship constant-1 constant-best
evolve open-loop-1 open-loop 16 8 30 0.3 --agent-set period=500
ship open-loop-1 open-loop-best
evolve linear-1 linear 32 4 250 0.3
ship linear-1 linear-best
evolve mlp-1 mlp 32 2 120 0.3 --agent-set layers=1 --agent-set units=8
ship mlp-1 mlp-best
evolve cfc-1 cfc 32 2 150 0.3 --agent-set units=4
ship cfc-1 cfc-best
evolve cfc-cma-es cfc 32 2 50 0.3
ship cfc-cma-es cfc-cma-es

env=Being0Glow-v0
evolve constant-1 constant 8 8 10 0.3 --env-set lamp=false --set measure=separation
ship constant-1 constant-best
evolve open-loop-1 open-loop 8 8 15 0.3 --agent-set period=500 --env-set lamp=false \
  --set measure=separation
ship open-loop-1 open-loop-best
evolve linear-1 linear 16 4 30 0.3 --env-set lamp=false --set measure=separation
ship linear-1 linear-best
evolve mlp-1 mlp 16 4 80 0.3 --agent-set layers=1 --agent-set units=8 --env-set lamp=false \
  --set measure=separation --env-set rewire=true
ship mlp-1 mlp-best
evolve cfc-2 cfc 16 8 120 0.3 --agent-set normalise=true --agent-set units=4 --env-set lamp=false \
  --set measure=separation --env-set rewire=true
ship cfc-2 cfc-best

env=Being0Forage-v0
evolve constant-1 constant 8 16 15 0.3 --set measure=final_charge
ship constant-1 constant-best
evolve open-loop-1 open-loop 16 8 20 0.3 --agent-set period=500 --set measure=final_charge
ship open-loop-1 open-loop-best
evolve linear-1 linear 16 8 60 0.3 --set measure=final_charge
ship linear-1 linear-best
evolve mlp-1 mlp 16 8 100 0.3 --agent-set layers=1 --agent-set units=8 --set measure=final_charge
evolve mlp-2 ./$env/mlp-1 32 8 100 0.2 --set measure=final_charge
ship mlp-2 mlp-best
evolve cfc-1 cfc 16 8 100 0.3 --agent-set units=6 --set measure=final_charge
evolve cfc-2 ./$env/cfc-1 32 8 200 0.2 --set measure=final_charge
ship cfc-2 cfc-best

env=WormMixedSubstrate-v0
evolve constant-1 constant 32 2 30 0.3
ship constant-1 constant-best
evolve open-loop-1 open-loop 32 4 100 0.3 --agent-set period=15
ship open-loop-1 open-loop-best
imitate linear-2 linear ./$env/open-loop-1 --set rounds=2 --set episodes=4 \
  --set learning_rate=0.01
evolve linear-3 ./$env/linear-2 32 4 120 0.02
ship linear-3 linear-best
imitate mlp-1 mlp ./$env/open-loop-1 --agent-set layers=1 --agent-set units=16 --set rounds=2 \
  --set episodes=4 --set learning_rate=0.01
evolve mlp-2 ./$env/mlp-1 32 4 100 0.02
ship mlp-2 mlp-best
imitate cfc-1 cfc ./$env/open-loop-1 --agent-set normalise=true --set rounds=2 --set episodes=4 \
  --set learning_rate=0.01 --set updates=500
evolve cfc-2 ./$env/cfc-1 32 4 100 0.02
ship cfc-2 cfc-best

env=WormCrossing-v0
evolve constant-1 constant 32 2 30 0.3
ship constant-1 constant-best
evolve open-loop-1 open-loop 64 2 100 0.3 --agent-set period=24
ship open-loop-1 open-loop-best
evolve linear-1 linear 64 1 500 0.1
ship linear-1 linear-best
imitate mlp-1 mlp ./$env/linear-1 --agent-set layers=1 --agent-set units=16 --set rounds=2 \
  --set episodes=4 --set learning_rate=0.01
evolve mlp-2 ./$env/mlp-1 64 1 300 0.03
ship mlp-2 mlp-best
imitate cfc-1 cfc ./$env/linear-1 --agent-set normalise=true --set rounds=2 --set episodes=4 \
  --set learning_rate=0.01 --set updates=500
evolve cfc-2 ./$env/cfc-1 64 1 250 0.03
ship cfc-2 cfc-best
copy mlp-best best

env=WormChemotaxis-v0
evolve constant-1 constant 16 8 15 0.3
ship constant-1 constant-best
evolve open-loop-1 open-loop 16 8 30 0.3
ship open-loop-1 open-loop-best
evolve linear-1 linear 32 8 60 0.1
evolve linear-2 ./$env/linear-1 32 8 150 0.08
ship linear-2 linear-best
imitate mlp-2 mlp ./$env/linear-1 --agent-set layers=1 --agent-set units=16 --set rounds=2 \
  --set episodes=4 --set learning_rate=0.01
evolve mlp-3 ./$env/mlp-2 32 8 120 0.08
ship mlp-3 mlp-best
imitate cfc-1 cfc ./$env/nmap-1 --agent-set normalise=true --agent-set units=12 \
  --agent-set backbone_units=16 --set updates=2000 --set learning_rate=0.01
evolve cfc-2 ./$env/cfc-1 32 4 100 0.1
ship cfc-2 cfc-best

# train_open_loop_fly_baselines OPTION..., where the options are for open-loop
train_open_loop_fly_baselines() {
  evolve constant-1 constant 8 1 5 0.1 --env-set max_episode_steps=30
  ship constant-1 constant-best
  imitate open-loop-1 open-loop best --agent-set period=4 --agent-set harmonics=2 --set skip=6 \
    --env-set max_episode_steps=100 --set rounds=1 --set episodes=1 --set noise=0 \
    --set learning_rate=0.02 --set updates=400 "$@"
  ship open-loop-1 open-loop-best
}

env=FlyWalk-v0
train_open_loop_fly_baselines --set validation_episodes=2
imitate linear-1 linear best --env-set max_episode_steps=100 --set skip=6 \
  --set validation_episodes=2 --set episodes=5 --set learning_rate=0.001
ship linear-1 linear-best
imitate mlp-2 mlp ./$env/linear-1 --env-set max_episode_steps=100 --set episodes=4 \
  --set validation_episodes=2
ship mlp-2 mlp-best
imitate cfc-1 cfc best --agent-set normalise=true --agent-set units=32 \
  --agent-set backbone_units=64 --set skip=6 --env-set max_episode_steps=100 --set episodes=5 \
  --set validation_episodes=2 --set updates=400
ship cfc-1 cfc-best

env=FlyShove-v0
train_open_loop_fly_baselines --set validation_episodes=1
imitate linear-1 linear best --set skip=6 --env-set max_episode_steps=550 --set rounds=2 \
  --set episodes=5 --set validation_episodes=2 --set learning_rate=0.001 --set updates=2000
ship linear-1 linear-best
imitate mlp-1 mlp best --set skip=6 --env-set max_episode_steps=550 --set rounds=2 \
  --set episodes=5 --set validation_episodes=2 --set updates=2000
ship mlp-1 mlp-best
imitate cfc-1 cfc best --agent-set normalise=true --agent-set units=32 \
  --agent-set backbone_units=64 --set skip=6 --env-set max_episode_steps=550 --set rounds=2 \
  --set episodes=4 --set validation_episodes=1 --set updates=600
ship cfc-1 cfc-best

env=FlyChemotaxis-v0
train_open_loop_fly_baselines --set validation_episodes=1 --env-set blind=true
imitate linear-1 linear best --set skip=6 --env-set max_episode_steps=150 --set episodes=20 \
  --set validation_episodes=6 --set learning_rate=0.001 --set updates=2000
ship linear-1 linear-best
imitate mlp-1 mlp best --set skip=6 --env-set max_episode_steps=150 --set episodes=20 \
  --set validation_episodes=6 --set updates=2000
ship mlp-1 mlp-best
imitate cfc-1 cfc best --agent-set normalise=true --agent-set units=32 \
  --agent-set backbone_units=64 --set skip=6 --env-set max_episode_steps=150 --set rounds=2 \
  --set episodes=20 --set validation_episodes=4 --set updates=500
ship cfc-1 cfc-best

env=FlyEscape-v0
train_open_loop_fly_baselines --set validation_episodes=1 --env-set blind=true
imitate linear-1 linear best --set skip=6 --set episodes=12 --set validation_episodes=6 \
  --set learning_rate=0.001 --set updates=2000
ship linear-1 linear-best
imitate mlp-1 mlp best --set skip=6 --set rounds=2 --set episodes=12 --set validation_episodes=3 \
  --set updates=2000
ship mlp-1 mlp-best
imitate cfc-1 cfc best --agent-set normalise=true --agent-set units=32 \
  --agent-set backbone_units=64 --set skip=6 --set rounds=2 --set episodes=12 \
  --set validation_episodes=3 --set updates=500
ship cfc-1 cfc-best

env=FlyJoystick-v0
evolve constant-1 constant 8 2 8 0.1 --env-set max_episode_steps=60
ship constant-1 constant-best
imitate open-loop-1 open-loop best --agent-set period=20.8333 --env-set max_episode_steps=250 \
  --set rounds=1 --set learning_rate=0.02
ship open-loop-1 open-loop-best
imitate linear-1 linear best --env-set max_episode_steps=250 --set updates=2000
ship linear-1 linear-best
copy best mlp-best
imitate cfc-1 cfc best --agent-set normalise=true --agent-set units=48 \
  --agent-set backbone_units=64 --env-set max_episode_steps=250 --set updates=600
ship cfc-1 cfc-best

env=FlyTerrain-v0
evolve constant-1 constant 8 2 8 0.1 --env-set max_episode_steps=60 --set measure=distance_mm
ship constant-1 constant-best
imitate open-loop-2 open-loop best --agent-set period=20.8333 --env-set max_episode_steps=250 \
  --set rounds=1 --set learning_rate=0.02
ship open-loop-2 open-loop-best
imitate linear-2 linear best --env-set max_episode_steps=250 --set updates=2000
ship linear-2 linear-best
copy best mlp-best
imitate cfc-2 cfc best --agent-set normalise=true --agent-set units=48 \
  --agent-set backbone_units=64 --env-set max_episode_steps=250 --set updates=600
ship cfc-2 cfc-best
