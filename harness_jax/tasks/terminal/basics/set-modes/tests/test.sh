#!/bin/bash
reward=1 checks=
check() {  # A name, and the command that must succeed.
  if (eval "$2") > /dev/null 2>&1; then held=1; echo "PASS $1"; else held=0 reward=0; echo "FAIL $1"; fi
  checks+=", \"$1\": $held"
}
check scripts 'cd /app/tools && test "$(stat -c %a backup greet.txt | xargs)" = "750 750"'
check others 'cd /app/tools && test "$(stat -c %a readme sizes.cfg | xargs)" = "600 600"'
check contents_kept 'diff -r /app/tools /tests/expected/tools'
echo "{\"reward\": $reward$checks}" > /logs/verifier/reward.json
