#!/bin/sh
# Installs the benchmarks' peers, each set in a venv of its own: install.sh [FOLDER]
# llama.cpp is compiled for this machine, which takes a C++ compiler and several minutes.
# Only torch comes ready for a GPU: there, add -DGGML_CUDA=on and jax[cuda12] below.
set -eu
folder=${1:-.peers}

python3 -m venv "$folder/torch"
CMAKE_ARGS=-DLLAVA_BUILD=OFF "$folder/torch/bin/pip" install torch==2.13.0 transformers==5.27.1 \
    peft==0.22.0 trl==1.20.0 gguf==0.19.0 llama-cpp-python==0.3.38

python3 -m venv "$folder/tunix"
"$folder/tunix/bin/pip" install google-tunix==0.1.7 jax==0.10.2
