#!/bin/bash
reward=1 checks=
check() {  # A name, and the command that must succeed.
  if (eval "$2") > /dev/null 2>&1; then held=1; echo "PASS $1"; else held=0 reward=0; echo "FAIL $1"; fi
  checks+=", \"$1\": $held"
}
check no_old_name 'test -d /app/site && test -z "$(find /app/site -name "*.htm")"'
check new_names 'cd /app/site && ls index.html trips/cliffs.html trips/dunes.html'
check right 'diff -r /app/site /tests/expected/site'
echo "{\"reward\": $reward$checks}" > /logs/verifier/reward.json
