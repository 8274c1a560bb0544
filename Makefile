PYTHON ?= python3
CACHE ?= $(HOME)/.cache/edgepipe
BIN := .venv/bin
NEVER_IMPORTED := /tests/|/debugpy/|/transformers/models/[^/]+/(modular|convert)_

.PHONY: setup demo test mypy pytest test-matrix test-device test-gpu test-oldest test-newest docs

setup: .venv/.ready

.venv/.ready: setup.py pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[clip,docs,hub,litert,openvino,tfrecord,wandb,test]"
# TrackEval's own requirements would put opencv-python over the headless one.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps trackeval
# pip would compile on one core. A few libraries ship files that don't compile, and that are never imported.
	$(BIN)/python -m compileall -qq -j0 -x "$(NEVER_IMPORTED)" .venv/lib pipeline dataset model eval deploy || true
	touch $@

demo: setup
	$(BIN)/python run.py train --cfg demo.yml --output results/demo --resume
	@echo "The detections are in results/demo/eval/vis/, and the report is results/demo/report.html"

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(MAKE) --jobs 2 --keep-going --no-print-directory mypy pytest

mypy:
	$(BIN)/mypy

pytest:
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-matrix: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m matrix

# Needs cmake, g++, g++-aarch64-linux-gnu, qemu-user, libstb-dev and a JDK.
test-device: setup
	bash tests/device/build_ncnn.sh $(BIN)/python "$(CACHE)"
	EDGEPIPE_CACHE="$(CACHE)" $(BIN)/pytest -m device -s tests/device

# In the environment at hand, which has a card, a torch for it, and pytest and hypothesis.
test-gpu:
	$(PYTHON) -m pytest -m gpu tests/training/test_on_device.py

# Each builds an environment of its own, with micromamba.
test-oldest:
	bash tests/in_environment.sh oldest 3.10 "$(CACHE)"

test-newest:
	bash tests/in_environment.sh newest 3.14 "$(CACHE)"

docs: setup
	$(BIN)/python docs/write_references.py
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/site
	@echo "The site is build/site/index.html"
