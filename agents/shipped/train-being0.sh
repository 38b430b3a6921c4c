#!/usr/bin/env bash
# Trains being.0's shipped agents in the directory $1, and copies them here. A rerun resumes.
source "$(dirname "$0")/recipes.sh" "$1"
# Each shipped mlp-ppo is its run's last policy. Add --set validation_episodes=0 to reproduce it.

evolve="--set population=16 --set episodes=8"
train_and_ship Being0Forage-v0 best --agent homing $evolve --set generations=60
for env in Being0World-v2 Being0World-v1; do
  train_and_ship $env best --agent Being0Forage-v0/best $evolve --set sigma=0.1 --set generations=30
  train_and_ship $env kalman-lifetime --agent kalman --set lives=1000
  train_and_ship $env mlp-ppo --agent mlp
done
