#!/bin/bash
set -e
cd /app
find drafts -type f -exec md5sum {} + | sort | uniq -w32 -D | cut -c35- | sort > twins.txt
