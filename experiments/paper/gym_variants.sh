#!/usr/bin/env bash
# The variants of RL, each from SFT: directives, Eq. 10, the harder pool and later-round states.
# The harder pool trains on ab, leg_counting, modulo_grid and sokoban, so those are not unseen for it.
source "$(dirname "$0")/common.sh"

proposers="SFT=$RUNS/gym_sft"
variant() {  # LABEL CONFIG [FLAGS]
  gym_rl "$2" "gym_variant_$1" "${@:3}"
  proposers+=",$1=$RUNS/gym_variant_$1"
}

gym_sft
variant plain gym_directive
variant specific gym_directive --config.revision.directive=specific
variant guarded gym_directive --config.revision.directive=guarded
variant functional gym_composition --config.reward=gym_functional
variant composition gym_composition
variant hard gym_hard
variant later gym_later_states
gym evaluate --config=gym_evaluate --proposers="$proposers" --workdir="$RUNS/gym_variants"
