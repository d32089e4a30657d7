#!/usr/bin/env bash
# The curves over five rounds, with multistep RL, on format-varied and on canonical questions.
source "$(dirname "$0")/common.sh"

gym_sft
gym_rl gym_single_step gym_single_step
gym train --config=gym_multistep --proposer="$RUNS/gym_single_step#$RL_STEP" \
  --workdir="$RUNS/gym_multistep"
for wording in "" _canonical; do
  gym evaluate --config="gym_evaluate$wording" --config.evaluate.protocol=sequential \
    --proposers="$gym_proposers,Multistep=$RUNS/gym_multistep" --workdir="$RUNS/gym_rounds$wording"
done
