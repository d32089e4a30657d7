#!/bin/bash
set -e
cd /app
find project -type f \( -empty -o -name '*.tmp' \) -delete
