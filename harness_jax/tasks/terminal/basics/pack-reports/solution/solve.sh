#!/bin/bash
set -e
cd /app
cd reports
grep -lx 'status: final' ./*.txt | cut -c3- | tar -czf ../final.tar.gz -T -
