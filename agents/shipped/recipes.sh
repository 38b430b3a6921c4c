# Functions shared by the training scripts. Each acts on the task named by $env.
set -euo pipefail
shipped=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
mkdir -p "$1"
cd "$1"

# train RUN OPTION...
train() {
  creaturegym train "$env" "${@:2}" --out "$env/$1" --resume
}

# evolve RUN AGENT POPULATION EPISODES GENERATIONS SIGMA OPTION...
evolve() {
  train "$1" --agent "$2" --trainer cma-es --set "population=$3" --set "episodes=$4" \
    --set "generations=$5" --set "sigma=$6" "${@:7}"
}

# imitate RUN AGENT TEACHER OPTION...
imitate() {
  train "$1" --agent "$2" --trainer imitate --set "teacher=$3" "${@:4}"
}

# ship RUN NAME
ship() {
  mkdir -p "$shipped/$env"
  cp "$env/$1/agent.npz" "$shipped/$env/$2.npz"
}

# train_and_ship ENV NAME OPTION...
train_and_ship() {
  local env=$1
  train "${@:2}"
  ship "$2" "$2"
}

# copy NAME OTHER_NAME
copy() {
  cp "$shipped/$env/$1.npz" "$shipped/$env/$2.npz"
}
