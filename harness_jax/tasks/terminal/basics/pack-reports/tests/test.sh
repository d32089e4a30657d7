#!/bin/bash
reward=1 checks=
check() {  # A name, and the command that must succeed.
  if (eval "$2") > /dev/null 2>&1; then held=1; echo "PASS $1"; else held=0 reward=0; echo "FAIL $1"; fi
  checks+=", \"$1\": $held"
}
check written 'test -f /app/final.tar.gz'
check archive 'test -f /app/final.tar.gz && gzip -t /app/final.tar.gz && tar -tzf /app/final.tar.gz'
check right 'test -f /app/final.tar.gz &&
  diff <(tar -tzf /app/final.tar.gz | sed "s|^\./||; /^$/d" | sort) <(ls /tests/expected) &&
  for name in east.txt south.txt; do
    tar -xzOf /app/final.tar.gz --wildcards "*$name" | cmp - "/tests/expected/$name" || exit 1
  done'
echo "{\"reward\": $reward$checks}" > /logs/verifier/reward.json
