#!/usr/bin/env bash
# The paper's Table 9: Base, SFT, RL and the teacher on unseen families, 8 proposals each.
source "$(dirname "$0")/common.sh"

gym_sft
gym_rl gym_single_step gym_single_step
gym evaluate --config=gym_evaluate --config.evaluate.protocol=independent --config.teacher="$TEACHER" \
  --proposers="$gym_proposers,Teacher=$TEACHER" --workdir="$RUNS/gym_table9"
