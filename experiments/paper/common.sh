# What the scripts share. Each resumes when run again, and skips what is finished.
# Its arguments go to every command, as in: gym_table9.sh --config.devices.model=4
set -euo pipefail
overrides=("$@")

step() { harness-jax "$@" "${overrides[@]}"; }

: "${GYM_MODEL:=Qwen/Qwen3.5-4B}"
: "${GYM_SOLVER:=$GYM_MODEL}"
: "${TEACHER:=Qwen/Qwen3.6-35B-A3B@http://localhost:8000/v1}"
: "${JUDGE:=$TEACHER}"
: "${RL_STEP:=10}"
: "${RUNS:=runs}"

gym() { step "$@" --solver="$GYM_SOLVER"; }

gym_sft() {
  gym collect --config=gym_sft --teacher="$TEACHER" --judge="$JUDGE" --workdir="$RUNS/gym_corpus"
  gym train --config=gym_sft --proposer="$GYM_MODEL" --config.examples="$RUNS/gym_corpus" \
    --workdir="$RUNS/gym_sft"
}

# gym_rl CONFIG NAME [FLAGS]: RL from the SFT adapter.
gym_rl() { gym train --config="$1" --proposer="$RUNS/gym_sft" --workdir="$RUNS/$2" "${@:3}"; }

gym_proposers="Base=$GYM_MODEL,SFT=$RUNS/gym_sft,RL=$RUNS/gym_single_step#$RL_STEP"
