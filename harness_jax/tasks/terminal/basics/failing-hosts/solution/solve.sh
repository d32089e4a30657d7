#!/bin/bash
set -e
cd /app
awk '$3 >= 500 { print $1 }' requests.log | sort | uniq -c | sort -rn |
  awk 'NR <= 3 { print $2 }' > worst.txt
