#!/bin/bash
reward=1 checks=
check() {  # A name, and the command that must succeed.
  if (eval "$2") > /dev/null 2>&1; then held=1; echo "PASS $1"; else held=0 reward=0; echo "FAIL $1"; fi
  checks+=", \"$1\": $held"
}
check written 'test -f /app/phrase.txt'
check right 'test -f /app/phrase.txt && diff -ZB /app/phrase.txt /tests/expected/phrase.txt'
echo "{\"reward\": $reward$checks}" > /logs/verifier/reward.json
