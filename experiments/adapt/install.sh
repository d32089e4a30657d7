#!/bin/sh
# Installs the peers beside this checkout, in a venv of their own: install.sh [FOLDER]
set -eu
venv=${1:-.peers}/adapt

python3 -m venv "$venv"
"$venv/bin/pip" install torch==2.13.0
"$venv/bin/pip" install dspy==3.5.1 gepa==0.1.4 sentence-transformers==6.3.0 transformers==5.27.1 \
    --editable "$(dirname "$0")/../.."
"$venv/bin/python" -c 'import sentence_transformers as st
st.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")'
