#!/usr/bin/env bash
# Trains the worm's circuits and its mlp-ppo in the directory $1. A rerun resumes.
# The shipped files were trained with Stable-Baselines3 as ppo's learner. The current one draws other
# noise, so these commands use the same settings but do not reproduce the files.
source "$(dirname "$0")/recipes.sh" "$1"

for env in WormCrossing-v0 WormMixedSubstrate-v0; do
  for agent in nmap ncap; do
    train_and_ship $env $agent-ppo --agent $agent --set learning_rate=0.004 --set gamma=0.97
  done
  train_and_ship $env mlp-ppo --agent mlp --set symmetric=false --set gae_lambda=0.95
done

env=WormCrossing-v0
evolve nmap-cma-es nmap-ppo 32 4 300 0.08
ship nmap-cma-es nmap-cma-es

env=WormMixedSubstrate-v0
evolve nmap-cma-es nmap-ppo 32 4 300 0.08
ship nmap-cma-es nmap-cma-es
copy nmap-cma-es best

env=WormChemotaxis-v0
evolve nmap-1 ./WormCrossing-v0/nmap-cma-es 32 4 100 0.05
ship nmap-1 nmap-cma-es
copy nmap-cma-es best
