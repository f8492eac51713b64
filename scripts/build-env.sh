#!/bin/sh
# Builds the conda environment of FILE in PREFIX: build-env.sh FILE PREFIX
set -eu
file=$1
prefix=$2

for candidate in micromamba mamba conda; do
    tool=$(command -v $candidate) && break
done

if [ -z "$tool" ]; then
    bootstrap=$(dirname "$prefix")/.bootstrap
    tool=$bootstrap/env/bin/micromamba
    if [ ! -x "$tool" ]; then
        echo "No micromamba, mamba or conda found: getting micromamba through pip."
        python3 -m pip install --quiet --upgrade --target "$bootstrap/python" 'py-rattler>=0.20,<1'
        PYTHONPATH=$bootstrap/python python3 "$(dirname "$0")/get_micromamba.py" "$bootstrap"
    fi
fi

# A home folder that cannot be written has no room for the package cache.
if [ ! -w "${HOME:-}" ]; then
    HOME=$(dirname "$prefix")/.bootstrap/home
    mkdir -p "$HOME"
fi

# Always from scratch, so that a build cut short leaves nothing behind.
rm -rf "$prefix"
"$tool" env create --yes --quiet --prefix "$prefix" --file "$file"
