#!/bin/bash
reward=1 checks=
check() {  # A name, and the command that must succeed.
  if (eval "$2") > /dev/null 2>&1; then held=1; echo "PASS $1"; else held=0 reward=0; echo "FAIL $1"; fi
  checks+=", \"$1\": $held"
}
check no_tmp_file 'test -d /app/project && test -z "$(find /app/project -name "*.tmp")"'
check no_empty_file 'test -d /app/project && test -z "$(find /app/project -type f -empty)"'
check rest_kept 'diff -r -x "*.tmp" -x lock.txt /app/project /tests/expected/project'
echo "{\"reward\": $reward$checks}" > /logs/verifier/reward.json
