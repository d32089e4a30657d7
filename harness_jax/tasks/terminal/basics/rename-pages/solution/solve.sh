#!/bin/bash
set -e
cd /app
find site -name '*.htm' -exec sh -c 'mv "$1" "${1}l"' _ {} \;
