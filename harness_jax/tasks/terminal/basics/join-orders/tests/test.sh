#!/bin/bash
reward=1 checks=
check() {  # A name, and the command that must succeed.
  if (eval "$2") > /dev/null 2>&1; then held=1; echo "PASS $1"; else held=0 reward=0; echo "FAIL $1"; fi
  checks+=", \"$1\": $held"
}
check written 'test -f /app/bills.csv'
check right 'test -f /app/bills.csv && diff -ZB /app/bills.csv /tests/expected/bills.csv'
echo "{\"reward\": $reward$checks}" > /logs/verifier/reward.json
