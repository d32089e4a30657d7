#!/bin/bash
set -e
cd /app
colour=$(grep -o '[a-z]* door' rooms/attic.txt | cut -d' ' -f1)
base64 -d "boxes/$colour.txt" > phrase.txt
