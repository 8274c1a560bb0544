#!/usr/bin/env bash
# Runs the tests under that Python, with setup.py's lowest versions (oldest) or with whatever pip picks (newest).
set -euo pipefail
kind=$1 version=$2 folder=$3/$1
shift 3

[ -d "$folder" ] || micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "python=$version" pip
: >"$folder/constraints.txt"
if [ "$kind" = oldest ]; then
    grep -oP '"\K[\w-]+>=[\d.]+' setup.py | grep -v setuptools | sed 's/>=/==/' >"$folder/constraints.txt"
fi
"$folder/bin/python" -m pip install --quiet --upgrade --constraint "$folder/constraints.txt" --editable ".[clip,tfrecord,wandb,test]"
"$folder/bin/python" -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
