#!/bin/bash
set -e
cd /app
awk -F, 'FNR == 1 { next } NR == FNR { price[$1] = $2; next } { bill[$1] += $3 * price[$2] }
  END { for (name in bill) print name "," bill[name] }' prices.csv orders.csv | sort > bills.csv
