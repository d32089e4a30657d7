#!/bin/bash
set -e
cd /app
for file in tools/*; do
  if [[ $(head -c2 "$file") == '#!' ]]; then chmod 750 "$file"; else chmod 600 "$file"; fi
done
